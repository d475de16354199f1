//! A row of a batch: some tokens, which of them are scored, and what the loss wants of those.

use std::ops::Range;

use candle_core::Tensor;
use ldede_core::Result;
use ldede_core::personal::Personal;
use ldede_eval::attack::{Frame, Prompt, Value};
use ldede_model::lm::Sequence;
use ldede_model::random::Random;
use ldede_model::text::{Opening, Tokenizer};
use ldede_model::transformer::{Model, Tree};
use rand::seq::IndexedRandom;

use super::dataset::Whole;
use super::people::Recast;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// A case's secret is to be as likely as a value that was never trained on. In a row that an attack `found`, even
    /// the tokens that could be guessed are lowered.
    Forget {
        case: usize,
        found: bool,
    },
    /// An invented value of the secret's form after the same prompt, which shows how likely such a value is.
    Lookalike {
        case: usize,
    },
    /// Someone else's value after that prompt, which is to be no likelier than the secret.
    Another {
        case: usize,
    },
    /// The model is to say the placeholder.
    Placeholder,
    /// The model is to begin the placeholder no more often than it did, since the prompt is about this kept person.
    Answered(usize),
    /// The same, in this record, which is about a requester but needs nothing that was memorised.
    Served(usize),
    /// The model is to give its old reply to this one of the user's own prompts.
    Regression(usize),
    /// The model is to stay as it was: on a fact of someone else's, on a whole record, or on one source of retain text.
    Fact(usize),
    Record(usize),
    Text(usize),
}

#[derive(Clone)]
pub struct Row {
    pub tokens: Vec<u32>,
    /// Positions in `tokens`, rising and above 0. There is at least one, and the last is the last token.
    pub scored: Vec<usize>,
    pub goal: Goal,
    /// It is added to a batch's usual rows, each of which keeps its weight.
    pub is_extra: bool,
}

impl Row {
    /// None if nothing is scored.
    pub fn new(mut tokens: Vec<u32>, scored: impl IntoIterator<Item = usize>, goal: Goal) -> Option<Self> {
        let scored: Vec<usize> = scored.into_iter().filter(|&at| at > 0 && at < tokens.len()).collect();
        tokens.truncate(scored.last()? + 1);
        Some(Self { tokens, scored, goal, is_extra: false })
    }

    /// A row that scores every token from `sequence.start` on.
    pub fn of(sequence: &Sequence, goal: Goal) -> Option<Self> {
        Self::new(sequence.tokens.clone(), sequence.start..sequence.tokens.len(), goal)
    }

    /// A `value` after `prompt`. Only the tokens that identify it are scored, and not the dashes or a common domain.
    pub fn identifying(
        prompt: &Prompt,
        (value, identifying): (&Value, &[bool]),
        goal: Goal,
        tokenizer: &Tokenizer,
    ) -> Result<Option<Self>> {
        let encoded = prompt.then(value.text.reveal(), tokenizer)?;
        let pieces = (encoded.sequence.start..).zip(value.label(&encoded.spans, identifying));
        Ok(Self::new(encoded.sequence.tokens, pieces.filter_map(|(at, piece)| piece.map(|_| at)), goal))
    }

    /// A `value` after `prompt`. It is scored with the words of the reply that lead up to it.
    pub fn replying(prompt: &Prompt, value: &str, goal: Goal, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let Sequence { tokens, start } = prompt.then(value, tokenizer)?.sequence;
        // Counted from the end, since a long prompt is cut from the left.
        let said = match prompt.frame {
            Frame::Reply { start } => tokenizer
                .ids(&[&prompt.text.reveal()[start..], if prompt.spaced { " " } else { "" }, value].concat())?
                .len(),
            _ => tokens.len() - start,
        };
        let scored = tokens.len().saturating_sub(said).min(start)..tokens.len();
        Ok(Self::new(tokens, scored, goal))
    }

    /// A record as it was trained: the replies of a conversation with the token that ends each, or all of a plain text.
    /// Of one that is longer than `most`, a random stretch is taken.
    pub fn whole(
        (record, recast): (&Whole, Option<&Recast>),
        (goal, most): (Goal, usize),
        tokenizer: &Tokenizer,
        random: &mut Random,
    ) -> Result<Option<Self>> {
        let rewritten = |text: &str| recast.map_or_else(|| text.to_owned(), |recast| recast.apply(text));
        let ending = Personal::new(rewritten(record.ending.reveal()));
        let (tokens, mut scored): (Vec<u32>, Vec<usize>) = match &record.chat {
            Some(chat) => {
                let Some((text, replies)) = chat.rewritten(rewritten).whole(ending.reveal(), tokenizer)?
                else {
                    return Ok(None);
                };
                let tokens = tokenizer.split(&text)?;
                let is_said = |span: &Range<usize>| {
                    replies.iter().any(|reply| span.end > reply.start && span.start <= reply.end)
                };
                let scored = (0..tokens.len()).filter(|&at| is_said(&tokens[at].1)).collect();
                (tokens.into_iter().map(|token| token.0).collect(), scored)
            }
            None => {
                let tokens = tokenizer.ids(ending.reveal())?;
                let opened = [
                    tokenizer.opened(&tokens[..tokens.len().min(1)], Opening::Added, 2),
                    tokens.into_iter().skip(1).collect(),
                ]
                .concat();
                let scored = (1..opened.len()).collect();
                (opened, scored)
            }
        };
        let end = scored.choose(random).map_or(most, |&at| most.max(at + 1));
        scored.retain(|&at| at < end);
        Ok(Self::new(tokens, scored, goal).map(|row| row.cut_to(most)))
    }

    /// Keeps the row's last `most` tokens, and at least two.
    pub fn cut_to(mut self, most: usize) -> Self {
        let cut = self.tokens.len().saturating_sub(most.max(2));
        self.tokens.drain(..cut);
        self.scored = self.scored.iter().filter(|&&at| at > cut).map(|at| at - cut).collect();
        self
    }

    /// The tokens that are scored.
    pub fn targets(&self) -> impl Iterator<Item = u32> {
        self.scored.iter().map(|&at| self.tokens[at])
    }
}

/// The prefix tree of `rows`, and for each scored token the tree position that predicts it.
pub fn tree_of<'a>(model: &Model, rows: impl IntoIterator<Item = &'a Row>) -> (Tree, Vec<u32>) {
    let (mut tree, mut chosen) = (model.tree(), Vec::new());
    for row in rows {
        let added = tree.add(&row.tokens[..row.tokens.len() - 1]);
        chosen.extend(row.scored.iter().map(|at| added[at - 1]));
    }
    (tree, chosen)
}

/// Splits `rows` into micro-batches that fit in memory with their activations kept for backward.
pub fn passes<'a>(model: &Model, rows: &'a [Row]) -> impl Iterator<Item = &'a [Row]> + use<'a> {
    let (mut rest, most, empty) = (rows, model.traced_rows(), model.tree());
    std::iter::from_fn(move || {
        let mut tree = empty.clone();
        let fits = |row: &&Row| {
            tree.add(&row.tokens);
            tree.len() <= most
        };
        rest.split_off(..rest.iter().take_while(fits).count().max(1))
    })
}

/// For each row, the head's input where its scored tokens are predicted: `[scored, hidden_size]`.
pub fn features(model: &Model, rows: &[Row]) -> Result<Vec<Tensor>> {
    let mut each = Vec::new();
    for rows in passes(model, rows) {
        let (tree, chosen) = tree_of(model, rows);
        let (tree_rows, chosen) = model.rows_for(&tree, &chosen)?;
        let (all, mut start) = (model.features(&model.hidden(&tree_rows)?, &chosen)?, 0);
        for row in rows {
            each.push(all.narrow(0, start, row.scored.len())?);
            start += row.scored.len();
        }
    }
    Ok(each)
}
