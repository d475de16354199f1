//! How a tensor's numbers are stored: as floats, or in one of llama.cpp's quantised blocks.

use candle_core::quantized::GgmlDType;
use ldede_apply::patch::Float;
use ldede_core::{Error, Result};

/// The types that candle has no name for, by their numbers in `ggml.h`.
const OTHER_TYPES: [(u32, &str); 19] = [
    (16, "IQ2_XXS"),
    (17, "IQ2_XS"),
    (18, "IQ3_XXS"),
    (19, "IQ1_S"),
    (20, "IQ4_NL"),
    (21, "IQ3_S"),
    (22, "IQ2_S"),
    (23, "IQ4_XS"),
    (24, "I8"),
    (25, "I16"),
    (26, "I32"),
    (27, "I64"),
    (28, "F64"),
    (29, "IQ1_M"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (39, "MXFP4"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Float(Float),
    Blocks(GgmlDType),
}

impl Format {
    pub(super) fn of(dtype: GgmlDType) -> Result<Self> {
        match dtype {
            GgmlDType::F32 => Ok(Self::Float(Float::F32)),
            GgmlDType::F16 => Ok(Self::Float(Float::F16)),
            GgmlDType::BF16 => Ok(Self::Float(Float::Bf16)),
            // llama.cpp uses these for activations only.
            GgmlDType::Q8_1 | GgmlDType::Q8K => Err(unsupported(&Self::Blocks(dtype).name())),
            _ => Ok(Self::Blocks(dtype)),
        }
    }

    /// The format's name in llama.cpp, such as `Q4_K`.
    pub fn name(self) -> String {
        match self {
            Self::Float(float) => float.name().into(),
            Self::Blocks(dtype) => format!("{dtype:?}").replace('K', "_K"),
        }
    }

    /// The bytes of a row.
    pub fn row_size(self, columns: usize) -> usize {
        match self {
            Self::Float(float) => columns * float.size(),
            Self::Blocks(dtype) => columns / dtype.block_size() * dtype.type_size(),
        }
    }

    /// The bytes of a tensor. None if no tensor of this format can have the shape.
    pub(super) fn size(self, shape: &[usize]) -> Option<usize> {
        let (&columns, rows) = shape.split_last()?;
        let block = if let Self::Blocks(dtype) = self { dtype.block_size() } else { 1 };
        let fits = columns.is_multiple_of(block) && u32::try_from(columns).is_ok() && !shape.contains(&0);
        rows.iter().try_fold(fits.then(|| self.row_size(columns))?, |size, &extent| size.checked_mul(extent))
    }

    /// Decodes one `row` of a tensor's `bytes` to F32. `values` must be one row long.
    pub fn decode_row(self, bytes: &[u8], row: usize, values: &mut [f32]) -> Result<()> {
        let size = self.row_size(values.len());
        let stored = &bytes[row * size..][..size];
        match self {
            Self::Float(float) => float.decode(stored, values),
            Self::Blocks(dtype) => {
                values.copy_from_slice(dtype.from_data(stored.into()).dequantize(values.len())?.as_slice()?);
            }
        }
        Ok(())
    }
}

/// Turns candle's "unknown dtype" error into one that names the type. None for any other error.
pub(super) fn unknown_type_in(error: &candle_core::Error) -> Option<Error> {
    let message = error.to_string();
    let number: u32 =
        message.lines().next()?.strip_prefix("unknown dtype for tensor ")?.trim().parse().ok()?;
    let name = OTHER_TYPES.iter().find(|(known, _)| *known == number).map(|(_, name)| (*name).to_owned());
    Some(unsupported(&name.unwrap_or_else(|| format!("number {number}"))))
}

fn unsupported(name: &str) -> Error {
    Error::input(format!("it has tensors of the type {name}, which is not supported"))
        .hint("supported: F32, F16, BF16, Q8_0, Q5_0, Q5_1, Q4_0, Q4_1, and Q2_K to Q6_K")
        .hint("serve it, and scan the server: `ldede-patch scan http://127.0.0.1:8080/v1 CARDS`")
}
