//! One piece of training text, and the record that it was made from.

use std::borrow::Cow;
use std::ops::Range;

use csv::ByteRecord;
use serde_json::Value;

use super::Place;
use super::record::{self, Part, Speaker};
use super::table::Table;

pub(crate) struct Document<'a> {
    /// What a model is trained on, then the record's other fields as `name: value` lines.
    pub text: &'a str,
    /// Where those other fields begin.
    pub body: usize,
    /// In plain text, the end of what comes before it.
    pub lead: &'a str,
    pub place: Place,
    /// The record's values, in the order of the text. Plain text and mail have none.
    pub parts: &'a [Part],
    pub(super) source: Source<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Text,
    Json(&'a str),
    Row(&'a Table, &'a ByteRecord),
}

impl<'a> Document<'a> {
    pub(super) fn of_text(text: &'a str, lead: &'a str, place: Place) -> Self {
        Self { text, body: text.len(), lead, place, parts: &[], source: Source::Text }
    }

    /// The text up to `at`, without the other branch of a preference pair.
    pub fn before(&self, at: usize) -> Cow<'a, str> {
        record::before(self.text, self.parts, at)
    }

    /// Whether training shows what ends at `earlier` before what starts at `at`.
    pub fn precedes(&self, earlier: usize, at: usize) -> bool {
        let other = record::other_branch(self.parts, at);
        earlier <= at && other.is_none_or(|other| earlier <= other.start || earlier > other.end)
    }

    pub fn part_at(&self, at: usize) -> Option<&'a Part> {
        let next = self.parts.partition_point(|part| part.range.end <= at);
        self.parts.get(next).filter(|part| part.range.contains(&at))
    }

    /// Where the text goes on after a system prompt, if that is not past `at`; or else 0.
    pub fn after_system(&self, at: usize) -> usize {
        let system = self.parts.iter().take_while(|part| part.speaker == Speaker::System).last();
        system.map(|part| part.range.end).filter(|&end| end <= at).unwrap_or(0)
    }

    /// The record, with `mark` in place of this range of the text.
    pub fn marked(&self, range: &Range<usize>, mark: &str) -> Option<Value> {
        let part = self.part_at(range.start)?;
        let mut record = match self.source {
            Source::Text => return None,
            Source::Json(json) => serde_json::from_str(json).ok()?,
            Source::Row(table, row) => table.object(row),
        };
        let leaf = nth_string(&mut record, &mut part.leaf?)?;
        // A key that is given twice shifts the count.
        if *leaf != self.text[part.range.clone()] {
            return None;
        }
        let end = range.end.min(part.range.end);
        leaf.replace_range(range.start - part.range.start..end - part.range.start, mark);
        Some(record)
    }
}

fn nth_string<'a>(value: &'a mut Value, left: &mut usize) -> Option<&'a mut String> {
    match value {
        Value::String(text) if *left == 0 => Some(text),
        Value::String(_) => {
            *left -= 1;
            None
        }
        Value::Array(items) => items.iter_mut().find_map(|item| nth_string(item, left)),
        Value::Object(entries) => entries.values_mut().find_map(|item| nth_string(item, left)),
        _ => None,
    }
}
