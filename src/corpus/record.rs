//! Joins a record's fields into one text, in the order in which a model reads them.

use std::borrow::Cow;
use std::ops::Range;

use super::document::Source;
use super::{Document, Place};

const SYSTEM: u8 = 0;
const HISTORY: u8 = 1;
const INSTRUCTION: u8 = 2;
const PROMPT: u8 = 3;
pub(super) const TEXT: u8 = 4;
const REPLY: u8 = 5;
const REJECTED: u8 = 6;
/// The rank of a field that is not training text.
pub(super) const OTHER: u8 = u8::MAX;

/// Where a field of this name comes in the text.
pub(super) fn rank(name: &str) -> u8 {
    const ORDER: [(u8, &[&str]); 8] = [
        (TEXT, &["messages", "text", "content", "body", "document", "message"]),
        (TEXT, &["conversation", "conversations", "dialog", "dialogue", "chat", "turns"]),
        (SYSTEM, &["system", "system_prompt", "title", "subject"]),
        (HISTORY, &["history"]),
        (INSTRUCTION, &["instruction", "context"]),
        (PROMPT, &["prompt", "question", "query", "input", "inputs"]),
        (REPLY, &["completion", "response", "answer", "reply", "output", "target", "targets", "chosen"]),
        (REJECTED, &["rejected", "rejected_response"]),
    ];
    let named = ORDER.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    named.map_or(OTHER, |&(rank, _)| rank)
}

/// Who says a part of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Speaker {
    System,
    User,
    Assistant,
    Tool,
    /// It is running text, or a field that is no turn.
    Nobody,
}

impl Speaker {
    pub(super) fn of_role(role: &str) -> Self {
        match role {
            "system" | "developer" | "System" => Self::System,
            "user" | "human" | "customer" | "User" | "Human" => Self::User,
            "assistant" | "gpt" | "model" | "bot" | "agent" | "Assistant" => Self::Assistant,
            "tool" | "function" | "observation" | "ipython" | "function_call" => Self::Tool,
            _ => Self::Nobody,
        }
    }

    /// Of the field with this name at a record's top level.
    pub(super) fn of_field(name: &str) -> Self {
        match rank(name) {
            SYSTEM if name.starts_with(['s', 'S']) && !name.eq_ignore_ascii_case("subject") => Self::System,
            INSTRUCTION | PROMPT => Self::User,
            REPLY | REJECTED => Self::Assistant,
            _ => Self::Nobody,
        }
    }
}

/// One value of a record.
#[derive(Clone)]
pub(crate) struct Part {
    /// Where it is in the document's text.
    pub range: Range<usize>,
    pub speaker: Speaker,
    /// Which of the record's strings, or which of a row's cells, it is. A number is neither.
    pub(super) leaf: Option<usize>,
    rank: u8,
    /// Where it is in [`Record::values`], with its label.
    stored: Range<usize>,
}

/// The fields of one record. It keeps its buffers from one record to the next.
#[derive(Default)]
pub(super) struct Record {
    values: String,
    pub parts: Vec<Part>,
    /// How many strings have been read, including those that are no part.
    pub leaves: usize,
    text: String,
}

impl Record {
    pub fn cleared(&mut self) -> &mut Self {
        self.values.clear();
        self.parts.clear();
        self.leaves = 0;
        self
    }

    pub fn add(&mut self, rank: u8, name: &str, value: &str, speaker: Speaker, leaf: Option<usize>) {
        if value.trim().is_empty() {
            return;
        }
        let start = self.values.len();
        if rank == OTHER && !name.is_empty() {
            self.values.extend([name, ": "]);
        }
        self.values.push_str(value);
        let stored = start..self.values.len();
        self.parts.push(Part { range: 0..value.len(), speaker, leaf, rank, stored });
    }

    /// The value that was added last. The text is not made yet.
    pub fn last_value(&self) -> &str {
        self.parts.last().map_or("", |part| &self.values[part.stored.end - part.range.len()..part.stored.end])
    }

    /// The values that were added, as one text. With no known field, all of it is training text.
    pub fn document<'a>(&'a mut self, source: Source<'a>, place: Place) -> Document<'a> {
        self.parts.sort_by_key(|part| part.rank);
        self.text.clear();
        let mut body = None;
        for part in &mut self.parts {
            let value = &self.values[part.stored.clone()];
            // A completion that starts with a space follows its prompt directly.
            let spaced = self.text.ends_with(char::is_whitespace) || value.starts_with(char::is_whitespace);
            if !self.text.is_empty() && (!spaced || part.rank >= REJECTED) {
                self.text.push('\n');
            }
            self.text.push_str(value);
            part.range = self.text.len() - part.range.len()..self.text.len();
            // A title or a system prompt alone does not make the other fields mere labels.
            if part.rank != OTHER && part.rank != SYSTEM {
                body = Some(self.text.len());
            }
        }
        let body = body.unwrap_or(self.text.len());
        Document { text: &self.text, body, lead: "", place, parts: &self.parts, source }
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
