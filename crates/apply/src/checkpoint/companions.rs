//! Where a model's configs, tokenizer and chat template are. Those that an adapter was saved with replace its base's.

use std::path::{Path, PathBuf};

use ldede_core::Result;
use ldede_core::files::{self, name_of};

use super::loading::read_json;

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

pub struct Companions {
    whole: PathBuf,
    adapter: PathBuf,
    /// The files that the adapter has.
    pub adopted: Vec<String>,
    /// The base's files and folders that would contradict those, and so no longer count.
    pub overridden: Vec<&'static str>,
}

impl Companions {
    pub fn of(folder: &Path) -> Self {
        Self { whole: folder.into(), adapter: folder.into(), adopted: Vec::new(), overridden: Vec::new() }
    }

    pub fn with_adapter(self, adapter: &Path) -> Result<Self> {
        let mut overridden = Vec::new();
        if adapter.join(TOKENIZER_CONFIG).is_file() {
            overridden.extend(TOKEN_LISTS);
            // transformers prefers a template in a file to the one in this config.
            if !read_json(&adapter.join(TOKENIZER_CONFIG))?["chat_template"].is_null() {
                overridden.extend([TEMPLATE, NAMED_TEMPLATES]);
            }
        }
        overridden.extend(adapter.join(TEMPLATE).is_file().then_some(NAMED_TEMPLATES));
        let named = files::list(&adapter.join(NAMED_TEMPLATES));
        let named = named.iter().map(|path| format!("{NAMED_TEMPLATES}/{}", name_of(path)));
        let mut adopted: Vec<String> =
            TOKENIZER_FILES.into_iter().chain(TOKEN_LISTS).map(String::from).collect();
        adopted.extend(named.filter(|name| name.ends_with(".jinja")));
        adopted.retain(|name| adapter.join(name).is_file());
        Ok(Self { adapter: adapter.into(), adopted, overridden, ..self })
    }

    /// The base's own, if the adapter replaces any.
    pub fn without_adapter(&self) -> Option<Self> {
        (!self.adopted.is_empty()).then(|| Self::of(&self.whole))
    }

    /// The file that counts under this name. It need not exist.
    pub fn path(&self, name: &str) -> PathBuf {
        let is_the_adapters = self.adopted.iter().any(|own| own == name)
            || self.overridden.iter().any(|own| Path::new(name).starts_with(own));
        if is_the_adapters { &self.adapter } else { &self.whole }.join(name)
    }
}
