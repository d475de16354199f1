//! One transformer block: attention and then the MLP, each with its forward pass beside its backward pass.
//!
//! The weights are frozen, so a backward pass gives the gradient at the input, and shows it at each matrix's outputs.

use candle_core::Tensor;

use super::architecture::Wiring;
use super::ops::{Norm, Rule};
use super::rows::Rows;
use super::site::Module;
use super::weights::{Block, Linear, Model};
use crate::Result;

/// What one block's forward pass saves for its backward pass.
pub struct Trace {
    pub layer: usize,
    attention: AttentionTrace,
    pub mlp: MlpTrace,
    /// For each matrix with a pending edit, `inputs · lora_a`: `[rows, rank]`.
    lora_hidden: LoraHidden,
}

type LoraHidden = [Option<Tensor>; 4];

/// Is shown the gradient at a matrix's outputs.
pub(super) type Watch<'a> = &'a mut dyn FnMut(Module, &Tensor) -> Result<()>;

impl Trace {
    pub fn lora_hidden(&self, module: Module) -> Option<&Tensor> {
        self.lora_hidden[module as usize].as_ref()
    }
}

struct AttentionTrace {
    input: Tensor,
    /// The projections before each head's norm, where heads have one.
    unnormed: Option<Tensor>,
    /// `[rows, queries | keys | values]`, rotated.
    projected: Tensor,
    /// What the heads gathered.
    mixed: Tensor,
}

pub struct MlpTrace {
    input: Tensor,
    /// `[rows, inner]`.
    pub pre_activation: Tensor,
    /// `[rows, intermediate_size]`: the input of the matrix that patches edit.
    pub activations: Tensor,
}

/// The residual stream on either side of attention's sum.
struct Streams {
    before: Tensor,
    after: Tensor,
}

impl Model {
    /// With a `cache`, the rows also attend to the earlier rows that it holds, and join it.
    pub(super) fn block(
        &self,
        layer: usize,
        rows: &Rows,
        input: Tensor,
        cache: Option<&Tensor>,
    ) -> Result<(Tensor, Trace)> {
        let mut lora_hidden = LoraHidden::default();
        let (streams, attention) = self.attention(layer, rows, input, cache, &mut lora_hidden)?;
        let (output, mlp) = self.mlp(layer, streams, &mut lora_hidden)?;
        Ok((output, Trace { layer, attention, mlp, lora_hidden }))
    }

    /// The gradient at a block's input. `grad_activations` is [`Self::activations_back`] of `grad_output`.
    pub(super) fn block_back(
        &self,
        rows: &Rows,
        trace: &Trace,
        grad_output: &Tensor,
        grad_activations: &Tensor,
        rule: Rule,
        watch: Watch,
    ) -> Result<Tensor> {
        let grad_stream = self.mlp_back(trace, grad_output, grad_activations, rule, watch)?;
        // A parallel MLP does not read what attention wrote, so it sends no gradient through it.
        let parallel = self.architecture.wiring == Wiring::Parallel;
        let grad_attention = if parallel { grad_output } else { &grad_stream };
        self.attention_back(rows, trace, grad_attention, &grad_stream, rule, watch)
    }

    fn attention(
        &self,
        layer: usize,
        rows: &Rows,
        input: Tensor,
        cache: Option<&Tensor>,
        lora_hidden: &mut LoraHidden,
    ) -> Result<(Streams, AttentionTrace)> {
        let (block, heads, kernels) = (&self.blocks[layer], self.architecture.heads_of(layer), self.kernels);
        let normed = kernels.norm(&block.attention_norm, &input)?;
        let mut projected = self.edited(block, Module::Projection, &normed, lora_hidden)?;
        let mut unnormed = None;
        if let Some(norms) = &block.head_norms {
            projected =
                self.each_head(norms, [unnormed.insert(projected)], |norm, x| kernels.norm(norm, &x[0]))?;
        }
        if let Some(rotation) = &rows.rotation {
            projected = kernels.rotate(heads, projected, rotation, 1.0)?;
        }
        let mut memory = projected.narrow(1, heads.query_width(), 2 * heads.key_width())?.contiguous()?;
        if let Some(cache) = cache {
            cache.slice_set(&memory, 0, rows.range.start)?;
            memory = cache.narrow(0, 0, rows.range.end)?;
        }
        let wanted =
            |x: &Tensor| self.wanted(rows, layer).map_or(Ok(x.clone()), |rows| x.index_select(rows, 0));
        let mixed = wanted(&kernels.attend(heads, &projected, &memory, &rows.visible)?)?;
        let before = wanted(if self.architecture.wiring == Wiring::PostNorm { &normed } else { &input })?;
        let after = kernels.add(self.edited(block, Module::AttentionOut, &mixed, lora_hidden)?, &before)?;
        Ok((Streams { before, after }, AttentionTrace { input, unnormed, projected, mixed }))
    }

    /// `grad_output` is at what attention wrote, and `grad_stream` at the stream that it was added to.
    fn attention_back(
        &self,
        rows: &Rows,
        trace: &Trace,
        grad_output: &Tensor,
        grad_stream: &Tensor,
        rule: Rule,
        watch: Watch,
    ) -> Result<Tensor> {
        let (block, heads, kernels) =
            (&self.blocks[trace.layer], self.architecture.heads_of(trace.layer), self.kernels);
        let AttentionTrace { input, unnormed, projected, .. } = &trace.attention;
        // Rows that were dropped after attention get no gradient from above.
        let all_rows = |some: &Tensor| match self.wanted(rows, trace.layer) {
            Some(wanted) => Tensor::zeros((input.dim(0)?, some.dim(1)?), some.dtype(), some.device())?
                .index_add(wanted, some, 0),
            None => Ok(some.clone()),
        };
        watch(Module::AttentionOut, grad_output)?;
        let grad_mixed = all_rows(&self.edited_back(&block[Module::AttentionOut], grad_output)?)?;
        let mut grad_projected = kernels.attend_back(heads, projected, &rows.visible, &grad_mixed, rule)?;
        if let Some(rotation) = &rows.rotation {
            grad_projected = kernels.rotate(heads, grad_projected, rotation, -1.0)?;
        }
        if let Some((norms, unnormed)) = block.head_norms.as_ref().zip(unnormed.as_ref()) {
            let back = |norm: &_, both: &[Tensor]| kernels.norm_back(norm, &both[1], &both[0], rule);
            grad_projected = self.each_head(norms, [&grad_projected, unnormed], back)?;
        }
        watch(Module::Projection, &grad_projected)?;
        let grad_normed = self.edited_back(&block[Module::Projection], &grad_projected)?;
        self.residual_back(&block.attention_norm, input, grad_normed, &all_rows(grad_stream)?, rule)
    }

    fn mlp(
        &self,
        layer: usize,
        streams: Streams,
        lora_hidden: &mut LoraHidden,
    ) -> Result<(Tensor, MlpTrace)> {
        let (block, wiring, kernels) = (&self.blocks[layer], self.architecture.wiring, self.kernels);
        let input = if wiring == Wiring::Parallel { streams.before } else { streams.after.clone() };
        let normed = kernels.norm(&block.mlp_norm, &input)?;
        let pre_activation = self.edited(block, Module::MlpIn, &normed, lora_hidden)?;
        let activations = kernels.activate(self.architecture.mlp, &pre_activation)?;
        let stream = if wiring == Wiring::PostNorm { &normed } else { &streams.after };
        let output = kernels.add(self.edited(block, Module::MlpOut, &activations, lora_hidden)?, stream)?;
        Ok((output, MlpTrace { input, pre_activation, activations }))
    }

    /// What one of a layer's matrices read, `[rows, inputs]`.
    pub fn input_of(&self, trace: &Trace, module: Module) -> Result<Tensor> {
        let block = &self.blocks[trace.layer];
        Ok(match module {
            Module::Projection => self.kernels.norm(&block.attention_norm, &trace.attention.input)?,
            Module::AttentionOut => trace.attention.mixed.clone(),
            Module::MlpIn => self.kernels.norm(&block.mlp_norm, &trace.mlp.input)?,
            Module::MlpOut => trace.mlp.activations.clone(),
        })
    }

    /// Takes a gradient at a block's output back to its MLP's activations.
    pub fn activations_back(&self, layer: usize, grad_output: &Tensor) -> Result<Tensor> {
        self.edited_back(&self.blocks[layer][Module::MlpOut], grad_output)
    }

    fn mlp_back(
        &self,
        trace: &Trace,
        grad_output: &Tensor,
        grad_activations: &Tensor,
        rule: Rule,
        watch: Watch,
    ) -> Result<Tensor> {
        let (block, mlp) = (&self.blocks[trace.layer], &trace.mlp);
        let grad_inner =
            self.kernels.activate_back(self.architecture.mlp, &mlp.pre_activation, grad_activations, rule)?;
        watch(Module::MlpIn, &grad_inner)?;
        let grad_normed = self.edited_back(&block[Module::MlpIn], &grad_inner)?;
        self.residual_back(&block.mlp_norm, &mlp.input, grad_normed, grad_output, rule)
    }

    /// The gradient at a sublayer's `input`, from that at its norm's output and that at the residual stream.
    fn residual_back(
        &self,
        norm: &Norm,
        input: &Tensor,
        grad_normed: Tensor,
        grad_stream: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let kernels = self.kernels;
        Ok(match self.architecture.wiring {
            Wiring::PostNorm => {
                kernels.norm_back(norm, input, &kernels.add(grad_normed, grad_stream)?, rule)?
            }
            _ => kernels.add(kernels.norm_back(norm, input, &grad_normed, rule)?, grad_stream)?,
        })
    }

    pub(super) fn linear(&self, linear: &Linear, x: &Tensor) -> Result<Tensor> {
        Ok(linear.bias.iter().try_fold(linear.product(x)?, |x, bias| self.kernels.add(x, bias))?)
    }

    /// The outputs of one of a block's matrices, with its pending edit.
    fn edited(
        &self,
        block: &Block,
        module: Module,
        x: &Tensor,
        lora_hidden: &mut LoraHidden,
    ) -> Result<Tensor> {
        block[module].pending.iter().try_fold(self.linear(&block[module], x)?, |output, edit| {
            let hidden = lora_hidden[module as usize].insert(x.matmul(&edit.lora_a)?);
            Ok(self.kernels.add(output, &hidden.matmul(&edit.lora_b)?)?)
        })
    }

    fn edited_back(&self, linear: &Linear, grad_output: &Tensor) -> Result<Tensor> {
        linear.pending.iter().try_fold(linear.back(grad_output)?, |grad_input, edit| {
            let through_edit = grad_output.matmul(&edit.lora_b.t()?)?.matmul(&edit.lora_a.t()?)?;
            Ok(self.kernels.add(grad_input, &through_edit)?)
        })
    }

    /// Replaces the queries and the keys of projected rows by what `change` makes of them, given their
    /// norm and the same columns of each of `inputs`, a head to a row. The values are the first input's.
    fn each_head<const N: usize>(
        &self,
        norms: &[Norm; 2],
        inputs: [&Tensor; N],
        change: impl Fn(&Norm, &[Tensor]) -> candle_core::Result<Tensor>,
    ) -> Result<Tensor> {
        let (heads, mut parts, mut start) = (self.architecture.heads, Vec::new(), 0);
        for (norm, width) in norms.iter().zip([heads.query_width(), heads.key_width()]) {
            let by_head = inputs.iter().map(|x| x.narrow(1, start, width)?.reshape(((), heads.size)));
            parts.push(change(norm, &by_head.collect::<Result<Vec<_>, _>>()?)?.reshape(((), width))?);
            start += width;
        }
        parts.push(inputs[0].narrow(1, start, heads.key_width())?.contiguous()?);
        Ok(Tensor::cat(&parts, 1)?)
    }
}
