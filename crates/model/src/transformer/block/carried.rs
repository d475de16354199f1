//! What layers hand on besides the residual stream: the input embedding, and keys and values that later layers reuse.
//!
//! Between two layers these are further columns of the stream, so that a pass can stop and go on at any layer. Their
//! gradients go back in the same way.

use candle_core::Tensor;
use ldede_core::Result;

use super::attention::columns;
use crate::transformer::Model;

/// The slot of the input embedding. Those of the keys and values follow, for full and for sliding attention.
pub const EMBEDDING: usize = 0;

#[derive(Default)]
pub struct Carried(pub [Option<Tensor>; 3]);

impl Carried {
    pub fn add(&mut self, slot: usize, gradient: Tensor) -> Result<()> {
        self.0[slot] = Some(self.0[slot].iter().try_fold(gradient, |sum, more| sum + more)?);
        Ok(())
    }
}

impl Model {
    /// The slot of the keys and values that a layer lends or borrows.
    pub(super) fn slot_of(&self, layer: usize) -> usize {
        1 + usize::from(self.architecture.local_at(layer).is_some())
    }

    /// Whether a later layer reuses this one's keys and values.
    pub(super) fn lends(&self, layer: usize) -> bool {
        let shape = &self.architecture;
        shape
            .sharing
            .from
            .is_some_and(|first| (first..shape.layers).any(|later| shape.lender_to(later) == Some(layer)))
    }

    /// The width of each slot at the input of `layer`. It is 0 unless an earlier layer has filled it.
    fn carried_widths(&self, layer: usize) -> [usize; 3] {
        let (shape, mut widths) = (&self.architecture, [0; 3]);
        if (1..shape.layers).contains(&layer) {
            widths[EMBEDDING] = shape.per_layer_input.map_or(0, |_| shape.hidden_size);
            for lender in (layer..shape.layers)
                .filter_map(|later| shape.lender_to(later))
                .filter(|&lender| lender < layer)
            {
                widths[self.slot_of(lender)] = 2 * shape.heads_of(lender).key_width();
            }
        }
        widths
    }

    /// Splits the input of `layer`, or the gradient there.
    pub(super) fn unpack(&self, layer: usize, stream: &Tensor) -> Result<(Tensor, Carried)> {
        let (mut start, mut carried) = (self.architecture.hidden_size, Carried::default());
        for (slot, width) in
            carried.0.iter_mut().zip(self.carried_widths(layer)).filter(|(_, width)| *width > 0)
        {
            *slot = Some(columns(stream, start, width)?);
            start += width;
        }
        Ok((columns(stream, 0, self.architecture.hidden_size)?, carried))
    }

    /// Joins the input of `layer`, or the gradient there.
    pub(super) fn pack(&self, layer: usize, hidden: Tensor, carried: Carried) -> Result<Tensor> {
        let slots = carried.0.into_iter().zip(self.carried_widths(layer)).filter(|(_, width)| *width > 0);
        let parts: Vec<Tensor> = [hidden].into_iter().chain(slots.filter_map(|(slot, _)| slot)).collect();
        Ok(Tensor::cat(&parts, 1)?)
    }
}
