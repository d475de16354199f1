//! How a model divides the memory that it may use.

use super::held::Holding;

/// On a CPU, batches gain nothing from more than this.
const MOST_BATCH_BYTES: u64 = 2 << 30;

/// The most that packing multiplies the weights' size by: it adds F32 and int16 copies, transposed and not.
const PACKED: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub total: u64,
    /// What the weights take on the device: nothing when they stay mapped.
    pub weights: u64,
    pub(super) holding: Holding,
}

impl Budget {
    /// Stores the weights as `holding` says, or falls back to a smaller form that leaves enough of `total` for batches.
    /// On a GPU the weights may take a larger share, since streaming them from the file costs far more there.
    pub(super) fn new(total: u64, weights: u64, holding: Holding) -> Self {
        match holding {
            Holding::Packed if PACKED * weights <= total / 2 => {
                Self { total, weights: PACKED * weights, holding }
            }
            Holding::Packed => Self::new(total, weights, Holding::Widened),
            Holding::Widened if weights <= total / 3 * 2 => Self { total, weights, holding },
            Holding::Narrow if weights <= total / 5 * 4 => Self { total, weights, holding },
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

    pub(super) fn holding_of_a_copy(self) -> Holding {
        if self.holding == Holding::Packed {
            return self.holding;
        }
        Self::new(self.total, 2 * self.weights, self.holding).holding
    }

    /// Bytes for a second, quantised copy of the weights. It only runs attacks, so it is packed in just one form.
    pub fn copy(self) -> u64 {
        match self.holding_of_a_copy() {
            Holding::Mapped => 0,
            Holding::Packed => 2 * self.weights / PACKED,
            Holding::Widened | Holding::Narrow => self.weights,
        }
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

    #[test]
    fn a_cpu_holds_weights_in_the_fastest_way_that_fits() {
        let held = |weights| {
            let budget = Budget::new(24, weights, Holding::Packed);
            (budget.holding, budget.weights)
        };
        assert_eq!(
            [3, 4, 17].map(held),
            [(Holding::Packed, 12), (Holding::Widened, 4), (Holding::Mapped, 0)]
        );
    }
}
