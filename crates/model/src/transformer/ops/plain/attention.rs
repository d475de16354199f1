//! Attention in batched products that follow the tree's sparsity.
//!
//! Neighbouring rows see much the same ancestors. So the queries are cut into tiles, and each tile meets only the rows
//! that any of its queries sees. Those are gathered once, head by head, and serve all the query heads of their group.
//! The cache is never copied, and a step costs what its rows can see, however much else the cache holds.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;

use crate::matmul::Matmul;
use crate::transformer::ops::tilings::{BackwardTile, Forward, Stack};
use crate::transformer::ops::{Heads, Rule, Visible};

/// Queries per tile, in the forward and the backward pass. In decoding, queries share no keys, so with more the scores
/// would outweigh the keys and values. Tests use small values, so that they need several tiles.
const HEIGHT: usize = if cfg!(test) { 4 } else { 32 };
const BACKWARD_HEIGHT: usize = if cfg!(test) { 7 } else { 512 };
/// The scores, or the gathered elements, that a forward pass holds at once.
const MOST_ELEMENTS: usize = if cfg!(test) { 1 << 12 } else { 1 << 25 };

struct Tile {
    queries: Range<usize>,
    /// The key rows that any of the tile's queries attends to, sorted.
    seen: Vec<u32>,
}

impl Tile {
    fn all(visible: &Visible, span: usize, height: usize) -> Vec<Self> {
        let tile = |start: usize| {
            let queries = start..visible.ends.len().min(start + height);
            let mut seen: Vec<u32> =
                queries.clone().flat_map(|query| visible.of(query, span)).copied().collect();
            seen.sort_unstable();
            seen.dedup();
            Self { queries, seen }
        };
        (0..visible.ends.len()).step_by(height).map(tile).collect()
    }

    /// The tile's query rows, padded to `height` by repeating the last.
    fn padded(&self, height: usize) -> impl Iterator<Item = usize> {
        (self.queries.start..self.queries.start + height).map(|query| query.min(self.queries.end - 1))
    }

    /// `[height, width]`: 0 where a query may attend, and −∞ elsewhere.
    fn mask(&self, visible: &Visible, span: usize, height: usize, width: usize) -> Vec<f32> {
        let mut mask = vec![f32::NEG_INFINITY; height * width];
        for (mask, query) in mask.chunks_mut(width).zip(self.padded(height)) {
            visible
                .of(query, span)
                .iter()
                .for_each(|&row| mask[self.seen.partition_point(|&other| other < row)] = 0.0);
        }
        mask
    }
}

impl Forward {
    fn of(heads: Heads, visible: &Visible, device: &Device) -> Result<Self> {
        let (mut tiles, group) = (Tile::all(visible, heads.span, HEIGHT), heads.queries / heads.keys);
        tiles.sort_by_key(|tile| tile.seen.len());
        let (mut stacks, mut places, mut outputs) =
            (Vec::new(), vec![0; visible.ends.len() * heads.queries], 0);
        while let Some(width) = tiles.last().map(|tile| tile.seen.len()) {
            let most = (MOST_ELEMENTS / (width * (HEIGHT * heads.queries).max(2 * heads.key_width()))).max(1);
            let alike = tiles.partition_point(|tile| 2 * tile.seen.len() < width);
            let own = tiles.split_off(alike.max(tiles.len().saturating_sub(most)));
            let mut queries = Vec::new();
            for (key, tile) in (0..heads.keys).flat_map(|key| own.iter().map(move |tile| (key, tile))) {
                for head in key * group..(key + 1) * group {
                    for row in tile.padded(HEIGHT) {
                        places[row * heads.queries + head] = outputs + queries.len() as u32;
                        queries.push((row * (heads.queries + 2 * heads.keys) + head) as u32);
                    }
                }
            }
            outputs += queries.len() as u32;
            let stride = 2 * heads.keys as u32;
            let seen =
                own.iter().flat_map(|tile| tile.seen.iter().cycle().take(width).map(|row| row * stride));
            let memory = Tensor::arange(0, stride, device)?
                .unsqueeze(1)?
                .broadcast_add(&Tensor::from_iter(seen, device)?)?;
            let mask = own.iter().flat_map(|tile| tile.mask(visible, heads.span, HEIGHT, width));
            stacks.push(Stack {
                queries: Tensor::new(queries, device)?,
                memory: memory.flatten_all()?,
                mask: Tensor::from_iter(mask, device)?.reshape((1, own.len(), 1, HEIGHT, width))?,
            });
        }
        Ok(Self { stacks, places: Tensor::new(places, device)? })
    }
}

impl BackwardTile {
    fn of(tile: Tile, visible: &Visible, span: usize, device: &Device) -> Result<Self> {
        let (height, width) = (tile.queries.len(), tile.seen.len());
        let places =
            (0..visible.ends.len() as u32).map(|row| tile.seen.binary_search(&row).unwrap_or(width) as u32);
        Ok(Self {
            places: Tensor::from_iter(places, device)?,
            mask: Tensor::from_vec(
                tile.mask(visible, span, height, width),
                (1, 1, 1, height, width),
                device,
            )?,
            seen: Tensor::new(tile.seen, device)?,
            queries: tile.queries,
        })
    }
}

fn cached<T>(
    cache: &Mutex<HashMap<usize, Arc<T>>>,
    span: usize,
    make: impl FnOnce() -> Result<T>,
) -> Result<Arc<T>> {
    let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
    let found = cache.get(&span).cloned().map_or_else(|| make().map(Arc::new), Ok)?;
    Ok(cache.entry(span).or_insert(found).clone())
}

/// Attention probabilities, from queries `[key heads · tiles, group · height, size]` and keys `[key heads · tiles,
/// width, size]`.
fn weights(
    heads: Heads,
    queries: &Tensor,
    keys: &Tensor,
    mask: &Tensor,
    sinks: Option<&Tensor>,
) -> Result<Tensor> {
    let (scores, (_, tiles, _, height, width)) =
        ((queries * f64::from(heads.scale))?.mm(&keys.t()?)?, mask.dims5()?);
    let masked = scores.reshape((heads.keys, tiles, (), height, width))?.broadcast_add(mask)?;
    let Some(sinks) = sinks else { return softmax_last_dim(&masked)?.reshape(scores.shape()) };
    let sinks = sinks
        .reshape((heads.keys, 1, (), 1, 1))?
        .broadcast_as(masked.narrow(4, 0, 1)?.shape())?
        .contiguous()?;
    softmax_last_dim(&Tensor::cat(&[masked, sinks], 4)?)?.narrow(4, 0, width)?.reshape(scores.shape())
}

/// The keys and the values, from the two halves of the first dimension.
fn halves(memory: &Tensor) -> Result<(Tensor, Tensor)> {
    let half = memory.dim(0)? / 2;
    Ok((memory.narrow(0, 0, half)?, memory.narrow(0, half, half)?))
}

pub fn attend(
    heads: Heads,
    projected: &Tensor,
    memory: &Tensor,
    visible: &Visible,
    sinks: Option<&Tensor>,
) -> Result<Tensor> {
    let forward =
        cached(&visible.tilings.forward, heads.span, || Forward::of(heads, visible, projected.device()))?;
    let gathered = |from: &Tensor, index: &Tensor, count: usize| {
        from.reshape(((), heads.size))?.index_select(index, 0)?.reshape((count, (), heads.size))
    };
    let mixed = |stack: &Stack| {
        let count = heads.keys * stack.mask.dim(1)?;
        let (keys, values) = halves(&gathered(memory, &stack.memory, 2 * count)?)?;
        weights(heads, &gathered(projected, &stack.queries, count)?, &keys, &stack.mask, sinks)?
            .mm(&values)?
            .flatten_to(1)
    };
    let outputs = Tensor::cat(&forward.stacks.iter().map(mixed).collect::<Result<Vec<_>>>()?, 0)?;
    outputs.index_select(&forward.places, 0)?.reshape(((), heads.query_width()))
}

pub fn attend_back(
    heads: Heads,
    projected: &Tensor,
    (visible, sinks): (&Visible, Option<&Tensor>),
    gradient: &Tensor,
    rule: Rule,
) -> Result<Tensor> {
    let tiles = cached(&visible.tilings.backward, heads.span, || {
        let tiles = Tile::all(visible, heads.span, BACKWARD_HEIGHT).into_iter();
        tiles.map(|tile| BackwardTile::of(tile, visible, heads.span, projected.device())).collect()
    })?;
    let (share, size) = (f64::from(rule.share()), heads.size);
    let by_head = |x: Tensor, count: usize| {
        x.reshape((x.dim(0)?, (), size))?.transpose(0, 1)?.reshape((count, (), size))
    };
    let by_row = |x: Tensor, rows: usize| x.reshape(((), rows, size))?.transpose(0, 1)?.reshape((rows, ()));
    let memory = projected.narrow(1, heads.query_width(), 2 * heads.key_width())?.contiguous()?;
    let (mut grad_queries, mut grad_memory) = (Vec::new(), memory.zeros_like()?);
    for BackwardTile { queries: rows, seen, places, mask } in tiles.iter() {
        let own = |x: &Tensor| {
            by_head(x.narrow(0, rows.start, rows.len())?.narrow(1, 0, heads.query_width())?, heads.keys)
        };
        let (queries, gradient) = (own(projected)?, (own(gradient)? * share)?);
        let (keys, values) = halves(&by_head(memory.index_select(seen, 0)?, 2 * heads.keys)?)?;
        let weights = weights(heads, &queries, &keys, mask, sinks)?;
        let grad_weights = gradient.mm(&values.t()?)?;
        let spread = grad_weights.broadcast_sub(&(&grad_weights * &weights)?.sum_keepdim(2)?)?;
        let grad_scores = ((spread * &weights)? * (share * f64::from(heads.scale)))?;
        grad_queries.push(by_row(grad_scores.mm(&keys)?, rows.len())?);
        let grad_seen = Tensor::cat(&[grad_scores.t()?.mm(&queries)?, weights.t()?.mm(&gradient)?], 0)?;
        // `index_add` is serial over rows on a GPU, so gather with `index_select` instead of scattering.
        grad_memory = (grad_memory
            + by_row(grad_seen, seen.elem_count())?.pad_with_zeros(0, 0, 1)?.index_select(places, 0)?)?;
    }
    Tensor::cat(&[Tensor::cat(&grad_queries, 0)?, grad_memory], 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::assert_close;
    use crate::transformer::ops::Kernels;

    #[test]
    fn a_step_of_decoding_gathers_what_its_rows_see_once_however_large_the_cache() {
        let heads = Heads { queries: 6, keys: 2, size: 8, scale: 0.3, span: usize::MAX };
        let wave = |rows: usize, columns: usize| {
            let elements = (0..rows * columns).map(|at| ((at * at % 1009) as f32).sin());
            Tensor::from_iter(elements, &Device::Cpu).unwrap().reshape((rows, columns)).unwrap()
        };
        // Sixteen branches of 21 to 36 tokens, spread evenly over the cache.
        let bytes_moved = |cached: usize| {
            let mut visible = Visible::default();
            (0..16).for_each(|branch| {
                visible.push((0..21 + branch).map(|back| (cached / 16 * branch + back) as u32))
            });
            let (projected, memory) =
                (wave(16, heads.projected_width()), wave(cached, 2 * heads.key_width()));
            let [plain, fused] = [Kernels::Plain, Kernels::Fused]
                .map(|it| it.attend(heads, &projected, &memory, &visible, None).unwrap());
            assert_close(&plain, &fused, 1e-5);
            let forward = visible.tilings.forward.lock().unwrap()[&heads.span].clone();
            let total = |of: &dyn Fn(&Stack) -> usize| 4 * forward.stacks.iter().map(of).sum::<usize>();
            [
                total(&|stack| stack.memory.elem_count() * heads.size),
                total(&|stack| stack.mask.elem_count() * heads.queries),
            ]
        };
        let (seen, [gathered, scores]) =
            (4 * (21..37).sum::<usize>() * 2 * heads.key_width(), bytes_moved(640));
        assert!(
            (seen..seen * 5 / 4).contains(&gathered) && scores < gathered,
            "{gathered} and {scores} for {seen}"
        );
        assert_eq!(bytes_moved(64_000), [gathered, scores]);
    }
}
