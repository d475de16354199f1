//! Plain text, in which a document is a paragraph or a line.

use std::ops::Range;

use memchr::memmem;

/// Longer than this, a block without blank lines is taken for a list with a record on each line.
const MAX_PARAGRAPH_BYTES: usize = 2_000;
/// How many bytes of the neighbouring documents are kept as a document's context.
pub(super) const EDGE_BYTES: usize = 200;
/// How much of a file decides its encoding and format.
pub(super) const SAMPLE_BYTES: usize = 128 << 10;

/// The blocks between blank lines, or the lines of a text that has no blank line.
pub(super) fn paragraphs(text: &str) -> Vec<Range<usize>> {
    let mut blocks: Vec<Vec<Range<usize>>> = vec![Vec::new()];
    for line in lines(text) {
        match blocks.last_mut() {
            Some(block) if !text[line.clone()].trim().is_empty() => block.push(line),
            _ => blocks.push(Vec::new()),
        }
    }
    blocks.retain(|block| !block.is_empty());
    let several = blocks.len() > 1;
    let joined = blocks.into_iter().flat_map(|block| {
        let whole = block[0].start..block[block.len() - 1].end;
        if several && whole.len() <= MAX_PARAGRAPH_BYTES { vec![whole] } else { block }
    });
    joined.collect()
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = text.as_bytes();
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|&at| !bytes[..=at].ends_with(b"\r\n"));
    ends.chain([text.len()]).scan(0, |start, end| {
        let next = end + 1 + usize::from(bytes[end..].starts_with(b"\r\n"));
        Some(std::mem::replace(start, next)..end)
    })
}

/// The end of a paragraph if one is near, or else of a line, or else of a word.
pub(super) fn cut(bytes: &[u8]) -> Option<usize> {
    let near = bytes.len().saturating_sub(2 * MAX_PARAGRAPH_BYTES);
    let blank = |mark: &[u8]| memmem::rfind(&bytes[near..], mark).map(|at| near + at + mark.len());
    // No name, address or number has a space between two small letters.
    let between_words = |w: &[u8]| w[0].is_ascii_lowercase() && w[1] == b' ' && w[2].is_ascii_lowercase();
    blank(b"\n\n")
        .or_else(|| blank(b"\n\r\n"))
        .or_else(|| memchr::memrchr2(b'\n', b'\r', &bytes[..bytes.len() - 1]).map(|at| at + 1))
        .map(|end| end + usize::from(bytes[end - 1..].starts_with(b"\r\n")))
        .or_else(|| bytes.windows(3).rposition(between_words).map(|at| at + 2))
}

/// As much of `bytes` as the next document may look back on.
pub(super) fn ending(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(EDGE_BYTES)..]
}

/// How much of `rest` a value may run on into, when it starts in the document before: up to three lines of text.
pub(super) fn overhang(rest: &str) -> usize {
    let near = &rest[..rest.floor_char_boundary(EDGE_BYTES - 4)];
    let filled = lines(near).filter(|line| !near[line.clone()].trim().is_empty());
    let end = filled.take(3).last().map_or(0, |line| line.end);
    // Half a word or a number could pass for another one.
    if end == near.len() && end < rest.len() { near.rfind(char::is_whitespace).unwrap_or(0) } else { end }
}
