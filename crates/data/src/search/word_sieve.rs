//! A quick test that rules out most words of a text as parts of a known name.
//!
//! It reads eight bytes at a time as one integer, in which a test leaves the top bit of each byte that passes.

const ONES: u64 = u64::MAX / 255;
const TOPS: u64 = 0x80 * ONES;
const CASE_BITS: u64 = 0x20 * ONES;

/// A Bloom filter of the last eight letters of each word.
#[derive(Default)]
pub(super) struct WordSieve {
    filter: Vec<u64>,
    passes_capitals: bool,
}

impl WordSieve {
    /// The `words` are in lower case. With `passes_capitals`, any word that has a capital also passes the filter.
    pub fn new(words: &[&str], passes_capitals: bool) -> Self {
        let mut sieve = Self { filter: vec![0; words.len().next_power_of_two()], passes_capitals };
        for word in words {
            let (index, bits) = sieve.probe(word.bytes().fold(0, |last, b| last << 8 | u64::from(b)));
            sieve.filter[index] |= bits;
        }
        sieve
    }

    /// In order, some bytes of each word that needs a closer look: one that passes the filter, is not ASCII,
    /// or has a capital after a small letter.
    pub fn candidates(&self, text: &str) -> Vec<usize> {
        let padded = [&[0; 8], text.as_bytes(), &[0; 64]].concat();
        let mut candidates = Vec::new();
        ldede_core::simd::widest(
            #[inline(always)]
            || {
                let mut start = 0;
                while let Some(block) = padded[start..].first_chunk() {
                    candidates.extend(ones(self.wanted(block)).map(|at| start + at));
                    start += 64;
                }
            },
        );
        candidates
    }

    /// A bit for each of 64 bytes, which stand between the eight before them and the one after.
    #[inline(always)]
    fn wanted(&self, block: &[u8; 73]) -> u64 {
        let (mut letters, mut small, mut wanted) = (0, 0, 0);
        for &eight in block[8..].as_chunks().0.iter().rev() {
            let eight = u64::from_le_bytes(eight);
            letters = letters << 8 | packed(ascii_letters(eight));
            small = small << 8 | packed(ascii_letters(eight) & eight << 2);
            wanted = wanted << 8 | packed(eight & TOPS);
        }
        let follows_small = small << 1 | u64::from(block[7].is_ascii_lowercase());
        wanted |= letters & !small & if self.passes_capitals { u64::MAX } else { follows_small };
        let precedes_letter = letters >> 1 | u64::from(block[72].is_ascii_alphabetic()) << 63;
        for last in ones(letters & !precedes_letter) {
            let ending = block[last + 1..].first_chunk().copied().unwrap_or_default();
            wanted |= u64::from(self.passes(u64::from_be_bytes(ending))) << last;
        }
        wanted
    }

    /// `ending` is eight bytes of text, of which the lowest is a word's last letter.
    #[inline(always)]
    fn passes(&self, ending: u64) -> bool {
        let others = !ascii_letters(ending) & TOPS;
        let word = ((others & others.wrapping_neg()) >> 7).wrapping_sub(1);
        let (index, bits) = self.probe((ending | CASE_BITS) & word);
        self.filter[index] & bits == bits
    }

    /// The word of the filter, and the two bits in it, that stand for some letters.
    #[inline(always)]
    fn probe(&self, letters: u64) -> (usize, u64) {
        let hash = (letters ^ letters >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (hash >> 30) as usize & self.filter.len().wrapping_sub(1);
        (index, 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
    }
}

#[inline(always)]
fn ascii_letters(eight: u64) -> u64 {
    let lower = eight & !TOPS | CASE_BITS;
    let at_least = |bound: u8| lower.wrapping_add(u64::from(0x80 - bound) * ONES);
    at_least(b'a') & !at_least(b'z' + 1) & !eight & TOPS
}

/// The eight top bits, as the lowest eight.
#[inline(always)]
fn packed(tops: u64) -> u64 {
    (tops >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

/// The positions of the bits that are set.
#[inline(always)]
fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_words_pass_wherever_they_stand_in_a_block() {
        let words = ["ann", "featherstone"];
        for indent in 0..140 {
            let text = " ".repeat(indent) + "Ann@annual[joann`ANN{telNo é Plain zz FEATHERSTONE";
            let passed = |capitals| -> Vec<usize> {
                WordSieve::new(&words, capitals).candidates(&text).iter().map(|at| at - indent).collect()
            };
            assert_eq!(passed(false), [2, 19, 24, 27, 28, 50]);
            assert_eq!(passed(true)[..9], [0, 2, 17, 18, 19, 24, 27, 28, 30]);
        }
    }
}
