//! The backward pass, to the inputs only: the weights are frozen.

use candle_core::Tensor;

use super::architecture::Wiring;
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
        gradient: Tensor,
        rule: Rule,
        mut watch: impl FnMut(&Trace, Gradients) -> Result<()>,
    ) -> Result<Tensor> {
        traces.into_iter().rev().try_fold(gradient, |gradient, trace| {
            let at_keys = self.keys_back(trace.layer, &gradient)?;
            watch(&trace, Gradients { output: &gradient, keys: &at_keys })?;
            self.layer_back(rows, &trace, gradient, &at_keys, rule)
        })
    }

    /// Takes a gradient at a layer's output back to its keys.
    pub fn keys_back(&self, layer: usize, gradient: &Tensor) -> Result<Tensor> {
        let block = &self.blocks[layer];
        block.pending.iter().try_fold(block.mlp_out.back(gradient)?, |at_keys, edit| {
            Ok(self.kernels.add(at_keys, &gradient.matmul(&edit.writes.t()?)?.matmul(&edit.reads.t()?)?)?)
        })
    }

    fn layer_back(
        &self,
        rows: &Rows,
        trace: &Trace,
        at_output: Tensor,
        at_keys: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let (block, heads) = (&self.blocks[trace.layer], self.architecture.heads_of(trace.layer));
        let (kernels, wiring) = (self.kernels, self.architecture.wiring);
        // The gradient before a norm, from that at what read the norm and that at the stream after it.
        let joined = |norm, input, at_normed, at_stream: &Tensor| match wiring {
            Wiring::PostNorm => kernels.norm_back(norm, input, &kernels.add(at_normed, at_stream)?, rule),
            _ => kernels.add(kernels.norm_back(norm, input, &at_normed, rule)?, at_stream),
        };

        let inner = kernels.activate_back(self.architecture.mlp, &trace.pre_activation, at_keys, rule)?;
        let at_stream = joined(&block.mlp_norm, &trace.mlp_input, block.mlp_in.back(&inner)?, &at_output)?;

        let at_mixed =
            block.attention_out.back(if wiring == Wiring::Parallel { &at_output } else { &at_stream })?;
        let spread = |some: Tensor| match self.wanted(rows, trace.layer) {
            Some(wanted) => Tensor::zeros((trace.input.dim(0)?, some.dim(1)?), some.dtype(), some.device())?
                .index_add(wanted, &some, 0),
            None => Ok(some),
        };
        let (at_mixed, at_stream) = (spread(at_mixed)?, spread(at_stream)?);
        let mut at_projected =
            kernels.attend_back(heads, &trace.projected, &rows.visible, &at_mixed, rule)?;
        if let Some(rotation) = &rows.rotation {
            at_projected = kernels.rotate(heads, at_projected, rotation, -1.0)?;
        }
        if let Some((norms, unnormed)) = block.head_norms.as_ref().zip(trace.unnormed.as_ref()) {
            let back = |norm: &_, both: &[Tensor]| kernels.norm_back(norm, &both[1], &both[0], rule);
            at_projected = self.each_head(norms, [&at_projected, unnormed], back)?;
        }
        Ok(joined(&block.attention_norm, &trace.input, block.projection.back(&at_projected)?, &at_stream)?)
    }
}
