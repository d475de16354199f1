//! Reads a file of any supported format into records of named fields.

pub(crate) mod delimited;
mod nested;
mod table;
mod workbook;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::field::{Column, Field, Headers};
use crate::{Error, Progress, Result, encoding};

/// The largest file of cards, and the most that a workbook may unpack to.
pub(crate) const MAX_BYTES: u64 = 256 << 20;
/// The most rows in a file. It exceeds the limit on cards, since a card can take a row per context.
const MAX_ROWS: usize = 1_000_000;

pub(super) struct Sheet {
    pub records: Vec<Record>,
    /// It has a `secret` field, so it holds cards and not requests.
    pub has_secrets: bool,
}

/// The recognised, non-empty values of one row.
pub(super) struct Record {
    /// As in `requests.csv, row 7`.
    pub place: String,
    values: Vec<(Column, Value)>,
}

#[derive(Clone, Default)]
struct Value {
    text: String,
    /// Why it may not be what its author typed.
    doubt: Option<&'static str>,
}

/// What a reader found: every header or key, and the records.
struct Found {
    headers: Vec<String>,
    records: Vec<Record>,
}

pub(super) fn read(path: &Path, columns: &[(String, String)], progress: &dyn Progress) -> Result<Sheet> {
    let headers = Headers::new(columns)?;
    let file = path.display().to_string();
    let found = parse(path, &load(path)?, &headers, progress).map_err(|error| error.at(&file))?;
    if !found.records.is_empty() {
        headers.review(&found.headers, &file, progress)?;
    }
    let has_secrets =
        found.headers.iter().filter_map(|h| headers.column(h)).any(|c| c.field == Field::Secret);
    let place = |record: Record| Record { place: format!("{file}, {}", record.place), ..record };
    Ok(Sheet { records: found.records.into_iter().map(place).collect(), has_secrets })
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

fn too_large() -> Error {
    Error::input(format!("it holds more than {} MiB, the limit for cards and sheets", MAX_BYTES >> 20))
}

fn too_many_rows() -> Error {
    Error::input(format!("it holds more than {MAX_ROWS} rows, the limit for cards and sheets"))
}

fn parse(path: &Path, bytes: &[u8], headers: &Headers, progress: &dyn Progress) -> Result<Found> {
    let warn = |message: &str| progress.warn(&format!("{}: {message}", path.display()));
    if bytes.starts_with(b"PK\x03\x04") {
        return workbook::read(bytes, headers, &warn);
    }
    if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Error::input("it is an old .xls workbook, or one with a password")
            .hint("save it as xlsx without a password, or as CSV"));
    }
    let text = encoding::decode(bytes, &warn)?;
    let text = unfenced(&text);
    if text.trim().is_empty() {
        return Err(Error::input("the file is empty"));
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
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

impl Value {
    fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), doubt: None }
    }

    /// A number with more digits than an f64 keeps is spelt so that it is refused as a secret.
    fn number(number: f64) -> Self {
        let text =
            if number.abs() < 1e15 { number.to_string() } else { format!("{number:E}").replace('E', "E+") };
        Self { text, doubt: Some("is stored as a number, which drops a leading 0 or +") }
    }

    fn is_blank(&self) -> bool {
        self.text.chars().all(|c| c.is_whitespace() || c == '\0')
    }
}

impl Record {
    fn new(place: String, values: impl IntoIterator<Item = (Column, Value)>) -> Self {
        Self { place, values: values.into_iter().filter(|(_, value)| !value.is_blank()).collect() }
    }

    fn best(&self, field: Field) -> impl Iterator<Item = &Value> {
        let values = move || self.values.iter().filter(move |(column, _)| column.field == field);
        let best = values().map(|(column, _)| column.rank).min();
        let all = field.repeats() && best != Some(0);
        values().filter(move |(column, _)| all || Some(column.rank) == best).map(|(_, value)| value)
    }

    /// Every value of a field.
    pub fn all(&self, field: Field) -> impl Iterator<Item = &str> {
        self.best(field).map(|value| value.text.as_str())
    }

    /// The value of a field that can have only one.
    pub fn one(&self, field: Field) -> Result<Option<&str>> {
        let mut values = self.all(field);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Error::input(format!("`{}` is given more than once", field.name())));
        }
        Ok(first)
    }

    /// Whether the field comes from a column that the user named.
    pub fn is_chosen(&self, field: Field) -> bool {
        self.values.iter().any(|(column, _)| *column == Column { field, rank: 0 })
    }

    /// Warnings about the values whose exact spelling matters.
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        use Field::{Address, Context, Name, Phone, Prompt, Secret, Subject, Target};
        [Secret, Subject, Name, Context, Prompt, Target, Phone, Address].into_iter().flat_map(|field| {
            self.best(field).filter_map(move |value| Some(format!("the {} {}", field.name(), value.doubt?)))
        })
    }
}
