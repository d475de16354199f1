//! The MODEL argument: a path, or a hub id.

use std::path::{Path, PathBuf};

use ldede_apply::checkpoint::Checkpoint;

use crate::cli::console::Console;
use crate::models::{self, hub_id};
use crate::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct BaseArgs {
    /// Where an adapter's base is, if the one that it names is not on this machine
    #[arg(long, value_name = "MODEL")]
    base: Option<String>,
}

impl BaseArgs {
    pub fn named(&self) -> Option<&str> {
        self.base.as_deref()
    }
}

/// MODEL, which only a project lets the user leave out.
pub(in crate::cli) fn named(model: Option<&str>) -> Result<&str> {
    model.ok_or_else(|| {
        Error::input("MODEL is missing, and this folder has no ldede.yaml")
            .hint("name the model, go to the project's folder, or start one with `ldede-patch init`")
    })
}

/// Opens MODEL for reading, and downloads it first if it is a hub id.
pub(in crate::cli) fn open_model(model: &str, console: &Console) -> Result<Checkpoint> {
    Checkpoint::open(&fetched(model, console)?)
}

/// As [`open_model`], with an adapter on the `base` that is named, or else on its own.
pub(in crate::cli) fn open_with_base(
    model: &str,
    base: Option<&str>,
    console: &Console,
) -> Result<Checkpoint> {
    models::with_base(open_model(model, console)?, base, console)
}

/// Where MODEL is on this machine, once it has been downloaded.
pub(in crate::cli) fn fetched(model: &str, console: &Console) -> Result<PathBuf> {
    check_is_no_url(model)?;
    models::fetched(model, console)
}

/// MODEL for a command that changes it, which a hub id never is.
pub(super) fn local(model: &str) -> Result<&Path> {
    check_is_no_url(model)?;
    if hub_id(model).is_some() {
        let message = format!("{model} is not a local path, and a model from the hub is not edited in place");
        return Err(
            Error::checkpoint(message).hint("patch a copy: `ldede-patch apply MODEL PATCH --out DIR`")
        );
    }
    Ok(Path::new(model))
}

pub(in crate::cli) fn is_url(model: &str) -> bool {
    model.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphabetic()))
}

fn check_is_no_url(model: &str) -> Result<()> {
    if is_url(model) {
        return Err(Error::input("only `scan` takes the URL of a server")
            .hint("scan it with -o SCAN.json, and name the checkpoint here: `ldede-patch audit MODEL --retest SCAN.json`"));
    }
    Ok(())
}

/// Where the tokenizer and the template of MODEL are. Of a hub id, no weights are downloaded. An adapter that was
/// saved with none has those of its `base`.
#[cfg(feature = "cards")]
pub(in crate::cli) fn tokenizer_of(model: &str, base: Option<&str>, console: &Console) -> Result<PathBuf> {
    use ldede_apply::checkpoint::{Companions, Layout};
    let path = match hub_id(model) {
        #[cfg(feature = "hub")]
        Some(id) if !ldede_hub::is_cached(&id) => return ldede_hub::fetch_tokenizer(&id, console),
        _ => fetched(model, console)?,
    };
    let Some(Layout { folder, .. }) = Layout::find(&path).ok().filter(Layout::is_adapter) else {
        return Ok(path);
    };
    if !Companions::of(&folder).with_adapter(&folder)?.adopted.is_empty() {
        return Ok(folder);
    }
    let base = models::base_of(&folder, base)?;
    if Path::new(&base).exists() { Ok(base.into()) } else { tokenizer_of(&base, None, console) }
}
