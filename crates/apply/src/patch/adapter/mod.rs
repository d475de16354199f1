//! A PEFT LoRA adapter, read as changes to its base model.

mod config;
mod experts;
mod fold;
mod matching;
mod names;

use std::path::Path;

use config::Config;
pub use fold::Fold;
use ldede_core::files::{self, MIB};
use ldede_core::{Digest, Error, Result};
pub use matching::Folds;
use matching::Matching;

use crate::checkpoint::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, Checkpoint, Header, Intent, Mapped};

#[derive(Debug)]
pub struct Adapter {
    config: Config,
    mapped: Mapped,
    header: Header,
}

impl Adapter {
    /// `path` is the adapter's folder, or one of its two files.
    pub fn read(path: &Path) -> Result<Self> {
        let is_folder = path.metadata().map_err(|cause| Error::reading(path, cause))?.is_dir();
        let folder = if is_folder { path } else { files::folder_of(path) };
        let named = path.extension().is_some_and(|extension| extension == "safetensors") && !is_folder;
        let config = folder.join(ADAPTER_CONFIG);
        let weights = if named { path.into() } else { folder.join(ADAPTER_WEIGHTS) };
        if !weights.exists() && folder.join("adapter_model.bin").exists() {
            return Err(Error::input(
                "its weights are only in adapter_model.bin, and only safetensors can be read",
            )
            .at(folder.display())
            .hint("load it in PEFT and call save_pretrained() to convert it"));
        }
        let text = files::read_text(&config, "an adapter's config", 16 * MIB)?;
        let config = Config::parse(&text).map_err(|error| error.at(config.display()))?;
        let mapped = Mapped::open(&weights, Intent::Read)?;
        let header = Header::parse(mapped.bytes()).map_err(|error| error.at(weights.display()))?;
        Ok(Self { config, mapped, header })
    }

    pub fn weights(&self) -> &Path {
        self.mapped.path()
    }

    pub fn digest(&self) -> Result<Digest> {
        self.mapped.digest(0..self.mapped.bytes().len())
    }

    /// What it changes in `base`. Anything in its file that cannot be folded in is refused by name.
    pub fn folds<'a>(&'a self, base: &'a Checkpoint) -> Result<Folds<'a>> {
        let matching = Matching::new(&self.config, &self.mapped, &self.header, base);
        matching.and_then(|matching| matching.folds()).map_err(|error| error.at(self.weights().display()))
    }
}
