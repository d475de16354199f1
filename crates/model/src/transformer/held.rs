//! A matrix that is kept on the device, and its products.

use candle_core::cuda::set_gemm_reduced_precision_f32;
use candle_core::{DType, Tensor};
use ldede_core::Result;

use crate::matmul::Matmul;

/// Each row's largest magnitude is scaled to this before an F16 matmul, or gradients would underflow or overflow.
const F16_PEAK: f64 = 8.0;

/// Where a matrix is between uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// In the file only. A CPU keeps packed copies of it in the machine's cache.
    Mapped,
    /// On the device, as F32.
    Widened,
    /// On the device, in its stored type, and multiplied as tensor cores do it: F32 as TF32.
    Narrow,
}

/// A clone shares the weights.
#[derive(Clone)]
pub struct Held {
    pub tensor: Tensor,
    pub holding: Holding,
}

impl Held {
    /// `x · M`, or `x · Mᵀ`.
    pub fn product(&self, x: &Tensor, transposed: bool) -> Result<Tensor> {
        let weights = &if transposed { self.tensor.t()? } else { self.tensor.clone() };
        Ok(match weights.dtype() {
            DType::BF16 => x.to_dtype(DType::BF16)?.mm(weights)?.to_dtype(DType::F32)?,
            DType::F16 => {
                let scales = x.abs()?.max_keepdim(1)?.affine(F16_PEAK.recip(), 1e-30)?;
                let scaled = x.broadcast_div(&scales)?.to_dtype(DType::F16)?;
                scaled.mm(weights)?.to_dtype(DType::F32)?.broadcast_mul(&scales)?
            }
            // The TF32 switch is process-wide, so turn it off again: logits and covariance need full F32.
            _ if self.holding == Holding::Narrow => {
                set_gemm_reduced_precision_f32(true);
                let product = x.mm(weights);
                set_gemm_reduced_precision_f32(false);
                product?
            }
            _ => x.mm(weights)?,
        })
    }
}
