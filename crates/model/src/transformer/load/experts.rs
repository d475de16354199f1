//! Reads one block's router and experts.

use ldede_core::Result;

use super::Source;
use crate::transformer::architecture::{Beside, Experts, Layout};
use crate::transformer::ops::Norm;
use crate::transformer::weights::{ExpertWeights, Linear};

impl Source<'_> {
    pub(super) fn experts(&self, layer: usize, routing: Experts) -> Result<ExpertWeights> {
        let (Experts { count, modules, router, beside, .. }, hidden_size) =
            (routing, self.architecture.hidden_size);
        let has_router =
            |module: &&&str| self.stored.has(&self.module(layer, &format!("{module}{router}.weight")));
        let path = self.module(layer, modules.iter().find(has_router).unwrap_or(&modules[0]));
        let norm = |name: &str| self.norm(&self.module(layer, name), hidden_size);
        let linear = |name: &str, outputs, bias| {
            self.linear(&[(format!("{path}{name}"), outputs)], hidden_size, bias, None)
        };
        let (input_norms, output_norms, scales) = if beside == Beside::Normed {
            let weight =
                (self.vector(&format!("{path}router.scale"), hidden_size)? / (hidden_size as f64).sqrt())?;
            (
                [Norm { weight, ..self.bare_norm(hidden_size, 1.0)? }, norm("pre_feedforward_layernorm_2")?],
                [Some(norm("post_feedforward_layernorm_1")?), Some(norm("post_feedforward_layernorm_2")?)],
                self.vector(&format!("{path}router.per_expert_scale"), count)?.to_vec1()?,
            )
        } else {
            let norm = self.stream_norm(2 * layer + 1)?;
            ([norm.clone(), norm], [None, None], vec![1.0; count])
        };
        Ok(ExpertWeights {
            routing,
            input_norms,
            router: linear(router, count, routing.clamp.is_some())?,
            scales,
            each: (0..count)
                .map(|number| self.expert(&format!("{path}experts."), number, routing))
                .collect::<Result<_>>()?,
            gate: (beside == Beside::Gated).then(|| linear("shared_expert_gate", 1, false)).transpose()?,
            output_norms,
        })
    }

    /// Experts are stored either apart, or stacked as in transformers 5.
    fn expert(&self, path: &str, number: usize, routing: Experts) -> Result<[Linear; 2]> {
        let (Experts { count, width, clamp, matrices, .. }, hidden_size) =
            (routing, self.architecture.hidden_size);
        if !self.stored.has(&format!("{path}gate_up_proj")) && clamp.is_none() {
            let [gate, up, down] = matrices.map(|name| format!("{path}{number}.{name}"));
            return Ok([
                self.linear(&[(gate, width), (up, width)], hidden_size, false, None)?,
                self.linear(&[(down, hidden_size)], width, false, None)?,
            ]);
        }
        let slice = |name: &str, inputs: usize, outputs: usize| {
            let (layout, size) = match clamp {
                Some(_) => (Layout::InputsByOutputs, [inputs, outputs]),
                None => (Layout::OutputsByInputs, [outputs, inputs]),
            };
            let biases =
                || self.matrix(&[(format!("{path}{name}_bias"), [count, outputs])])?.rows(&[number as u32]);
            Result::<_>::Ok(Linear {
                bias: clamp.map(|_| biases()).transpose()?,
                ..self.slice(&format!("{path}{name}"), &[count, size[0], size[1]], (number, size), layout)?
            })
        };
        Ok([slice("gate_up_proj", hidden_size, 2 * width)?, slice("down_proj", width, hidden_size)?])
    }
}
