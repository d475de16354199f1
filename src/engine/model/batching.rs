//! How many rows a batch may have within the model's memory budget.

use super::ops::Kernels;
use super::tree::batches;
use super::weights::Model;
use crate::engine::lm::Sequence;

/// Rows in one pass: enough for matrix products to reach full speed.
const BATCH_ROWS: usize = 1024;
/// The plain kernels attend from every row to every row of the cache.
const MOST_PLAIN_CACHE_ROWS: usize = 8192;

impl Model {
    /// The bytes of one layer's trace, for each row.
    fn trace_bytes(&self) -> u64 {
        let shape = &self.architecture;
        let projections = 1 + usize::from(shape.names.head_norms.is_some());
        4 * (2 * shape.hidden_size
            + projections * shape.heads.projected_width()
            + shape.heads.query_width()
            + shape.inner()
            + shape.intermediate_size) as u64
    }

    /// The bytes that a pass takes for each row, when it keeps its traces. Two more are in the making.
    pub fn traced_bytes(&self) -> u64 {
        self.trace_bytes() * (self.architecture.layers as u64 + 2)
    }

    /// The bytes that generation keeps for each row.
    pub fn cached_bytes(&self) -> u64 {
        let shape = &self.architecture;
        4 * (2 * shape.heads.key_width() * shape.layers + shape.hidden_size) as u64
    }

    fn rows_within(&self, bytes_a_row: u64, most: usize) -> usize {
        (self.budget.batch() / bytes_a_row).clamp(1, most as u64) as usize
    }

    /// Rows in a pass that keeps nothing.
    pub fn batch_rows(&self) -> usize {
        self.rows_within(2 * self.trace_bytes(), BATCH_ROWS)
    }

    /// Rows in a pass that keeps its traces.
    pub fn traced_rows(&self) -> usize {
        self.rows_within(self.traced_bytes(), BATCH_ROWS * 3 / 2)
    }

    /// Rows that generation may keep.
    pub(super) fn cached_rows(&self) -> usize {
        let most = if self.kernels == Kernels::Plain { MOST_PLAIN_CACHE_ROWS } else { usize::MAX };
        self.rows_within(self.cached_bytes(), most)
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
