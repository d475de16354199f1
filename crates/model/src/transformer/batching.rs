//! How many rows (one per token) a batch may have within the model's memory budget.

use super::architecture::DeltaNet;
use super::site::Module;
use super::tree::batches;
use super::weights::Model;
use crate::lm::Sequence;

/// Rows per batch: enough for matmuls to reach full speed, and on a GPU to hide kernel launch overhead.
const BATCH_ROWS: usize = 1024;
const GPU_BATCH_ROWS: usize = 8192;

impl Model {
    /// Bytes per token of the activations that a layer saves for the backward pass.
    fn trace_bytes(&self, layer: usize) -> u64 {
        let shape = &self.architecture;
        let kept_twice = match shape.delta_net_at(layer) {
            Some(DeltaNet { heads, .. }) => 3 * heads.mixed_width() + 2 * heads.value_width(),
            None => shape.names.head_norms.map_or(0, |_| shape.heads_of(layer).projected_width()),
        };
        let streams = if shape.names.output_norms.is_some() { 4 } else { 2 }
            + shape.experts.map_or(0, |experts| experts.chosen + 2)
            + shape.per_layer_input.map_or(0, |_| 2);
        4 * (streams * shape.hidden_size + kept_twice + shape.active_width(layer)) as u64
    }

    /// Bytes per token of a pass that saves activations for backward, with two extra layers' worth as working space.
    pub fn traced_bytes(&self) -> u64 {
        (0..self.architecture.layers).chain([0, 0]).map(|layer| self.trace_bytes(layer)).sum()
    }

    /// Bytes per token that generation keeps: the KV cache and the last hidden state.
    pub fn cached_bytes(&self) -> u64 {
        let shape = &self.architecture;
        let kept = |layer| match shape.delta_net_at(layer) {
            Some(DeltaNet { heads, .. }) => heads.mixed_width() + heads.values * heads.updates(1).1,
            None => shape.lender_to(layer).map_or(2 * shape.heads_of(layer).key_width(), |_| 0),
        };
        4 * ((0..shape.layers).map(kept).sum::<usize>() + shape.hidden_size) as u64
    }

    /// Bytes per weight of a matrix that a patch edits, in the patched model.
    pub fn patched_bytes(&self) -> usize {
        self.blocks[0][Module::AttentionOut].matrix.patched_bytes()
    }

    fn most_rows(&self) -> usize {
        if self.device().is_cpu() { BATCH_ROWS } else { GPU_BATCH_ROWS }
    }

    fn rows_within(&self, bytes_a_row: u64, most: usize) -> usize {
        (self.budget.batch() / bytes_a_row).clamp(1, most as u64) as usize
    }

    /// Tokens per batch for a forward pass that saves no activations.
    pub fn batch_rows(&self) -> usize {
        self.rows_within(2 * self.trace_bytes(0), self.most_rows())
    }

    /// Tokens per batch for a pass that saves activations for backward.
    pub fn traced_rows(&self) -> usize {
        self.rows_within(self.traced_bytes(), self.most_rows() * 3 / 2)
    }

    /// The most tokens that the KV cache may hold during generation.
    pub(super) fn cached_rows(&self) -> usize {
        self.rows_within(self.cached_bytes(), usize::MAX)
    }

    /// The most rows that a sequence adds to a tree.
    pub fn size(&self, sequence: &Sequence) -> usize {
        let length = sequence.tokens.len();
        if self.architecture.masked { (length + 2) * sequence.ending().len() } else { length - 1 }
    }

    /// Splits the sequences into batches that each fit one forward pass.
    pub fn batches<'a>(&'a self, sequences: &'a [Sequence]) -> impl Iterator<Item = &'a [Sequence]> {
        batches(sequences, self.batch_rows(), |sequence| self.size(sequence))
    }
}
