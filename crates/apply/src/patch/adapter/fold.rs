//! The arithmetic of a merge, for one tensor.

use ldede_core::{Error, Result};

use crate::checkpoint::{Mapped, TensorInfo};
use crate::patch::change::{Change, Factors};
use crate::patch::float::Float;
use crate::patch::kernel::{Kernel, PIECE};

/// A stored tensor, of the base model or of the adapter.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub file: &'a Mapped,
    pub info: &'a TensorInfo,
    pub float: Float,
}

impl<'a> Values<'a> {
    pub fn new(file: &'a Mapped, info: &'a TensorInfo) -> Result<Self> {
        Ok(Self { file, info, float: Float::named(&info.dtype)? })
    }

    fn bytes(&self) -> &'a [u8] {
        &self.file.bytes()[self.info.range.clone()]
    }

    fn widened(&self) -> Vec<f32> {
        let values = widen(self.float, self.bytes());
        self.file.release(self.info.range.clone());
        values
    }
}

impl PartialEq for Values<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.float == other.float && self.info.shape == other.info.shape && self.bytes() == other.bytes()
    }
}

/// `scale * B A`, with `A` `[rank, in]` and `B` `[out, rank]`.
pub(super) struct Lora<'a> {
    pub a: Values<'a>,
    pub b: Values<'a>,
    pub scale: f64,
    /// Whether the weight is stored `[in, out]`. `None` if it is square, so that its shape does not tell.
    pub transposed: Option<bool>,
}

impl Lora<'_> {
    fn factors(&self) -> Factors {
        let rank = self.a.info.shape[0];
        let a = self.a.widened();
        let b: Vec<f32> =
            self.b.widened().iter().map(|&value| (f64::from(value) * self.scale) as f32).collect();
        if self.transposed == Some(true) {
            Factors { left: transpose(&a, rank), right: transpose(&b, b.len() / rank), rank }
        } else {
            Factors { left: b, right: a, rank }
        }
    }
}

/// Trained rows, `[tokens, columns]`, that replace those of the listed tokens.
#[derive(Clone, PartialEq)]
pub(super) struct TokenRows<'a> {
    pub tokens: Vec<usize>,
    pub rows: Values<'a>,
}

/// One tensor of the merged model: `start`, with `token_rows` put in and `lora` added.
pub struct Fold<'a> {
    /// Its name in the merged model.
    pub tensor: String,
    /// The base model's type, and the shape of `start`. Only the length of its range has a meaning.
    pub info: TensorInfo,
    pub(super) start: Values<'a>,
    pub(super) token_rows: Option<TokenRows<'a>>,
    pub(super) lora: Option<Lora<'a>>,
}

impl Fold<'_> {
    /// Computes a few rows at a time. `visit` is given their offset in the tensor, and their bytes.
    pub fn stream(&self, mut visit: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let Self { info, start, .. } = self;
        let float = Float::named(&info.dtype)?;
        let columns = info.shape.iter().skip(1).product::<usize>().max(1);
        let row_bytes = columns * float.size();
        let low_rank = self.lora.as_ref().map(Lora::factors);
        let change = Change { tensor: self.tensor.clone(), scale: None, low_rank };
        let kernel = self.lora.as_ref().map(|_| Kernel::new(&change, info)).transpose()?;
        let tokens = self.token_rows.as_ref().map_or(&[][..], |trained| &trained.tokens);
        let trained_rows = (self.token_rows.as_ref()).map_or(Ok(Vec::new()), |trained| {
            self.converted(trained.rows.float, trained.rows.bytes(), float)
        })?;

        let rows_per_piece = PIECE.div_ceil(row_bytes);
        let piece_bytes = rows_per_piece * columns * start.float.size();
        for (piece, old) in start.bytes().chunks(piece_bytes).enumerate() {
            let first_row = piece * rows_per_piece;
            let mut new = self.converted(start.float, old, float)?;
            for (token, trained) in tokens.iter().zip(trained_rows.chunks(row_bytes)) {
                if let Some(row) =
                    token.checked_sub(first_row).and_then(|row| new.chunks_mut(row_bytes).nth(row))
                {
                    row.copy_from_slice(trained);
                }
            }
            if let Some(kernel) = &kernel {
                kernel.edit(first_row, &mut new)?;
            }
            visit(first_row * row_bytes, &new)?;
            let read_from = start.info.range.start + piece * piece_bytes;
            start.file.release(read_from..read_from + old.len());
        }
        Ok(())
    }

    /// Whether both folds give the same values. Always false if either has a LoRA term.
    pub(super) fn gives_the_same_as(&self, other: &Self) -> bool {
        self.lora.is_none()
            && other.lora.is_none()
            && self.token_rows == other.token_rows
            && self.start == other.start
    }

    fn converted(&self, from: Float, bytes: &[u8], to: Float) -> Result<Vec<u8>> {
        if from == to {
            return Ok(bytes.to_vec());
        }
        let values = widen(from, bytes);
        let mut converted = vec![0; values.len() * to.size()];
        if to.encode(&values, &mut converted) {
            return Ok(converted);
        }
        Err(Error::input(format!("the adapter has a value that is not finite in {}", self.info.dtype))
            .at(format!("tensor {}", self.tensor)))
    }
}

fn widen(float: Float, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; bytes.len() / float.size()];
    float.decode(bytes, &mut values);
    values
}

fn transpose(values: &[f32], rows: usize) -> Vec<f32> {
    let columns = values.len().checked_div(rows).unwrap_or(0);
    (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect()
}
