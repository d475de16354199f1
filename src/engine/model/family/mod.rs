//! Each model family as a description of the one transformer, read from its `config.json`.
//!
//! A setting that is absent has the value that transformers gives it.

mod bert;
pub mod gguf;
mod gpt;
mod llama;
mod rotary;
mod settings;

use super::architecture::Architecture;
use crate::engine::config::{Config, unsupported};
use crate::{Error, Result};

/// Less leaves no room for a prompt and a value.
const SMALLEST_WINDOW: usize = 16;

type Describe = fn(&Config) -> Result<Architecture>;
const FAMILIES: [(&str, Describe); 9] = [
    ("bert", bert::bert),
    ("gpt2", gpt::gpt2),
    ("gpt_neo", gpt::neo),
    ("gpt_neox", gpt::neox),
    ("gptj", gpt::gptj),
    ("llama", llama::llama),
    ("mistral", llama::mistral),
    ("qwen2", llama::qwen2),
    ("qwen3", llama::qwen3),
];

pub fn describe(config: &Config) -> Result<Architecture> {
    let family = config.word("model_type")?.ok_or_else(|| Error::input("`model_type` is missing"))?;
    let Some((_, describe)) = FAMILIES.iter().find(|(name, _)| *name == family) else {
        return Err(Error::input(format!("the architecture `{family}` is not supported"))
            .hint(format!("supported: {}", FAMILIES.map(|(name, _)| name).join(", "))));
    };
    if config.get("quantization_config").is_some() {
        return Err(Error::input("the model is quantised (`quantization_config`)")
            .hint("patch the unquantised model, then quantise"));
    }
    let architecture = describe(config)?;
    let flags =
        [("add_cross_attention", false), ("rope_interleaved", false), ("is_causal", !architecture.masked)];
    for (name, only) in flags {
        if config.flag(name, only)? != only {
            return Err(unsupported(&format!("{name}: {}", !only)));
        }
    }
    let foreign = [
        "attn_logit_softcapping",
        "final_logit_softcapping",
        "dual_chunk_attention_config",
        "per_layer_config",
    ];
    if let Some(name) = foreign.iter().find(|name| config.get(name).is_some()) {
        return Err(unsupported(name));
    }
    let class = config.get("architectures").and_then(|classes| classes.get(0)?.as_str()).unwrap_or_default();
    let task = class.split_once("For").map(|(_, task)| task);
    if task.is_some_and(|task| !["CausalLM", "MaskedLM", "PreTraining"].contains(&task)) {
        return Err(Error::input(format!("`{class}` does not generate text")));
    }
    if architecture.max_positions < SMALLEST_WINDOW {
        return Err(Error::input(format!("the model's window is under {SMALLEST_WINDOW} tokens")));
    }
    Ok(architecture)
}
