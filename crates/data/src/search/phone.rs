//! Phone numbers: finding known ones in any format, and telling unknown ones from other numbers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use phonenumber::metadata::DATABASE;
use regex::Regex;

use super::digits::{self, MIN_DIGITS, Run};

/// E.164's 15, and room for a prefix such as `00` or `(0)`.
const MAX_DIGITS: usize = 18;
/// With this many digits in common, two numbers are not the same by chance.
const TELLING_DIGITS: usize = 9;

struct Number {
    /// The digits, without leading zeros (a trunk or international prefix).
    digits: String,
    /// How many of those zeros it had.
    zeros: usize,
    has_plus: bool,
    /// It states its country.
    international: bool,
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let text = text.split(['x', 'e', 'X', 'E']).next()?.replace("(0)", "");
        let all: String = text.chars().filter(char::is_ascii_digit).collect();
        let has_plus = text.trim_start_matches('(').starts_with('+');
        let international = has_plus || all.starts_with("00");
        let digits = all.trim_start_matches('0').to_owned();
        (MIN_DIGITS..=MAX_DIGITS).contains(&digits.len()).then_some(Self {
            zeros: all.len() - digits.len(),
            digits,
            has_plus,
            international,
        })
    }

    /// The length of the country code that it has and `national` lacks, if they are otherwise equal.
    fn code_before(&self, national: &Self) -> Option<usize> {
        let code = self.digits.strip_suffix(&national.digits)?;
        (!national.international && code.len() <= 3).then_some(code.len())
    }

    /// Whether `other` dials this number, which starts with its country's code, by that country's rules.
    fn is_dialled_by(&self, other: &Self) -> bool {
        let country = (1..=3).find_map(|length| {
            let (code, own) = self.digits.split_at(length);
            Some((code, own, DATABASE.by_code(&code.parse::<u16>().ok()?)?))
        });
        let Some((code, own, regions)) = country else { return false };
        // Argentina's and Mexico's mobile numbers have a digit after the code that callers often leave out.
        let significant = |digits: &str| match (code, digits.len()) {
            ("54" | "52", 11) if digits.starts_with(['9', '1']) => digits[1..].to_owned(),
            _ => digits.trim_start_matches('0').to_owned(),
        };
        let own = significant(own);
        // The code may follow a prefix for calls abroad, such as 011.
        let abroad = other.digits.find(code).filter(|&at| at == 0 || (at <= 3 && other.zeros > 0));
        if abroad.is_some_and(|at| significant(&other.digits[at + code.len()..]) == own) {
            return true;
        }
        let dialled = "0".repeat(other.zeros) + &other.digits;
        let mut national = regions.iter().filter_map(|region| match region.national_prefix_for_parsing() {
            Some(prefix) if prefix.find(&dialled)?.start() == 0 => {
                let rule = region.national_prefix_transform_rule().unwrap_or_default();
                let has_rule = prefix.captures(&dialled)?.iter().last()?.is_some();
                Some(prefix.replace(&dialled, if has_rule { rule } else { "" }).into_owned())
            }
            _ => Some(dialled.strip_prefix(region.national_prefix()?)?.to_owned()),
        });
        !other.has_plus
            && (significant(&dialled) == own || national.any(|digits| significant(&digits) == own))
    }

    /// Whether `seen`, whose first group has `first_group` digits, is a spelling of this number.
    fn is_spelt(&self, seen: &Self, first_group: usize) -> bool {
        let telling = self.digits.len().min(seen.digits.len()) >= TELLING_DIGITS;
        // With no plus, a short group in front is more likely another number than a code.
        let unmarked = |code| telling && (first_group > code || (code == 1 && seen.digits.starts_with('1')));
        self.digits == seen.digits
            || seen.code_before(self).is_some_and(|code| seen.international || unmarked(code))
            || self.code_before(seen).is_some() && (self.international || telling)
            || (self.international && self.is_dialled_by(seen))
            || (seen.international && seen.is_dialled_by(self))
    }
}

/// Numbers to look for, by their last six digits.
#[derive(Default)]
pub(super) struct Book(HashMap<u32, Vec<(Number, usize)>>);

impl Book {
    /// Adds a number as `target`, and returns that or its earlier target. `None` if too short or too long.
    pub fn add(&mut self, text: &str, target: usize) -> Option<usize> {
        let number = Number::parse(text)?;
        let alike = self.0.entry(ending(0, number.digits.as_bytes())).or_default();
        let known = alike
            .iter()
            .find(|(other, _)| other.digits == number.digits && other.international == number.international)
            .map(|&(_, target)| target);
        known.or_else(|| {
            alike.push((number, target));
            Some(target)
        })
    }

    pub fn find(&self, text: &str, found: &mut dyn FnMut(Range<usize>, usize)) {
        if self.0.is_empty() {
            return;
        }
        for run in digits::runs(text, true) {
            let mut last = 0;
            for (group, end) in run.groups.iter().zip(1_usize..) {
                last = ending(last, text[group.clone()].as_bytes());
                for (number, target) in self.0.get(&last).into_iter().flatten() {
                    // The longest spelling comes first.
                    let mut starts =
                        (end.saturating_sub(MAX_DIGITS)..end).filter(|&start| run.starts_at(start));
                    let spelt = |&start: &usize| {
                        let seen = Number::parse(&text[run.span(start..end)]);
                        seen.is_some_and(|seen| number.is_spelt(&seen, run.groups[start].len()))
                    };
                    if let Some(start) = starts.find(spelt).filter(|&start| !run.is_in_word(start..end)) {
                        found(run.span(start..end), *target);
                    }
                }
            }
        }
    }
}

/// The last six digits of `earlier` followed by `digits`.
fn ending(earlier: u32, digits: &[u8]) -> u32 {
    digits.iter().fold(earlier, |last, digit| (last * 10 + u32::from(digit - b'0')) % 1_000_000)
}

/// The normal form that a number's spellings share: its last [`TELLING_DIGITS`] digits.
pub(super) fn normal(text: &str) -> String {
    let digits = Number::parse(text).map(|number| number.digits).unwrap_or_default();
    digits[digits.len().saturating_sub(TELLING_DIGITS)..].to_owned()
}

/// If a phone number begins at digit group `start`, the index of the group after its last.
///
/// It needs a country code, a national form that other numbers do not have, or a word like "call".
pub(super) fn recognise(run: &Run, start: usize) -> Option<usize> {
    static AMERICAN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(\+?1[\s.\p{Pd}]?)?(\([2-9]\d\d\)[\s-]?|[2-9]\d\d[\s.\p{Pd}])\d{3}[\s.\p{Pd}]\d{4}$")
    });
    static OTHER_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)?\d\d)($|\s)",
            r"|^(\+?\d+\.\d+|\d{1,3}(\.\d{1,3}){3}|(19|20)\d\d\s?\p{Pd}\s?(19|20)\d\d|\d\d?\.\d\d\s?\p{Pd}\s?\d\d?\.\d\d)$",
        ))
    });
    static CUE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)((^|[^a-z])(t[eé]l|(tele|cell)?phone|t[eé]l[eé](fono?|phone)|mobile?|m[oó]vil|cell|fax|call(ed)?|dial",
            r"|whatsapp|handy|(my|his|her|contact) number)([^a-z\d\n][^\d\n]{0,16})?|(电话|手机|電話)[^\d\n]{0,4})$",
        ))
    });
    let whole = run.groups.len();
    let american = (start + 3..=whole.min(start + 4)).rev().find(|&end| {
        let text = &run.text[run.span(start..end)];
        // Spaces alone also part the columns of a table.
        let marked = text.contains(|c: char| !c.is_ascii_digit() && c != ' ') || (start, end) == (0, whole);
        run.breaks_at(end) && marked && AMERICAN.is_match(text)
    });
    if american.is_some() || start > 0 {
        return american;
    }
    let fits = |&end: &usize| run.breaks_at(end) && run.digits(0..end) <= 15;
    let end = (1..=whole.min(MAX_DIGITS)).rev().find(fits)?;
    let (span, digits) = (run.span(0..end), run.digits(0..end));
    let (before, text) = (&run.text[..span.start], &run.text[span]);
    let international = text.trim_start_matches('(').starts_with('+') && digits > MIN_DIGITS;
    let trunk = run.text[run.groups[0].clone()].strip_prefix('0').is_some_and(|rest| !rest.is_empty());
    let national = trunk && end > 1 && (10..=12).contains(&digits);
    let cued = || CUE.is_match(&before[before.floor_char_boundary(before.len().saturating_sub(40))..]);
    let balanced = text.matches('(').count() == text.matches(')').count();
    let likely = international || (end == whole && digits <= 13 && (national || cued()));
    (likely
        && balanced
        && Number::parse(text).is_some()
        && !OTHER_NUMBER.is_match(text)
        && !run.is_in_word(0..end))
    .then_some(end)
}
