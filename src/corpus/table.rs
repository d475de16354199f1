//! CSV and its relatives, in which a document is a row.

use std::cmp::Reverse;
use std::ops::Range;

use csv::ByteRecord;

use super::record::{self, OTHER, Record, Speaker};
use crate::encoding;

/// How far down the header may be, below titles and blank rows.
const HEADER_ROWS: usize = 10;

pub(super) struct Table {
    pub separator: u8,
    /// The rank and header of each column. Empty when there is no header.
    columns: Vec<(u8, String)>,
}

impl Table {
    /// The table that begins with `sample`, and how many bytes come before its first row of data.
    pub fn of(sample: &[u8], tabs: bool) -> (Self, usize) {
        let separators: &[u8] = if tabs { b"\t" } else { b"|\t;," };
        let tables = separators.iter().map(|&separator| {
            let mut table = Self { separator, columns: Vec::new() };
            let top = table.rows(sample).take(HEADER_ROWS).enumerate().filter(|(_, (_, row))| is_labels(row));
            let headers = top.filter_map(|(index, (range, row))| {
                let names = row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
                let columns: Vec<_> = names.map(|name| (record::rank(&name), name)).collect();
                let known = columns.iter().filter(|&&(rank, _)| rank != OTHER).count();
                (known > 0 || index == 0).then_some((known, columns, range.end))
            });
            let (known, columns, end) = headers.min_by_key(|&(known, ..)| Reverse(known)).unwrap_or_default();
            let widths = table.rows(sample).take(HEADER_ROWS).map(|(_, row)| row.len());
            let fit = (known, columns.len(), widths.min());
            table.columns = columns;
            (fit, table, end)
        });
        let best = tables.max_by_key(|(fit, ..)| *fit);
        best.map_or((Self { separator: b',', columns: Vec::new() }, 0), |(_, table, end)| (table, end))
    }

    /// Each row with the bytes that it takes.
    pub fn rows<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = (Range<usize>, ByteRecord)> + use<'a> {
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.separator)
            .from_reader(bytes);
        std::iter::from_fn(move || {
            let (start, mut row) = (reader.position().byte() as usize, ByteRecord::new());
            // Reading bytes from memory, with rows of any width, has no way to fail.
            reader.read_byte_record(&mut row).unwrap_or(false).then(|| {
                let blank = bytes[start..].iter().take_while(|b| matches!(b, b'\r' | b'\n')).count();
                (start + blank..reader.position().byte() as usize, row)
            })
        })
    }

    pub fn fill(&self, row: &ByteRecord, record: &mut Record) {
        for (column, cell) in row.iter().enumerate() {
            let (name, rank) = self.columns.get(column).map_or(("", OTHER), |(rank, name)| (name, *rank));
            record.add(rank, name, &text_of(cell), Speaker::of_field(name), Some(column));
        }
    }

    /// The row as a record, with a string for each cell.
    pub fn object(&self, row: &ByteRecord) -> serde_json::Value {
        let name = |column: usize| {
            self.columns.get(column).map_or_else(|| column.to_string(), |(_, name)| name.clone())
        };
        row.iter().enumerate().map(|(column, cell)| (name(column), text_of(cell))).collect()
    }
}

fn text_of(cell: &[u8]) -> String {
    encoding::with_lf(String::from_utf8_lossy(cell).into_owned())
}

/// Whether a row could be a title or a header, and holds no address or long number.
pub(super) fn is_labels(row: &ByteRecord) -> bool {
    let digits = |cell: &[u8]| cell.iter().filter(|b| b.is_ascii_digit()).count();
    row.iter().all(|cell| cell.len() <= 80 && !cell.contains(&b'@') && digits(cell) < 7)
}
