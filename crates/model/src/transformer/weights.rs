//! A transformer's weights.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use candle_core::{Device, Tensor};
use ldede_core::Result;

use super::architecture::{Architecture, Experts, Layout};
use super::budget::Budget;
use super::matrix::Matrix;
use super::ops::{Decay, DeltaHeads, Kernels, Norm, Precision};
use super::site::Module;
use super::stored::Stored;
use super::tree::Tree;
use crate::hardware::Machine;
use crate::lm::Masking;

/// A transformer. A clone shares its weights.
#[derive(Clone)]
pub struct Model {
    pub architecture: Arc<Architecture>,
    pub kernels: Kernels,
    pub precision: Precision,
    /// A masked model's special tokens, from its tokenizer.
    pub(super) masking: Option<Masking>,
    pub budget: Budget,
    pub stored: Stored,
    pub machine: Machine,
    /// What the checkpoint puts before its tensors' names.
    pub(super) prefix: &'static str,
    /// `[vocabulary, hidden_size]`.
    pub(super) embedding: Matrix,
    /// `[max_positions, hidden_size]`, when positions are learned.
    pub(super) positions: Option<Tensor>,
    /// Vectors added to the first positions' embeddings. The last row is zeros, and serves all later positions.
    pub(super) soft_prompt: Option<Tensor>,
    pub(super) blocks: Vec<Block>,
    pub(super) head: Head,
}

#[derive(Clone)]
pub(super) struct Block {
    /// The norms on the inputs of attention and the MLP.
    pub input_norms: [Option<Norm>; 2],
    /// The norms on the outputs of attention and the MLP.
    pub output_norms: [Option<Norm>; 2],
    /// The norms of the queries, the keys and the values, as far as the layer has them.
    pub head_norms: Vec<Norm>,
    /// `[heads]`.
    pub sinks: Option<Tensor>,
    /// One for each of [`Architecture::modules`].
    pub linears: Vec<Linear>,
    pub delta_net: Option<DeltaWeights>,
    pub experts: Option<ExpertWeights>,
    pub per_layer: Option<PerLayerWeights>,
    /// Multiplies the layer's output.
    pub scalar: f64,
}

/// What gives a layer an embedding of its own, and adds it to the residual stream.
#[derive(Clone)]
pub(super) struct PerLayerWeights {
    /// `[vocabulary, layers · width]`. It is most of a small model, and stays in its file.
    pub table: Matrix,
    /// Reads the model's input embedding, and is followed by its norm.
    pub from_embedding: (Linear, Norm),
    pub gate: Linear,
    pub out: (Linear, Norm),
}

/// What a DeltaNet has besides its two matrices.
#[derive(Clone)]
pub(super) struct DeltaWeights {
    pub heads: DeltaHeads,
    /// The convolution's weights for a token's own row, and then for each one before it.
    pub taps: Vec<Tensor>,
    /// L2 normalisation of the queries and the keys, expressed as RMS norms.
    pub head_norms: [Norm; 2],
    pub decay: Decay,
    pub norm: Norm,
}

#[derive(Clone)]
pub(super) struct ExpertWeights {
    pub routing: Experts,
    /// The norms of the router's input and of the experts'.
    pub input_norms: [Norm; 2],
    pub router: Linear,
    /// A factor on each expert's weight.
    pub scales: Vec<f32>,
    /// Each expert's two matrices.
    pub each: Vec<[Linear; 2]>,
    /// Under `Beside::Gated`, the dense MLP's gate.
    pub gate: Option<Linear>,
    /// Under `Beside::Normed`, the norms of the dense MLP's output and of the experts'.
    pub output_norms: [Option<Norm>; 2],
}

#[derive(Clone)]
pub(super) struct Linear {
    pub matrix: Matrix,
    pub layout: Layout,
    pub bias: Option<Tensor>,
    /// An edit that is still being fitted.
    pub pending: Option<LowRank>,
}

#[derive(Clone)]
pub(super) struct Head {
    pub norm: Norm,
    /// Follows the norm, with the MLP's activation between its two steps.
    pub transform: Option<(Linear, Norm)>,
    /// `[vocabulary, hidden_size]`.
    pub matrix: Matrix,
    pub bias: Option<Tensor>,
}

/// A LoRA-style edit to a matrix: for input `k`, it adds `k · lora_a · lora_b` to the output.
#[derive(Clone, Debug)]
pub struct LowRank {
    /// `[inputs, rank]`.
    pub lora_a: Tensor,
    /// `[rank, outputs]`.
    pub lora_b: Tensor,
}

impl LowRank {
    /// The sum of the two edits, with this one's directions first.
    pub fn plus(&self, other: &Self) -> Result<Self> {
        let lora_a = Tensor::cat(&[&self.lora_a, &other.lora_a], 1)?;
        Ok(Self { lora_a, lora_b: Tensor::cat(&[&self.lora_b, &other.lora_b], 0)? })
    }
}

impl Linear {
    /// The outputs, without the bias or a pending edit.
    pub fn product(&self, x: &Tensor, precision: Precision) -> Result<Tensor> {
        match self.layout {
            Layout::InputsByOutputs => self.matrix.times(x, precision),
            Layout::OutputsByInputs => self.matrix.times_transposed(x, precision),
        }
    }

    /// Takes a gradient back through [`Self::product`].
    pub fn back(&self, gradient: &Tensor, precision: Precision) -> Result<Tensor> {
        match self.layout {
            Layout::InputsByOutputs => self.matrix.times_transposed(gradient, precision),
            Layout::OutputsByInputs => self.matrix.times(gradient, precision),
        }
    }
}

impl Model {
    pub fn device(&self) -> &Device {
        &self.machine.device
    }

    pub fn masked_with(self, masking: Option<Masking>) -> Self {
        Self { masking, ..self }
    }

    /// This model with int16 matmuls on the CPU, for fitting, generating and ranking. They are about as exact as F16.
    pub fn int16(&self) -> Self {
        Self { precision: Precision::Int16, ..self.clone() }
    }

    /// `left · right`, where neither is a weight.
    pub fn multiply(&self, left: &Tensor, right: &Tensor) -> Result<Tensor> {
        Ok(self.kernels.multiply(left, right, self.precision)?)
    }

    /// `x + left · right`. It may overwrite `x`.
    pub fn add_product(&self, x: Tensor, left: &Tensor, right: &Tensor) -> Result<Tensor> {
        Ok(self.kernels.add_product(x, left, right, self.precision)?)
    }

    /// An empty batch.
    pub fn tree(&self) -> Tree {
        Tree::new(self.masking)
    }

    /// Row numbers as a tensor to select with.
    pub fn index(&self, rows: &[u32]) -> Result<Tensor> {
        Ok(Tensor::new(rows, self.device())?)
    }
}

impl Index<Module> for Block {
    type Output = Linear;

    fn index(&self, module: Module) -> &Linear {
        &self.linears[module as usize]
    }
}

impl IndexMut<Module> for Block {
    fn index_mut(&mut self, module: Module) -> &mut Linear {
        &mut self.linears[module as usize]
    }
}
