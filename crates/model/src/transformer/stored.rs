//! The file that a model's tensors are read from.

use std::path::Path;
use std::sync::Arc;

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::patch::Float;
use ldede_core::{Error, Result};

use crate::gguf::{Format, Gguf};

#[derive(Clone)]
pub enum Stored {
    Checkpoint(Arc<Checkpoint>),
    Gguf(Arc<Gguf>),
}

impl Stored {
    /// For work that writes or reads a patch, which only a checkpoint can have.
    pub fn checkpoint(&self) -> Result<&Arc<Checkpoint>> {
        match self {
            Self::Checkpoint(checkpoint) => Ok(checkpoint),
            Self::Gguf(gguf) => Err(Error::input("a GGUF file can be scanned, but not patched")
                .at(gguf.path().display())
                .hint("patch the safetensors checkpoint that it was converted from, and convert that again")),
        }
    }

    /// The path to show in errors.
    pub(super) fn place(&self) -> &Path {
        match self {
            Self::Checkpoint(checkpoint) => checkpoint.folder(),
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
            Self::Checkpoint(checkpoint) => checkpoint.names().collect(),
            Self::Gguf(gguf) => gguf.names().collect(),
        }
    }

    pub(super) fn shape(&self, name: &str) -> Option<&[usize]> {
        match self {
            Self::Checkpoint(checkpoint) => Some(&checkpoint.tensor(name)?.shape),
            Self::Gguf(gguf) => Some(&gguf.tensor(name)?.shape),
        }
    }

    /// How a tensor is stored, and its bytes.
    pub(super) fn tensor(&self, name: &str) -> Result<(Format, &[u8])> {
        let missing = || Error::input(format!("tensor {name} is missing")).at(self.place().display());
        match self {
            Self::Checkpoint(checkpoint) => {
                let float = Float::named(&checkpoint.tensor(name).ok_or_else(missing)?.dtype);
                let float = float.map_err(|error| error.at(format_args!("tensor {name}")))?;
                Ok((Format::Float(float), checkpoint.bytes(name)?))
            }
            Self::Gguf(gguf) => {
                gguf.tensor(name).map(|tensor| (tensor.format, gguf.bytes(tensor))).ok_or_else(missing)
            }
        }
    }

    /// Takes the tensor's pages out of this process's memory. It can still be read.
    pub(super) fn release(&self, name: &str) {
        match self {
            Self::Checkpoint(checkpoint) => checkpoint.release(name),
            Self::Gguf(gguf) => gguf.tensor(name).into_iter().for_each(|tensor| gguf.release(tensor)),
        }
    }
}
