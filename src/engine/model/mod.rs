//! The one transformer: its weights, a forward pass, and an explicit backward pass.

mod architecture;
mod backward;
mod budget;
mod config;
mod edit;
mod family;
mod forward;
mod generate;
mod head;
mod load;
mod matrix;
mod rounding;
mod score;
#[cfg(test)]
pub mod tests;
mod tree;

use std::sync::Arc;

use candle_core::{Device, Tensor};

use super::ops::{Kernels, Norm};
use crate::Result;
use crate::checkpoint::Checkpoint;
use architecture::Layout;
use head::Head;
use matrix::Matrix;

pub use architecture::Architecture;
pub use budget::Budget;
pub use config::Config;
pub use edit::LowRank;
pub use forward::{Rows, Trace};
pub use generate::{Decoding, Request};
pub use head::{HEAD_ROWS, even_chunks};
pub use matrix::OPERATIONS;
pub use rounding::Quantize;
pub use tree::{Masking, Sequence, Tree, batches};

/// A transformer. A clone shares its weights.
#[derive(Clone)]
pub struct Model {
    pub architecture: Arc<Architecture>,
    pub kernels: Kernels,
    /// Of a masked model, from its tokenizer.
    masking: Option<Masking>,
    pub budget: Budget,
    checkpoint: Arc<Checkpoint>,
    device: Device,
    /// What the checkpoint puts before its tensors' names.
    prefix: &'static str,
    /// `[vocabulary, width]`.
    embedding: Matrix,
    /// `[window, width]`, when positions are learned.
    positions: Option<Tensor>,
    blocks: Vec<Block>,
    head: Head,
}

#[derive(Clone)]
struct Block {
    attention_norm: Norm,
    projection: Linear,
    head_norms: Option<[Norm; 2]>,
    attention_out: Linear,
    mlp_norm: Norm,
    mlp_in: Linear,
    mlp_out: Linear,
    /// An edit to `mlp_out` that is still being fitted.
    pending: Option<LowRank>,
}

#[derive(Clone)]
struct Linear {
    matrix: Matrix,
    layout: Layout,
    bias: Option<Tensor>,
}

impl Linear {
    /// The outputs, without the bias.
    fn product(&self, x: &Tensor) -> Result<Tensor> {
        match self.layout {
            Layout::InputsByOutputs => self.matrix.times(x),
            Layout::OutputsByInputs => self.matrix.times_transposed(x),
        }
    }

    /// Takes a gradient at the outputs back to the inputs.
    fn back(&self, gradient: &Tensor) -> Result<Tensor> {
        match self.layout {
            Layout::InputsByOutputs => self.matrix.times_transposed(gradient),
            Layout::OutputsByInputs => self.matrix.times(gradient),
        }
    }
}

impl Model {
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn masked_with(self, masking: Option<Masking>) -> Self {
        Self { masking, ..self }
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
