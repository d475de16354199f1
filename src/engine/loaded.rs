//! A model that is loaded for analysis.

use std::collections::BTreeMap;
use std::path::Path;

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::patch::Adapter;
use ldede_core::{Digest, Result, Silent, files};
use ldede_model::Loaded;
use ldede_model::gguf::is_gguf;
use ldede_model::hardware::Hardware;
use ldede_model::text::Tokenizer;
use ldede_model::transformer::{Model, Stored};

use crate::models::with_base;

/// A model loaded for analysis. Its files are only ever read.
pub struct Engine {
    /// What patches call the model.
    pub(super) name: String,
    pub(super) model: Model,
    pub(super) tokenizer: Tokenizer,
}

impl Engine {
    /// Loads a safetensors file, an index or a folder, with the config and tokenizer beside it, or a PEFT adapter on the
    /// base that it names. It also loads a GGUF file, which can only be scanned.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(path, Hardware::default())
    }

    /// As [`Self::open`], on a chosen device or within a chosen amount of memory.
    pub fn open_on(path: impl AsRef<Path>, hardware: Hardware) -> Result<Self> {
        Self::open_with_base(path, None, hardware)
    }

    /// As [`Self::open_on`]. `base` is the path or the hub id of an adapter's base, if the one that it names is not on
    /// this machine.
    pub fn open_with_base(path: impl AsRef<Path>, base: Option<&str>, hardware: Hardware) -> Result<Self> {
        let (path, machine) = (path.as_ref(), hardware.find()?);
        let loaded = match is_gguf(path) {
            true => Loaded::of_gguf(path, None, &machine)?,
            false => Loaded::of_checkpoint(with_base(Checkpoint::open(path)?, base, &Silent)?, &machine)?,
        };
        Ok(Self::new(loaded, None))
    }

    /// Without a `name`, the model is called after its folder, or after its GGUF file.
    pub(crate) fn new(Loaded { model, tokenizer }: Loaded, name: Option<&str>) -> Self {
        let own = || match &model.stored {
            Stored::Checkpoint(tensors) => files::name_of(&files::resolved(tensors.checkpoint.folder())),
            Stored::Gguf(gguf) => files::name_of(gguf.path()),
        };
        Self { name: name.map_or_else(own, str::to_owned), model, tokenizer }
    }

    /// The model's safetensors checkpoint. Fails for a GGUF file.
    pub(super) fn checkpoint(&self) -> Result<&Checkpoint> {
        Ok(&self.model.stored.tensors()?.checkpoint)
    }

    /// The rank in the model's config, if it is an adapter.
    pub(crate) fn adapter_rank(&self) -> Option<usize> {
        let tensors = self.model.stored.tensors().ok().filter(|_| self.model.stored.is_adapter())?;
        Adapter::of(tensors.checkpoint.clone()).ok().map(|adapter| adapter.rank())
    }

    /// The digests of the weights, and of the files beside them that a loader reads.
    pub(super) fn digests(&self) -> Result<(Digest, BTreeMap<String, String>)> {
        match &self.model.stored {
            Stored::Checkpoint(tensors) => {
                Ok((tensors.checkpoint.digest()?, tensors.checkpoint.file_digests()?))
            }
            Stored::Gguf(gguf) => Ok((gguf.digest()?, BTreeMap::new())),
        }
    }

    /// Why the model will run far more slowly than the user may expect, if it will.
    pub(crate) fn slowness(&self) -> Option<String> {
        if self.model.budget.is_mapped() && !self.model.device().is_cpu() {
            return Some(
                "the weights do not fit the GPU, so they are sent to it for each product, which is slow"
                    .into(),
            );
        }
        self.model.machine.passed_over.as_ref().map(|cause| format!("running on the CPU: {cause}"))
    }
}

/// Runs `work` on the thread pool, so that its many small parallel steps need no hand-over.
pub(super) fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
