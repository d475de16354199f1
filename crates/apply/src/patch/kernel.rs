//! The arithmetic of an edit: `w * factor + s` in f64, rounded to f32 and then to the stored type.
//!
//! `s` gains `left[i,k] * right[k,j]` for rising `k`. Each element has its own sum, so tiles, vector
//! width and threads cannot change a bit.

use ldede_core::{Error, Result};
use rayon::prelude::*;

use super::change::Change;
use super::float::Float;
use crate::checkpoint::{Checkpoint, TensorInfo};

/// Sums are built in registers, `GROUP` rows by `LANES` columns at a time.
const GROUP: usize = 4;
const LANES: usize = 8;
/// The columns whose share of `right` stays in cache while a task's rows go by.
const TILE: usize = 256;
const ROWS_PER_TASK: usize = 32;
/// About how much of a tensor is edited at once when it is streamed.
pub(super) const PIECE: usize = 1 << 20;

impl Change {
    /// The tensor's whole new stored bytes.
    pub fn edited(&self, checkpoint: &Checkpoint) -> Result<Vec<u8>> {
        let kernel = Kernel::new(self, checkpoint.locate(&self.tensor)?.0)?;
        let mut bytes = checkpoint.bytes(&self.tensor)?.to_vec();
        checkpoint.release(&self.tensor);
        kernel.edit(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Edits a few rows at a time. `visit` is given their offset in the tensor, old bytes and new bytes.
    pub fn stream(
        &self,
        checkpoint: &Checkpoint,
        mut visit: impl FnMut(usize, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (tensor, shard) = checkpoint.locate(&self.tensor)?;
        let kernel = Kernel::new(self, tensor)?;
        let rows = PIECE.div_ceil(kernel.row_bytes());
        let mut new = Vec::new();
        for (piece, old) in checkpoint.bytes(&self.tensor)?.chunks(rows * kernel.row_bytes()).enumerate() {
            let offset = piece * rows * kernel.row_bytes();
            old.clone_into(&mut new);
            kernel.edit(piece * rows, &mut new)?;
            visit(offset, old, &new)?;
            let start = tensor.range.start + offset;
            checkpoint.shards()[shard].mapped.release(start..start + old.len());
        }
        Ok(())
    }
}

/// A change made ready to run over rows of its tensor.
pub(crate) struct Kernel<'a> {
    change: &'a Change,
    float: Float,
    columns: usize,
    /// The listed neurons' factors, in order of index, on whichever axis has them.
    row_factors: Vec<(usize, f64)>,
    column_factors: Vec<(usize, f64)>,
    /// `right` as `[columns / LANES, rank, LANES]`, padded with zeros.
    panels: Vec<[f64; LANES]>,
}

impl<'a> Kernel<'a> {
    pub fn new(change: &'a Change, tensor: &TensorInfo) -> Result<Self> {
        let place = |error: Error| error.at(format!("tensor {}", change.tensor));
        let float = Float::named(&tensor.dtype).map_err(place)?;
        let [_, columns] = change.check(&tensor.shape).map_err(place)?;
        let factors = |axis| {
            let scale = change.scale.iter().filter(|scale| scale.axis == axis);
            let mut factors: Vec<(usize, f64)> = (scale.flat_map(|scale| &scale.neurons))
                .map(|neuron| (neuron.index, f64::from(neuron.factor as f32)))
                .collect();
            factors.sort_by_key(|&(index, _)| index);
            factors
        };
        let mut panels = Vec::new();
        if let Some(low_rank) = &change.low_rank {
            panels = vec![[0.0; LANES]; columns.div_ceil(LANES) * low_rank.rank];
            for (k, row) in low_rank.right.chunks(columns).enumerate() {
                for (j, &value) in row.iter().enumerate() {
                    panels[j / LANES * low_rank.rank + k][j % LANES] = value.into();
                }
            }
        }
        Ok(Self { change, float, columns, row_factors: factors(0), column_factors: factors(1), panels })
    }

    pub fn row_bytes(&self) -> usize {
        self.columns * self.float.size()
    }

    /// Edits whole rows in place, on all cores. `bytes` begins at row `first`.
    pub fn edit(&self, first: usize, bytes: &mut [u8]) -> Result<()> {
        let tasks = bytes.par_chunks_mut(ROWS_PER_TASK * self.row_bytes()).enumerate();
        if tasks.all(|(task, bytes)| self.edit_rows(first + task * ROWS_PER_TASK, bytes)) {
            return Ok(());
        }
        Err(Error::input("the edit gives a value that is not finite in the stored type")
            .at(format!("tensor {}", self.change.tensor)))
    }

    fn edit_rows(&self, first: usize, bytes: &mut [u8]) -> bool {
        match &self.change.low_rank {
            Some(factors) => {
                let left = &factors.left[first * factors.rank..];
                pulp::Arch::new().dispatch(LowRank { kernel: self, left, rank: factors.rank, first, bytes })
            }
            None => bytes.chunks_mut(self.row_bytes()).zip(first..).all(|(row, i)| self.scale(i, row)),
        }
    }

    fn row_factor(&self, row: usize) -> Option<f64> {
        let found = self.row_factors.binary_search_by_key(&row, |&(index, _)| index).ok()?;
        Some(self.row_factors[found].1)
    }

    /// With no low-rank term, only the listed neurons are computed and the rest keep their bytes.
    fn scale(&self, index: usize, row: &mut [u8]) -> bool {
        let size = self.float.size();
        let scaled = |bytes: &mut [u8], values: &mut [f32], factor: f64| {
            self.float.decode(bytes, values);
            // Adding the empty sum turns -0 into +0.
            values.iter_mut().for_each(|w| *w = (f64::from(*w) * factor + 0.0) as f32);
            self.float.encode(values, bytes)
        };
        match self.row_factor(index) {
            Some(factor) => scaled(row, &mut vec![0.0; self.columns], factor),
            None => (self.column_factors.iter())
                .all(|&(j, factor)| scaled(&mut row[j * size..][..size], &mut [0.0], factor)),
        }
    }
}

/// One task's rows of a low-rank edit, compiled for each instruction set and chosen at run time.
struct LowRank<'a> {
    kernel: &'a Kernel<'a>,
    /// From row `first` on.
    left: &'a [f32],
    rank: usize,
    first: usize,
    bytes: &'a mut [u8],
}

impl pulp::WithSimd for LowRank<'_> {
    type Output = bool;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> bool {
        let Self { kernel, left, rank, first, bytes } = self;
        let (size, row_bytes) = (kernel.float.size(), kernel.row_bytes());
        let rows = bytes.len() / row_bytes;
        // `left` as [rows / GROUP, rank, GROUP], padded with zeros.
        let mut groups = vec![[0.0; GROUP]; rows.div_ceil(GROUP) * rank];
        for (i, row) in left.chunks(rank).take(rows).enumerate() {
            for (k, &value) in row.iter().enumerate() {
                groups[i / GROUP * rank + k][i % GROUP] = f64::from(value);
            }
        }
        let mut finite = true;
        let mut sums = [[[0.0; LANES]; TILE / LANES]; GROUP];
        let mut values = [0.0; TILE];
        let mut listed = kernel.column_factors.iter().peekable();
        for (tile, panels) in kernel.panels.chunks(TILE / LANES * rank).enumerate() {
            let start = tile * TILE;
            let width = TILE.min(kernel.columns - start);
            let mut factors = [1.0; TILE];
            while let Some(&(j, factor)) = listed.next_if(|&&(j, _)| j < start + width) {
                factors[j - start] = factor;
            }
            for (group, left) in groups.chunks(rank).enumerate() {
                for (panel, right) in panels.chunks(rank).enumerate() {
                    for (sums, block) in sums.iter_mut().zip(product(left, right)) {
                        sums[panel] = block;
                    }
                }
                for (i, sums) in (group * GROUP..rows).zip(&sums) {
                    let stored = &mut bytes[i * row_bytes + start * size..][..width * size];
                    let values = &mut values[..width];
                    // One of the two factors is always 1, so their product is exact.
                    let of_row = kernel.row_factor(first + i).unwrap_or(1.0);
                    kernel.float.decode(stored, values);
                    for ((w, of_column), s) in values.iter_mut().zip(&factors).zip(sums.as_flattened()) {
                        *w = (f64::from(*w) * (of_row * of_column) + s) as f32;
                    }
                    finite &= kernel.float.encode(values, stored);
                }
            }
        }
        finite
    }
}

/// `[rank, GROUP]` transposed, times `[rank, LANES]`.
#[inline(always)]
fn product(left: &[[f64; GROUP]], right: &[[f64; LANES]]) -> [[f64; LANES]; GROUP] {
    let mut sums = [[0.0; LANES]; GROUP];
    for (left, right) in left.iter().zip(right) {
        for i in 0..GROUP {
            for j in 0..LANES {
                sums[i][j] += left[i] * right[j];
            }
        }
    }
    sums
}
