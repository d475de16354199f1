//! Matrix products whose right operand is laid out once, as [`Panels`].
//!
//! The error of an int16 dot product is about 10⁻⁵ times the product of the row's and the column's L2 norms, which is
//! near F16's error and well below BF16's.
//!
//! In int16 or F32, an element depends on its own row and column alone, so the batch and the number of cores change no
//! bit.

use std::mem::MaybeUninit;
use std::ops::Range;

use candle_core::{Device, Result, Tensor, bail};
use rayon::prelude::*;

use super::lanes::add_scaled;
use super::panels::{Panels, Slabs};
use super::slices::write;
use super::tiles::{Block, Tile, Tiler, WIDEST, WORDS, fetch};
use crate::matmul::Matmul;
use crate::transformer::ops::Precision;

/// The size of the left operand's block in one task, which stays in the L2 cache. A block has at least `FEWEST_TILES`.
const BLOCK_BYTES: usize = 192 << 10;
const FEWEST_TILES: usize = 8;
/// F32 dot products are summed in chunks of this many terms. A longer sum would lose its small terms, such as a
/// vocabulary's unlikely tokens.
const RUN: usize = 1024;
/// Multiplications in one task: enough to hide the cost of handing it to a thread.
const TASK_WORK: usize = 1 << 23;

/// A matmul's right operand, as the CPU multiplies it fastest.
pub enum Packed {
    Tiled(Tiled),
    /// It is empty, or this processor has no matmul kernel.
    Plain(Tensor),
}

pub struct Tiled {
    tiler: Tiler,
    panels: Panels,
    shape: (usize, usize),
}

/// Where an element of a product goes: into new memory, or on top of a number.
trait Target: Send {
    fn put(&mut self, value: f32);
}

impl Target for MaybeUninit<f32> {
    #[inline(always)]
    fn put(&mut self, value: f32) {
        self.write(value);
    }
}

impl Target for f32 {
    #[inline(always)]
    fn put(&mut self, value: f32) {
        *self += value;
    }
}

impl Packed {
    pub fn has_kernel() -> bool {
        Tiler::all(Precision::Exact).next().is_some()
    }

    pub fn of(right: &Tensor, precision: Precision) -> Result<Self> {
        let tiler = Tiler::all(precision).next().filter(|_| right.elem_count() > 0);
        tiler.map_or(Ok(Self::Plain(right.clone())), |tiler| Tiled::with(tiler, right).map(Self::Tiled))
    }

    /// Like [`Self::of`], for a `matrix` or its transpose that is never whole in F32. None where that gives a plain one.
    pub fn read(matrix: &Slabs, transposed: bool, precision: Precision) -> ldede_core::Result<Option<Self>> {
        let tiler = Tiler::all(precision).next().filter(|_| matrix.rows * matrix.columns > 0);
        tiler.map(|tiler| Tiled::read(tiler, matrix, transposed).map(Self::Tiled)).transpose()
    }

    pub fn bytes(&self) -> u64 {
        (match self {
            Self::Tiled(tiled) => tiled.panels.bytes(),
            Self::Plain(right) => 4 * right.elem_count(),
        }) as u64
    }

    /// `left` times this.
    pub fn after(&self, left: &Tensor) -> Result<Tensor> {
        self.first_columns(left, usize::MAX)
    }

    /// `left` times at `most` this many of its columns.
    fn first_columns(&self, left: &Tensor, most: usize) -> Result<Tensor> {
        match self {
            Self::Tiled(tiled) => tiled.first_columns(left, most.min(tiled.shape.1)),
            Self::Plain(right) => left.mm(&right.narrow(1, 0, most.min(right.dim(1)?))?),
        }
    }
}

impl Tiled {
    fn with(tiler: Tiler, right: &Tensor) -> Result<Self> {
        Ok(Self { tiler, panels: Panels::right(tiler, right)?, shape: right.dims2()? })
    }

    fn read(tiler: Tiler, matrix: &Slabs, transposed: bool) -> ldede_core::Result<Self> {
        let (panels, shape) = match transposed {
            true => (Panels::of_transposed(tiler, matrix)?, (matrix.columns, matrix.rows)),
            false => (Panels::of(tiler, matrix)?, (matrix.rows, matrix.columns)),
        };
        Ok(Self { tiler, panels, shape })
    }

    fn first_columns(&self, left: &Tensor, columns: usize) -> Result<Tensor> {
        let rows = left.dim(0)?;
        let mut product = Vec::with_capacity(rows * columns);
        self.put(&self.packed_left(left)?, &mut product.spare_capacity_mut()[..rows * columns], columns);
        // SAFETY: `put` has written all these elements.
        #[allow(unsafe_code)]
        unsafe {
            product.set_len(rows * columns);
        }
        Tensor::from_vec(product, (rows, columns), &Device::Cpu)
    }

    fn packed_left(&self, left: &Tensor) -> Result<Panels> {
        if left.dim(1)? != self.shape.0 {
            bail!("a product of shapes {:?} and {:?}", left.dims(), self.shape)
        }
        Panels::left(self.tiler, left)
    }

    /// Puts the product's first `columns` into every one of the `elements`.
    fn put(&self, left: &Panels, elements: &mut [impl Target], columns: usize) {
        let (rows, tall, mut tasks) = (elements.len() / columns, self.tiler.rows, Vec::new());
        let tiles = (BLOCK_BYTES / (size_of::<Block>() * left.size)).max(FEWEST_TILES);
        let height = rows.div_ceil(rows.div_ceil(tall * tiles).max(1)).max(1).next_multiple_of(tall);
        let width = TASK_WORK.div_ceil(height * self.shape.0).next_multiple_of(WIDEST);
        for (block, elements) in elements.chunks_mut(height * columns).enumerate() {
            let first = tasks.len();
            let task = |column| ([block * height, column], Vec::with_capacity(height));
            tasks.extend((0..columns).step_by(width).map(task));
            for row in elements.chunks_mut(columns) {
                tasks[first..]
                    .iter_mut()
                    .zip(row.chunks_mut(width))
                    .for_each(|(task, part)| task.1.push(part));
            }
        }
        tasks.into_par_iter().for_each(|(corner, mut rows)| {
            ldede_core::simd::widest(
                #[inline(always)]
                || self.fill(left, corner, &mut rows),
            );
        });
    }

    #[inline(always)]
    fn multiply(&self, left: &[Block], right: &[Block], ahead: &[Block], tile: &mut Tile) {
        let Tiler { rows, columns, precision, .. } = self.tiler;
        let run = if precision == Precision::Exact { RUN / WORDS } else { left.len() / rows };
        let mut ahead = ahead.chunks(ahead.len().div_ceil(left.len().div_ceil(run * rows)).max(1));
        for (number, (left, right)) in left.chunks(run * rows).zip(right.chunks(run * columns)).enumerate() {
            let ahead = ahead.next().unwrap_or_default();
            if number == 0 {
                self.tiler.multiply(left, right, ahead, tile);
            } else {
                let mut more = Tile::default();
                self.tiler.multiply(left, right, ahead, &mut more);
                add_scaled(tile.as_flattened_mut(), 1.0, more.as_flattened());
            }
        }
    }

    /// Writes every element of the output block whose top-left corner is at row `top` and column `first`.
    #[inline(always)]
    fn fill(&self, left: &Panels, [top, first]: [usize; 2], rows: &mut [&mut [impl Target]]) {
        let (mut tile, Tiler { rows: tall, columns: step, .. }) = (Tile::default(), self.tiler);
        for start in (0..rows[0].len()).step_by(step) {
            let (panel, scales) = ((first + start) / step, &self.panels.scales[first + start..][..step]);
            // Each tile fetches a share of the next panel, which would otherwise stall the first tile to read it.
            let mut ahead =
                self.panels.panel(panel + 1).chunks(self.panels.size.div_ceil(rows.len().div_ceil(tall)));
            for (number, rows) in (top / tall..).zip(rows.chunks_mut(tall)) {
                for row in rows.iter() {
                    (start..start + step).step_by(WORDS).for_each(|at| fetch(row.as_ptr().wrapping_add(at)));
                }
                self.multiply(
                    left.panel(number),
                    self.panels.panel(panel),
                    ahead.next().unwrap_or_default(),
                    &mut tile,
                );
                for ((row, totals), own) in rows.iter_mut().zip(&tile).zip(&left.scales[number * tall..]) {
                    write_scaled(&mut row[start..], &totals[..step], *own, scales);
                }
            }
        }
    }
}

/// Writes `totals` times the row's scale (`own`) and the columns' `scales`, as far as `out` has room.
#[inline(always)]
fn write_scaled(out: &mut [impl Target], totals: &[f32], own: f32, scales: &[f32]) {
    let count = out.len().min(totals.len());
    let (whole, rest) = out[..count].as_chunks_mut::<WORDS>();
    let (all_totals, all_scales) = (totals.as_chunks::<WORDS>().0, scales.as_chunks::<WORDS>().0);
    for ((out, totals), scales) in whole.iter_mut().zip(all_totals).zip(all_scales) {
        let values: [f32; WORDS] = std::array::from_fn(|at| totals[at] * (own * scales[at]));
        out.iter_mut().zip(values).for_each(|(out, value)| out.put(value));
    }
    for (out, at) in rest.iter_mut().zip(WORDS * whole.len()..) {
        out.put(totals[at] * (own * scales[at]));
    }
}

pub fn multiply(left: &Tensor, right: &Tensor, precision: Precision) -> Result<Tensor> {
    Packed::of(right, precision)?.after(left)
}

pub fn add_product(x: Tensor, left: &Tensor, right: &Tensor, precision: Precision) -> Result<Tensor> {
    match Packed::of(right, precision)? {
        Packed::Tiled(tiled) if x.dims2()? == (left.dim(0)?, tiled.shape.1) => {
            let left = tiled.packed_left(left)?;
            write(&x, |x| tiled.put(&left, x, tiled.shape.1)).map(|()| x)
        }
        other => x + other.after(left)?,
    }
}

pub fn gram(x: &Tensor, strips: &[Range<usize>], precision: Precision) -> Result<Vec<Tensor>> {
    let packed = Packed::of(x, precision)?;
    let strip =
        |rows: &Range<usize>| packed.first_columns(&x.narrow(1, rows.start, rows.len())?.t()?, rows.end);
    strips.iter().map(strip).collect()
}

#[cfg(test)]
mod tests {
    use candle_core::DType;
    use rand::Rng;

    use super::*;
    use crate::random::random;

    /// Each row has a size of its own, as gradients have.
    fn drawn(rows: usize, columns: usize) -> Tensor {
        let random = &mut random(0, &format!("{rows} by {columns}"));
        let mut row = || {
            let size = 10_f32.powi(random.random_range(-6..4));
            (0..columns).map(|_| size * random.random_range(-1.0..1.0)).collect::<Vec<_>>()
        };
        Tensor::new((0..rows).map(|_| row()).collect::<Vec<_>>(), &Device::Cpu).unwrap()
    }

    /// As a share of the product of the row's and the column's length, against candle's product in F64.
    fn worst_error(found: &Tensor, left: &Tensor, right: &Tensor) -> Result<f64> {
        let [found, left, right] = [found, left, right].map(|tensor| tensor.to_dtype(DType::F64).unwrap());
        let lengths = left.sqr()?.sum_keepdim(1)?.mm(&right.sqr()?.sum_keepdim(0)?)?.sqrt()?;
        ((found - left.mm(&right)?)?.abs()? / lengths)?.max_all()?.to_scalar()
    }

    #[test]
    fn each_loop_is_within_its_error_for_any_shape_and_layout() -> Result<()> {
        let relaid = |tensor: &Tensor| tensor.t()?.contiguous()?.t();
        for tiler in Tiler::all(Precision::Int16) {
            for (rows, shared, columns) in [(1, 1, 1), (5, 7, 33), (13, 64, 16), (101, 2049, 211)] {
                let left = drawn(rows + 2, shared).narrow(0, 1, rows)?;
                let right = drawn(columns, shared).t()?;
                let found = Packed::Tiled(Tiled::with(tiler, &right)?).after(&left)?;
                let bound = if tiler.precision == Precision::Int16 { 7e-5 } else { 1e-6 };
                assert!(worst_error(&found, &left, &right)? < bound, "{rows} {shared} {columns}");
                let again = Packed::Tiled(Tiled::with(tiler, &relaid(&right)?)?)
                    .after(&relaid(&left)?.narrow(0, rows - 1, 1)?)?;
                assert_eq!(again.to_vec2::<f32>()?[0], found.to_vec2::<f32>()?[rows - 1]);
            }
        }
        Ok(())
    }

    #[test]
    fn a_matrix_that_is_read_in_slabs_is_within_the_same_error() -> ldede_core::Result<()> {
        for (rows, columns) in [(1, 1), (5, 33), (101, 2049), (1001, 211)] {
            let matrix = drawn(rows, columns);
            let elements = matrix.flatten_all()?.to_vec1::<f32>()?;
            let read = &|first: usize, slab: &mut [f32]| {
                slab.copy_from_slice(&elements[first * columns..][..slab.len()]);
                Ok(())
            };
            for (tiler, transposed) in
                Tiler::all(Precision::Int16).flat_map(|tiler| [(tiler, false), (tiler, true)])
            {
                let right = matrix.transpose(0, usize::from(transposed))?;
                let left = drawn(7, right.dim(0)?);
                let found = Packed::Tiled(Tiled::read(tiler, &Slabs { rows, columns, read }, transposed)?)
                    .after(&left)?;
                let bound = if tiler.precision == Precision::Int16 { 7e-5 } else { 1e-6 };
                assert!(worst_error(&found, &left, &right)? < bound, "{rows} {columns} {transposed}");
            }
        }
        Ok(())
    }

    #[test]
    fn a_long_exact_sum_keeps_its_small_terms() -> Result<()> {
        let terms =
            Tensor::from_iter((0..50_001).map(|at| if at == 0 { 1.0 } else { 2e-8_f32 }), &Device::Cpu)?;
        let sum = multiply(&terms.unsqueeze(0)?, &terms.ones_like()?.unsqueeze(1)?, Precision::Exact)?;
        assert!((sum.to_vec2::<f32>()?[0][0] - 1.001).abs() < 1e-4);
        Ok(())
    }

    #[test]
    fn a_rough_product_neither_overflows_nor_hides_what_is_not_a_number() -> Result<()> {
        let rows = [[3.0; 999], [-1e9; 999], std::array::from_fn(|at| f32::from(at == 5)), [0.0; 999]];
        let left = Tensor::new(&rows, &Device::Cpu)?;
        let (some, found) = (left.narrow(0, 0, 3)?, multiply(&left, &left.t()?, Precision::Int16)?);
        assert!(worst_error(&found.narrow(0, 0, 3)?.narrow(1, 0, 3)?, &some, &some.t()?)? < 1e-3);
        assert_eq!(found.to_vec2::<f32>()?[3], [0.0; 4]);
        let broken = multiply(&(&left * f64::NAN)?, &left.t()?, Precision::Int16)?;
        assert!(broken.flatten_all()?.to_vec1::<f32>()?.iter().all(|x| x.is_nan()));
        Ok(())
    }
}
