//! The stored types that can be edited.

use half::f16;
use half::slice::HalfFloatSliceExt;
use ldede_core::{Error, Result};

/// How many F16 values are converted at once, in an aligned buffer on the stack.
const RUN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    F32,
    F16,
    Bf16,
}

impl Float {
    pub fn named(dtype: &str) -> Result<Self> {
        match dtype {
            "F32" => Ok(Self::F32),
            "F16" => Ok(Self::F16),
            "BF16" => Ok(Self::Bf16),
            _ => {
                Err(Error::input(format!("only F32, F16 and BF16 can be edited, not {dtype}"))
                    .hint(QUANTISED))
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
        }
    }

    pub fn widened(self, bytes: &[u8]) -> Vec<f32> {
        let mut values = vec![0.0; bytes.len() / self.size()];
        self.decode(bytes, &mut values);
        values
    }

    pub fn size(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// Widens stored values, which is exact.
    #[inline(always)]
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            Self::F32 => {
                for (value, &stored) in values.iter_mut().zip(bytes.as_chunks().0) {
                    *value = f32::from_le_bytes(stored);
                }
            }
            Self::Bf16 => {
                for (value, &stored) in values.iter_mut().zip(bytes.as_chunks().0) {
                    *value = f32::from_bits(u32::from(u16::from_le_bytes(stored)) << 16);
                }
            }
            Self::F16 => {
                let mut halves = [f16::ZERO; RUN];
                for (values, stored) in values.chunks_mut(RUN).zip(bytes.as_chunks().0.chunks(RUN)) {
                    halves
                        .iter_mut()
                        .zip(stored)
                        .for_each(|(half, &stored)| *half = f16::from_le_bytes(stored));
                    halves[..values.len()].convert_to_f32_slice(values);
                }
            }
        }
    }

    /// Rounds values to this type, ties to even. Returns whether all of them stay finite.
    #[inline(always)]
    pub fn encode(self, values: &[f32], bytes: &mut [u8]) -> bool {
        match self {
            Self::F32 => {
                for (value, stored) in values.iter().zip(bytes.as_chunks_mut().0) {
                    *stored = value.to_le_bytes();
                }
            }
            // Written out because `half` branches on NaN, which keeps the loop from being vectorised.
            Self::Bf16 => {
                for (value, stored) in values.iter().zip(bytes.as_chunks_mut().0) {
                    let bits = value.to_bits();
                    *stored = ((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16).to_le_bytes();
                }
            }
            Self::F16 => {
                let mut halves = [f16::ZERO; RUN];
                for (values, stored) in values.chunks(RUN).zip(bytes.as_chunks_mut().0.chunks_mut(RUN)) {
                    halves[..values.len()].convert_from_f32_slice(values);
                    stored.iter_mut().zip(halves).for_each(|(stored, half)| *stored = half.to_le_bytes());
                }
            }
        }
        let overflow = self.overflow();
        values.iter().fold(true, |finite, value| finite & (value.abs() < overflow))
    }

    /// The least magnitude that rounds to infinity: half a step above the largest value.
    fn overflow(self) -> f32 {
        match self {
            Self::F32 => f32::INFINITY,
            Self::F16 => 65520.0,
            Self::Bf16 => f32::from_bits(0x7f7f_8000),
        }
    }
}

pub(super) const QUANTISED: &str =
    "if the model is quantised, patch the unquantised model, then quantise that";
