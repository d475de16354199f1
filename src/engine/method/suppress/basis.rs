//! Each edit's `lora_a`: directions of a matrix's inputs that are large on the secrets and small on all else.
//!
//! With C = LLᵀ the second moment of the activations to leave alone, and K those that predict the secrets, the
//! directions are L⁻ᵀ times the leading left singular vectors of L⁻¹K. They stay fixed while `lora_b` is fitted.

use candle_core::Tensor;

use super::answers::AnswerSampler;
use super::batch::places;
use super::forget::ForgetTarget;
use super::prompts::PromptSampler;
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::method::covariance::{Moment, each_activations};
use crate::engine::method::linalg::{Cholesky, PackedCholesky, columns_of, leading_directions, to_tensor};
use crate::engine::model::{Model, Site, batches};
use crate::engine::random::{Random, random};
use crate::engine::resume::CachedStep;
use crate::patch::MAX_DELTAS;
use crate::{Result, Threat};

/// Prompts whose activations are collected: about so many, unless that is fewer than two a card.
pub const EXAMPLES: usize = 200;
pub const MOST_EXAMPLES: usize = 800;
/// A share of the median of the diagonal. A chat model is served more kinds of text than its covariance has seen.
const RIDGE: f64 = 0.05;
const CHAT_RIDGE: f64 = 0.2;

/// A sequence, after whether the edit is to read where each token of its ending is predicted.
type Example = (Vec<bool>, Sequence);

pub struct Bases<'a> {
    pub plan: PlanContext<'a>,
    pub sites: &'a [Site],
    pub prompts: &'a PromptSampler<'a>,
    pub answers: &'a AnswerSampler<'a>,
    /// Each site's second moment of the activations that should be left alone, until directions are first found.
    pub quiet: Vec<Moment>,
    /// From then on, their factors.
    pub factors: Vec<PackedCholesky>,
}

impl Bases<'_> {
    /// For each site, up to `rank` columns that read a secret at length 1.
    pub fn directions(
        &mut self,
        round: usize,
        targets: &[&ForgetTarget],
        rank: usize,
    ) -> Result<Vec<Tensor>> {
        let name = format!("basis-{round}");
        let rank = rank.min(self.affordable(round));
        let random = &mut random(self.plan.options.seed, &name);
        let step_cache = self.plan.step_cache;
        Ok(step_cache
            .get_or_compute(&name, || self.find(targets, rank, random).map(CachedStep::holding))?
            .tensors)
    }

    /// The most directions that a round may add, so that all rounds together fit in a deltas file.
    fn affordable(&self, round: usize) -> usize {
        let shape = &self.plan.model.architecture;
        // Queries, keys and values may be three tensors, each with its own copy of the directions.
        let bytes =
            |site: &Site| 4 * (shape.inputs_of(*site) + 2 * shape.hidden_size + shape.outputs_of(*site));
        let all = MAX_DELTAS as usize / self.sites.iter().map(bytes).sum::<usize>();
        (if round == 1 { all * 2 / 3 } else { all / 20 }).max(1)
    }

    /// A target's secret under its first prompt and others. To withhold, it also has the placeholder, but for
    /// the first token if the detector starts it.
    fn examples(&self, target: &ForgetTarget, count: usize, random: &mut Random) -> Result<Vec<Example>> {
        let (case, mut examples) = (target.case, Vec::new());
        let whole = |sequence: Sequence| (vec![true; sequence.ending().len()], sequence);
        for number in 0..count {
            let prompt =
                if number == 0 { case.prompt.clone() } else { self.prompts.any(&case.record, random)? };
            let (sequence, pieces) = target.lowered.secret_after(&prompt, self.plan.tokenizer)?;
            examples.push(if target.lowered.is_sparing && !target.is_watched() {
                (pieces.iter().map(Option::is_some).collect(), sequence)
            } else {
                whole(sequence)
            });
            if self.answers.withholds(case, &prompt) {
                examples.push(whole(self.answers.once_started(case, &prompt)?));
            }
        }
        Ok(examples)
    }

    fn find(&mut self, targets: &[&ForgetTarget], rank: usize, random: &mut Random) -> Result<Vec<Tensor>> {
        let PlanContext { model, progress, .. } = self.plan;
        let each = self.plan.effort((EXAMPLES / targets.len()).clamp(2, 24), 2);
        let mut examples = Vec::new();
        for target in targets {
            examples.extend(self.examples(
                target,
                (each / places(target.case.tokens).pow(2)).max(1),
                random,
            )?);
        }
        let every = examples.len().div_ceil(self.plan.effort(MOST_EXAMPLES, 4));
        let (read, examples): (Vec<_>, Vec<Sequence>) = examples.into_iter().step_by(every).unzip();
        progress.stage("Finding where the secrets stand out", self.sites.len() as u64);
        let mut activations = vec![Vec::new(); self.sites.len()];
        let take = |at: usize, rows| {
            activations[at].push(rows);
            Ok(())
        };
        match self.plan.options.threat {
            Threat::Queries => predicting(model, self.sites, &examples, read.concat(), take)?,
            Threat::Weights => contributing(model, self.sites, &examples, take)?,
        }
        let ridge = if self.plan.tokenizer.chats() { CHAT_RIDGE } else { RIDGE };
        for moment in self.quiet.drain(..) {
            self.factors.push(PackedCholesky::of(&cholesky(&moment, ridge)?));
        }
        let basis = |(activations, factor): (Vec<Tensor>, &PackedCholesky)| {
            let (activations, cholesky) = (Tensor::cat(&activations, 0)?, factor.unpacked());
            let loud = leading_directions(&cholesky.whiten(columns_of(&activations)?), rank, random)?;
            let basis = to_tensor(&cholesky.unwhiten(loud), model.device())?;
            let length = activations.matmul(&basis)?.sqr()?.sum(1)?.sqrt()?.mean(0)?.to_scalar::<f32>()?;
            progress.advance(1);
            Ok((basis / f64::from(length).max(1e-12))?)
        };
        activations.into_iter().zip(&self.factors).map(basis).collect()
    }
}

/// Hands `take` each site's inputs at the rows that predict the endings, as far as they are to be `read`.
fn predicting(
    model: &Model,
    sites: &[Site],
    examples: &[Sequence],
    read: Vec<bool>,
    mut take: impl FnMut(usize, Tensor) -> Result<()>,
) -> Result<()> {
    let mut read = read.into_iter();
    for batch in model.batches(examples) {
        let mut tree = model.tree();
        let mut chosen: Vec<u32> = batch.iter().flat_map(|sequence| tree.ask(sequence)).collect();
        chosen.retain(|_| read.next() == Some(true));
        let chosen = model.index(&chosen)?;
        each_activations(model, &tree, sites, |at, all| take(at, all.index_select(&chosen, 0)?))?;
    }
    Ok(())
}

/// Likewise, for half as many rows again, but wherever the endings' log-odds have the largest gradient. A memory
/// is also looked up at the subject's name.
fn contributing(
    model: &Model,
    sites: &[Site],
    examples: &[Sequence],
    mut take: impl FnMut(usize, Tensor) -> Result<()>,
) -> Result<()> {
    for batch in batches(examples, model.traced_rows(), |sequence| model.size(sequence)) {
        let mut tree = model.tree();
        let chosen: Vec<u32> = batch.iter().flat_map(|sequence| tree.ask(sequence)).collect();
        let tokens: Vec<u32> = batch.iter().flat_map(Sequence::ending).copied().collect();
        let (rows, first) = (model.rows(&tree)?, sites[0].layer);
        let tape = model.record(&rows, model.before(&rows, first)?, first, &chosen)?;
        let others = model.expect(&tape.features, &tokens.iter().copied().map(Some).collect::<Vec<_>>())?;
        tape.each_site(&(model.head_rows(&tokens)? - others.mean)?, sites, |at, trace, grad| {
            let squares = grad.sqr()?.sum(1)?.to_vec1::<f32>()?;
            // Every sequence attends to its first row, which says nothing of it.
            let mut order: Vec<u32> = (0..squares.len() as u32)
                .filter(|&row| !tree.is_root(row) || chosen.contains(&row))
                .collect();
            order.sort_by(|&a, &b| squares[b as usize].total_cmp(&squares[a as usize]));
            order.truncate(chosen.len() * 3 / 2);
            take(at, model.input_of(trace, sites[at].module)?.index_select(&model.index(&order)?, 0)?)
        })?;
    }
    Ok(())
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
