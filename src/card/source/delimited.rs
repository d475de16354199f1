//! CSV and its relatives.
//!
//! The `csv` crate is not used to read sheets: it takes the rest of the file for one cell after an
//! unclosed quote, misreads `a, "b, c"`, and does not count blank rows. Each would lose a request
//! or name the wrong row.

use super::table::{self, Row};
use super::{Found, MAX_ROWS, Value, too_many_rows};
use crate::card::field::Headers;
use crate::{Error, Result};

/// A line break as the separator reads a file of one column.
const SEPARATORS: [char; 5] = ['|', '\t', ';', ',', '\n'];
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

pub(super) fn read(text: &str, headers: &Headers) -> Result<Found> {
    let fit = |&separator: &char| {
        let rows: Vec<Row> = rows(text, separator).take(table::HEADER_ROWS).map_while(Result::ok).collect();
        table::find_header(&rows, headers).map(|(_, fit)| fit)
    };
    let separator = SEPARATORS.into_iter().max_by_key(fit).unwrap_or(',');
    table::read(rows(text, separator).collect::<Result<_>>()?, headers, true)
}

/// The rows that are not blank.
fn rows(mut rest: &str, separator: char) -> impl Iterator<Item = Result<Row>> {
    let mut number = 0;
    let rows = std::iter::from_fn(move || {
        number += 1;
        (!rest.is_empty()).then(|| match row(&mut rest, separator) {
            _ if number > MAX_ROWS => Err(too_many_rows()),
            Ok(cells) => Ok(Row { number, cells }),
            Err(error) => Err(error.at(format_args!("row {number}"))),
        })
    });
    rows.filter(|row| !row.as_ref().is_ok_and(|row| row.cells.iter().all(Value::is_blank)))
}

fn row(rest: &mut &str, separator: char) -> Result<Vec<Value>> {
    let mut cells = Vec::new();
    loop {
        cells.push(Value::text(unguarded(&cell(rest, separator)?)));
        let mut after = rest.chars();
        let end = after.next();
        *rest = after.as_str();
        if matches!(end, None | Some('\n')) {
            return Ok(cells);
        }
        table::check_width(cells.len())?;
    }
}

/// Takes one cell from `rest`, up to the separator or line break that ends it.
fn cell(rest: &mut &str, separator: char) -> Result<String> {
    let start = rest.trim_start_matches(' ');
    let bare = &start[..start.find([separator, '\n']).unwrap_or(start.len())];
    if let Some(inside) = start.strip_prefix('"') {
        let mut quotes = inside.match_indices('"').map(|(at, _)| at).peekable();
        let close = std::iter::from_fn(|| quotes.next().map(|at| (at, quotes.next_if_eq(&(at + 1)))))
            .find_map(|(at, doubled)| doubled.is_none().then_some(at));
        let after = close.map(|at| (at, inside[at + 1..].trim_start_matches(' ')));
        match after {
            Some((at, after)) if after.is_empty() || after.starts_with([separator, '\n']) => {
                *rest = after;
                return Ok(inside[..at].replace("\"\"", "\""));
            }
            // As in `"Zed" Quill`: the quotes are part of the text.
            Some((at, _)) if at < bare.len() => {}
            _ => {
                return Err(Error::input("a quote is opened and not closed")
                    .hint("inside a quoted cell, write a quote twice"));
            }
        }
    }
    *rest = &start[bare.len()..];
    Ok(bare.to_owned())
}

/// `text` as a cell that a spreadsheet will not run as a formula.
pub(crate) fn guarded(text: &str) -> String {
    let guard = if text.trim_start_matches('\'').starts_with(FORMULA_STARTS) { "'" } else { "" };
    format!("{guard}{text}")
}

/// Undoes [`guarded`], and the `="0123"` with which exports keep a number as text.
fn unguarded(cell: &str) -> &str {
    let guarded =
        cell.strip_prefix('\'').filter(|rest| rest.trim_start_matches('\'').starts_with(FORMULA_STARTS));
    guarded.or_else(|| cell.strip_prefix("=\"")?.strip_suffix('"')).unwrap_or(cell)
}
