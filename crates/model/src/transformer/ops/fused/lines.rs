//! The rows of a tensor that may be a transposed or narrowed view, copied into the order that a loop wants.

use candle_core::{Result, Storage, Tensor, bail};

use super::tiles::WORDS;

pub type Vector = [f32; WORDS];

/// Either `across` or `along` is 1.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    elements: &'a [f32],
    pub count: usize,
    pub length: usize,
    /// The distance between two lines, and between two elements of one.
    across: usize,
    along: usize,
}

impl<'a> Lines<'a> {
    /// Lends the rows of `tensor`.
    pub fn of(tensor: &Tensor, with: impl FnOnce(Lines)) -> Result<()> {
        let tensor = if tensor.stride().contains(&1) { tensor.clone() } else { tensor.force_contiguous()? };
        let ((count, length), (storage, layout)) = (tensor.dims2()?, tensor.storage_and_layout());
        let (Storage::Cpu(cpu), &[across, along]) = (&*storage, layout.stride()) else {
            bail!("a fused product needs its operands on the CPU")
        };
        with(Lines { elements: &cpu.as_slice()?[layout.start_offset()..], count, length, across, along });
        Ok(())
    }

    /// Contiguous lines of this `length`.
    #[inline(always)]
    pub fn in_order(elements: &'a [f32], length: usize) -> Self {
        Self { elements, count: elements.len() / length, length, across: length, along: 1 }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { count: self.length, length: self.count, across: self.along, along: self.across, ..self }
    }

    #[inline(always)]
    pub fn some(self, first: usize, most: usize) -> Self {
        Self { elements: &self.elements[first * self.across..], count: most.min(self.count - first), ..self }
    }

    /// One of these lines, which must be contiguous.
    #[inline(always)]
    pub fn line(self, number: usize) -> &'a [f32] {
        &self.elements[number * self.across..][..self.length]
    }

    /// Makes each line contiguous, copying into `spare` if needed.
    #[inline(always)]
    pub fn each_whole(self, spare: &'a mut Vec<f32>) -> Self {
        if self.along == 1 {
            return self;
        }
        // Lines that are a power of two apart would compete for one set of the cache.
        let across = self.length.next_multiple_of(WORDS) + WORDS;
        self.transposed().copy_to_columns(spare, across);
        Self { elements: spare, across, along: 1, ..self }
    }

    /// Copies up to [`WORDS`] lines into `spare`, as `[length, WORDS]` padded with zeros.
    #[inline(always)]
    pub fn side_by_side(self, spare: &mut Vec<f32>) -> &[Vector] {
        if self.along == 1 {
            self.copy_to_columns(spare, WORDS);
        } else {
            spare.resize(self.length * WORDS, 0.0);
            for (at, step) in spare.as_chunks_mut::<WORDS>().0.iter_mut().enumerate() {
                *step = padded(&self.elements[at * self.along..][..self.count]);
            }
        }
        &spare.as_chunks().0[..self.length]
    }

    /// Makes contiguous lines the columns of `out`, whose rows are `stride` apart. It is written in whole squares.
    #[inline(always)]
    fn copy_to_columns(self, out: &mut Vec<f32>, stride: usize) {
        out.resize(self.length.next_multiple_of(WORDS) * stride, 0.0);
        let (mut square, mut spare) = ([[0.0; WORDS]; WORDS], [[0.0; WORDS]; WORDS]);
        for first in (0..self.count).step_by(WORDS) {
            for at in (0..self.length).step_by(WORDS) {
                for (line, vector) in (first..).zip(&mut square) {
                    let rest = self.elements.get(line * self.across + at..).filter(|_| line < self.count);
                    *vector = padded(rest.unwrap_or_default());
                }
                // A riffle rotates an element's 8-bit position by one bit, so four exchange its row and its column.
                for _ in 0..2 {
                    riffle(square.as_flattened(), spare.as_flattened_mut());
                    riffle(spare.as_flattened(), square.as_flattened_mut());
                }
                for (row, vector) in (at..).zip(&square) {
                    out[row * stride + first..][..WORDS].copy_from_slice(vector);
                }
            }
        }
    }
}

/// Interleaves the two halves of `from`.
#[inline(always)]
fn riffle(from: &[f32], to: &mut [f32]) {
    let (low, high) = from.split_at(from.len() / 2);
    for (pair, (low, high)) in to.as_chunks_mut().0.iter_mut().zip(low.iter().zip(high)) {
        *pair = [*low, *high];
    }
}

/// The first `N` elements of `part`, and zeros where it has fewer.
#[inline(always)]
pub fn padded<const N: usize>(part: &[f32]) -> [f32; N] {
    if let Some(whole) = part.first_chunk() {
        return *whole;
    }
    let mut whole = [0.0; N];
    whole[..part.len()].copy_from_slice(part);
    whole
}
