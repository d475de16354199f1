//! Whose true value a reply holds.

use aho_corasick::AhoCorasick;
use ldede_core::personal::Personal;
use ldede_core::{Error, Result};

use super::lookalike::IDENTIFYING;
use super::matching::NormalizedText;
use super::record::Record;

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

    /// Someone else's value in a `reply` about the record's subject, unless its `prompt` holds it too.
    pub fn anothers_in(
        &self,
        reply: &NormalizedText,
        prompt: &NormalizedText,
        about: &Record,
    ) -> Option<&NormalizedText> {
        let text = reply.text();
        let found = self.finder.iter().flat_map(|finder| finder.find_overlapping_iter(&text));
        let found: Vec<_> = found.map(|hit| &self.values[hit.pattern()]).collect();
        let is_own = |value: &NormalizedText| {
            let is_theirs = |(own, owner): &&(NormalizedText, Option<_>)| {
                owner.is_some() && *owner == about.owner && own.contains(value)
            };
            about.normalized.contains(value) || found.iter().any(is_theirs)
        };
        let mut values = found.iter().map(|(value, _)| value);
        values.find(|value| !is_own(value) && reply.contains(value) && !prompt.contains(value))
    }
}
