//! The operands of a product, laid out in the order that a [`Tiler`] reads them.
//!
//! For an int16 matmul, each left row and right column (a "line") is scaled to a fixed L2 norm and rounded to 16-bit
//! integers. By Cauchy–Schwarz no dot product then overflows 32 bits.

use candle_core::{Result, Storage, Tensor, bail};
use rayon::prelude::*;

use super::lanes::dot;
use super::slices::TASK;
use super::tiles::{Block, Tiler, WORDS};
use crate::transformer::ops::Precision;

/// The L2 norm that each row or column is scaled to. Below [`i16::MAX`], so that it bounds every element too.
const LENGTH: f32 = 32_700.0;
/// Added to each row's or column's L2 norm, in case its squares underflow in F32.
const LEAST_LENGTH: f32 = 1e-15;

/// Rows or columns, in panels of as many as a tile has. The last is filled with zeros.
pub struct Panels {
    blocks: Vec<Block>,
    /// The number of blocks in one panel.
    pub size: usize,
    /// The dequantisation scale of each row or column: 1 in F32.
    pub scales: Vec<f32>,
}

/// The rows of a tensor, which may be a transposed or narrowed view.
#[derive(Clone, Copy)]
struct Lines<'a> {
    elements: &'a [f32],
    count: usize,
    length: usize,
    across: usize,
    along: usize,
}

impl Panels {
    pub fn left(tiler: Tiler, operand: &Tensor) -> Result<Self> {
        let size = tiler.rows * steps(tiler, operand.dim(1)?).div_ceil(WORDS);
        Self::of(
            operand,
            (tiler.rows, size),
            #[inline(always)]
            |lines, spare, blocks, scales| {
                let Lines { elements, across, count, length, .. } = lines.with_rows_whole(spare);
                for (row, scale) in scales[..count].iter_mut().enumerate() {
                    let blocks = blocks[row..].iter_mut().step_by(tiler.rows);
                    *scale = lay_row(&elements[row * across..][..length], tiler.precision, blocks);
                }
            },
        )
    }

    pub fn right(tiler: Tiler, operand: &Tensor) -> Result<Self> {
        let parts = tiler.columns / WORDS;
        Self::of(
            &operand.t()?,
            (tiler.columns, parts * steps(tiler, operand.dim(0)?)),
            #[inline(always)]
            |lines, spare, blocks, scales| {
                for part in 0..lines.count.div_ceil(WORDS) {
                    let columns = lines.some(part * WORDS, WORDS).side_by_side(spare);
                    let blocks = blocks[part..].iter_mut().step_by(parts);
                    scales.as_chunks_mut().0[part] = lay_columns(columns, tiler.precision, blocks);
                }
            },
        )
    }

    /// Packs the rows of `lines`. `lay` gets one panel's rows, a scratch buffer, and the blocks and scales to fill.
    fn of(
        lines: &Tensor,
        (width, size): (usize, usize),
        lay: impl Fn(Lines, &mut Vec<f32>, &mut [Block], &mut [f32]) + Sync,
    ) -> Result<Self> {
        let ((count, length), (storage, layout)) = (lines.dims2()?, lines.storage_and_layout());
        let (Storage::Cpu(cpu), &[across, along]) = (&*storage, layout.stride()) else {
            bail!("a fused product needs its operands on the CPU")
        };
        let lines =
            Lines { elements: &cpu.as_slice()?[layout.start_offset()..], count, length, across, along };
        let (panels, mut blocks) = (count.div_ceil(width), Vec::new());
        blocks.par_extend(rayon::iter::repeat_n(Block::default(), panels * size).with_min_len(TASK));
        let mut scales = vec![1.0; panels * width];
        let each = blocks.par_chunks_mut(size).zip(scales.par_chunks_mut(width)).enumerate();
        each.with_min_len(TASK.div_ceil(size * WORDS)).for_each_init(
            Vec::new,
            |spare, (panel, (blocks, scales))| {
                ldede_core::simd::widest(
                    #[inline(always)]
                    || lay(lines.some(panel * width, width), spare, blocks, scales),
                );
            },
        );
        Ok(Self { blocks, size, scales })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.blocks[..])
    }

    /// One panel's blocks, or an empty slice past the last panel.
    pub fn panel(&self, number: usize) -> &[Block] {
        self.blocks.get(number * self.size..(number + 1) * self.size).unwrap_or_default()
    }
}

/// The number of 32-bit words that `length` elements take.
fn steps(tiler: Tiler, length: usize) -> usize {
    if tiler.precision == Precision::Int16 { length.div_ceil(2) } else { length }
}

impl<'a> Lines<'a> {
    #[inline(always)]
    fn some(self, first: usize, most: usize) -> Self {
        Self { elements: &self.elements[first * self.across..], count: most.min(self.count - first), ..self }
    }

    /// Makes each line contiguous, copying into `spare` if needed.
    #[inline(always)]
    fn with_rows_whole(self, spare: &'a mut Vec<f32>) -> Self {
        if self.along == 1 {
            return self;
        }
        // Rows that are a power of two apart would compete for one set of the cache.
        let across = self.length + WORDS;
        spare.resize(self.count * across, 0.0);
        for at in 0..self.length {
            for line in 0..self.count {
                spare[line * across + at] = self.elements[line * self.across + at * self.along];
            }
        }
        Self { elements: spare, across, along: 1, ..self }
    }

    /// Transposes up to [`WORDS`] lines into `spare`, as `[length, WORDS]` padded with zeros.
    #[inline(always)]
    fn side_by_side(self, spare: &mut Vec<f32>) -> &[[f32; WORDS]] {
        spare.resize(self.length * WORDS, 0.0);
        for (at, step) in spare.as_chunks_mut::<WORDS>().0.iter_mut().enumerate() {
            let source = &self.elements[at * self.along..];
            *step = match source.first_chunk() {
                Some(whole) if self.across == 1 && self.count == WORDS => *whole,
                _ => std::array::from_fn(
                    |line| if line < self.count { source[line * self.across] } else { 0.0 },
                ),
            };
        }
        spare.as_chunks().0
    }
}

/// Packs a row into `blocks`, and returns its quantisation scale.
#[inline(always)]
fn lay_row<'a>(row: &[f32], precision: Precision, blocks: impl Iterator<Item = &'a mut Block>) -> f32 {
    if precision == Precision::Exact {
        for (block, part) in blocks.zip(row.chunks(WORDS)) {
            block.0 = padded(part);
        }
        return 1.0;
    }
    let scale = scale(dot(row, row));
    let inverse = scale.recip();
    for (block, part) in blocks.zip(row.chunks(2 * WORDS)) {
        let (floats, mut integers) = (padded::<{ 2 * WORDS }>(part), [0; 2 * WORDS]);
        for (integer, float) in integers.iter_mut().zip(&floats) {
            *integer = rounded(float * inverse) as u16;
        }
        block.0 = pulp::cast(integers);
    }
    scale
}

/// Packs [`WORDS`] columns into `blocks`, and returns their quantisation scales.
#[inline(always)]
fn lay_columns<'a>(
    steps: &[[f32; WORDS]],
    precision: Precision,
    blocks: impl Iterator<Item = &'a mut Block>,
) -> [f32; WORDS] {
    if precision == Precision::Exact {
        for (block, step) in blocks.zip(steps) {
            block.0 = *step;
        }
        return [1.0; WORDS];
    }
    let mut squares = [0.0; WORDS];
    for step in steps {
        for line in 0..WORDS {
            squares[line] += step[line] * step[line];
        }
    }
    let scales = squares.map(scale);
    let inverses = scales.map(f32::recip);
    for (block, pair) in blocks.zip(steps.chunks(2)) {
        let (first, second) = (pair[0], pair.get(1).copied().unwrap_or_default());
        for line in 0..WORDS {
            let (low, high) = (rounded(first[line] * inverses[line]), rounded(second[line] * inverses[line]));
            block.0[line] = f32::from_bits(low & 0xffff | high << 16);
        }
    }
    scales
}

#[inline(always)]
fn padded<const N: usize>(part: &[f32]) -> [f32; N] {
    if let Some(whole) = part.first_chunk() {
        return *whole;
    }
    let mut whole = [0.0; N];
    whole[..part.len()].copy_from_slice(part);
    whole
}

/// The int16 quantisation scale of a row or column with this sum of squares.
#[inline(always)]
fn scale(squares: f32) -> f32 {
    (squares.sqrt() + LEAST_LENGTH) / LENGTH
}

/// Adding 1.5 · 2²³ rounds to an integer and leaves it in the low bits.
#[inline(always)]
fn rounded(x: f32) -> u32 {
    (x + 12_582_912.0).to_bits()
}
