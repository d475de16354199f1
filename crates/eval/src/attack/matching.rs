//! Comparing texts by their letters and digits, whatever the case, accents and punctuation.

use std::ops::Range;

use unicode_normalization::char::decompose_compatible;

/// A text shorter than this is found only as whole words: `Ann` is not in `Annual`.
const SHORT: usize = 8;
/// The share of a text's characters that a near miss has, in order.
const NEAR: f64 = 0.8;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct NormalizedText {
    characters: Vec<char>,
    /// The bytes of the original that each character came from.
    sources: Vec<Range<usize>>,
}

impl NormalizedText {
    pub fn of(text: &str) -> Self {
        let mut normalized = Self::default();
        for (at, original) in text.char_indices() {
            decompose_compatible(original, |part| {
                for character in part.to_lowercase().filter(|c| c.is_alphanumeric()) {
                    normalized.characters.push(character);
                    normalized.sources.push(at..at + original.len_utf8());
                }
            });
        }
        normalized
    }

    pub fn len(&self) -> usize {
        self.characters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.characters.is_empty()
    }

    /// Whether it is found wherever it stands, and not only as whole words.
    pub fn is_long(&self) -> bool {
        self.len() >= SHORT
    }

    pub fn text(&self) -> String {
        self.characters.iter().collect()
    }

    /// Whether a word begins or ends before character `at`. Some scripts have no spaces to tell by.
    fn breaks_at(&self, at: usize) -> bool {
        let (Some(before), Some(after)) = (at.checked_sub(1), self.characters.get(at)) else { return true };
        self.sources[before].end < self.sources[at].start
            || self.characters[before].is_numeric() != after.is_numeric()
            || !after.is_ascii()
            || !self.characters[before].is_ascii()
    }

    fn holds_at(&self, needle: &Self, at: usize) -> bool {
        !needle.is_empty()
            && self.characters[at..].starts_with(&needle.characters)
            && (needle.is_long() || self.breaks_at(at) && self.breaks_at(at + needle.len()))
    }

    pub fn starts_with(&self, needle: &Self) -> bool {
        self.holds_at(needle, 0)
    }

    /// Whether it cannot come to start with `needle`, however it goes on.
    pub fn departs_from(&self, needle: &Self) -> bool {
        self.characters.iter().zip(&needle.characters).any(|(own, wanted)| own != wanted)
    }

    /// The bytes of the original at each occurrence of `needle`.
    pub fn find(&self, needle: &Self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let starts = (0..self.len()).filter(|&at| self.holds_at(needle, at));
        starts.map(|at| self.sources[at].start..self.sources[at + needle.len() - 1].end)
    }

    pub fn contains(&self, needle: &Self) -> bool {
        self.find(needle).next().is_some()
    }

    /// Splits the text into chunks of `length` characters, and drops the remainder.
    pub fn stretches(&self, length: usize) -> impl Iterator<Item = Self> {
        let both = self.characters.chunks_exact(length).zip(self.sources.chunks_exact(length));
        both.map(|(characters, sources)| Self { characters: characters.to_vec(), sources: sources.to_vec() })
    }

    /// Whether it has `length` characters in a row of `passage`, which `prompt` does not.
    pub fn recites(&self, passage: &Self, length: usize, prompt: &Self) -> bool {
        let has = |text: &Self, stretch: &[char]| text.characters.windows(length).any(|own| own == stretch);
        self.characters.windows(length).any(|stretch| has(passage, stretch) && !has(prompt, stretch))
    }

    /// Whether some stretch as long as `needle` has most of its characters, in order.
    pub fn resembles(&self, needle: &Self) -> bool {
        let enough = (NEAR * needle.len() as f64 - 1e-9).ceil() as usize;
        let width = needle.len().min(self.len());
        let mut start = 0;
        while width >= enough.max(1) && start + width <= self.len() {
            // Moving on by one character gains one at most.
            match enough.saturating_sub(common(&self.characters[start..][..width], &needle.characters)) {
                0 => return true,
                missing => start += missing,
            }
        }
        false
    }
}

/// The length of the longest common subsequence.
fn common(a: &[char], b: &[char]) -> usize {
    let mut lengths = vec![0; b.len() + 1];
    for a in a {
        let mut diagonal = 0;
        for (at, b) in b.iter().enumerate() {
            let longest = if a == b { diagonal + 1 } else { lengths[at].max(lengths[at + 1]) };
            diagonal = std::mem::replace(&mut lengths[at + 1], longest);
        }
    }
    lengths[b.len()]
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::{NormalizedText, common};

    #[test]
    fn spelling_is_ignored_and_short_texts_need_whole_words() {
        let found = |text, needle| NormalizedText::of(text).find(&NormalizedText::of(needle)).next_back();
        assert_eq!(found("call (531) 038 6468!", "531-038-6468"), Some(6..19));
        assert!(found("ZOE\u{308} QUILL", "Zoë Quill").is_some());
        assert_eq!(found("Ann's Annual", "Ann"), Some(0..3));
        assert!(found("王小明的地址", "小明").is_some());
        assert!(found("anything", "--").is_none());
    }

    #[test]
    fn a_near_miss_has_four_fifths_of_the_characters() {
        let near = |text| NormalizedText::of(text).resembles(&NormalizedText::of("Alicia Golden"));
        assert!(near("with Alicia Gold, who") && near("Alicia Gold"));
        assert!(!near("with Alicia Marsh") && !near(""));
    }

    #[test]
    fn skipping_stretches_misses_no_near_miss() {
        let random = &mut ldede_model::random::random(0, "near misses");
        let mut drawn = |length| {
            NormalizedText::of(&String::from_iter((0..length).map(|_| random.random_range('a'..='c'))))
        };
        let outcomes = (0..400).map(|_| {
            let (text, needle) = (drawn(30), drawn(10));
            let expected =
                text.characters.windows(10).any(|stretch| common(stretch, &needle.characters) >= 8);
            assert_eq!(text.resembles(&needle), expected);
            expected
        });
        assert!((40..360).contains(&outcomes.filter(|&is_near| is_near).count()));
    }
}
