//! Reads one block's weights.

use candle_core::Tensor;
use ldede_core::Result;

use super::Source;
use crate::transformer::architecture::{Architecture, DeltaNet, Experts, Wiring};
use crate::transformer::ops::{Decay, Norm};
use crate::transformer::site::{Module, Site};
use crate::transformer::weights::{Block, DeltaWeights, ExpertWeights, Linear};

/// The epsilon in a DeltaNet's L2 normalisation of queries and keys.
const LENGTH_EPSILON: f32 = 1e-6;

impl Source<'_> {
    pub(super) fn block(&self, layer: usize) -> Result<Block> {
        self.stop.heed();
        let shape = self.architecture;
        let Architecture { names, heads, hidden_size, wiring, .. } = **shape;
        let [before_attention, before_mlp] = [0, 1]
            .map(|at| (wiring != Wiring::Unnormed).then(|| self.stream_norm(2 * layer + at)).transpose());
        let pair = |names: Option<[&str; 2]>, sizes: [usize; 2]| -> Result<Option<[Norm; 2]>> {
            let Some(names) = names else { return Ok(None) };
            let [first, second] = [0, 1].map(|at| self.norm(&self.module(layer, names[at]), sizes[at]));
            Ok(Some([first?, second?]))
        };
        let delta_net = shape.delta_net_at(layer);
        let normed =
            if shape.norms_across_heads { [heads.query_width(), heads.key_width()] } else { [heads.size; 2] };
        Ok(Block {
            input_norms: [before_attention?, before_mlp?],
            linears: shape
                .modules()
                .iter()
                .map(|&module| self.site(Site { layer, module }))
                .collect::<Result<_>>()?,
            output_norms: pair(names.output_norms, [hidden_size; 2])?
                .map_or([None, None], |norms| norms.map(Some)),
            head_norms: pair(names.head_norms.filter(|_| delta_net.is_none()), normed)?,
            delta_net: delta_net.map(|net| self.delta_net(layer, net)).transpose()?,
            experts: shape.experts.map(|routing| self.experts(layer, routing)).transpose()?,
        })
    }

    pub(super) fn site(&self, site: Site) -> Result<Linear> {
        self.site_in(&self.module(site.layer, ""), site)
    }

    /// The matrix of a site, whose modules' names follow `path`.
    fn site_in(&self, path: &str, site: Site) -> Result<Linear> {
        let shape = self.architecture;
        let modules: Vec<_> = shape
            .stored_as(site)
            .into_iter()
            .map(|(name, outputs)| (format!("{path}{name}"), outputs))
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
            let weight = Tensor::new(vec![length / size.sqrt(); heads.key_size], self.device);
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

    /// Loads a layer's experts, stored either as separate tensors or fused as in transformers 5.
    fn experts(&self, layer: usize, routing: Experts) -> Result<ExpertWeights> {
        let (shape, hidden_size) = (self.architecture, self.architecture.hidden_size);
        let has = |name: String| self.stored.shape(&name).is_some();
        let spelt = routing.module.iter().find(|module| has(self.module(layer, module) + ".gate.weight"));
        let module = self.module(layer, spelt.unwrap_or(&routing.module[0]));
        let router = self.linear(&[(format!("{module}.gate"), routing.count)], hidden_size, false, None)?;
        let [fused_in, fused_out] =
            ["gate_up_proj", "down_proj"].map(|name| format!("{module}.experts.{name}"));
        let expert = |number: usize| {
            if has(fused_in.clone()) {
                return Ok([
                    self.slice(&fused_in, [routing.count, shape.inner(), hidden_size], number)?,
                    self.slice(&fused_out, [routing.count, hidden_size, shape.intermediate_size], number)?,
                ]);
            }
            let path = format!("{module}.experts.{number}.");
            let [first, last] =
                [Module::MlpIn, Module::MlpOut].map(|module| self.site_in(&path, Site { layer, module }));
            Ok([first?, last?])
        };
        Ok(ExpertWeights { routing, router, each: (0..routing.count).map(expert).collect::<Result<_>>()? })
    }
}
