//! The forward pass.

use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use ldede_core::Result;

use super::block::{Trace, multiplied};
use super::rows::{LayerCache, Rows};
use super::site::Site;
use super::weights::Model;

/// The KV cache for generation, with one entry per layer.
pub(super) struct Cache(Vec<LayerCache>);

impl Model {
    /// Each token's row of the embedding, as the first layer gets it.
    pub fn embedded(&self, tokens: &[u32]) -> Result<Tensor> {
        multiplied(self.embedding.rows(tokens)?, self.architecture.multipliers.embedding)
    }

    /// The input of the first layer, `[rows, hidden_size]`.
    pub fn embed(&self, rows: &Rows) -> Result<Tensor> {
        let mut tokens = self.embedded(&rows.tokens)?;
        if let Some(vectors) = &self.soft_prompt {
            let last = vectors.dim(0)? as u32 - 1;
            let chosen: Vec<u32> = rows.positions.iter().map(|&position| position.min(last)).collect();
            tokens = self.kernels.add(tokens, &vectors.index_select(&self.index(&chosen)?, 0)?)?;
        }
        Ok(match &self.positions {
            Some(positions) => {
                self.kernels.add(tokens, &positions.index_select(&self.index(&rows.positions)?, 0)?)?
            }
            None => tokens,
        })
    }

    /// Takes `x` through `layers`, and hands each layer's trace to `watch`.
    pub fn run(
        &self,
        rows: &Rows,
        mut x: Tensor,
        layers: Range<usize>,
        mut watch: impl FnMut(Trace) -> Result<()>,
    ) -> Result<Tensor> {
        for layer in layers {
            let (output, trace) = self.step(rows, x, layer)?;
            watch(trace)?;
            x = output;
        }
        Ok(x)
    }

    /// Takes `x` through one layer.
    pub fn step(&self, rows: &Rows, x: Tensor, layer: usize) -> Result<(Tensor, Trace)> {
        self.block(layer, rows, x, None)
    }

    /// The output of the last layer, `[rows, hidden_size]`.
    pub fn hidden(&self, rows: &Rows) -> Result<Tensor> {
        self.run(rows, self.embed(rows)?, 0..self.architecture.layers, |_| Ok(()))
    }

    /// The input of `layer`.
    pub fn before(&self, rows: &Rows, layer: usize) -> Result<Tensor> {
        self.run(rows, self.embed(rows)?, 0..layer, |_| Ok(()))
    }

    pub(super) fn cache(&self, capacity: usize) -> Result<Cache> {
        let zeros = |shape: (usize, usize), device| Tensor::zeros(shape, DType::F32, device);
        let mut layers = Vec::<LayerCache>::new();
        for (layer, block) in self.blocks.iter().enumerate() {
            let heads = block.delta_net.as_ref().map(|weights| weights.heads);
            let width =
                heads.map_or(2 * self.architecture.heads_of(layer).key_width(), |heads| heads.mixed_width());
            let updates = heads.map(|heads| zeros(heads.updates(capacity), &Device::Cpu)).transpose()?;
            let shared = self.architecture.lender_to(layer).map(|lender| layers[lender].rows.clone());
            layers.push(LayerCache {
                rows: shared.map_or_else(|| zeros((capacity, width), self.device()), Ok)?,
                updates,
            });
        }
        Ok(Cache(layers))
    }

    /// As [`Self::hidden`], for rows whose ancestors are in the KV `cache`. The new rows are appended to it.
    pub(super) fn extend(&self, rows: &Rows, cache: &Cache) -> Result<Tensor> {
        let mut layers = cache.0.iter().enumerate();
        layers.try_fold(self.embed(rows)?, |x, (layer, cache)| Ok(self.block(layer, rows, x, Some(cache))?.0))
    }

    /// The outputs of a site's matrix for these inputs, without its bias.
    pub fn product(&self, Site { layer, module }: Site, inputs: &Tensor) -> Result<Tensor> {
        self.blocks[layer][module].product(inputs, self.precision)
    }
}
