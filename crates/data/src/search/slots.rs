//! Learns patterns ("slots") from the text around the cards' values, to find other people's values in similar records.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use super::context::{Context, ending};
use crate::card::guess_kind;
use crate::card::words::{plain, stands_alone};
use crate::corpus::Document;

/// The most slots of one kind, and the most places of a name, that are tried.
const MAX_SLOTS: usize = 24;
/// How many words and marks beside a value or a name must be the same in a like record.
const ANCHOR_TOKENS: usize = 3;
/// How much of the text before a value says what it is about.
const FRAME_BYTES: usize = 120;
/// The least [`Slot::likeness`] of a value that is taken.
const MIN_LIKENESS: f64 = 0.5;
/// Stands for the subject in an example.
const SUBJECT: char = '\u{fdd0}';
const NAME_WORD: &str = r"\p{Lu}[\pL\pM'’-]*\pL";
const SENTENCE_START: &str = r"(?:^|[.!?]\s+|[。！？])";

/// A mention of a card's value.
pub(super) struct Example<'a> {
    pub kind: &'a str,
    pub subject: &'a str,
    pub value: &'a str,
    pub context: &'a Context,
}

#[derive(Default)]
pub(super) struct Slots {
    slots: Vec<Slot>,
    /// Each captures a name that stands where a subject does.
    subjects: Vec<Regex>,
}

/// One wording that holds one kind of value.
struct Slot {
    kind: String,
    /// It captures the value.
    wording: Regex,
    examples: Vec<Sample>,
}

/// The features by which a value and the text before it are compared with the examples.
pub struct Sample {
    frame: BTreeSet<String>,
    words: BTreeSet<String>,
    form: &'static str,
    has_digits: bool,
    length: usize,
}

impl Slots {
    /// Learns the places of subjects from all the examples, and those of values from the `wanted` kinds.
    pub fn learn<'a>(examples: impl Iterator<Item = Example<'a>>, wanted: impl Fn(&str) -> bool) -> Self {
        let mut wordings = BTreeMap::<&str, HashMap<String, (usize, Vec<Sample>)>>::new();
        let mut subjects = HashMap::<String, (usize, ())>::new();
        for Example { kind, subject, value, context } in examples {
            let before = masked(&context.before, subject);
            if let Some(place) = subject_place(&before, subject) {
                subjects.entry(place).or_default().0 += 1;
            }
            if wanted(kind) {
                let wording = wording(&before, value, &masked(&context.after, subject), subject);
                let (count, samples) = wordings.entry(kind).or_default().entry(wording).or_default();
                *count += 1;
                samples.extend((samples.len() < MAX_SLOTS).then(|| Sample::of(&context.before, value)));
            }
        }
        let slots = wordings.into_iter().flat_map(|(kind, wordings)| {
            commonest(wordings).map(move |(wording, examples)| Slot {
                kind: kind.to_owned(),
                wording,
                examples,
            })
        });
        Self { slots: slots.collect(), subjects: commonest(subjects).map(|(place, ())| place).collect() }
    }

    pub fn kinds(&self) -> BTreeSet<&str> {
        self.slots.iter().map(|slot| slot.kind.as_str()).collect()
    }

    /// The values that stand in a slot, with their kinds. They do not overlap.
    pub fn find(&self, document: &Document) -> Vec<(&str, Range<usize>)> {
        let from = document.after_system(document.body);
        let text = &document.text[from..];
        let mut candidates = Vec::new();
        for slot in &self.slots {
            let mut at = 0;
            while let Some(value) = slot.wording.captures_at(text, at).and_then(|found| found.get(1)) {
                let likeness = slot.likeness(&Sample::of(&text[..value.start()], value.as_str()));
                if likeness >= MIN_LIKENESS && stands_alone(text, value.start(), value.end()) {
                    candidates.push((likeness, slot.kind.as_str(), from + value.start()..from + value.end()));
                }
                at = text.ceil_char_boundary(value.start() + 1);
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.2.len().cmp(&b.2.len())));
        let mut found: Vec<(&str, Range<usize>)> = Vec::new();
        for (_, kind, range) in candidates {
            if found.iter().all(|(_, other)| other.end <= range.start || range.end <= other.start) {
                found.push((kind, range));
            }
        }
        found
    }

    /// The last name in `before` that stands where a card's subject does.
    pub fn subject<'a>(&self, before: &'a str) -> Option<&'a str> {
        let names =
            self.subjects.iter().flat_map(|place| place.captures_iter(before)).filter_map(|c| c.get(1));
        names.max_by_key(|name| (name.end(), name.start())).map(|name| name.as_str())
    }
}

/// The patterns that were seen most often, compiled, each with what was noted of it.
fn commonest<T>(seen: HashMap<String, (usize, T)>) -> impl Iterator<Item = (Regex, T)> {
    let mut seen = Vec::from_iter(seen);
    seen.sort_by_cached_key(|(source, (count, _))| (Reverse(*count), source.clone()));
    seen.into_iter()
        .take(MAX_SLOTS)
        .filter_map(|(source, (_, noted))| Some((Regex::new(&source).ok()?, noted)))
}

impl Slot {
    /// Similarity to the closest example, from 0 to 1.5: the Dice coefficient of the words before the value, plus half
    /// that of the value's own words.
    fn likeness(&self, seen: &Sample) -> f64 {
        let likeness = |known: &Sample| {
            let formed = |sample: &Sample| !matches!(sample.form, "other" | "address");
            let fits = (known.form == seen.form || !(formed(known) || formed(seen)))
                && (known.has_digits == seen.has_digits
                    || (!formed(known) && known.length > 24 && known.form != "address"))
                && (known.length / 4..=known.length * 4).contains(&seen.length);
            if fits { dice(&known.frame, &seen.frame) + dice(&known.words, &seen.words) / 2.0 } else { 0.0 }
        };
        self.examples.iter().map(likeness).fold(0.0, f64::max)
    }
}

impl Sample {
    fn of(before: &str, value: &str) -> Self {
        static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("{NAME_WORD}(?: {NAME_WORD})+")));
        let words = |text: &str| {
            let words = tokens(text).filter(|token| token.as_str().starts_with(char::is_alphabetic));
            words.map(|word| plain(word.as_str())).collect()
        };
        Self {
            frame: words(&NAME.replace_all(ending(before, FRAME_BYTES), " ")),
            words: words(value),
            form: guess_kind(value),
            has_digits: value.contains(char::is_numeric),
            length: value.len(),
        }
    }
}

/// Sørensen and Dice's coefficient. Two empty sets are alike.
fn dice(a: &BTreeSet<String>, b: &BTreeSet<String>) -> f64 {
    match a.len() + b.len() {
        0 => 1.0,
        total => 2.0 * a.intersection(b).count() as f64 / total as f64,
    }
}

/// Words, numbers, line breaks and single other characters, among them those of scripts without spaces.
fn tokens(text: &str) -> regex::Matches<'static, '_> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[\pL\pM--\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+|\d+|\n|\S"));
    TOKEN.find_iter(text)
}

/// `text` with [`SUBJECT`] for the name.
fn masked(text: &str, subject: &str) -> String {
    if subject.is_empty() { text.to_owned() } else { text.replace(subject, &SUBJECT.to_string()) }
}

/// A pattern for any name that is written as `subject` is.
fn any_name(subject: &str) -> String {
    if subject.contains(char::is_uppercase) {
        format!(r"{NAME_WORD}(?:(?: \p{{Lu}}\.| \p{{Ll}}{{2,3}}){{0,2}} {NAME_WORD}){{1,3}}")
    } else if subject.contains(' ') {
        r"\pL+ \pL+".to_owned()
    } else {
        r"\pL{2,5}?".to_owned()
    }
}

/// A pattern for `text`, in which any name, any of its words and any number will do.
fn loosened(text: &str, subject: &str) -> String {
    let (mut source, mut from) = (String::new(), 0);
    for token in tokens(text) {
        source += &regex::escape(&text[from..token.start()]);
        source += &match token.as_str() {
            word if word.starts_with(SUBJECT) => any_name(subject),
            word if word.len() > 1 && subject.split(' ').any(|part| part == word) => NAME_WORD.to_owned(),
            word if word.starts_with(char::is_numeric) => r"\d+".to_owned(),
            word => regex::escape(word),
        };
        from = token.end();
    }
    source + &regex::escape(&text[from..])
}

/// A pattern for the last tokens of `before`, back to the start of their sentence at most.
fn left_anchor(before: &str, subject: &str) -> String {
    static START: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?m){SENTENCE_START}")));
    let sentence = &before[START.find_iter(before).last().map_or(0, |start| start.end())..];
    let starts: Vec<usize> = tokens(sentence).map(|token| token.start()).collect();
    match starts.len().checked_sub(ANCHOR_TOKENS) {
        Some(first) => loosened(&sentence[starts[first]..], subject),
        None => format!("{SENTENCE_START}{}", loosened(sentence, subject)),
    }
}

/// A pattern that captures what stands between the same words as `value` does.
fn wording(before: &str, value: &str, after: &str, subject: &str) -> String {
    let line = after.lines().next().unwrap_or_default();
    let stops = |text: &str| [". ", "! ", "? "].iter().any(|stop| text.contains(stop));
    let right = match tokens(line).find(|token| token.as_str().starts_with(char::is_alphanumeric)) {
        Some(word) if !stops(&line[..word.start()]) || stops(value) => loosened(&line[..word.end()], subject),
        // The value ends its sentence, unless it has several.
        _ => {
            let closing =
                regex::escape(line.split(['.', '!', '?', '。']).next().unwrap_or_default().trim_end());
            let stop = if value.ends_with(['.', '!', '?', '。']) { "" } else { "[.!?。]?" };
            let next_sentence = if stops(value) { "" } else { r"|[.!?] +\p{Lu}|。" };
            format!(r"{closing}(?:{stop}[ \r]*${next_sentence})")
        }
    };
    let inside = if value.contains('\n') {
        format!(r"(?:.*\n){{{}}}.+?", value.matches('\n').count())
    } else {
        r"\S.*?".to_owned()
    };
    format!("(?m){}({inside}){right}", left_anchor(before, subject))
}

/// A pattern that captures what stands between the same words as the subject does in `before`.
fn subject_place(before: &str, subject: &str) -> Option<String> {
    let (left, right) = before.rsplit_once(SUBJECT)?;
    // Where a name and nothing else comes before the value, an earlier mention says more.
    let (left, right) = if right.trim().is_empty() {
        left.rsplit_once(SUBJECT).unwrap_or((left, right))
    } else {
        (left, right)
    };
    let next = tokens(right).next().map_or(0, |token| token.end());
    Some(format!(
        "(?m){}({}){}",
        left_anchor(left, subject),
        any_name(subject),
        loosened(&right[..next], subject)
    ))
}
