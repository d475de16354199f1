//! Finding a name or a value in other text.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Whether `text[start..end]` begins and ends at the edge of a word.
pub fn stands_alone(text: &str, start: usize, end: usize) -> bool {
    let splits_word = |at: usize| match (text[..at].chars().next_back(), text[at..].chars().next()) {
        (Some(before), Some(after)) => is_combining_mark(after) || (joins(before) && joins(after)),
        _ => false,
    };
    !splits_word(start) && !splits_word(end)
}

/// Whether `c` continues a word. Characters of scripts that put no space after a name, such as Chinese, do not.
#[inline]
pub(crate) fn joins(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_alphanumeric();
    }
    let unspaced = matches!(c, '\u{0e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..='\u{d7ff}')
        || matches!(c, '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}');
    (c.is_alphanumeric() || is_combining_mark(c)) && !unspaced
}

/// The pieces of `text` between the places where `name` stands as a whole word.
pub(super) fn split<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let (mut pieces, mut from) = (Vec::new(), 0);
    for (at, _) in text.match_indices(name).filter(|&(at, _)| stands_alone(text, at, at + name.len())) {
        pieces.push(&text[from..at]);
        from = at + name.len();
    }
    pieces.push(&text[from..]);
    pieces
}

/// Lower case, without accents.
pub fn plain(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.nfkd().filter(|&c| !is_combining_mark(c)).flat_map(char::to_lowercase).collect()
}

/// The letters and digits of [`plain`].
pub(crate) fn squeezed(text: &str) -> String {
    plain(text).chars().filter(|c| c.is_alphanumeric()).collect()
}

/// Whether a label that will be published, such as an id, gives `value` away in any spelling.
pub(crate) fn reveals(label: &str, value: &str) -> bool {
    let value = squeezed(value);
    match value.len() {
        0 => false,
        // Short values turn up inside other words by chance.
        1..6 => split(&plain(label), &value).len() > 1,
        _ => squeezed(label).contains(&value),
    }
}

/// Whether `label` holds a whole name or one of its words, like a surname.
pub(crate) fn reveals_name(label: &str, name: &str) -> bool {
    let mut words = name.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 2);
    reveals(label, name) || words.any(|word| reveals(label, word))
}
