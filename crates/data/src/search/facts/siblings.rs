//! Tells a sentence's wording from its values, by comparing it with like sentences in other records.
//!
//! "Die Diagnose lautet" stands before many different words, so it is wording and "Gicht" is a value. "Nothing is
//! outstanding" is always the same, so it has no value. This needs no knowledge of the language.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use ldede_core::Result;

use super::sentences::sentences;
use crate::card::words::plain;
use crate::corpus::{Corpus, Document};
use crate::search::wanted::Wanted;

/// How many bytes of the corpus are sampled for sentences to compare with.
const READ_BYTES: usize = 2 << 20;
/// A longer sentence is not compared. It must be under 63, for [`aligned`].
const MAX_WORDS: usize = 48;
/// The most distinct sentences that are held, and that one pair of words leads to.
const MAX_SENTENCES: usize = 20_000;
const MAX_PER_PAIR: usize = 32;
/// The fewest other sentences that must have a word in the same place for it to be fixed wording.
const SUPPORT: usize = 2;
/// The fewest alternatives that other sentences must have at a position for it to hold a value. "He" against "she" is
/// only one.
const ALTERNATIVES: usize = 2;
/// How far a sentence's similarity may fall below the best match's, and still count.
const NEAR: isize = 3;
/// Stands before a sentence's first word.
const START: u32 = u32::MAX;
/// Stands for a word that no held sentence has.
const UNSEEN: u32 = u32::MAX - 1;

/// A sample of a corpus's sentences.
#[derive(Default)]
pub(in crate::search) struct Siblings {
    words: HashMap<String, u32>,
    sentences: Vec<Sentence>,
    positions: HashMap<Vec<u32>, usize>,
    by_pair: HashMap<(u32, u32), Vec<usize>>,
}

struct Sentence {
    words: Vec<u32>,
    /// The sentence that came before it, the first time that it was seen.
    previous: Vec<u32>,
    count: usize,
}

/// A run of one sentence's words, and the words that another has in their place.
type Difference<'a> = (Range<usize>, &'a [u32]);

impl Siblings {
    /// From the corpus's first records, without those of the `requesters`, whose own values would seem to be wording.
    pub fn of_corpus(corpus: &Corpus, requesters: &Wanted) -> Result<Self> {
        let (mut siblings, mut bytes) = (Self::default(), 0);
        corpus.head(None, |document| {
            if requesters.find_in(document).is_empty() {
                siblings.add(document);
            }
            bytes += document.text.len();
            bytes < READ_BYTES
        })?;
        Ok(siblings)
    }

    pub fn add(&mut self, document: &Document) {
        let mut previous = Vec::new();
        for sentence in sentences(document) {
            let number = |word: Range<usize>| {
                let next = self.words.len() as u32;
                *self.words.entry(plain(&document.text[word])).or_insert(next)
            };
            let words: Vec<u32> = words(document.text, &sentence).take(MAX_WORDS + 1).map(number).collect();
            let previous = std::mem::replace(&mut previous, words.clone());
            if let Some(&position) = self.positions.get(&words) {
                self.sentences[position].count += 1;
            } else if words.len() <= MAX_WORDS && self.sentences.len() < MAX_SENTENCES {
                for pair in pairs(&words) {
                    let holders = self.by_pair.entry(pair).or_default();
                    holders.extend((holders.len() < MAX_PER_PAIR).then_some(self.sentences.len()));
                }
                self.positions.insert(words.clone(), self.sentences.len());
                self.sentences.push(Sentence { words, previous, count: 1 });
            }
        }
    }

    /// The values in a `sentence` of `text`, which follows the `previous` one. `None` if too few sentences are like it.
    pub fn values(
        &self,
        text: &str,
        sentence: &Range<usize>,
        previous: &Range<usize>,
    ) -> Option<Vec<Range<usize>>> {
        let spans: Vec<Range<usize>> = words(text, sentence).take(MAX_WORDS + 1).collect();
        if spans.len() > MAX_WORDS {
            return None;
        }
        let number = |word: Range<usize>| self.words.get(&plain(&text[word])).copied().unwrap_or(UNSEEN);
        let own: Vec<u32> = spans.iter().cloned().map(number).collect();
        let previous: Vec<u32> = words(text, previous).take(MAX_WORDS).map(number).collect();
        let mut candidates: Vec<usize> =
            pairs(&own).filter_map(|pair| self.by_pair.get(&pair)).flatten().copied().collect();
        candidates.extend(self.positions.get(&own));
        candidates.sort_unstable();
        candidates.dedup();

        let compared = |position: usize| {
            let other = &self.sentences[position];
            let (shared, surplus, found) = aligned(&own, &other.words);
            // A short reply, such as "Tiene gota", is matched with the help of the question that it answers.
            let likeness = (shared > 0).then(|| surplus + aligned(&previous, &other.previous).1.max(0))?;
            (likeness >= 0).then_some((likeness, other, found))
        };
        let mut like: Vec<_> = candidates.into_iter().filter_map(compared).collect();
        // Far sentences may share the value and not the wording, so only those about as near as the nearest count.
        let nearest =
            like.iter().filter(|(_, other, _)| other.words != own).map(|like| like.0).max().unwrap_or(0);
        like.retain(|(likeness, other, _)| likeness + NEAR >= nearest || other.words == own);
        let (mut kept, mut differences) = (vec![0; own.len()], HashSet::<Difference>::new());
        for (_, other, found) in like {
            let is_kept = |word: &usize| !found.iter().any(|(run, _)| run.contains(word));
            (0..own.len()).filter(is_kept).for_each(|word| kept[word] += other.count);
            differences.extend(found.into_iter().filter(|(run, other)| !run.is_empty() && !other.is_empty()));
        }
        let is_value = places(&kept, &differences);
        if !is_value.contains(&false) {
            return None;
        }
        let words: Vec<usize> = (0..own.len()).filter(|&word| is_value[word]).collect();
        let runs = words.chunk_by(|a, b| a + 1 == *b);
        Some(runs.map(|run| spans[run[0]].start..spans[run[run.len() - 1]].end).collect())
    }
}

/// For each word, whether it is part of a value, given how many like sentences `kept` it.
fn places(kept: &[usize], differences: &HashSet<Difference>) -> Vec<bool> {
    let mut exact = HashMap::<&Range<usize>, usize>::new();
    differences.iter().for_each(|(run, _)| *exact.entry(run).or_default() += 1);
    // In "his gout" against "her asthma" both words differ, but "his asthma" and "his eczema" show which is the value.
    let varying: Vec<&Range<usize>> =
        exact.into_iter().filter(|run| run.1 >= ALTERNATIVES).map(|run| run.0).collect();
    let is_padded = |run: &Range<usize>| {
        varying.iter().any(|inner| *inner != run && run.start <= inner.start && inner.end <= run.end)
    };
    let mut alternatives = vec![0; kept.len()];
    for (run, _) in differences.iter().filter(|(run, _)| !is_padded(run)) {
        alternatives[run.clone()].iter_mut().for_each(|count| *count += 1);
    }
    kept.iter().zip(alternatives).map(|(&kept, others)| kept < SUPPORT || others >= ALTERNATIVES).collect()
}

/// Aligns two sentences by their longest common subsequence. Gives its length, how far that exceeds what the
/// differences cost, and the differences. A differing run costs 1 for every four words, so a long value costs little.
fn aligned<'a>(own: &[u32], other: &'a [u32]) -> (usize, isize, Vec<Difference<'a>>) {
    // Hyyrö's bit-parallel table: row `i` has a zero for each word of `other`, from its end, that lengthens the
    // subsequence that it shares with `own[i..]`.
    let mut rows = [u64::MAX; MAX_WORDS + 1];
    for (i, word) in own.iter().enumerate().rev() {
        let matches = other.iter().fold(0, |bits, theirs| bits << 1 | u64::from(theirs == word));
        rows[i] = rows[i + 1].wrapping_add(rows[i + 1] & matches) | rows[i + 1] & !matches;
    }
    let longest = |i: usize, j: usize| (!rows[i] & ((1 << (other.len() - j)) - 1)).count_ones();
    let (mut i, mut j, mut from, mut differences) = (0, 0, (0, 0), Vec::with_capacity(own.len() + 1));
    while i < own.len() && j < other.len() {
        if own[i] == other[j] {
            differences.push((from.0..i, &other[from.1..j]));
            (i, j) = (i + 1, j + 1);
            from = (i, j);
        } else if longest(i + 1, j) >= longest(i, j + 1) {
            i += 1;
        } else {
            j += 1;
        }
    }
    differences.push((from.0..own.len(), &other[from.1..]));
    let cost: usize =
        differences.iter().map(|(run, other)| run.len().div_ceil(4) + other.len().div_ceil(4)).sum();
    (longest(0, 0) as usize, longest(0, 0) as isize - cost as isize, differences)
}

/// What stands between spaces, without the punctuation at its ends.
fn words<'a>(text: &'a str, sentence: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<'a> {
    let words = text[sentence.clone()]
        .split_whitespace()
        .map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    words.filter(|word| !word.is_empty()).map(|word| {
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        start..start + word.len()
    })
}

fn pairs(words: &[u32]) -> impl Iterator<Item = (u32, u32)> {
    std::iter::once(START).chain(words.iter().copied()).zip(words.iter().copied())
}
