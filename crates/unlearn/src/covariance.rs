//! The second moment (uncentred covariance) of weight matrices' inputs, and its cache.

use std::ops::Range;
use std::path::Path;

use candle_core::{DType, Tensor};
use faer::Mat;
use ldede_core::{Digest, Progress, Result};
use ldede_eval::measure::retain::{RetainSet, tokens};
use ldede_eval::resume::{CachedStep, StepCache};
use ldede_model::lm::Sequence;
use ldede_model::transformer::{Model, Site, Trace, Tree};

use super::linalg::Matrix;

/// The user's text alone will do if it has this many tokens for each neuron of a layer. MEMIT's own
/// code reads thousands, to little gain.
pub const FEWEST_PER_NEURON: usize = 4;
/// `kᵀk` is symmetric, so it is split into this many strips of rows, each stored only up to the diagonal.
const STRIPS: usize = 8;

/// A weighted sum of `k·kᵀ` over activations.
pub struct Moment(Vec<Tensor>);

fn strips(neurons: usize) -> Vec<Range<usize>> {
    let step = neurons.div_ceil(STRIPS);
    (0..neurons).step_by(step).map(|start| start..neurons.min(start + step)).collect()
}

impl Moment {
    pub fn elements(neurons: usize) -> u64 {
        strips(neurons).iter().map(|rows| rows.len() as u64 * rows.end as u64).sum()
    }

    /// For activations of this `width`.
    pub fn zero(model: &Model, width: usize) -> Result<Self> {
        let strip = |rows: Range<usize>| Tensor::zeros((rows.len(), rows.end), DType::F32, model.device());
        Ok(Self(strips(width).into_iter().map(strip).collect::<Result<_, _>>()?))
    }

    /// Adds activations, `[rows, inputs]`, each with this weight.
    pub fn add(&mut self, model: &Model, activations: &Tensor, weight: f64) -> Result<()> {
        self.add_strips(
            model,
            model.kernels.gram(
                &(activations * weight.sqrt())?,
                &strips(activations.dim(1)?),
                model.precision,
            )?,
        )
    }

    fn add_strips(&mut self, model: &Model, more: Vec<Tensor>) -> Result<()> {
        for (strip, more) in self.0.iter_mut().zip(more) {
            *strip = model.kernels.add(more, strip)?;
        }
        Ok(())
    }

    /// The matrix, of which only the lower triangle is whole.
    pub fn lower(&self) -> Result<Matrix> {
        let neurons = self.0.iter().map(|strip| strip.dims()[0]).sum();
        let mut matrix = Mat::zeros(neurons, neurons);
        for (strip, rows) in self.0.iter().zip(strips(neurons)) {
            let elements = strip.flatten_all()?.to_vec1::<f32>()?;
            for column in 0..rows.end {
                let down = elements[column..].iter().step_by(rows.end);
                let own = &mut matrix.col_as_slice_mut(column)[rows.clone()];
                own.iter_mut().zip(down).for_each(|(wide, &x)| *wide = f64::from(x));
            }
        }
        Ok(matrix)
    }
}

/// A forward hook that calls `take` with each site's index in `sites` and its inputs, `[rows, inputs]`.
pub fn activations_in(
    model: &Model,
    sites: &[Site],
    mut take: impl FnMut(usize, &Tensor) -> Result<()>,
) -> impl FnMut(Trace) -> Result<()> {
    move |trace| {
        let mut own = sites.iter().enumerate().filter(|(_, site)| site.layer == trace.layer);
        own.try_for_each(|(at, site)| take(at, &model.input_of(&trace, site.module)?))
    }
}

/// Runs `tree` forward with the hook [`activations_in`], and stops after the last layer in `sites`.
pub fn each_activations(
    model: &Model,
    tree: &Tree,
    sites: &[Site],
    take: impl FnMut(usize, &Tensor) -> Result<()>,
) -> Result<()> {
    let (rows, end) = (model.rows(tree)?, sites.iter().max().map_or(0, |last| last.layer + 1));
    model.run(&rows, model.embed(&rows)?, 0..end, activations_in(model, sites, take)).map(drop)
}

/// The weight of one position that makes a sum over these sequences a mean.
pub fn share<'a>(sequences: impl IntoIterator<Item = &'a Sequence>) -> f64 {
    (sequences.into_iter().map(|sequence| sequence.inputs().len()).sum::<usize>().max(1) as f64).recip()
}

/// Adds every position to the moment of each of `sites`. The first position counts too: its activations are huge, and
/// an edit whose covariance omits them wrecks the model.
pub fn add_sequences(
    model: &Model,
    sequences: &[Sequence],
    weight: f64,
    (sites, moments): (&[Site], &mut [Moment]),
    progress: &dyn Progress,
) -> Result<()> {
    for batch in model.batches(sequences) {
        let mut tree = model.tree();
        batch.iter().for_each(|sequence| drop(tree.apart().ask(sequence)));
        each_activations(model, &tree, sites, |at, activations| moments[at].add(model, activations, weight))?;
        progress.advance(batch.len() as u64);
    }
    Ok(())
}

pub fn zeros(model: &Model, sites: &[Site]) -> Result<Vec<Moment>> {
    sites.iter().map(|&site| Moment::zero(model, model.architecture.inputs_of(site))).collect()
}

/// Where the moments of retain text come from.
pub struct Covariance<'a> {
    pub model: &'a Model,
    pub unpatched: Digest,
    pub retain: &'a RetainSet<'a>,
    /// The most tokens of retain text to read per neuron.
    pub per_neuron: usize,
    pub cache: Option<&'a Path>,
    pub step_cache: &'a StepCache,
    pub progress: &'a dyn Progress,
}

impl Covariance<'_> {
    /// The mean of `k·kᵀ` in each of `sites`. It is cached by the digest at the root of the
    /// checkpoint's ledger, since patches hardly move it. A shard gives its own share alone.
    pub fn of(&self, sites: &[Site]) -> Result<Vec<Moment>> {
        let Some(cache) = self.cache.filter(|_| !self.step_cache.is_shard()) else {
            return self.measure(sites);
        };
        let root = self.unpatched.hex();
        let text = self.retain.source.map_or("samples".into(), |digest| digest.hex()[..16].to_owned());
        let name = |site: Site| format!("{root}-{text}-{}-{site}", self.per_neuron);
        let path = |site: Site| cache.join("covariance-3").join(name(site));
        let read = |&site: &Site| CachedStep::<()>::read(&path(site), &name(site), self.model.device()).ok();
        if let Some(cached) = sites.iter().map(|site| Some(Moment(read(site)?.tensors))).collect() {
            self.progress.note("the covariance comes from the cache");
            return Ok(cached);
        }
        let moments = self.measure(sites)?;
        let write = |(&site, moment): (&Site, &Moment)| {
            CachedStep::holding(moment.0.clone()).write(&path(site), &name(site))
        };
        if let Err(error) = sites.iter().zip(&moments).try_for_each(write) {
            self.progress.warn(&format!("the covariance is not cached: {error}"));
        }
        Ok(moments)
    }

    /// A partial sum is as large as the total, so each shard caches just one chunk, and an unsharded run caches none.
    fn measure(&self, sites: &[Site]) -> Result<Vec<Moment>> {
        let model = self.model;
        let neurons = model.architecture.inputs_of(model.architecture.last_site(0));
        let chunk = |chunk: usize, of: usize| {
            let (retain, replies) = (self.retain, &self.retain.replies.fitted);
            let besides_replies = |wanted: usize| wanted.saturating_sub(tokens(replies)).max(wanted / 2);
            let wanted = retain.supplied().clamp(FEWEST_PER_NEURON * neurons, self.per_neuron * neurons);
            let text = retain.take(besides_replies(wanted), self.progress)?;
            let all = [&text[..], replies].concat();
            let (own, mut moments) =
                (&all[chunk * all.len() / of..(chunk + 1) * all.len() / of], zeros(model, sites)?);
            self.progress.stage("Measuring the covariance of retain text", own.len() as u64);
            add_sequences(model, own, share(&all), (sites, &mut moments), self.progress).map(|()| moments)
        };
        if self.step_cache.is_alone() {
            return chunk(0, 1);
        }
        let listed = Digest::of(format!("{sites:?}").as_bytes());
        let stage = format!("covariance.{}", &listed.hex()[..16]);
        let strips =
            |own, of| Ok(CachedStep::holding(chunk(own, of)?.into_iter().flat_map(|sum| sum.0).collect()));
        let mut totals = zeros(model, sites)?;
        for cached in self.step_cache.by_shard(&stage, strips) {
            let mut found = cached?.tensors.into_iter();
            for total in &mut totals {
                total.add_strips(model, found.by_ref().take(total.0.len()).collect())?;
            }
        }
        Ok(totals)
    }
}
