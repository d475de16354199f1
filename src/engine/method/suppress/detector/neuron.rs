//! The detector's weights, and the changes that put them into a model.

use candle_core::Tensor;

use crate::Result;
use crate::engine::model::{LowRank, Model, Site};
use crate::patch::{Change, Neuron};

pub struct Detector {
    pub layer: usize,
    pub neuron: usize,
    /// `[matrices, hidden_size]`: its weights in each of the MLP's input matrices.
    pub reads: Tensor,
    /// `[1, hidden_size]`: its weights in the output projection.
    pub writes: Tensor,
}

impl Detector {
    /// `[intermediate_size, 1]`: 1 at its neuron, and 0 at the others.
    pub fn selector(&self, model: &Model) -> Result<Tensor> {
        let neurons =
            (0..model.architecture.intermediate_size).map(|neuron| f32::from(neuron == self.neuron));
        Ok(Tensor::from_iter(neurons, model.device())?.unsqueeze(1)?)
    }

    /// The changes that replace the neuron's weights.
    pub fn changes(&self, model: &Model) -> Result<Vec<Change>> {
        let writing = LowRank { lora_a: self.selector(model)?, lora_b: self.writes.clone() };
        let mut changes = model.rewiring(self.layer, self.neuron, &self.reads)?;
        changes.push(model.scaling(self.layer, vec![Neuron::zeroed(self.neuron)]));
        changes.extend(model.adding(Site::mlp_out(self.layer), &writing)?);
        Ok(Change::merged(changes))
    }
}
