//! A model with its tokenizer.

use std::path::Path;
use std::sync::Arc;

use ldede_apply::checkpoint::Checkpoint;
use ldede_core::Result;

use crate::gguf::{self, Gguf};
use crate::hardware::Machine;
use crate::text::{Limits, Tokenizer};
use crate::transformer::{Model, Stored};

pub struct Loaded {
    pub model: Model,
    pub tokenizer: Tokenizer,
}

impl Loaded {
    /// From a GGUF file, or a safetensors file, index or folder.
    pub fn open(path: &Path, machine: &Machine) -> Result<Self> {
        if gguf::is_gguf(path) {
            Self::of_gguf(path, None, machine)
        } else {
            Self::of_checkpoint(Checkpoint::open(path)?, machine)
        }
    }

    pub fn of_checkpoint(checkpoint: Checkpoint, machine: &Machine) -> Result<Self> {
        checkpoint.check_is_what_loads()?;
        let folder = checkpoint.folder().to_owned();
        Self::of(&Stored::Checkpoint(Arc::new(checkpoint)), machine, |limits| {
            Tokenizer::load(&folder, limits)
        })
    }

    /// `given` is the tokenizer that the model was trained with, if the user named one.
    pub fn of_gguf(path: &Path, given: Option<&Path>, machine: &Machine) -> Result<Self> {
        let gguf = Arc::new(Gguf::open(path)?);
        Self::of(&Stored::Gguf(gguf.clone()), machine, |limits| {
            Tokenizer::of_gguf(&gguf, given.map(|path| Tokenizer::named(path, limits)).transpose()?, limits)
        })
    }

    fn of(
        stored: &Stored,
        machine: &Machine,
        tokenizer: impl FnOnce(Limits) -> Result<Tokenizer>,
    ) -> Result<Self> {
        let model = Model::load(stored, machine)?;
        // The passes run on other threads, each of which has its own stream on a GPU.
        machine.device.synchronize()?;
        let shape = &model.architecture;
        let tokenizer =
            tokenizer(Limits { vocabulary: shape.vocabulary, window: shape.room(), masked: shape.masked })?;
        Ok(Self { model: model.masked_with(tokenizer.masking), tokenizer })
    }
}
