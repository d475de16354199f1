//! A model that is loaded for analysis.

use std::collections::BTreeMap;
use std::path::Path;

use ldede_apply::checkpoint::Checkpoint;
use ldede_core::{Digest, Result, files};
use ldede_model::Loaded;
use ldede_model::hardware::{Hardware, Machine};
use ldede_model::text::Tokenizer;
use ldede_model::transformer::{Model, Stored};

/// A model loaded for analysis. Its files are only ever read.
pub struct Engine {
    /// What patches call the model.
    pub(super) name: String,
    pub(super) machine: Machine,
    pub(super) model: Model,
    pub(super) tokenizer: Tokenizer,
}

impl Engine {
    /// Loads a safetensors file, an index or a folder, with the config and tokenizer beside it. It also loads a GGUF
    /// file, which can only be scanned.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(path, Hardware::default())
    }

    /// As [`Self::open`], on a chosen device or within a chosen amount of memory.
    pub fn open_on(path: impl AsRef<Path>, hardware: Hardware) -> Result<Self> {
        let machine = hardware.find()?;
        Ok(Self::new(Loaded::open(path.as_ref(), &machine)?, machine, None))
    }

    /// Without a `name`, the model is called after its folder, or after its GGUF file.
    pub(crate) fn new(Loaded { model, tokenizer }: Loaded, machine: Machine, name: Option<&str>) -> Self {
        let own = || match &model.stored {
            Stored::Checkpoint(checkpoint) => files::name_of(&files::resolved(checkpoint.folder())),
            Stored::Gguf(gguf) => files::name_of(gguf.path()),
        };
        Self { name: name.map_or_else(own, str::to_owned), machine, model, tokenizer }
    }

    /// The model's safetensors checkpoint. Fails for a GGUF file.
    pub(super) fn checkpoint(&self) -> Result<&Checkpoint> {
        Ok(self.model.stored.checkpoint()?)
    }

    /// The digests of the weights, and of the files beside them that a loader reads.
    pub(super) fn digests(&self) -> Result<(Digest, BTreeMap<String, String>)> {
        match &self.model.stored {
            Stored::Checkpoint(checkpoint) => Ok((checkpoint.digest()?, checkpoint.file_digests()?)),
            Stored::Gguf(gguf) => Ok((gguf.digest()?, BTreeMap::new())),
        }
    }

    /// Why the model will run far more slowly than the user may expect, if it will.
    pub(crate) fn slowness(&self) -> Option<String> {
        if self.model.budget.is_mapped() && !self.machine.device.is_cpu() {
            return Some(
                "the weights do not fit the GPU, so they are sent to it for each product, which is slow"
                    .into(),
            );
        }
        self.machine.passed_over.as_ref().map(|cause| format!("running on the CPU: {cause}"))
    }
}

/// Runs `work` on the thread pool, so that its many small parallel steps need no hand-over.
pub(super) fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
