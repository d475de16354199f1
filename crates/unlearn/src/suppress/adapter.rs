//! What is trained: a LoRA on every matrix, `ΔW = A·B`. B is fixed and A is fitted.
//!
//! B spans the directions of a matrix's outputs in which a sample of the forget set and its placeholders has most of
//! its gradient. A then has every direction of the inputs with which to tell one person from another.
//!
//! If the model is itself a PEFT adapter, `refit` chooses B so that the edit fits in that adapter's own matrices.

use candle_core::{DType, Tensor};
use ldede_apply::patch::{Change, MAX_DELTAS};
use ldede_core::{Error, Result};
use ldede_model::random::Random;
use ldede_model::transformer::{LowRank, Model, Site, Tape, Trace, Trained};

use super::refit::{Refit, SPARE, SPARE_KL, usage};
use super::rows::{Row, features, passes, tree_of};
use crate::PlanContext;
use crate::linalg::{Matrix, columns_of, leading_directions, to_tensor};

/// A matrix whose outputs differ from the base's by less than this fraction was not fine-tuned.
const UNCHANGED: f32 = 1e-4;

pub struct Adapter {
    /// In order. There is at least one.
    pub sites: Vec<Site>,
    /// `[inputs, rank]`, at first zero.
    pub lora_a: Vec<Tensor>,
    /// `[rank, outputs]`, with orthonormal rows.
    pub lora_b: Vec<Tensor>,
    /// For a PEFT adapter.
    pub refits: Option<Vec<Refit>>,
}

impl Adapter {
    /// Initialises the LoRA from the gradients on the `forget` rows. A matrix that the fine-tune did not change gets no LoRA,
    /// since copying it from the base would undo its edit.
    pub fn new(
        plan: PlanContext,
        base: Option<&Model>,
        rank: usize,
        [forget, retain]: [&[Row]; 2],
        random: &mut Random,
    ) -> Result<Self> {
        let (model, shape) = (plan.model, &plan.model.architecture);
        let sites = shape.sites_in(plan.options.chosen_layers().unwrap_or((0..shape.layers).collect()));
        let factors = plan.earlier.iter().filter_map(|change| change.low_rank.as_ref());
        let taken: usize = factors.map(|factors| 4 * (factors.left.len() + factors.right.len())).sum();
        let free = (MAX_DELTAS as usize * 15 / 16).saturating_sub(taken);
        let forget = passes(model, forget).next().unwrap_or_default();
        if model.stored.is_adapter() {
            return Self::refitting(plan, sites, free, [forget, retain], random);
        }
        // Queries, keys and values may be three tensors, each with its own copy of A.
        let bytes = |&site: &Site| 4 * (3 * shape.inputs_of(site) + shape.outputs_of(site));
        let room = free / sites.iter().map(bytes).sum::<usize>();
        if room == 0 {
            return Err(too_large());
        }
        let rank = (rank / sites.len()).clamp(1, room);
        let mut found = Vec::new();
        log_odds_backward(model, &sites, forget, |at, trace, grad| {
            if let Some(base) = base {
                let inputs = model.input_of(trace, sites[at].module)?;
                let outputs = model.product(sites[at], &inputs)?;
                let added = (&outputs - base.product(sites[at], &inputs)?)?;
                let size = |x: &Tensor| x.abs()?.sum_all()?.to_scalar::<f32>();
                if size(&added)? <= UNCHANGED * size(&outputs)? {
                    return Ok(());
                }
            }
            let directions = leading_directions(&tempered(grad)?, rank, random)?;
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
    fn refitting(
        plan: PlanContext,
        sites: Vec<Site>,
        bytes: usize,
        [forget, retain]: [&[Row]; 2],
        random: &mut Random,
    ) -> Result<Self> {
        let model = plan.model;
        let each = model.trained(&sites, plan.earlier)?.into_iter().zip(sites);
        let (loras, sites): (Vec<_>, Vec<_>) = each.filter(|(loras, _)| !loras.is_empty()).unzip();
        if sites.is_empty() {
            return Err(Error::input("the adapter has no trained LoRA on the matrices that can be edited")
                .hint("`ldede-patch merge` it, and plan on the result"));
        }
        let size = |own: &Trained| {
            4 * (2 * own.rank().pow(2) + own.lora.lora_a.elem_count() + own.lora.lora_b.elem_count())
        };
        if loras.iter().flatten().map(size).sum::<usize>() > bytes {
            return Err(too_large());
        }
        let usages = |trace: &Trace, at: usize| {
            let inputs = model.input_of(trace, sites[at].module)?;
            loras[at].iter().map(|own| usage(own, &inputs)).collect::<Result<Vec<_>>>()
        };
        // A plan that is being continued has freed them already.
        let shares = if plan.earlier.is_empty() { &SPARE[..] } else { &[] };
        let mut parts = passes(model, retain);
        let (measured, tested) = (parts.next().unwrap_or_default(), parts.next());
        let (tree, _) = tree_of(model, measured);
        let (rows, mut retained) = (model.rows(&tree)?, vec![Vec::new(); sites.len()]);
        model.run(&rows, model.embed(&rows)?, 0..model.architecture.layers, |trace| {
            for at in (0..sites.len()).filter(|&at| sites[at].layer == trace.layer) {
                retained[at] = usages(&trace, at)?;
            }
            Ok(())
        })?;
        let mut freeing = |spare| {
            let mut found = Vec::new();
            log_odds_backward(model, &sites, forget, |at, trace, grad| {
                let both = usages(trace, at)?.into_iter().zip(&retained[at]).map(|(own, other)| own + other);
                let own = loras[at].iter().cloned().zip(both).collect();
                found.push(Refit::new(own, spare, &tempered(grad)?, random)?);
                Ok(())
            })?;
            let (refits, lora_b) = found.into_iter().rev().unzip();
            Self::at_zero(model, sites.clone(), lora_b, Some(refits))
        };
        for &spare in shares {
            let adapter = freeing(spare)?;
            let freed = model.patched(&adapter.changes(model, &adapter.lora_a)?)?;
            let kl = mean_kl([model, &freed], tested.unwrap_or(measured))?;
            if kl <= SPARE_KL {
                return Ok(adapter);
            }
        }
        freeing(0.0)
    }

    fn at_zero(
        model: &Model,
        sites: Vec<Site>,
        lora_b: Vec<Tensor>,
        refits: Option<Vec<Refit>>,
    ) -> Result<Self> {
        let shape = &model.architecture;
        let zero = |(&site, b): (&Site, &Tensor)| {
            Tensor::zeros((shape.inputs_of(site), b.dim(0)?), DType::F32, b.device())
        };
        let lora_a = sites.iter().zip(&lora_b).map(zero).collect::<Result<_, _>>()?;
        Ok(Self { sites, lora_a, lora_b, refits })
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
            changes.extend(match &self.refits {
                Some(refits) => refits[at].changes(lora_a)?,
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
                let hidden = model.multiply(grad, &self.lora_b[at].t()?)?;
                totals[at] = model.add_product(totals[at].clone(), &inputs.t()?, &hidden)?;
            }
            Ok(())
        })
    }
}

/// A column for each token's gradient, divided by the square root of its norm so that the first token's does not dominate.
fn tempered(grad: &Tensor) -> Result<Matrix> {
    columns_of(&grad.broadcast_div(&(grad.sqr()?.sum_keepdim(1)?.powf(0.25)? + 1e-12)?)?)
}

/// KL(original ‖ edited), in nats a scored token.
fn mean_kl([original, edited]: [&Model; 2], rows: &[Row]) -> Result<f32> {
    let [teacher, own] =
        [original, edited].map(|model| Result::<Tensor>::Ok(Tensor::cat(&features(model, rows)?, 0)?));
    let (each, _) = original.kl_with_gradient(&teacher?, &own?)?;
    Ok(each.iter().sum::<f32>() / each.len() as f32)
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
