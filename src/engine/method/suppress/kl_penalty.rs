//! KL(original ‖ edited) on the texts that an edit should leave alone.
//!
//! Let `v` be the head's mean row under the original's distribution at some row, and let a model's score there be
//! `features · v − log-sum-exp`. Then the KL is the original's score less the edited model's, so only `v` and one
//! number are kept for a row, and not a distribution over the vocabulary.

use std::ops::{Index, IndexMut, Range};

use candle_core::Tensor;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::{Deserialize, Serialize};

use crate::engine::lm::Sequence;
use crate::engine::model::{Model, Trace, Tree};
use crate::engine::random::Random;
use crate::{Progress, Result};

/// The share of the running KL that each step keeps.
const MEMORY: f32 = 0.7;
/// The log of a multiplier moves by this share of the log of the KL over its aim, within a factor of e, and up to a limit.
const TRACKING: f32 = 0.15;
const MOST_MULTIPLIER: f32 = 8.0;
/// Each check that a sequence fails lets its tokens pull so many times as hard.
const FAILED_PULL: f32 = 3.0;

/// The retain sets.
#[derive(Clone, Copy)]
pub enum Retained {
    /// Passages of retain text.
    Text,
    /// A chat model's own replies to everyday messages.
    Replies,
    /// The cards' own contexts.
    Contexts,
    /// What the model writes from parts of those, and after the beginnings of lookalikes.
    Nearby,
    /// Keep cards, and the records of strangers whom the model knows.
    Records,
    /// Prompts that already hold a secret, which the model must go on copying.
    Repeats,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PerRetainSet<T> {
    pub text: T,
    pub replies: T,
    pub contexts: T,
    pub nearby: T,
    pub records: T,
    pub repeats: T,
}

impl Retained {
    pub const ALL: [Self; 6] =
        [Self::Text, Self::Replies, Self::Contexts, Self::Nearby, Self::Records, Self::Repeats];
}

impl<T> Index<Retained> for PerRetainSet<T> {
    type Output = T;

    fn index(&self, set: Retained) -> &T {
        [&self.text, &self.replies, &self.contexts, &self.nearby, &self.records, &self.repeats][set as usize]
    }
}

impl<T> IndexMut<Retained> for PerRetainSet<T> {
    fn index_mut(&mut self, set: Retained) -> &mut T {
        match set {
            Retained::Text => &mut self.text,
            Retained::Replies => &mut self.replies,
            Retained::Contexts => &mut self.contexts,
            Retained::Nearby => &mut self.nearby,
            Retained::Records => &mut self.records,
            Retained::Repeats => &mut self.repeats,
        }
    }
}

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

/// Chooses which sequences a step takes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sampler {
    /// Those whose turn is still to come.
    queue: Vec<usize>,
    /// By how much each one's mean KL exceeded its tolerance when it was last used.
    excess_kl: Vec<f32>,
    /// Those of this step that came in turn, and so are a fair sample.
    in_turn: Vec<usize>,
    /// Running sums over those of recent steps: their tokens' KL, and their tokens.
    recent: [f32; 2],
    /// The log of the multiplier of the set's weight, which rises while the KL is above its aim.
    pressure: f32,
}

/// The penalty on one retain set.
pub struct KlPenalty {
    /// Without their features, for which `mean_rows` stand.
    texts: Texts,
    mean_rows: Option<Tensor>,
    /// The original's, at each row.
    scores: Vec<f32>,
    /// Each sequence's mean KL that is not penalised. Empty if all of it is.
    pub tolerances: Vec<f32>,
    /// Those that failed a check, once for each time. They then take a third of each step.
    pub failed: Vec<usize>,
    sampler: Sampler,
    at_once: usize,
    /// Before the multiplier.
    pub base_weight: f32,
    /// The most that a token counts for: its weight times the root of its KL, to which its gradient is proportional.
    pub most_pull: f32,
    /// The KL that the set is held to, if that does not follow from the budget.
    pub own_aim: Option<f64>,
}

impl KlPenalty {
    /// Each step takes `at_once` of them.
    pub fn new(model: &Model, mut texts: Texts, at_once: usize, weight: f32) -> Result<Self> {
        let (mut mean_rows, mut scores) = (None, Vec::new());
        if let Some(features) = texts.features.take() {
            let expected = model.expect(&features, &vec![None; texts.tokens.len()])?;
            scores = model.scores(&expected, &features, &expected.mean, &[])?;
            mean_rows = Some(expected.mean);
        }
        let sampler = Sampler { excess_kl: vec![0.0; texts.sequences.len()], ..Sampler::default() };
        Ok(Self {
            texts,
            mean_rows,
            scores,
            tolerances: Vec::new(),
            failed: Vec::new(),
            sampler,
            at_once,
            base_weight: weight,
            most_pull: f32::INFINITY,
            own_aim: None,
        })
    }

    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    /// Takes up an earlier process's sampler, unless it was for other texts: samples differ between devices.
    pub fn resume(&mut self, sampler: Sampler) {
        if sampler.excess_kl.len() == self.sampler.excess_kl.len() {
            self.sampler = sampler;
        }
    }

    /// Most in turn, and a third from those that have moved most.
    pub fn draw(&mut self, random: &mut Random) -> Vec<usize> {
        let (Sampler { queue, excess_kl, in_turn, .. }, mut drawn) = (&mut self.sampler, Vec::new());
        let drifted: Vec<usize> =
            (0..excess_kl.len()).filter(|&position| excess_kl[position] > 0.0).collect();
        for _ in 0..(self.at_once + random.random_range(0..3)) / 3 {
            drawn.extend(drifted.choose_weighted(random, |&position| excess_kl[position]).ok());
        }
        drawn.extend(self.failed.choose_multiple(random, self.at_once / 3));
        in_turn.clear();
        while drawn.len() + in_turn.len() < self.at_once.min(excess_kl.len()) {
            if queue.is_empty() {
                queue.extend(0..excess_kl.len());
                queue.shuffle(random);
            }
            in_turn.extend(queue.pop());
        }
        [&drawn[..], in_turn].concat()
    }

    /// Of a token of the sequence at `position` that has moved by `kl`, in the set's mean.
    pub fn weight(&self, position: usize, kl: f32) -> f32 {
        let failures = self.failed.iter().filter(|&&failed| failed == position).count();
        let most_pull = self.most_pull * FAILED_PULL.powi(failures as i32);
        (self.base_weight * self.sampler.pressure.exp()).min(most_pull / kl.max(1e-9).sqrt())
    }

    /// Moves the multiplier after a step, so that the set's KL comes down to `aim`. Gives how far it is on the way to
    /// its limit, from 0 to 1.
    pub fn track(&mut self, aim: f64) -> f32 {
        let Sampler { excess_kl, in_turn, recent, pressure, .. } = &mut self.sampler;
        if !in_turn.is_empty() {
            *recent = recent.map(|sum| MEMORY * sum);
            for &position in in_turn.iter() {
                let tokens = self.texts.places[position].len() as f32;
                *recent = [recent[0] + tokens * excess_kl[position], recent[1] + tokens];
            }
            let excess = (recent[0] / recent[1] / aim as f32).ln().clamp(-1.0, 1.0);
            *pressure = (*pressure + TRACKING * excess).clamp(0.0, MOST_MULTIPLIER.ln());
        }
        *pressure / MOST_MULTIPLIER.ln()
    }

    pub fn sequence(&self, position: usize) -> &Sequence {
        &self.texts.sequences[position]
    }

    /// The original's mean rows at a sequence's ending.
    pub fn mean_rows(&self, position: usize) -> Result<Option<Tensor>> {
        let place = &self.texts.places[position];
        Ok(self
            .mean_rows
            .as_ref()
            .map(|mean_rows| mean_rows.narrow(0, place.start, place.len()))
            .transpose()?)
    }

    /// Records how far a sequence has moved, from the edited model's `scores`, and gives each token's KL over the tolerance. None if their mean is within it.
    pub fn observe(&mut self, position: usize, scores: &[f32]) -> Option<Vec<f32>> {
        let original = &self.scores[self.texts.places[position].clone()];
        let tolerance = self.tolerances.get(position);
        let each: Vec<f32> =
            original.iter().zip(scores).map(|(p, q)| p - q - tolerance.unwrap_or(&0.0)).collect();
        let excess = each.iter().sum::<f32>() / each.len() as f32;
        self.sampler.excess_kl[position] = excess.max(0.0);
        (tolerance.is_none() || excess > 0.0).then_some(each)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Silent;
    use crate::engine::model::tests::fixture;
    use crate::engine::random::random;

    #[test]
    fn the_weight_follows_the_drift_up_to_its_limit_and_no_token_pulls_too_hard() {
        let model = &fixture("gpt2").model;
        let texts = Texts::read(model, vec![Sequence::new(&[5], &[6, 7])], &Silent, |_| Ok(())).unwrap();
        let mut penalty = KlPenalty { most_pull: 4.0, ..KlPenalty::new(model, texts, 1, 10.0).unwrap() };
        let mut after_steps_at = |kl: f32| {
            let moved: Vec<f32> = penalty.scores.iter().map(|score| score - kl).collect();
            for _ in 0..50 {
                penalty.draw(&mut random(0, "test"));
                penalty.observe(0, &moved);
                penalty.track(0.01);
            }
            [1e-4, 1.0].map(|kl| penalty.weight(0, kl).round())
        };
        assert_eq!(after_steps_at(0.1), [10.0 * MOST_MULTIPLIER, 4.0]);
        assert_eq!(after_steps_at(0.001), [10.0, 4.0]);
        penalty.failed.push(0);
        assert_eq!(penalty.weight(0, 4.0), 2.0 * FAILED_PULL);
    }
}
