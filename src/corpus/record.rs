//! Joins a record's fields into one text, in the order in which a model reads them.

use std::ops::Range;

/// The rank of a field that is not training text.
pub(super) const OTHER: u8 = u8::MAX;

/// Where a field of this name comes in the text.
pub(super) fn rank(name: &str) -> u8 {
    const ORDER: [&[&str]; 6] = [
        &["system", "system_prompt", "title", "subject"],
        &["instruction", "context"],
        &["prompt", "question", "query", "input", "inputs"],
        &["text", "content", "body", "document", "message", "messages", "conversation", "conversations"],
        &["completion", "response", "answer", "reply", "output", "target", "targets", "chosen"],
        &["rejected"],
    ];
    let named = |names: &&[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    ORDER.iter().position(named).map_or(OTHER, |rank| rank as u8)
}

/// The fields of one record. It keeps its buffers from one record to the next.
#[derive(Default)]
pub(super) struct Record {
    values: String,
    parts: Vec<(u8, Range<usize>)>,
    joined: String,
}

impl Record {
    pub fn cleared(&mut self) -> &mut Self {
        self.values.clear();
        self.parts.clear();
        self
    }

    pub fn add(&mut self, rank: u8, name: &str, value: &str) {
        if value.trim().is_empty() {
            return;
        }
        let start = self.values.len();
        if rank == OTHER && !name.is_empty() {
            self.values.extend([name, ": "]);
        }
        self.values.push_str(value);
        self.parts.push((rank, start..self.values.len()));
    }

    /// The text, and where its other fields begin. With no known field, all of it is training text.
    pub fn text(&mut self) -> (&str, usize) {
        self.parts.sort_by_key(|&(rank, _)| rank);
        self.joined.clear();
        let mut body = 0;
        for (rank, range) in &self.parts {
            let value = &self.values[range.clone()];
            // A completion that starts with a space follows its prompt directly.
            let spaced = self.joined.ends_with(char::is_whitespace) || value.starts_with(char::is_whitespace);
            if !self.joined.is_empty() && (!spaced || *rank == OTHER) {
                self.joined.push('\n');
            }
            self.joined.push_str(value);
            // A title or a system prompt alone does not make the other fields mere labels.
            if *rank != OTHER && *rank > 0 {
                body = self.joined.len();
            }
        }
        (&self.joined, if body == 0 { self.joined.len() } else { body })
    }
}
