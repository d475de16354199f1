//! Words that could stand in for a given word: its nearest neighbours in the model's embedding.
//!
//! The neighbours of a first name in the embedding are first names, and those of a town are towns,
//! so no word list is needed, for any language.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use candle_core::Tensor;
use ldede_core::Result;
use ldede_model::matmul::Matmul;
use ldede_model::random::Random;
use ldede_model::text::Tokenizer;
use ldede_model::transformer::Model;
use rand::Rng;

use crate::attack::Words;

/// Words near a word that its lookalikes are drawn from. Fewer would point at the word itself.
const NEIGHBOURS: usize = 400;
/// A word with fewer neighbours than this gets no substitutes.
const FEWEST: usize = 8;
/// Embeddings are processed in chunks of this many words, to avoid a second copy of them all.
const AT_ONCE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LetterCase {
    Lower,
    Capitalised,
    Upper,
    Caseless,
}

impl LetterCase {
    fn of(word: &str) -> Option<Self> {
        let capitals = word.chars().filter(|c| c.is_uppercase()).count();
        match (capitals, word.contains(char::is_lowercase)) {
            (0, true) => Some(Self::Lower),
            (0, false) => Some(Self::Caseless),
            (_, false) => Some(Self::Upper),
            _ => word.starts_with(char::is_uppercase).then_some(Self::Capitalised),
        }
    }
}

pub struct Lexicon<'a> {
    model: &'a Model,
    tokenizer: &'a Tokenizer,
    /// The tokens that begin a word, the commonest first.
    words: Vec<(u32, String, LetterCase)>,
    /// The words' embeddings, centred and normalised: `[words, hidden_size]`, in chunks of `AT_ONCE`.
    directions: Vec<Tensor>,
    centre: Tensor,
    found: Mutex<HashMap<(u32, LetterCase), Words>>,
}

impl<'a> Lexicon<'a> {
    pub fn new(model: &'a Model, tokenizer: &'a Tokenizer) -> Result<Self> {
        let word = |(id, text, spaced): (u32, String, bool)| {
            let case = LetterCase::of(&text)?;
            (case == LetterCase::Caseless || spaced && text.len() >= 3).then_some((id, text, case))
        };
        let words: Vec<_> = tokenizer.tokens_of(char::is_alphabetic).into_iter().filter_map(word).collect();
        // Token 0 keeps the tensor from being empty when there are no words.
        let ids: Vec<u32> = words.iter().map(|word| word.0).chain([0]).collect();
        let mut directions =
            ids.chunks(AT_ONCE).map(|ids| model.embedded(ids)).collect::<Result<Vec<_>>>()?;
        let share = |rows: &Tensor| {
            Tensor::full(1.0 / ids.len() as f32, (1, rows.dim(0)?), model.device())?.contiguous()?.mm(rows)
        };
        let centre =
            Tensor::cat(&directions.iter().map(share).collect::<Result<Vec<_>, _>>()?, 0)?.sum_keepdim(0)?;
        for rows in &mut directions {
            let centred = rows.broadcast_sub(&centre)?;
            *rows = centred.broadcast_div(&(centred.sqr()?.sum_keepdim(1)?.sqrt()? + 1e-12)?)?;
        }
        Ok(Self { model, tokenizer, words, directions, centre, found: Mutex::default() })
    }

    pub fn bytes(&self) -> u64 {
        self.directions.iter().map(|rows| 4 * rows.elem_count() as u64).sum()
    }

    /// Capitalised words, the commonest first: what a text can begin with.
    pub fn openers(&self) -> impl Iterator<Item = &str> {
        self.words.iter().filter(|word| word.2 == LetterCase::Capitalised).map(|word| word.1.as_str())
    }

    /// The text of a random token. Tokens with punctuation are heavily oversampled.
    pub fn any_token(&self, random: &mut Random) -> Result<String> {
        let mut text = String::new();
        for _ in 0..if random.random() { 1 } else { 32 } {
            text = self
                .tokenizer
                .decode(&[random.random_range(0..self.model.architecture.vocabulary as u32)])?;
            if text.contains(|c: char| c.is_ascii_punctuation()) {
                break;
            }
        }
        Ok(text.replace(char::REPLACEMENT_CHARACTER, ""))
    }

    /// Lists whose words, run together, could stand in for `word`. None if it is not made of words.
    pub fn like(&self, word: &str) -> Result<Option<Vec<Words>>> {
        let Some(case) = LetterCase::of(word) else { return Ok(None) };
        let space = if case == LetterCase::Caseless { "" } else { " " };
        let mut tokens = self.tokenizer.split(&format!("{space}{word}"))?;
        if word.len() < 3 || 2 * tokens.len() > word.len() {
            return Ok(None);
        }
        // A name is one word however it is spelt, while lower case may be several run together.
        tokens.retain(|(_, span)| span.len() >= 3 || span.start == 0);
        tokens.truncate(if case == LetterCase::Lower { word.len().div_ceil(5) } else { 1 });
        let mut lists = Vec::new();
        for (token, span) in tokens {
            let part = word.get(span.start.saturating_sub(space.len())..span.end.saturating_sub(space.len()));
            let part = part.unwrap_or(word);
            let alone = self.tokenizer.split(&format!("{space}{part}"))?;
            lists.push(self.neighbours(alone.first().map_or(token, |first| first.0), part, case)?);
        }
        Ok(Some(lists).filter(|lists| !lists.is_empty() && lists.iter().all(|list| list.len() >= FEWEST)))
    }

    fn neighbours(&self, token: u32, text: &str, case: LetterCase) -> Result<Words> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = found.get(&(token, case)) {
            return Ok(known.clone());
        }
        let own = (self.model.embedded(&[token])? - &self.centre)?;
        let products = self.directions.iter().map(|rows| own.mm(&rows.t()?)?.squeeze(0)?.to_vec1::<f32>());
        let closeness = products.collect::<Result<Vec<_>, _>>()?.concat();
        let mut near: Vec<usize> = (0..self.words.len()).filter(|&at| self.words[at].2 == case).collect();
        if near.len() > 2 * NEIGHBOURS {
            near.select_nth_unstable_by(2 * NEIGHBOURS, |&a, &b| {
                closeness[b].total_cmp(&closeness[a]).then(a.cmp(&b))
            });
            near.truncate(2 * NEIGHBOURS);
        }
        // Drop spelling variants of the word, which would be near misses.
        near.retain(|&at| strsim::normalized_levenshtein(&self.words[at].1, text) < 0.5);
        // Values are mostly made of common words, and tokenizers number those first.
        near.sort_unstable();
        let words: Words = near.iter().take(NEIGHBOURS).map(|&at| self.words[at].1.clone()).collect();
        found.insert((token, case), words.clone());
        Ok(words)
    }
}
