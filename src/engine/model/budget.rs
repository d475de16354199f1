//! How a model divides the memory that it may use.

use super::matrix::Holding;
use super::{Model, Sequence, batches};
use crate::engine::ops::Kernels;

/// Rows in one pass: enough for matrix products to reach full speed.
const BATCH_ROWS: usize = 1024;
/// Batches gain nothing from more than this.
const MOST_BATCH_BYTES: u64 = 2 << 30;
/// The plain kernels attend from every row to every row of the cache.
const MOST_PLAIN_CACHE_ROWS: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub total: u64,
    /// What the weights take on the device: nothing when they stay mapped.
    pub weights: u64,
    pub(super) holding: Holding,
}

impl Budget {
    /// Holds weights of this size as `holding` says, if they leave enough of the `total` for the work. A
    /// GPU loses far more by not holding them.
    pub(super) fn new(total: u64, weights: u64, holding: Holding) -> Self {
        if weights <= if holding == Holding::Narrow { total / 5 * 4 } else { total / 3 * 2 } {
            Self { total, weights, holding }
        } else {
            Self { total, weights: 0, holding: Holding::Mapped }
        }
    }

    pub fn is_mapped(self) -> bool {
        self.holding == Holding::Mapped
    }

    pub(super) fn holding_of_a_copy(self) -> Holding {
        Self::new(self.total, 2 * self.weights, self.holding).holding
    }

    /// What a second, rounded copy of the weights takes.
    pub fn copy(self) -> u64 {
        if self.holding_of_a_copy() == Holding::Mapped { 0 } else { self.weights }
    }

    /// What one batch may take.
    pub fn batch(self) -> u64 {
        ((self.total - self.weights) / 4).min(MOST_BATCH_BYTES)
    }
}

impl Model {
    /// The bytes of one layer's trace, for each row.
    fn trace_bytes(&self) -> u64 {
        let shape = &self.architecture;
        let projections = 1 + usize::from(shape.names.head_norms.is_some());
        4 * (2 * shape.width + projections * shape.heads.projected_width() + shape.inner() + shape.neurons)
            as u64
    }

    /// The bytes that a pass takes for each row, when it keeps its traces. Two more are in the making.
    pub fn traced_bytes(&self) -> u64 {
        self.trace_bytes() * (self.architecture.layers as u64 + 2)
    }

    /// The bytes that generation keeps for each row.
    pub fn cached_bytes(&self) -> u64 {
        let shape = &self.architecture;
        4 * (2 * shape.heads.key_width() * shape.layers + shape.width) as u64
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
