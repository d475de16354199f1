//! Runs of digits, in groups separated by the punctuation of a phone number.

use std::ops::Range;

/// The fewest digits in a phone number that is worth telling from any other number.
pub(super) const MIN_DIGITS: usize = 7;
const MAX_GAP_CHARS: usize = 3;
/// The widest gap, with its white space, in a number that is known.
const MAX_LOOSE_GAP_BYTES: usize = 60;

pub(super) struct Run<'a> {
    pub text: &'a str,
    pub groups: Vec<Range<usize>>,
}

/// The runs of at least [`MIN_DIGITS`] digits. `loose` ones also go on over any white space.
pub(super) fn runs(text: &str, loose: bool) -> impl Iterator<Item = Run<'_>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let mut groups = Vec::new();
    std::iter::from_fn(move || {
        loop {
            let mut next = Some(at + position(&bytes[at..], |b| b.is_ascii_digit())?);
            groups.clear();
            while let Some(start) = next {
                at = start + bytes[start..].iter().take_while(|b| b.is_ascii_digit()).count();
                groups.push(start..at);
                next = gap(&bytes[at..], loose).map(|length| at + length);
            }
            if groups.iter().map(Range::len).sum::<usize>() >= MIN_DIGITS {
                return Some(Run { text, groups: std::mem::take(&mut groups) });
            }
        }
    })
}

/// As `Iterator::position`. Testing a whole block without a branch lets the compiler use vectors.
#[inline(always)]
fn position(bytes: &[u8], is_wanted: impl Fn(u8) -> bool) -> Option<usize> {
    let has_none = |block: &&[u8; 32]| !block.iter().fold(false, |any, &b| any | is_wanted(b));
    let skipped = 32 * bytes.as_chunks().0.iter().take_while(has_none).count();
    Some(skipped + bytes[skipped..].iter().position(|&b| is_wanted(b))?)
}

/// The length of the punctuation that leads to another group, if `rest` starts with any.
fn gap(rest: &[u8], loose: bool) -> Option<usize> {
    let parts = |b: &&u8| b" -./()".contains(b) || (loose && (b.is_ascii_whitespace() || b"_+".contains(b)));
    let length = rest.iter().take(MAX_LOOSE_GAP_BYTES).take_while(parts).count();
    let marks = || rest[..length].iter().filter(|b| !loose || !b.is_ascii_whitespace()).count();
    (rest.get(length)?.is_ascii_digit() && marks() <= MAX_GAP_CHARS && !rest.starts_with(b". "))
        .then_some(length)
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
                .contains(|c: char| c.is_whitespace() || "/+_".contains(c))
    }

    /// Whether a number can begin here, which it cannot just after a country code.
    pub fn starts_at(&self, group: usize) -> bool {
        let has_code = || self.text[..self.groups[0].start].trim_end_matches('(').ends_with('+');
        let inside = (1..MIN_DIGITS).contains(&group) && self.digits(0..group) < MIN_DIGITS && has_code();
        self.breaks_at(group) && !inside
    }

    /// Whether these groups are plain digits inside an identifier, such as a hash. A word may be glued to them.
    pub fn is_in_word(&self, groups: Range<usize>) -> bool {
        let Range { start, end } = self.span(groups.clone());
        let (before, after) = (&self.text[..start], &self.text[end..]);
        let is_word = |text: &str| {
            text.is_empty()
                || text.bytes().all(|b| b.is_ascii_alphabetic())
                    && !text.bytes().all(|b| b.is_ascii_hexdigit())
                    && text.len() > 1
        };
        let is_apart = |c: char| !c.is_ascii_alphanumeric();
        let lead = before.rsplit(is_apart).next().unwrap_or_default();
        let trail = after.split(is_apart).next().unwrap_or_default();
        let is_extension = trail.starts_with('x') || trail.starts_with("ext");
        groups.len() == 1
            && !((is_word(lead) || self.text[start..].starts_with('+')) && (is_word(trail) || is_extension))
    }
}
