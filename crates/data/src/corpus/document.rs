//! One piece of training text, and the record that it was made from.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use csv::ByteRecord;
use ldede_core::conversation::AS_NUMBER;
use serde_json::Value;

use super::outline::{Outline, nth_leaf};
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
    /// It has token ids, which no replacement in its text would change.
    pub(super) has_tokens: bool,
    /// Its JSON, parsed when first needed.
    pub(super) outline: OnceCell<Option<Outline>>,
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
            has_tokens: false,
            outline: OnceCell::new(),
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
        Self { text, reach, body: *body, parts, span, source, ..Self::of_text("", 0..0, place) }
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

    /// The record, with `mark` in place of this range of the text. A long list of turns loses those that no card could
    /// hold.
    pub fn marked(&self, range: &Range<usize>, mark: &str) -> Option<Value> {
        let part = self.part_at(range.start)?;
        let (mut record, mut left) = match self.source {
            Source::Text | Source::Mail => return None,
            Source::Json(json) => self.outline.get_or_init(|| Outline::of(json)).as_ref()?.up_to(part.leaf),
            // A row's `leaf` counts only cells, but as a JSON object each cell also has a key.
            Source::Row(table, row) => (table.object(row), 2 * part.leaf + 1),
        };
        match nth_leaf(&mut record, &mut left)? {
            // A key that is given twice shifts the count.
            Value::String(leaf) if *leaf == self.reach[part.range.clone()] => {
                let end = range.end.min(part.range.end);
                leaf.replace_range(range.start - part.range.start..end - part.range.start, mark);
            }
            number @ Value::Number(_) => *number = [mark, AS_NUMBER].concat().into(),
            _ => return None,
        }
        Some(record)
    }
}
