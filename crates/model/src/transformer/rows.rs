//! What a pass needs to know of a tree's tokens: their positions, and which may attend to which.

use std::ops::Range;

use candle_core::Tensor;
use ldede_core::{Error, Result};

use super::architecture::Rotary;
use super::ops::{Rotation, Visible};
use super::tree::Tree;
use super::weights::Model;

/// One layer's KV cache.
pub(super) struct LayerCache {
    /// `[capacity, width]`: attention's keys and values, or the inputs of a DeltaNet's convolution.
    pub rows: Tensor,
    /// A DeltaNet layer's recurrent state, stored as each token's key, update and log decay.
    pub updates: Option<Tensor>,
}

/// Rows of a [`Tree`], made ready for a pass.
pub struct Rows {
    pub(super) range: Range<usize>,
    pub(super) tokens: Vec<u32>,
    pub(super) positions: Vec<u32>,
    pub(super) visible: Visible,
    rotation: Option<Rotation>,
    /// RoPE angles for the sliding-window layers, if they differ from the other layers'.
    local_rotation: Option<Rotation>,
    /// If set, only these rows are computed after the last layer's attention.
    wanted: Option<Tensor>,
}

impl Rows {
    /// Appends `own` to the KV `cache` and returns all cached rows so far. Without a cache, returns `own`.
    pub(super) fn after(&self, cache: Option<&LayerCache>, own: Tensor) -> Result<Tensor> {
        let Some(LayerCache { rows, .. }) = cache else { return Ok(own) };
        rows.slice_set(&own, 0, self.range.start)?;
        Ok(rows.narrow(0, 0, self.range.end)?)
    }
}

impl Model {
    pub fn rows(&self, tree: &Tree) -> Result<Rows> {
        self.rows_in(tree, 0..tree.len())
    }

    /// As [`Self::rows`], but the last layer computes its MLP and output only for the `chosen` rows, since no later
    /// layer needs the rest. Also returns those rows' indices in that output.
    pub fn rows_for(&self, tree: &Tree, chosen: &[u32]) -> Result<(Rows, Vec<u32>)> {
        Ok((
            Rows { wanted: Some(self.index(chosen)?), ..self.rows(tree)? },
            (0..chosen.len() as u32).collect(),
        ))
    }

    /// The rows to keep after this layer's attention. None means all.
    pub(super) fn wanted<'a>(&self, rows: &'a Rows, layer: usize) -> Option<&'a Tensor> {
        rows.wanted.as_ref().filter(|_| layer + 1 == self.architecture.layers)
    }

    pub(super) fn rotation<'a>(&self, rows: &'a Rows, layer: usize) -> Option<&'a Rotation> {
        let local = self.architecture.local_at(layer).and(rows.local_rotation.as_ref());
        local.or(rows.rotation.as_ref()).filter(|_| self.architecture.turning.has(layer))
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
        let rotation = |Rotary { frequencies, gain, reach, query_growth }: &Rotary| {
            if nodes.iter().any(|node| node.position as usize >= *reach) {
                return Err(Error::input(format!(
                    "a sequence is longer than {reach} tokens, and LongRoPE's factors for such lengths are not supported"
                ))
                .hint("shorten the cards' contexts, or serve the model and scan the server"));
            }
            let angles = nodes.iter().flat_map(|node| frequencies.iter().map(|f| node.position as f32 * f));
            let angles = Tensor::from_iter(angles, device)?.reshape((nodes.len(), frequencies.len()))?;
            let growth = |(beta, span): (f64, usize)| {
                let factor =
                    |position: u32| 1.0 + (beta * ((position as usize / span) as f64).ln_1p()) as f32;
                Tensor::from_iter(nodes.iter().map(|node| factor(node.position)), device)?.unsqueeze(1)
            };
            let query_growth =
                query_growth.filter(|&(_, span)| nodes.iter().any(|node| node.position as usize >= span));
            Ok(Rotation {
                cos: (angles.cos()? * *gain)?,
                sin: (angles.sin()? * *gain)?,
                query_growth: query_growth.map(growth).transpose()?,
            })
        };
        let local = self.architecture.local.as_ref().and_then(|local| local.rotary.as_ref());
        Ok(Rows {
            range,
            tokens: nodes.iter().map(|node| node.token).collect(),
            positions: nodes.iter().map(|node| node.position).collect(),
            visible,
            rotation: self.architecture.rotary.as_ref().map(rotation).transpose()?,
            local_rotation: local.map(rotation).transpose()?,
            wanted: None,
        })
    }
}
