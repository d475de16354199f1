//! How far an edit has moved a model, on each source of text.

use std::collections::BTreeMap;

use candle_core::Tensor;
use ldede_core::evidence::{Divergence, Source};
use ldede_core::{Progress, Result};
use ldede_model::lm::Sequence;
use ldede_model::transformer::{Model, Tree, even_chunks};

use super::retain::{PASSAGE, RetainSet};

/// The original model's outputs on the text that drift is measured on.
pub struct Baseline<'a> {
    model: &'a Model,
    texts: Vec<Text>,
}

struct Text {
    source: Source,
    passages: Vec<Sequence>,
    /// The LM head's inputs, `[tokens, hidden_size]`: far smaller than the distributions that follow from them.
    features: Tensor,
    /// It is part of the retain text, or of the samples that stand for that.
    is_retain_text: bool,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Drift {
    pub sources: BTreeMap<Source, Divergence>,
    /// Over the short and long passages of retain text together.
    pub text: Totals,
}

/// Sums over tokens.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Totals {
    pub tokens: usize,
    kl: f64,
    /// The negative log-likelihood, before and after.
    nll: [f64; 2],
}

impl Totals {
    /// KL(original ‖ edited), in nats a token.
    pub fn kl(&self) -> f64 {
        self.kl / self.tokens as f64
    }

    /// Before and after. Of masked models these are pseudo-perplexities.
    pub fn perplexities(&self) -> [f64; 2] {
        self.nll.map(|nll| (nll / self.tokens as f64).exp().min(f64::MAX))
    }
}

impl Drift {
    /// The largest KL among the sources that the KL budget applies to.
    pub fn kl(&self) -> f64 {
        let bounded = self.sources.iter().filter(|(source, _)| source.is_bounded());
        bounded.fold(0.0, |most, (_, drift)| drift.kl.max(most))
    }

    pub fn on(&self, source: Source) -> Option<f64> {
        Some(self.sources.get(&source)?.kl)
    }
}

impl<'a> Baseline<'a> {
    pub fn new(model: &'a Model, retain: &RetainSet, progress: &dyn Progress) -> Result<Self> {
        let short = if retain.source.is_some() { Source::Retain } else { Source::Samples };
        let read = |(source, passages): (Source, Vec<Sequence>)| {
            let features = model.features_of(&passages, Tree::read, |_| Ok(()))?;
            Ok(Text { source, passages, features, is_retain_text: [short, Source::Long].contains(&source) })
        };
        Ok(Self { model, texts: retain.to_measure(progress)?.into_iter().map(read).collect::<Result<_>>()? })
    }

    pub fn drift(&self, edited: &Model) -> Result<Drift> {
        self.drift_on_share(1, edited)
    }

    /// KL, from a quarter of the text if that puts it well within `budget`.
    pub fn kl_against(&self, budget: f64, edited: &Model) -> Result<f64> {
        let estimate = self.drift_on_share(4, edited)?.kl();
        Ok(if estimate < budget / 2.0 { estimate } else { self.drift(edited)?.kl() })
    }

    /// On the first `1 / parts` of each source.
    fn drift_on_share(&self, parts: usize, edited: &Model) -> Result<Drift> {
        let mut drift = Drift::default();
        for text in &self.texts {
            let passages = &text.passages[..text.passages.len().div_ceil(parts)];
            let (kls, nll) = self.compare(passages, &text.features, edited)?;
            drift.sources.insert(text.source, divergence(passages, &kls));
            if text.is_retain_text {
                let totals = &mut drift.text;
                totals.tokens += kls.len();
                totals.kl += kls.iter().sum::<f64>();
                totals.nll = [0, 1].map(|side| totals.nll[side] + nll[side]);
            }
        }
        Ok(drift)
    }

    /// Each token's KL, and the negative log-likelihood of them all before and after.
    fn compare(
        &self,
        passages: &[Sequence],
        features: &Tensor,
        edited: &Model,
    ) -> Result<(Vec<f64>, [f64; 2])> {
        // A model that has stopped giving numbers has moved as far as one can.
        let finite = |nats: f32| f64::from(if nats.is_finite() { nats.max(0.0) } else { f32::MAX });
        let moved = edited.features_of(passages, Tree::read, |_| Ok(()))?;
        let targets: Vec<u32> = passages.iter().flat_map(Sequence::ending).copied().collect();
        let (mut kls, mut nll) = (Vec::new(), [0.0; 2]);
        for chunk in even_chunks(&targets) {
            let p = self.model.log_probs(&features.narrow(0, kls.len(), chunk.len())?)?;
            let q = edited.log_probs(&moved.narrow(0, kls.len(), chunk.len())?)?;
            kls.extend(edited.divergence(&p, &q)?.into_iter().map(finite));
            let index = edited.index(chunk)?.unsqueeze(1)?;
            for (nll, log_probs) in nll.iter_mut().zip([p, q]) {
                *nll += finite(-log_probs.gather(&index, 1)?.sum_all()?.to_scalar::<f32>()?);
            }
        }
        Ok((kls, nll))
    }
}

/// `kls` has the tokens of all the passages in turn.
fn divergence(passages: &[Sequence], kls: &[f64]) -> Divergence {
    let mean = |kls: &[f64]| kls.iter().sum::<f64>() / kls.len() as f64;
    let (mut rest, mut worst_passage) = (kls, 0.0_f64);
    for passage in passages {
        let own;
        (own, rest) = rest.split_at(passage.ending().len());
        worst_passage = own.windows(own.len().clamp(1, PASSAGE)).map(mean).fold(worst_passage, f64::max);
    }
    let mut sorted = kls.to_vec();
    sorted.sort_by(f64::total_cmp);
    Divergence { kl: mean(kls), tokens: kls.len(), kl_p99: sorted[sorted.len() * 99 / 100], worst_passage }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_shows_a_stretch_that_the_mean_hides() {
        let passages = [Sequence::new(&[0], &[0; 360]), Sequence::new(&[0], &[0; 40])];
        let kls: Vec<f64> = (0..400).map(|at| if (100..132).contains(&at) { 2.0 } else { 0.0 }).collect();
        assert_eq!(
            divergence(&passages, &kls),
            Divergence { kl: 0.16, tokens: 400, kl_p99: 2.0, worst_passage: 1.0 }
        );
    }
}
