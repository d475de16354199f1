//! How many rows a batch may have within the model's memory budget.

use super::architecture::DeltaNet;
use super::tree::batches;
use super::weights::Model;
use crate::lm::Sequence;

/// Rows in one pass: enough for matrix products to reach full speed, and on a GPU to hide the launch of each operation.
const BATCH_ROWS: usize = 1024;
const GPU_BATCH_ROWS: usize = 8192;

impl Model {
    /// The bytes of a layer's trace, for each row.
    fn trace_bytes(&self, layer: usize) -> u64 {
        let shape = &self.architecture;
        let mixing = match shape.delta_net_at(layer) {
            Some(DeltaNet { heads, .. }) => 4 * (heads.mixed_width() + heads.value_width()),
            None => {
                let projections = 1 + usize::from(shape.names.head_norms.is_some());
                projections * shape.heads.projected_width()
                    + shape.heads.query_width()
                    + shape.attention_gates()
            }
        };
        let streams = if shape.names.output_norms.is_some() { 4 } else { 2 };
        4 * (streams * shape.hidden_size
            + mixing
            + shape.active_mlps() * (shape.inner() + shape.intermediate_size)) as u64
    }

    /// The bytes that a pass takes for each row, when it keeps its traces. Two more are in the making.
    pub fn traced_bytes(&self) -> u64 {
        (0..self.architecture.layers).chain([0, 0]).map(|layer| self.trace_bytes(layer)).sum()
    }

    /// The bytes that generation keeps for each row.
    pub fn cached_bytes(&self) -> u64 {
        let shape = &self.architecture;
        let kept = |layer| match shape.delta_net_at(layer) {
            Some(DeltaNet { heads, .. }) => heads.mixed_width() + heads.values * heads.updates(1).1,
            None => 2 * shape.heads.key_width(),
        };
        4 * ((0..shape.layers).map(kept).sum::<usize>() + shape.hidden_size) as u64
    }

    fn most_rows(&self) -> usize {
        if self.device().is_cpu() { BATCH_ROWS } else { GPU_BATCH_ROWS }
    }

    fn rows_within(&self, bytes_a_row: u64, most: usize) -> usize {
        (self.budget.batch() / bytes_a_row).clamp(1, most as u64) as usize
    }

    /// Rows in a pass that keeps nothing.
    pub fn batch_rows(&self) -> usize {
        self.rows_within(2 * self.trace_bytes(0), self.most_rows())
    }

    /// Rows in a pass that keeps its traces.
    pub fn traced_rows(&self) -> usize {
        self.rows_within(self.traced_bytes(), self.most_rows() * 3 / 2)
    }

    /// Rows that generation may keep.
    pub(super) fn cached_rows(&self) -> usize {
        self.rows_within(self.cached_bytes(), usize::MAX)
    }

    /// The most rows that a sequence adds to a tree.
    pub fn size(&self, sequence: &Sequence) -> usize {
        let length = sequence.tokens.len();
        if self.architecture.masked { (length + 2) * sequence.ending().len() } else { length - 1 }
    }

    /// Runs of sequences that each fit a pass.
    pub fn batches<'a>(&'a self, sequences: &'a [Sequence]) -> impl Iterator<Item = &'a [Sequence]> {
        batches(sequences, self.batch_rows(), |sequence| self.size(sequence))
    }
}
