//! Which format a file is in, and where its records end.

use std::sync::{Arc, LazyLock};

use ldede_core::pattern::bytes_pattern;
use regex::bytes::Regex;
use serde_json::Value;

use super::table::Table;
use super::tokens::Packed;
use super::{fields, json, mail, plain, record};

/// A file with one of these extensions is meant as part of a corpus.
pub(super) const EXTENSIONS: [&str; 9] =
    ["txt", "csv", "tsv", "json", "jsonl", "ndjson", "mbox", "parquet", "arrow"];

#[derive(Clone)]
pub enum Format {
    Plain,
    JsonLines,
    /// An array of records, or records that span lines.
    Json {
        listed: bool,
    },
    Table(Arc<Table>),
    Mail,
    /// Parquet, whose rows are converted to JSON Lines as they are read.
    Parquet,
    /// Arrow, whose rows are converted to JSON Lines as they are read.
    Arrow,
    /// Its documents arrive as JSON Lines of token ids.
    Tokens(Packed),
}

impl Format {
    /// The format of text that begins with `sample`, and how many bytes come before its records.
    pub fn of(extension: &str, sample: &[u8]) -> (Self, usize) {
        static OBJECT: LazyLock<Regex> = LazyLock::new(|| bytes_pattern(r#"^[\s\[]*\{\s*""#));
        if matches!(extension, "csv" | "tsv") {
            let (table, header) = Table::of(sample, extension == "tsv");
            return (Self::Table(Arc::new(table)), header);
        }
        if !matches!(extension, "json" | "jsonl" | "ndjson") && !OBJECT.is_match(sample) {
            return (Self::Plain, 0);
        }
        // One of the first lines may be damaged, or a comment.
        let lines: Vec<&[u8]> = sample.split(|&b| b == b'\n').filter(|line| line.len() > 1).take(3).collect();
        let whole = |line: &&[u8]| matches!(line.trim_ascii_end(), [b'{', .., b'}'] | [b'[', .., b']']);
        let continued = |line: &&[u8]| matches!(line.trim_ascii(), [.., b',' | b'[' | b'{']);
        let is_lone =
            matches!(extension, "jsonl" | "ndjson") && sample.starts_with(b"{") && wrapper(sample).is_none();
        if (lines.len() > 1 || is_lone)
            && lines.iter().any(whole)
            && !continued(&lines[0])
            && !sample.starts_with(b"[\n")
        {
            return (Self::JsonLines, 0);
        }
        let header = wrapper(sample).unwrap_or(0);
        (Self::Json { listed: header > 0 || sample.trim_ascii_start().starts_with(b"[") }, header)
    }

    /// What a document's number counts.
    pub fn unit(&self) -> &'static str {
        match self {
            Self::Plain | Self::JsonLines | Self::Json { .. } | Self::Table(_) | Self::Mail => "line",
            Self::Parquet | Self::Arrow | Self::Tokens(_) => "row",
        }
    }

    /// The end of the last record in `bytes` that is certainly whole.
    pub fn cut(&self, bytes: &[u8]) -> Option<usize> {
        let end = match self {
            Self::Plain => plain::cut(&bytes[..bytes.len() - plain::EDGE_BYTES]),
            Self::JsonLines | Self::Parquet | Self::Arrow | Self::Tokens(_) => {
                memchr::memrchr(b'\n', bytes).map(|at| at + 1)
            }
            Self::Json { .. } => {
                json::records(bytes).map(|record| record.end).filter(|&end| end < bytes.len()).last()
            }
            Self::Table(table) => table.dialect.rows(bytes).map(|(range, _)| range.start).last(),
            Self::Mail => mail::messages(bytes).map(|message| message.start).last(),
        };
        end.filter(|&end| end > 0)
    }
}

/// Where the records begin, if they are in a list inside one object, as an export has them. One record may have a list
/// too, so the object must say nothing of its own, and the list's items must not be the turns of a conversation.
fn wrapper(sample: &[u8]) -> Option<usize> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| bytes_pattern(r#"^\s*\{[^\[]*"([^"]*)"\s*:\s*(\[)\s*\{"#));
    let found = START.captures(sample)?;
    let (name, start) = (String::from_utf8_lossy(&found[1]).to_lowercase(), found.get(2)?.end());
    let object = serde_json::from_slice(sample)
        .or_else(|_| serde_json::from_slice(&[&sample[..start], b"]}"].concat()));
    let first = json::records(&sample[start..])
        .next()
        .and_then(|first| serde_json::from_slice(&sample[start..][first]).ok());
    let has =
        |keys: &[&str]| first.iter().any(|first: &Value| keys.iter().any(|key| first.get(key).is_some()));
    let is_a_part = record::rank(&name) != record::OTHER
        || fields::TOOLS.contains(&&*name)
        || name == "parts"
        || has(&["role", "parts"]);
    (is_bookkeeping(&object.ok()?) && (!is_a_part || has(fields::LISTS))).then_some(start)
}

/// Whether a value has only counts, links, times and keywords, besides its lists of objects.
fn is_bookkeeping(value: &Value) -> bool {
    static TEXT: LazyLock<Regex> =
        LazyLock::new(|| bytes_pattern(r"^(https?:\S*|[a-z_.]*|\d{4}-\d\d-\d\dT\S*|[\w=+/]{20,})$"));
    match value {
        Value::String(text) => TEXT.is_match(text.as_bytes()),
        Value::Array(items) => items.iter().all(|item| item.is_object() || is_bookkeeping(item)),
        Value::Object(fields) => fields.values().all(is_bookkeeping),
        _ => true,
    }
}
