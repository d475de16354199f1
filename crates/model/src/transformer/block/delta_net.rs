//! A Gated DeltaNet, from the input projection's output to the output projection's input.
//!
//! The queries, keys and values pass through a short causal convolution, and then the delta rule. Each head's output is
//! normalised and gated.

use candle_core::{DType, Device, Tensor};
use ldede_core::Result;

use super::attention::{columns, each_head};
use crate::transformer::ops::{Activation, DeltaInputs, Mlp, Rule};
use crate::transformer::rows::LayerCache;
use crate::transformer::weights::DeltaWeights;
use crate::transformer::{Model, Rows};

const SILU: Mlp = Mlp { activation: Activation::Silu, gated: false };
const GATE: Mlp = Mlp { gated: true, ..SILU };

pub struct DeltaTrace {
    weights: DeltaWeights,
    convolved: Tensor,
    /// The convolution's output after SiLU, before the query and key norms.
    unnormed: Tensor,
    inputs: DeltaInputs,
    /// The delta rule's output, `[rows · value heads, value_size]`.
    recalled: Tensor,
    /// `[rows, gates | the delta rule's output, normalised]`.
    ungated: Tensor,
}

impl Model {
    pub(super) fn delta_net(
        &self,
        weights: &DeltaWeights,
        rows: &Rows,
        projected: &Tensor,
        cache: Option<&LayerCache>,
    ) -> Result<(Tensor, DeltaTrace)> {
        let (DeltaWeights { heads, taps, .. }, kernels) = (weights, self.kernels);
        let (mixed_width, value_width) = (heads.mixed_width(), heads.value_width());
        let own = columns(projected, 0, mixed_width)?;
        let (mut convolved, all) = (own.broadcast_mul(&taps[0])?, rows.after(cache, own)?);
        for (back, tap) in taps.iter().enumerate().skip(1) {
            let (earlier, present) = rows.visible.ancestors(back, self.device())?;
            let term = all.index_select(&earlier, 0)?.broadcast_mul(&present)?.broadcast_mul(tap)?;
            convolved = kernels.add(convolved, &term)?;
        }
        let unnormed = kernels.activate(SILU, &convolved)?;
        let widths = [heads.key_width(); 2];
        let mixed =
            each_head(&weights.head_norms, &widths, [&unnormed], |norm, x| kernels.norm(norm, &x[0]))?;
        let inputs = DeltaInputs {
            heads: *heads,
            decay: weights.decay.clone(),
            mixed: mixed.to_device(&Device::Cpu)?,
            gates: columns(projected, mixed_width + value_width, 2 * heads.values)?
                .to_device(&Device::Cpu)?,
            updates: match cache.and_then(|cache| cache.updates.clone()) {
                Some(updates) => updates,
                None => Tensor::zeros(heads.updates(rows.range.len()), DType::F32, &Device::Cpu)?,
            },
        };
        let recalled =
            inputs.recall(&rows.visible)?.to_device(self.device())?.reshape(((), heads.value_size))?;
        let normed = kernels.norm(&weights.norm, &recalled)?.reshape(((), value_width))?;
        let ungated = Tensor::cat(&[columns(projected, mixed_width, value_width)?, normed], 1)?;
        let output = kernels.activate(GATE, &ungated)?;
        Ok((output, DeltaTrace { weights: weights.clone(), convolved, unnormed, inputs, recalled, ungated }))
    }

    /// The gradient at the projections.
    pub(super) fn delta_net_back(
        &self,
        rows: &Rows,
        trace: &DeltaTrace,
        grad_output: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let (DeltaWeights { heads, taps, head_norms, norm, .. }, kernels) = (&trace.weights, self.kernels);
        let width = heads.value_width();
        let grad_ungated = kernels.activate_back(GATE, &trace.ungated, grad_output, rule)?;
        let grad_normed = columns(&grad_ungated, width, width)?.reshape(((), heads.value_size))?;
        let grad_recalled =
            kernels.norm_back(norm, &trace.recalled, &grad_normed, rule)?.to_device(&Device::Cpu)?;
        let [grad_mixed, grad_gates] = trace
            .inputs
            .recall_back(&rows.visible, &grad_recalled, rule)?
            .map(|it| it.to_device(self.device()));
        let back = |norm: &_, both: &[Tensor]| kernels.norm_back(norm, &both[1], &both[0], rule);
        let grad_unnormed =
            each_head(head_norms, &[heads.key_width(); 2], [&grad_mixed?, &trace.unnormed], back)?;
        let grad_convolved = kernels.activate_back(SILU, &trace.convolved, &grad_unnormed, rule)?;
        let mut gradient = grad_convolved.broadcast_mul(&taps[0])?;
        for (back, tap) in taps.iter().enumerate().skip(1) {
            let (earlier, present) = rows.visible.ancestors(back, self.device())?;
            let term = grad_convolved.broadcast_mul(&present)?.broadcast_mul(tap)?;
            gradient = kernels.add(gradient, &kernels.scatter_rows(&term, &earlier, rows.range.len())?)?;
        }
        Ok(Tensor::cat(&[gradient, columns(&grad_ungated, 0, width)?, grad_gates?], 1)?)
    }
}
