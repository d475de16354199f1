//! The config, tokenizer and chat template of a merged model.

use std::fs;
use std::path::Path;

use ldede_core::files::{self, Access, MIB, name_of};
use ldede_core::{Error, Progress, Result};
use serde_json::Value;

use crate::checkpoint::{CONFIG_FILE, read_json};
use crate::patch::Folds;

const MAX_FILE: u64 = 256 * MIB;
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const TEMPLATE: &str = "chat_template.jinja";
const NAMED_TEMPLATES: &str = "additional_chat_templates";
/// These add to a tokenizer's config, so the base model's would override the adapter's.
const TOKEN_LISTS: [&str; 2] = ["special_tokens_map.json", "added_tokens.json"];
/// The other files that a tokenizer is saved in.
const TOKENIZER_FILES: [&str; 8] = [
    TOKENIZER_CONFIG,
    TEMPLATE,
    "chat_template.json",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
];

/// Makes the config in `merged` describe the new weights.
pub(super) fn update_config(merged: &Path, folds: &Folds) -> Result<()> {
    let path = merged.join(CONFIG_FILE);
    if !path.exists() || (folds.vocabulary.is_none() && !folds.unties) {
        return Ok(());
    }
    amend_json(&path, |config| {
        if folds.unties {
            config["tie_word_embeddings"] = false.into();
        }
        // A multimodal model describes its language model apart.
        let text = if config["text_config"].is_object() { &mut config["text_config"] } else { config };
        if folds.unties {
            text["tie_word_embeddings"] = false.into();
        }
        if let Some(size) = folds.vocabulary {
            text["vocab_size"] = size.into();
        }
    })
}

/// Replaces the tokenizer and chat template in `merged` with those that the adapter was saved with, if any.
pub(super) fn adopt_tokenizer(merged: &Path, adapter: &Path, progress: &dyn Progress) -> Result<()> {
    let mut overridden = Vec::new();
    if adapter.join(TOKENIZER_CONFIG).is_file() {
        overridden.extend(TOKEN_LISTS);
        let config = read_json(&adapter.join(TOKENIZER_CONFIG))?;
        // transformers prefers a template in a file to the one in this config.
        if !config["chat_template"].is_null() {
            overridden.extend([TEMPLATE, NAMED_TEMPLATES]);
        }
    }
    if adapter.join(TEMPLATE).is_file() {
        overridden.push(NAMED_TEMPLATES);
    }
    for path in overridden.iter().map(|name| merged.join(name)).filter(|path| path.exists()) {
        let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        removed.map_err(|cause| Error::io("remove", &path, cause))?;
    }

    let named = files::list(&adapter.join(NAMED_TEMPLATES));
    let named = named.iter().map(|path| format!("{NAMED_TEMPLATES}/{}", name_of(path)));
    let mut names: Vec<String> = TOKENIZER_FILES.into_iter().chain(TOKEN_LISTS).map(String::from).collect();
    names.extend(named.filter(|name| name.ends_with(".jinja")));
    names.retain(|name| adapter.join(name).is_file());
    for name in &names {
        let bytes = files::read(&adapter.join(name), "a tokenizer's file", MAX_FILE)?;
        let path = merged.join(name);
        fs::create_dir_all(files::folder_of(&path)).map_err(|cause| Error::io("write", &path, cause))?;
        files::write_output(&path, &bytes, Access::Everyone, true)?;
    }
    if !names.is_empty() {
        progress.note(&format!("taken from the adapter's folder: {}", names.join(", ")));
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
