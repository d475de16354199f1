//! The forward pass.

use std::ops::Range;

use candle_core::{DType, Tensor};

use super::architecture::{Rotary, Wiring};
use super::{Linear, Model, Tree};
use crate::engine::ops::{Norm, Rotation, Visible};
use crate::{Error, Result};

/// Rows of a [`Tree`], made ready for a pass.
pub struct Rows {
    range: Range<usize>,
    tokens: Vec<u32>,
    positions: Vec<u32>,
    pub(super) visible: Visible,
    pub(super) rotation: Option<Rotation>,
    /// The only rows that go on from the last layer's attention, if not all do.
    wanted: Option<Tensor>,
}

/// What one layer computed. The backward pass needs no more.
pub struct Trace {
    pub layer: usize,
    pub(super) input: Tensor,
    /// The projections before each head's norm, where heads have one.
    pub(super) unnormed: Option<Tensor>,
    pub(super) projected: Tensor,
    /// What the MLP's norm read.
    pub(super) mlp_input: Tensor,
    /// `[rows, inner]`.
    pub pre_activation: Tensor,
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

    /// As [`Self::rows`], but the last layer's keys and output are those of the `chosen` rows alone, since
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
        if nodes.iter().any(|node| node.position as usize >= self.architecture.window) {
            let window = self.architecture.window;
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

    /// Each token's row of the embedding.
    pub fn embedded(&self, tokens: &[u32]) -> Result<Tensor> {
        self.embedding.rows(tokens)
    }

    /// The input of the first layer, `[rows, width]`.
    pub fn embed(&self, rows: &Rows) -> Result<Tensor> {
        let tokens = self.embedded(&rows.tokens)?;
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
        self.layer(layer, rows, x, None)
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

    /// What a layer's MLP writes for these keys, without its bias.
    pub fn written(&self, layer: usize, keys: &Tensor) -> Result<Tensor> {
        self.blocks[layer].mlp_out.product(keys)
    }

    pub(super) fn linear(&self, linear: &Linear, x: &Tensor) -> Result<Tensor> {
        Ok(linear.bias.iter().try_fold(linear.product(x)?, |x, bias| self.kernels.add(x, bias))?)
    }

    /// Replaces the queries and the keys of projected rows by what `change` makes of them, given their
    /// norm and the same columns of each of `inputs`, a head to a row. The values are the first input's.
    pub(super) fn each_head<const N: usize>(
        &self,
        norms: &[Norm; 2],
        inputs: [&Tensor; N],
        change: impl Fn(&Norm, &[Tensor]) -> candle_core::Result<Tensor>,
    ) -> Result<Tensor> {
        let (heads, mut parts, mut start) = (self.architecture.heads, Vec::new(), 0);
        for (norm, width) in norms.iter().zip([heads.query_width(), heads.key_width()]) {
            let by_head = inputs.iter().map(|x| x.narrow(1, start, width)?.reshape(((), heads.size)));
            parts.push(change(norm, &by_head.collect::<Result<Vec<_>, _>>()?)?.reshape(((), width))?);
            start += width;
        }
        parts.push(inputs[0].narrow(1, start, heads.key_width())?.contiguous()?);
        Ok(Tensor::cat(&parts, 1)?)
    }

    fn layer(
        &self,
        layer: usize,
        rows: &Rows,
        input: Tensor,
        cache: Option<&Tensor>,
    ) -> Result<(Tensor, Trace)> {
        let (block, heads, kernels) = (&self.blocks[layer], self.architecture.heads_of(layer), self.kernels);
        let post_norm = self.architecture.wiring == Wiring::PostNorm;

        let normed = kernels.norm(&block.attention_norm, &input)?;
        let (mut projected, mut unnormed) = (self.linear(&block.projection, &normed)?, None);
        if let Some(norms) = &block.head_norms {
            projected =
                self.each_head(norms, [unnormed.insert(projected)], |norm, x| kernels.norm(norm, &x[0]))?;
        }
        if let Some(rotation) = &rows.rotation {
            projected = kernels.rotate(heads, projected, rotation, 1.0)?;
        }
        let mut memory = projected.narrow(1, heads.query_width(), 2 * heads.key_width())?.contiguous()?;
        if let Some(cache) = cache {
            cache.slice_set(&memory, 0, rows.range.start)?;
            memory = cache.narrow(0, 0, rows.range.end)?;
        }
        let wanted =
            |x: &Tensor| self.wanted(rows, layer).map_or(Ok(x.clone()), |rows| x.index_select(rows, 0));
        let mixed = wanted(&kernels.attend(heads, &projected, &memory, &rows.visible)?)?;
        let stream = wanted(if post_norm { &normed } else { &input })?;
        let attended = kernels.add(self.linear(&block.attention_out, &mixed)?, &stream)?;

        let mlp_input = if self.architecture.wiring == Wiring::Parallel { stream } else { attended.clone() };
        let normed = kernels.norm(&block.mlp_norm, &mlp_input)?;
        let pre_activation = self.linear(&block.mlp_in, &normed)?;
        let keys = kernels.activate(self.architecture.mlp, &pre_activation)?;
        let stream = if post_norm { &normed } else { &attended };
        let mut output = kernels.add(self.linear(&block.mlp_out, &keys)?, stream)?;
        let mut read = None;
        if let Some(edit) = &block.pending {
            output = kernels.add(output, &read.insert(keys.matmul(&edit.reads)?).matmul(&edit.writes)?)?;
        }
        Ok((output, Trace { layer, input, unnormed, projected, mlp_input, pre_activation, keys, read }))
    }
}
