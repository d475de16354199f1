//! Matrix products whose right operand is laid out once, in the order that [`Tiler`] reads it.
//!
//! A rough product scales each row on the left and each column on the right to one length, and rounds them to 16-bit integers.
//! By Cauchy and Schwarz no sum of their products then leaves 32 bits. Its error is about 10⁻⁵ of the two lengths' product,
//! which is near that of F16 and well below BF16's.
//!
//! Either way an element depends on its own row and column alone, so the batch and the number of cores change no bit.

use std::ops::Range;

use candle_core::{Device, Result, Storage, Tensor, bail};
use rayon::prelude::*;

use super::TASK;
use super::tiles::{ROWS, Tile, Tiler, WIDEST};
use crate::engine::model::ops::Precision;

/// What a line is scaled to. Below [`i16::MAX`], so that it bounds every element too.
const LENGTH: f32 = 32_700.0;
/// Of a line whose squares would vanish in F32.
const LEAST_LENGTH: f32 = 1e-15;
/// Of the left operand in one task, to stay in the CPU's second cache, unless that is fewer than so many tiles.
const BLOCK_BYTES: usize = 192 << 10;
const FEWEST_TILES: usize = 8;
/// The terms of a sum in F32 that are added up apart. A longer sum would drop its small ones, as over a vocabulary's unlikely tokens.
const RUN: usize = 1024;
/// Multiplications in one task: enough to hide the cost of handing it to a thread.
const TASK_WORK: usize = 1 << 23;

/// Rows or columns, in panels of a few side by side. The last is filled with zeros.
struct Panels {
    words: Vec<f32>,
    /// The words of one panel.
    size: usize,
    /// What each line's words stand for multiples of.
    scales: Vec<f32>,
}

impl Panels {
    /// Of the rows of a tensor, which may be a transposed or narrowed view.
    fn of<const WIDTH: usize>(lines: &Tensor, precision: Precision) -> Result<Self> {
        let ((count, length), (storage, layout)) = (lines.dims2()?, lines.storage_and_layout());
        let (Storage::Cpu(cpu), &[across, along]) = (&*storage, layout.stride()) else {
            bail!("a fused product needs its operands on the CPU")
        };
        let elements = &cpu.as_slice::<f32>()?[layout.start_offset()..];
        let gather = |first: usize, panel: &mut [[f32; WIDTH]]| {
            let present = WIDTH.min(count - first);
            for (at, step) in panel[..length].iter_mut().enumerate() {
                let source = &elements[first * across + at * along..];
                *step = match source.get(..=(WIDTH - 1) * across).filter(|_| present == WIDTH) {
                    Some(source) => std::array::from_fn(|line| source[line * across]),
                    None => {
                        std::array::from_fn(|line| if line < present { source[line * across] } else { 0.0 })
                    }
                };
            }
        };
        let size = WIDTH * if precision == Precision::Rough { length.div_ceil(2) } else { length };
        let panels = count.div_ceil(WIDTH);
        let (mut words, mut scales) = (vec![0.0; panels * size], vec![1.0; panels * WIDTH]);
        let each = words.par_chunks_mut(size).zip(scales.as_chunks_mut::<WIDTH>().0).enumerate();
        each.with_min_len(TASK.div_ceil(size)).for_each_init(Vec::new, |floats, (panel, (words, scales))| {
            let words = words.as_chunks_mut().0;
            if precision == Precision::Exact {
                return gather(panel * WIDTH, words);
            }
            floats.resize(2 * words.len(), [0.0; WIDTH]);
            gather(panel * WIDTH, floats);
            *scales = crate::simd::widest(
                #[inline(always)]
                || round(floats, words),
            );
        });
        Ok(Self { words, size, scales })
    }

    fn panel(&self, number: usize) -> &[f32] {
        &self.words[number * self.size..][..self.size]
    }
}

/// Rounds each two steps of a panel into one of words, and gives the lines' scales.
#[inline(always)]
fn round<const WIDTH: usize>(floats: &[[f32; WIDTH]], words: &mut [[f32; WIDTH]]) -> [f32; WIDTH] {
    /// Adding 1.5 · 2²³ rounds to an integer and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let (pairs, mut squares) = (floats.as_chunks::<2>().0, [0.0; WIDTH]);
    for [first, second] in pairs {
        for line in 0..WIDTH {
            squares[line] += first[line] * first[line] + second[line] * second[line];
        }
    }
    let scales = squares.map(|sum| (sum.sqrt() + LEAST_LENGTH) / LENGTH);
    let inverses = scales.map(f32::recip);
    for (words, [first, second]) in words.iter_mut().zip(pairs) {
        for line in 0..WIDTH {
            let bits = |x: f32| (x * inverses[line] + ROUND).to_bits();
            words[line] = f32::from_bits(bits(first[line]) & 0xffff | bits(second[line]) << 16);
        }
    }
    scales
}

/// A right operand.
pub struct Packed {
    tiler: Tiler,
    panels: Panels,
    shape: (usize, usize),
}

impl Packed {
    /// None if this processor has no loop for it, or if it is empty.
    pub fn of(right: &Tensor, precision: Precision) -> Result<Option<Self>> {
        let tiler = Tiler::all(precision).next().filter(|_| right.elem_count() > 0);
        tiler.map(|tiler| Self::with(tiler, right)).transpose()
    }

    fn with(tiler: Tiler, right: &Tensor) -> Result<Self> {
        let of = if tiler.columns == WIDEST { Panels::of::<WIDEST> } else { Panels::of::<{ WIDEST / 2 }> };
        Ok(Self { tiler, panels: of(&right.t()?, tiler.precision)?, shape: right.dims2()? })
    }

    /// `left` times this.
    pub fn after(&self, left: &Tensor) -> Result<Tensor> {
        self.first_columns(left, self.shape.1)
    }

    fn first_columns(&self, left: &Tensor, columns: usize) -> Result<Tensor> {
        let (rows, shared) = left.dims2()?;
        if shared != self.shape.0 {
            bail!("a product of shapes {:?} and {:?}", left.dims(), self.shape)
        }
        let left = Panels::of::<ROWS>(left, self.tiler.precision)?;
        let blocks = rows.div_ceil(ROWS * (BLOCK_BYTES / (4 * left.size)).max(FEWEST_TILES)).max(1);
        let height = rows.div_ceil(blocks).max(1).next_multiple_of(ROWS);
        let width = TASK_WORK.div_ceil(height * shared).next_multiple_of(WIDEST);
        let (mut product, mut tasks) = (vec![0.0; rows * columns], Vec::new());
        for (block, elements) in product.chunks_mut(height * columns).enumerate() {
            let first = tasks.len();
            tasks.extend((0..columns).step_by(width).map(|column| ([block * height, column], Vec::new())));
            for row in elements.chunks_mut(columns) {
                tasks[first..]
                    .iter_mut()
                    .zip(row.chunks_mut(width))
                    .for_each(|(task, part)| task.1.push(part));
            }
        }
        tasks.par_iter_mut().for_each(|(corner, rows)| self.fill(&left, *corner, rows));
        Tensor::from_vec(product, (rows, columns), &Device::Cpu)
    }

    fn multiply(&self, left: &[f32], right: &[f32], tile: &mut Tile) {
        let run = if self.tiler.precision == Precision::Exact { RUN } else { left.len() / ROWS };
        let mut runs = left.chunks(run * ROWS).zip(right.chunks(run * self.tiler.columns));
        if let Some((left, right)) = runs.next() {
            self.tiler.multiply(left, right, tile);
        }
        for (left, right) in runs {
            let mut more = Tile::default();
            self.tiler.multiply(left, right, &mut more);
            tile.as_flattened_mut()
                .iter_mut()
                .zip(more.as_flattened())
                .for_each(|(total, more)| *total += more);
        }
    }

    /// The part of the product whose first element is at this row and column.
    fn fill(&self, left: &Panels, [top, first]: [usize; 2], rows: &mut [&mut [f32]]) {
        let (mut tile, step) = ([[0.0; WIDEST]; ROWS], self.tiler.columns);
        for start in (0..rows[0].len()).step_by(step) {
            let (right, scales) =
                (self.panels.panel((first + start) / step), &self.panels.scales[first + start..]);
            for (number, rows) in (top / ROWS..).zip(rows.chunks_mut(ROWS)) {
                self.multiply(left.panel(number), right, &mut tile);
                for ((row, totals), own) in rows.iter_mut().zip(&tile).zip(&left.scales[number * ROWS..]) {
                    for ((out, total), scale) in row[start..].iter_mut().zip(&totals[..step]).zip(scales) {
                        *out = total * (own * scale);
                    }
                }
            }
        }
    }
}

pub fn multiply(left: &Tensor, right: &Tensor, precision: Precision) -> Result<Tensor> {
    Packed::of(right, precision)?.map_or_else(|| left.matmul(right), |packed| packed.after(left))
}

pub fn gram(x: &Tensor, strips: &[Range<usize>], precision: Precision) -> Result<Vec<Tensor>> {
    let packed = Packed::of(x, precision)?;
    let strip = |rows: &Range<usize>| {
        let left = x.narrow(1, rows.start, rows.len())?.t()?;
        match &packed {
            Some(packed) => packed.first_columns(&left, rows.end),
            None => left.matmul(&x.narrow(1, 0, rows.end)?),
        }
    };
    strips.iter().map(strip).collect()
}

#[cfg(test)]
mod tests {
    use candle_core::DType;
    use rand::Rng;

    use super::*;
    use crate::engine::random::random;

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
        let lengths = left.sqr()?.sum_keepdim(1)?.matmul(&right.sqr()?.sum_keepdim(0)?)?.sqrt()?;
        ((found - left.matmul(&right)?)?.abs()? / lengths)?.max_all()?.to_scalar()
    }

    #[test]
    fn each_loop_is_within_its_error_for_any_shape_and_layout() -> Result<()> {
        let relaid = |tensor: &Tensor| tensor.t()?.contiguous()?.t();
        for tiler in Tiler::all(Precision::Rough) {
            for (rows, shared, columns) in [(1, 1, 1), (5, 7, 33), (13, 64, 16), (101, 2049, 211)] {
                let left = drawn(rows + 2, shared).narrow(0, 1, rows)?;
                let right = drawn(columns, shared).t()?;
                let found = Packed::with(tiler, &right)?.after(&left)?;
                let bound = if tiler.precision == Precision::Rough { 7e-5 } else { 1e-6 };
                assert!(worst_error(&found, &left, &right)? < bound, "{rows} {shared} {columns}");
                let again = Packed::with(tiler, &relaid(&right)?)?.after(&relaid(&left)?.narrow(
                    0,
                    rows - 1,
                    1,
                )?)?;
                assert_eq!(again.to_vec2::<f32>()?[0], found.to_vec2::<f32>()?[rows - 1]);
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
        let (some, found) = (left.narrow(0, 0, 3)?, multiply(&left, &left.t()?, Precision::Rough)?);
        assert!(worst_error(&found.narrow(0, 0, 3)?.narrow(1, 0, 3)?, &some, &some.t()?)? < 1e-3);
        assert_eq!(found.to_vec2::<f32>()?[3], [0.0; 4]);
        let broken = multiply(&(&left * f64::NAN)?, &left.t()?, Precision::Rough)?;
        assert!(broken.flatten_all()?.to_vec1::<f32>()?.iter().all(|x| x.is_nan()));
        Ok(())
    }
}
