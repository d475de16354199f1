//! The forward pass.

use std::ops::Range;

use candle_core::{DType, Tensor};

use super::block::Trace;
use super::rows::Rows;
use super::site::Module;
use super::weights::Model;
use crate::Result;

/// The attention keys and values of a growing tree: `[capacity, 2 · key width]` per layer.
pub(super) struct Cache(Vec<Tensor>);

impl Model {
    /// Each token's row of the embedding.
    pub fn embedded(&self, tokens: &[u32]) -> Result<Tensor> {
        self.embedding.rows(tokens)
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
        let shape = (capacity, 2 * self.architecture.heads.key_width());
        let layer = |_| Ok(Tensor::zeros(shape, DType::F32, self.device())?);
        self.blocks.iter().map(layer).collect::<Result<_>>().map(Cache)
    }

    /// As [`Self::hidden`], for rows whose ancestors are in `cache`. They join it.
    pub(super) fn extend(&self, rows: &Rows, cache: &Cache) -> Result<Tensor> {
        let mut layers = cache.0.iter().enumerate();
        layers.try_fold(self.embed(rows)?, |x, (layer, cache)| Ok(self.block(layer, rows, x, Some(cache))?.0))
    }

    /// What a layer's MLP writes for these activations, without its bias.
    pub fn written(&self, layer: usize, activations: &Tensor) -> Result<Tensor> {
        self.blocks[layer][Module::MlpOut].product(activations)
    }
}
