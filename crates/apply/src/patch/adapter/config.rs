//! PEFT's `adapter_config.json`.

use std::collections::BTreeMap;

use ldede_core::{Error, Result, files};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

/// Settings that make an adapter more than saved weights and `W + scale * B A`, besides any `use_*` or `*_config`.
const UNFOLDABLE: [&str; 3] = ["alora_invocation_tokens", "layer_replication", "lora_bias"];
/// The `use_*` and `*_config` settings that can be merged.
const FOLDABLE: [&str; 4] = ["use_rslora", "use_dora", "eva_config", "megatron_config"];
/// LoRA initialisations that leave the base weights alone. Others, such as PiSSA, change them.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

#[derive(Debug, Deserialize)]
pub(super) struct Config {
    pub base_model_name_or_path: Option<String>,
    pub revision: Option<String>,
    pub r: f64,
    lora_alpha: f64,
    #[serde(default)]
    pub fan_in_fan_out: bool,
    #[serde(default)]
    use_rslora: bool,
    #[serde(default)]
    pub use_dora: bool,
    rank_pattern: Option<Map<String, Value>>,
    alpha_pattern: Option<Map<String, Value>>,
    modules_to_save: Option<Vec<String>>,
    target_parameters: Option<Vec<String>>,
    #[serde(default)]
    target_modules: Value,
    #[serde(default)]
    exclude_modules: Value,
    #[serde(default)]
    layers_to_transform: Value,
    trainable_token_indices: Option<TrainedTokens>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "trainable_token_indices must list token ids")]
enum TrainedTokens {
    OfTheEmbedding(Vec<usize>),
    ByModule(BTreeMap<String, Vec<usize>>),
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |cause| Error::input(format!("not a PEFT adapter's config: {cause}"));
        let mut settings: Map<String, Value> =
            serde_json::from_str(files::without_bom(text)).map_err(invalid)?;
        settings.retain(|_, value| !value.is_null());
        if settings.contains_key("lora_parameters") {
            return Err(Error::input("it is an MLX adapter, and only PEFT's can be read").hint(
                "fold it into its unquantised base with `mlx_lm.fuse`, and name the result as the model",
            ));
        }
        match settings.iter().find(|(name, value)| !foldable(name, value)) {
            Some((name, value)) => Err(unfoldable(&format!("an adapter with {name} = {value}"))),
            None => serde_json::from_value(settings.into()).map_err(invalid),
        }
    }

    /// Whether the module was trained as a copy of its own, which PEFT decides by how its name ends.
    pub fn saves_a_copy_of(&self, module: &str) -> bool {
        self.modules_to_save.iter().flatten().any(|ending| module.ends_with(ending))
    }

    /// Whether a list in the config keeps PEFT from putting a LoRA on this module of a block. Regular expressions are
    /// not looked at.
    pub fn leaves_out(&self, module: &str) -> bool {
        let Some(layer) = module.split('.').find_map(|part| part.parse::<u64>().ok()) else { return false };
        let is_named_by = |ending: &str| module == ending || module.ends_with(&format!(".{ending}"));
        let is_in = |list: &Value| Some(list.as_array()?.iter().filter_map(Value::as_str).any(is_named_by));
        let layers = self
            .layers_to_transform
            .as_array()
            .map_or(std::slice::from_ref(&self.layers_to_transform), Vec::as_slice);
        let is_a_parameter = self.target_parameters.as_ref().is_some_and(|parameters| !parameters.is_empty());
        is_in(&self.exclude_modules) == Some(true)
            || is_in(&self.target_modules) == Some(false) && !is_a_parameter
            || layers.iter().any(Value::is_u64) && !layers.contains(&layer.into())
    }

    /// The tokens whose rows in the module were trained, in the order that they were saved.
    pub fn trained_tokens(&self, module: &str) -> Option<&[usize]> {
        match self.trainable_token_indices.as_ref()? {
            TrainedTokens::OfTheEmbedding(tokens) => Some(tokens),
            TrainedTokens::ByModule(lists) => {
                lists.iter().find(|&(ending, _)| module.ends_with(ending)).map(|(_, tokens)| &tokens[..])
            }
        }
    }

    /// The factor on `B A` for a module whose matrices have this rank.
    pub fn scale(&self, module: &str, rank: usize) -> Result<f64> {
        // PEFT matches the patterns against a parameter's whole name if that was targeted, and not its module.
        let parameter = format!("{module}.weight");
        let is_targeted = self.target_parameters.iter().flatten().any(|ending| parameter.ends_with(ending));
        let module = if is_targeted { &parameter } else { module };
        let stated = matching(&self.rank_pattern, module)?.unwrap_or(self.r);
        if stated != rank as f64 {
            return Err(Error::input(format!(
                "its config gives {module} rank {stated}, and its weights have rank {rank}"
            )));
        }
        let alpha = matching(&self.alpha_pattern, module)?.unwrap_or(self.lora_alpha);
        Ok(alpha / if self.use_rslora { stated.sqrt() } else { stated })
    }
}

fn foldable(name: &str, value: &Value) -> bool {
    let unset = match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => matches!(value, Value::Null | Value::Bool(false)),
    };
    match (name, value.as_str()) {
        ("peft_type", kind) => kind == Some("LORA"),
        ("init_lora_weights", Some(start)) => PLAIN_STARTS.contains(&start.to_ascii_lowercase().as_str()),
        _ if unset || FOLDABLE.contains(&name) => true,
        _ => !(UNFOLDABLE.contains(&name) || name.starts_with("use_") || name.ends_with("_config")),
    }
}

/// The value of the first pattern that matches whole dotted parts at the end of the name, as in PEFT.
fn matching(patterns: &Option<Map<String, Value>>, module: &str) -> Result<Option<f64>> {
    for (pattern, value) in patterns.iter().flatten() {
        let unreadable = || Error::input(format!("its rank or alpha pattern `{pattern}` cannot be read"));
        if Regex::new(&format!(r"^(.*\.)?({pattern})$")).map_err(|_| unreadable())?.is_match(module) {
            return value.as_f64().map(Some).ok_or_else(unreadable);
        }
    }
    Ok(None)
}

pub(super) fn unfoldable(what: &str) -> Error {
    Error::input(format!("{what} cannot be folded in"))
        .hint("merge it with PEFT's merge_and_unload(), and save the result with save_pretrained()")
}

pub(super) fn wrong_base(cause: String) -> Error {
    Error::checkpoint(format!("wrong base model: {cause}"))
        .hint("name the model that the adapter was trained on")
}
