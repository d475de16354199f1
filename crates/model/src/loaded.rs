//! A model with its tokenizer.

use std::path::Path;
use std::sync::Arc;

use ldede_apply::checkpoint::{Checkpoint, Companions};
use ldede_core::Result;

use crate::gguf::Gguf;
use crate::hardware::Machine;
use crate::text::{Limits, Tokenizer};
use crate::transformer::{Model, Stored};

pub struct Loaded {
    pub model: Model,
    pub tokenizer: Tokenizer,
}

impl Loaded {
    /// From a safetensors file, index or folder that holds a whole model.
    pub fn open(path: &Path, machine: &Machine) -> Result<Self> {
        Self::of_checkpoint(Checkpoint::open(path)?, machine)
    }

    pub fn of_checkpoint(checkpoint: Checkpoint, machine: &Machine) -> Result<Self> {
        let mut companions =
            Companions::of(checkpoint.base()?.map_or(checkpoint.folder(), |base| base.folder()));
        if checkpoint.layout().is_adapter() {
            companions = companions.with_adapter(checkpoint.folder())?;
        }
        Self::of(&Stored::of(Arc::new(checkpoint))?, machine, |limits| Tokenizer::load(&companions, limits))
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
