//! How a model divides the memory that it may use.

use super::matrix::Holding;

/// On a CPU, batches gain nothing from more than this.
const MOST_BATCH_BYTES: u64 = 2 << 30;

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
        let free = self.total - self.weights;
        if self.holding == Holding::Narrow { free / 3 } else { (free / 4).min(MOST_BATCH_BYTES) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gpus_batches_grow_with_its_memory() {
        let batch = |holding| Budget::new(76 << 30, 16 << 30, holding).batch() >> 30;
        assert_eq!([Holding::Narrow, Holding::Widened].map(batch), [20, 2]);
    }
}
