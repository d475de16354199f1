//! The config, tokenizer and chat template of a merged model.

use std::fs;
use std::path::Path;

use ldede_core::files::{self, Access, MIB};
use ldede_core::{Error, Progress, Result};
use serde_json::Value;

use crate::checkpoint::{CONFIG_FILE, Companions, read_json};
use crate::patch::Folds;

/// Makes the config in `merged` describe the new weights.
pub(super) fn update_config(merged: &Path, folds: &Folds) -> Result<()> {
    let path = merged.join(CONFIG_FILE);
    if path.exists() && folds.changes_the_config() {
        amend_json(&path, |config| folds.amend(config))
    } else {
        Ok(())
    }
}

/// Replaces the tokenizer and chat template in `merged` with those that the adapter was saved with, if any.
pub(super) fn adopt_tokenizer(merged: &Path, adapter: &Path, progress: &dyn Progress) -> Result<()> {
    let Companions { adopted, overridden, .. } = Companions::of(merged).with_adapter(adapter)?;
    for path in overridden.iter().map(|name| merged.join(name)).filter(|path| path.exists()) {
        let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        removed.map_err(|cause| Error::io("remove", &path, cause))?;
    }
    for name in &adopted {
        let bytes = files::read(&adapter.join(name), "a tokenizer's file", 256 * MIB)?;
        let path = merged.join(name);
        fs::create_dir_all(files::folder_of(&path)).map_err(|cause| Error::io("write", &path, cause))?;
        files::write_output(&path, &bytes, Access::Everyone, true)?;
    }
    if !adopted.is_empty() {
        progress.note(&format!("taken from the adapter's folder: {}", adopted.join(", ")));
    }
    Ok(())
}

/// Changes the object in a JSON file.
pub(super) fn amend_json(path: &Path, change: impl FnOnce(&mut Value)) -> Result<()> {
    let mut json = read_json(path)?;
    if !json.is_object() {
        return Err(Error::input("it is not a JSON object").at(path.display()));
    }
    change(&mut json);
    files::write_output(path, format!("{json:#}\n").as_bytes(), Access::Everyone, true)
}
