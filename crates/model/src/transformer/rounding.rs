//! Simulated quantisation: an edit that rounding undoes would not survive deployment.

use candle_core::quantized::GgmlDType;
use candle_core::{Device, Tensor};
use ldede_core::Result;
use rayon::prelude::*;

/// Inputs that share a range under [`Quantize::Int4`].
const GROUP: usize = 32;

/// A rounding of every block's matrices.
///
/// The names that begin with `q` are llama.cpp's formats. As in `llama-quantize`, those round the embedding and the
/// head too, and a matrix whose rows do not divide into a format's blocks takes a finer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Quantize {
    /// 255 levels around zero, for each output
    Int8,
    /// 16 levels between the extremes, for each group of 32 inputs
    Int4,
    /// llama.cpp's Q8_0
    #[value(name = "q8_0")]
    Q8_0,
    /// llama.cpp's Q6_K
    #[value(name = "q6_k")]
    Q6K,
    /// llama.cpp's Q5_K, the coarsest format in its Q5_K_S and Q5_K_M files
    #[value(name = "q5_k", aliases = ["q5_k_s", "q5_k_m"])]
    Q5K,
    /// llama.cpp's Q4_K, the coarsest format in its Q4_K_S and Q4_K_M files
    #[value(name = "q4_k", aliases = ["q4_k_s", "q4_k_m"])]
    Q4K,
    /// llama.cpp's Q4_0
    #[value(name = "q4_0")]
    Q4_0,
    /// llama.cpp's Q3_K, the coarsest format in its Q3_K_S, Q3_K_M and Q3_K_L files
    #[value(name = "q3_k", aliases = ["q3_k_s", "q3_k_m", "q3_k_l"])]
    Q3K,
    /// llama.cpp's Q2_K
    #[value(name = "q2_k")]
    Q2K,
}

impl Quantize {
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Int4 => "int4",
            Self::Q8_0 => "q8_0",
            Self::Q6K => "q6_k",
            Self::Q5K => "q5_k",
            Self::Q4K => "q4_k",
            Self::Q4_0 => "q4_0",
            Self::Q3K => "q3_k",
            Self::Q2K => "q2_k",
        }
    }

    /// What llama.cpp rounds the head to, and an embedding that is tied to it. Other quantisers leave both as they are.
    pub(super) fn for_head(self) -> Option<Self> {
        match self {
            Self::Int8 | Self::Int4 => None,
            Self::Q8_0 => Some(self),
            _ => Some(Self::Q6K),
        }
    }

    /// The format that llama.cpp uses for rows of length `inputs`. None if this is not one of its formats.
    fn format(self, inputs: usize) -> Option<GgmlDType> {
        let choices = match self {
            Self::Int8 | Self::Int4 => return None,
            Self::Q8_0 => [GgmlDType::Q8_0; 2],
            Self::Q6K => [GgmlDType::Q6K, GgmlDType::Q8_0],
            Self::Q5K => [GgmlDType::Q5K, GgmlDType::Q5_1],
            Self::Q4K => [GgmlDType::Q4K, GgmlDType::Q5_0],
            Self::Q4_0 => [GgmlDType::Q4_0; 2],
            Self::Q3K => [GgmlDType::Q3K, GgmlDType::Q4_0],
            Self::Q2K => [GgmlDType::Q2K, GgmlDType::Q4_0],
        };
        choices.into_iter().find(|format| inputs.is_multiple_of(format.block_size())).or(Some(GgmlDType::F16))
    }

    /// Rounds `weights`, which are `[outputs, inputs]`.
    pub(super) fn round(self, mut weights: Vec<f32>, shape: (usize, usize)) -> Result<Tensor> {
        weights.par_chunks_mut(shape.1).try_for_each(|output| {
            match self.format(shape.1) {
                Some(format) => {
                    let mut blocks = format.cpu_zeros(output.len());
                    blocks.from_float(output);
                    output.copy_from_slice(blocks.dequantize(output.len())?.as_slice()?);
                }
                None if self == Self::Int4 => {
                    output.chunks_mut(GROUP).for_each(|group| self.round_to_nearest(group))
                }
                None => self.round_to_nearest(output),
            }
            Result::<()>::Ok(())
        })?;
        Ok(Tensor::from_vec(weights, shape, &Device::Cpu)?)
    }

    fn round_to_nearest(self, group: &mut [f32]) {
        let (low, high) =
            group.iter().fold((f32::MAX, f32::MIN), |(low, high), &w| (low.min(w), high.max(w)));
        let (origin, step) =
            if self == Self::Int4 { (low, (high - low) / 15.0) } else { (0.0, high.max(-low) / 127.0) };
        if step > 0.0 {
            group.iter_mut().for_each(|w| *w = ((*w - origin) / step).round_ties_even() * step + origin);
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::gguf::tests::matrix;

    #[test]
    fn llama_cpps_formats_lose_as_much_as_its_quantiser_does() {
        let weights = matrix("F32");
        let error =
            |rounded: &[f32]| rounded.iter().zip(&weights).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
        for quantize in &Quantize::value_variants()[2..] {
            let ours: Vec<f32> =
                quantize.round(weights.clone(), (2, 256)).unwrap().flatten_all().unwrap().to_vec1().unwrap();
            let theirs = matrix(&quantize.name().to_uppercase());
            let ratio = error(&ours) / error(&theirs);
            assert!(
                if quantize.name().ends_with('k') { (0.95..1.2).contains(&ratio) } else { ours == theirs },
                "{quantize:?}: {ratio}"
            );
        }
    }
}
