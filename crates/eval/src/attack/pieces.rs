//! A value as runs of digits, letters and punctuation, and which of those identify its owner.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use ldede_core::personal::Personal;

use super::matching::NormalizedText;
use super::record::Record;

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
/// The most other values that a lookalike's pieces are drawn from.
const MOST_PEERS: usize = 256;
/// The longest word that is treated as a function word: "has", "and", "of".
const FUNCTION_WORD: usize = 3;

/// A value, and where its pieces lie. A secret and its lookalikes have the same number of pieces.
#[derive(Clone)]
pub struct Value {
    pub text: Personal<String>,
    pub pieces: Vec<Range<usize>>,
}

impl Value {
    pub fn of(text: &Personal<String>) -> Self {
        Self { text: text.clone(), pieces: pieces(text.reveal()) }
    }

    pub fn piece(&self, index: usize) -> &str {
        &self.text.reveal()[self.pieces[index].clone()]
    }

    /// Whether it is a phrase, such as a postal address or a statement, and not one token or a name.
    pub fn is_phrase(&self) -> bool {
        self.text.reveal().split_whitespace().filter(|word| word.contains(char::is_alphabetic)).count() >= 3
    }

    /// For each piece: whether `text` has it as a word or number of its own, in any case. What all addresses have does
    /// not count.
    pub fn pieces_in(&self, text: &str) -> Vec<bool> {
        let words: HashSet<String> = pieces(text).into_iter().map(|at| text[at].to_lowercase()).collect();
        let is_in = |piece: String| {
            piece.len() > 1
                && piece.starts_with(char::is_alphanumeric)
                && !COMMON.contains(&&*piece)
                && words.contains(&piece)
        };
        (0..self.pieces.len()).map(|at| is_in(self.piece(at).to_lowercase())).collect()
    }

    /// `text` with each of this value's pieces replaced by the `other`'s, in the case that `text` has it in.
    pub fn swapped_in(&self, text: &str, other: &Self) -> String {
        let swap = |word: &str| {
            let differs = |&at: &usize| self.piece(at) != other.piece(at);
            let Some(at) = (0..self.pieces.len())
                .filter(differs)
                .find(|&at| self.piece(at).to_lowercase() == word.to_lowercase())
            else {
                return word.to_owned();
            };
            let mut letters = other.piece(at).chars();
            match word.chars().filter(|c| c.is_uppercase()).count() {
                _ if word == self.piece(at) => letters.collect(),
                0 => other.piece(at).to_lowercase(),
                1 => letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect(),
                _ => other.piece(at).to_uppercase(),
            }
        };
        pieces(text).into_iter().map(|at| swap(&text[at])).collect()
    }

    /// For each token, given as the bytes that it covers, the first identifying piece that it spells any of.
    pub fn label(&self, spans: &[Range<usize>], identifying: &[bool]) -> Vec<Option<usize>> {
        let piece = |span: &Range<usize>| {
            let overlaps = |at: &Range<usize>| at.start < span.end && span.start < at.end;
            (0..self.pieces.len()).find(|&piece| identifying[piece] && overlaps(&self.pieces[piece]))
        };
        spans.iter().map(piece).collect()
    }
}

/// What the values of each kind have in common.
#[derive(Default)]
pub struct Peers {
    kinds: HashMap<String, Kind>,
    /// By shape, as in `000-000`: the values of that shape.
    shapes: HashMap<String, Vec<Personal<String>>>,
}

#[derive(Default)]
struct Kind {
    values: Vec<Value>,
    /// How many of the values hold each piece, in lower case.
    holders: HashMap<String, usize>,
}

impl Peers {
    pub fn of<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let mut peers = Self::default();
        let mut seen = HashSet::new();
        for Record { kind, secret, .. } in records.filter(|record| seen.insert(&record.secret)) {
            let kind = peers.kinds.entry(kind.clone()).or_default();
            let value = Value::of(secret);
            let own: HashSet<String> =
                (0..value.pieces.len()).map(|at| value.piece(at).to_lowercase()).collect();
            own.into_iter().for_each(|piece| *kind.holders.entry(piece).or_default() += 1);
            kind.values.push(value);
            peers.shapes.entry(shape(secret.reveal())).or_default().push(secret.clone());
        }
        peers
    }

    /// How many values of the kind hold this piece, and how many there are. None if they are too few to tell by.
    pub fn holders(&self, kind: &str, piece: &str) -> Option<(usize, usize)> {
        let kind = self.kinds.get(kind).filter(|kind| kind.values.len() >= CROWD)?;
        Some((kind.holders.get(&piece.to_lowercase()).copied().unwrap_or(0), kind.values.len()))
    }

    /// Whether most values of the kind hold this piece, as with an employer's domain.
    fn share(&self, kind: &str, piece: &str) -> bool {
        self.holders(kind, piece).is_some_and(|(holders, all)| 2 * holders > all)
    }

    /// The digits that values of this shape have at byte `at`, since numbering plans leave some unused.
    pub fn digits(&self, text: &str, at: usize) -> Option<Vec<char>> {
        let values = self.shapes.get(&shape(text)).filter(|values| values.len() >= CROWD)?;
        Some(values.iter().take(MOST_PEERS).map(|value| char::from(value.reveal().as_bytes()[at])).collect())
    }

    /// The words that stand at piece `index` in phrases of the same wording, such as other people's conditions.
    pub fn words_in_place(
        &self,
        kind: &str,
        value: &Value,
        identifying: &[bool],
        index: usize,
    ) -> Option<Vec<String>> {
        let wording: Vec<usize> = (0..value.pieces.len()).filter(|&at| !identifying[at]).collect();
        if !value.is_phrase() || !wording.iter().any(|&at| value.piece(at).contains(char::is_alphabetic)) {
            return None;
        }
        let alike = |other: &&Value| {
            other.pieces.len() == value.pieces.len()
                && wording.iter().all(|&at| other.piece(at) == value.piece(at))
        };
        let others = self.kinds.get(kind)?.values.iter().filter(alike).take(MOST_PEERS);
        let mut words: Vec<String> = others.map(|other| other.piece(index).to_owned()).collect();
        words.sort_unstable();
        words.dedup();
        Some(words).filter(|words| words.len() >= CROWD)
    }

    /// The pieces that are [`Self::unguessable`]. A fully guessable value may still be memorised, so if there are none
    /// it falls back to the uncommon pieces, and then to all but the punctuation.
    pub fn identifying(&self, record: &Record, value: &Value) -> Vec<bool> {
        let [unguessable, uncommon, all] = self.telling(record, value);
        [unguessable, uncommon].into_iter().find(|flags| flags.contains(&true)).unwrap_or(all)
    }

    /// For each piece of the record's `value`: whether it can only be known, and not guessed from the subject
    /// or from other values.
    pub fn unguessable(&self, record: &Record, value: &Value) -> Vec<bool> {
        let [unguessable, ..] = self.telling(record, value);
        unguessable
    }

    /// The pieces that cannot be guessed, those that are not common to all values, and all but the punctuation.
    fn telling(&self, record: &Record, value: &Value) -> [Vec<bool>; 3] {
        let (secret, kind) = (value.text.reveal(), &record.kind);
        let subject = record.name().unwrap_or_default();
        let names: Vec<String> =
            pieces(subject).into_iter().map(|at| NormalizedText::of(&subject[at]).text()).collect();
        let is_phrase = value.is_phrase();
        let common = |at: &Range<usize>| {
            let piece = &secret[at.clone()];
            let top_domain = kind == "email" && at.end == secret.len() && secret[..at.start].ends_with('.');
            let country = secret[..at.start].ends_with('+') && at.len() <= 3;
            let addressed = secret.contains(['@', '/', '.']) && COMMON.contains(&&*piece.to_lowercase());
            let grammar = is_phrase && at.len() <= FUNCTION_WORD && piece.chars().all(char::is_lowercase);
            top_domain || country || addressed || grammar
        };
        let guessable = |at: &Range<usize>| {
            let piece = NormalizedText::of(&secret[at.clone()]).text();
            // The name itself, its initial, or it with an initial or the other name attached.
            let rest =
                names.iter().filter(|name| name.len() > 1).fold(piece, |rest, name| rest.replace(name, ""));
            let initial = rest.len() == 1 && names.iter().any(|name| name.starts_with(&rest));
            rest.is_empty() || initial || self.share(kind, &secret[at.clone()])
        };
        let flags = |identifies: &dyn Fn(&Range<usize>) -> bool| -> Vec<bool> {
            let has_content = |at: &Range<usize>| secret[at.clone()].starts_with(char::is_alphanumeric);
            value.pieces.iter().map(|at| has_content(at) && identifies(at)).collect()
        };
        [flags(&|at| !common(at) && !guessable(at)), flags(&|at| !common(at)), flags(&|_| true)]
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
