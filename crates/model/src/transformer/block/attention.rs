//! Attention, from the QKV projection's output to the output projection's input.

use candle_core::Tensor;
use ldede_core::Result;

use super::carried::Carried;
use crate::transformer::ops::{Heads, Norm, Rule};
use crate::transformer::rows::LayerCache;
use crate::transformer::{Model, Rows};

pub struct AttentionTrace {
    /// The projections before the query and key norms, if the model has those.
    unnormed: Option<Tensor>,
    /// `[rows, queries | keys | values]`, rotated.
    projected: Tensor,
    /// For gated attention: the sigmoid gates, and the gated output.
    gated: Option<[Tensor; 2]>,
}

/// `count` columns from `start` on.
pub fn columns(x: &Tensor, start: usize, count: usize) -> Result<Tensor> {
    Ok(x.narrow(1, start, count)?.contiguous()?)
}

/// Applies `change` to the columns of each norm in turn, whose numbers are `widths`. It gets the norm, and those columns
/// of each input reshaped to the norm's width. Any further columns are copied from the first input.
pub fn each_head<const N: usize>(
    norms: &[Norm],
    widths: &[usize],
    inputs: [&Tensor; N],
    change: impl Fn(&Norm, &[Tensor]) -> candle_core::Result<Tensor>,
) -> Result<Tensor> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (norm, &width) in norms.iter().zip(widths) {
        let by_head =
            inputs.iter().map(|x| x.narrow(1, start, width)?.reshape(((), norm.weight.elem_count())));
        parts.push(change(norm, &by_head.collect::<Result<Vec<_>, _>>()?)?.reshape(((), width))?);
        start += width;
    }
    let rest = inputs[0].dim(1)? - start;
    parts.extend((rest > 0).then(|| columns(inputs[0], start, rest)).transpose()?);
    Ok(Tensor::cat(&parts, 1)?)
}

impl Model {
    pub(super) fn attention(
        &self,
        layer: usize,
        rows: &Rows,
        all: Tensor,
        (cache, carried): (Option<&LayerCache>, &mut Carried),
    ) -> Result<(Tensor, AttentionTrace)> {
        let (shape, block, kernels) = (&self.architecture, &self.blocks[layer], self.kernels);
        let (heads, own) = (shape.heads_of(layer), self.own_heads(layer));
        let mut projected = match shape.projections_of(layer) {
            2 => Tensor::cat(&[&all, &columns(&all, heads.query_width(), heads.key_width())?], 1)?,
            _ => columns(&all, 0, own.projected_width())?,
        };
        let mut unnormed = None;
        if !block.head_norms.is_empty() {
            projected =
                each_head(&block.head_norms, &widths(own), [unnormed.insert(projected)], |norm, x| {
                    kernels.norm(norm, &x[0])
                })?;
        }
        projected = self.positioned(layer, rows, projected, 1.0)?;
        let slot = &mut carried.0[self.slot_of(layer)];
        if let Some(borrowed) = slot.as_ref().filter(|_| shape.lender_to(layer).is_some()) {
            projected = Tensor::cat(&[&projected, borrowed], 1)?;
        }
        let memory = columns(&projected, heads.query_width(), 2 * heads.key_width())?;
        if self.lends(layer) {
            *slot = Some(memory.clone());
        }
        let mut mixed = kernels.attend(
            heads,
            &projected,
            &rows.after(cache, memory)?,
            &rows.visible,
            block.sinks.as_ref(),
        )?;
        let mut gated = None;
        if shape.attention_gates() > 0 {
            let gates = columns(&all, heads.projected_width(), heads.query_width())?;
            let open = (gates.neg()?.exp()? + 1.0)?.recip()?;
            mixed = (mixed * &open)?;
            gated = Some([open, mixed.clone()]);
        }
        Ok((mixed, AttentionTrace { unnormed, projected, gated }))
    }

    /// The gradient at the projections. LRP holds the gates constant.
    pub(super) fn attention_back(
        &self,
        layer: usize,
        rows: &Rows,
        AttentionTrace { unnormed, projected, gated }: &AttentionTrace,
        (mut grad_mixed, carried): (Tensor, &mut Carried),
        rule: Rule,
    ) -> Result<Tensor> {
        let (shape, block, kernels) = (&self.architecture, &self.blocks[layer], self.kernels);
        let (heads, mut grad_gates) = (shape.heads_of(layer), None);
        if let Some([open, mixed]) = gated {
            grad_gates = Some(match rule {
                Rule::Gradient => ((&grad_mixed * mixed)? * (1.0 - open)?)?,
                Rule::Lrp => open.zeros_like()?,
            });
            grad_mixed = (grad_mixed * open)?;
        }
        let mut gradient = kernels.attend_back(
            heads,
            projected,
            (&rows.visible, block.sinks.as_ref()),
            &grad_mixed,
            rule,
        )?;
        let (queries, keys, slot) = (heads.query_width(), heads.key_width(), self.slot_of(layer));
        if shape.lender_to(layer).is_some() {
            carried.add(slot, columns(&gradient, queries, 2 * keys)?)?;
            gradient = columns(&gradient, 0, queries)?;
        } else if let Some(lent) = carried.0[slot].take_if(|_| self.lends(layer)) {
            gradient = (gradient + lent.pad_with_zeros(1, queries, 0)?)?;
        }
        gradient = self.positioned(layer, rows, gradient, -1.0)?;
        if let Some(unnormed) = unnormed {
            let back = |norm: &_, both: &[Tensor]| kernels.norm_back(norm, &both[1], &both[0], rule);
            gradient =
                each_head(&block.head_norms, &widths(self.own_heads(layer)), [&gradient, unnormed], back)?;
        }
        if shape.projections_of(layer) == 2 {
            let at_values = columns(&gradient, queries + keys, keys)?.pad_with_zeros(1, queries, 0)?;
            gradient = (columns(&gradient, 0, queries + keys)? + at_values)?;
        }
        Ok(grad_gates.into_iter().try_fold(gradient, |gradient, more| Tensor::cat(&[gradient, more], 1))?)
    }

    /// The heads that a layer computes itself.
    fn own_heads(&self, layer: usize) -> Heads {
        let heads = self.architecture.heads_of(layer);
        Heads { keys: self.architecture.lender_to(layer).map_or(heads.keys, |_| 0), ..heads }
    }

    /// Applies RoPE, and any growth of the queries. A `direction` of −1 is the backward pass.
    fn positioned(&self, layer: usize, rows: &Rows, projected: Tensor, direction: f32) -> Result<Tensor> {
        let Some(rotation) = self.rotation(rows, layer) else { return Ok(projected) };
        let heads = self.own_heads(layer);
        let rotated = self.kernels.rotate(heads, projected, rotation, direction)?;
        let Some(growth) = &rotation.query_growth else { return Ok(rotated) };
        let queries = columns(&rotated, 0, heads.query_width())?.broadcast_mul(growth)?;
        Ok(Tensor::cat(&[queries, columns(&rotated, heads.query_width(), 2 * heads.key_width())?], 1)?)
    }
}

fn widths(heads: Heads) -> [usize; 3] {
    [heads.query_width(), heads.key_width(), heads.key_width()]
}
