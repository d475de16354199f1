//! Finds any text by its letters and digits, whatever its case, accents, spacing and punctuation.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input};
use ldede_core::{Error, Result};
use unicode_normalization::char::is_combining_mark;

use super::fold::{fold, is_edge, skeleton};
use super::postal::Address;
use super::sieve::Sieve;
use crate::card::words::{joins, plain, stands_alone};

/// Patterns up to this total size use a DFA, which is faster and takes a few tens of megabytes.
const MAX_DFA_BYTES: usize = 100_000;
/// A text with fewer letters and digits could match by chance, so its punctuation must match too.
pub(super) const TELLING_CHARS: usize = 8;
/// A code this long matches even when glued to the word before, as in `IBANGB82WEST12345698765432`.
const UNMISTAKABLE_CHARS: usize = 15;
/// The most punctuation marks, besides white space, allowed between two words of a match.
const MAX_GAP_MARKS: usize = 3;

/// One spelling of a target.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Literal {
    pub text: String,
    pub target: usize,
    /// If `text` is only the start of a postal address, the whole address.
    pub address: Option<Arc<Address>>,
}

pub(super) struct Literals {
    sieve: Sieve,
    automaton: AhoCorasick,
    /// The literals of each of the automaton's patterns.
    literals: Vec<Vec<Literal>>,
    /// The literals that have no letter or digit.
    marks: Vec<Literal>,
}

impl Literals {
    pub fn new(mut literals: Vec<Literal>) -> Result<Self> {
        literals.sort();
        literals.dedup();
        let mut by_skeleton = BTreeMap::<Vec<u8>, Vec<Literal>>::new();
        for literal in literals {
            by_skeleton.entry(skeleton(&literal.text).into()).or_default().push(literal);
        }
        let mut marks = by_skeleton.remove(&[][..]).unwrap_or_default();
        marks.retain(|literal| !literal.text.trim().is_empty());
        let (patterns, literals): (Vec<_>, _) = by_skeleton.into_iter().unzip();
        let small = patterns.iter().map(Vec::len).sum::<usize>() <= MAX_DFA_BYTES;
        let kind = if small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        let automaton = AhoCorasick::builder().kind(Some(kind)).build(&patterns);
        let too_much = |_| Error::input("there is too much text to look for at once").hint("split the sheet");
        Ok(Self { sieve: Sieve::new(&patterns), automaton: automaton.map_err(too_much)?, literals, marks })
    }

    pub fn find(&self, text: &str, found: &mut dyn FnMut(Range<usize>, usize)) {
        for Literal { text: marks, target, .. } in &self.marks {
            text.match_indices(marks).for_each(|(at, _)| found(at..at + marks.len(), *target));
        }
        if self.literals.is_empty() {
            return;
        }
        let bones = quick_skeleton(text);
        let Some(part) = self.sieve.narrow(&bones) else { return };
        let mut origins = Vec::new();
        for hit in self.automaton.find_overlapping_iter(Input::new(&bones).range(part)) {
            if origins.is_empty() {
                origins = self::origins(text);
            }
            let (start, last) = (origins[hit.start()], origins[hit.end() - 1]);
            // One character can fold to several letters, and all of them must match.
            if (hit.start() > 0 && origins[hit.start() - 1] == start) || origins.get(hit.end()) == Some(&last)
            {
                continue;
            }
            let mut after = text[last..].char_indices().skip(1);
            let end = after.find(|&(_, c)| !is_combining_mark(c)).map_or(text.len(), |(at, _)| last + at);
            for literal in &self.literals[hit.pattern()] {
                literal.around(text, start..end).into_iter().for_each(|range| found(range, literal.target));
            }
        }
    }
}

/// As [`skeleton`], without a branch for each ASCII byte.
fn quick_skeleton(text: &str) -> Vec<u8> {
    const FOLDED: [u8; 256] = {
        let (mut table, mut b) = ([0; 256], 0_u8);
        while b < 128 {
            table[b as usize] = if b.is_ascii_alphanumeric() { b.to_ascii_lowercase() } else { 0 };
            b += 1;
        }
        table
    };
    let (mut bones, mut rest) = (Vec::with_capacity(text.len()), text);
    while !rest.is_empty() {
        let (ascii, other) = rest.split_at(encoding_rs::Encoding::ascii_valid_up_to(rest.as_bytes()));
        let mut length = bones.len();
        bones.resize(length + ascii.len(), 0);
        let buffer = bones.as_mut_slice();
        for b in ascii.bytes().map(|b| FOLDED[usize::from(b)]) {
            buffer[length] = b;
            length = length.wrapping_add(usize::from(b != 0));
        }
        bones.truncate(length);
        let (foreign, after) =
            other.split_at(other.bytes().position(|b| b.is_ascii()).unwrap_or(other.len()));
        foreign.chars().for_each(|c| fold(c, |c| bones.extend(c.encode_utf8(&mut [0; 4]).bytes())));
        rest = after;
    }
    bones
}

/// For each byte of the skeleton, where its character starts in `text`.
fn origins(text: &str) -> Vec<usize> {
    let mut origins = Vec::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        match c {
            _ if c.is_ascii() => origins.extend(c.is_ascii_alphanumeric().then_some(at)),
            _ => fold(c, |c| origins.extend(std::iter::repeat_n(at, c.len_utf8()))),
        }
    }
    origins
}

impl Literal {
    /// The range of the match, with the literal's own leading and trailing punctuation, if the letters and digits at
    /// `core` really spell it.
    fn around(&self, text: &str, core: Range<usize>) -> Option<Range<usize>> {
        let is_mark = |c: char| !c.is_alphanumeric() && !is_combining_mark(c);
        let lead = &self.text[..self.text.len() - self.text.trim_start_matches(is_mark).len()];
        let trail = &self.text[self.text.trim_end_matches(is_mark).len()..];
        let start = text[..core.start].strip_suffix(lead).map_or(core.start, str::len);
        let end = core.end + if text[core.end..].starts_with(trail) { trail.len() } else { 0 };
        let seen = &text[start..end];
        let signs = self.text.chars().filter(|&c| !is_mark(c));
        // A character of Chinese or Korean says as much as several letters.
        let weight: usize = signs.clone().map(|c| if joins(c) { 1 } else { 4 }).sum();
        let is_code = signs.clone().any(char::is_numeric) && signs.clone().any(char::is_alphabetic);
        let words = |text: &str| plain(text).split_whitespace().collect::<Vec<_>>().join(" ");
        let fits = if weight >= TELLING_CHARS || (is_code && weight >= 6) {
            let is_number = signs.clone().all(char::is_numeric);
            let is_dense = signs.clone().all(|c| !joins(c));
            let is_gap = |gap: &str| {
                let mut marks = gap.chars().filter(|c| !c.is_whitespace());
                self.text.contains(gap.trim())
                    || marks.clone().count() <= MAX_GAP_MARKS
                        && marks.all(|c| match c {
                            _ if is_dense => "・·-".contains(c),
                            _ if is_number => "-./_".contains(c),
                            _ => !"\"{}[]".contains(c),
                        })
            };
            let is_glued = || {
                let is_capitals = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit();
                is_code
                    && weight >= UNMISTAKABLE_CHARS
                    && signs.clone().all(is_capitals)
                    && self.text.starts_with(char::is_alphabetic)
            };
            (is_edge(text, core.start) || is_glued())
                && is_edge(text, core.end)
                && text[core.clone()].split(|c| !is_mark(c)).all(is_gap)
        } else {
            stands_alone(text, start, end) && words(seen) == words(&self.text)
        };
        let range = (fits && !self.is_in_a_longer_number(text, &core)).then_some(start..end)?;
        self.address.as_ref().map_or(Some(range.clone()), |address| address.around(text, range))
    }

    /// Whether the match is part of a decimal number, as `4821` is of `0.4821`.
    fn is_in_a_longer_number(&self, text: &str, core: &Range<usize>) -> bool {
        let bytes = text.as_bytes();
        self.text.bytes().all(|b| b.is_ascii_digit())
            && (matches!(bytes[..core.start], [.., b'0'..=b'9', b'.'])
                || matches!(bytes[core.end..], [b'.', b'1'..=b'9', ..]))
    }
}
