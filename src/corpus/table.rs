//! CSV and its relatives, in which a document is a row.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use csv::ByteRecord;
use regex::bytes::Regex;

use super::plain::{SAMPLE_BYTES, bytes_pattern};
use super::record::{self, OTHER, Record, Speaker};

/// How far down the header may be, below titles and blank rows.
const HEADER_ROWS: usize = 10;

pub(super) struct Table {
    separator: u8,
    /// False when quotes are only text, as in most files with tabs.
    pub quoting: bool,
    /// The rank and header of each column. Empty when there is no header.
    columns: Vec<(u8, String)>,
}

impl Table {
    /// The table that begins with `sample`, and how many bytes come before its first row of data.
    pub fn of(sample: &[u8], tabs: bool) -> (Self, usize) {
        let separators: &[u8] = if tabs { b"\t" } else { b"|\t;," };
        let tables = separators.iter().map(|&separator| {
            let mut table = Self { separator, quoting: true, columns: Vec::new() };
            table.quoting = separator != b'\t' || table.is_well_quoted(sample);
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
        best.map_or((Self { separator: b',', quoting: true, columns: Vec::new() }, 0), |(_, table, end)| {
            (table, end)
        })
    }

    /// Whether each cell of a table with tabs that starts with a quote also ends with one.
    fn is_well_quoted(&self, sample: &[u8]) -> bool {
        static ROW: LazyLock<Regex> = LazyLock::new(|| {
            let cell = r#"("([^"]|"")*"|[^"\t][^\t]*|)"#;
            bytes_pattern(&format!(r"^{cell}(\t{cell})*[\r\n]*$"))
        });
        // The sample may stop inside its last row.
        let is_cut = |row: &Range<usize>| row.start > SAMPLE_BYTES / 2 && row.end == sample.len();
        self.rows(sample).all(|(row, _)| is_cut(&row) || ROW.is_match(&sample[row]))
    }

    /// Where each byte of each cell is in the `raw` row, which also has quotes and separators.
    pub fn offsets(&self, raw: &[u8], row: &ByteRecord) -> Vec<Vec<usize>> {
        let mut rest = raw.iter().enumerate();
        let cells = row.iter().map(|cell| {
            let mut find = |byte: &u8| rest.find(|(_, other)| *other == byte).map_or(raw.len(), |(at, _)| at);
            let offsets = cell.iter().map(&mut find).collect();
            find(&self.separator);
            offsets
        });
        cells.collect()
    }

    /// Each row with the bytes that it takes.
    pub fn rows<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = (Range<usize>, ByteRecord)> + use<'a> {
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .quoting(self.quoting)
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
            record.add(rank, name, &String::from_utf8_lossy(cell), Speaker::of_field(name));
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

/// Whether a row could be a title or a header, and holds no address or long number.
fn is_labels(row: &ByteRecord) -> bool {
    let digits = |cell: &[u8]| cell.iter().filter(|b| b.is_ascii_digit()).count();
    row.iter().all(|cell| cell.len() <= 80 && !cell.contains(&b'@') && digits(cell) < 7)
}
