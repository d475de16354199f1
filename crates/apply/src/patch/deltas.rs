//! The deltas file: the factors of low-rank edits, as F32 safetensors.

use std::path::Path;

use ldede_core::digest::Digest;
use ldede_core::files::{self, MIB};
use ldede_core::{Error, Result};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::change::{Change, Factors, matrix};
use super::float::Float;
use super::format::Edit;
use crate::checkpoint::{Header, TensorInfo, unwritable};

pub const MAX_DELTAS: u64 = 1024 * MIB;
pub(super) const BESIDE: &str = "a patch needs its deltas file beside it";

/// Held in memory, so that the bytes that were checked are the bytes that are used.
#[derive(Debug, Default)]
pub struct Deltas {
    bytes: Vec<u8>,
    header: Header,
}

impl Deltas {
    pub(super) fn read(path: &Path, expected: Digest, edits: &[Edit]) -> Result<Self> {
        let bytes = files::read(path, "a deltas file", MAX_DELTAS).map_err(|error| error.hint(BESIDE))?;
        if Digest::of(&bytes) != expected {
            return Err(Error::untrusted(
                "it is not the deltas file that the patch names: its digest differs",
            )
            .at(path.display()));
        }
        let place = |error: Error| error.at(path.display());
        let deltas = Self { header: Header::parse(&bytes).map_err(place)?, bytes };
        edits.iter().try_for_each(|edit| deltas.factors_of(edit).map(drop)).map_err(place)?;
        Ok(deltas)
    }

    /// The edit with its numbers.
    pub fn change(&self, edit: &Edit) -> Result<Change> {
        let values = |tensor: &TensorInfo| {
            let mut values = vec![0.0; tensor.range.len() / Float::F32.size()];
            Float::F32.decode(&self.bytes[tensor.range.clone()], &mut values);
            values
        };
        let low_rank = (self.factors_of(edit)?).map(|[left, right]| Factors {
            left: values(left),
            right: values(right),
            rank: left.shape[1],
        });
        Ok(Change { tensor: edit.tensor.clone(), scale: edit.scale.clone(), low_rank })
    }

    fn factors_of(&self, edit: &Edit) -> Result<Option<[&TensorInfo; 2]>> {
        let Some(names) = &edit.low_rank else { return Ok(None) };
        let find = |name: &String| {
            let found = self.header.tensors.get(name).filter(|tensor| tensor.dtype == "F32");
            found.ok_or_else(|| Error::input(format!("it has no F32 tensor {name}")))
        };
        let (left, right) = (find(&names.left)?, find(&names.right)?);
        let [rows, columns] = matrix(&edit.shape)?;
        match left.shape[..] {
            [height, rank] if height == rows && rank > 0 && right.shape == [rank, columns] => {
                Ok(Some([left, right]))
            }
            _ => Err(Error::input(format!(
                "the factors of {} are {:?} and {:?}, not [{rows}, r] and [r, {columns}]",
                edit.tensor, left.shape, right.shape
            ))),
        }
    }
}

/// A deltas file that holds these matrices, each with its name and number of rows.
pub(super) fn encode(matrices: &[(String, usize, &[f32])]) -> Result<Vec<u8>> {
    let bytes_of = |values: &[f32]| values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let stored: Vec<Vec<u8>> = matrices.iter().map(|&(.., values)| bytes_of(values)).collect();
    let mut tensors = Vec::new();
    for ((name, rows, values), bytes) in matrices.iter().zip(&stored) {
        let shape = vec![*rows, values.len() / rows];
        tensors.push((name, TensorView::new(Dtype::F32, shape, bytes).map_err(unwritable)?));
    }
    safetensors::serialize(tensors, None).map_err(unwritable)
}
