//! Which format a file is in, and where its records end.

use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;

use super::table::Table;
use super::{json, mail, plain};

#[derive(Clone)]
pub(super) enum Format {
    Plain,
    JsonLines,
    /// An array of records, or records that span lines.
    Json,
    Table(Arc<Table>),
    Mail,
    /// Its rows arrive as JSON Lines.
    Parquet,
}

impl Format {
    /// The format of text that begins with `sample`, and how many bytes come before its records.
    pub fn of(extension: &str, sample: &[u8]) -> (Self, usize) {
        static OBJECT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^[\s\[]*\{\s*""#));
        static WRAPPER: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"^\s*\{\s*"(data|rows|train|examples|records|items)"\s*:\s*\[\s*\{"#));
        if matches!(extension, "csv" | "tsv") {
            let (table, header) = Table::of(sample, extension == "tsv");
            return (Self::Table(Arc::new(table)), header);
        }
        if !matches!(extension, "json" | "jsonl" | "ndjson") && !OBJECT.is_match(sample) {
            return (Self::Plain, 0);
        }
        let mut lines = sample.split(|&b| b == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let continued =
            matches!(lines.next().and_then(|line| line.trim_ascii().last()), Some(b',' | b'[' | b'{'));
        let by_line = match lines.next() {
            Some(second) => extension != "json" || matches!(second[0], b'{' | b'['),
            None => false,
        };
        if by_line && !continued {
            return (Self::JsonLines, 0);
        }
        (Self::Json, WRAPPER.find(sample).map_or(0, |wrapper| wrapper.end() - 1))
    }

    /// What a document's number counts.
    pub fn unit(&self) -> &'static str {
        match self {
            Self::Plain | Self::JsonLines | Self::Json | Self::Table(_) | Self::Mail => "line",
            Self::Parquet => "row",
        }
    }

    /// The end of the last record in `bytes` that is certainly whole.
    pub fn cut(&self, bytes: &[u8]) -> Option<usize> {
        let end = match self {
            Self::Plain => plain::cut(bytes),
            Self::JsonLines | Self::Parquet => memchr::memrchr(b'\n', bytes).map(|at| at + 1),
            Self::Json => {
                json::records(bytes).map(|record| record.end).filter(|&end| end < bytes.len()).last()
            }
            Self::Table(table) => table.rows(bytes).map(|(range, _)| range.start).last(),
            Self::Mail => mail::messages(bytes).map(|message| message.start).last(),
        };
        end.filter(|&end| end > 0)
    }
}

/// A pattern over bytes that is written in the source, and so known to compile.
pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}")).expect("a valid pattern")
}
