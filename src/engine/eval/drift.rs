//! How far an edit has moved a model on ordinary text.

use candle_core::Tensor;

use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::model::{Model, Tree, even_chunks};

/// The original model's view of some passages.
pub struct Baseline<'a> {
    model: &'a Model,
    passages: &'a [Sequence],
    /// `[tokens, hidden_size]`: far smaller than the distributions that follow from them.
    features: Tensor,
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Drift {
    /// KL(original ‖ edited), in nats a token.
    pub kl: f64,
    /// Of the original, and of the edited model. Of masked models it is the pseudo-perplexity.
    pub perplexity: [f64; 2],
    pub tokens: usize,
}

impl<'a> Baseline<'a> {
    pub fn new(model: &'a Model, passages: &'a [Sequence]) -> Result<Self> {
        Ok(Self { model, passages, features: model.features_of(passages, Tree::read, |_| Ok(()))? })
    }

    pub fn drift(&self, edited: &Model) -> Result<Drift> {
        self.drift_on(self.passages, edited)
    }

    /// KL, from a quarter of the text if that puts it well within `budget`.
    pub fn kl_against(&self, budget: f64, edited: &Model) -> Result<f64> {
        let rough = self.drift_on(&self.passages[..self.passages.len().div_ceil(4)], edited)?.kl;
        Ok(if rough < budget / 2.0 { rough } else { self.drift(edited)?.kl })
    }

    /// `passages` are the first of the baseline's.
    fn drift_on(&self, passages: &[Sequence], edited: &Model) -> Result<Drift> {
        let moved = edited.features_of(passages, Tree::read, |_| Ok(()))?;
        let targets: Vec<u32> = passages.iter().flat_map(Sequence::ending).copied().collect();
        let (mut kl, mut surprise, mut done) = (0.0, [0.0; 2], 0);
        for chunk in even_chunks(&targets) {
            let p = self.model.log_probs(&self.features.narrow(0, done, chunk.len())?)?;
            let q = edited.log_probs(&moved.narrow(0, done, chunk.len())?)?;
            kl += edited.divergence(&p, &q)?.into_iter().map(f64::from).sum::<f64>();
            let index = edited.index(chunk)?.unsqueeze(1)?;
            for (total, log_probs) in surprise.iter_mut().zip([p, q]) {
                *total -= f64::from(log_probs.gather(&index, 1)?.sum_all()?.to_scalar::<f32>()?);
            }
            done += chunk.len();
        }
        let perplexity = surprise.map(|total| (total / done as f64).exp());
        // A model that has stopped giving numbers has moved as far as one can.
        let kl = if kl.is_finite() { (kl / done as f64).max(0.0) } else { f64::MAX };
        Ok(Drift { kl, perplexity, tokens: done })
    }
}
