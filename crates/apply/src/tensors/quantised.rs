//! bitsandbytes' 4-bit weights and block-scaled FP8, dequantised as transformers does it.

use half::{bf16, f16};
use ldede_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::checkpoint::Checkpoint;
use crate::patch::Float;

const FP8: &str = "F8_E4M3";

/// What turns one tensor's bytes into numbers.
pub(super) enum Quantised {
    /// Each half of a byte picks one of the `levels`, which its block's `absmax` scales.
    FourBits { levels: Vec<f32>, absmax: Vec<f32>, block: usize, float: Float },
    /// Each block of `[rows, columns]` has a scale. A row of the tensor has `width` elements.
    Fp8 { levels: Vec<f32>, scales: Vec<f32>, block: [usize; 2], width: usize },
}

/// bitsandbytes' `quant_state`, which is JSON in a tensor of bytes.
#[derive(Deserialize)]
struct State {
    blocksize: usize,
    dtype: String,
    shape: Vec<usize>,
    /// With double quantisation, `absmax` is itself quantised in blocks of this size.
    nested_blocksize: Option<usize>,
    #[serde(default)]
    nested_offset: f32,
}

/// Refuses, by name, a `quantization_config` that is neither of the two.
pub(super) fn check_method(settings: &Value) -> Result<()> {
    let is_four_bits = settings["load_in_4bit"] == true;
    let method = match settings["quant_method"].as_str() {
        None | Some("bitsandbytes") if is_four_bits => return Ok(()),
        Some("fp8") if settings["expert_dtype"] != "fp4" => return Ok(()),
        Some("fp8") => "FP4 experts",
        Some("bitsandbytes") => "bitsandbytes in 8 bits",
        method => method.unwrap_or("a method that it does not name"),
    };
    Err(Error::input(format!("the model is quantised by {method} (`quantization_config`)"))
        .hint("only bitsandbytes in 4 bits and transformers' fp8 can be read")
        .hint("name the unquantised model, or serve this one and scan the server"))
}

impl Quantised {
    /// With the shape of the weights. `None` if the tensor is not quantised.
    pub fn of(file: &Checkpoint, name: &str) -> Result<Option<(Self, Vec<usize>)>> {
        let state = |kind| file.bytes(&format!("{name}.quant_state.bitsandbytes__{kind}")).ok();
        match state("nf4").or_else(|| state("fp4")) {
            Some(state) => Self::four_bits(file, name, state).map(Some),
            None if file.locate(name)?.0.dtype == FP8 => Self::fp8(file, name).map(Some),
            None => Ok(None),
        }
    }

    fn four_bits(file: &Checkpoint, name: &str, state: &[u8]) -> Result<(Self, Vec<usize>)> {
        let state: State = serde_json::from_slice(state)
            .map_err(|cause| Error::input(format!("its quant_state cannot be read: {cause}")))?;
        let part = |ending| numbers(file, &format!("{name}.{ending}"));
        let absmax = match state.nested_blocksize {
            None => Some(part("absmax")?),
            Some(block) => {
                let (levels, scales) = (part("nested_quant_map")?, part("nested_absmax")?);
                let scaled = |(at, &code): (usize, &u8)| {
                    let scale = scales.get(at.checked_div(block)?)?;
                    Some(levels.get(usize::from(code))? * scale + state.nested_offset)
                };
                file.bytes(&format!("{name}.absmax"))?.iter().enumerate().map(scaled).collect()
            }
        };
        let float = Float::named(match state.dtype.as_str() {
            "bfloat16" => "BF16",
            "float16" => "F16",
            _ => "F32",
        })?;
        let (levels, block, bytes) = (part("quant_map")?, state.blocksize, file.bytes(name)?.len());
        let count = state.shape.iter().try_fold(1_usize, |count, &extent| count.checked_mul(extent));
        match absmax.zip(count) {
            Some((absmax, count))
                if levels.len() == 16
                    && count.div_ceil(2) == bytes
                    && block > 0
                    && count.div_ceil(block) == absmax.len() =>
            {
                Ok((Self::FourBits { levels, absmax, block, float }, state.shape))
            }
            _ => Err(Error::input("its 4-bit codes, their scales and its quant_state do not agree")),
        }
    }

    fn fp8(file: &Checkpoint, name: &str) -> Result<(Self, Vec<usize>)> {
        let scale_name = format!("{name}_scale_inv");
        let unscaled =
            || Error::input(format!("it is in FP8, but with no {scale_name} as transformers' `fp8` has"));
        let (shape, grid) =
            (&file.locate(name)?.0.shape, &file.tensor(&scale_name).ok_or_else(unscaled)?.shape);
        let scales = numbers(file, &scale_name)?;
        let [down, across] = grid.last_chunk().copied().unwrap_or([1, 1]);
        match shape.split_last_chunk() {
            Some((experts, &[rows, width]))
                if rows * width > 0
                    && rows.is_multiple_of(down)
                    && width.is_multiple_of(across)
                    && scales.len() == experts.iter().product::<usize>() * down * across =>
            {
                let (levels, block) = ((0..=u8::MAX).map(e4m3).collect(), [rows / down, width / across]);
                Ok((Self::Fp8 { levels, scales, block, width }, shape.clone()))
            }
            _ => {
                Err(Error::input(format!("its shape {shape:?} does not divide into {grid:?} scaled blocks")))
            }
        }
    }

    /// Fills `values` with the elements from `first` on.
    pub fn decode(&self, bytes: &[u8], first: usize, values: &mut [f32]) {
        match self {
            Self::FourBits { levels, absmax, block, float } => {
                for (at, value) in (first..).zip(values) {
                    let code = if at % 2 == 0 { bytes[at / 2] >> 4 } else { bytes[at / 2] & 15 };
                    let exact = levels[usize::from(code)] * absmax[at / block];
                    *value = match float {
                        Float::F32 => exact,
                        Float::F16 => f16::from_f32(exact).into(),
                        Float::Bf16 => bf16::from_f32(exact).into(),
                    };
                }
            }
            Self::Fp8 { levels, scales, block: [rows, columns], width } => {
                for (at, value) in (first..).zip(values) {
                    let block = at / width / rows * (width / columns) + at % width / columns;
                    *value = levels[usize::from(bytes[at])] * scales[block];
                }
            }
        }
    }
}

/// A small tensor of scales or levels. One of bytes holds powers of two.
fn numbers(file: &Checkpoint, name: &str) -> Result<Vec<f32>> {
    let bytes = file.bytes(name)?;
    match file.locate(name)?.0.dtype.as_str() {
        "U8" | "F8_E8M0" => Ok(bytes.iter().map(|&exponent| (f32::from(exponent) - 127.0).exp2()).collect()),
        dtype => Ok(Float::named(dtype)?.widened(bytes)),
    }
}

/// A sign, four bits of exponent and three of mantissa, with no infinity.
fn e4m3(byte: u8) -> f32 {
    let (exponent, mantissa) = (i32::from(byte >> 3 & 15), f32::from(byte & 7) / 8.0);
    let size = match (exponent, byte & 127) {
        (_, 127) => f32::NAN,
        (0, _) => mantissa / 64.0,
        _ => (1.0 + mantissa) * 2_f32.powi(exponent - 7),
    };
    if byte < 128 { size } else { -size }
}
