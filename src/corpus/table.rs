//! CSV and its relatives, in which a document is a row.

use std::ops::Range;

use csv::ByteRecord;

use super::record::{self, OTHER, Record};
use crate::encoding;

/// How far down the header may be, below titles and blank rows.
const HEADER_ROWS: usize = 10;

pub(super) struct Table {
    pub separator: u8,
    /// The header of each column, with its rank. Empty when there is no header.
    columns: Vec<(String, u8)>,
}

impl Table {
    /// The table that begins with `sample`, and how many bytes come before its first row of data.
    pub fn of(sample: &[u8], tabs: bool) -> (Self, usize) {
        let separators: &[u8] = if tabs { b"\t" } else { b"|\t;," };
        let tables = separators.iter().map(|&separator| {
            let mut table = Self { separator, columns: Vec::new() };
            // Rows above the header are not searched, so none of them may look like data.
            let top = table.rows(sample).take(HEADER_ROWS).take_while(|(_, row)| row.iter().all(is_label));
            let headers = top.enumerate().map(|(index, (range, row))| {
                let names = row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
                let columns: Vec<_> =
                    names.map(|name| (record::rank(&name), name)).map(|(r, n)| (n, r)).collect();
                let known = columns.iter().filter(|&&(_, rank)| rank != OTHER).count();
                ((known, std::cmp::Reverse(index)), columns, range.end)
            });
            let (known, columns, end) = match headers.max_by_key(|(fit, ..)| *fit) {
                Some(((known, _), columns, end)) => (known, columns, end),
                None => (0, Vec::new(), 0),
            };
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
            let (name, rank) = self.columns.get(column).map_or(("", OTHER), |(name, rank)| (name, *rank));
            record.add(rank, name, &encoding::with_lf(String::from_utf8_lossy(cell).into_owned()));
        }
    }
}

fn is_label(cell: &[u8]) -> bool {
    cell.len() <= 80 && !cell.contains(&b'@') && cell.iter().filter(|b| b.is_ascii_digit()).count() < 7
}
