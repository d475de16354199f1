//! Simulated quantisation: an edit that rounding undoes would not survive deployment.

use candle_core::Tensor;

use super::Model;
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

    /// Rounds one output's weights.
    fn round(self, weights: &mut [f32]) {
        let size = if self == Self::Int4 { GROUP } else { weights.len() };
        for group in weights.chunks_mut(size) {
            let (low, high) =
                group.iter().fold((f32::MAX, f32::MIN), |(low, high), &w| (low.min(w), high.max(w)));
            let (origin, step) = match self {
                Self::Int8 => (0.0, high.max(-low) / 127.0),
                Self::Int4 => (low, (high - low) / 15.0),
            };
            if step > 0.0 {
                group.iter_mut().for_each(|w| *w = ((*w - origin) / step).round_ties_even() * step + origin);
            }
        }
    }
}

impl Model {
    pub fn quantized(&self, quantize: Quantize) -> Result<Self> {
        use rayon::prelude::*;
        let mut model = self.clone();
        model.blocks.par_iter_mut().try_for_each(|block| -> Result<()> {
            for linear in
                [&mut block.projection, &mut block.attention_out, &mut block.mlp_in, &mut block.mlp_out]
            {
                let (inputs, outputs) = linear.weight.dims2()?;
                let mut weights = linear.weight.t()?.flatten_all()?.to_vec1::<f32>()?;
                weights.chunks_mut(inputs).for_each(|output| quantize.round(output));
                linear.weight = Tensor::from_vec(weights, (outputs, inputs), self.device())?.t()?;
            }
            Ok(())
        })?;
        Ok(model)
    }
}
