//! A quick test that rules out most text before an automaton reads it byte by byte.

use std::ops::Range;

/// A Bloom filter of a few windows at the end of each pattern. They start at consecutive bytes, so
/// probing a text only every `stride` bytes meets one window of every occurrence.
pub(super) struct Sieve {
    words: Vec<u64>,
    window: usize,
    stride: usize,
    longest: usize,
}

impl Sieve {
    /// Builds the filter. No pattern may be empty.
    pub fn new(patterns: &[Vec<u8>]) -> Self {
        let lengths = || patterns.iter().map(Vec::len);
        let (shortest, longest) = (lengths().min().unwrap_or(1), lengths().max().unwrap_or(1));
        let stride = shortest.saturating_sub(5).clamp(1, 4);
        let words = vec![0; (patterns.len() * stride).next_power_of_two()];
        let mut sieve = Self { words, window: (shortest + 1 - stride).min(8), stride, longest };
        for pattern in patterns {
            for back in 0..stride {
                let (word, bits) = sieve.probe(&pattern[pattern.len() - sieve.window - back..]);
                sieve.words[word] |= bits;
            }
        }
        sieve
    }

    /// A part of `text` that holds every occurrence, or `None` if there is certainly none.
    pub fn narrow(&self, text: &[u8]) -> Option<Range<usize>> {
        let (mut passed, mut at) = (None, 0);
        while at + self.window <= text.len() {
            let (word, bits) = self.probe(&text[at..]);
            if self.words[word] & bits == bits {
                passed = Some((passed.map_or(at, |(first, _)| first), at));
            }
            at += self.stride;
        }
        let (first, last) = passed?;
        Some(first.saturating_sub(self.longest)..text.len().min(last + self.window + self.stride))
    }

    /// The word and the bits in it that stand for the window at the start of `rest`.
    #[inline(always)]
    fn probe(&self, rest: &[u8]) -> (usize, u64) {
        let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        let window =
            u64::from_le_bytes(rest.first_chunk().copied().unwrap_or_else(padded)) << (64 - 8 * self.window);
        let product = u128::from(window) * 0x9e37_79b9_7f4a_7c15;
        let hash = (product >> 64) as u64 ^ product as u64;
        let bits = 1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63);
        ((hash >> 20) as usize & (self.words.len() - 1), bits)
    }
}
