//! Normalised text, with a map back to the bytes that it was made from.
//!
//! Finding and scrubbing both match on a [`View`], so they cannot disagree about what a text says.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::UnicodeNormalization;

use super::{escapes, munging};

/// How many escapes may be inside one another, as JSON in a string in a URL are.
const MAX_NESTING: usize = 6;

/// A range of a text, and what stands for it.
pub(super) type Rewrite = (Range<usize>, Cow<'static, str>);

pub(super) struct View<'a> {
    pub text: Cow<'a, str>,
    /// The changes that made it, a layer for each pass over the text.
    layers: Vec<Vec<Shift>>,
    /// Something was undone that may have been meant as it stood, like the `\t` of `C:\tove`.
    pub is_guess: bool,
}

struct Shift {
    old: Range<usize>,
    new: Range<usize>,
}

impl<'a> View<'a> {
    /// Without escapes, markup, invisible characters and the disguises of an email address.
    pub fn of(text: &'a str) -> Self {
        let mut view = Self { text: text.into(), layers: Vec::new(), is_guess: false };
        let mut nesting = 0;
        while nesting < MAX_NESTING && view.rewrite(escapes::undone(&view.text)) {
            nesting += 1;
        }
        nesting += usize::from(view.rewrite(escapes::misread(&view.text)));
        let plain = plain_characters(&view.text, "");
        let had_invisible = plain.iter().any(|(_, new)| new.is_empty());
        view.rewrite(plain);
        let was_munged = view.rewrite(munging::undone(&view.text));
        let was_padded = view.rewrite(munging::padding(&view.text));
        view.is_guess = was_munged || was_padded || had_invisible || nesting > 0;
        view
    }

    /// With only its characters made plain, and a space for each invisible one.
    pub fn literal(text: &'a str) -> Self {
        let mut view = Self { text: text.into(), layers: Vec::new(), is_guess: false };
        view.rewrite(plain_characters(text, " "));
        view
    }

    /// Takes rewrites that are in order and do not overlap. False if there are none.
    fn rewrite(&mut self, rewrites: Vec<Rewrite>) -> bool {
        if rewrites.is_empty() {
            return false;
        }
        let (mut text, mut from) = (String::with_capacity(self.text.len()), 0);
        let shifts = rewrites.into_iter().map(|(old, new)| {
            text.extend([&self.text[from..old.start], &new]);
            from = old.end;
            Shift { old, new: text.len() - new.len()..text.len() }
        });
        self.layers.push(shifts.collect());
        self.text = (text + &self.text[from..]).into();
        true
    }

    /// The bytes of the original text that this range of the view was made from.
    pub fn origin(&self, range: Range<usize>) -> Range<usize> {
        self.layers.iter().rev().fold(range, |Range { start, end }, shifts| {
            let start = match shifts[..shifts.partition_point(|shift| shift.new.start <= start)].last() {
                Some(shift) if start < shift.new.end => shift.old.start,
                Some(shift) => shift.old.end + start - shift.new.end,
                None => start,
            };
            let last = shifts[..shifts.partition_point(|shift| shift.new.start < end)].last();
            start..last.map_or(end, |shift| shift.old.end + end.saturating_sub(shift.new.end))
        })
    }
}

/// ASCII for each wide, styled or foreign form of a letter, a digit, a dash or a space.
fn plain_characters(text: &str, invisible: &'static str) -> Vec<Rewrite> {
    let (mut rewrites, mut at) = (Vec::<Rewrite>::new(), 0);
    loop {
        if text.as_bytes().get(at).is_some_and(u8::is_ascii) {
            at += encoding_rs::Encoding::ascii_valid_up_to(&text.as_bytes()[at..]);
        }
        let Some(c) = text[at..].chars().next() else { return rewrites };
        let is_between = |is_like: fn(char) -> bool| {
            text[..at].trim_end_matches(' ').ends_with(is_like)
                && text[at + c.len_utf8()..].trim_start_matches(' ').starts_with(is_like)
        };
        let new: Option<Cow<str>> = match c {
            '\u{ad}'
            | '\u{34f}'
            | '\u{61c}'
            | '\u{180e}'
            | '\u{200b}'..='\u{200f}'
            | '\u{202a}'..='\u{202e}' => Some(invisible.into()),
            '\u{2060}'..='\u{2069}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{e0000}'..='\u{e01ef}' => {
                Some(invisible.into())
            }
            '\u{85}' | '\u{2028}' | '\u{2029}' => Some("\n".into()),
            '\u{2010}'..='\u{2015}' | '\u{2043}' | '\u{2212}' | '\u{fe58}' | '\u{fe63}' => Some("-".into()),
            // Japanese keyboards type the mark of a long vowel for a hyphen.
            'ー' | 'ｰ' if text[..at].ends_with(char::is_numeric) => Some("-".into()),
            '·' | '•' | '・' | '･' | '∙' if is_between(char::is_numeric) => Some("-".into()),
            '。' | '｡' if is_between(|c| c.is_ascii_lowercase()) => Some(".".into()),
            '’' | '‘' | 'ʼ' => Some("'".into()),
            '\u{fb00}'..='\u{fb06}'
            | '\u{fe50}'..='\u{fe6f}'
            | '\u{ff01}'..='\u{ffee}'
            | '\u{1d400}'..='\u{1d7ff}' => Some(std::iter::once(c).nfkc().collect::<String>().into()),
            // Letters and marks, and raised or circled numbers, which are no part of the number beside them.
            '\u{a1}'..='\u{65f}'
            | '\u{2070}'..='\u{2fff}'
            | '\u{3001}'..='\u{9fff}'
            | '\u{ac00}'..='\u{d7ff}' => None,
            _ if c.is_whitespace() => Some(" ".into()),
            _ if c.is_numeric() => {
                deunicode::deunicode_char(c).filter(|digit| digit.len() == 1).map(Cow::from)
            }
            _ => None,
        };
        rewrites.extend(new.map(|new| (at..at + c.len_utf8(), new)));
        at += c.len_utf8();
    }
}
