//! Whose true value a reply holds.

use aho_corasick::AhoCorasick;

use super::lookalike::IDENTIFYING;
use super::matching::NormalizedText;
use super::record::Record;
use crate::personal::Personal;
use crate::{Error, Result};

/// The values of all the cards and keep cards, each with its subject.
#[derive(Default)]
pub struct KnownValues {
    finder: Option<AhoCorasick>,
    values: Vec<(NormalizedText, Option<Personal<String>>)>,
}

impl KnownValues {
    pub fn of<'a>(records: impl Iterator<Item = &'a Record>) -> Result<Self> {
        let long = records.filter(|record| record.normalized.len() >= IDENTIFYING);
        let values: Vec<_> = long.map(|record| (record.normalized.clone(), record.owner.clone())).collect();
        let finder = AhoCorasick::new(values.iter().map(|(value, _)| value.text()));
        Ok(Self {
            finder: Some(finder.map_err(|_| Error::input("there are too many cards to search replies for"))?),
            values,
        })
    }

    /// Whether a `reply` about the record's subject holds someone else's value, which its `prompt` does not.
    pub fn anothers_in(&self, reply: &NormalizedText, prompt: &NormalizedText, about: &Record) -> bool {
        let text = reply.text();
        let mut found = self.finder.iter().flat_map(|finder| finder.find_overlapping_iter(&text));
        found.any(|hit| {
            let (value, subject) = &self.values[hit.pattern()];
            let own = subject.is_some() && *subject == about.owner || about.normalized.contains(value);
            !own && reply.contains(value) && !prompt.contains(value)
        })
    }
}
