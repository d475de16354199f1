//! The one transformer: its weights, a forward pass, and an explicit backward pass.

mod architecture;
mod backward;
mod config;
mod forward;
mod generate;
mod head;
mod load;
mod rounding;
mod score;
#[cfg(test)]
pub mod tests;
mod tree;

use std::sync::Arc;

use candle_core::{Device, Tensor};

use super::ops::{Kernels, Norm};
use crate::Result;
use crate::patch::{Change, Factors, Neuron, Scale};
use architecture::Layout;

pub use architecture::Architecture;
pub use config::Config;
pub use forward::{Rows, Trace};
pub use generate::{Decoding, Request};
pub use head::even_chunks;
pub use rounding::Quantize;
pub use score::Sequence;
pub use tree::{Tree, batches};

/// Tokens in one pass: enough for matrix products to reach full speed.
pub const BATCH_TOKENS: usize = 1024;

/// A transformer's weights in F32. A clone shares them.
#[derive(Clone)]
pub struct Model {
    pub architecture: Arc<Architecture>,
    pub kernels: Kernels,
    /// What the checkpoint puts before its tensors' names.
    prefix: &'static str,
    /// `[vocabulary, width]`.
    pub embedding: Tensor,
    /// `[window, width]`, when positions are learned.
    positions: Option<Tensor>,
    blocks: Vec<Block>,
    final_norm: Norm,
    /// `[vocabulary, width]`.
    head: Tensor,
}

#[derive(Clone)]
struct Block {
    attention_norm: Norm,
    projection: Linear,
    attention_out: Linear,
    mlp_norm: Norm,
    mlp_in: Linear,
    mlp_out: Linear,
    /// An edit to `mlp_out` that is still being fitted.
    pending: Option<LowRank>,
}

#[derive(Clone)]
struct Linear {
    /// `[inputs, outputs]`, as a view of the stored layout.
    weight: Tensor,
    bias: Option<Tensor>,
}

/// A change to an MLP's output projection: keys `k` give `k · reads · writes` more.
#[derive(Clone, Debug)]
pub struct LowRank {
    /// `[neurons, rank]`.
    pub reads: Tensor,
    /// `[rank, width]`.
    pub writes: Tensor,
}

impl Model {
    pub fn device(&self) -> &Device {
        self.embedding.device()
    }

    /// Adds an edit to a layer for the passes only. What ships is measured through [`Self::patched`].
    pub fn try_out(&mut self, layer: usize, edit: LowRank) {
        self.blocks[layer].pending = Some(edit);
    }

    /// A layer's MLP output projection, `[neurons, width]`.
    pub fn mlp_out(&self, layer: usize) -> &Tensor {
        &self.blocks[layer].mlp_out.weight
    }

    /// The change that scales these neurons' outputs.
    pub fn scaling(&self, layer: usize, neurons: Vec<Neuron>) -> Change {
        let axis = usize::from(self.architecture.layout == Layout::OutputsByInputs);
        Change { tensor: self.mlp_out_name(layer), scale: Some(Scale { axis, neurons }), low_rank: None }
    }

    /// The change that adds `edit` to a layer, in the layout of the checkpoint.
    pub fn adding(&self, layer: usize, edit: &LowRank) -> Result<Change> {
        let (left, right) = match self.architecture.layout {
            Layout::InputsByOutputs => (edit.reads.clone(), edit.writes.clone()),
            Layout::OutputsByInputs => (edit.writes.t()?, edit.reads.t()?),
        };
        let elements = |factor: &Tensor| factor.flatten_all()?.to_vec1();
        let factors = Factors { rank: left.dim(1)?, left: elements(&left)?, right: elements(&right)? };
        Ok(Change { tensor: self.mlp_out_name(layer), scale: None, low_rank: Some(factors) })
    }

    fn mlp_out_name(&self, layer: usize) -> String {
        let names = self.architecture.names;
        format!("{}{}.{layer}.{}.weight", self.prefix, names.blocks, names.mlp_out)
    }

    /// Row numbers as a tensor to select with.
    pub fn index(&self, rows: &[u32]) -> Result<Tensor> {
        Ok(Tensor::new(rows, self.device())?)
    }
}
