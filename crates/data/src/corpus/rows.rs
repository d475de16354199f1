//! What Parquet and Arrow share: rows that are read as JSON Lines, and changes to them.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::path::Path;
use std::rc::Rc;

use jiff::civil::date;
use ldede_core::{Error, Result, panics};
use serde_json::Value;

/// Runs `decode`, and replaces a panic or an error with our own error. The libraries panic on some damaged files, and
/// their errors can quote the contents.
pub(super) fn guarded<T, E>(format: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    panics::caught(decode).and_then(Result::ok).ok_or_else(|| {
        Error::input(format!("the {format} data is damaged, cut short, or of a type that is not read"))
            .hint("fetch it again, or save its text columns as JSON Lines")
    })
}

/// A file and its size.
pub(super) fn open(path: &Path) -> Result<(File, u64)> {
    let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
    opened.map(|(size, file)| (file, size)).map_err(|cause| Error::reading(path, cause))
}

/// Gives each row with its share of the file's bytes, and counts the values that it cannot read.
type NextRow = Box<dyn FnMut(&Cell<u64>) -> Result<Option<(Value, u64)>>>;

pub(super) struct Rows {
    next: NextRow,
    line: Cursor<Vec<u8>>,
    /// Grows by a row's share of the file with each row.
    pub stored: Rc<Cell<u64>>,
    pub unread: Rc<Cell<u64>>,
}

impl Rows {
    pub fn new(next: impl FnMut(&Cell<u64>) -> Result<Option<(Value, u64)>> + 'static) -> Self {
        Self { next: Box::new(next), line: Cursor::default(), stored: Rc::default(), unread: Rc::default() }
    }
}

impl Read for Rows {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64
            && let Some((row, share)) = (self.next)(&self.unread).map_err(io::Error::other)?
        {
            self.line = Cursor::new(format!("{row}\n").into_bytes());
            self.stored.update(|total| total + share);
        }
        self.line.read(buffer)
    }
}

/// The output file of a copy. It keeps any write error, which would otherwise be reported as damage to the input.
pub(super) struct Sink<'a> {
    pub file: &'a mut File,
    pub failure: Option<io::Error>,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes).map_err(|cause| self.failure.insert(cause).kind())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The date `days` after 1970-01-01, as `YYYY-MM-DD`.
pub(super) fn day(days: i32) -> Option<String> {
    Some(date(1970, 1, 1).checked_add(jiff::Span::new().try_days(days).ok()?).ok()?.to_string())
}

/// A time, counted in units of which `per_second` make a second. Midnight is given as its day.
pub(super) fn time(count: i64, per_second: i128) -> Option<String> {
    let time = jiff::Timestamp::from_nanosecond(i128::from(count) * (1_000_000_000 / per_second)).ok()?;
    let text = jiff::tz::Offset::UTC.to_datetime(time).to_string();
    Some(text.trim_end_matches("T00:00:00").replace('T', " "))
}

/// Bytes as text. Anything else is null, and counts as `unread` unless it is an image or a sound.
pub(super) fn binary(bytes: &[u8], unread: &Cell<u64>) -> Value {
    const MEDIA: [&[u8]; 8] = [b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF", b"fLaC", b"ID3", b"OggS", b"II*\0"];
    let is_uuid = bytes.len() == 16 && (1..=8).contains(&(bytes[6] >> 4)) && bytes[8] >> 6 == 2;
    if is_uuid && str::from_utf8(bytes).is_err() {
        return [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group])).join("-").into();
    }
    let text = str::from_utf8(bytes).ok().filter(|text| !text.trim_end_matches('\0').contains('\0'));
    let is_unread = text.is_none() && !MEDIA.iter().any(|magic| bytes.starts_with(magic));
    unread.update(|count| count + u64::from(is_unread));
    text.into()
}

/// The change to each row, by row number from 1.
pub(super) type Changes = BTreeMap<u64, Change>;

pub enum Change {
    Drop,
    /// The new text of each value that changes, by its old text.
    Replace(HashMap<String, String>),
}

impl Change {
    pub fn replacement(&self, old: &str) -> Option<&str> {
        match self {
            Self::Drop => None,
            Self::Replace(values) => values.get(old).map(String::as_str),
        }
    }

    pub fn hits_number(&self, number: &str) -> bool {
        self.replacement(number.trim_end_matches(".0")).is_some()
    }

    pub fn hits_time(&self, count: i64) -> bool {
        let times =
            [1_000, 1_000_000, 1_000_000_000].into_iter().filter_map(|per_second| time(count, per_second));
        times.into_iter().any(|time| self.replacement(&time).is_some())
    }

    pub fn hits_day(&self, days: i32) -> bool {
        day(days).is_some_and(|day| self.replacement(&day).is_some())
    }
}
