//! Each edit's `lora_a`: directions of MLP activations that are large on the secrets and small on all else.
//!
//! With C = LLᵀ the second moment of the activations to leave alone, and K those that predict the secrets, the
//! directions are L⁻ᵀ times the leading left singular vectors of L⁻¹K. They stay fixed while `lora_b` is fitted.

use candle_core::Tensor;

use super::answers::AnswerSampler;
use super::forget::ForgetTarget;
use super::prompts::PromptSampler;
use crate::Result;
use crate::engine::attack::Case;
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::method::covariance::{Moment, each_activations};
use crate::engine::method::linalg::{Cholesky, columns_of, leading_directions, to_tensor};
use crate::engine::random::{Random, random};
use crate::engine::resume::CachedStep;

/// Prompts whose activations are collected: about so many, unless that is fewer than two a card.
pub const EXAMPLES: usize = 200;
pub const MOST_EXAMPLES: usize = 800;
/// A share of the median of the diagonal. A chat model is served more kinds of text than its covariance has seen.
const RIDGE: f64 = 0.05;
const CHAT_RIDGE: f64 = 0.2;

pub struct Bases<'a> {
    pub plan: PlanContext<'a>,
    pub layers: &'a [usize],
    pub prompts: &'a PromptSampler<'a>,
    pub answers: &'a AnswerSampler<'a>,
    /// Each layer's second moment of the activations that should be left alone. Their factors in f64 are over
    /// three times the size, so one is made at a time.
    pub quiet: Vec<Moment>,
}

impl Bases<'_> {
    /// For each layer, up to `rank` columns that read a secret at length 1.
    pub fn directions(&self, round: usize, targets: &[&ForgetTarget], rank: usize) -> Result<Vec<Tensor>> {
        let name = format!("basis-{round}");
        let random = &mut random(self.plan.options.seed, &name);
        Ok(self
            .plan
            .step_cache
            .get_or_compute(&name, || self.find(targets, rank, random).map(CachedStep::holding))?
            .tensors)
    }

    /// A case's secret under its first prompt and others. To withhold, it also has the placeholder, but for
    /// the first token if the detector starts it.
    fn examples(&self, case: &Case, count: usize, random: &mut Random) -> Result<Vec<Sequence>> {
        let mut examples = Vec::new();
        for number in 0..count {
            let prompt =
                if number == 0 { case.prompt.clone() } else { self.prompts.any(&case.record, random)? };
            examples.push(prompt.then(case.record.secret.reveal(), self.plan.tokenizer)?.sequence);
            if self.answers.withholds(case, &prompt) {
                examples.push(self.answers.once_started(case, &prompt)?);
            }
        }
        Ok(examples)
    }

    fn find(&self, targets: &[&ForgetTarget], rank: usize, random: &mut Random) -> Result<Vec<Tensor>> {
        let PlanContext { model, progress, .. } = self.plan;
        let each = self.plan.effort((EXAMPLES / targets.len()).clamp(2, 24), 2);
        let mut examples = Vec::new();
        for target in targets {
            examples.extend(self.examples(target.case, each, random)?);
        }
        let every = examples.len().div_ceil(self.plan.effort(MOST_EXAMPLES, 4));
        let examples: Vec<Sequence> = examples.into_iter().step_by(every).collect();
        progress.stage("Finding where the secrets stand out", self.layers.len() as u64);
        let mut activations = vec![Vec::new(); self.layers.len()];
        for batch in model.batches(&examples) {
            let mut tree = model.tree();
            let chosen: Vec<u32> = batch.iter().flat_map(|sequence| tree.ask(sequence)).collect();
            let chosen = model.index(&chosen)?;
            each_activations(model, &tree, self.layers, |at, all| {
                activations[at].push(all.index_select(&chosen, 0)?);
                Ok(())
            })?;
        }
        let ridge = if self.plan.tokenizer.chats() { CHAT_RIDGE } else { RIDGE };
        let basis = |(activations, moment): (Vec<Tensor>, &Moment)| {
            let (activations, cholesky) = (Tensor::cat(&activations, 0)?, cholesky(moment, ridge)?);
            let loud = leading_directions(&cholesky.whiten(columns_of(&activations)?), rank, random)?;
            let basis = to_tensor(&cholesky.unwhiten(loud), model.device())?;
            let length = activations.matmul(&basis)?.sqr()?.sum(1)?.sqrt()?.mean(0)?.to_scalar::<f32>()?;
            progress.advance(1);
            Ok((basis / f64::from(length).max(1e-12))?)
        };
        activations.into_iter().zip(&self.quiet).map(basis).collect()
    }
}

fn cholesky(moment: &Moment, ridge: f64) -> Result<Cholesky> {
    let mut moment = moment.lower()?;
    // A few neurons are huge at the first position, so the ridge goes by the median.
    let mut diagonal: Vec<f64> = (0..moment.nrows()).map(|at| moment[(at, at)]).collect();
    diagonal.sort_by(f64::total_cmp);
    let ridge = ridge * diagonal[diagonal.len() / 2];
    (0..moment.nrows()).for_each(|at| moment[(at, at)] = moment[(at, at)] * 1.001 + ridge);
    Cholesky::of(moment, 1e-6)
}
