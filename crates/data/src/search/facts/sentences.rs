//! Where sentences start and end.

use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use crate::corpus::Document;

/// A longer sentence is cut at a comma or a word.
pub(super) const MAX_STATEMENT_BYTES: usize = 400;

/// The ends of sentences. A line break inside one is followed by a small letter.
fn stops(text: &str) -> impl Iterator<Item = Range<usize>> {
    static STOP: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"[.!?;]+(?:\s+|$)|[。！？；]\s*|\s*\n\s*|"?,\s*"\b|"[}\]]+,?\s*"#));
    STOP.find_iter(text).map(|stop| stop.range()).filter(|stop| {
        let word = text[..stop.start].rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        let is_short = ["Mr", "Mrs", "Ms", "Dr", "St", "Prof", "tel", "Tel", "no"].contains(&word)
            || word.len() == 1 && word != "I";
        let goes_on =
            text[stop.end..].starts_with(char::is_lowercase) && text[stop.clone()].trim().is_empty();
        !(goes_on || (is_short && &text[stop.clone()] == ". "))
    })
}

pub(super) fn sentence_start(text: &str, at: usize) -> usize {
    let from = text.floor_char_boundary(at.saturating_sub(MAX_STATEMENT_BYTES));
    // With the next character, which says whether a line break ends a sentence.
    let near = &text[from..text.ceil_char_boundary(at + 1)];
    stops(near).map(|stop| from + stop.end).take_while(|&end| end <= at).last().unwrap_or(from)
}

/// The document's sentences, without their final punctuation.
pub(super) fn sentences(document: &Document) -> Vec<Range<usize>> {
    let text = document.text;
    let parts = document.parts.iter().map(|part| part.range.clone()).filter(|part| part.end <= text.len());
    let mut sentences = Vec::new();
    for part in parts.chain(document.parts.is_empty().then_some(0..text.len())) {
        let mut from = part.start;
        for stop in stops(&text[part.clone()]).chain(std::iter::once(part.len()..part.len())) {
            let start = text.len() - text[from..].trim_start_matches([' ', '-', '*', '•']).len();
            sentences.extend((start < part.start + stop.start).then_some(start..part.start + stop.start));
            from = part.start + stop.end;
        }
    }
    sentences
}
