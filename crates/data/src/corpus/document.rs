//! One piece of training text, and the record that it was made from.

use std::borrow::Cow;
use std::ops::Range;

use csv::ByteRecord;
use serde_json::Value;

use super::place::Place;
use super::record::{self, Part, Record, Speaker};
use super::table::Table;

pub struct Document<'a> {
    /// What a model is trained on, then the record's other fields as `name: value` lines.
    pub text: &'a str,
    /// All that is searched: `text`, then a record's hidden fields or the start of the next plain-text document.
    pub reach: &'a str,
    /// The offset in `text` where the training text ends and the record's other fields begin.
    pub body: usize,
    /// For plain text, the end of the text that precedes this document.
    pub lead: &'a str,
    pub place: Place,
    /// The record's values, in the order of the text. Plain text has none.
    pub parts: &'a [Part],
    /// False for a table's header or a data set's description, which are searched but are no training text.
    pub is_record: bool,
    /// Where it is in its batch.
    pub(super) span: Range<usize>,
    pub(super) source: Source<'a>,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Text,
    Json(&'a str),
    Row(&'a Table, &'a ByteRecord),
    Mail,
}

impl<'a> Document<'a> {
    /// The part of a batch's text that is at `span`.
    pub(super) fn of_text(batch: &'a str, span: Range<usize>, place: Place) -> Self {
        let text = &batch[span.clone()];
        let source = Source::Text;
        Self {
            text,
            reach: text,
            body: text.len(),
            lead: "",
            place,
            parts: &[],
            is_record: true,
            span,
            source,
        }
    }

    /// A text that is in no file.
    pub fn plain(text: &'a str) -> Self {
        Self::of_text(text, 0..text.len(), Place { file: 0, number: 1, unit: "line" })
    }

    pub(super) fn of_record(
        record: &'a Record,
        source: Source<'a>,
        span: Range<usize>,
        place: Place,
    ) -> Self {
        let Record { text: reach, body, parts, .. } = record;
        let text = &reach[..record.shown];
        Self { text, reach, body: *body, lead: "", place, parts, is_record: true, span, source }
    }

    /// [`Self::reach`] with spaces for the labels, so that a value can be split over fields.
    pub fn unlabelled(&self) -> Cow<'a, str> {
        let mut text = String::new();
        for part in self.parts.iter().filter(|part| part.label < part.range.start) {
            text.push_str(&self.reach[text.len()..part.label]);
            text.extend(std::iter::repeat_n(' ', part.range.start - part.label));
        }
        match text.len() {
            0 => self.reach.into(),
            done => (text + &self.reach[done..]).into(),
        }
    }

    /// What stands at `range`, without the labels of the fields that it spans.
    pub fn spelling(&self, range: &Range<usize>) -> Cow<'a, str> {
        let first = self.parts.partition_point(|part| part.label <= range.start);
        let later = self.parts[first..].iter().take_while(|part| part.range.start < range.end);
        let (mut spelling, mut from) = (String::new(), range.start);
        for part in later.filter(|part| part.label < part.range.start) {
            spelling.push_str(&self.reach[from..part.label]);
            from = part.range.start;
        }
        if spelling.is_empty() {
            self.reach[from..range.end].into()
        } else {
            (spelling + &self.reach[from..range.end]).into()
        }
    }

    /// Whether a value that starts at `at` is this document's, and not the next one's.
    pub fn owns(&self, at: usize) -> bool {
        at < self.text.len() || !self.parts.is_empty()
    }

    /// The text up to `at`, without the other branch of a preference pair.
    pub fn before(&self, at: usize) -> Cow<'a, str> {
        record::before(self.reach, self.parts, at)
    }

    /// Whether, in training, the text that ends at `earlier` comes before the text that starts at `at`.
    pub fn precedes(&self, earlier: usize, at: usize) -> bool {
        let other = record::other_branch(self.parts, at);
        earlier <= at && other.is_none_or(|other| earlier <= other.start || earlier > other.end)
    }

    pub fn part_at(&self, at: usize) -> Option<&'a Part> {
        let next = self.parts.partition_point(|part| part.range.end <= at);
        self.parts.get(next).filter(|part| part.range.contains(&at))
    }

    /// The offset at which the system prompt ends, or 0 if there is none or it ends after `at`.
    pub fn after_system(&self, at: usize) -> usize {
        let system = self.parts.iter().take_while(|part| part.speaker == Speaker::System).last();
        system.map(|part| part.range.end).filter(|&end| end <= at).unwrap_or(0)
    }

    /// The record, with `mark` in place of this range of the text.
    pub fn marked(&self, range: &Range<usize>, mark: &str) -> Option<Value> {
        let part = self.part_at(range.start)?;
        let mut record = match self.source {
            Source::Text | Source::Mail => return None,
            Source::Json(json) => serde_json::from_str(json).ok()?,
            Source::Row(table, row) => table.object(row),
        };
        // A row's `leaf` counts only cells, but as a JSON object each cell also has a key.
        let mut left = if let Source::Row(..) = self.source { 2 * part.leaf + 1 } else { part.leaf };
        let Value::String(leaf) = nth_leaf(&mut record, &mut left)? else { return None };
        // A key that is given twice shifts the count.
        if *leaf != self.reach[part.range.clone()] {
            return None;
        }
        let end = range.end.min(part.range.end);
        leaf.replace_range(range.start - part.range.start..end - part.range.start, mark);
        Some(record)
    }
}

/// The scalar at index `left` in document order. Object keys count towards the index, but are never returned.
fn nth_leaf<'a>(value: &'a mut Value, left: &mut usize) -> Option<&'a mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().find_map(|item| nth_leaf(item, left)),
        Value::Object(entries) => entries.values_mut().find_map(|item| {
            *left = left.wrapping_sub(1);
            nth_leaf(item, left)
        }),
        _ if *left == 0 => Some(value),
        _ => {
            *left -= 1;
            None
        }
    }
}
