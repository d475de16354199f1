//! Each model family as a description of the one transformer, read from its `config.json`.
//!
//! A setting that is absent has the value that transformers gives it.

mod bert;
mod gpt;
mod llama;
mod rotary;

use super::architecture::Architecture;
use super::config::{Config, unsupported};
use crate::engine::ops::{Activation, Heads};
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
    if architecture.window < SMALLEST_WINDOW {
        return Err(Error::input(format!("the model's window is under {SMALLEST_WINDOW} tokens")));
    }
    Ok(architecture)
}

fn activation(config: &Config, name: &str, default: &str) -> Result<Activation> {
    match config.word(name)?.unwrap_or(default) {
        "gelu" | "gelu_python" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Ok(Activation::GeluTanh),
        "silu" | "swish" => Ok(Activation::Silu),
        "relu" => Ok(Activation::Relu),
        other => Err(unsupported(&format!("{name}: {other}"))),
    }
}

/// One setting divided by another.
fn quotient(config: &Config, whole: &str, part: &str) -> Result<usize> {
    let (dividend, divisor) = (config.required_size(whole)?, config.required_size(part)?);
    if !dividend.is_multiple_of(divisor) {
        return Err(Error::input(format!("`{whole}` is not a multiple of `{part}`")));
    }
    Ok(dividend / divisor)
}

fn heads(queries: usize, keys: usize, size: usize) -> Heads {
    Heads { queries, keys, size, scale: (size as f32).sqrt().recip(), span: usize::MAX }
}

/// Heads that share the width between them, each with keys of its own.
fn even_heads(config: &Config, width: &str, count: &str) -> Result<Heads> {
    let (size, count) = (quotient(config, width, count)?, config.required_size(count)?);
    Ok(heads(count, count, size))
}

/// Whether each layer attends locally, from the list `name` of the `words` for global and local.
fn flagged(name: &str, kinds: &[String], words: [&str; 2], layers: usize) -> Result<Vec<bool>> {
    if kinds.len() != layers {
        return Err(Error::input(format!("`{name}` does not list each of the {layers} layers")));
    }
    match kinds.iter().find(|kind| !words.contains(&kind.as_str())) {
        Some(other) => Err(unsupported(&format!("{name}: {other}"))),
        None => Ok(kinds.iter().map(|kind| kind == words[1]).collect()),
    }
}
