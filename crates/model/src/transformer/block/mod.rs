//! One transformer block: attention and then the MLP, each with its forward pass beside its backward pass.
//!
//! The weights are frozen, so a backward pass returns the gradient at the input, and passes the gradient at each
//! matrix's outputs to a hook. This file has the wiring and the dense MLP; the other sublayers have a file each.

mod attention;
mod carried;
mod delta_net;
mod experts;
mod per_layer;

use attention::AttentionTrace;
use candle_core::Tensor;
use carried::EMBEDDING;
use delta_net::DeltaTrace;
use experts::ExpertsTrace;
use ldede_core::{Error, Result};
use per_layer::PerLayerTrace;

use super::architecture::Wiring;
use super::ops::{Norm, Rule};
use super::rows::{LayerCache, Rows};
use super::site::Module;
use super::weights::{Block, Linear, Model};

/// Indices of the two sublayers in per-sublayer arrays.
const ATTENTION: usize = 0;
const MLP: usize = 1;
/// Ridge term, as a fraction of a norm's mean squared weight. It bounds [`Model::leverage`] where a weight is near 0.
const RIDGE: f64 = 0.1;

/// What one block's forward pass saves for its backward pass.
pub struct Trace {
    pub layer: usize,
    /// Each sublayer's input, before its norm.
    inputs: [Tensor; 2],
    /// The output of each sublayer's last matrix, saved only if a norm follows it.
    outputs: [Option<Tensor>; 2],
    mixing: Mixing,
    /// The input of attention's output projection.
    mixed: Tensor,
    mlp: Option<MlpTrace>,
    experts: Option<ExpertsTrace>,
    per_layer: Option<PerLayerTrace>,
}

/// What a dense MLP's forward pass saves.
pub struct MlpTrace {
    /// `[rows, inner]`.
    pub pre_activation: Tensor,
    /// `[rows, intermediate_size]`.
    pub activations: Tensor,
}

impl Trace {
    pub fn mlp(&self) -> Result<&MlpTrace> {
        self.mlp.as_ref().ok_or_else(|| Error::input("the model has no dense MLPs"))
    }
}

/// Where in a block a gradient is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    OutputsOf(Module),
    Activations,
}

/// A hook that is called with the gradient at each place, the last first.
pub(super) type Watch<'a> = &'a mut dyn FnMut(Place, &Tensor) -> Result<()>;

enum Mixing {
    Attention(AttentionTrace),
    DeltaNet(Box<DeltaTrace>),
}

/// `x * factor`, skipping the multiplication if the factor is 1, as in most families.
pub(super) fn multiplied(x: Tensor, factor: f64) -> Result<Tensor> {
    Ok(if factor == 1.0 { x } else { (x * factor)? })
}

impl Model {
    /// One block's forward pass. With a KV `cache`, the rows also attend to the cached rows, and are appended to it.
    pub(super) fn block(
        &self,
        layer: usize,
        rows: &Rows,
        input: Tensor,
        cache: Option<&LayerCache>,
    ) -> Result<(Tensor, Trace)> {
        let (block, wiring, kernels) = (&self.blocks[layer], self.architecture.wiring, self.kernels);
        self.machine.stop.heed();
        let wanted =
            |x: &Tensor| self.wanted(rows, layer).map_or(Ok(x.clone()), |rows| x.index_select(rows, 0));

        let (input, mut carried) = self.unpack(layer, &input)?;
        if layer == 0 && block.per_layer.is_some() {
            carried.0[EMBEDDING] = Some(input.clone());
        }
        let normed = self.normed(&block.input_norms[ATTENTION], &input)?;
        let projected = self.edited(block, Module::Projection, &normed)?;
        let (mixed, mixing) = match &block.delta_net {
            Some(weights) => {
                let (mixed, trace) = self.delta_net(weights, rows, &projected, cache)?;
                (wanted(&mixed)?, Mixing::DeltaNet(Box::new(trace)))
            }
            None => {
                let (mixed, trace) = self.attention(layer, rows, projected, (cache, &mut carried))?;
                (wanted(&mixed)?, Mixing::Attention(trace))
            }
        };
        let before = wanted(if wiring == Wiring::PostNorm { &normed } else { &input })?;
        let outputs = self.edited(block, Module::AttentionOut, &mixed)?;
        let (added, attention_outputs) = self.finished(block, ATTENTION, outputs)?;
        let after = kernels.add(added, &before)?;

        let mlp_input = if wiring == Wiring::Parallel { before } else { after.clone() };
        let normed = self.normed(&block.input_norms[MLP], &mlp_input)?;
        let (outputs, mlp, experts) = match &block.experts {
            None => self.mlp(block, &normed).map(|(outputs, mlp)| (outputs, Some(mlp), None))?,
            Some(weights) => {
                let (dense, mlp) =
                    self.architecture.has_dense_mlps().then(|| self.mlp(block, &normed)).transpose()?.unzip();
                self.experts(weights, &mlp_input, dense)
                    .map(|(outputs, experts)| (outputs, mlp, Some(experts)))?
            }
        };
        let (added, mlp_outputs) = self.finished(block, MLP, outputs)?;
        let mut output = kernels.add(added, if wiring == Wiring::PostNorm { &normed } else { &after })?;

        let mut per_layer = None;
        if let Some((weights, embedding)) = block.per_layer.as_ref().zip(carried.0[EMBEDDING].as_ref()) {
            let tokens = wanted(&self.index(&rows.tokens)?)?.to_vec1()?;
            let (added, trace) = self.per_layer((layer, weights), &tokens, [&output, &wanted(embedding)?])?;
            (output, per_layer) = (kernels.add(added, &output)?, Some(trace));
        }
        let output = self.pack(layer + 1, multiplied(output, block.scalar)?, carried)?;
        let (inputs, outputs) = ([input, mlp_input], [attention_outputs, mlp_outputs]);
        Ok((output, Trace { layer, inputs, outputs, mixing, mixed, mlp, experts, per_layer }))
    }

    /// The gradient at a block's input, from that at its output. Unless `to_input`, it stops at the MLP's activations,
    /// and what it gives has no meaning.
    pub(super) fn block_back(
        &self,
        (rows, trace): (&Rows, &Trace),
        gradient: &Tensor,
        (rule, to_input): (Rule, bool),
        watch: Watch,
    ) -> Result<Tensor> {
        let (block, &Trace { layer, ref inputs, ref outputs, .. }, kernels) =
            (&self.blocks[trace.layer], trace, self.kernels);
        // Rows that were dropped after attention get no gradient from above.
        let all_rows = |some: &Tensor| match self.wanted(rows, layer) {
            Some(wanted) => kernels.scatter_rows(some, wanted, rows.range.len()),
            None => Ok(some.clone()),
        };
        let (grad_output, mut carried) = self.unpack(layer + 1, gradient)?;
        let mut grad_output = multiplied(grad_output, block.scalar)?;
        if let Some((weights, trace)) = block.per_layer.as_ref().zip(trace.per_layer.as_ref()) {
            let [grad_stream, grad_embedding] = self.per_layer_back(weights, trace, &grad_output, rule)?;
            grad_output = kernels.add(grad_stream, &grad_output)?;
            carried.add(EMBEDDING, all_rows(&grad_embedding)?)?;
        }

        let grad_outputs = self.finished_back(block, MLP, outputs[MLP].as_ref(), &grad_output, rule)?;
        let (mut grad_stream, grad_dense) = match block.experts.as_ref().zip(trace.experts.as_ref()) {
            Some((weights, trace)) => {
                let (grad_input, grad_dense) =
                    self.experts_back(weights, (&inputs[MLP], trace), &grad_outputs, rule)?;
                (kernels.add(grad_input, &grad_output)?, grad_dense)
            }
            None => (grad_output.clone(), Some(grad_outputs)),
        };
        if let Some((mlp, grad_dense)) = trace.mlp.as_ref().zip(grad_dense) {
            let grad_activations = self.edited_back(&block[Module::MlpOut], &grad_dense)?;
            watch(Place::Activations, &grad_activations)?;
            watch(Place::OutputsOf(Module::MlpOut), &grad_dense)?;
            if !to_input {
                return Ok(grad_activations);
            }
            let grad_inner =
                kernels.activate_back(self.architecture.mlp, &mlp.pre_activation, &grad_activations, rule)?;
            watch(Place::OutputsOf(Module::MlpIn), &grad_inner)?;
            let grad_normed = self.edited_back(&block[Module::MlpIn], &grad_inner)?;
            grad_stream = self.residual_back(block, MLP, &inputs[MLP], grad_normed, &grad_stream, rule)?;
        }

        // A parallel MLP does not read what attention wrote, so it sends no gradient through it.
        let grad_added =
            if self.architecture.wiring == Wiring::Parallel { &grad_output } else { &grad_stream };
        let grad_outputs =
            self.finished_back(block, ATTENTION, outputs[ATTENTION].as_ref(), grad_added, rule)?;
        watch(Place::OutputsOf(Module::AttentionOut), &grad_outputs)?;
        let grad_mixed = all_rows(&self.edited_back(&block[Module::AttentionOut], &grad_outputs)?)?;
        let grad_projected = match &trace.mixing {
            Mixing::Attention(trace) => {
                self.attention_back(layer, rows, trace, (grad_mixed, &mut carried), rule)?
            }
            Mixing::DeltaNet(trace) => self.delta_net_back(rows, trace, &grad_mixed, rule)?,
        };
        watch(Place::OutputsOf(Module::Projection), &grad_projected)?;
        let grad_normed = self.edited_back(&block[Module::Projection], &grad_projected)?;
        let grad_input = self.residual_back(
            block,
            ATTENTION,
            &inputs[ATTENTION],
            grad_normed,
            &all_rows(&grad_stream)?,
            rule,
        )?;
        let of_embedding = carried.0[EMBEDDING].take_if(|_| layer == 0);
        self.pack(
            layer,
            of_embedding.iter().try_fold(grad_input, |sum, more| kernels.add(sum, more))?,
            carried,
        )
    }

    fn mlp(&self, block: &Block, normed: &Tensor) -> Result<(Tensor, MlpTrace)> {
        let pre_activation = self.edited(block, Module::MlpIn, normed)?;
        let activations = self.kernels.activate(self.architecture.mlp, &pre_activation)?;
        let outputs = self.edited(block, Module::MlpOut, &activations)?;
        Ok((outputs, MlpTrace { pre_activation, activations }))
    }

    /// What one of a layer's matrices read, `[rows, inputs]`.
    pub fn input_of(&self, trace: &Trace, module: Module) -> Result<Tensor> {
        let block = &self.blocks[trace.layer];
        match module {
            Module::Projection => self.normed(&block.input_norms[ATTENTION], &trace.inputs[ATTENTION]),
            Module::AttentionOut => Ok(trace.mixed.clone()),
            Module::MlpIn => self.normed(&block.input_norms[MLP], &trace.inputs[MLP]),
            Module::MlpOut => Ok(trace.mlp()?.activations.clone()),
        }
    }

    /// What a layer's MLP adds to the stream for these activations.
    pub fn added_by(&self, layer: usize, activations: &Tensor) -> Result<Tensor> {
        let block = &self.blocks[layer];
        Ok(self.finished(block, MLP, self.linear(&block[Module::MlpOut], activations)?)?.0)
    }

    /// Takes a gradient back through [`Self::added_by`].
    pub fn added_back(&self, layer: usize, activations: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        let (block, linear) = (&self.blocks[layer], &self.blocks[layer][Module::MlpOut]);
        let outputs =
            block.output_norms[MLP].as_ref().map(|_| self.linear(linear, activations)).transpose()?;
        linear.back(
            &self.finished_back(block, MLP, outputs.as_ref(), gradient, Rule::Gradient)?,
            self.precision,
        )
    }

    /// `[rows, hidden_size]`: roughly how much each MLP output must change to change the residual stream by 1.
    pub fn leverage(&self, trace: &Trace) -> Result<Tensor> {
        let block = &self.blocks[trace.layer];
        let Some((norm, outputs)) = block.output_norms[MLP].as_ref().zip(trace.outputs[MLP].as_ref()) else {
            return multiplied(
                trace.inputs[MLP].ones_like()?,
                self.architecture.multipliers.residual.recip(),
            );
        };
        let squares = norm.weight.sqr()?;
        let inverse = (&norm.weight / squares.broadcast_add(&squares.mean_all()?.affine(RIDGE, 1e-12)?)?)?;
        Ok(outputs.sqr()?.mean_keepdim(1)?.sqrt()?.broadcast_mul(&inverse)?)
    }

    /// Applies the norm, if there is one.
    fn normed(&self, norm: &Option<Norm>, input: &Tensor) -> Result<Tensor> {
        Ok(norm.as_ref().map_or(Ok(input.clone()), |norm| self.kernels.norm(norm, input))?)
    }

    /// The gradient at a sublayer's `input`, from that at its norm's output and that at the residual stream.
    fn residual_back(
        &self,
        block: &Block,
        sublayer: usize,
        input: &Tensor,
        grad_normed: Tensor,
        grad_stream: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let kernels = self.kernels;
        Ok(match (&block.input_norms[sublayer], self.architecture.wiring) {
            (None, _) => kernels.add(grad_normed, grad_stream)?,
            (Some(norm), Wiring::PostNorm) => {
                kernels.norm_back(norm, input, &kernels.add(grad_normed, grad_stream)?, rule)?
            }
            (Some(norm), _) => {
                kernels.add(kernels.norm_back(norm, input, &grad_normed, rule)?, grad_stream)?
            }
        })
    }

    /// Applies a sublayer's output norm or residual multiplier. With a norm, also returns `outputs` for backward.
    fn finished(&self, block: &Block, sublayer: usize, outputs: Tensor) -> Result<(Tensor, Option<Tensor>)> {
        Ok(match &block.output_norms[sublayer] {
            Some(norm) => (self.kernels.norm(norm, &outputs)?, Some(outputs)),
            None => (multiplied(outputs, self.architecture.multipliers.residual)?, None),
        })
    }

    fn finished_back(
        &self,
        block: &Block,
        sublayer: usize,
        outputs: Option<&Tensor>,
        gradient: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        match block.output_norms[sublayer].as_ref().zip(outputs) {
            Some((norm, outputs)) => Ok(self.kernels.norm_back(norm, outputs, gradient, rule)?),
            None => multiplied(gradient.clone(), self.architecture.multipliers.residual),
        }
    }

    pub(super) fn linear(&self, linear: &Linear, x: &Tensor) -> Result<Tensor> {
        Ok(linear
            .bias
            .iter()
            .try_fold(linear.product(x, self.precision)?, |x, bias| self.kernels.add(x, bias))?)
    }

    /// The outputs of one of a block's matrices, with its pending edit.
    fn edited(&self, block: &Block, module: Module, x: &Tensor) -> Result<Tensor> {
        block[module].pending.iter().try_fold(self.linear(&block[module], x)?, |output, edit| {
            self.add_product(output, &self.multiply(x, &edit.lora_a)?, &edit.lora_b)
        })
    }

    fn edited_back(&self, linear: &Linear, grad_output: &Tensor) -> Result<Tensor> {
        linear.pending.iter().try_fold(linear.back(grad_output, self.precision)?, |grad_input, edit| {
            self.add_product(grad_input, &self.multiply(grad_output, &edit.lora_b.t()?)?, &edit.lora_a.t()?)
        })
    }
}
