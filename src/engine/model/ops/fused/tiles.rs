//! The innermost loop of a matrix product, for each instruction set that has one.
//!
//! A tile is [`ROWS`] rows by two vectors of columns, and stays in registers while both operands stream past. A word of an operand
//! is one F32, or the bits of two 16-bit integers. One instruction multiplies and adds twice as many of those.

use crate::engine::model::ops::Precision;

pub const ROWS: usize = 6;
/// The columns of the widest tile.
pub const WIDEST: usize = 32;

pub type Tile = [[f32; WIDEST]; ROWS];

/// A loop that this processor can run.
#[derive(Clone, Copy)]
pub struct Tiler {
    pub columns: usize,
    /// That of its words. It is exact where integers would be no faster.
    pub precision: Precision,
    kernel: unsafe fn(&[f32], &[f32], &mut Tile),
}

impl Tiler {
    /// Those that are at least so precise, the fastest first.
    pub fn all(precision: Precision) -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let all = x86::present();
        #[cfg(not(target_arch = "x86_64"))]
        let all: Vec<Self> = Vec::new();
        all.into_iter().filter(move |tiler| [precision, Precision::Exact].contains(&tiler.precision))
    }

    /// `left` has [`ROWS`] words for each step along the shared dimension, and `right` one for each column.
    pub fn multiply(self, left: &[f32], right: &[f32], tile: &mut Tile) {
        // SAFETY: a kernel needs nothing but its instructions, and a tiler is made only where they have been detected.
        #[allow(unsafe_code)]
        unsafe {
            (self.kernel)(left, right, tile);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use pulp::cast;

    use super::{Precision, ROWS, Tile, Tiler};

    macro_rules! kernel {
        ($name:ident, $features:literal, $lanes:literal, $zero:expr, $step:expr, $finish:expr) => {
            #[target_feature(enable = $features)]
            fn $name(left: &[f32], right: &[f32], tile: &mut Tile) {
                let (mut totals, step, finish) = ([[$zero; 2]; ROWS], $step, $finish);
                let right = right.as_chunks::<$lanes>().0.as_chunks::<2>().0;
                for (left, right) in left.as_chunks::<ROWS>().0.iter().zip(right) {
                    for row in 0..ROWS {
                        for half in 0..2 {
                            totals[row][half] = step(totals[row][half], left[row], right[half]);
                        }
                    }
                }
                for (out, totals) in tile.iter_mut().zip(totals) {
                    for (out, total) in out.as_chunks_mut::<$lanes>().0.iter_mut().zip(totals) {
                        *out = cast(finish(total));
                    }
                }
            }
        };
    }

    kernel!(
        floats_256,
        "avx2,fma",
        8,
        _mm256_setzero_ps(),
        |total, word, words: [f32; 8]| _mm256_fmadd_ps(_mm256_set1_ps(word), cast(words), total),
        |total: __m256| total
    );
    kernel!(
        floats_512,
        "avx512f",
        16,
        _mm512_setzero_ps(),
        |total, word, words: [f32; 16]| _mm512_fmadd_ps(_mm512_set1_ps(word), cast(words), total),
        |total: __m512| total
    );
    kernel!(
        integers_256,
        "avx2",
        8,
        _mm256_setzero_si256(),
        |total, word: f32, words: [f32; 8]| {
            _mm256_add_epi32(total, _mm256_madd_epi16(_mm256_set1_epi32(cast(word)), cast(words)))
        },
        |total| _mm256_cvtepi32_ps(total)
    );
    kernel!(
        integers_512,
        "avx512f,avx512vnni",
        16,
        _mm512_setzero_si512(),
        |total, word: f32, words: [f32; 16]| {
            _mm512_dpwssd_epi32(total, _mm512_set1_epi32(cast(word)), cast(words))
        },
        |total| _mm512_cvtepi32_ps(total)
    );

    pub fn present() -> Vec<Tiler> {
        let narrow = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        let wide = is_x86_feature_detected!("avx512f");
        let tiler = |is_present: bool, columns, precision, kernel| {
            is_present.then_some(Tiler { columns, precision, kernel })
        };
        let all = [
            tiler(wide && is_x86_feature_detected!("avx512vnni"), 32, Precision::Rough, integers_512),
            tiler(wide, 32, Precision::Exact, floats_512),
            tiler(narrow, 16, Precision::Rough, integers_256),
            tiler(narrow, 16, Precision::Exact, floats_256),
        ];
        all.into_iter().flatten().collect()
    }
}
