//! The files that a model's tensors are read from.

use std::path::Path;
use std::sync::Arc;

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::patch::{Change, Float, Fold};
use ldede_apply::tensors::Tensors;
use ldede_core::{Error, Result};

use crate::gguf::{Format, Gguf};

#[derive(Clone)]
pub enum Stored {
    Checkpoint(Arc<Tensors>),
    Gguf(Arc<Gguf>),
}

/// One tensor, which is decoded as it is read.
#[derive(Clone)]
pub(super) enum StoredTensor {
    Checkpoint(Arc<Fold>),
    Gguf(Arc<Gguf>, String),
}

impl Stored {
    /// An adapter must have been given its base.
    pub fn of(checkpoint: Arc<Checkpoint>) -> Result<Self> {
        checkpoint.check_is_what_loads()?;
        Ok(Self::Checkpoint(Arc::new(Tensors::of(checkpoint, &[])?)))
    }

    /// For work that writes or reads a patch, which only a checkpoint can have.
    pub fn tensors(&self) -> Result<&Tensors> {
        match self {
            Self::Checkpoint(tensors) => Ok(tensors),
            Self::Gguf(gguf) => Err(Error::input("a GGUF file can be scanned, but not patched")
                .at(gguf.path().display())
                .hint("patch the safetensors checkpoint that it was converted from, and convert that again")),
        }
    }

    pub fn is_adapter(&self) -> bool {
        self.tensors().is_ok_and(|tensors| tensors.checkpoint.layout().is_adapter())
    }

    /// As `apply` would leave it.
    pub(super) fn patched(&self, changes: &[Change]) -> Result<Self> {
        Ok(Self::Checkpoint(Arc::new(Tensors::of(self.tensors()?.checkpoint.clone(), changes)?)))
    }

    /// The path to show in errors.
    pub(super) fn place(&self) -> &Path {
        match self {
            Self::Checkpoint(tensors) => tensors.whole.folder(),
            Self::Gguf(gguf) => gguf.path(),
        }
    }

    /// Where the model's settings come from, as worded in errors.
    pub(super) fn settings(&self) -> &'static str {
        match self {
            Self::Checkpoint(_) => "config.json",
            Self::Gguf(_) => "its metadata",
        }
    }

    pub(super) fn names(&self) -> Vec<&str> {
        match self {
            Self::Checkpoint(tensors) => tensors.names().into_iter().collect(),
            Self::Gguf(gguf) => gguf.names().collect(),
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        match self {
            Self::Checkpoint(tensors) => tensors.has(name),
            Self::Gguf(gguf) => gguf.tensor(name).is_some(),
        }
    }

    pub(super) fn tensor(&self, name: &str) -> Result<StoredTensor> {
        let found = match self {
            _ if !self.has(name) => Err(Error::input(format!("tensor {name} is missing"))),
            Self::Checkpoint(tensors) => tensors.get(name).map(StoredTensor::Checkpoint),
            Self::Gguf(gguf) => Ok(StoredTensor::Gguf(gguf.clone(), name.into())),
        };
        found.map_err(|error| error.at(self.place().display()))
    }
}

impl StoredTensor {
    pub fn name(&self) -> &str {
        match self {
            Self::Checkpoint(fold) => &fold.tensor,
            Self::Gguf(_, name) => name,
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Checkpoint(fold) => fold.shape(),
            Self::Gguf(gguf, name) => gguf.tensor(name).map_or(&[], |tensor| &tensor.shape),
        }
    }

    /// The type that it is stored in, unless its values have to be computed.
    pub fn float(&self) -> Option<Float> {
        match self {
            Self::Checkpoint(fold) => fold.float(),
            Self::Gguf(gguf, name) => match gguf.tensor(name)?.format {
                Format::Float(float) => Some(float),
                Format::Blocks(_) => None,
            },
        }
    }

    /// Fills `values` with rows of this many `columns`, from the `first` on.
    pub fn read(&self, first: usize, columns: usize, values: &mut [f32]) -> Result<()> {
        match self {
            Self::Checkpoint(fold) => fold.read(first * columns, values),
            Self::Gguf(gguf, name) => gguf.tensor(name).into_iter().try_for_each(|tensor| {
                let mut rows = (first..).zip(values.chunks_mut(columns));
                rows.try_for_each(|(row, values)| tensor.format.decode_row(gguf.bytes(tensor), row, values))
            }),
        }
    }

    /// Takes its pages out of this process's memory. It can still be read.
    pub fn release(&self) {
        match self {
            Self::Checkpoint(fold) => fold.release(),
            Self::Gguf(gguf, name) => gguf.tensor(name).into_iter().for_each(|tensor| gguf.release(tensor)),
        }
    }
}
