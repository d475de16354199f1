//! Reads a file of any supported format into records of named fields.

mod contents;
pub(crate) mod delimited;
mod nested;
mod record;
mod table;
mod workbook;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ldede_core::{Error, Progress, Result};
use record::Found;
pub(super) use record::Record;

use super::field::{Field, Headers};
use super::limits::{MAX_BYTES, too_large};
use crate::encoding;

pub(super) struct Sheet {
    pub records: Vec<Record>,
    /// It has a `secret` field, so it holds cards and not requests.
    pub has_secrets: bool,
    pub has_request_types: bool,
}

pub fn read(path: &Path, columns: &[(String, String)], progress: &dyn Progress) -> Result<Sheet> {
    let headers = Headers::new(columns)?;
    let file = path.display().to_string();
    let found = parse(path, &load(path)?, &headers, progress).map_err(|error| error.at(&file))?;
    for (number, kind) in &found.guessed {
        progress.warn(&format!("{file}: by its cells, column {number} is read as the requester's {kind}"));
    }
    if !found.records.is_empty() {
        headers.review(&found.headers, &file, progress)?;
    }
    let has = |field| {
        found.headers.iter().filter_map(|header| headers.column(header)).any(|column| column.field == field)
    };
    let (has_secrets, has_request_types) = (has(Field::Secret), has(Field::RequestType));
    let mut records = found.records;
    records.iter_mut().for_each(|record| record.place = format!("{file}, {}", record.place));
    Ok(Sheet { records, has_secrets, has_request_types })
}

fn load(path: &Path) -> Result<Vec<u8>> {
    let failed = |cause| Error::reading(path, cause);
    let file = File::open(path).map_err(failed)?;
    let mut bytes = Vec::new();
    let size = file.metadata().map_err(failed)?.len();
    // A pipe has no size, so the read is bounded too.
    if size > MAX_BYTES
        || file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(failed)? as u64 > MAX_BYTES
    {
        return Err(too_large().at(path.display()).hint("training text belongs after `cards --corpus`"));
    }
    Ok(bytes)
}

pub fn parse(path: &Path, bytes: &[u8], headers: &Headers, progress: &dyn Progress) -> Result<Found> {
    let warn = |message: &str| progress.warn(&format!("{}: {message}", path.display()));
    if bytes.starts_with(b"PK\x03\x04") {
        return workbook::read(bytes, headers, &warn);
    }
    if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Error::input("it is an old .xls workbook, or one with a password")
            .hint("save it as xlsx without a password, or as CSV"));
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let text = encoding::decode(bytes, &extension, &warn)?;
    let text = unfenced(&text);
    if text.trim().is_empty() {
        return Err(Error::input("the file is empty"));
    }
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let starts = |marks: &[&str]| marks.iter().any(|mark| first.unwrap_or_default().starts_with(mark));
    match extension.as_str() {
        "json" | "jsonl" | "ndjson" => nested::json(text, headers),
        "yaml" | "yml" => nested::yaml(text, headers),
        "csv" | "tsv" => delimited::read(text, headers),
        _ if starts(&["{", "["]) => nested::json(text, headers),
        _ if starts(&["---", "- ", "cards:"]) => nested::yaml(text, headers),
        _ => delimited::read(text, headers),
    }
}

/// Text that was copied with its Markdown code fence, without it. Lines keep their numbers.
fn unfenced(text: &str) -> &str {
    let inside = text.strip_prefix("```").and_then(|rest| rest.trim_end().strip_suffix("```"));
    inside.and_then(|inside| inside.find('\n').map(|at| &inside[at..])).unwrap_or(text)
}
