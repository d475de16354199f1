//! A PEFT LoRA adapter, read as changes to its base model.

mod config;
mod experts;
mod fold;
mod matching;
mod names;

use std::path::Path;
use std::sync::Arc;

use config::Config;
pub use fold::Fold;
use ldede_core::files::{self, MIB};
use ldede_core::{Digest, Error, Result};
pub use matching::Folds;
use matching::Matching;

use super::change::Change;
use crate::checkpoint::layout::no_adapter_weights;
use crate::checkpoint::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, Checkpoint, digest_of_file};

#[derive(Debug)]
pub struct Adapter {
    config: Config,
    pub file: Arc<Checkpoint>,
}

impl Adapter {
    /// `path` is the adapter's folder, or one of its two files.
    pub fn read(path: &Path) -> Result<Self> {
        let is_folder = path.metadata().map_err(|cause| Error::reading(path, cause))?.is_dir();
        let folder = if is_folder { path } else { files::folder_of(path) };
        let named = path.extension().is_some_and(|extension| extension == "safetensors") && !is_folder;
        let weights = if named { path.into() } else { folder.join(ADAPTER_WEIGHTS) };
        if !weights.exists() && folder.join(ADAPTER_CONFIG).exists() {
            return Err(no_adapter_weights().at(folder.display()));
        }
        Ok(Self { config: Self::config_in(folder)?, file: Arc::new(Checkpoint::open(&weights)?) })
    }

    pub fn of(file: Arc<Checkpoint>) -> Result<Self> {
        Ok(Self { config: Self::config_in(file.folder())?, file })
    }

    fn config_in(folder: &Path) -> Result<Config> {
        let path = folder.join(ADAPTER_CONFIG);
        let text = files::read_text(&path, "an adapter's config", 16 * MIB)?;
        Config::parse(&text).map_err(|error| error.at(path.display()))
    }

    /// The path or the hub id of the model that the adapter in `folder` says it was trained on.
    pub fn base_named_in(folder: &Path) -> Result<Option<String>> {
        let Config { base_model_name_or_path: name, revision, .. } = Self::config_in(folder)?;
        Ok(name.filter(|name| !name.is_empty()).map(|name| match revision {
            Some(revision) if !Path::new(&name).exists() => format!("{name}@{revision}"),
            _ => name,
        }))
    }

    pub fn rank(&self) -> usize {
        self.config.r as usize
    }

    pub fn weights(&self) -> &Path {
        self.file.shards()[0].mapped.path()
    }

    pub fn digest(&self) -> Result<Digest> {
        digest_of_file(self.weights())
    }

    /// What it changes in `base`, once it has these `changes` itself. Anything in its file that cannot be folded in is
    /// refused by name.
    pub fn folds(&self, base: &Arc<Checkpoint>, changes: &[Change]) -> Result<Folds> {
        let matching = Matching::new(&self.config, (&self.file, changes), base);
        matching.and_then(|matching| matching.folds()).map_err(|error| error.at(self.weights().display()))
    }
}
