//! Where a named model is: at a path, or on the hub. An adapter also needs its base.

use std::path::{Path, PathBuf};

use ldede_apply::checkpoint::{Checkpoint, HubId};
use ldede_apply::patch::Adapter;
#[cfg(feature = "hub")]
use ldede_hub::is_cached;

use crate::{Error, Progress, Result};

/// Where the model is on this machine, once it has been downloaded.
pub(crate) fn fetched(model: &str, progress: &dyn Progress) -> Result<PathBuf> {
    hub_id(model).map_or_else(|| Ok(model.into()), |id| download(&id, progress))
}

/// Puts an adapter on its base, which [`base_of`] chooses. Any other checkpoint stays as it is.
pub(crate) fn with_base(
    checkpoint: Checkpoint,
    named: Option<&str>,
    progress: &dyn Progress,
) -> Result<Checkpoint> {
    if !checkpoint.layout().is_adapter() {
        return Ok(checkpoint);
    }
    let base = base_of(checkpoint.folder(), named)?;
    if named.is_some_and(|named| named != base && named != "none") {
        progress.note(&format!("the adapter runs on {base}, which its config names"));
    }
    let opened = fetched(&base, progress).and_then(|path| Checkpoint::open(&path));
    checkpoint.on(opened.map_err(|error| error.at("the adapter's base").hint(NAME_THE_BASE))?)
}

/// The base that the adapter's config names, which is what a loader would put it on. One that the user `named` stands in
/// for it only if it is not on this machine: the user may mean a public model that the adapter's base was made from.
pub(crate) fn base_of(adapter: &Path, named: Option<&str>) -> Result<String> {
    let named = named.filter(|&name| name != "none");
    let is_usable = |own: &String| {
        Path::new(own).exists()
            || named
                .is_none_or(|named| hub_id(own).is_some_and(|id| hub_id(named).is_some() || is_cached(&id)))
    };
    let base = Adapter::base_named_in(adapter)?.filter(is_usable).or(named.map(str::to_owned));
    base.ok_or_else(|| {
        Error::input("the adapter does not name its base").at(adapter.display()).hint(NAME_THE_BASE)
    })
}

#[cfg(not(feature = "hub"))]
fn is_cached(_: &HubId) -> bool {
    false
}

const NAME_THE_BASE: &str = "name the base with --base";

/// What looks like a mistyped path is not sent to the hub.
pub(crate) fn hub_id(model: &str) -> Option<HubId<'_>> {
    let names_a_file =
        |id: &HubId| [".safetensors", ".json", ".gguf"].iter().any(|suffix| id.name.ends_with(suffix));
    HubId::parse(model).filter(|id| !Path::new(id.owner).exists() && !names_a_file(id))
}

#[cfg(feature = "hub")]
fn download(id: &HubId, progress: &dyn Progress) -> Result<PathBuf> {
    ldede_hub::fetch(id, progress)
}

#[cfg(not(feature = "hub"))]
fn download(id: &HubId, _progress: &dyn Progress) -> Result<PathBuf> {
    let id = id.repository();
    Err(Error::input(format!("{id}: no such file or folder, and this build cannot fetch from the hub"))
        .hint("name a local folder, or build with the `hub` feature"))
}
