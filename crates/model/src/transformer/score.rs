//! Teacher-forced log-probabilities of sequences' endings (their target tokens).

use std::collections::BTreeMap;

use candle_core::Tensor;
use ldede_core::Result;

use super::{Model, Trace, Tree, even_chunks};
use crate::lm::{Score, Sequence};

impl Model {
    /// The log-probability of each token of each ending.
    pub fn score(&self, sequences: &[Sequence]) -> Result<Vec<Vec<f32>>> {
        let mut scores: Vec<Vec<f32>> = sequences.iter().map(|each| vec![0.0; each.ending().len()]).collect();
        self.each_prediction(sequences, |log_probs, asked| {
            let picked = self.picked(log_probs, sequences, asked)?;
            asked.iter().zip(picked).for_each(|(ask, score)| scores[ask.sequence][ask.token] = score);
            Ok(())
        })?;
        Ok(scores)
    }

    /// Each ending's log-probability, with how far each of its tokens is from being the likeliest.
    pub fn score_against_the_likeliest(&self, sequences: &[Sequence]) -> Result<Vec<Score>> {
        let empty = |each: &Sequence| Score { log_prob: 0.0, deficits: vec![0.0; each.ending().len()] };
        let mut scores: Vec<Score> = sequences.iter().map(empty).collect();
        self.each_prediction(sequences, |log_probs, asked| {
            let likeliest = log_probs.max(1)?.to_vec1::<f32>()?;
            for (ask, own) in asked.iter().zip(self.picked(log_probs, sequences, asked)?) {
                scores[ask.sequence].log_prob += own;
                scores[ask.sequence].deficits[ask.token] = likeliest[ask.row as usize] - own;
            }
            Ok(())
        })?;
        Ok(scores)
    }

    /// The log-probability of each token that was `asked` for.
    fn picked(&self, log_probs: &Tensor, sequences: &[Sequence], asked: &[Asked]) -> Result<Vec<f32>> {
        let width = self.architecture.vocabulary as u32;
        let token = |ask: &Asked| sequences[ask.sequence].ending()[ask.token];
        let flat: Vec<u32> = asked.iter().map(|ask| ask.row * width + token(ask)).collect();
        Ok(log_probs.flatten_all()?.index_select(&self.index(&flat)?, 0)?.to_vec1()?)
    }

    /// The head's input at every row that `add` gives for the sequences: `[rows, hidden_size]`. `watch` is handed
    /// each layer's trace.
    pub fn features_of(
        &self,
        sequences: &[Sequence],
        add: fn(&mut Tree, &Sequence) -> Vec<u32>,
        mut watch: impl FnMut(Trace) -> Result<()>,
    ) -> Result<Tensor> {
        let batch = |sequences: &[Sequence]| {
            let mut tree = self.tree();
            let chosen: Vec<u32> = sequences.iter().flat_map(|sequence| add(&mut tree, sequence)).collect();
            let (rows, layers) = (self.rows(&tree)?, 0..self.architecture.layers);
            self.features(&self.run(&rows, self.embed(&rows)?, layers, &mut watch)?, &chosen)
        };
        Ok(Tensor::cat(&self.batches(sequences).map(batch).collect::<Result<Vec<_>>>()?, 0)?)
    }

    /// Hands `take` the log-probabilities `[rows, vocabulary]` that predict the endings' tokens,
    /// a batch at a time, with the row that belongs to each token.
    pub fn each_prediction(
        &self,
        sequences: &[Sequence],
        mut take: impl FnMut(&Tensor, &[Asked]) -> Result<()>,
    ) -> Result<()> {
        // Sequences that begin alike share their rows if they are in one batch.
        let mut sorted = Vec::from_iter(sequences.iter().enumerate());
        sorted.sort_by_key(|(_, sequence)| &sequence.tokens);
        let mut waiting = sorted.into_iter().peekable();
        while waiting.peek().is_some() {
            let (mut tree, mut askers) = (self.tree(), BTreeMap::<u32, Vec<(usize, usize)>>::new());
            // A long shared prompt does not count towards the batch size, or each sequence would recompute it.
            let mut most = self.batch_rows();
            while let Some((index, sequence)) = waiting.next_if(|_| tree.len() < most) {
                if tree.is_empty() {
                    most = most.max(sequence.start + most / 2);
                }
                for (token, row) in tree.ask(sequence).into_iter().enumerate() {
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
