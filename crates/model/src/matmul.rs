//! A matrix product that runs on every device. `clippy.toml` forbids candle's own everywhere else.
//!
//! candle's CPU takes operands of any strides, while CUDA refuses most views. A product that was only tested on a CPU
//! could then fail on its first GPU.

use candle_core::{Result, Tensor};

pub trait Matmul {
    fn mm(&self, right: &Tensor) -> Result<Tensor>;
}

impl Matmul for Tensor {
    #[allow(clippy::disallowed_methods)]
    fn mm(&self, right: &Tensor) -> Result<Tensor> {
        as_cuda_needs(self)?.matmul(&as_cuda_needs(right)?)
    }
}

/// Contiguous matrices, or their transposes. Anything else is copied.
fn as_cuda_needs(operand: &Tensor) -> Result<Tensor> {
    if operand.t()?.is_contiguous() { Ok(operand.clone()) } else { operand.contiguous() }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    #[test]
    fn only_a_view_that_cuda_refuses_is_copied() -> Result<()> {
        let whole = Tensor::arange(0_f32, 24.0, &Device::Cpu)?.reshape((4, 6))?;
        let views = [whole.narrow(0, 1, 2)?, whole.t()?, whole.narrow(1, 1, 3)?, whole.narrow(1, 1, 3)?.t()?];
        for (view, strides) in views.iter().zip([[6, 1], [1, 6], [3, 1], [4, 1]]) {
            let operand = as_cuda_needs(view)?;
            assert_eq!((operand.stride(), operand.to_vec2::<f32>()?), (&strides[..], view.to_vec2()?));
        }
        Ok(())
    }
}
