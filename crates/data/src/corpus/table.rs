//! CSV and its relatives, in which a document is a row.

use std::cmp::Reverse;

use csv::ByteRecord;

use super::plain::SAMPLE_BYTES;
use super::record::{self, OTHER, Record};
use crate::dialect::Dialect;

/// How far down the header may be, below titles and blank rows.
const HEADER_ROWS: usize = 10;

pub(super) struct Table {
    pub dialect: Dialect,
    /// The rank and header of each column. Empty when there is no header.
    columns: Vec<(u8, String)>,
}

impl Table {
    /// The table that begins with `sample`, and how many bytes come before its first row of data.
    pub fn of(sample: &[u8], tabs: bool) -> (Self, usize) {
        let fit = |dialect: Dialect| {
            let (known, columns, _) = header(dialect, sample);
            (known, columns.len(), dialect.rows(sample).take(HEADER_ROWS).map(|(_, row)| row.len()).min())
        };
        let dialect =
            Dialect::sniff(sample, sample.len() >= SAMPLE_BYTES, if tabs { b"\t" } else { b"|\t;," }, fit);
        let (_, columns, end) = header(dialect, sample);
        (Self { dialect, columns }, end)
    }

    /// Where each byte of each cell is in the `raw` row, which also has quotes and separators.
    pub fn offsets(&self, raw: &[u8], row: &ByteRecord) -> Vec<Vec<usize>> {
        let mut rest = raw.iter().enumerate();
        let cells = row.iter().map(|cell| {
            let mut find = |byte: &u8| rest.find(|(_, other)| *other == byte).map_or(raw.len(), |(at, _)| at);
            let offsets = cell.iter().map(&mut find).collect();
            find(&self.dialect.separator);
            offsets
        });
        cells.collect()
    }

    pub fn fill(&self, row: &ByteRecord, record: &mut Record) {
        for (column, cell) in row.iter().enumerate() {
            let (name, rank) = self.columns.get(column).map_or(("", OTHER), |(rank, name)| (name, *rank));
            record.add(rank, name, &String::from_utf8_lossy(cell), record::speaker_of_field(name));
        }
    }

    /// The row as a record, with a string for each cell.
    pub fn object(&self, row: &ByteRecord) -> serde_json::Value {
        let name = |column: usize| {
            self.columns.get(column).map_or_else(|| column.to_string(), |(_, name)| name.clone())
        };
        row.iter().enumerate().map(|(column, cell)| (name(column), String::from_utf8_lossy(cell))).collect()
    }
}

/// Picks the best header row. Returns how many of its names are known, its columns, and the offset of its end.
fn header(dialect: Dialect, sample: &[u8]) -> (usize, Vec<(u8, String)>, usize) {
    let top = dialect.rows(sample).take(HEADER_ROWS).enumerate().filter(|(_, (_, row))| is_labels(row));
    let headers = top.filter_map(|(index, (range, row))| {
        let names = row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
        let columns: Vec<_> = names.map(|name| (record::rank(&name), name)).collect();
        let known = columns.iter().filter(|&&(rank, _)| rank != OTHER).count();
        (known > 0 || index == 0).then_some((known, columns, range.end))
    });
    headers.min_by_key(|&(known, ..)| Reverse(known)).unwrap_or_default()
}

/// Whether a row could be a title or a header, and holds no address or long number.
fn is_labels(row: &ByteRecord) -> bool {
    let digits = |cell: &[u8]| cell.iter().filter(|b| b.is_ascii_digit()).count();
    row.iter().all(|cell| cell.len() <= 80 && !cell.contains(&b'@') && digits(cell) < 7)
}
