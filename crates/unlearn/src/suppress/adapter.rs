//! What is trained: a LoRA on every matrix, `ΔW = A·B`. B is fixed and A is fitted.
//!
//! B spans the directions of a matrix's outputs in which a sample of the forget set and its placeholders has most of
//! its gradient. A then has every direction of the inputs with which to tell one person from another.
//!
//! If the model is itself a PEFT adapter, B spans that adapter's own B. The edit is then a change to its A matrices alone.

use candle_core::{DType, Tensor};
use ldede_apply::patch::{Change, MAX_DELTAS};
use ldede_core::{Error, Result};
use ldede_model::matmul::Matmul;
use ldede_model::random::Random;
use ldede_model::transformer::{LowRank, Model, Site, Tape, Trace};

use super::rows::{Row, passes, tree_of};
use crate::PlanContext;
use crate::linalg::{Cholesky, Matrix, columns_of, leading_directions, to_tensor};

/// A matrix whose outputs differ from the base's by less than this fraction was not fine-tuned.
const UNCHANGED: f32 = 1e-4;

/// Shrinks the directions in which a PEFT adapter's B is weak, since its A would have to change very much for them.
const RIDGE: f64 = 1e-3;

pub struct Adapter {
    /// In order. There is at least one.
    pub sites: Vec<Site>,
    /// `[inputs, rank]`, at first zero.
    pub lora_a: Vec<Tensor>,
    /// `[rank, outputs]`, with orthonormal rows.
    pub lora_b: Vec<Tensor>,
    /// For a PEFT adapter, `[rank, rank]` at each site: `lora_b` is this times the adapter's own B.
    pub mixes: Option<Vec<Tensor>>,
}

impl Adapter {
    /// Initialises the LoRA from the gradients on `rows`. A matrix that the fine-tune did not change gets no LoRA,
    /// since copying it from the base would undo its edit.
    pub fn new(
        plan: PlanContext,
        base: Option<&Model>,
        rank: usize,
        rows: &[Row],
        random: &mut Random,
    ) -> Result<Self> {
        let (model, shape) = (plan.model, &plan.model.architecture);
        let sites = shape.sites_in(plan.options.chosen_layers().unwrap_or((0..shape.layers).collect()));
        let factors = plan.earlier.iter().filter_map(|change| change.low_rank.as_ref());
        let taken: usize = factors.map(|factors| 4 * (factors.left.len() + factors.right.len())).sum();
        let free = (MAX_DELTAS as usize * 15 / 16).saturating_sub(taken);
        if model.stored.is_adapter() {
            return Self::refitting(model, sites, free);
        }
        // Queries, keys and values may be three tensors, each with its own copy of A.
        let bytes = |&site: &Site| 4 * (3 * shape.inputs_of(site) + shape.outputs_of(site));
        let room = free / sites.iter().map(bytes).sum::<usize>();
        if room == 0 {
            return Err(too_large());
        }
        let rank = (rank / sites.len()).clamp(1, room);
        let mut found = Vec::new();
        let rows = passes(model, rows).next().unwrap_or_default();
        log_odds_backward(model, &sites, rows, |at, trace, grad| {
            if let Some(base) = base {
                let inputs = model.input_of(trace, sites[at].module)?;
                let outputs = model.product(sites[at], &inputs)?;
                let added = (&outputs - base.product(sites[at], &inputs)?)?;
                let size = |x: &Tensor| x.abs()?.sum_all()?.to_scalar::<f32>();
                if size(&added)? <= UNCHANGED * size(&outputs)? {
                    return Ok(());
                }
            }
            // Divide each row by the square root of its norm, so that the first token's huge gradient does not
            // dominate.
            let grad = grad.broadcast_div(&(grad.sqr()?.sum_keepdim(1)?.powf(0.25)? + 1e-12)?)?;
            let directions = leading_directions(&columns_of(&grad)?, rank, random)?;
            found.push((sites[at], to_tensor(&directions.transpose().to_owned(), model.device())?));
            Ok(())
        })?;
        if found.is_empty() {
            return Err(Error::input(
                "the matrices to edit are the same in the base model, so the secrets are not in them",
            )
            .hint("give --base none if they were learnt in pre-training"));
        }
        let (sites, lora_b) = found.into_iter().rev().unzip();
        Self::at_zero(model, sites, lora_b, None)
    }

    /// On those of the `sites` where the model's own adapter has a LoRA. The changes may take this many `bytes`.
    fn refitting(model: &Model, sites: Vec<Site>, bytes: usize) -> Result<Self> {
        let (mut adapted, mut lora_b, mut mixes, mut size) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for site in sites {
            let Some(own) = model.lora_b(site)? else { continue };
            let (rank, own) = (own.dim(0)?, columns_of(&own)?);
            let mix = Cholesky::of(own.transpose() * &own, RIDGE)?.whiten(Matrix::identity(rank, rank));
            adapted.push(site);
            lora_b.push(to_tensor(&(&mix * own.transpose()), model.device())?);
            mixes.push(to_tensor(&mix, model.device())?);
            size += 4 * rank * (rank + model.architecture.inputs_of(site));
        }
        if adapted.is_empty() {
            return Err(Error::input("the adapter has no trained LoRA on the matrices that can be edited")
                .hint("`ldede-patch merge` it, and plan on the result"));
        }
        if size > bytes {
            return Err(too_large());
        }
        Self::at_zero(model, adapted, lora_b, Some(mixes))
    }

    fn at_zero(
        model: &Model,
        sites: Vec<Site>,
        lora_b: Vec<Tensor>,
        mixes: Option<Vec<Tensor>>,
    ) -> Result<Self> {
        let shape = &model.architecture;
        let zero = |(&site, b): (&Site, &Tensor)| {
            Tensor::zeros((shape.inputs_of(site), b.dim(0)?), DType::F32, b.device())
        };
        let lora_a = sites.iter().zip(&lora_b).map(zero).collect::<Result<_, _>>()?;
        Ok(Self { sites, lora_a, lora_b, mixes })
    }

    /// `model` with this adapter, less the part of each A that is already `merged` into it.
    pub fn added_to(&self, model: &Model, merged: &[Tensor]) -> Result<Model> {
        let mut model = model.clone();
        for (at, &site) in self.sites.iter().enumerate() {
            model.try_out(
                site,
                LowRank { lora_a: (&self.lora_a[at] - &merged[at])?, lora_b: self.lora_b[at].clone() },
            );
        }
        Ok(model)
    }

    /// The LoRA with these A matrices, as the changes that a patch records.
    pub fn changes(&self, model: &Model, lora_a: &[Tensor]) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for (at, (&site, lora_a)) in self.sites.iter().zip(lora_a).enumerate() {
            changes.extend(match &self.mixes {
                Some(mixes) => model.refitting(site, &lora_a.mm(&mixes[at])?)?,
                None => model
                    .adding(site, &LowRank { lora_a: lora_a.clone(), lora_b: self.lora_b[at].clone() })?,
            });
        }
        Ok(changes)
    }

    pub fn zeros(&self) -> Result<Vec<Tensor>> {
        Ok(self.lora_a.iter().map(Tensor::zeros_like).collect::<Result<_, _>>()?)
    }

    /// Backpropagates `grad_features` through `tape`, and adds each A's gradient to `totals`. A matrix that was swapped
    /// for the base's has lost its LoRA, and gets no gradient.
    pub fn add_gradients(
        &self,
        model: &Model,
        tape: Tape,
        grad_features: &Tensor,
        totals: &mut [Tensor],
    ) -> Result<()> {
        tape.each_site(grad_features, &self.sites, |at, trace, grad| {
            if model.is_trying_out(self.sites[at]) {
                let inputs = model.input_of(trace, self.sites[at].module)?;
                let own = model.multiply(&inputs.t()?, &model.multiply(grad, &self.lora_b[at].t()?)?)?;
                totals[at] = model.kernels.add(own, &totals[at])?;
            }
            Ok(())
        })
    }
}

fn too_large() -> Error {
    Error::input("the edit would not fit in a deltas file").hint("plan afresh, or edit fewer --layers")
}

/// Hands `visit` each site's gradient of the summed log-odds of the `rows`' scored tokens, the last site first.
/// Memorised tokens have a probability near 1, so their log-probabilities would have no gradient.
pub fn log_odds_backward(
    model: &Model,
    sites: &[Site],
    rows: &[Row],
    visit: impl FnMut(usize, &Trace, &Tensor) -> Result<()>,
) -> Result<()> {
    let (tree, chosen) = tree_of(model, rows);
    let (tree_rows, first) = (model.rows(&tree)?, sites[0].layer);
    let tape = model.record(&tree_rows, model.before(&tree_rows, first)?, first, &chosen)?;
    let tokens: Vec<u32> = rows.iter().flat_map(Row::targets).collect();
    let (_, grad_features) = model.log_odds_with_gradient(&tape.features, &tokens)?;
    tape.each_site(&grad_features, sites, visit)
}
