//! Analysis: finding what a model leaks, and planning the patch that stops it.

// Each module imports only from those listed after it.
mod compare;
mod plan;
mod scan;
mod speed;

mod evidence;
mod identity;

mod method;

mod eval;
mod lexicon;

mod attack;
mod resume;

mod model;
mod text;

mod config;
mod hardware;
mod lm;
mod random;

use std::path::Path;
use std::sync::Arc;

use crate::checkpoint::Checkpoint;
use crate::files;
use crate::{Error, ErrorKind, Result};
use model::Model;
use text::{Limits, Tokenizer};

pub(crate) use compare::Example;
pub use compare::{CompareOptions, Comparison, Edited};
pub(crate) use hardware::Machine;
pub use hardware::{Device, Hardware};
pub use method::{Answer, Method, PlanOptions};
pub(crate) use method::{Editor, LdedeOptions, Locator, PaeCard, PaeOptions};
pub use model::Quantize;
pub(crate) use resume::Shard;
pub(crate) use scan::Said;
pub use scan::{Scan, ScanOptions, ScannedCard};

/// A model loaded for analysis. Its checkpoint is only ever read.
pub struct Engine {
    /// What patches call the model.
    name: String,
    machine: Machine,
    checkpoint: Arc<Checkpoint>,
    model: Model,
    tokenizer: Tokenizer,
}

impl Engine {
    /// Loads a safetensors file, an index or a folder, with the config and tokenizer beside it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_on(path, Hardware::default())
    }

    /// As [`Self::open`], on a chosen device or within a chosen amount of memory.
    pub fn open_on(path: impl AsRef<Path>, hardware: Hardware) -> Result<Self> {
        Self::load(hardware.find()?, Checkpoint::open(path.as_ref())?, None)
    }

    /// Without a `name`, the model is called after its folder.
    pub(crate) fn load(machine: Machine, checkpoint: Checkpoint, name: Option<&str>) -> Result<Self> {
        checkpoint.check_is_what_loads()?;
        let checkpoint = Arc::new(checkpoint);
        let model = Model::load(&checkpoint, &machine)?;
        // The passes run on other threads, each of which has its own stream on a GPU.
        machine.device.synchronize()?;
        let shape = &model.architecture;
        let limits = Limits { vocabulary: shape.vocabulary, window: shape.room(), masked: shape.masked };
        let tokenizer = Tokenizer::load(checkpoint.folder(), limits)?;
        let name = name.map_or_else(|| files::name_of(&files::resolved(checkpoint.folder())), str::to_owned);
        Ok(Self { name, machine, checkpoint, model: model.masked_with(tokenizer.masking), tokenizer })
    }

    /// Whether each product has to send its weights to the GPU again.
    pub(crate) fn outgrows_its_gpu(&self) -> bool {
        self.model.budget.is_mapped() && !self.machine.device.is_cpu()
    }
}

/// Runs `work` on the thread pool, so that its many small parallel steps need no hand-over.
fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}

impl From<candle_core::Error> for Error {
    fn from(cause: candle_core::Error) -> Self {
        Self::new(ErrorKind::Io, format!("a tensor operation failed: {cause}"))
    }
}
