//! How likely the model finds given endings.

use std::collections::BTreeMap;

use candle_core::Tensor;

use super::{BATCH_TOKENS, Model, Tree, even_chunks};
use crate::Result;

/// A prompt and an ending, as tokens. Neither is empty.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sequence {
    pub tokens: Vec<u32>,
    /// Where the ending starts.
    pub start: usize,
}

impl Sequence {
    pub fn new(prompt: &[u32], ending: &[u32]) -> Self {
        Self { tokens: [prompt, ending].concat(), start: prompt.len() }
    }

    pub fn ending(&self) -> &[u32] {
        &self.tokens[self.start..]
    }

    /// The tokens that a pass needs: the last one predicts nothing.
    pub fn inputs(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }

    /// Adds the sequence to `tree`, and gives the row that predicts each token of the ending.
    pub fn add_to(&self, tree: &mut Tree) -> Vec<u32> {
        tree.add(self.inputs()).split_off(self.start - 1)
    }
}

impl Model {
    /// The log-probability of each token of each ending.
    pub fn score(&self, sequences: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        let mut scores: Vec<Vec<f32>> = sequences.iter().map(|each| vec![0.0; each.ending().len()]).collect();
        self.each_prediction(sequences, |log_probs, asked| {
            let width = self.architecture.vocabulary as u32;
            let token = |ask: &Asked| sequences[ask.sequence].ending()[ask.token];
            let flat: Vec<u32> = asked.iter().map(|ask| ask.row * width + token(ask)).collect();
            let picked = log_probs.flatten_all()?.index_select(&self.index(&flat)?, 0)?.to_vec1::<f32>()?;
            asked.iter().zip(picked).for_each(|(ask, score)| scores[ask.sequence][ask.token] = score);
            Ok(())
        })?;
        Ok(scores)
    }

    /// Hands `take` the log-probabilities `[rows, vocabulary]` that predict the endings' tokens,
    /// a batch at a time, with the row that belongs to each token.
    pub fn each_prediction(
        &self,
        sequences: &[Sequence],
        mut take: impl FnMut(&Tensor, &[Asked]) -> Result<()>,
    ) -> Result<()> {
        let mut waiting = sequences.iter().enumerate().peekable();
        while waiting.peek().is_some() {
            let (mut tree, mut askers) = (Tree::default(), BTreeMap::<u32, Vec<(usize, usize)>>::new());
            while let Some((index, sequence)) = waiting.next_if(|_| tree.len() < BATCH_TOKENS) {
                for (token, row) in sequence.add_to(&mut tree).into_iter().enumerate() {
                    askers.entry(row).or_default().push((index, token));
                }
            }
            let hidden = self.hidden(&self.rows(&tree)?)?;
            for chosen in even_chunks(&askers.keys().copied().collect::<Vec<_>>()) {
                let asked = (0..).zip(chosen).flat_map(|(row, at)| {
                    askers[at].iter().map(move |&(sequence, token)| Asked { row, sequence, token })
                });
                take(&self.log_probs(&self.features(&hidden, chosen)?)?, &asked.collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

/// Which row of a batch predicts which token of which ending.
pub struct Asked {
    pub row: u32,
    pub sequence: usize,
    pub token: usize,
}
