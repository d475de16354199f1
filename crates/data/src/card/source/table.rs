//! Finds the table in a grid of cells, below any titles and notes.

use std::collections::BTreeSet;

use ldede_core::{Error, Result};

use super::contents::by_contents;
use super::record::{Found, Record, Value};
use crate::card::field::{Field, Headers};
use crate::card::kind::guess_kind;

/// How far down the header may be.
pub(super) const HEADER_ROWS: usize = 50;
const MAX_COLUMNS: usize = 1_000;

/// A row that is not blank, numbered as a spreadsheet shows it.
pub struct Row {
    pub number: usize,
    pub cells: Vec<Value>,
}

/// How well a row serves as the header: the fields that it names, then its width.
pub(super) type Fit = (usize, usize);

pub(super) fn check_width(columns: usize) -> Result<()> {
    if columns >= MAX_COLUMNS {
        return Err(Error::input(format!("there are more than {MAX_COLUMNS} columns")));
    }
    Ok(())
}

/// The index of the row that best serves as the header.
pub(super) fn find_header(rows: &[Row], headers: &Headers) -> Option<(usize, Fit)> {
    let fit = |(index, row): (usize, &Row)| {
        let fields: BTreeSet<Field> =
            row.cells.iter().filter_map(|cell| headers.column(&cell.text)).map(|c| c.field).collect();
        let names = |any: &[Field]| any.iter().any(|field| fields.contains(field));
        let values = names(&[Field::Secret, Field::Email, Field::Phone, Field::Address, Field::Identifier]);
        let people =
            names(&[Field::Subject, Field::Name, Field::LastName]) || index == 0 && names(&[Field::Id]);
        // A row of data can hold the word `phone` or `name`, as its kind.
        let usable = (values || (people && (index == 0 || fields.len() > 1)))
            && !row.cells.iter().any(|cell| contact_kind(cell).is_some());
        usable.then(|| (index, (fields.len(), row.cells.iter().filter(|cell| !cell.is_blank()).count())))
    };
    let candidates = rows.iter().take(HEADER_ROWS).enumerate().filter_map(fit);
    candidates.max_by_key(|&(index, fit)| (fit, std::cmp::Reverse(index)))
}

fn contact_kind(cell: &Value) -> Option<&'static str> {
    Some(guess_kind(&cell.text)).filter(|kind| matches!(*kind, "email" | "phone"))
}

/// The records under the header. In `delimited` text, a row that outgrows the header is refused.
pub fn read(mut rows: Vec<Row>, headers: &Headers, delimited: bool) -> Result<Found> {
    let Some((index, _)) = find_header(&rows, headers) else {
        return bare_list(rows, headers);
    };
    let body = rows.split_off(index + 1);
    let names: Vec<String> = rows.swap_remove(index).cells.into_iter().map(|cell| cell.text).collect();
    let cells = |at: usize| {
        body.iter().take(HEADER_ROWS).filter_map(|row| Some(row.cells.get(at)?.text.as_str())).collect()
    };
    let read_as = by_contents(&names, cells, headers);
    let guessed = (1..).zip(read_as.iter().zip(&names)).filter(|(_, (kind, name))| kind != name);
    let guessed = guessed.map(|(number, (kind, _))| (number, kind.clone())).collect();
    let columns: Vec<_> = read_as.iter().map(|name| headers.column(name)).collect();
    let secrets: Vec<_> = columns.iter().flatten().filter(|column| column.field == Field::Secret).collect();
    if (1..secrets.len()).any(|at| secrets[at].rank > 0 && secrets[..at].contains(&secrets[at])) {
        return Err(Error::input("two columns have the secret's header").hint("rename or remove one"));
    }
    let mut records = Vec::new();
    for Row { number, cells } in body {
        if delimited && cells.iter().skip(names.len()).any(|cell| !cell.is_blank()) {
            let (found, expected) = (cells.len(), names.len());
            return Err(Error::input(format!("row {number}: {found} cells under a header of {expected}"))
                .hint("put quotes around a cell that holds the separator"));
        }
        // Exports that were joined together repeat their header.
        if cells.iter().map(|cell| cell.text.trim_start_matches('\u{feff}')).eq(&names) {
            continue;
        }
        let values = columns.iter().zip(cells).filter_map(|(column, cell)| Some(((*column)?, cell)));
        records.push(Record::new(format!("row {number}"), values));
    }
    Ok(Found { headers: read_as, records, guessed })
}

/// With no header, only a plain list of addresses and phone numbers says what it is.
fn bare_list(rows: Vec<Row>, headers: &Headers) -> Result<Found> {
    let record = |row: Row| {
        let cells = row.cells.into_iter().filter(|cell| !cell.is_blank());
        let values = cells.map(|cell| Some((headers.column(contact_kind(&cell)?)?, cell)));
        Some(Record::new(format!("row {}", row.number), values.collect::<Option<Vec<_>>>()?))
    };
    let records = rows.into_iter().map(record).collect::<Option<_>>().ok_or_else(|| {
        Error::input("no header row names a column `secret`, `email`, `phone` or `name`")
            .hint("add a header row, or name the columns, as in --column secret=HEADER")
    })?;
    Ok(Found { headers: Vec::new(), records, guessed: Vec::new() })
}
