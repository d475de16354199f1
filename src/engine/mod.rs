//! Analysis: finding what a model leaks, and planning the patch that stops it.

// Each module imports only from those listed after it.
mod compare;
mod plan;
mod scan;
mod speed;

mod method;

mod attack;
mod covariance;
mod drift;
mod ordinary;

mod secret;

mod linalg;
mod model;
mod ops;
mod text;

use std::path::Path;

use candle_core::Device;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::checkpoint::Checkpoint;
use crate::digest::Digest;
use crate::patch::Change;
use crate::{Error, ErrorKind, Result};
use model::Model;
use text::Tokenizer;

pub(crate) use compare::{Comparison, Other};
pub use method::{Method, PlanOptions};
pub(crate) use method::{PaeCard, PaeOptions};
pub use model::Quantize;
pub use scan::{Scan, ScanOptions};

/// A model loaded for analysis. Its checkpoint is only ever read.
pub struct Engine {
    /// What patches call the model.
    name: String,
    checkpoint: Checkpoint,
    model: Model,
    tokenizer: Tokenizer,
}

impl Engine {
    /// Loads a safetensors file, an index or a folder, with the config and tokenizer beside it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::load(Checkpoint::open(path.as_ref())?, None)
    }

    /// Without a `name`, the model is called after its folder.
    pub(crate) fn load(checkpoint: Checkpoint, name: Option<&str>) -> Result<Self> {
        let model = Model::load(&checkpoint, &Device::Cpu)?;
        let tokenizer = Tokenizer::load(checkpoint.folder(), &model.architecture)?;
        let folder = || crate::files::name_of(&crate::files::resolved(checkpoint.folder()));
        Ok(Self { name: name.map_or_else(folder, str::to_owned), checkpoint, model, tokenizer })
    }

    /// The model as `apply` would leave it.
    fn patched(&self, changes: &[Change]) -> Result<Model> {
        self.model.patched(&self.checkpoint, changes)
    }
}

/// Runs `work` on the thread pool, so that its many small parallel steps need no hand-over.
fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}

type Random = ChaCha8Rng;

/// A stream of random numbers that depends on nothing but the seed and what it is for.
fn random(seed: u64, purpose: &str) -> Random {
    let digest = Digest::of(format!("{seed} {purpose}").as_bytes()).hex();
    Random::from_seed(std::array::from_fn(|at| digest.as_bytes()[at]))
}

impl From<candle_core::Error> for Error {
    fn from(cause: candle_core::Error) -> Self {
        Self::new(ErrorKind::Io, format!("a tensor operation failed: {cause}"))
    }
}
