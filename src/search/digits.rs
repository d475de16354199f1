//! Runs of digits, in groups that the punctuation of a phone number parts.

use std::ops::Range;

use super::escapes;

/// The fewest digits in a phone number that is worth telling from any other number.
pub(super) const MIN_DIGITS: usize = 7;
const MAX_GAP_CHARS: usize = 3;

pub(super) struct Run<'a> {
    pub text: &'a str,
    pub groups: Vec<Range<usize>>,
}

/// The runs of at least [`MIN_DIGITS`] digits.
pub(super) fn runs(text: &str) -> impl Iterator<Item = Run<'_>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let mut groups = Vec::new();
    std::iter::from_fn(move || {
        loop {
            let mut next = Some(at + first_digit(&bytes[at..])?);
            groups.clear();
            while let Some(start) = next {
                at = start + bytes[start..].iter().take_while(|b| b.is_ascii_digit()).count();
                groups.push(start..at);
                next = gap(&text[at..]).map(|length| at + length);
            }
            if groups.iter().map(Range::len).sum::<usize>() >= MIN_DIGITS {
                return Some(Run { text, groups: std::mem::take(&mut groups) });
            }
        }
    })
}

fn first_digit(bytes: &[u8]) -> Option<usize> {
    // Testing a whole block without a branch lets the compiler use vectors.
    let has_none = |block: &&[u8; 32]| !block.iter().fold(false, |any, b| any | b.is_ascii_digit());
    let skipped = 32 * bytes.as_chunks().0.iter().take_while(has_none).count();
    Some(skipped + bytes[skipped..].iter().position(u8::is_ascii_digit)?)
}

/// The length of the punctuation that leads to another group, if `rest` starts with any.
fn gap(rest: &str) -> Option<usize> {
    let parts =
        |c| matches!(c, ' ' | '-' | '.' | '/' | '(' | ')' | '\u{a0}' | '\u{2009}'..='\u{2013}' | '\u{202f}');
    let (length, next) = rest.char_indices().take(MAX_GAP_CHARS + 1).find(|&(_, c)| !parts(c))?;
    (next.is_ascii_digit() && !rest.starts_with(". ")).then_some(length)
}

impl Run<'_> {
    pub fn digits(&self, groups: Range<usize>) -> usize {
        self.groups[groups].iter().map(Range::len).sum()
    }

    /// The text of these groups, with the `+` and the bracket that belong to the first.
    pub fn span(&self, groups: Range<usize>) -> Range<usize> {
        let (mut start, end) = (self.groups[groups.start].start, self.groups[groups.end - 1].end);
        let bracket = self.text[start..end].chars().find(|c| "()".contains(*c));
        let leads: &[&str] = if bracket == Some(')') { &["(+", "+(", "("] } else { &["+"] };
        start -= leads.iter().find(|&lead| self.text[..start].ends_with(lead)).map_or(0, |lead| lead.len());
        start..end
    }

    /// Whether a number can begin at this group, or end before it, as it cannot after a hyphen.
    pub fn breaks_at(&self, group: usize) -> bool {
        group == 0
            || group == self.groups.len()
            || self.text[self.groups[group - 1].end..self.groups[group].start]
                .contains(|c: char| c.is_whitespace() || c == '/')
    }

    /// Whether a number can begin here, which it cannot just after a country code.
    pub fn starts_at(&self, group: usize) -> bool {
        let has_code = || self.text[..self.groups[0].start].trim_end_matches('(').ends_with('+');
        let inside = (1..MIN_DIGITS).contains(&group) && self.digits(0..group) < MIN_DIGITS && has_code();
        self.breaks_at(group) && !inside
    }

    /// Whether these groups are plain digits inside a word, such as a hash. `x12` is an extension.
    pub fn is_in_word(&self, groups: Range<usize>) -> bool {
        let Range { start, end } = self.span(groups.clone());
        let (before, after) = (&self.text[..start], &self.text[end..]);
        let escape = escapes::end(self.text, start).is_some() || self.text[start..].starts_with('+');
        groups.len() == 1
            && ((before.ends_with(|c: char| c.is_ascii_alphabetic()) && !escape)
                || after.starts_with(|c: char| c.is_ascii_alphabetic() && c != 'x'))
    }
}
