//! The result of a step, in a safetensors file. Its metadata has a label, a value in JSON, and a digest of it all.

use std::collections::HashMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use candle_core::safetensors::Load;
use candle_core::{Device, Tensor};
use ldede_apply::checkpoint::{Intent, Mapped};
use ldede_core::digest::Hasher;
use ldede_core::files::{self, Access};
use ldede_core::{Error, Result};
use safetensors::{SafeTensors, View};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// It holds no text from a card or from the model.
pub struct CachedStep<V = ()> {
    pub value: V,
    pub tensors: Vec<Tensor>,
}

/// Why a cached step cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    Damaged,
    Foreign,
}

impl<V> CachedStep<V> {
    pub fn of(value: V) -> Self {
        Self { value, tensors: Vec::new() }
    }
}

impl CachedStep {
    pub fn holding(tensors: Vec<Tensor>) -> Self {
        Self { value: (), tensors }
    }
}

impl<V: Serialize + DeserializeOwned> CachedStep<V> {
    /// Writes the step atomically, readable only by its owner, and creates the folder if needed. `label` identifies the
    /// job and the step.
    pub fn write(&self, path: &Path, label: &str) -> Result<()> {
        let value =
            serde_json::to_string(&self.value).map_err(|cause| Error::io("write", path, cause.into()))?;
        write(path, label, value, &self.tensors)
    }

    pub fn read(path: &Path, label: &str, device: &Device) -> Result<Self, Fault> {
        if !path.is_file() {
            return Err(Fault::Missing);
        }
        let (metadata, tensors) = read(path, device).ok_or(Fault::Damaged)?;
        if metadata["label"] != label {
            return Err(Fault::Foreign);
        }
        Ok(Self { value: serde_json::from_str(&metadata["value"]).map_err(|_| Fault::Damaged)?, tensors })
    }
}

fn digest(label: &str, value: &str, tensors: &[Tensor]) -> String {
    let mut hasher = Hasher::default();
    let shapes: Vec<&[usize]> = tensors.iter().map(Tensor::dims).collect();
    hasher.update(serde_json::json!([label, value, shapes]).to_string().as_bytes());
    tensors.iter().for_each(|tensor| hasher.update(&tensor.data()));
    hasher.finish().hex()
}

fn write(path: &Path, label: &str, value: String, tensors: &[Tensor]) -> Result<()> {
    let folder = files::folder_of(path);
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|cause| Error::io("create", folder, cause))?;
    let metadata =
        [("digest", digest(label, &value, tensors)), ("label", label.to_owned()), ("value", value)];
    let metadata = metadata.into_iter().map(|(name, text)| (name.to_owned(), text)).collect();
    let named = tensors.iter().enumerate().map(|(position, tensor)| (position.to_string(), tensor));
    let bytes = safetensors::serialize(named, Some(metadata));
    let bytes = bytes.map_err(|cause| Error::io("write", path, std::io::Error::other(cause)))?;
    files::write_output(path, &bytes, Access::Owner, true)
}

/// The metadata, which has every key, and the tensors. None if anything is amiss.
pub fn read(path: &Path, device: &Device) -> Option<(HashMap<String, String>, Vec<Tensor>)> {
    let file = Mapped::open(path, Intent::Read).ok()?;
    let metadata = SafeTensors::read_metadata(file.bytes()).ok()?.1.metadata().clone()?;
    let stored = SafeTensors::deserialize(file.bytes()).ok()?;
    let load = |position: usize| stored.tensor(&position.to_string()).ok()?.load(device).ok();
    let tensors: Vec<Tensor> = (0..stored.len()).map(load).collect::<Option<_>>()?;
    let is_whole =
        *metadata.get("digest")? == digest(metadata.get("label")?, metadata.get("value")?, &tensors);
    is_whole.then_some((metadata, tensors))
}
