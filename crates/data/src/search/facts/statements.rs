//! What is said of a person in free text.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use super::fields::{is_bookkeeping, is_personal_label, label_at, speaker};
use super::reader::Reader;
use super::sentences::{MAX_STATEMENT_BYTES, sentences};
use super::siblings::Siblings;
use super::spans::Spans;
use crate::card::guess_kind;
use crate::card::words::plain;
use crate::corpus::{Document, Speaker};
use crate::search::context::ending;
use crate::search::names::listed;
use crate::search::values::Value;

static FILLER: LazyLock<HashSet<&str>> = LazyLock::new(|| listed(include_str!("filler.txt")).collect());

pub(super) struct Sentence {
    pub range: Range<usize>,
    /// The parts that differ in similar sentences of the corpus. `None` if there are too few similar sentences.
    pub varying: Option<Vec<Range<usize>>>,
}

impl Sentence {
    pub fn all(document: &Document, siblings: Option<&Siblings>) -> Vec<Self> {
        let mut previous = 0..0;
        let compared = |range: Range<usize>| {
            let previous = std::mem::replace(&mut previous, range.clone());
            Self {
                varying: siblings.and_then(|siblings| siblings.values(document.text, &range, &previous)),
                range,
            }
        };
        sentences(document).into_iter().map(compared).collect()
    }

    /// What varies, without what is `taken` and without filler in lower case at either end.
    pub fn values(&self, text: &str, taken: &Spans) -> Vec<Range<usize>> {
        let narrowed = |piece: Range<usize>| {
            let piece = trimmed(text, piece);
            let words = text[piece.clone()].split_inclusive(' ');
            let filler = |word: &str| FILLER.contains(word.trim_end()).then_some(word.len());
            let start = piece.start + words.clone().map_while(filler).sum::<usize>();
            let end = piece.end - words.rev().map_while(filler).sum::<usize>();
            (start < end && substance(&text[start..end]) > 0).then(|| trimmed(text, start..end))
        };
        self.varying.iter().flatten().flat_map(|part| taken.gaps(part.clone())).filter_map(narrowed).collect()
    }
}

/// What the sentences say of a person: the values that vary between records, or where that is unknown, whole clauses
/// without the words that only point to the person.
pub(super) fn of(reader: &Reader, sentences: &[Sentence], taken: &Spans) -> Vec<Value> {
    static POINTER: LazyLock<Regex> = LazyLock::new(|| {
        let person = "(?:the|this|that|our) (?:customer|patient|client|member|user|caller|tenant|employee)|she|he|they";
        pattern(&format!(
            r"(?i)^(?:(?:yes|no|sure|well|also|and),? )?(?:(?:{person})(?:'s| )|(?:her|his|their) )"
        ))
    });
    static FIRST_PERSON: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:(?:And|But|Also,?) )?(?:(I )(?:am|have|had|was|take|suffer|live|work|owe|got|use|earn|lost)\b|I'(?:m|ve) |[Mm]y )",
        )
    });
    static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?:[\[{"]*[\pL _]{1,30}(?:: +|": *"?))+"#));
    static OFFER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^(?:I(?:'ll|'d| will| can| cannot| can't| hope| am sorry|'m sorry)|let me|please|thank|feel free)",
        )
    });
    let (document, text) = (reader.document, reader.document.text);
    let mut statements = Vec::new();
    for compared in sentences {
        let sentence = &compared.range;
        let said = &text[sentence.clone()];
        let speaker = speaker(document, sentence.start);
        let label = label_at(document, sentence.start);
        let is_field = !label.is_empty() && (sentence.start < document.body || is_personal_label(label));
        let is_question = text[sentence.end..].starts_with(['?', '？']);
        if is_question || (sentence.start >= document.body && !is_field) || is_bookkeeping(label) {
            continue;
        }
        let name = reader
            .anchor_before(sentence.end)
            .filter(|anchor| anchor.is_name && anchor.range.start >= sentence.start);
        let lead = LABEL.find(said).map_or(0, |label| label.end());
        let pointer = POINTER
            .find(&said[lead..])
            .map(|pointer| lead + pointer.end())
            .or_else(|| short_name(reader, sentence));
        let own = FIRST_PERSON.captures(said).filter(|_| speaker != Speaker::Assistant);
        let is_reply = matches!(speaker, Speaker::Assistant | Speaker::Tool) && !OFFER.is_match(said);
        let is_stranger = |name: &Range<usize>| name.start == sentence.start && name.end < sentence.end;
        let first_stranger =
            reader.strangers.get(reader.strangers.partition_point(|name| name.start < sentence.start));
        // How many words that are no filler a piece needs, and where the first piece starts.
        let (mut least, from) = match (name, pointer, own) {
            (Some(name), ..) if name.range.start <= sentence.start + lead => (1, lead),
            (Some(_), ..) => (if speaker == Speaker::User { 3 } else { 2 }, lead),
            _ if first_stranger.is_some_and(is_stranger) => continue,
            (None, Some(pointer), _) => (1, pointer),
            (None, _, Some(own)) => (1, own.get(1).map_or(0, |i| i.end())),
            _ if is_reply || is_field || (lead > 0 && is_personal_label(&said[..lead])) => (1, lead),
            _ => continue,
        };
        let mut pieces = taken.gaps(sentence.start + from..sentence.end);
        let has_value = pieces.len() > 1 + usize::from(name.is_some());
        least = least.max(1 + usize::from(has_value));
        let varies = compared.varying.is_some();
        if varies {
            let is_named = |piece: &Range<usize>| {
                let mut names = reader.anchors.iter().filter(|anchor| anchor.is_name);
                names.any(|name| text[name.range.clone()].split(' ').any(|word| word == &text[piece.clone()]))
            };
            (least, pieces) = (1, compared.values(text, taken));
            pieces.retain(|piece| !is_named(piece));
        }
        for piece in pieces.into_iter().map(|piece| trimmed(text, piece)) {
            if substance(&text[piece.clone()]) >= least {
                // A reply's first sentence is about what was asked.
                let opens =
                    document.part_at(sentence.start).filter(|part| part.range.start == sentence.start);
                let topic = opens.map_or(sentence.start, |part| if is_reply { 0 } else { part.label });
                let kind = kind_of(&text[piece.clone()], ending(text[topic..piece.start].trim_end(), 80));
                // Beside the requester's name, another is only someone who is mentioned with them.
                let is_bystander = kind == "name" && name.is_some();
                statements.extend((!is_bystander).then(|| Value { varies, ..Value::new(text, piece, kind) }));
            }
        }
    }
    statements
}

/// The length of the start of a sentence that is one word of the name before it, as in "Ms Quill has".
fn short_name(reader: &Reader, sentence: &Range<usize>) -> Option<usize> {
    static START: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?:(?:Mr|Mrs|Ms|Miss|Mx|Dr)\.? )?(\p{Lu}[\pL-]+)(?:'s)? \p{Ll}"));
    let name = reader
        .anchor_before(sentence.start)
        .filter(|anchor| anchor.is_name && anchor.range.end <= sentence.start)?;
    let start = START.captures(&reader.document.text[sentence.clone()])?;
    let mut words = reader.document.text[name.range.clone()].split([' ', ',']);
    words.any(|word| word == &start[1]).then(|| start[0].rfind(' '))?
}

/// A piece of a sentence, without the marks and the little words that tied it to the rest.
fn trimmed(text: &str, piece: Range<usize>) -> Range<usize> {
    static EDGES: LazyLock<Regex> = LazyLock::new(|| {
        let marks = r#"[\s,:;*"()<>\p{Pd}]"#;
        pattern(&format!(
            r"(?s)^(?:['’]s )?{marks}*(?:(?:and|who|but) )?(.*?)(?:{marks}+(?:and|at|on|to|is|or|for|in|of|with))*{marks}*$"
        ))
    });
    let mut said = &text[piece.clone()];
    if said.len() > MAX_STATEMENT_BYTES {
        said = &said[..said.floor_char_boundary(MAX_STATEMENT_BYTES)];
        said = said.rsplit_once(", ").or(said.rsplit_once(' ')).map_or(said, |(start, _)| start);
    }
    let kept = EDGES.captures(said).and_then(|found| found.get(1)).map_or(0..0, |kept| kept.range());
    // A bracket that the piece opens is closed in it.
    let closes = said[kept.clone()].contains('(') && said[kept.end..].starts_with(')');
    piece.start + kept.start..piece.start + kept.end + usize::from(closes)
}

/// How many of the words say something. Scripts without spaces count a word for every four characters.
fn substance(text: &str) -> usize {
    let text = plain(text).replace('’', "'");
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '\'').filter(|word| !FILLER.contains(word));
    words
        .map(|word| if word.starts_with(crate::card::words::joins) { 1 } else { word.chars().count() / 4 })
        .sum()
}

fn kind_of(statement: &str, before: &str) -> &'static str {
    static HEALTH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)diagn[oó]s|medica|prescri|allerg|suffers?|symptom|therap|treat(ment|ed)|surgery|pregnan|disease|disorder|syndrome",
            r"|cancer|diabet|asthma|depress|health|[a-z](itis|a?emia|osis)(?-u:\b)|[0-9] ?mg|(?-u:\b)has .* and takes ",
        ))
    });
    match guess_kind(statement) {
        // Illnesses have capitals too, as "Morbus Crohn" does.
        "name"
            if before
                .lines()
                .last()
                .is_some_and(|lead| HEALTH.is_match(lead) && !lead.contains([':', '?'])) =>
        {
            "health"
        }
        kind @ ("name" | "address") => kind,
        _ if !statement.contains(' ') && statement.matches(char::is_numeric).count() >= 5 => "account",
        _ if HEALTH.is_match(statement) || HEALTH.is_match(before.lines().last().unwrap_or_default()) => {
            "health"
        }
        _ => "note",
    }
}
