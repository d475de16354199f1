//! Analysis: finding what a model leaks, and planning the patch that stops it.

// Each module imports only from those listed after it.
mod compare;
mod plan;
mod scan;
#[cfg(feature = "hub")]
mod scan_server;
mod speed;

mod evidence;
mod identity;
mod training;

mod method;

mod eval;
mod lexicon;

mod attack;
mod resume;

mod model;
#[cfg(feature = "hub")]
mod server;

mod text;

mod adam;
mod config;
mod hardware;
mod lm;
mod random;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::gguf::{self, Gguf};
use crate::{Digest, Result, files};
use model::{Model, Stored};
use text::{Limits, Tokenizer};

pub(crate) use attack::HELD_APART;
pub(crate) use compare::Example;
pub use compare::{CompareOptions, Comparison, Edited};
pub use eval::weights::Base;
pub(crate) use hardware::Machine;
pub use hardware::{Device, Hardware};
pub use method::{Answer, Method, PlanOptions, Settings};
pub(crate) use method::{Editor, LdedeOptions, Locator, PaeCard, PaeOptions};
pub use model::Quantize;
pub(crate) use resume::Shard;
pub(crate) use scan::Said;
pub use scan::{Scan, ScanOptions, ScannedCard};
#[cfg(feature = "hub")]
pub use {scan_server::Server, server::ServerOptions};

/// A model loaded for analysis. Its files are only ever read.
pub struct Engine {
    /// What patches call the model.
    name: String,
    machine: Machine,
    model: Model,
    tokenizer: Tokenizer,
}

impl Engine {
    /// Loads a safetensors file, an index or a folder, with the config and tokenizer beside it. It also loads a GGUF
    /// file, which can only be scanned.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(path, Hardware::default())
    }

    /// As [`Self::open`], on a chosen device or within a chosen amount of memory.
    pub fn open_on(path: impl AsRef<Path>, hardware: Hardware) -> Result<Self> {
        match path.as_ref() {
            path if gguf::is_gguf(path) => Self::load_gguf(hardware.find()?, path, None),
            path => Self::load(hardware.find()?, Checkpoint::open(path)?, None),
        }
    }

    /// Without a `name`, the model is called after its folder.
    pub(crate) fn load(machine: Machine, checkpoint: Checkpoint, name: Option<&str>) -> Result<Self> {
        checkpoint.check_is_what_loads()?;
        let folder = checkpoint.folder().to_owned();
        let name = name.map_or_else(|| files::name_of(&files::resolved(&folder)), str::to_owned);
        Self::assemble(name, machine, &Stored::Checkpoint(Arc::new(checkpoint)), |limits| {
            Tokenizer::load(&folder, limits)
        })
    }

    pub(crate) fn load_gguf(machine: Machine, path: &Path, given: Option<&Path>) -> Result<Self> {
        let gguf = Arc::new(Gguf::open(path)?);
        let tokenizer = |limits| {
            Tokenizer::of_gguf(&gguf, given.map(|path| Tokenizer::named(path, limits)).transpose()?, limits)
        };
        Self::assemble(files::name_of(path), machine, &Stored::Gguf(gguf.clone()), tokenizer)
    }

    fn assemble(
        name: String,
        machine: Machine,
        stored: &Stored,
        tokenizer: impl FnOnce(Limits) -> Result<Tokenizer>,
    ) -> Result<Self> {
        let model = Model::load(stored, &machine)?;
        // The passes run on other threads, each of which has its own stream on a GPU.
        machine.device.synchronize()?;
        let shape = &model.architecture;
        let tokenizer =
            tokenizer(Limits { vocabulary: shape.vocabulary, window: shape.room(), masked: shape.masked })?;
        Ok(Self { name, machine, model: model.masked_with(tokenizer.masking), tokenizer })
    }

    /// It fails for a GGUF file.
    fn checkpoint(&self) -> Result<&Checkpoint> {
        Ok(self.model.stored.checkpoint()?)
    }

    /// The digests of the weights, and of the files beside them that a loader reads.
    fn digests(&self) -> Result<(Digest, BTreeMap<String, String>)> {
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
fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
