//! CSV and its relatives.

use ldede_core::pattern::pattern;
use ldede_core::{Error, Result};
use regex::Regex;

use super::record::{Found, Value};
use super::table::{self, Row};
use crate::card::field::Headers;
use crate::card::limits::{MAX_ROWS, too_many_rows};
use crate::dialect::Dialect;

/// The separators to try. The last does not occur in text, so it reads a file as a single column.
const SEPARATORS: [u8; 5] = *b"|\t;,\x1f";
/// How much of a file decides its separator.
const SAMPLE_BYTES: usize = 256 << 10;
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

pub fn read(text: &str, headers: &Headers) -> Result<Found> {
    let sample = &text[..text.floor_char_boundary(SAMPLE_BYTES)];
    let fit = |Dialect { separator, .. }| {
        let (standard, _) = standard(sample, separator);
        let rows: Vec<Row> =
            rows(&standard, separator).take(table::HEADER_ROWS).map_while(Result::ok).collect();
        table::find_header(&rows, headers).map(|(_, fit)| fit)
    };
    let separator = Dialect::sniff(sample.as_bytes(), sample.len() < text.len(), &SEPARATORS, fit).separator;
    let (standard, is_whole) = standard(text, separator);
    let rows: Vec<Row> = rows(&standard, separator).collect::<Result<_>>()?;
    if !is_whole {
        return Err(Error::input("a quote is opened and not closed")
            .at(format_args!("row {}", rows.last().map_or(1, |row| row.number)))
            .hint("inside a quoted cell, write a quote twice"));
    }
    table::read(rows, headers, true)
}

/// The rows of [`standard`] text that are not blank.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Result<Row>> {
    let (mut number, mut end) = (0, 0);
    let rows = Dialect { separator, quoting: true }.rows(text.as_bytes()).map(move |(span, record)| {
        // The reader passes over empty lines, which a spreadsheet counts.
        number += 1 + span.start - std::mem::replace(&mut end, span.end);
        if number > MAX_ROWS {
            return Err(too_many_rows());
        }
        table::check_width(record.len() - 1).map_err(|error| error.at(format_args!("row {number}")))?;
        Ok(Row {
            number,
            cells: record.iter().map(|cell| Value::text(unguarded(&String::from_utf8_lossy(cell)))).collect(),
        })
    });
    rows.filter(|row| !row.as_ref().is_ok_and(|row| row.cells.iter().all(Value::is_blank)))
}

/// Rewrites loosely quoted cells, such as `a, "b, c"` or `"Zed" Quill`, to conform to RFC 4180.
///
/// The flag is false if it stopped at an unclosed quote, where the CSV reader would swallow the rows that follow.
fn standard(text: &str, separator: u8) -> (String, bool) {
    let mark = regex::escape(&char::from(separator).to_string());
    let untidy: Regex = pattern(&format!(r#"(?m)(^|{mark})(?: *"((?:[^"]|"")*)("?)([^{mark}\n]*)| +)"#));
    let (mut tidy, mut from) = (String::with_capacity(text.len()), 0);
    for cell in untidy.captures_iter(text) {
        let Some((whole, lead)) = cell.get(0).zip(cell.get(1)) else { continue };
        tidy += &text[from..lead.end()];
        from = whole.end();
        let Some(inside) = cell.get(2).map(|inside| inside.as_str()) else { continue };
        let has_more = !cell[4].trim_start_matches(' ').is_empty();
        if cell[3].is_empty() || (has_more && inside.contains([char::from(separator), '\n'])) {
            return (tidy + "?", false);
        }
        let inside =
            if has_more { &text[lead.end()..from].trim_start().replace('"', "\"\"") } else { inside };
        tidy.extend(["\"", inside, "\""]);
    }
    (tidy + &text[from..], true)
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
