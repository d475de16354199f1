//! Simulated quantisation: an edit that rounding undoes would not survive deployment.

use candle_core::{Device, Tensor};
use rayon::prelude::*;

use crate::Result;

/// Inputs that share a range under [`Quantize::Int4`].
const GROUP: usize = 32;

/// Round-to-nearest quantisation of every block's matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Quantize {
    /// 255 levels around zero, for each output
    Int8,
    /// 16 levels between the extremes, for each group of 32 inputs
    Int4,
}

impl Quantize {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Int4 => "int4",
        }
    }

    /// Rounds `weights`, which are `[outputs, inputs]`.
    pub(super) fn round(self, mut weights: Vec<f32>, shape: (usize, usize)) -> Result<Tensor> {
        let size = if self == Self::Int4 { GROUP } else { shape.1 };
        weights.par_chunks_mut(shape.1).flat_map_iter(|output| output.chunks_mut(size)).for_each(|group| {
            let (low, high) =
                group.iter().fold((f32::MAX, f32::MIN), |(low, high), &w| (low.min(w), high.max(w)));
            let (origin, step) = match self {
                Self::Int8 => (0.0, high.max(-low) / 127.0),
                Self::Int4 => (low, (high - low) / 15.0),
            };
            if step > 0.0 {
                group.iter_mut().for_each(|w| *w = ((*w - origin) / step).round_ties_even() * step + origin);
            }
        });
        Ok(Tensor::from_vec(weights, shape, &Device::Cpu)?)
    }
}
