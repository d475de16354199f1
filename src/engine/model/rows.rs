//! What a pass needs to know of a tree's tokens: their positions, and which may attend to which.

use std::ops::Range;

use candle_core::Tensor;

use super::architecture::Rotary;
use super::ops::{Rotation, Visible};
use super::tree::Tree;
use super::weights::Model;
use crate::{Error, Result};

/// Rows of a [`Tree`], made ready for a pass.
pub struct Rows {
    pub(super) range: Range<usize>,
    pub(super) tokens: Vec<u32>,
    pub(super) positions: Vec<u32>,
    pub(super) visible: Visible,
    pub(super) rotation: Option<Rotation>,
    /// The only rows that go on from the last layer's attention, if not all do.
    wanted: Option<Tensor>,
}

impl Model {
    pub fn rows(&self, tree: &Tree) -> Result<Rows> {
        self.rows_in(tree, 0..tree.len())
    }

    /// As [`Self::rows`], but the last layer's activations and output are those of the `chosen` rows alone, since
    /// nothing attends to them. Also gives the places that those rows have there.
    pub fn rows_for(&self, tree: &Tree, chosen: &[u32]) -> Result<(Rows, Vec<u32>)> {
        Ok((
            Rows { wanted: Some(self.index(chosen)?), ..self.rows(tree)? },
            (0..chosen.len() as u32).collect(),
        ))
    }

    /// The rows that go on from a layer's attention, if not all do.
    pub(super) fn wanted<'a>(&self, rows: &'a Rows, layer: usize) -> Option<&'a Tensor> {
        rows.wanted.as_ref().filter(|_| layer + 1 == self.architecture.layers)
    }

    pub(super) fn rows_in(&self, tree: &Tree, range: Range<usize>) -> Result<Rows> {
        let (nodes, device) = (&tree.nodes[range.clone()], self.device());
        if nodes.iter().any(|node| node.position as usize >= self.architecture.max_positions) {
            let window = self.architecture.max_positions;
            return Err(Error::input(format!(
                "a sequence is longer than the model's window of {window} tokens"
            )));
        }
        let mut visible = Visible::default();
        nodes.iter().for_each(|node| visible.push(tree.lineage(node.horizon)));
        let rotation = self.architecture.rotary.as_ref().map(|Rotary { frequencies, gain }| {
            let angles = nodes.iter().flat_map(|node| frequencies.iter().map(|f| node.position as f32 * f));
            let angles = Tensor::from_iter(angles, device)?.reshape((nodes.len(), frequencies.len()))?;
            Ok::<_, Error>(Rotation { cos: (angles.cos()? * *gain)?, sin: (angles.sin()? * *gain)? })
        });
        Ok(Rows {
            range,
            tokens: nodes.iter().map(|node| node.token).collect(),
            positions: nodes.iter().map(|node| node.position).collect(),
            visible,
            rotation: rotation.transpose()?,
            wanted: None,
        })
    }
}
