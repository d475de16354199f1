//! The MODEL argument: a path, or a hub id.

use std::path::{Path, PathBuf};

use crate::checkpoint::Checkpoint;
use crate::cli::Console;
use crate::{Error, Result};

/// Opens MODEL for reading, and downloads it first if it is a hub id.
pub(in crate::cli) fn open_model(model: &str, console: &Console) -> Result<Checkpoint> {
    Checkpoint::open(&fetched(model, console)?)
}

/// Where MODEL is on this machine, once it has been downloaded.
pub(super) fn fetched(model: &str, console: &Console) -> Result<PathBuf> {
    match hub_id(model) {
        Some((id, revision)) => download(id, revision, console),
        None => Ok(model.into()),
    }
}

/// MODEL for a command that changes it, which a hub id never is.
pub(super) fn local(model: &str) -> Result<&Path> {
    if hub_id(model).is_some() {
        let message = format!("{model} is not a local path, and a model from the hub is not edited in place");
        return Err(
            Error::checkpoint(message).hint("patch a copy: `ldede-patch apply MODEL PATCH --out DIR`")
        );
    }
    Ok(Path::new(model))
}

/// Splits `org/name[@revision]`. What looks like a mistyped path is not sent to the hub.
fn hub_id(model: &str) -> Option<(&str, Option<&str>)> {
    let (id, revision) = model.split_once('@').map_or((model, None), |(id, revision)| (id, Some(revision)));
    let (owner, name) = id.split_once('/')?;
    let word = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let path = Path::new(owner).exists() || name.ends_with(".safetensors") || name.ends_with(".json");
    let valid = word(owner) && word(name) && revision.is_none_or(|revision| revision.split('/').all(word));
    (valid && !path).then_some((id, revision))
}

#[cfg(feature = "hub")]
fn download(id: &str, revision: Option<&str>, console: &Console) -> Result<PathBuf> {
    let offline = std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| matches!(value.to_ascii_lowercase().as_str(), "1" | "on" | "yes" | "true"));
    crate::checkpoint::hub::fetch(id, revision, offline, console)
}

#[cfg(not(feature = "hub"))]
fn download(id: &str, _revision: Option<&str>, _console: &Console) -> Result<PathBuf> {
    Err(Error::input(format!("{id}: no such file or folder, and this build cannot fetch from the hub"))
        .hint("name a local folder, or build with the `hub` feature"))
}
