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

    /// The values at these positions.
    fn at(&self, positions: impl Iterator<Item = usize>) -> Vec<f32> {
        let (bytes, size) = (self.bytes(), self.float.size());
        let chosen: Vec<u8> = positions.flat_map(|at| &bytes[at * size..][..size]).copied().collect();
        self.file.release(self.info.range.clone());
        widen(self.float, &chosen)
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
    /// DoRA then rescales each output's weights to this length.
    pub magnitude: Option<Values<'a>>,
    pub share: Share,
}

/// Which part of a LoRA's product a tensor takes.
#[derive(Clone, Copy)]
pub(super) struct Share {
    /// With several, `A` is `[experts, rank, in]` and `B` is `[out, rank, experts]`.
    pub experts: usize,
    /// One expert's rows from this one on, if the tensor does not stack them all.
    pub only: Option<(usize, usize)>,
}

impl Share {
    pub const ALL: Self = Self { experts: 1, only: None };
}

impl Lora<'_> {
    /// For the `matrix`th of the tensor's matrices, which has this many `rows`.
    fn factors(&self, matrix: usize, rows: usize) -> Factors {
        let Share { experts, only } = self.share;
        let (expert, first_row) = only.unwrap_or((matrix, 0));
        let (rank, inputs, outputs) =
            (self.a.info.shape[0] / experts, self.a.info.shape[1], self.b.info.shape[0]);
        let a = self.a.at(expert * rank * inputs..(expert + 1) * rank * inputs);
        let b = self.b.at((0..outputs * rank).map(|at| at * experts + expert));
        let b: Vec<f32> = b.iter().map(|&value| (f64::from(value) * self.scale) as f32).collect();
        let (left, right) = if self.transposed == Some(true) {
            (transpose(&a, rank), transpose(&b, outputs))
        } else {
            (b, a)
        };
        Factors { left: left[first_row * rank..][..rows * rank].into(), right, rank }
    }

    /// Gives each output's weights in a whole `matrix` their trained length.
    fn rescale(&self, magnitude: Values, matrix: &mut [f32], columns: usize) {
        let output = |at: usize| if self.transposed == Some(true) { at % columns } else { at / columns };
        let lengths = widen(magnitude.float, magnitude.bytes());
        let mut squares = vec![0.0; lengths.len()];
        matrix.iter().enumerate().for_each(|(at, &weight)| squares[output(at)] += f64::from(weight).powi(2));
        let factors: Vec<f64> =
            lengths.iter().zip(squares).map(|(&length, square)| f64::from(length) / square.sqrt()).collect();
        matrix
            .iter_mut()
            .enumerate()
            .for_each(|(at, weight)| *weight = (f64::from(*weight) * factors[output(at)]) as f32);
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
        let Self { info, start, lora, .. } = self;
        let stored = Float::named(&info.dtype)?;
        let (matrices, shape) = match &info.shape[..] {
            [experts, shape @ ..] if lora.is_some() && shape.len() == 2 => (*experts, shape),
            shape => (1, shape),
        };
        let (rows, columns) =
            (shape.first().copied().unwrap_or(1), shape.iter().skip(1).product::<usize>().max(1));
        // DoRA needs a whole matrix at once, and is rounded only after it is rescaled.
        let dora = lora.as_ref().and_then(|lora| Some((lora, lora.magnitude?)));
        let dtype = if dora.is_some() { "F32" } else { &info.dtype };
        let float = Float::named(dtype)?;
        let row_bytes = columns * float.size();
        let rows_per_piece = if dora.is_some() { rows.max(1) } else { PIECE.div_ceil(row_bytes) };
        let one = TensorInfo { dtype: dtype.into(), shape: shape.into(), range: 0..rows * row_bytes };
        let tokens = self.token_rows.as_ref().map_or(&[][..], |trained| &trained.tokens);
        let trained_rows = (self.token_rows.as_ref()).map_or(Ok(Vec::new()), |trained| {
            self.converted(trained.rows.float, trained.rows.bytes(), float)
        })?;

        let old_row_bytes = columns * start.float.size();
        for matrix in 0..matrices {
            let low_rank = lora.as_ref().map(|lora| lora.factors(matrix, rows));
            let change = Change { tensor: self.tensor.clone(), scale: None, low_rank };
            let kernel = lora.as_ref().map(|_| Kernel::new(&change, &one)).transpose()?;
            for first_row in (0..rows).step_by(rows_per_piece) {
                let (from, count) = (matrix * rows + first_row, rows_per_piece.min(rows - first_row));
                let old = from * old_row_bytes..((from + count) * old_row_bytes).min(start.bytes().len());
                let mut new =
                    self.converted(start.float, start.bytes().get(old.clone()).unwrap_or_default(), float)?;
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
                if let Some((lora, magnitude)) = dora {
                    let mut values = widen(float, &new);
                    lora.rescale(magnitude, &mut values, columns);
                    new = self.encoded(&values, stored)?;
                }
                visit(from * columns * stored.size(), &new)?;
                start.file.release(start.info.range.start + old.start..start.info.range.start + old.end);
            }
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
        self.encoded(&widen(from, bytes), to)
    }

    fn encoded(&self, values: &[f32], to: Float) -> Result<Vec<u8>> {
        let mut converted = vec![0; values.len() * to.size()];
        if to.encode(values, &mut converted) {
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
