//! The MODEL argument: a path, or a hub id.

use std::path::{Path, PathBuf};

use crate::checkpoint::{Checkpoint, HubId};
use crate::cli::console::Console;
use crate::{Error, Result};

/// Opens MODEL for reading, and downloads it first if it is a hub id.
pub(in crate::cli) fn open_model(model: &str, console: &Console) -> Result<Checkpoint> {
    Checkpoint::open(&fetched(model, console)?)
}

/// Where MODEL is on this machine, once it has been downloaded.
pub(super) fn fetched(model: &str, console: &Console) -> Result<PathBuf> {
    match hub_id(model) {
        Some(id) => download(&id, console),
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

/// What looks like a mistyped path is not sent to the hub.
fn hub_id(model: &str) -> Option<HubId<'_>> {
    let names_a_file = |id: &HubId| id.name.ends_with(".safetensors") || id.name.ends_with(".json");
    HubId::parse(model).filter(|id| !Path::new(id.owner).exists() && !names_a_file(id))
}

#[cfg(feature = "hub")]
fn download(id: &HubId, console: &Console) -> Result<PathBuf> {
    crate::checkpoint::hub::fetch(id, console)
}

#[cfg(not(feature = "hub"))]
fn download(id: &HubId, _console: &Console) -> Result<PathBuf> {
    let id = id.repository();
    Err(Error::input(format!("{id}: no such file or folder, and this build cannot fetch from the hub"))
        .hint("name a local folder, or build with the `hub` feature"))
}
