//! Whether transformers, given a checkpoint's folder, would run these weights and nothing else.

use std::path::{Component, Path};

use ldede_core::files::{self, MIB};
use ldede_core::{Error, Result};
use serde_json::Value;

use super::Checkpoint;
use super::layout::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG_FILE, INDEX_FILE, SINGLE_FILE};

/// What torch.compile, FSDP and activation checkpointing add to the names of the module that they wrap.
pub(crate) const WRAPPERS: [&str; 4] =
    ["_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"];
/// What PEFT and DistributedDataParallel put before every name.
const PREFIXES: [&str; 2] = ["base_model.model.", "module."];

/// transformers loads the first of these that is there, unless the config names a file.
const PREFERENCE: [&str; 4] = [SINGLE_FILE, INDEX_FILE, "pytorch_model.bin", "pytorch_model.bin.index.json"];

/// Model types that transformers has code for, and so by default loads without the folder's own.
const BUILT_IN_TYPES: &str = "bert bloom cohere dbrx deepseek_v2 deepseek_v3 falcon gemma gemma2 gemma3 gemma3_text \
    gemma4 gemma4_text gemma4_unified gemma4_unified_text gpt2 gpt_bigcode gpt_neo gpt_neox gpt_oss gptj granite llama \
    ministral3 mistral mistral3 mixtral mpt olmo olmo2 olmo3 opt phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5 \
    qwen3_5_moe qwen3_5_moe_text qwen3_5_text qwen3_moe smollm3 stablelm starcoder2";

impl Checkpoint {
    /// The folder's `config.json`, or null if it has none.
    pub fn config(&self) -> Result<Value> {
        let path = self.folder().join(CONFIG_FILE);
        if !files::exists(&path) {
            return Ok(Value::Null);
        }
        read_json(&path)
    }

    /// Refuses a folder from which transformers would load something other than these weights alone, since a test
    /// of them would then say nothing about the model that is served.
    pub fn check_is_what_loads(&self) -> Result<()> {
        let Some(base) = self.base()? else { return self.check_is_what_loads_with(None) };
        self.check_no_other_weights(&Value::Null).map_err(|error| error.at(self.folder().display()))?;
        base.check_is_what_loads()
    }

    /// As [`Self::check_is_what_loads`], for a caller that is folding in the adapter whose weights are at `adapter`.
    pub fn check_is_what_loads_with(&self, adapter: Option<&Path>) -> Result<()> {
        let config = self.config()?;
        let checked = (self.check_no_other_adapter(adapter))
            .and_then(|()| self.check_no_other_weights(&config))
            .and_then(|()| check_no_other_code(&config))
            .and_then(|()| self.names().try_for_each(check_name));
        checked.map_err(|error| error.at(self.folder().display()))
    }

    fn check_no_other_adapter(&self, folded: Option<&Path>) -> Result<()> {
        let beside = files::resolved(&self.folder().join(ADAPTER_WEIGHTS));
        if !files::exists(&self.folder().join(ADAPTER_CONFIG)) || folded.map(files::resolved) == Some(beside)
        {
            return Ok(());
        }
        let folder = self.folder().display();
        Err(Error::input(format!(
            "transformers would add the adapter ({ADAPTER_CONFIG}) that is beside the weights"
        ))
        .hint(format!("test the two together: `ldede-patch scan {folder} CARDS --adapter {folder}`"))
        .hint(format!("or make one model of them: `ldede-patch merge {folder} {folder} --out DIR`")))
    }

    fn check_no_other_weights(&self, config: &Value) -> Result<()> {
        let entry = &self.layout().entry;
        let (loaded, reason) = match config["transformers_weights"].as_str() {
            Some(named) => (Some(named), "which the config's `transformers_weights` names"),
            None => {
                (PREFERENCE.into_iter().find(|name| self.folder().join(name).is_file()), "which it prefers")
            }
        };
        let is_entry = |name: &&str| {
            let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
            parts.eq(Path::new(entry).components())
        };
        let Some(other) = loaded.filter(|name| !is_entry(name)) else { return Ok(()) };
        Err(Error::input(format!("transformers would load {other}, {reason}, and not {entry}"))
            .hint(format!("name the file that is served, or give {entry} a folder and a config of its own")))
    }
}

/// One of the JSON files that are kept beside a model.
pub(crate) fn read_json(path: &Path) -> Result<Value> {
    let text = files::read_text(path, "a model's settings", 256 * MIB)?;
    let invalid = |cause| Error::input(format!("not valid JSON: {cause}")).at(path.display());
    serde_json::from_str(files::without_bom(&text)).map_err(invalid)
}

fn check_no_other_code(config: &Value) -> Result<()> {
    if config["configuration_files"].as_array().is_some_and(|others| !others.is_empty()) {
        return Err(Error::input(
            "transformers would read another config, which `configuration_files` names",
        )
        .hint("load the model in transformers and call save_pretrained() on a new folder"));
    }
    let has_code =
        |classes: &serde_json::Map<_, _>| classes.keys().any(|class: &String| class.starts_with("AutoModel"));
    let model_type = config["model_type"].as_str().unwrap_or_default();
    let is_built_in = BUILT_IN_TYPES.split(' ').any(|known| known == model_type);
    if is_built_in || !config["auto_map"].as_object().is_some_and(has_code) {
        return Ok(());
    }
    Err(Error::input(format!("a model of type `{model_type}` is run by its own Python code (`auto_map`)"))
        .hint("that code is not run here; convert the model to a family that transformers has built in"))
}

/// transformers passes over a tensor whose name it does not know, and makes up the weights that it then lacks.
fn check_name(name: &str) -> Result<()> {
    let wrapper = name.split('.').find(|part| WRAPPERS.contains(part)).map(|part| format!("{part}."));
    let prefix = PREFIXES.into_iter().find(|prefix| name.starts_with(prefix)).map(String::from);
    if name.split('.').any(|part| matches!(part, "base_layer" | "lora_A" | "lora_B")) {
        Err(Error::input(format!(
            "tensor {name} belongs to a PEFT model that was saved without being merged"
        ))
        .hint("call merge_and_unload() on it, and then save_pretrained()"))
    } else if let Some(added) = wrapper.or(prefix) {
        Err(Error::input(format!("its tensor names kept a wrapper's prefix, `{added}`, as in {name}")).hint(
            "transformers would not load them: save the model inside the wrapper with save_pretrained()",
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use safetensors::Dtype;
    use safetensors::tensor::TensorView;

    use super::*;

    /// A folder with these files. A safetensors file is given as the name of its one tensor.
    fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for &(name, text) in [(SINGLE_FILE, "model.norm.weight")].iter().chain(files) {
            let tensor = [(text, TensorView::new(Dtype::U8, vec![1], &[0]).unwrap())];
            let is_weights = name.ends_with(".safetensors");
            let bytes = if is_weights { safetensors::serialize(tensor, None).unwrap() } else { text.into() };
            std::fs::write(folder.path().join(name), bytes).unwrap();
        }
        folder
    }

    fn check(files: &[(&str, &str)], entry: &str) -> Result<()> {
        Checkpoint::open(&folder(files).path().join(entry))?.check_is_what_loads()
    }

    const OTHER: (&str, &str) = ("other.safetensors", "w");
    const NAMES_OTHER: (&str, &str) = (CONFIG_FILE, r#"{"transformers_weights": "./other.safetensors"}"#);

    #[test]
    fn what_transformers_would_load_instead_is_named() {
        let own_code = r#"{"model_type": "novel", "auto_map": {"AutoModelForCausalLM": "novel.Model"}}"#;
        for (files, entry, words) in [
            (&[(ADAPTER_CONFIG, "{}")][..], "", "would add the adapter"),
            (&[OTHER, NAMES_OTHER], "", "other.safetensors, which the config's"),
            (&[OTHER], OTHER.0, "model.safetensors, which it prefers"),
            (&[(CONFIG_FILE, own_code)], "", "`novel` is run by its own Python code"),
            (&[(CONFIG_FILE, r#"{"configuration_files": ["config.4.0.json"]}"#)], "", "another config"),
            (&[(SINGLE_FILE, "_orig_mod.model.norm.weight")], "", "prefix, `_orig_mod.`"),
            (&[(SINGLE_FILE, "model.layers.0._orig_mod.mlp.weight")], "", "prefix, `_orig_mod.`"),
            (&[(SINGLE_FILE, "base_model.model.model.norm.weight")], "", "prefix, `base_model.model.`"),
            (&[(SINGLE_FILE, "module.model.norm.weight")], "", "prefix, `module.`"),
            (&[(SINGLE_FILE, "model.q_proj.base_layer.weight")], "", "without being merged"),
        ] {
            let error = check(files, entry).unwrap_err();
            assert!(error.to_string().contains(words) && !error.hints().is_empty(), "{error}");
        }
    }

    #[test]
    fn files_that_transformers_passes_over_are_no_obstacle() {
        let built_in = r#"{"model_type": "phi3", "auto_map": {"AutoModelForCausalLM": "phi3.Model"}}"#;
        let unused =
            [OTHER, ("pytorch_model.bin", ""), ("adapter_model.safetensors", "w"), (CONFIG_FILE, built_in)];
        check(&unused, "").unwrap();
        check(&[OTHER, NAMES_OTHER], OTHER.0).unwrap();
    }

    #[test]
    fn only_the_adapter_that_is_being_folded_in_is_allowed() {
        let folder = folder(&[(ADAPTER_CONFIG, "{}")]);
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        let with = |adapter| checkpoint.check_is_what_loads_with(Some(&folder.path().join(adapter)));
        assert!(with("./adapter_model.safetensors").is_ok());
        assert!(with("elsewhere/adapter_model.safetensors").is_err());
    }
}
