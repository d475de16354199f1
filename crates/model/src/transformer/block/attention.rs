//! Attention, from the QKV projection's output to the output projection's input.

use candle_core::Tensor;
use ldede_core::Result;

use crate::transformer::ops::{Norm, Rule};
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

/// Applies `change` to the query columns and then the key columns, whose sizes are `widths`. It gets their norm, and
/// those columns of each input reshaped to the norm's width. The value columns are copied from the first input.
pub fn each_head<const N: usize>(
    norms: &[Norm; 2],
    widths: [usize; 2],
    inputs: [&Tensor; N],
    change: impl Fn(&Norm, &[Tensor]) -> candle_core::Result<Tensor>,
) -> Result<Tensor> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (norm, width) in norms.iter().zip(widths) {
        let by_head =
            inputs.iter().map(|x| x.narrow(1, start, width)?.reshape(((), norm.weight.elem_count())));
        parts.push(change(norm, &by_head.collect::<Result<Vec<_>, _>>()?)?.reshape(((), width))?);
        start += width;
    }
    parts.push(columns(inputs[0], start, inputs[0].dim(1)? - start)?);
    Ok(Tensor::cat(&parts, 1)?)
}

impl Model {
    pub(super) fn attention(
        &self,
        layer: usize,
        rows: &Rows,
        all: Tensor,
        cache: Option<&LayerCache>,
    ) -> Result<(Tensor, AttentionTrace)> {
        let (heads, kernels) = (self.architecture.heads_of(layer), self.kernels);
        let (mut projected, mut unnormed) = (columns(&all, 0, heads.projected_width())?, None);
        if let Some(norms) = &self.blocks[layer].head_norms {
            let widths = [heads.query_width(), heads.key_width()];
            projected =
                each_head(norms, widths, [unnormed.insert(projected)], |norm, x| kernels.norm(norm, &x[0]))?;
        }
        if let Some(rotation) = self.rotation(rows, layer) {
            projected = kernels.rotate(heads, projected, rotation, 1.0)?;
        }
        let memory = rows.after(cache, columns(&projected, heads.query_width(), 2 * heads.key_width())?)?;
        let (mut mixed, mut gated) = (kernels.attend(heads, &projected, &memory, &rows.visible)?, None);
        if self.architecture.attention_gates() > 0 {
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
        mut grad_mixed: Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let (heads, kernels, mut grad_gates) = (self.architecture.heads_of(layer), self.kernels, None);
        if let Some([open, mixed]) = gated {
            grad_gates = Some(match rule {
                Rule::Gradient => ((&grad_mixed * mixed)? * (1.0 - open)?)?,
                Rule::Lrp => open.zeros_like()?,
            });
            grad_mixed = (grad_mixed * open)?;
        }
        let mut gradient = kernels.attend_back(heads, projected, &rows.visible, &grad_mixed, rule)?;
        if let Some(rotation) = self.rotation(rows, layer) {
            gradient = kernels.rotate(heads, gradient, rotation, -1.0)?;
        }
        if let Some((norms, unnormed)) = self.blocks[layer].head_norms.as_ref().zip(unnormed.as_ref()) {
            let back = |norm: &_, both: &[Tensor]| kernels.norm_back(norm, &both[1], &both[0], rule);
            gradient =
                each_head(norms, [heads.query_width(), heads.key_width()], [&gradient, unnormed], back)?;
        }
        Ok(grad_gates.into_iter().try_fold(gradient, |gradient, more| Tensor::cat(&[gradient, more], 1))?)
    }
}
