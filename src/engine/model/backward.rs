//! The backward pass, to the inputs only: the weights are frozen.

use candle_core::Tensor;

use super::{Model, Rows, Trace};
use crate::Result;
use crate::engine::ops::Rule;

/// The gradients that reach one layer's MLP output projection.
pub struct Gradients<'a> {
    /// At the layer's output, `[rows, width]`.
    pub output: &'a Tensor,
    /// At its keys, `[rows, neurons]`.
    pub keys: &'a Tensor,
}

impl Model {
    /// Takes `gradient`, at the output of the last trace, back to the input of the first.
    pub fn backward(
        &self,
        rows: &Rows,
        traces: Vec<Trace>,
        mut gradient: Tensor,
        rule: Rule,
        mut watch: impl FnMut(&Trace, Gradients) -> Result<()>,
    ) -> Result<Tensor> {
        let kernels = self.kernels;
        for trace in traces.into_iter().rev() {
            let (block, heads) = (&self.blocks[trace.layer], self.heads(trace.layer));

            let mut at_keys = gradient.matmul(&block.mlp_out.weight.t()?)?;
            if let Some(edit) = &block.pending {
                at_keys =
                    kernels.add(at_keys, &gradient.matmul(&edit.writes.t()?)?.matmul(&edit.reads.t()?)?)?;
            }
            watch(&trace, Gradients { output: &gradient, keys: &at_keys })?;
            let inner =
                kernels.activate_back(self.architecture.mlp, &trace.pre_activation, &at_keys, rule)?;
            let at_norm = inner.matmul(&block.mlp_in.weight.t()?)?;
            gradient = kernels
                .add(kernels.norm_back(&block.mlp_norm, &trace.attended, &at_norm, rule)?, &gradient)?;

            let at_mixed = gradient.matmul(&block.attention_out.weight.t()?)?;
            let mut at_projected =
                kernels.attend_back(heads, &trace.projected, &rows.visible, &at_mixed, rule)?;
            if let Some(rotation) = &rows.rotation {
                at_projected = kernels.rotate(heads, at_projected, rotation, -1.0)?;
            }
            let at_norm = at_projected.matmul(&block.projection.weight.t()?)?;
            gradient = kernels
                .add(kernels.norm_back(&block.attention_norm, &trace.input, &at_norm, rule)?, &gradient)?;
        }
        Ok(gradient)
    }
}
