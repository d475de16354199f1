//! What a document says of the requesters that it mentions.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::context::ending;
use super::names::{self, Reason, listed};
use super::values::{self, Value};
use super::view::View;
use super::wanted::Hit;
use crate::card::words::plain;
use crate::card::{dates, guess_kind};
use crate::corpus::{Document, Speaker};
use crate::pattern::pattern;

/// How far from a mention a fact may be, outside a conversation.
const BESIDE_BYTES: usize = 300;
/// A longer sentence is cut at a comma or a word.
const MAX_STATEMENT_BYTES: usize = 400;
/// The kinds of a statement in free text.
pub(super) const STATEMENTS: [&str; 2] = ["health", "note"];
const NAME: &str = r"\p{Lu}[\pL'-]+(?: (?:\p{Ll}{2,3} ){0,2}\p{Lu}[\pL'-]+){1,2}";
const RELATIVES: &str = "wife|husband|spouse|partner|fiancée?|mother|father|mum|mom|dad|son|daughter|child|sister|brother\
    |grand(?:mother|father|son|daughter)|aunt|uncle|cousin|next of kin|emergency contact|guardian|carer";

/// A requester's name or detail.
pub(super) struct Anchor {
    pub range: Range<usize>,
    /// The request. An earlier requester has none, and is only someone else.
    pub owner: Option<usize>,
    pub is_name: bool,
}

pub(super) struct Reader<'a> {
    document: &'a Document<'a>,
    /// In order.
    anchors: &'a [Anchor],
    /// Every known value, dates too.
    hits: &'a [Hit],
    /// The names of other people.
    strangers: Vec<Range<usize>>,
}

impl<'a> Reader<'a> {
    /// The values that may be a requester's, each with its request.
    ///
    /// Those with a personal form are always taken. A `thorough` reading adds addresses, dates, account numbers,
    /// relatives and statements.
    pub fn facts(
        document: &'a Document<'a>,
        anchors: &'a [Anchor],
        hits: &'a [Hit],
        thorough: bool,
    ) -> Vec<(usize, Value)> {
        let view = View::of(document.text);
        let mut values = values::find(document.text, &view);
        if thorough {
            for value in by_wording(&view) {
                let is_metadata = value.kind == "date" && value.range.start >= document.body;
                if !is_metadata || is_personal_label(label_at(document, value.range.start)) {
                    values.extend(
                        values.iter().all(|other| !overlap(&other.range, &value.range)).then_some(value),
                    );
                }
            }
        } else if values.iter().all(|value| hits.iter().any(|hit| hit.range == value.range)) {
            return Vec::new();
        }
        values.sort_by_key(|value| value.range.start);
        let taken =
            Spans::of(hits.iter().map(|hit| &hit.range).chain(values.iter().map(|value| &value.range)));
        let strangers = names::candidates(&view.text).into_iter().map(|name| view.origin(name));
        let strangers = strangers
            .filter(|name| !taken.overlaps(name) && speaker(document, name.start) != Speaker::System);
        let reader = Self { document, anchors, hits, strangers: strangers.collect() };
        let statements = if thorough { reader.statements(&taken) } else { Vec::new() };
        values.retain(|value| !reader.is_known(value));
        let owned = |value: Value| Some((reader.owner(&value.range, value.kind)?, value));
        values.into_iter().chain(statements).filter_map(owned).collect()
    }

    /// An address that only holds the requester's name is not known yet.
    fn is_known(&self, value: &Value) -> bool {
        let first =
            self.hits.partition_point(|hit| hit.range.start + MAX_STATEMENT_BYTES < value.range.start);
        let mut near = self.hits[first..].iter().take_while(|hit| hit.range.start < value.range.end);
        let is_name = |hit: &Hit| {
            self.anchor_before(hit.range.start + 1)
                .is_some_and(|anchor| anchor.is_name && anchor.range == hit.range)
        };
        near.any(|hit| overlap(&hit.range, &value.range) && !(value.kind == "email" && is_name(hit)))
    }

    /// The last anchor that starts before `at`.
    fn anchor_before(&self, at: usize) -> Option<&Anchor> {
        self.anchors[..self.anchors.partition_point(|anchor| anchor.range.start < at)].last()
    }

    /// The request of whoever the text at `range` is about.
    fn owner(&self, range: &Range<usize>, kind: &str) -> Option<usize> {
        let (document, text) = (self.document, self.document.text);
        let earlier = self.anchor_before(range.end);
        let later = self.anchors.get(self.anchors.partition_point(|anchor| anchor.range.start < range.end));
        let strangers = &self.strangers[..self.strangers.partition_point(|name| name.end <= range.start)];
        let stranger =
            strangers.last().filter(|name| earlier.is_none_or(|anchor| anchor.range.start < name.start));
        let sentence = sentence_start(text, range.start);
        // The talk has turned to someone else if the user has asked about them, or a sentence starts with them.
        let has_turned = stranger.is_some_and(|name| {
            let part = |at| document.part_at(at).map(|part| part.range.start);
            let is_new_turn = earlier.is_none_or(|anchor| part(anchor.range.start) != part(name.start));
            let tied = || names::owner(ending(&text[..range.start], BESIDE_BYTES), &text[range.clone()], "");
            (is_new_turn
                && speaker(document, name.start) == Speaker::User
                && speaker(document, range.start) != Speaker::User)
                || (STATEMENTS.contains(&kind) && earlier.is_none())
                || (name.start == sentence_start(text, name.start) && self.is_clause(name))
                || tied().is_some_and(|(tied, reason)| {
                    reason >= Reason::Adjacent && text[name.clone()].contains(&tied)
                })
        });
        let is_near = |gap: usize| gap <= BESIDE_BYTES || !document.parts.is_empty();
        let earlier =
            earlier.filter(|anchor| !has_turned && is_near(range.start.saturating_sub(anchor.range.end)));
        let later = later.filter(|anchor| is_near(anchor.range.start - range.end));
        let shares_sentence =
            |anchor: &&Anchor| sentence_start(text, anchor.range.start.min(text.len())) <= sentence;
        let own_sentence = later
            .filter(shares_sentence)
            .filter(|_| earlier.is_none_or(|anchor| anchor.range.end <= sentence));
        let is_free = stranger.is_none_or(|name| name.end <= sentence);
        own_sentence.filter(|_| is_free).or(earlier).or(later.filter(|_| !has_turned))?.owner
    }

    /// Whether the name at the start of a sentence has more said of it, and is no mere heading or signature.
    fn is_clause(&self, name: &Range<usize>) -> bool {
        let rest = &self.document.text[name.end..];
        rest.starts_with("'s ") || rest.strip_prefix([' ', ':']).is_some_and(|rest| !rest.starts_with('\n'))
    }

    /// The sentences that say something of a person, without the words that only point to them.
    fn statements(&self, taken: &Spans) -> Vec<Value> {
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
        static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\pL ]{1,30}: +"));
        static OFFER: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?i)^(?:I(?:'ll|'d| will| can| cannot| can't| hope| am sorry|'m sorry)|let me|please|thank|feel free)",
            )
        });
        let (document, text) = (self.document, self.document.text);
        let mut statements = Vec::new();
        for sentence in sentences(document) {
            let said = &text[sentence.clone()];
            let speaker = speaker(document, sentence.start);
            let label = label_at(document, sentence.start);
            let is_field = !label.is_empty() && (sentence.start < document.body || is_personal_label(label));
            let is_question = text[sentence.end..].starts_with(['?', '？']);
            if is_question || (sentence.start >= document.body && !is_field) || is_bookkeeping(label) {
                continue;
            }
            let name = self
                .anchor_before(sentence.end)
                .filter(|anchor| anchor.is_name && anchor.range.start >= sentence.start);
            let lead = LABEL.find(said).map_or(0, |label| label.end());
            let pointer = POINTER
                .find(&said[lead..])
                .map(|pointer| lead + pointer.end())
                .or_else(|| self.short_name(&sentence));
            let own = FIRST_PERSON.captures(said).filter(|_| speaker != Speaker::Assistant);
            let is_reply = matches!(speaker, Speaker::Assistant | Speaker::Tool) && !OFFER.is_match(said);
            let is_stranger = |name: &Range<usize>| name.start == sentence.start && name.end < sentence.end;
            let first_stranger =
                self.strangers.get(self.strangers.partition_point(|name| name.start < sentence.start));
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
            let pieces = taken.gaps(sentence.start + from..sentence.end);
            let has_value = pieces.len() > 1 + usize::from(name.is_some());
            least = least.max(1 + usize::from(has_value));
            for piece in pieces.into_iter().map(|piece| trimmed(text, piece)) {
                if substance(&text[piece.clone()]) >= least {
                    let kind = kind_of(&text[piece.clone()], ending(&text[..piece.start], 80));
                    statements.push(Value::new(text, piece, kind));
                }
            }
        }
        statements
    }

    /// The length of the start of a sentence that is one word of the name before it, as in "Ms Quill has".
    fn short_name(&self, sentence: &Range<usize>) -> Option<usize> {
        static START: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(?:(?:Mr|Mrs|Ms|Miss|Mx|Dr)\.? )?(\p{Lu}[\pL-]+)(?:'s)? \p{Ll}"));
        let name =
            self.anchors.iter().rev().find(|anchor| anchor.is_name && anchor.range.end <= sentence.start)?;
        let start = START.captures(&self.document.text[sentence.clone()])?;
        let mut words = self.document.text[name.range.clone()].split([' ', ',']);
        words.any(|word| word == &start[1]).then(|| start[0].rfind(' '))?
    }
}

/// Ranges that do not overlap, in order.
struct Spans(Vec<Range<usize>>);

impl Spans {
    fn of<'a>(ranges: impl Iterator<Item = &'a Range<usize>>) -> Self {
        let mut ranges: Vec<_> = ranges.cloned().collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let joins = later.start < earlier.end;
            earlier.end = if joins { earlier.end.max(later.end) } else { earlier.end };
            joins
        });
        Self(ranges)
    }

    fn within(&self, range: &Range<usize>) -> impl Iterator<Item = &Range<usize>> {
        let (first, end) = (self.0.partition_point(|span| span.end <= range.start), range.end);
        self.0[first..].iter().take_while(move |span| span.start < end)
    }

    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.within(range).next().is_some()
    }

    /// The pieces of `range` before, between and after the spans, empty ones too.
    fn gaps(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let mut from = range.start;
        let mut gaps: Vec<_> = self
            .within(&range)
            .map(|span| {
                let start = std::mem::replace(&mut from, span.end.min(range.end));
                start..span.start.max(start)
            })
            .collect();
        gaps.push(from..range.end);
        gaps
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

fn speaker(document: &Document, at: usize) -> Speaker {
    document.part_at(at).map_or(Speaker::Nobody, |part| part.speaker)
}

fn label_at<'a>(document: &Document<'a>, at: usize) -> &'a str {
    document.part_at(at).map_or("", |part| document.reach[part.label..part.range.start].trim())
}

fn is_personal_label(label: &str) -> bool {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            "(?i)birth|born|dob|diagnos|condition|health|medic|allerg|note|comment|religio|salary|income|employer|occupation",
        )
    });
    LABEL.is_match(label)
}

/// Whether a field is about the record, and not about anyone in it.
fn is_bookkeeping(label: &str) -> bool {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)^(\w*id|source|lang\w*|split|url|model|\w+_at|time\w*|date|from|to|b?cc|sender|reply-to):$",
        )
    });
    LABEL.is_match(label)
}

/// Postal addresses, account numbers, relatives and dates, with their ranges in the original text.
fn by_wording(view: &View) -> Vec<Value> {
    static WORDINGS: LazyLock<[(&str, Regex); 4]> = LazyLock::new(|| {
        let word = r"\p{Lu}[\pL'-]+";
        let streets = "Street|St|Road|Rd|Lane|Ln|Avenue|Ave|Drive|Dr|Boulevard|Blvd|Court|Ct|Place|Pl|Square|Sq|Terrace|Crescent\
            |Close|Gardens|Grove|Highway|Parkway|Circle|Trail|Way|Row|Walk|Mews|Hill|Park";
        let room = r"(?:(?:Flat|Apt\.?|Apartment|Suite|Unit) [0-9A-Z]{1,5})";
        let number = "[0-9]{1,5}[A-Za-z]?";
        let street = [
            format!(
                r"(?:{room},? )?{number},? (?:(?:{word}|[NSEW]\.?|[0-9]+(?:st|nd|rd|th)) ){{1,4}}(?:{streets})(?-u:\b)(?:\.?,? {room})?"
            ),
            format!(
                r"{word} ?(?i:straße|strasse|str\.|weg|platz|gasse|allee|straat|laan|gatan|vej) {number}"
            ),
            format!(
                r"{number},? (?i:rue|avenue|boulevard|chemin|allée) (?:\p{{Ll}}{{1,3}}[ '])*{word}(?: {word})?"
            ),
            format!(
                r"(?:Calle|Avenida|Via|Viale|Piazza|Rua) (?:\p{{Ll}}{{1,5}} )*{word}(?: {word})?,? {number}"
            ),
        ];
        let code = "(?:[A-Z]{1,2}[0-9][0-9A-Z]? [0-9][A-Z]{2}|[0-9]{4,5}(?:-[0-9]{4})?)";
        let town = format!(r"(?:{code} )?{word}(?: {word}){{0,2}}");
        let places = format!(r"(?:\.?,\s*{town}|\r?\n{town},?(?: [A-Z]{{2}})? {code}|,? {code}){{0,4}}");
        let accounts = "account|acct|customer|client|member(?:ship)?|policy|passport|patient|employee|licen[cs]e|tax|ssn\
            |social security|national insurance|nhs|mrn|kundennummer";
        let link = r"(?: (?:number|no\.?|id|ref))?(?: is)?[ :#]+";
        [
            ("address", format!("((?:{}){places})", street.join("|"))),
            (
                "account",
                format!(
                    r"(?i:(?:{accounts}){link})([A-Z]{{0,4}}[ -]?[0-9](?:[0-9A-Z/-]| [0-9]){{3,}}[0-9A-Z])"
                ),
            ),
            ("name", format!(r"(?-u:\b)(?i:{RELATIVES})(?:'s name)?(?: is(?: called)?|[,:])? ({NAME})")),
            ("name", format!(r"({NAME})(?:,| is| \() ?(?:her|his|their|my) (?:{RELATIVES})")),
        ]
        .map(|(kind, wording)| (kind, pattern(&wording)))
    });
    let text = &*view.text;
    let worded = WORDINGS.iter().flat_map(|(kind, wording)| {
        wording.captures_iter(text).filter_map(move |found| Some((*kind, found.get(1)?.range())))
    });
    let all = worded.chain(dates::find(text).map(|(range, _)| ("date", range)));
    all.map(|(kind, range)| Value { range: view.origin(range.clone()), ..Value::new(text, range, kind) })
        .collect()
}

/// The ends of sentences. A line break inside one is followed by a small letter.
fn stops(text: &str) -> impl Iterator<Item = Range<usize>> {
    static STOP: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.!?;]+(?:\s+|$)|[。！？；]\s*|\s*\n\s*"));
    STOP.find_iter(text).map(|stop| stop.range()).filter(|stop| {
        let word = text[..stop.start].rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        let is_short = ["Mr", "Mrs", "Ms", "Dr", "St", "Prof", "tel", "Tel", "no"].contains(&word)
            || word.len() == 1 && word != "I";
        let goes_on =
            text[stop.end..].starts_with(char::is_lowercase) && text[stop.clone()].trim().is_empty();
        !(goes_on || (is_short && &text[stop.clone()] == ". "))
    })
}

fn sentence_start(text: &str, at: usize) -> usize {
    let from = text.floor_char_boundary(at.saturating_sub(MAX_STATEMENT_BYTES));
    // With the next character, which says whether a line break ends a sentence.
    let near = &text[from..text.ceil_char_boundary(at + 1)];
    stops(near).map(|stop| from + stop.end).take_while(|&end| end <= at).last().unwrap_or(from)
}

/// Without their final marks.
fn sentences(document: &Document) -> Vec<Range<usize>> {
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
    static FILLER: LazyLock<HashSet<&str>> = LazyLock::new(|| listed(include_str!("filler.txt")).collect());
    let text = plain(text).replace('’', "'");
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '\'').filter(|word| !FILLER.contains(word));
    words
        .map(|word| if word.starts_with(crate::card::words::joins) { 1 } else { word.chars().count() / 4 })
        .sum()
}

fn kind_of(statement: &str, before: &str) -> &'static str {
    static HEALTH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)diagnos|medica|prescri|allerg|suffers?|symptom|therap|treatment|surgery|pregnan|disease|disorder|syndrome",
            r"|cancer|diabet|asthma|depress|health|[a-z](itis|a?emia|osis)(?-u:\b)|[0-9] ?mg|(?-u:\b)has .* and takes ",
        ))
    });
    match guess_kind(statement) {
        kind @ ("name" | "address") => kind,
        _ if HEALTH.is_match(statement) || HEALTH.is_match(before.lines().last().unwrap_or_default()) => {
            "health"
        }
        _ => "note",
    }
}
