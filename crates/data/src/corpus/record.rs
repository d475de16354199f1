//! Joins a record's fields into one text, in the order in which a model reads them.

use std::borrow::Cow;
use std::ops::Range;

pub use ldede_core::conversation::Speaker;

use super::fields;

const SYSTEM: u8 = 0;
const HISTORY: u8 = 1;
const INSTRUCTION: u8 = 2;
const PROMPT: u8 = 3;
pub(super) const TEXT: u8 = 4;
const REPLY: u8 = 5;
const REJECTED: u8 = 6;
/// The rank of a field that is not training text.
pub(super) const OTHER: u8 = 7;
/// The rank of what is only searched for known values, such as a message's routing headers.
pub(super) const HIDDEN: u8 = 8;
/// The rank of decoded token ids. They are hidden, unless the record has no other training text.
const TOKENS: u8 = 9;

/// Where a field of this name comes in the text.
pub(super) fn rank(name: &str) -> u8 {
    const ORDER: [(u8, &[&str]); 10] = [
        (TEXT, fields::LISTS),
        (TEXT, &["text", "content", "body", "document", "message"]),
        (SYSTEM, fields::SYSTEMS),
        (SYSTEM, &["title", "subject"]),
        (HISTORY, &["history"]),
        (INSTRUCTION, &["instruction", "context"]),
        (PROMPT, fields::QUESTIONS),
        (REPLY, fields::REPLIES),
        (REJECTED, fields::REJECTED),
        (TOKENS, &[fields::DECODED]),
    ];
    let named = ORDER.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    named.map_or(OTHER, |&(rank, _)| rank)
}

/// Who says the field with this name, at a record's top level.
pub(super) fn speaker_of_field(name: &str) -> Speaker {
    match rank(name) {
        SYSTEM if fields::SYSTEMS.iter().any(|known| known.eq_ignore_ascii_case(name)) => Speaker::System,
        INSTRUCTION | PROMPT => Speaker::User,
        REPLY | REJECTED => Speaker::Assistant,
        _ => Speaker::Nobody,
    }
}

/// One value of a record.
#[derive(Clone)]
pub struct Part {
    /// Where it is in the document's text.
    pub range: Range<usize>,
    pub speaker: Speaker,
    /// It was decoded from token ids, so it is exactly what the model read.
    pub is_decoded: bool,
    /// The offset of its `name: ` label, or `range.start` if it has none.
    pub label: usize,
    /// Its index among a record's keys and values, a row's cells or a message's pieces.
    pub(super) leaf: usize,
    rank: u8,
    /// Where it is in [`Record::values`], with its label.
    stored: Range<usize>,
}

/// The fields of one record. It keeps its buffers from one record to the next.
#[derive(Default)]
pub struct Record {
    values: String,
    pub parts: Vec<Part>,
    /// How many leaves (keys, values or cells) have been read, including those that did not become a [`Part`].
    pub leaves: usize,
    pub text: String,
    /// Where the fields that are not training text begin. With no known field, all of it is training text.
    pub body: usize,
    /// The offset in `text` where the [`HIDDEN`] fields begin.
    pub shown: usize,
}

impl Record {
    pub fn cleared(&mut self) -> &mut Self {
        self.values.clear();
        self.parts.clear();
        self.leaves = 0;
        self
    }

    /// Adds the next leaf. One that is not training text gets its `name` as a label.
    pub fn add(&mut self, rank: u8, name: &str, value: &str, speaker: Speaker) {
        let label: &[&str] =
            if (OTHER..TOKENS).contains(&rank) && !name.is_empty() { &[name, ": "] } else { &[] };
        self.add_labelled(rank, label, value, speaker);
    }

    pub fn add_labelled(&mut self, rank: u8, label: &[&str], value: &str, speaker: Speaker) {
        self.leaves += 1;
        if value.trim().is_empty() {
            return;
        }
        let start = self.values.len();
        self.values.extend(label.iter().copied().chain([value]));
        let stored = start..self.values.len();
        self.parts.push(Part {
            range: 0..value.len(),
            speaker,
            is_decoded: rank == TOKENS,
            label: 0,
            leaf: self.leaves - 1,
            rank,
            stored,
        });
    }

    /// The value that was added last, before the text is made.
    pub fn last_value(&self) -> &str {
        self.parts.last().map_or("", |part| &self.values[part.stored.end - part.range.len()..part.stored.end])
    }

    pub fn hide_last(&mut self) {
        if let Some(part) = self.parts.last_mut() {
            part.rank = HIDDEN;
        }
    }

    /// Makes the text of the values that were added.
    pub fn join(&mut self) -> &Self {
        if !self.parts.iter().any(|part| (HISTORY..OTHER).contains(&part.rank)) {
            self.parts.iter_mut().filter(|part| part.is_decoded).for_each(|part| part.rank = TEXT);
        }
        self.parts.sort_by_key(|part| part.rank);
        self.text.clear();
        let mut body = None;
        self.shown = 0;
        for part in &mut self.parts {
            let value = &self.values[part.stored.clone()];
            // A completion that starts with a space follows its prompt directly.
            let spaced = self.text.ends_with(char::is_whitespace) || value.starts_with(char::is_whitespace);
            let is_labelled = value.len() > part.range.len();
            if !self.text.is_empty() && (!spaced || is_labelled || part.rank >= REJECTED) {
                self.text.push('\n');
            }
            part.label = self.text.len();
            self.text.push_str(value);
            part.range = self.text.len() - part.range.len()..self.text.len();
            // A title or a system prompt alone does not make the other fields mere labels.
            if (HISTORY..OTHER).contains(&part.rank) {
                body = Some(self.text.len());
            }
            if part.rank < HIDDEN {
                self.shown = self.text.len();
            }
        }
        self.body = body.unwrap_or(self.shown);
        self
    }
}

/// The part of `text` that training does not show before `at`: the chosen answer, for a place in the rejected one.
pub(super) fn other_branch(parts: &[Part], at: usize) -> Option<Range<usize>> {
    let rejected = parts.iter().find(|part| part.rank == REJECTED)?.range.start;
    let last = parts.iter().rfind(|part| part.rank == REJECTED)?.range.end;
    let chosen = parts.iter().find(|part| part.rank == REPLY)?.range.start;
    (rejected..last).contains(&at).then_some(chosen..rejected)
}

/// `text` up to `at`, as training shows it.
pub(super) fn before<'a>(text: &'a str, parts: &[Part], at: usize) -> Cow<'a, str> {
    match other_branch(parts, at) {
        Some(skipped) => [&text[..skipped.start], &text[skipped.end..at]].concat().into(),
        None => text[..at].into(),
    }
}
