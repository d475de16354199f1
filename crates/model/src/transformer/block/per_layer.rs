//! A third sublayer, which gates an embedding that the layer has of each token, and adds that to the residual stream.

use std::f64::consts::FRAC_1_SQRT_2;

use candle_core::Tensor;
use ldede_core::Result;

use super::attention::columns;
use crate::transformer::Model;
use crate::transformer::ops::Rule;
use crate::transformer::weights::PerLayerWeights;

pub struct PerLayerTrace {
    /// The inputs of the two norms.
    projected: Tensor,
    outputs: Tensor,
    /// `[rows, gate | embedding]`.
    ungated: Tensor,
}

impl Model {
    /// What the sublayer adds to the `stream`. `embedding` is the first layer's input for the same `tokens`.
    pub(super) fn per_layer(
        &self,
        (layer, weights): (usize, &PerLayerWeights),
        tokens: &[u32],
        [stream, embedding]: [&Tensor; 2],
    ) -> Result<(Tensor, PerLayerTrace)> {
        let (PerLayerWeights { table, from_embedding, gate, out }, kernels) = (weights, self.kernels);
        let projected = self.linear(&from_embedding.0, embedding)?;
        let width = projected.dim(1)?;
        let looked_up = (columns(&table.rows(tokens)?, layer * width, width)? * (width as f64).sqrt())?;
        let own = ((kernels.norm(&from_embedding.1, &projected)? + looked_up)? * FRAC_1_SQRT_2)?;
        let ungated = Tensor::cat(&[self.linear(gate, stream)?, own], 1)?;
        let outputs = self.linear(&out.0, &kernels.activate(self.architecture.mlp, &ungated)?)?;
        Ok((kernels.norm(&out.1, &outputs)?, PerLayerTrace { projected, outputs, ungated }))
    }

    /// The gradients at the stream and at the embedding that it read.
    pub(super) fn per_layer_back(
        &self,
        weights: &PerLayerWeights,
        trace: &PerLayerTrace,
        gradient: &Tensor,
        rule: Rule,
    ) -> Result<[Tensor; 2]> {
        let (PerLayerWeights { from_embedding, gate, out, .. }, kernels) = (weights, self.kernels);
        let grad_gated =
            out.0.back(&kernels.norm_back(&out.1, &trace.outputs, gradient, rule)?, self.precision)?;
        let grad_ungated = kernels.activate_back(self.architecture.mlp, &trace.ungated, &grad_gated, rule)?;
        let width = trace.projected.dim(1)?;
        let grad_own = (columns(&grad_ungated, width, width)? * FRAC_1_SQRT_2)?;
        let grad_projected = kernels.norm_back(&from_embedding.1, &trace.projected, &grad_own, rule)?;
        Ok([
            gate.back(&columns(&grad_ungated, 0, width)?, self.precision)?,
            from_embedding.0.back(&grad_projected, self.precision)?,
        ])
    }
}
