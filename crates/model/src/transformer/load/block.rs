//! Reads one block's weights.

use candle_core::Tensor;
use ldede_core::Result;

use super::{PER_LAYER_TABLE, Source};
use crate::transformer::architecture::{Architecture, DeltaNet, Layout, Wiring};
use crate::transformer::ops::{Decay, Norm};
use crate::transformer::site::{Module, Site};
use crate::transformer::weights::{Block, DeltaWeights, Linear, PerLayerWeights};

/// The epsilon in a DeltaNet's L2 normalisation of queries and keys.
const LENGTH_EPSILON: f32 = 1e-6;

impl Source<'_> {
    pub(super) fn block(&self, layer: usize) -> Result<Block> {
        self.machine.stop.heed();
        let shape = self.architecture;
        let (Architecture { names, hidden_size, wiring, .. }, heads) = (&**shape, shape.heads_of(layer));
        let (hidden_size, wiring) = (*hidden_size, *wiring);
        let [before_attention, before_mlp] = [0, 1]
            .map(|at| (wiring != Wiring::Unnormed).then(|| self.stream_norm(2 * layer + at)).transpose());
        let norm = |name: &str, size: usize| self.norm(&self.module(layer, name), size);
        let [after_attention, after_mlp] =
            [0, 1].map(|at| names.output_norms.map(|names| norm(names[at], hidden_size)).transpose());
        let delta_net = shape.delta_net_at(layer);
        let normed =
            if shape.norms_across_heads { [heads.query_width(), heads.key_width()] } else { [heads.size; 2] };
        let own_norms = names.head_norms.iter().flatten().filter(|_| delta_net.is_none()).zip(normed);
        let value_norm = names.value_norm.then(|| self.bare_norm(heads.size, 1.0));
        let head_norms = own_norms.map(|(name, size)| norm(name, size)).chain(value_norm);
        let scalar = names.layer_scalar.map(|name| self.vector(&self.module(layer, name), 1)).transpose()?;
        Ok(Block {
            input_norms: [before_attention?, before_mlp?],
            linears: shape
                .modules()
                .iter()
                .map(|&module| self.site(Site { layer, module }))
                .collect::<Result<_>>()?,
            output_norms: [after_attention?, after_mlp?],
            head_norms: head_norms
                .take(if shape.lender_to(layer).is_some() { 1 } else { 3 })
                .collect::<Result<_>>()?,
            sinks: shape
                .sinks
                .then(|| self.vector(&self.module(layer, "self_attn.sinks"), heads.queries))
                .transpose()?,
            per_layer: shape.per_layer_input.map(|width| self.per_layer(layer, width)).transpose()?,
            scalar: scalar.map_or(Ok(1.0), |scalar| scalar.sum_all()?.to_scalar::<f32>())?.into(),
            delta_net: delta_net.map(|net| self.delta_net(layer, net)).transpose()?,
            experts: shape.experts.map(|routing| self.experts(layer, routing)).transpose()?,
        })
    }

    pub(super) fn site(&self, site: Site) -> Result<Linear> {
        let shape = self.architecture;
        let modules: Vec<_> = shape
            .stored_as(site)
            .into_iter()
            .map(|(name, outputs)| (self.module(site.layer, name), outputs))
            .collect();
        let bias = match site.module {
            Module::MlpIn | Module::MlpOut => shape.biases.mlp,
            _ if shape.delta_net_at(site.layer).is_some() => false,
            Module::Projection => shape.biases.projections,
            Module::AttentionOut => shape.biases.attention_out,
        };
        let projects = (site.module == Module::Projection).then_some(site.layer);
        self.linear(&modules, shape.inputs_of(site), bias, projects)
    }

    /// The residual stream's norm at `position` in execution order: there are two for each layer, and one more.
    pub(super) fn stream_norm(&self, position: usize) -> Result<Norm> {
        let Architecture { names, layers, hidden_size, wiring, .. } = **self.architecture;
        let inner =
            position.checked_sub(usize::from(wiring == Wiring::PostNorm)).filter(|&at| at < 2 * layers);
        let module = match inner {
            Some(at) => self.module(at / 2, [names.attention_norm, names.mlp_norm][at % 2]),
            None => format!("{}{}", self.prefix, names.outer_norm),
        };
        self.norm(&module, hidden_size)
    }

    fn delta_net(
        &self,
        layer: usize,
        &DeltaNet { heads, taps, names, .. }: &DeltaNet,
    ) -> Result<DeltaWeights> {
        let weight = |module| self.module(layer, module) + ".weight";
        let convolution = self.flattened(&weight(names.convolution), &[heads.mixed_width(), 1, taps])?;
        let convolution = convolution.reshape(((), taps))?.t()?.contiguous()?;
        let [log_rates, biases] =
            names.decay.map(|name| self.vector(&self.module(layer, name), heads.values));
        let rms_norm = |epsilon, weight| Norm { centred: false, epsilon, weight, bias: None };
        let size = heads.key_size as f32;
        let to_length = |length: f32| {
            let weight = Tensor::new(vec![length / size.sqrt(); heads.key_size], &self.machine.device);
            weight.map(|weight| rms_norm(LENGTH_EPSILON / size, weight))
        };
        Ok(DeltaWeights {
            heads,
            taps: (0..taps).rev().map(|tap| convolution.get(tap)).collect::<Result<_, _>>()?,
            head_norms: [to_length(size.sqrt().recip())?, to_length(1.0)?],
            decay: Decay { rates: log_rates?.exp()?.to_vec1()?, biases: biases?.to_vec1()? },
            // Unlike the family's other norms, it has no offset.
            norm: rms_norm(
                self.architecture.norm_epsilon,
                self.vector(&weight(names.norm), heads.value_size)?,
            ),
        })
    }

    fn per_layer(&self, layer: usize, width: usize) -> Result<PerLayerWeights> {
        let Architecture { layers, hidden_size, vocabulary, norm_epsilon, .. } = **self.architecture;
        let linear =
            |name, inputs, outputs| self.linear(&[(self.module(layer, name), outputs)], inputs, false, None);
        let projection = self.slice(
            &self.outer_weight("per_layer_model_projection"),
            &[layers * width, hidden_size],
            (layer, [width, hidden_size]),
            Layout::OutputsByInputs,
        )?;
        // The projection is divided by the root of `hidden_size` before its norm, which a larger epsilon does as well.
        let norm = Norm {
            epsilon: norm_epsilon * hidden_size as f32,
            ..self.norm(&format!("{}per_layer_projection_norm", self.prefix), width)?
        };
        Ok(PerLayerWeights {
            table: self.matrix(&[(self.outer_weight(PER_LAYER_TABLE), [vocabulary, layers * width])])?,
            from_embedding: (projection, norm),
            gate: linear("per_layer_input_gate", hidden_size, width)?,
            out: (
                linear("per_layer_projection", width, hidden_size)?,
                self.norm(&self.module(layer, "post_per_layer_input_norm"), hidden_size)?,
            ),
        })
    }
}
