//! How a model divides the memory that it may use.

use super::held::Holding;

/// On a CPU, batches gain nothing from more than this.
const MOST_BATCH_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub total: u64,
    /// What the weights take on a GPU: nothing when they stay mapped.
    pub weights: u64,
    pub(super) holding: Holding,
}

impl Budget {
    /// Stores the weights as `holding` says, or leaves them in their file if too little of `total` would be left for
    /// batches.
    pub(super) fn new(total: u64, weights: u64, holding: Holding) -> Self {
        match holding {
            Holding::Widened | Holding::Narrow if weights <= total / 5 * 4 => {
                Self { total, weights, holding }
            }
            _ => Self { total, weights: 0, holding: Holding::Mapped },
        }
    }

    pub fn is_mapped(self) -> bool {
        self.holding == Holding::Mapped
    }

    /// How to hold matrices that are always F32: the embedding and the LM head.
    pub(super) fn holding_of_floats(self) -> Holding {
        if self.holding == Holding::Narrow { Holding::Widened } else { self.holding }
    }

    /// For a second, quantised copy of the weights.
    pub(super) fn holding_of_a_copy(self) -> Holding {
        Self::new(self.total, 2 * self.weights, self.holding).holding
    }

    /// Bytes for that copy.
    pub fn copy(self) -> u64 {
        if self.holding_of_a_copy() == Holding::Mapped { 0 } else { self.weights }
    }

    /// What one batch may take. On a GPU it leaves room for a base and a patched copy, if it can.
    pub fn batch(self) -> u64 {
        let free = self.total - self.weights;
        match self.holding {
            Holding::Narrow => (free.saturating_sub(2 * self.weights) / 2).clamp(free / 8, free / 3),
            _ => (free / 8).min(MOST_BATCH_BYTES),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gpus_batches_grow_with_its_memory() {
        let batch = |holding| Budget::new(76 << 30, 16 << 30, holding).batch() >> 30;
        assert_eq!([Holding::Narrow, Holding::Mapped].map(batch), [14, 2]);
    }
}
