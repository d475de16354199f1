//! Lends tensors to the kernels as slices, and shares their rows among threads.

use std::sync::Mutex;

use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Storage, Tensor, bail};
use rayon::prelude::*;

/// Elements in one task: enough to hide the cost of handing it to a thread.
pub const TASK: usize = 1 << 14;

/// Lends a tensor's elements without copying them.
pub fn read<R>(tensor: &Tensor, with: impl FnOnce(&[f32]) -> Result<R>) -> Result<R> {
    let (storage, layout) = tensor.storage_and_layout();
    match (&*storage, layout.contiguous_offsets()) {
        (Storage::Cpu(cpu), Some((start, end))) => with(&cpu.as_slice::<f32>()?[start..end]),
        _ => bail!("a fused kernel needs a contiguous tensor on the CPU"),
    }
}

/// Lends a tensor's elements to be changed in place.
pub fn write(tensor: &Tensor, with: impl FnMut(&mut [f32])) -> Result<()> {
    struct Change<F>(Mutex<F>);
    impl<F: FnMut(&mut [f32])> InplaceOp1 for Change<F> {
        fn name(&self) -> &'static str {
            "fused"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            match (storage, layout.contiguous_offsets(), self.0.lock()) {
                (CpuStorage::F32(all), Some((start, end)), Ok(mut with)) => with(&mut all[start..end]),
                _ => bail!("a fused kernel needs a contiguous F32 tensor"),
            }
            Ok(())
        }
    }
    tensor.inplace_op1(&Change(Mutex::new(with)))
}

/// Runs `kernel` on each row, on all cores, and collects what it returns.
///
/// The kernel and all that it calls must be `#[inline(always)]`: see [`ldede_core::simd::widest`].
pub fn each_row<R: Send>(
    elements: &mut [f32],
    width: usize,
    kernel: impl Fn(usize, &mut [f32]) -> R + Sync,
) -> Vec<R> {
    let rows = elements.par_chunks_mut(width).enumerate().with_min_len(TASK.div_ceil(width));
    rows.map(|(index, row)| {
        ldede_core::simd::widest(
            #[inline(always)]
            || kernel(index, row),
        )
    })
    .collect()
}

/// A new `[rows, width]` tensor, each row of which starts as zeros and is filled by `kernel`.
pub fn build(rows: usize, width: usize, kernel: impl Fn(usize, &mut [f32]) + Sync) -> Result<Tensor> {
    let mut elements = vec![0.0; rows * width];
    each_row(&mut elements, width, kernel);
    Tensor::from_vec(elements, (rows, width), &candle_core::Device::Cpu)
}

#[inline(always)]
pub fn row(elements: &[f32], index: usize, width: usize) -> &[f32] {
    &elements[index * width..][..width]
}
