//! A run of whole records, which one thread turns into documents.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::document::{Document, Source};
use super::format::Format;
use super::place::{Flaw, Place};
use super::record::Record;
use super::tokens::{self, Codec, RoundTrip, Tokenised};
use super::{json, mail, plain};

/// Each thing that was wrong with a batch, with where it begins and how often it was met.
pub(super) type Flaws = BTreeMap<Flaw, (Place, u64)>;

pub(super) struct Batch {
    pub format: Format,
    pub bytes: Vec<u8>,
    /// It is what comes before the first record.
    pub is_header: bool,
    /// Its file describes a data set.
    pub is_description: bool,
    /// The end of the batch before, and the start of the next.
    pub lead: Vec<u8>,
    pub trail: Vec<u8>,
    pub first: Place,
    /// How many bytes the batches before it have.
    pub offset: u64,
    /// How many bytes of the file on disk the batch accounts for.
    pub stored: u64,
    /// How many values of its rows are of a type that is not read.
    pub unread: u64,
    pub codec: Option<Arc<dyn Codec>>,
}

impl Batch {
    /// The batch as text. The reader has already converted every format but mail to UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        encoding_rs::UTF_8.decode_without_bom_handling(&self.bytes).0
    }

    /// Shows `visit` each document that is not blank. Their spans are in the batch's bytes.
    pub fn documents(&self, visit: &mut dyn FnMut(&Document)) -> Flaws {
        let mut flaws =
            Flaws::from_iter((self.unread > 0).then_some((Flaw::UnknownValue, (self.first, self.unread))));
        let mut flaw = |place, flaw| flaws.entry(flaw).or_insert((place, 0)).1 += 1;
        let mut show = |mut document: Document| {
            if self.is_header || self.is_description {
                document.is_record = false;
                document.body = 0;
            }
            if !document.reach.trim().is_empty() {
                visit(&document);
            }
        };
        let mut record = Record::default();
        if let Format::Mail = self.format {
            let mut lines = self.lines(&self.bytes);
            for span in mail::messages(&self.bytes) {
                let place = lines(span.start);
                let unread = mail::fill(&self.bytes[span.clone()], record.cleared());
                let found = [(unread.malformed, Flaw::NotMail), (unread.attachments, Flaw::Attachment)];
                found.into_iter().filter(|&(met, _)| met).for_each(|(_, found)| flaw(place, found));
                show(Document::of_record(record.join(), Source::Mail, span, place));
            }
            return flaws;
        }
        let text = self.text();
        let mut lines = self.lines(text.as_bytes());
        let records: Vec<Range<usize>> = match &self.format {
            Format::Plain => {
                self.paragraphs(&text, &mut show);
                return flaws;
            }
            Format::Json { .. } if self.is_header => {
                show(Document::of_text(&text, 0..text.len(), self.first));
                return flaws;
            }
            Format::Table(table) => {
                for (span, cells) in table.dialect.rows(text.as_bytes()) {
                    table.fill(&cells, record.cleared());
                    let place = lines(span.start);
                    let has_tokens = cells.iter().any(tokens::is_in_cell);
                    if has_tokens {
                        flaw(place, Flaw::Tokens);
                    }
                    let document =
                        Document::of_record(record.join(), Source::Row(table, &cells), span, place);
                    show(Document { has_tokens, ..document });
                }
                return flaws;
            }
            Format::Json { .. } => json::records(text.as_bytes()).collect(),
            _ => json::lines(&text).collect(),
        };
        let (may_have_tokens, mut round_trip) = (tokens::may_be_in(&text), RoundTrip::default());
        for span in records {
            let raw = text[span.clone()].trim_start_matches('\u{feff}');
            let (place, span) = (lines(span.start), span.end - raw.len()..span.end);
            let mut source = Cow::Borrowed(raw);
            let is_valid = json::fill(raw, record.cleared()) || {
                source = json::with_whole_characters(raw);
                json::fill(&source, record.cleared())
            };
            if is_valid {
                let tokenised = may_have_tokens.then(|| Tokenised::of(&source)).flatten();
                let has_tokens = tokenised.is_some();
                // The object that holds a list of records may have more keys and values after it.
                let is_a_field = !raw.starts_with('{')
                    && (text[..span.start].trim_end().ends_with(':')
                        || text[span.end..].trim_start().starts_with(':'));
                let is_record = !(is_a_field && matches!(self.format, Format::Json { listed: true }));
                match (tokenised, self.codec.as_deref()) {
                    (None, _) => {}
                    (Some(_), None) => flaw(place, Flaw::Tokens),
                    (Some(tokenised), Some(codec)) => {
                        round_trip.add(&tokenised, codec);
                        match tokenised.decoded(codec) {
                            Some(decoded) if json::fill(&decoded, record.cleared()) => {
                                source = decoded.into()
                            }
                            _ => flaw(place, Flaw::OtherTokens),
                        }
                    }
                }
                show(Document {
                    has_tokens,
                    is_record,
                    ..Document::of_record(record.join(), Source::Json(&source), span, place)
                });
            } else if raw.contains(char::is_alphanumeric) {
                flaw(place, Flaw::NotJson);
                show(Document::of_text(&text, span, place));
            }
        }
        if round_trip.has_failed() {
            flaw(self.first, Flaw::OtherTokens);
        }
        flaws
    }

    fn paragraphs(&self, text: &str, show: &mut dyn FnMut(Document)) {
        let before = String::from_utf8_lossy(&self.lead);
        let whole = [text, &String::from_utf8_lossy(&self.trail)].concat();
        let mut lines = plain::lines(text).zip(self.first.number..).peekable();
        for span in plain::paragraphs(text) {
            while lines.next_if(|(line, _)| line.start < span.start).is_some() {}
            let place = Place { number: lines.peek().map_or(0, |&(_, number)| number), ..self.first };
            let lead = if span.start == 0 { &before } else { &text[..span.start] };
            let lead = &lead[lead.ceil_char_boundary(lead.len() - plain::ending(lead.as_bytes()).len())..];
            let reach = &whole[span.start..span.end + plain::overhang(&whole[span.end..])];
            show(Document { lead, reach, ..Document::of_text(text, span, place) });
        }
    }

    /// Maps an offset in `bytes` to its place. Offsets must be passed in increasing order.
    fn lines(&self, bytes: &[u8]) -> impl FnMut(usize) -> Place {
        let (mut place, mut counted) = (self.first, 0);
        move |at| {
            place.number += memchr::memchr_iter(b'\n', &bytes[counted..at]).count() as u64;
            counted = at;
            place
        }
    }
}
