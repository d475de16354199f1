//! The arithmetic of an adapter, for one tensor.

use std::ops::Range;

use ldede_core::{Error, Result};

use crate::checkpoint::TensorInfo;
use crate::patch::change::{Change, Factors};
use crate::patch::float::{Float, QUANTISED};
use crate::patch::kernel::{Kernel, PIECE};
use crate::tensors::values::Values;

/// `scale * B A`, with `A` `[rank, in]` and `B` `[out, rank]`.
pub struct Lora {
    pub a: Values,
    pub b: Values,
    pub(super) scale: f64,
    /// Whether the weight is stored `[in, out]`. `None` if it is square, so that its shape does not tell.
    pub(super) transposed: Option<bool>,
    /// DoRA then rescales each output's weights to this length.
    pub(super) magnitude: Option<Values>,
    pub share: Share,
}

/// Which part of a LoRA's product a tensor takes.
#[derive(Clone, Copy)]
pub struct Share {
    /// With several, `A` is `[experts, rank, in]` and `B` is `[out, rank, experts]`.
    pub experts: usize,
    /// One expert's rows from this one on, if the tensor does not stack them all.
    pub(super) only: Option<(usize, usize)>,
}

impl Share {
    pub(super) const ALL: Self = Self { experts: 1, only: None };
}

impl Lora {
    /// `scale * B` of one expert, for these outputs: `[outputs, rank]`.
    fn scaled_b(&self, expert: usize, outputs: Range<usize>) -> Vec<f32> {
        let width = self.b.shape[1];
        let all = self.b.some(outputs.start * width, outputs.len() * width);
        let own = all.into_iter().skip(expert).step_by(self.share.experts);
        own.map(|value| (f64::from(value) * self.scale) as f32).collect()
    }

    /// For these `rows` of the `matrix`th of the tensor's matrices.
    fn factors(&self, matrix: usize, rows: Range<usize>) -> Factors {
        let (expert, first_row) = self.share.only.unwrap_or((matrix, 0));
        let rows = first_row + rows.start..first_row + rows.end;
        let (rank, inputs, outputs) =
            (self.a.shape[0] / self.share.experts, self.a.shape[1], self.b.shape[0]);
        let a = self.a.some(expert * rank * inputs, rank * inputs);
        if self.transposed == Some(true) {
            let left = transpose(&a, rank)[rows.start * rank..rows.end * rank].into();
            Factors { left, right: transpose(&self.scaled_b(expert, 0..outputs), outputs), rank }
        } else {
            Factors { left: self.scaled_b(expert, rows), right: a, rank }
        }
    }

    /// The output that an element of a matrix belongs to.
    fn output_of(&self, element: usize, columns: usize) -> usize {
        if self.transposed == Some(true) { element % columns } else { element / columns }
    }
}

/// Trained rows, `[tokens, columns]`, that replace those of the listed tokens.
#[derive(Clone, PartialEq)]
pub(super) struct TokenRows {
    pub tokens: Vec<usize>,
    pub rows: Values,
}

/// One tensor of a model with its adapter: `start`, with `token_rows` put in and `lora` added.
pub struct Fold {
    /// Its name in the whole model.
    pub tensor: String,
    /// The type that the base model stores it in. `None` if that is quantised.
    pub(super) stored_as: Option<Float>,
    pub(super) start: Values,
    pub(super) token_rows: Option<TokenRows>,
    pub lora: Option<Lora>,
    /// Under DoRA, the factor that gives each output's weights their trained length.
    pub(super) gains: Option<Vec<f64>>,
}

impl From<Values> for Fold {
    fn from(start: Values) -> Self {
        let (tensor, stored_as) = (start.name.clone(), start.float());
        Self { tensor, stored_as, start, token_rows: None, lora: None, gains: None }
    }
}

impl Fold {
    pub fn shape(&self) -> &[usize] {
        &self.start.shape
    }

    /// The type that holds all its values exactly, if they are just as a file has them.
    pub fn float(&self) -> Option<Float> {
        self.start.float().filter(|_| self.lora.is_none() && self.token_rows.is_none())
    }

    /// Whether a patch has changed any tensor that it is computed from.
    pub fn is_edited(&self) -> bool {
        let factors = self.lora.iter().flat_map(|lora| [&lora.a, &lora.b].into_iter().chain(&lora.magnitude));
        let rows = self.token_rows.iter().map(|trained| &trained.rows);
        self.start.is_edited() || factors.chain(rows).any(Values::is_edited)
    }

    /// For each output, what its row of the LoRA's B is scaled by. Under DoRA that holds to first order.
    pub fn lora_gains(&self) -> Vec<f32> {
        let Some(Lora { b, scale, .. }) = &self.lora else { return Vec::new() };
        let gain = |output: usize| self.gains.as_ref().map_or(1.0, |gains| gains[output]);
        (0..b.shape[0]).map(|output| (scale * gain(output)) as f32).collect()
    }

    fn columns(&self) -> usize {
        self.shape().last().map_or(1, |&columns| columns.max(1))
    }

    /// Fills `values` with the elements from `first` on. They must be whole rows.
    pub fn read(&self, first: usize, values: &mut [f32]) -> Result<()> {
        self.start.read(first, values);
        let columns = self.columns();
        if let Some(TokenRows { tokens, rows }) = &self.token_rows {
            for (position, token) in tokens.iter().enumerate() {
                let row =
                    token.checked_sub(first / columns).and_then(|row| values.chunks_mut(columns).nth(row));
                row.into_iter().for_each(|row| rows.read(position * columns, row));
            }
        }
        let Some(lora) = &self.lora else { return Ok(()) };
        let height = self.shape()[self.shape().len() - 2];
        let (mut row, mut rest) = (first / columns, &mut *values);
        while !rest.is_empty() {
            let count = (rest.len() / columns).min(height - row % height);
            let low_rank = Some(lora.factors(row / height, row % height..row % height + count));
            let change = Change { tensor: self.tensor.clone(), scale: None, low_rank };
            let own;
            (own, rest) = rest.split_at_mut(count * columns);
            let info =
                TensorInfo { dtype: "F32".into(), shape: vec![count, columns], range: 0..4 * own.len() };
            let mut bytes = self.encoded(own, Float::F32)?;
            Kernel::new(&change, &info)?.edit(0, &mut bytes)?;
            Float::F32.decode(&bytes, own);
            row += count;
        }
        if let Some(gains) = &self.gains {
            for (at, value) in (first..).zip(values) {
                *value = (f64::from(*value) * gains[lora.output_of(at, columns)]) as f32;
            }
        }
        Ok(())
    }

    /// Computes a few rows at a time. `visit` is given the position of their first element, and their values.
    fn each_piece(&self, mut visit: impl FnMut(usize, &[f32]) -> Result<()>) -> Result<()> {
        let (count, columns) = (self.shape().iter().product::<usize>(), self.columns());
        let (size, mut values) = ((PIECE / 4).next_multiple_of(columns), Vec::new());
        for first in (0..count).step_by(size) {
            values.resize(size.min(count - first), 0.0);
            self.read(first, &mut values)?;
            visit(first, &values)?;
            self.release();
        }
        Ok(())
    }

    /// Works out DoRA's gains, once the rest is settled.
    pub(super) fn normalise(&mut self) -> Result<()> {
        let Some((lora, magnitude)) =
            self.lora.as_ref().and_then(|lora| Some((lora, lora.magnitude.as_ref()?)))
        else {
            return Ok(());
        };
        let (lengths, columns) = (magnitude.all(), self.columns());
        let mut squares = vec![0.0; lengths.len()];
        self.each_piece(|first, values| {
            for (at, &value) in (first..).zip(values) {
                squares[lora.output_of(at, columns)] += f64::from(value).powi(2);
            }
            Ok(())
        })?;
        self.gains = Some(
            lengths.iter().zip(squares).map(|(&length, square)| f64::from(length) / square.sqrt()).collect(),
        );
        Ok(())
    }

    /// How a merged model stores it. Only the length of the range has a meaning.
    pub fn info(&self) -> Result<TensorInfo> {
        let (float, shape) = (self.merged_as()?, self.shape().to_vec());
        Ok(TensorInfo {
            dtype: float.name().into(),
            range: 0..float.size() * shape.iter().product::<usize>(),
            shape,
        })
    }

    fn merged_as(&self) -> Result<Float> {
        self.stored_as.ok_or_else(|| {
            Error::input(format!("tensor {} is quantised, so nothing can be merged into it", self.tensor))
                .hint(QUANTISED)
        })
    }

    /// Hands `visit` its bytes in a merged model, a few rows at a time, with their offset in the tensor.
    pub fn stream(&self, mut visit: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
        let float = self.merged_as()?;
        self.each_piece(|first, values| visit(first * float.size(), &self.encoded(values, float)?))
    }

    /// Takes the pages of its largest tensor out of this process's memory. It can still be read.
    pub fn release(&self) {
        self.start.release();
    }

    /// Whether both folds give the same values. Always false if either has a LoRA term.
    pub(super) fn gives_the_same_as(&self, other: &Self) -> bool {
        self.lora.is_none()
            && other.lora.is_none()
            && self.token_rows == other.token_rows
            && self.start == other.start
    }

    fn encoded(&self, values: &[f32], to: Float) -> Result<Vec<u8>> {
        let mut converted = vec![0; values.len() * to.size()];
        if to.encode(values, &mut converted) {
            return Ok(converted);
        }
        Err(Error::input(format!("the adapter or its base has a value that is not finite in {}", to.name()))
            .at(format!("tensor {}", self.tensor)))
    }
}

fn transpose(values: &[f32], rows: usize) -> Vec<f32> {
    let columns = values.len().checked_div(rows).unwrap_or(0);
    (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect()
}
