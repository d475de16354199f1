//! A matrix that is kept on the device, and its products.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use candle_core::cuda::set_gemm_reduced_precision_f32;
use candle_core::{DType, Tensor};
use ldede_core::Result;

use super::ops::{Packed, Precision};
use crate::matmul::Matmul;

/// Each row's largest magnitude is scaled to this before an F16 matmul, or gradients would underflow or overflow.
const F16_PEAK: f64 = 8.0;

/// FLOPs of all matmuls with held weights so far, for benchmarks to compare with the hardware's peak.
pub static OPERATIONS: AtomicU64 = AtomicU64::new(0);

/// Where a matrix is between uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// In the file only.
    Mapped,
    /// On the device, as F32.
    Widened,
    /// On the CPU as F32, plus a [`Packed`] copy for each transposition and precision that it has been multiplied in.
    Packed,
    /// On the device, in its stored type, and multiplied as tensor cores do it: F32 as TF32.
    Narrow,
}

/// A clone shares the weights and their packed forms.
#[derive(Clone)]
pub struct Held {
    pub tensor: Tensor,
    holding: Holding,
    packed: Arc<[[OnceLock<Option<Packed>>; 2]; 2]>,
}

impl Held {
    pub fn new(tensor: Tensor, holding: Holding) -> Self {
        Self { tensor, holding, packed: Arc::default() }
    }

    /// `x · M`.
    pub fn times(&self, x: &Tensor, precision: Precision) -> Result<Tensor> {
        self.product(x, &self.tensor, 0, precision)
    }

    /// `x · Mᵀ`.
    pub fn times_transposed(&self, x: &Tensor, precision: Precision) -> Result<Tensor> {
        self.product(x, &self.tensor.t()?, 1, precision)
    }

    fn product(&self, x: &Tensor, weights: &Tensor, way: usize, precision: Precision) -> Result<Tensor> {
        OPERATIONS.fetch_add(2 * (x.dim(0)? * weights.elem_count()) as u64, Ordering::Relaxed);
        let packed = &self.packed[way][precision as usize];
        // Pack outside the `OnceLock`'s lock: packing spawns parallel tasks, and one might wait on the same lock.
        if self.holding == Holding::Packed && packed.get().is_none() {
            drop(packed.set(Packed::of(weights, precision)?));
        }
        if let Some(Some(packed)) = packed.get() {
            return Ok(packed.after(x)?);
        }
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
