//! Finds names and other text as whole words, whatever their case, accents and line breaks.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input};
use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::escapes;
use super::sieve::Sieve;
use crate::card::words::stands_alone;
use crate::{Error, Result};

/// Up to this much text, the faster automaton takes a few tens of megabytes.
const MAX_DFA_BYTES: usize = 100_000;

pub(super) struct Literals {
    sieve: Sieve,
    automaton: AhoCorasick,
    targets: Vec<usize>,
}

impl Literals {
    /// Takes each text with its target.
    pub fn new(texts: &[(String, usize)]) -> Result<Self> {
        let folded = texts.iter().map(|(text, target)| (Folded::of(text).bytes, *target));
        let mut patterns: Vec<_> = folded.filter(|(bytes, _)| !bytes.is_empty()).collect();
        patterns.sort();
        patterns.dedup();
        let (patterns, targets): (Vec<_>, _) = patterns.into_iter().unzip();
        let small = patterns.iter().map(Vec::len).sum::<usize>() <= MAX_DFA_BYTES;
        let kind = if small { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        let automaton = AhoCorasick::builder().kind(Some(kind)).build(&patterns);
        let too_much = |_| Error::input("there is too much text to look for at once").hint("split the sheet");
        Ok(Self { sieve: Sieve::new(&patterns), automaton: automaton.map_err(too_much)?, targets })
    }

    pub fn find(&self, text: &str, found: &mut dyn FnMut(Range<usize>, usize)) {
        if self.targets.is_empty() {
            return;
        }
        let folded = Folded::of(text);
        let Some(part) = self.sieve.narrow(&folded.bytes) else { return };
        for hit in self.automaton.find_overlapping_iter(Input::new(&folded.bytes).range(part)) {
            let [start, end] = [hit.start(), hit.end()].map(|at| text.floor_char_boundary(folded.origin(at)));
            let from = if escapes::end(text, start) == Some(start) { start } else { 0 };
            if start < end && stands_alone(&text[from..], start - from, end - from) {
                found(start..end, self.targets[hit.pattern()]);
            }
        }
    }
}

/// Text in lower case, without accents, and with line breaks as spaces.
pub(super) struct Folded {
    pub bytes: Vec<u8>,
    /// Offsets here and in the original, after each character whose length changed.
    shifts: Vec<(usize, usize)>,
}

impl Folded {
    pub fn of(text: &str) -> Self {
        let (mut bytes, mut shifts) = (Vec::with_capacity(text.len()), Vec::new());
        let mut rest = text;
        loop {
            let (ascii, other) = rest.split_at(encoding_rs::Encoding::ascii_valid_up_to(rest.as_bytes()));
            bytes.extend(ascii.bytes().map(|b| b.to_ascii_lowercase().max(b' ')));
            let Some(c) = other.chars().next() else { return Self { bytes, shifts } };
            let before = bytes.len();
            decompose_compatible(c, |c| {
                for c in c.to_lowercase().filter(|&c| !is_combining_mark(c)) {
                    bytes.extend_from_slice(plain(c, &mut [0; 4]).as_bytes());
                }
            });
            rest = &other[c.len_utf8()..];
            if bytes.len() - before != c.len_utf8() {
                shifts.push((bytes.len(), text.len() - rest.len()));
            }
        }
    }

    fn origin(&self, at: usize) -> usize {
        let passed = &self.shifts[..self.shifts.partition_point(|&(here, _)| here <= at)];
        passed.last().map_or(at, |(here, there)| there + at - here)
    }
}

/// Letters that Unicode does not take apart, as a keyboard without them types them.
fn plain(c: char, buffer: &mut [u8; 4]) -> &str {
    match c {
        '’' => "'",
        'ß' => "ss",
        'æ' => "ae",
        'ø' => "o",
        'ł' => "l",
        'đ' => "d",
        'ı' => "i",
        'ς' => "σ",
        c => c.encode_utf8(buffer),
    }
}
