//! Where an edit reads from: directions that are loud on the secrets and quiet on everything else.

use candle_core::Tensor;

use super::aim::Aim;
use super::phrasing::Phrasing;
use crate::Result;
use crate::engine::Random;
use crate::engine::covariance::{each_keys, moments, ordinary_moments};
use crate::engine::linalg::{Root, columns_of, leading_directions, to_tensor};
use crate::engine::method::Job;
use crate::engine::model::{BATCH_TOKENS, Sequence, Tree, batches};

/// Prompts whose keys are collected: about so many, unless that is fewer than two a card.
const EXAMPLES: usize = 200;
const MOST_EXAMPLES: usize = 800;
/// A share of the median of the diagonal.
const RIDGE: f64 = 0.02;

pub struct Bases<'a> {
    job: &'a Job<'a>,
    layers: &'a [usize],
    phrasing: &'a Phrasing<'a>,
    /// Of each layer's second moment of the keys that should be left alone.
    roots: Vec<Root>,
}

impl<'a> Bases<'a> {
    pub fn new(
        job: &'a Job<'a>,
        layers: &'a [usize],
        phrasing: &'a Phrasing<'a>,
        quiet: &[Sequence],
    ) -> Result<Self> {
        let mut all =
            ordinary_moments(job.engine, job.ordinary, layers, job.options.cache.as_deref(), job.progress)?;
        if !quiet.is_empty() {
            job.progress.stage("Measuring what must stay", quiet.len() as u64);
            for (moment, more) in all.iter_mut().zip(moments(&job.engine.model, quiet, layers, job.progress)?)
            {
                *moment = ((&*moment + more)? / 2.0)?;
            }
        }
        let root = |moment: Tensor| {
            let mut moment = columns_of(&moment)?;
            // A few neurons are huge at the first position, so the ridge goes by the median.
            let mut diagonal: Vec<f64> = (0..moment.nrows()).map(|at| moment[(at, at)]).collect();
            diagonal.sort_by(f64::total_cmp);
            let ridge = RIDGE * diagonal[diagonal.len() / 2];
            (0..moment.nrows()).for_each(|at| moment[(at, at)] = moment[(at, at)] * 1.001 + ridge);
            Root::of(moment, 1e-6)
        };
        Ok(Self { job, layers, phrasing, roots: all.into_iter().map(root).collect::<Result<_>>()? })
    }

    /// For each layer, `[neurons, rank]` at most, scaled so that what it reads of a secret has length 1.
    pub fn directions(&self, aims: &[&Aim], rank: usize, random: &mut Random) -> Result<Vec<Tensor>> {
        let model = &self.job.engine.model;
        let (mut examples, each) = (Vec::new(), (EXAMPLES / aims.len()).clamp(2, 24));
        for aim in aims {
            examples.extend(self.phrasing.examples(aim.case, each, random)?);
        }
        let examples: Vec<Sequence> =
            examples.iter().step_by(examples.len().div_ceil(MOST_EXAMPLES)).cloned().collect();
        self.job.progress.stage("Finding where the secrets stand out", self.layers.len() as u64);
        let mut keys = vec![Vec::new(); self.layers.len()];
        for batch in batches(&examples, BATCH_TOKENS, |sequence| sequence.tokens.len()) {
            let mut tree = Tree::default();
            let chosen = model
                .index(&batch.iter().flat_map(|sequence| sequence.add_to(&mut tree)).collect::<Vec<_>>())?;
            each_keys(model, &tree, self.layers, |at, all| {
                keys[at].push(all.index_select(&chosen, 0)?);
                Ok(())
            })?;
        }
        let basis = |(keys, root): (Vec<Tensor>, &Root)| {
            let keys = Tensor::cat(&keys, 0)?;
            let loud = leading_directions(&root.whiten(columns_of(&keys)?), rank, random)?;
            let basis = to_tensor(&root.unwhiten(loud), model.device())?;
            let length = keys.matmul(&basis)?.sqr()?.sum(1)?.sqrt()?.mean(0)?.to_scalar::<f32>()?;
            self.job.progress.advance(1);
            Ok((basis / f64::from(length).max(1e-12))?)
        };
        keys.into_iter().zip(&self.roots).map(basis).collect()
    }
}
