//! The files, besides a checkpoint's own weights, that change what a loader would run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ldede_core::Result;
use ldede_core::files::{self, MIB, name_of};

use super::layout::{ADAPTER_CONFIG, INDEX_FILE, SINGLE_FILE};
use super::{Checkpoint, digest_of_file};

/// The only config and tokenizer files whose digests the first release recorded.
pub(crate) const FIRST_SETTINGS: [&str; 5] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
];

/// The other configs, vocabularies, templates and code that loaders read. A `*` stands for any text.
pub(crate) const FURTHER_SETTINGS: [&str; 21] = [
    "added_tokens.json",
    "additional_chat_templates/*.jinja",
    "chat_template.json",
    "configuration_*.py",
    "custom_generate/*.py",
    "hf_quant_config.json",
    "merges.txt",
    "modeling_*.py",
    "params.json",
    "preprocessor_config.json",
    "processor_config.json",
    "quantize_config.json",
    "special_tokens_map.json",
    "tekken.json",
    "tokenization_*.py",
    "tokenizer.*.json",
    "tokenizer.model.v*",
    "vocab.json",
    "vocab.txt",
    "*.model",
    "*.tiktoken",
];

/// Before the names under which an adapter's base is recorded.
const BASE: &str = "base/";

/// transformers loads an adapter that lies beside the weights.
const ADAPTER: [&str; 3] = ["adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"];

impl Checkpoint {
    /// `sha256:…` of each setting and each overriding file, by its path from the model's folder. An adapter also has
    /// its base's, under `base/`, with the digest of that checkpoint as `base/weights`.
    pub fn file_digests(&self) -> Result<BTreeMap<String, String>> {
        self.digests_of(self.settings().into_iter().chain(self.overriding_files()))
    }

    /// As [`Self::file_digests`], without the files that override this checkpoint.
    pub fn setting_digests(&self) -> Result<BTreeMap<String, String>> {
        self.digests_of(self.settings().into_iter())
    }

    fn digests_of(&self, names: impl Iterator<Item = String>) -> Result<BTreeMap<String, String>> {
        let digest = |name: String| {
            let digest = digest_of_file(&self.folder().join(&name))?;
            Ok((name, digest.to_string()))
        };
        let mut digests: BTreeMap<String, String> = names.map(digest).collect::<Result<_>>()?;
        if let Some(base) = self.base()? {
            let own =
                base.file_digests()?.into_iter().chain([("weights".into(), base.digest()?.to_string())]);
            digests.extend(own.map(|(name, digest)| (format!("{BASE}{name}"), digest)));
        }
        Ok(digests)
    }

    /// The configs, vocabularies, templates and code that are in the folder.
    pub fn settings(&self) -> BTreeSet<String> {
        let own = self.layout().is_adapter().then_some(ADAPTER_CONFIG);
        &settings_in(self.folder()) | &matching(self.folder(), own)
    }

    /// The adapter that a loader would add to these weights, and the weights that it would load in their place.
    pub fn overriding_files(&self) -> BTreeSet<String> {
        let layout = self.layout();
        let mut found = matching(self.folder(), self.overriding_patterns());
        found.retain(|name| *name != layout.entry && !layout.shards.iter().any(|own| own == Path::new(name)));
        found
    }

    /// The names that an overriding file would have.
    pub fn overriding_patterns(&self) -> Vec<String> {
        // Beside an adapter's own weights, PEFT passes over those in its older format.
        let mut patterns: Vec<String> =
            if self.layout().is_adapter() { Vec::new() } else { ADAPTER.map(String::from).into() };
        // transformers takes the file that the config names, or else the first of the two usual names.
        let usual = [SINGLE_FILE, INDEX_FILE].map(String::from);
        let order = named_in_config(self.folder()).into_iter().chain(usual);
        patterns.extend(order.take_while(|name| *name != self.layout().entry));
        // vLLM prefers Mistral's own format.
        if self.folder().join("params.json").is_file() && !self.layout().entry.starts_with("consolidated") {
            patterns.push("consolidated*.safetensors".into());
        }
        patterns
    }
}

/// As [`Checkpoint::settings`], for a folder that may have lost its weights.
pub(crate) fn settings_in(folder: &Path) -> BTreeSet<String> {
    matching(folder, FIRST_SETTINGS.iter().chain(&FURTHER_SETTINGS))
}

fn named_in_config(folder: &Path) -> Option<String> {
    let text = files::read_text(&folder.join("config.json"), "a config", 256 * MIB).ok()?;
    let config: serde_json::Value = serde_json::from_str(files::without_bom(&text)).ok()?;
    let name = config.get("transformers_weights")?.as_str()?;
    // A config cannot send the tool to read outside the model's folder.
    let inside = !name.starts_with('/') && !name.split('/').any(|part| part == "..");
    inside.then(|| name.trim_start_matches("./").to_owned())
}

/// The files under `folder` that any of the patterns names. As in a shell, `*` passes over hidden files.
fn matching(folder: &Path, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<String> {
    let mut listings = BTreeMap::<String, Vec<String>>::new();
    let mut found = BTreeSet::new();
    for pattern in patterns {
        let Some((start, end)) = pattern.as_ref().split_once('*') else {
            found.insert(pattern.as_ref().to_owned());
            continue;
        };
        let (below, start) = start.split_at(start.rfind('/').map_or(0, |slash| slash + 1));
        let list = || files::list(&folder.join(below)).iter().map(|path| name_of(path)).collect();
        let names = listings.entry(below.to_owned()).or_insert_with(list).iter();
        let fits = |name: &&String| {
            !name.starts_with('.') && name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
        };
        found.extend(names.filter(fits).map(|name| format!("{below}{name}")));
    }
    found.retain(|name| folder.join(name).is_file());
    found
}
