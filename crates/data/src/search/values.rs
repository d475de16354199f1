//! Personal data that is recognised by its format: email addresses, phone numbers, card numbers and IBANs;
//! and identity numbers, by their labels.

use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use super::digits::{self, Run};
use super::view::View;
use super::{email, phone};
use crate::card::kind::{is_card_number, is_iban};
use crate::card::words::squeezed;

/// The kinds that [`find`] recognises.
pub(super) const KINDS: [&str; 5] = ["email", "phone", "card", "iban", "identity"];

/// The kinds of a statement in free text.
pub(super) const STATEMENTS: [&str; 2] = ["health", "note"];

/// The countries that have IBANs, by their length.
const IBAN_LENGTHS: [(usize, &str); 18] = [
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

#[derive(Clone)]
pub(super) struct Value {
    pub range: Range<usize>,
    pub kind: &'static str,
    /// The normal form, which all its spellings share.
    pub normal: String,
    /// Other people's records have other values in its place, so it is no stock phrase.
    pub varies: bool,
}

impl Value {
    pub fn new(text: &str, range: Range<usize>, kind: &'static str) -> Self {
        let text = &text[range.clone()];
        let normal = match kind {
            "email" => email::normal(text),
            "phone" => phone::normal(text),
            _ => squeezed(text),
        };
        Self { range, kind, normal, varies: false }
    }
}

/// The values in `view`, with their ranges in the original `text`. They are in order, and do not overlap.
pub(super) fn find(text: &str, view: &View) -> Vec<Value> {
    let values = in_view(&view.text)
        .into_iter()
        .map(|value| Value { range: view.origin(value.range.clone()), ..value });
    // "Look at example.org" is prose. It counts as an email address only in a search for known addresses.
    let is_prose = |value: &Value| {
        let words: Vec<&str> = text[value.range.clone()].split_whitespace().collect();
        value.kind == "email" && matches!(words[..], [_, "at" | "At", _])
    };
    values.filter(|value| !is_prose(value)).collect()
}

fn in_view(text: &str) -> Vec<Value> {
    let mut values: Vec<Value> = email::find(text).map(|range| Value::new(text, range, "email")).collect();
    values.extend(ibans(text).map(|range| Value::new(text, range, "iban")));
    values.extend(identities(text).map(|range| Value::new(text, range, "identity")));
    for run in digits::runs(text, false) {
        let mut start = usize::from(is_attached(&run));
        while start < run.groups.len() {
            let card = || card(&run, start).map(|end| (end, "card"));
            let phone = || phone::recognise(&run, start).map(|end| (end, "phone"));
            let found = run.starts_at(start).then(|| card().or_else(phone)).flatten();
            values.extend(found.map(|(end, kind)| Value::new(text, run.span(start..end), kind)));
            start = found.map_or(start + 1, |(end, _)| end);
        }
    }
    values.sort_by_key(|value| value.range.start);
    values.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    values
}

/// Whether a run continues a time, a version, an identifier or a URL.
fn is_attached(run: &Run) -> bool {
    match run.text.as_bytes()[..run.groups[0].start] {
        [.., before, b':'] => before.is_ascii_digit(),
        [.., before, b'-' | b'/' | b'_' | b'+'] => before.is_ascii_alphanumeric() || b"~+".contains(&before),
        _ => false,
    }
}

/// If a card number begins at digit group `start`, the index of the group after its last.
fn card(run: &Run, start: usize) -> Option<usize> {
    // Further into a run, it would be some four cells of a table, one in ten of which pass the check.
    let ends = (start + 1..=run.groups.len().min(start + 5)).filter(|&end| start == 0 || end == start + 1);
    ends.filter(|&end| (14..=19).contains(&run.digits(start..end))).find(|&end| {
        let grouped = run.groups[start..end - 1].iter().all(|group| matches!(group.len(), 4 | 6));
        let alone = run.breaks_at(end) && !run.is_in_word(start..end);
        grouped && alone && is_card_number(&run.text[run.span(start..end)])
    })
}

/// Numbers that follow a label such as "SSN" or "passport number".
fn identities(text: &str) -> impl Iterator<Item = Range<usize>> {
    static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
        let label = "ssn|social security|national insurance|nino|nhs|passport|tax id|taxpayer id|national id";
        pattern(&format!(
            r#"(?-u)\b(?i:{label})(?:[ _](?i:number|no|id|is))*[ .:#="]+([A-Z]{{0,3}} ?[0-9](?:[ -]?[0-9]){{5,13}}(?: ?[A-Z])?)\b"#
        ))
    });
    LABELLED.captures_iter(text).filter_map(|found| Some(found.get(1)?.range()))
}

fn ibans(text: &str) -> impl Iterator<Item = Range<usize>> {
    static START: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?-u)\b[A-Za-z]{2}[0-9]{2}"));
    START.find_iter(text).filter_map(|start| {
        let country = start.as_str()[..2].to_uppercase();
        let (length, _) = IBAN_LENGTHS.iter().find(|(_, countries)| countries.contains(&country))?;
        let rest = text[start.start()..].char_indices().take(2 * length);
        let signs = rest.filter(|(_, c)| *c != ' ');
        let (last, _) = signs.take_while(|(_, c)| c.is_ascii_alphanumeric()).nth(length - 1)?;
        let range = start.start()..start.start() + last + 1;
        let ends = !text[range.end..].starts_with(|c: char| c.is_ascii_alphanumeric());
        let mut groups = text[range.clone()].split_whitespace().rev().skip(1);
        (ends && groups.all(|group| group.len() >= 4) && is_iban(&text[range.clone()])).then_some(range)
    })
}
