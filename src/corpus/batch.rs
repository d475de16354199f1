//! A run of whole records, which one thread turns into documents.

use std::borrow::Cow;

use super::document::Source;
use super::format::Format;
use super::record::Record;
use super::{Document, Place, json, mail, plain, table};
use crate::encoding;

/// Each thing that was wrong with a batch and could be read around, with where it begins.
pub(super) type Flaws = Vec<(Place, &'static str)>;

const NOT_UTF_8: &str = "some bytes are not UTF-8, and are read as Windows-1252";
const NOT_JSON: &str = "some records are not valid JSON, and are read as plain text";
const NOT_MAIL: &str = "some messages cannot be decoded, and are read as plain text";

pub(super) struct Batch {
    pub format: Format,
    pub bytes: Vec<u8>,
    /// It is what comes before the first record.
    pub is_header: bool,
    /// The end of the batch before.
    pub lead: Vec<u8>,
    pub first: Place,
    /// Its share of the file as stored.
    pub stored: u64,
}

impl Batch {
    /// Shows `visit` each document that is not blank.
    pub fn documents(&self, visit: &mut dyn FnMut(&Document)) -> Flaws {
        let mut flaws = Flaws::new();
        if self.is_header && !matches!(self.format, Format::Table(_)) {
            return flaws;
        }
        let mut flaw = |place, flaw| {
            if flaws.iter().all(|&(_, earlier)| earlier != flaw) {
                flaws.push((place, flaw));
            }
        };
        let mut show = |document: Document| {
            if !document.text.trim().is_empty() {
                visit(&document);
            }
        };
        if let Format::Mail = self.format {
            let mut lines = self.lines(&self.bytes);
            for range in mail::messages(&self.bytes) {
                let (place, raw) = (lines(range.start), &self.bytes[range]);
                let text = mail::text(raw).unwrap_or_else(|| {
                    flaw(place, NOT_MAIL);
                    encoding::mended(raw).into_owned()
                });
                show(Document::of_text(&text, "", place));
            }
            return flaws;
        }
        let text = encoding::mended(&self.bytes);
        if let Cow::Owned(_) = text {
            let valid = self.bytes.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
            flaw(self.lines(&self.bytes)(valid), NOT_UTF_8);
        }
        let mut record = Record::default();
        match &self.format {
            Format::Plain => {
                let lead = encoding::with_lf(String::from_utf8_lossy(&self.lead).into_owned());
                let text = encoding::with_lf(text.into_owned());
                let mut lines = self.lines(text.as_bytes());
                for range in plain::paragraphs(&text) {
                    let lead = if range.start == 0 { &lead } else { &text[..range.start] };
                    let lead =
                        &lead[lead.ceil_char_boundary(lead.len() - plain::ending(lead.as_bytes()).len())..];
                    show(Document::of_text(&text[range.clone()], lead, lines(range.start)));
                }
            }
            Format::Table(table) => {
                let mut lines = self.lines(text.as_bytes());
                for (range, cells) in table.rows(text.as_bytes()) {
                    if self.is_header && table::is_labels(&cells) {
                        continue;
                    }
                    table.fill(&cells, record.cleared());
                    let document = record.document(Source::Row(table, &cells), lines(range.start));
                    // A note above the header is searched, but is not training text.
                    show(Document { body: if self.is_header { 0 } else { document.body }, ..document });
                }
            }
            format => {
                let mut lines = self.lines(text.as_bytes());
                let ranges: Vec<_> = match format {
                    Format::Json => json::records(text.as_bytes()).collect(),
                    _ => plain::lines(&text).collect(),
                };
                for range in ranges {
                    let (place, raw) = (lines(range.start), text[range].trim_start_matches('\u{feff}'));
                    if json::fill(raw, record.cleared()) {
                        show(record.document(Source::Json(raw), place));
                    } else if raw.contains(char::is_alphanumeric) {
                        flaw(place, NOT_JSON);
                        show(Document::of_text(raw, "", place));
                    }
                }
            }
        }
        flaws
    }

    /// Gives the place of each offset in `bytes`, for offsets that rise.
    fn lines(&self, bytes: &[u8]) -> impl FnMut(usize) -> Place {
        let (mut place, mut counted) = (self.first, 0);
        move |at| {
            place.number += memchr::memchr_iter(b'\n', &bytes[counted..at]).count() as u64;
            counted = at;
            place
        }
    }
}
