//! Letters without their case and accents, and the edges of words.

use std::ops::Range;

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use crate::card::words::joins;

/// Gives `take` the letters or digits that `c` is searched as. A mark or a space gives none.
pub(super) fn fold(c: char, mut take: impl FnMut(char)) {
    if matches!(c, '\u{4e00}'..='\u{9fff}') {
        return take(c);
    }
    decompose_compatible(c, |c| {
        for c in c.to_lowercase().filter(|&c| c.is_alphanumeric() && !is_combining_mark(c)) {
            // Unicode does not take these apart, so they are spelt as a keyboard without them types them.
            match c {
                'ß' | 'æ' | 'œ' | 'ø' | 'ł' | 'đ' | 'ð' | 'þ' | 'ı' => {
                    deunicode::deunicode_char(c).unwrap_or_default().chars().for_each(&mut take);
                }
                // Katakana, as hiragana.
                'ァ'..='ヶ' => take(char::from_u32(u32::from(c) - 0x60).unwrap_or(c)),
                'ς' => take('σ'),
                c => take(c),
            }
        }
    });
}

/// The folded letters and digits of `text`.
pub(super) fn skeleton(text: &str) -> String {
    let mut skeleton = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if c.is_ascii_alphanumeric() => skeleton.push(c.to_ascii_lowercase()),
            _ if c.is_ascii() => {}
            _ => fold(c, |c| skeleton.push(c)),
        }
    }
    skeleton
}

/// `text` in lower case, with German and Nordic accented letters as digraphs. `None` if it has none of those.
pub(super) fn with_digraphs(text: &str) -> Option<String> {
    const PAIRS: [(char, &str); 5] = [('ä', "ae"), ('ö', "oe"), ('ü', "ue"), ('ø', "oe"), ('å', "aa")];
    let lower = || unicode_normalization::UnicodeNormalization::nfc(text).flat_map(char::to_lowercase);
    let has_any = !text.is_ascii() && lower().any(|own| PAIRS.iter().any(|&(letter, _)| letter == own));
    has_any.then(|| {
        PAIRS.iter().fold(lower().collect(), |text: String, &(letter, digraph)| text.replace(letter, digraph))
    })
}

/// Whether a value can start or end at `at`: between words, or where two are glued, as in `QuillPhone`.
pub(super) fn is_edge(text: &str, at: usize) -> bool {
    let (Some(before), Some(after)) = (text[..at].chars().next_back(), text[at..].chars().next()) else {
        return true;
    };
    !is_combining_mark(after)
        && (!joins(before)
            || !joins(after)
            || before.is_numeric() != after.is_numeric()
            || before.is_lowercase() && after.is_uppercase())
}

/// The longest runs of the characters for which `is_part` holds.
pub(super) fn runs(text: &str, is_part: fn(char) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + text[at..].find(is_part)?;
        at = text[start..].find(|c| !is_part(c)).map_or(text.len(), |length| start + length);
        Some(start..at)
    })
}
