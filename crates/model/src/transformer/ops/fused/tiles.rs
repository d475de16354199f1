//! The innermost loop of a matrix product, for each instruction set that has one.
//!
//! A tile is a few rows by two vectors of columns, and stays in registers while both operands stream past. A word of an
//! operand is one F32 or two 16-bit integers, so an int16 instruction does twice as many multiply-adds.

use crate::transformer::ops::Precision;

/// The rows and the columns of the largest tile.
pub const TALLEST: usize = 12;
pub const WIDEST: usize = 32;
/// 32-bit words in a CPU cache line.
pub const WORDS: usize = 16;

pub type Tile = [[f32; WIDEST]; TALLEST];

/// Aligned, because a vector that spans two lines of the cache takes two loads.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Block(pub [f32; WORDS]);

/// A matmul microkernel that this processor supports.
#[derive(Clone, Copy)]
pub struct Tiler {
    pub rows: usize,
    pub columns: usize,
    /// The precision of the kernel's operands. It is F32 where int16 would be no faster.
    pub precision: Precision,
    kernel: unsafe fn(&[Block], &[Block], &[Block], &mut Tile),
}

impl Tiler {
    /// The supported kernels that are at least as precise as `precision`, the fastest first.
    pub fn all(precision: Precision) -> impl Iterator<Item = Self> {
        #[cfg(target_arch = "x86_64")]
        let all = x86::present();
        #[cfg(not(target_arch = "x86_64"))]
        let all: Vec<Self> = Vec::new();
        all.into_iter().filter(move |tiler| [precision, Precision::Exact].contains(&tiler.precision))
    }

    /// `left` has a block for each row, for each [`WORDS`] steps along the shared dimension. `right` has a word for
    /// each column, for each step. Meanwhile as much of `ahead` as there is time for is fetched into the cache.
    pub fn multiply(self, left: &[Block], right: &[Block], ahead: &[Block], tile: &mut Tile) {
        // SAFETY: a kernel needs nothing but its instructions, and a tiler is made only where they have been detected.
        #[allow(unsafe_code)]
        unsafe {
            (self.kernel)(left, right, ahead, tile);
        }
    }
}

/// Asks for the memory at `place`, which need not be valid, to be brought into the cache.
#[inline(always)]
pub fn fetch<T>(#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))] place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    #[allow(unsafe_code)]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(place.cast());
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use pulp::cast;

    use super::{Block, Precision, Tile, Tiler, WORDS, fetch};

    macro_rules! kernel {
        ($name:ident, $features:literal, $rows:literal by $lanes:literal, $zero:expr, $step:expr, $finish:expr) => {
            #[target_feature(enable = $features)]
            fn $name(left: &[Block], right: &[Block], ahead: &[Block], tile: &mut Tile) {
                let (mut totals, step, finish) = ([[$zero; 2]; $rows], $step, $finish);
                let right = right.as_chunks::<{ 2 * $lanes / WORDS }>().0;
                let mut ahead =
                    ahead.chunks(ahead.len().div_ceil(right.len().div_ceil(WORDS)).clamp(1, 2 * WORDS));
                for (left, right) in left.as_chunks::<$rows>().0.iter().zip(right.chunks(WORDS)) {
                    ahead.next().unwrap_or_default().iter().for_each(|block| fetch(block));
                    for (at, right) in (0..WORDS).zip(right) {
                        let right: [[f32; $lanes]; 2] = cast(right.map(|block| block.0));
                        for row in 0..$rows {
                            for half in 0..2 {
                                totals[row][half] = step(totals[row][half], left[row].0[at], right[half]);
                            }
                        }
                    }
                }
                for row in 0..$rows {
                    for half in 0..2 {
                        tile[row].as_chunks_mut::<$lanes>().0[half] = cast(finish(totals[row][half]));
                    }
                }
            }
        };
    }

    kernel!(
        floats_256,
        "avx2,fma",
        6 by 8,
        _mm256_setzero_ps(),
        |total, word, words: [f32; 8]| _mm256_fmadd_ps(_mm256_set1_ps(word), cast(words), total),
        |total: __m256| total
    );
    kernel!(
        floats_512,
        "avx512f",
        12 by 16,
        _mm512_setzero_ps(),
        |total, word, words: [f32; 16]| _mm512_fmadd_ps(_mm512_set1_ps(word), cast(words), total),
        |total: __m512| total
    );
    kernel!(
        integers_256,
        "avx2",
        6 by 8,
        _mm256_setzero_si256(),
        |total, word: f32, words: [f32; 8]| {
            _mm256_add_epi32(total, _mm256_madd_epi16(_mm256_set1_epi32(cast(word)), cast(words)))
        },
        |total| _mm256_cvtepi32_ps(total)
    );
    kernel!(
        integers_512,
        "avx512f,avx512vnni",
        12 by 16,
        _mm512_setzero_si512(),
        |total, word: f32, words: [f32; 16]| {
            _mm512_dpwssd_epi32(total, _mm512_set1_epi32(cast(word)), cast(words))
        },
        |total| _mm512_cvtepi32_ps(total)
    );

    pub fn present() -> Vec<Tiler> {
        let narrow = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        let wide = is_x86_feature_detected!("avx512f");
        let tiler = |is_present: bool, (rows, columns), precision, kernel| {
            is_present.then_some(Tiler { rows, columns, precision, kernel })
        };
        let all = [
            tiler(wide && is_x86_feature_detected!("avx512vnni"), (12, 32), Precision::Int16, integers_512),
            tiler(wide, (12, 32), Precision::Exact, floats_512),
            tiler(narrow, (6, 16), Precision::Int16, integers_256),
            tiler(narrow, (6, 16), Precision::Exact, floats_256),
        ];
        all.into_iter().flatten().collect()
    }
}
