//! Texts on which the edited model is held to the original.
//!
//! KL(p ‖ q) at a row is `level − (features · mean − log-sum-exp)` at the edited model's features, where
//! `mean` is the head's mean row under p, and `level` is the same bracket at the original's features.

use std::ops::Range;

use candle_core::Tensor;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::{Deserialize, Serialize};

use crate::engine::lm::Sequence;
use crate::engine::model::{Model, Trace, Tree};
use crate::engine::random::Random;
use crate::{Progress, Result};

/// Sequences as the original model reads them.
pub struct Texts {
    sequences: Vec<Sequence>,
    /// Each sequence's place in what follows.
    places: Vec<Range<usize>>,
    /// `[rows, hidden_size]`. None if there are no rows.
    pub features: Option<Tensor>,
    /// What each row predicts.
    pub tokens: Vec<u32>,
}

impl Texts {
    pub fn read(
        model: &Model,
        sequences: Vec<Sequence>,
        progress: &dyn Progress,
        mut watch: impl FnMut(Trace) -> Result<()>,
    ) -> Result<Self> {
        let (mut places, mut parts, mut tokens) = (Vec::new(), Vec::new(), Vec::new());
        for ending in sequences.iter().map(Sequence::ending) {
            places.push(tokens.len()..tokens.len() + ending.len());
            tokens.extend(ending);
        }
        for batch in model.batches(&sequences) {
            parts.push(model.features_of(batch, Tree::ask, &mut watch)?);
            progress.advance(batch.len() as u64);
        }
        let features = (!parts.is_empty()).then(|| Tensor::cat(&parts, 0)).transpose()?;
        Ok(Self { sequences, places, features, tokens })
    }
}

/// Which anchors are due.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sampler {
    /// Those whose turn is still to come.
    queue: Vec<usize>,
    /// By how much each one's mean KL exceeded its tolerance when it was last used.
    strains: Vec<f32>,
}

pub struct KlPenalty {
    /// Without their features, for which `means` stand.
    texts: Texts,
    means: Option<Tensor>,
    levels: Vec<f32>,
    /// The mean KL that each may have for nothing. None may, if it is empty.
    pub tolerances: Vec<f32>,
    sampler: Sampler,
    at_once: usize,
    /// Of their mean KL in the loss.
    pub weight: f32,
}

impl KlPenalty {
    /// Each step takes `at_once` of them.
    pub fn new(model: &Model, mut texts: Texts, at_once: usize, weight: f32) -> Result<Self> {
        let (mut means, mut levels) = (None, Vec::new());
        if let Some(features) = texts.features.take() {
            let expected = model.expect(&features, &vec![None; texts.tokens.len()])?;
            levels = model.levels(&expected, &features, &expected.mean, &[])?;
            means = Some(expected.mean);
        }
        let sampler = Sampler { queue: Vec::new(), strains: vec![0.0; texts.sequences.len()] };
        Ok(Self { texts, means, levels, tolerances: Vec::new(), sampler, at_once, weight })
    }

    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    /// Takes up an earlier process's rota, unless it was for other texts: samples differ between devices.
    pub fn resume(&mut self, sampler: Sampler) {
        if sampler.strains.len() == self.sampler.strains.len() {
            self.sampler = sampler;
        }
    }

    /// Most in turn, and a third from those that have moved most.
    pub fn draw(&mut self, random: &mut Random) -> Vec<usize> {
        let (Sampler { queue, strains }, mut drawn) = (&mut self.sampler, Vec::new());
        let strained: Vec<usize> = (0..strains.len()).filter(|&at| strains[at] > 0.0).collect();
        for _ in 0..self.at_once / 3 {
            drawn.extend(strained.choose_weighted(random, |&at| strains[at]).ok());
        }
        while drawn.len() < self.at_once.min(strains.len()) {
            if queue.is_empty() {
                queue.extend(0..strains.len());
                queue.shuffle(random);
            }
            drawn.extend(queue.pop());
        }
        drawn
    }

    pub fn sequence(&self, at: usize) -> &Sequence {
        &self.texts.sequences[at]
    }

    /// The original's mean rows at an anchor's ending.
    pub fn means(&self, at: usize) -> Result<Option<Tensor>> {
        let place = &self.texts.places[at];
        Ok(self.means.as_ref().map(|means| means.narrow(0, place.start, place.len())).transpose()?)
    }

    /// Notes how far an anchor has moved, from the edited model's `levels`, and says whether to pull it back.
    pub fn observe(&mut self, at: usize, levels: &[f32]) -> bool {
        let original = &self.levels[self.texts.places[at].clone()];
        let kl = original.iter().zip(levels).map(|(p, q)| p - q).sum::<f32>() / levels.len() as f32;
        let tolerance = self.tolerances.get(at);
        self.sampler.strains[at] = (kl - tolerance.unwrap_or(&0.0)).max(0.0);
        tolerance.is_none_or(|&tolerance| kl > tolerance)
    }
}
