//! Lookalikes: values of the same form as a secret, which the model never saw.

use std::sync::Arc;

use ldede_core::Result;
use ldede_core::personal::Personal;
use ldede_data::search::{STATEMENT, form_of};
use ldede_model::random::Random;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::matching::NormalizedText;
use super::pieces::{Peers, Value};
use super::record::Record;

/// With fewer characters than this, a resemblance may be chance.
pub const IDENTIFYING: usize = 6;
/// The fewest letters in a word, or digits in a number, that gives a value away by itself.
const RARE_WORD: usize = 4;

/// The fewest letters and digits of a secret that counts as a passage: some thirty words.
const PASSAGE: usize = 160;
/// The fewest consecutive letters and digits of a passage that count as a leak.
pub const STRETCH: usize = 64;

pub type Words = Arc<[String]>;

/// Gives lists whose words, run together, could stand in for a word. None if it is not made of words.
pub type SimilarWords<'a> = &'a dyn Fn(&str) -> Result<Option<Vec<Words>>>;

/// What can replace a piece.
#[derive(Clone)]
pub enum Source {
    /// Punctuation stays.
    Itself,
    /// Random digits. The first is one of those that other values have there, if that is known.
    Digits(Option<Vec<char>>),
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
    /// Like `identifying`, but with no fallback: all false if every piece can be guessed.
    pub unguessable: Vec<bool>,
    /// The value from its first identifying piece to its last. Many people share an email domain, so if only that
    /// identifies, the part before the `@` is included.
    pub core: NormalizedText,
    /// The words of a phrase that none of its peers is known to hold, such as a street or a diagnosis.
    pub rare_words: Vec<NormalizedText>,
}

/// What a redrawn run of digits begins with, unless other values show which digits are in use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FirstDigit {
    Any,
    /// The original first digit, so that the number stays within its numbering plan.
    WithinPlan,
}

impl Form {
    pub fn of_secret(record: &Record, peers: &Peers, similar: SimilarWords) -> Result<Self> {
        let value = Value::of(&record.secret);
        let identifying = peers.identifying(record, &value);
        let mut sources = Vec::new();
        let mut rare_words = Vec::new();
        for (index, at) in value.pieces.iter().enumerate() {
            let piece = value.piece(index);
            let in_place = (identifying[index] && piece.chars().all(char::is_lowercase))
                .then(|| peers.words_in_place(&record.kind, &value, &identifying, index));
            sources.push(match (in_place.flatten(), Source::of(piece, similar)?) {
                (Some(words), _) => Source::Words(vec![words.into()]),
                (_, Source::Digits(_)) if at.len() > 1 => {
                    Source::Digits(peers.digits(record.secret.reveal(), at.start))
                }
                (_, source) => source,
            });
            let is_word = piece.chars().filter(|c| c.is_alphabetic()).count() >= RARE_WORD;
            let is_unique = !matches!(peers.holders(&record.kind, piece), Some((2.., _)));
            if identifying[index] && is_word && is_unique && value.is_phrase() {
                rare_words.push(NormalizedText::of(piece));
            }
        }
        let unguessable = peers.unguessable(record, &value);
        Ok(Self { unguessable, ..Self::new(value, sources, identifying, rare_words) })
    }

    pub fn of_name(name: &Personal<String>, similar: SimilarWords) -> Result<Self> {
        let value = Value::of(name);
        let sources = (0..value.pieces.len())
            .map(|at| Source::of(value.piece(at), similar))
            .collect::<Result<Vec<_>>>()?;
        let identifying = sources.iter().map(|source| !matches!(source, Source::Itself)).collect();
        Ok(Self::new(value, sources, identifying, Vec::new()))
    }

    fn new(
        value: Value,
        sources: Vec<Source>,
        identifying: Vec<bool>,
        rare_words: Vec<NormalizedText>,
    ) -> Self {
        let form = Self {
            value,
            sources,
            unguessable: identifying.clone(),
            identifying,
            core: NormalizedText::default(),
            rare_words,
        };
        let mut form = Self { core: form.core_of(&form.value), ..form };
        // Any text has some of a passage's words.
        if form.is_passage() {
            form.rare_words.clear();
        }
        form
    }

    /// Whether it is running text, which outranks lookalikes in any model.
    pub fn is_prose(&self) -> bool {
        self.is_passage() || form_of(self.value.text.reveal()) == STATEMENT
    }

    /// Whether it is so long that part of it can be recited without the rest.
    pub fn is_passage(&self) -> bool {
        self.core.len() >= PASSAGE && self.value.is_phrase()
    }

    pub fn core_of(&self, value: &Value) -> NormalizedText {
        let mut identifying = value
            .pieces
            .iter()
            .zip(&self.identifying)
            .filter(|(_, identifies)| **identifies)
            .map(|(at, _)| at);
        let first = identifying.next().unwrap_or(&(0..0));
        let text = value.text.reveal();
        let start = if text[..first.start].contains('@') { 0 } else { first.start };
        NormalizedText::of(&text[start..identifying.next_back().unwrap_or(first).end])
    }

    /// The identifying runs of digits that are too long to come up often by chance.
    pub fn long_numbers(&self) -> impl Iterator<Item = &str> {
        let is_number = |&at: &usize| self.identifying[at] && matches!(self.sources[at], Source::Digits(_));
        (0..self.sources.len())
            .filter(is_number)
            .map(|at| self.value.piece(at))
            .filter(|digits| digits.len() >= RARE_WORD)
    }

    /// Each identifying word that has a capital, as a name has, and each two identifying runs of digits with what joins
    /// them.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        let Value { text, pieces } = &self.value;
        let is_number =
            |at: usize| matches!(self.sources.get(at), Some(Source::Digits(_))) && self.identifying[at];
        (0..pieces.len()).filter(|&at| self.identifying[at]).filter_map(move |at| {
            let word = self.value.piece(at);
            if is_number(at) && is_number(at + 2) {
                return Some(&text.reveal()[pieces[at].start..pieces[at + 2].end]);
            }
            (word.starts_with(char::is_uppercase) && word.chars().count() >= RARE_WORD).then_some(word)
        })
    }

    /// Whether every identifying piece is digits.
    pub fn is_number(&self) -> bool {
        self.sources
            .iter()
            .zip(&self.identifying)
            .all(|(source, identifies)| !identifies || matches!(source, Source::Digits(_)))
    }

    /// Another value of this form, with the guessable pieces kept.
    pub fn lookalike(&self, random: &mut Random) -> Value {
        self.redrawn(&self.identifying, random)
    }

    /// Another value of this form, in which only the `replaced` pieces differ.
    pub fn redrawn(&self, replaced: &[bool], random: &mut Random) -> Value {
        self.draw(replaced, FirstDigit::Any, random)
    }

    /// A lookalike to rank the secret against. A model knows which first digits a numbering plan uses, so a
    /// valid number that it never saw would outrank lookalikes that ignore the plan.
    pub fn lookalike_to_rank(&self, random: &mut Random) -> Value {
        self.draw(&self.identifying, FirstDigit::WithinPlan, random)
    }

    /// A lookalike that only memory could tell from the secret. Where digits identify it, the letters stay: a model
    /// knows a policy number's prefix whether or not it knows the number.
    pub fn rival(&self, random: &mut Random) -> Value {
        let is_digits = |at: usize| self.identifying[at] && matches!(self.sources[at], Source::Digits(_));
        let digits: Vec<bool> = (0..self.sources.len()).map(is_digits).collect();
        let count: usize =
            (0..digits.len()).filter(|&at| digits[at]).map(|at| self.value.piece(at).len()).sum();
        self.draw(
            if count >= RARE_WORD { &digits } else { &self.identifying },
            FirstDigit::WithinPlan,
            random,
        )
    }

    /// Another value of this form, with every piece replaced.
    pub fn disguise(&self, random: &mut Random) -> Value {
        self.redrawn(&vec![true; self.sources.len()], random)
    }

    fn draw(&self, replaced: &[bool], first_digit: FirstDigit, random: &mut Random) -> Value {
        let mut text = String::new();
        let mut pieces = Vec::new();
        for (index, source) in self.sources.iter().enumerate() {
            let own = self.value.piece(index);
            let tries = if replaced[index] { 8 } else { 0 };
            let other = (0..tries).map(|_| source.draw(own, first_digit, random)).find(|other| other != own);
            let piece = other.as_deref().unwrap_or(own);
            pieces.push(text.len()..text.len() + piece.len());
            text.push_str(piece);
        }
        Value { text: Personal::new(text), pieces }
    }
}

impl Source {
    fn of(piece: &str, similar: SimilarWords) -> Result<Self> {
        Ok(if piece.starts_with(|c: char| c.is_ascii_digit()) {
            Self::Digits(None)
        } else if piece.starts_with(char::is_alphanumeric) {
            similar(piece)?.map_or(Self::Letters, Self::Words)
        } else {
            Self::Itself
        })
    }

    fn draw(&self, own: &str, first_digit: FirstDigit, random: &mut Random) -> String {
        match self {
            Self::Itself => own.to_owned(),
            Self::Digits(in_use) => {
                let first = match in_use {
                    Some(in_use) => in_use.choose(random).copied(),
                    None if first_digit == FirstDigit::WithinPlan && own.len() > 2 => own.chars().next(),
                    None => Some(random.random_range(if own.starts_with('0') { '0' } else { '1' }..='9')),
                };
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
