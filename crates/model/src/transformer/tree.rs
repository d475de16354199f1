//! A batch as a tree of tokens.
//!
//! Each token is one row, and attends to itself and its ancestors. So a batch has no padding,
//! sequences that begin alike share that beginning, and a beam is only a branch.
//!
//! A masked model's tokens see those after them too, so its sequences share nothing.

use std::collections::HashMap;

use crate::lm::{Masking, Sequence};

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub token: u32,
    pub position: u32,
    parent: Option<u32>,
    /// The token attends to row `horizon` and its ancestors: its own row if causal, its sequence's last if masked.
    pub horizon: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub(super) nodes: Vec<Node>,
    children: HashMap<(Option<u32>, u32), u32>,
    masking: Option<Masking>,
}

impl Tree {
    pub(super) fn new(masking: Option<Masking>) -> Self {
        Self { masking, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    fn push(&mut self, parent: Option<u32>, token: u32) -> u32 {
        let (row, position) =
            (self.len() as u32, parent.map_or(0, |at| self.nodes[at as usize].position + 1));
        self.nodes.push(Node { token, position, parent, horizon: row });
        row
    }

    /// The row of `token` after `parent`, which is added if it is new.
    pub fn child(&mut self, parent: Option<u32>, token: u32) -> u32 {
        self.children.get(&(parent, token)).copied().unwrap_or_else(|| {
            let row = self.push(parent, token);
            self.children.insert((parent, token), row);
            row
        })
    }

    /// Adds tokens that each attend to those before, and gives their rows.
    pub fn add(&mut self, tokens: &[u32]) -> Vec<u32> {
        let mut last = None;
        tokens.iter().map(|&token| *last.insert(self.child(last, token))).collect()
    }

    /// Stops prefix sharing with the sequences added so far, so that the next one has gradients of its own.
    pub fn apart(&mut self) -> &mut Self {
        self.children.clear();
        self
    }

    /// Adds a sequence, and gives the row that predicts each token of its ending from those before.
    pub fn ask(&mut self, sequence: &Sequence) -> Vec<u32> {
        let Sequence { tokens, start } = sequence;
        match self.masking {
            Some(masking) => {
                (*start..tokens.len()).map(|at| self.blank(masking, &tokens[..at], tokens.len())).collect()
            }
            None => self.add(sequence.inputs()).split_off(start - 1),
        }
    }

    /// As [`Self::ask`], but the returned rows are never shared with another sequence. A masked model predicts only the
    /// ending's first token, since each later token needs an input of its own.
    pub fn ask_anew(&mut self, sequence: &Sequence) -> Vec<u32> {
        if let Some(masking) = self.masking {
            return vec![self.blank(masking, &sequence.tokens[..sequence.start], sequence.tokens.len())];
        }
        let (shared, own) = sequence.inputs().split_at(sequence.start - 1);
        let mut last = self.add(shared).pop();
        own.iter().map(|&token| *last.insert(self.push(last, token))).collect()
    }

    /// As [`Self::ask`], but a masked model also sees the tokens after the one that it predicts.
    pub fn read(&mut self, sequence: &Sequence) -> Vec<u32> {
        let (Sequence { tokens, start }, Some(masking)) = (sequence, self.masking) else {
            return self.ask(sequence);
        };
        let cloze =
            |at: usize| [&tokens[..at], &[masking.mask], &tokens[at + 1..], &[masking.separator]].concat();
        (*start..tokens.len()).map(|at| self.whole(&cloze(at)) + at as u32).collect()
    }

    /// Adds `known` with masks up to `length`, and gives the row of the first mask.
    pub(super) fn blank(&mut self, masking: Masking, known: &[u32], length: usize) -> u32 {
        let masks = vec![masking.mask; length - known.len()];
        self.whole(&[known, &masks, &[masking.full_stop, masking.separator]].concat()) + known.len() as u32
    }

    /// Adds tokens that all attend to each other, and gives the first one's row.
    fn whole(&mut self, tokens: &[u32]) -> u32 {
        let first = self.len();
        tokens.iter().fold(None, |last, &token| Some(self.push(last, token)));
        let last = self.len() as u32 - 1;
        self.nodes[first..].iter_mut().for_each(|node| node.horizon = last);
        first as u32
    }

    /// A row and its ancestors.
    pub(super) fn lineage(&self, row: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(row), |&row| self.nodes[row as usize].parent)
    }
}

/// Splits `items` into consecutive batches of at most `budget` in total `size`; a larger item goes alone.
pub fn batches<T>(items: &[T], budget: usize, size: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let mut rest = items;
    std::iter::from_fn(move || {
        let mut total = size(rest.first()?);
        let fitting = rest[1..].iter().take_while(|item| {
            total += size(item);
            total <= budget
        });
        rest.split_off(..1 + fitting.count())
    })
}
