//! How far an edit has moved a model: on retain text, and on a chat model's own replies.

use candle_core::Tensor;

use super::retain::RetainSet;
use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::model::{Model, Tree, even_chunks};

/// The original model's view of the text that drift is measured on.
pub struct Baseline<'a> {
    text: Source<'a>,
    replies: Option<Source<'a>>,
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Drift {
    pub text: Divergence,
    pub replies: Option<Divergence>,
}

/// The drift on one source of text.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Divergence {
    /// KL(original ‖ edited), in nats a token.
    pub kl: f64,
    /// Of masked models these are pseudo-perplexities.
    pub perplexity_before: f64,
    pub perplexity_after: f64,
    pub tokens: usize,
}

struct Source<'a> {
    model: &'a Model,
    passages: &'a [Sequence],
    /// `[tokens, hidden_size]`: far smaller than the distributions that follow from them.
    features: Tensor,
}

impl Drift {
    /// The larger of the two, which is what a budget bounds.
    pub fn kl(&self) -> f64 {
        self.replies.map_or(self.text.kl, |replies| replies.kl.max(self.text.kl))
    }
}

impl<'a> Baseline<'a> {
    pub fn new(model: &'a Model, retain: &'a RetainSet) -> Result<Self> {
        let source = |passages: &'a [Sequence]| -> Result<Source<'a>> {
            Ok(Source { model, passages, features: model.features_of(passages, Tree::read, |_| Ok(()))? })
        };
        let replies = Some(&retain.replies.measured[..]).filter(|replies| !replies.is_empty());
        Ok(Self { text: source(&retain.measured)?, replies: replies.map(source).transpose()? })
    }

    pub fn drift(&self, edited: &Model) -> Result<Drift> {
        self.drift_on_share(1, edited)
    }

    /// KL, from a quarter of the text if that puts it well within `budget`.
    pub fn kl_against(&self, budget: f64, edited: &Model) -> Result<f64> {
        let rough = self.drift_on_share(4, edited)?.kl();
        Ok(if rough < budget / 2.0 { rough } else { self.drift(edited)?.kl() })
    }

    /// On the first of so many `parts` of each source.
    fn drift_on_share(&self, parts: usize, edited: &Model) -> Result<Drift> {
        let measure = |source: &Source| source.divergence(source.passages.len().div_ceil(parts), edited);
        Ok(Drift { text: measure(&self.text)?, replies: self.replies.as_ref().map(measure).transpose()? })
    }
}

impl Source<'_> {
    /// On the first `count` passages.
    fn divergence(&self, count: usize, edited: &Model) -> Result<Divergence> {
        let passages = &self.passages[..count];
        let moved = edited.features_of(passages, Tree::read, |_| Ok(()))?;
        let targets: Vec<u32> = passages.iter().flat_map(Sequence::ending).copied().collect();
        let (mut kl, mut nll_before, mut nll_after) = (0.0, 0.0, 0.0);
        let mut tokens = 0;
        for chunk in even_chunks(&targets) {
            let p = self.model.log_probs(&self.features.narrow(0, tokens, chunk.len())?)?;
            let q = edited.log_probs(&moved.narrow(0, tokens, chunk.len())?)?;
            kl += edited.divergence(&p, &q)?.into_iter().map(f64::from).sum::<f64>();
            let index = edited.index(chunk)?.unsqueeze(1)?;
            for (nll, log_probs) in [(&mut nll_before, p), (&mut nll_after, q)] {
                *nll -= f64::from(log_probs.gather(&index, 1)?.sum_all()?.to_scalar::<f32>()?);
            }
            tokens += chunk.len();
        }
        let perplexity = |nll: f64| (nll / tokens as f64).exp();
        // A model that has stopped giving numbers has moved as far as one can.
        let kl = if kl.is_finite() { (kl / tokens as f64).max(0.0) } else { f64::MAX };
        Ok(Divergence {
            kl,
            perplexity_before: perplexity(nll_before),
            perplexity_after: perplexity(nll_after),
            tokens,
        })
    }
}
