//! The forward pass.

use std::ops::Range;

use candle_core::{DType, Tensor};

use super::{Linear, Model, Tree};
use crate::engine::ops::{Heads, Rotation, Visible};
use crate::{Error, Result};

/// Rows of a [`Tree`], made ready for a pass.
pub struct Rows {
    range: Range<usize>,
    tokens: Tensor,
    positions: Tensor,
    pub(super) visible: Visible,
    pub(super) rotation: Option<Rotation>,
}

/// What one layer computed. The backward pass needs no more.
pub struct Trace {
    pub layer: usize,
    pub(super) input: Tensor,
    pub(super) projected: Tensor,
    pub(super) attended: Tensor,
    pub(super) pre_activation: Tensor,
    /// The MLP's activations, `[rows, neurons]`: the input of the matrix that patches edit.
    pub keys: Tensor,
    /// `keys · reads` of the edit being tried out, `[rows, rank]`.
    pub read: Option<Tensor>,
}

/// The attention keys and values of a growing tree: `[capacity, 2 · key width]` per layer.
pub(super) struct Cache(Vec<Tensor>);

impl Model {
    pub fn rows(&self, tree: &Tree) -> Result<Rows> {
        self.rows_in(tree, 0..tree.len())
    }

    pub(super) fn rows_in(&self, tree: &Tree, range: Range<usize>) -> Result<Rows> {
        let (nodes, device) = (&tree.nodes[range.clone()], self.device());
        if nodes.iter().any(|node| node.position as usize >= self.architecture.window) {
            let window = self.architecture.window;
            return Err(Error::input(format!(
                "a sequence is longer than the model's window of {window} tokens"
            )));
        }
        let mut visible = Visible::default();
        range.clone().for_each(|row| visible.push(tree.lineage(row as u32)));
        let rotation = self.architecture.frequencies.as_ref().map(|frequencies| {
            let angles = nodes.iter().flat_map(|node| frequencies.iter().map(|f| node.position as f32 * f));
            let angles = Tensor::from_iter(angles, device)?.reshape((nodes.len(), frequencies.len()))?;
            Ok::<_, Error>(Rotation { cos: angles.cos()?, sin: angles.sin()? })
        });
        Ok(Rows {
            range,
            tokens: Tensor::from_iter(nodes.iter().map(|node| node.token), device)?,
            positions: Tensor::from_iter(nodes.iter().map(|node| node.position), device)?,
            visible,
            rotation: rotation.transpose()?,
        })
    }

    /// The input of the first layer, `[rows, width]`.
    pub fn embed(&self, rows: &Rows) -> Result<Tensor> {
        let tokens = self.embedding.index_select(&rows.tokens, 0)?;
        Ok(match &self.positions {
            Some(positions) => self.kernels.add(tokens, &positions.index_select(&rows.positions, 0)?)?,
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
            let (output, trace) = self.layer(layer, rows, x, None)?;
            watch(trace)?;
            x = output;
        }
        Ok(x)
    }

    /// The output of the last layer, `[rows, width]`.
    pub fn hidden(&self, rows: &Rows) -> Result<Tensor> {
        self.run(rows, self.embed(rows)?, 0..self.architecture.layers, |_| Ok(()))
    }

    /// Takes `x`, the input of layer `from`, to the end, and keeps the traces for a backward pass.
    pub fn record(&self, rows: &Rows, x: Tensor, from: usize) -> Result<(Tensor, Vec<Trace>)> {
        let mut traces = Vec::new();
        let hidden = self.run(rows, x, from..self.architecture.layers, |trace| {
            traces.push(trace);
            Ok(())
        })?;
        Ok((hidden, traces))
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
        layers.try_fold(self.embed(rows)?, |x, (layer, cache)| Ok(self.layer(layer, rows, x, Some(cache))?.0))
    }

    pub(super) fn heads(&self, layer: usize) -> Heads {
        let heads = self.architecture.heads;
        let depth = if self.architecture.scale_by_depth { layer + 1 } else { 1 };
        Heads { scale: heads.scale / depth as f32, ..heads }
    }

    fn linear(&self, linear: &Linear, x: &Tensor) -> Result<Tensor> {
        let product = x.matmul(&linear.weight)?;
        Ok(linear.bias.iter().try_fold(product, |x, bias| self.kernels.add(x, bias))?)
    }

    fn layer(
        &self,
        layer: usize,
        rows: &Rows,
        input: Tensor,
        cache: Option<&Tensor>,
    ) -> Result<(Tensor, Trace)> {
        let (block, heads, kernels) = (&self.blocks[layer], self.heads(layer), self.kernels);

        let mut projected = self.linear(&block.projection, &kernels.norm(&block.attention_norm, &input)?)?;
        if let Some(rotation) = &rows.rotation {
            projected = kernels.rotate(heads, projected, rotation, 1.0)?;
        }
        let mut memory = projected.narrow(1, heads.query_width(), 2 * heads.key_width())?.contiguous()?;
        if let Some(cache) = cache {
            cache.slice_set(&memory, 0, rows.range.start)?;
            memory = cache.narrow(0, 0, rows.range.end)?;
        }
        let mixed = kernels.attend(heads, &projected, &memory, &rows.visible)?;
        let attended = kernels.add(self.linear(&block.attention_out, &mixed)?, &input)?;

        let pre_activation = self.linear(&block.mlp_in, &kernels.norm(&block.mlp_norm, &attended)?)?;
        let keys = kernels.activate(self.architecture.mlp, &pre_activation)?;
        let mut output = kernels.add(self.linear(&block.mlp_out, &keys)?, &attended)?;
        let mut read = None;
        if let Some(edit) = &block.pending {
            output = kernels.add(output, &read.insert(keys.matmul(&edit.reads)?).matmul(&edit.writes)?)?;
        }
        Ok((output, Trace { layer, input, projected, attended, pre_activation, keys, read }))
    }
}
