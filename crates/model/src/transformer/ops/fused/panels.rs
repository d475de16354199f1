//! The operands of a product, laid out in the order that a [`Tiler`] reads them.
//!
//! For an int16 matmul, each left row and right column (a "line") is scaled to a fixed L2 norm and rounded to 16-bit
//! integers. By Cauchy–Schwarz no dot product then overflows 32 bits.

use candle_core::Tensor;
use ldede_core::Result;
use rayon::prelude::*;

use super::lanes::{add_scaled, dot};
use super::lines::{Lines, Vector, padded};
use super::slices::TASK;
use super::tiles::{Block, Tiler, WIDEST, WORDS};
use crate::transformer::ops::Precision;

/// The L2 norm that each row or column is scaled to. Below [`i16::MAX`], so that it bounds every element too.
const LENGTH: f32 = 32_700.0;
/// Added to each row's or column's L2 norm, in case its squares underflow in F32.
const LEAST_LENGTH: f32 = 1e-15;
/// About how many elements a slab has.
const SLAB: usize = 1 << 16;

/// Rows or columns, in panels of as many as a tile has. The last is filled with zeros.
pub struct Panels {
    blocks: Vec<Block>,
    /// The number of blocks in one panel.
    pub size: usize,
    /// The dequantisation scale of each row or column: 1 in F32.
    pub scales: Vec<f32>,
}

/// Fills a buffer with whole rows of a matrix, from this one on.
type Read<'a> = &'a (dyn Fn(usize, &mut [f32]) -> Result<()> + Sync);

/// A matrix that is read in slabs of rows. One task reads and packs each, so its F32 form stays in that core's cache.
pub struct Slabs<'a> {
    pub rows: usize,
    pub columns: usize,
    pub read: Read<'a>,
}

impl Slabs<'_> {
    /// The rows in a slab: a whole number of panels.
    fn height(&self) -> usize {
        (SLAB / self.columns).max(1).next_multiple_of(WIDEST)
    }

    /// Hands `visit` each slab's rows, a scratch buffer, and the slab's own one of the `items`.
    fn each<T: Send>(
        &self,
        items: impl IndexedParallelIterator<Item = T>,
        visit: impl Fn(Lines, &mut Vec<f32>, T) + Sync,
    ) -> Result<()> {
        let each = (0..self.rows).into_par_iter().step_by(self.height()).zip(items);
        each.try_for_each_init(<[Vec<f32>; 2]>::default, |[slab, spare], (first, item)| {
            slab.resize(self.height().min(self.rows - first) * self.columns, 0.0);
            (self.read)(first, slab)?;
            ldede_core::simd::widest(
                #[inline(always)]
                || visit(Lines::in_order(slab, self.columns), spare, item),
            );
            Ok(())
        })
    }
}

impl Panels {
    pub fn left(tiler: Tiler, operand: &Tensor) -> candle_core::Result<Self> {
        let size = tiler.rows * steps(tiler, operand.dim(1)?).div_ceil(WORDS);
        Self::zeros(operand.dim(0)?, tiler.rows, size).filled(
            operand,
            tiler.rows,
            #[inline(always)]
            |lines, spare, blocks, scales| {
                let lines = lines.each_whole(spare);
                for (row, scale) in scales[..lines.count].iter_mut().enumerate() {
                    let blocks = blocks[row..].iter_mut().step_by(tiler.rows);
                    *scale = lay_row(lines.line(row), tiler.precision, blocks);
                }
            },
        )
    }

    pub fn right(tiler: Tiler, operand: &Tensor) -> candle_core::Result<Self> {
        Self::right_zeros(tiler, operand.dims2()?).filled(
            &operand.t()?,
            tiler.columns,
            #[inline(always)]
            |columns, spare, blocks, scales| lay_panel(tiler, columns, spare, blocks, scales),
        )
    }

    /// The right operand whose columns are the rows of `matrix`.
    pub fn of_transposed(tiler: Tiler, matrix: &Slabs) -> Result<Self> {
        let mut panels = Self::right_zeros(tiler, (matrix.columns, matrix.rows));
        let (width, size, height) = (tiler.columns, panels.size, matrix.height());
        matrix.each(
            panels.blocks.par_chunks_mut(height / width * size).zip(panels.scales.par_chunks_mut(height)),
            #[inline(always)]
            |slab, spare, (blocks, scales)| {
                for (panel, (blocks, scales)) in
                    blocks.chunks_mut(size).zip(scales.chunks_mut(width)).enumerate()
                {
                    lay_panel(tiler, slab.some(panel * width, width), spare, blocks, scales);
                }
            },
        )?;
        Ok(panels)
    }

    /// `matrix` as a right operand. In int16 it is read twice, since a column's scale depends on every row.
    pub fn of(tiler: Tiler, matrix: &Slabs) -> Result<Self> {
        let mut panels = Self::right_zeros(tiler, (matrix.rows, matrix.columns));
        let (parts, count) = (tiler.columns / WORDS, matrix.rows.div_ceil(matrix.height()));
        if tiler.precision == Precision::Int16 {
            let mut squares = vec![0.0; count * matrix.columns];
            matrix.each(
                squares.par_chunks_mut(matrix.columns),
                #[inline(always)]
                |slab, _, totals| (0..slab.count).for_each(|row| add_squares(totals, slab.line(row))),
            )?;
            let (totals, rest) = squares.split_at_mut(matrix.columns);
            rest.chunks(matrix.columns).for_each(|more| add_scaled(totals, 1.0, more));
            panels.scales.iter_mut().zip(totals).for_each(|(own, total)| *own = scale(*total));
        }
        let mut pieces: Vec<Vec<&mut [Block]>> = (0..count).map(|_| Vec::new()).collect();
        for panel in panels.blocks.chunks_mut(panels.size) {
            let each = panel.chunks_mut(parts * steps(tiler, matrix.height()));
            pieces.iter_mut().zip(each).for_each(|(own, piece)| own.push(piece));
        }
        matrix.each(
            pieces.into_par_iter(),
            #[inline(always)]
            |slab, spare, mut pieces| {
                let scales = panels.scales.as_chunks().0;
                for vector in 0..slab.length.div_ceil(WORDS) {
                    let columns = slab.transposed().some(vector * WORDS, WORDS).side_by_side(spare);
                    let blocks = pieces[vector / parts][vector % parts..].iter_mut().step_by(parts);
                    lay_columns(columns, &scales[vector], tiler.precision, blocks);
                }
            },
        )?;
        Ok(panels)
    }

    fn right_zeros(tiler: Tiler, (rows, columns): (usize, usize)) -> Self {
        Self::zeros(columns, tiler.columns, tiler.columns / WORDS * steps(tiler, rows))
    }

    fn zeros(lines: usize, width: usize, size: usize) -> Self {
        let (panels, mut blocks) = (lines.div_ceil(width), Vec::new());
        blocks.par_extend(rayon::iter::repeat_n(Block::default(), panels * size).with_min_len(TASK));
        Self { blocks, size, scales: vec![1.0; panels * width] }
    }

    /// Packs the rows of `lines`. `lay` gets one panel's rows, a scratch buffer, and the blocks and scales to fill.
    fn filled(
        mut self,
        lines: &Tensor,
        width: usize,
        lay: impl Fn(Lines, &mut Vec<f32>, &mut [Block], &mut [f32]) + Sync,
    ) -> candle_core::Result<Self> {
        let each = self.blocks.par_chunks_mut(self.size).zip(self.scales.par_chunks_mut(width)).enumerate();
        Lines::of(lines, |lines| {
            each.with_min_len(TASK.div_ceil(self.size * WORDS)).for_each_init(
                Vec::new,
                |spare, (panel, (blocks, scales))| {
                    ldede_core::simd::widest(
                        #[inline(always)]
                        || lay(lines.some(panel * width, width), spare, blocks, scales),
                    );
                },
            );
        })?;
        Ok(self)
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

/// Packs the `columns` of one panel into `blocks`, and notes their quantisation `scales`.
#[inline(always)]
fn lay_panel(tiler: Tiler, columns: Lines, spare: &mut Vec<f32>, blocks: &mut [Block], scales: &mut [f32]) {
    for part in 0..columns.count.div_ceil(WORDS) {
        let steps = columns.some(part * WORDS, WORDS).side_by_side(spare);
        let scales = &mut scales.as_chunks_mut().0[part];
        if tiler.precision == Precision::Int16 {
            let mut totals = [0.0; WORDS];
            for step in steps {
                add_squares(&mut totals, step);
            }
            // Seeing what follows, LLVM would split the sums among narrow vectors.
            *scales = std::hint::black_box(totals).map(scale);
        }
        lay_columns(steps, scales, tiler.precision, blocks[part..].iter_mut().step_by(tiler.columns / WORDS));
    }
}

#[inline(always)]
fn add_squares(totals: &mut [f32], terms: &[f32]) {
    for (total, term) in totals.iter_mut().zip(terms) {
        *total += term * term;
    }
}

/// Packs [`WORDS`] columns, which have these quantisation `scales`, into `blocks`.
#[inline(always)]
fn lay_columns<'a>(
    steps: &[Vector],
    scales: &Vector,
    precision: Precision,
    blocks: impl Iterator<Item = &'a mut Block>,
) {
    if precision == Precision::Exact {
        for (block, step) in blocks.zip(steps) {
            block.0 = *step;
        }
        return;
    }
    let inverses = scales.map(f32::recip);
    for (block, pair) in blocks.zip(steps.chunks(2)) {
        let (first, second) = (pair[0], pair.get(1).copied().unwrap_or_default());
        for line in 0..WORDS {
            let (low, high) = (rounded(first[line] * inverses[line]), rounded(second[line] * inverses[line]));
            block.0[line] = f32::from_bits(low & 0xffff | high << 16);
        }
    }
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
