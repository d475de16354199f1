//! Where an edit reads from: directions that are loud on the secrets and quiet on everything else.

use candle_core::Tensor;

use super::forget::ForgetTarget;
use super::prompts::PromptSampler;
use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::method::covariance::{Moment, each_activations};
use crate::engine::method::linalg::{Cholesky, columns_of, leading_directions, to_tensor};
use crate::engine::random::{Random, random};
use crate::engine::resume::CachedStep;

/// Prompts whose keys are collected: about so many, unless that is fewer than two a card.
pub const EXAMPLES: usize = 200;
pub const MOST_EXAMPLES: usize = 800;
/// A share of the median of the diagonal.
const RIDGE: f64 = 0.02;

pub struct Bases<'a> {
    pub plan: PlanContext<'a>,
    pub layers: &'a [usize],
    pub prompt_sampler: &'a PromptSampler<'a>,
    /// Each layer's second moment of the keys that should be left alone. Their factors in f64 are over
    /// three times the size, so one is made at a time.
    pub quiet: Vec<Moment>,
}

impl Bases<'_> {
    /// For each layer, `[intermediate_size, rank]` at most, scaled so that what it reads of a secret has length 1.
    pub fn directions(&self, round: usize, aims: &[&ForgetTarget], rank: usize) -> Result<Vec<Tensor>> {
        let name = format!("basis-{round}");
        let random = &mut random(self.plan.options.seed, &name);
        Ok(self
            .plan
            .step_cache
            .get_or_compute(&name, || self.find(aims, rank, random).map(CachedStep::holding))?
            .tensors)
    }

    fn find(&self, aims: &[&ForgetTarget], rank: usize, random: &mut Random) -> Result<Vec<Tensor>> {
        let (model, progress) = (self.plan.model, self.plan.progress);
        let (mut examples, each) = (Vec::new(), self.plan.effort((EXAMPLES / aims.len()).clamp(2, 24), 2));
        for aim in aims {
            examples.extend(self.prompt_sampler.examples(aim.case, each, random)?);
        }
        let every = examples.len().div_ceil(self.plan.effort(MOST_EXAMPLES, 4));
        let examples: Vec<Sequence> = examples.into_iter().step_by(every).collect();
        progress.stage("Finding where the secrets stand out", self.layers.len() as u64);
        let mut activations = vec![Vec::new(); self.layers.len()];
        for batch in model.batches(&examples) {
            let mut tree = model.tree();
            let chosen =
                model.index(&batch.iter().flat_map(|sequence| tree.ask(sequence)).collect::<Vec<_>>())?;
            each_activations(model, &tree, self.layers, |at, all| {
                activations[at].push(all.index_select(&chosen, 0)?);
                Ok(())
            })?;
        }
        let basis = |(activations, moment): (Vec<Tensor>, &Moment)| {
            let (activations, root) = (Tensor::cat(&activations, 0)?, root(moment)?);
            let loud = leading_directions(&root.whiten(columns_of(&activations)?), rank, random)?;
            let basis = to_tensor(&root.unwhiten(loud), model.device())?;
            let length = activations.matmul(&basis)?.sqr()?.sum(1)?.sqrt()?.mean(0)?.to_scalar::<f32>()?;
            progress.advance(1);
            Ok((basis / f64::from(length).max(1e-12))?)
        };
        activations.into_iter().zip(&self.quiet).map(basis).collect()
    }
}

fn root(moment: &Moment) -> Result<Cholesky> {
    let mut moment = moment.lower()?;
    // A few neurons are huge at the first position, so the ridge goes by the median.
    let mut diagonal: Vec<f64> = (0..moment.nrows()).map(|at| moment[(at, at)]).collect();
    diagonal.sort_by(f64::total_cmp);
    let ridge = RIDGE * diagonal[diagonal.len() / 2];
    (0..moment.nrows()).for_each(|at| moment[(at, at)] = moment[(at, at)] * 1.001 + ridge);
    Cholesky::of(moment, 1e-6)
}
