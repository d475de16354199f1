//! The form of a value: which parts tell, and what could stand in their place.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::matching::NormalizedText;
use super::record::Record;
use crate::Result;
use crate::engine::random::Random;

/// With fewer characters than this, a likeness is chance.
pub const IDENTIFYING: usize = 6;
/// Parts of addresses that say nothing of their owner.
const COMMON: [&str; 16] = [
    "http",
    "https",
    "www",
    "com",
    "org",
    "net",
    "edu",
    "gov",
    "co",
    "gmail",
    "googlemail",
    "yahoo",
    "hotmail",
    "outlook",
    "icloud",
    "aol",
];
/// With fewer values of a kind than this, what they share is chance.
const CROWD: usize = 5;

/// A value, and where its pieces lie. All values of one form have the same number of pieces.
#[derive(Clone)]
pub struct Value {
    pub text: String,
    pub pieces: Vec<Range<usize>>,
}

pub type Words = Arc<[String]>;

/// Gives lists whose words, run together, could stand in for a word. None if it is not made of words.
pub type SimilarWords<'a> = &'a dyn Fn(&str) -> Result<Option<Vec<Words>>>;

/// Whether the piece at these bytes tells.
type Identifies<'a> = &'a dyn Fn(&Range<usize>) -> bool;

/// What can replace a piece.
#[derive(Clone)]
enum Source {
    /// Punctuation stays.
    Itself,
    /// Random digits, the first of them from this list.
    Digits(Vec<char>),
    /// Random letters of the same case and script.
    Letters,
    /// One word from each list, run together.
    Words(Vec<Words>),
}

#[derive(Clone)]
pub struct Form {
    pub value: Value,
    sources: Vec<Source>,
    /// The pieces that can only be known, not guessed from the subject or from other values.
    pub identifying: Vec<bool>,
    /// The value from its first telling piece to its last.
    pub core: NormalizedText,
}

/// What the values of each kind have in common.
pub struct Peers {
    /// By kind: how many distinct values there are, and how many hold each piece.
    pieces: HashMap<String, (usize, HashMap<String, usize>)>,
    /// By shape, as in `000-000`: the values of that shape.
    shapes: HashMap<String, Vec<String>>,
}

impl Peers {
    pub fn of<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let (mut peers, mut seen) = (Self { pieces: HashMap::new(), shapes: HashMap::new() }, HashSet::new());
        for Record { kind, secret, .. } in records.filter(|record| seen.insert(&record.secret)) {
            let (count, holders) = peers.pieces.entry(kind.clone()).or_default();
            *count += 1;
            let own: HashSet<String> =
                pieces(secret).into_iter().map(|at| secret[at].to_lowercase()).collect();
            own.into_iter().for_each(|piece| *holders.entry(piece).or_default() += 1);
            peers.shapes.entry(shape(secret)).or_default().push(secret.clone());
        }
        peers
    }

    /// Whether most values of the kind hold this piece, as with an employer's domain.
    fn share(&self, kind: &str, piece: &str) -> bool {
        self.pieces.get(kind).is_some_and(|(count, holders)| {
            *count >= CROWD && 2 * holders.get(&piece.to_lowercase()).unwrap_or(&0) > *count
        })
    }

    /// The digits that values of this shape have at byte `at`, since numbering plans leave some unused.
    fn digits(&self, text: &str, at: usize) -> Option<Vec<char>> {
        let values = self.shapes.get(&shape(text)).filter(|values| values.len() >= CROWD)?;
        Some(values.iter().take(256).map(|value| char::from(value.as_bytes()[at])).collect())
    }
}

fn shape(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "0")
}

/// Runs of digits, of letters and of anything else. Those that have no natural breaks are cut short.
fn pieces(text: &str) -> Vec<Range<usize>> {
    let class = |c: char| match c {
        '0'..='9' => ('0', 4),
        _ if c.is_lowercase() || c.is_uppercase() => ('a', usize::MAX),
        _ if c.is_alphanumeric() => ('字', 2),
        _ => ('-', usize::MAX),
    };
    let (mut pieces, mut last, mut length) = (Vec::<Range<usize>>::new(), ' ', 0);
    for (at, c) in text.char_indices() {
        let (class, longest) = class(c);
        match pieces.last_mut() {
            Some(piece) if class == last && length < longest => piece.end = at + c.len_utf8(),
            _ => {
                pieces.push(at..at + c.len_utf8());
                (last, length) = (class, 0);
            }
        }
        length += 1;
    }
    pieces
}

impl Form {
    pub fn of_secret(record: &Record, peers: &Peers, similar: SimilarWords) -> Result<Self> {
        let Record { secret, kind, .. } = record;
        let subject = record.subject.as_deref().unwrap_or_default();
        let names: Vec<String> =
            pieces(subject).into_iter().map(|at| NormalizedText::of(&subject[at]).text()).collect();
        let common = |at: &Range<usize>| {
            let top_domain = kind == "email" && at.end == secret.len() && secret[..at.start].ends_with('.');
            let country = secret[..at.start].ends_with('+') && at.len() <= 3;
            let addressed =
                secret.contains(['@', '/', '.']) && COMMON.contains(&&*secret[at.clone()].to_lowercase());
            top_domain || country || addressed
        };
        let guessable = |at: &Range<usize>| {
            let piece = NormalizedText::of(&secret[at.clone()]).text();
            // The name itself, its initial, or it with an initial or the other name attached.
            let rest = names
                .iter()
                .filter(|name| name.len() > 1)
                .fold(piece.clone(), |rest, name| rest.replace(name, ""));
            let initial = rest.len() == 1 && names.iter().any(|name| name.starts_with(&rest));
            rest.is_empty() || initial || peers.share(kind, &secret[at.clone()])
        };
        // What can be guessed whole must still be suppressed, so then more of it tells.
        let choices: [Identifies; 3] = [&|at| !common(at) && !guessable(at), &|at| !common(at), &|_| true];
        let found = pieces(secret);
        let holds_any = |identifies: &Identifies| {
            found.iter().any(|at| secret[at.clone()].contains(char::is_alphanumeric) && identifies(at))
        };
        let identifies = choices.into_iter().find(holds_any).unwrap_or(&|_| true);
        Self::new(secret, identifies, |at| peers.digits(secret, at), similar)
    }

    pub fn of_name(name: &str, similar: SimilarWords) -> Result<Self> {
        Self::new(name, &|_| true, |_| None, similar)
    }

    fn new(
        text: &str,
        identifies: Identifies,
        first_digits: impl Fn(usize) -> Option<Vec<char>>,
        similar: SimilarWords,
    ) -> Result<Self> {
        let value = Value { text: text.to_owned(), pieces: pieces(text) };
        let (mut sources, mut identifying) = (Vec::new(), Vec::new());
        for at in &value.pieces {
            let piece = &text[at.clone()];
            let source = if piece.starts_with(|c: char| c.is_ascii_digit()) {
                let any = || (if piece.starts_with('0') { '0' } else { '1' }..='9').collect();
                Source::Digits(first_digits(at.start).filter(|_| at.len() > 1).unwrap_or_else(any))
            } else if piece.starts_with(char::is_alphanumeric) {
                similar(piece)?.map_or(Source::Letters, Source::Words)
            } else {
                Source::Itself
            };
            identifying.push(!matches!(source, Source::Itself) && identifies(at));
            sources.push(source);
        }
        let mut form = Self { value, sources, identifying, core: NormalizedText::default() };
        form.core = form.core_of(&form.value);
        Ok(form)
    }

    pub fn core_of(&self, value: &Value) -> NormalizedText {
        let mut identifying = value
            .pieces
            .iter()
            .zip(&self.identifying)
            .filter(|(_, identifies)| **identifies)
            .map(|(at, _)| at);
        let first = identifying.next().unwrap_or(&(0..0));
        NormalizedText::of(&value.text[first.start..identifying.next_back().unwrap_or(first).end])
    }

    /// Whether all that tells is digits.
    pub fn is_number(&self) -> bool {
        self.sources
            .iter()
            .zip(&self.identifying)
            .all(|(source, identifies)| !identifies || matches!(source, Source::Digits(_)))
    }

    /// Another value of this form, with the guessable pieces kept.
    pub fn lookalike(&self, random: &mut Random) -> Value {
        self.draw(random, |piece| self.identifying[piece])
    }

    /// Another value of this form, with every piece replaced.
    pub fn disguise(&self, random: &mut Random) -> Value {
        self.draw(random, |_| true)
    }

    fn draw(&self, random: &mut Random, replaced: impl Fn(usize) -> bool) -> Value {
        let mut value = Value { text: String::new(), pieces: Vec::new() };
        for (piece, (at, source)) in self.value.pieces.iter().zip(&self.sources).enumerate() {
            let (own, start) = (&self.value.text[at.clone()], value.text.len());
            let tries = if replaced(piece) { 8 } else { 0 };
            let other = (0..tries).map(|_| source.draw(own, random)).find(|other| other != own);
            value.text.push_str(other.as_deref().unwrap_or(own));
            value.pieces.push(start..value.text.len());
        }
        value
    }
}

impl Value {
    /// The first telling piece that a token covers any of.
    pub fn identifying_piece(&self, span: &Range<usize>, identifying: &[bool]) -> Option<usize> {
        let overlaps = |at: &Range<usize>| at.start < span.end && span.start < at.end;
        (0..self.pieces.len()).find(|&piece| identifying[piece] && overlaps(&self.pieces[piece]))
    }
}

impl Source {
    fn draw(&self, own: &str, random: &mut Random) -> String {
        match self {
            Self::Itself => own.to_owned(),
            Self::Digits(firsts) => {
                let first = firsts.choose(random).copied();
                first.into_iter().chain((1..own.len()).map(|_| random.random_range('0'..='9'))).collect()
            }
            Self::Letters => own.chars().map(|letter| neighbour(letter, random)).collect(),
            Self::Words(lists) => {
                lists.iter().filter_map(|words| words.choose(random)).map(String::as_str).collect()
            }
        }
    }
}

/// A letter of the same case from nearby in Unicode, and so of the same script.
fn neighbour(letter: char, random: &mut Random) -> char {
    let alike = |other: &char| {
        other.is_alphabetic()
            && (other.is_uppercase(), other.is_ascii()) == (letter.is_uppercase(), letter.is_ascii())
    };
    let block = u32::from(letter) & !0x7f;
    (0..64).filter_map(|_| char::from_u32(block + random.random_range(0..0x80))).find(alike).unwrap_or(letter)
}
