//! Reads each model family's `config.json` into an [`Architecture`].
//!
//! A setting that is absent has the value that transformers gives it.

mod bert;
mod gemma4;
pub mod gguf;
mod gpt;
mod llama;
mod normed;
mod qwen;
mod rotary;
mod settings;

use ldede_core::{Error, Result};

use super::architecture::{Architecture, Names};
use crate::config::{Config, unsupported};

/// A shorter context window leaves no room for a prompt and a value.
const SMALLEST_WINDOW: usize = 16;

type Describe = fn(&Config) -> Result<Architecture>;
const FAMILIES: [(&str, Describe); 23] = [
    ("bert", bert::bert),
    ("gemma3_text", normed::gemma3),
    ("gemma4_text", gemma4::gemma4),
    ("gemma4_unified_text", gemma4::unified),
    ("gpt2", gpt::gpt2),
    ("gpt_neo", gpt::neo),
    ("gpt_neox", gpt::neox),
    ("gpt_oss", llama::gpt_oss),
    ("gptj", gpt::gptj),
    ("granite", llama::granite),
    ("llama", llama::llama),
    ("ministral3", llama::ministral3),
    ("mistral", llama::mistral),
    ("mixtral", llama::mixtral),
    ("olmo2", normed::olmo2),
    ("olmo3", normed::olmo3),
    ("phi3", llama::phi3),
    ("qwen2", qwen::qwen2),
    ("qwen3", qwen::qwen3),
    ("qwen3_5_moe_text", qwen::qwen3_5_moe),
    ("qwen3_5_text", qwen::qwen3_5),
    ("qwen3_moe", qwen::qwen3_moe),
    ("smollm3", llama::smollm3),
];

/// Multimodal models, each with the family of its text side, unless `text_config` names another.
const WRAPPERS: [(&str, &str); 6] = [
    ("gemma3", "gemma3_text"),
    ("gemma4", "gemma4_text"),
    ("gemma4_unified", "gemma4_unified_text"),
    ("mistral3", "mistral"),
    ("qwen3_5", "qwen3_5_text"),
    ("qwen3_5_moe", "qwen3_5_moe_text"),
];

pub fn describe(config: &Config) -> Result<Architecture> {
    let family = config.word("model_type")?.ok_or_else(|| Error::input("`model_type` is missing"))?;
    let architecture = match WRAPPERS.iter().find(|(wrapper, _)| *wrapper == family) {
        Some((_, usual)) => text_side(usual, config)?,
        None => of_family(family, config)?,
    };
    let class = config.get("architectures").and_then(|classes| classes.get(0)?.as_str()).unwrap_or_default();
    let task = class.split_once("For").map(|(_, task)| task);
    if task
        .is_some_and(|task| !["CausalLM", "ConditionalGeneration", "MaskedLM", "PreTraining"].contains(&task))
    {
        return Err(Error::input(format!("`{class}` does not generate text")));
    }
    Ok(architecture)
}

fn text_side(usual: &str, config: &Config) -> Result<Architecture> {
    let text = config.section("text_config").ok_or_else(|| Error::input("`text_config` is missing"))?;
    let base = of_family(text.word("model_type")?.unwrap_or(usual), &text)
        .map_err(|error| error.at("text_config"))?;
    let names = Names {
        prefixes: &["model.language_model.", "language_model.model.", "language_model."],
        head: &["lm_head.weight", "language_model.lm_head.weight"],
        ..base.names
    };
    Ok(Architecture {
        names,
        tied: config.flag("tie_word_embeddings", base.tied || usual.starts_with("mistral"))?,
        ..base
    })
}

fn of_family(family: &str, config: &Config) -> Result<Architecture> {
    let Some((_, describe)) = FAMILIES.iter().find(|(name, _)| *name == family) else {
        let mut known = [&FAMILIES.map(|(name, _)| name)[..], &WRAPPERS.map(|(name, _)| name)].concat();
        known.sort_unstable();
        return Err(Error::input(format!("the architecture `{family}` is not supported"))
            .hint(format!("supported: {}", known.join(", "))));
    };
    let architecture = describe(config)?;
    let flags =
        [("add_cross_attention", false), ("rope_interleaved", false), ("is_causal", !architecture.masked)];
    for (name, only) in flags {
        if config.flag(name, only)? != only {
            return Err(unsupported(&format!("{name}: {}", !only)));
        }
    }
    // Gemma 4 alone has the last two.
    let foreign = [
        "attn_logit_softcapping",
        "dual_chunk_attention_config",
        "final_logit_softcapping",
        "per_layer_config",
    ];
    let foreign = &foreign[..if family.starts_with("gemma4") { 2 } else { 4 }];
    if let Some(name) = foreign.iter().find(|name| config.get(name).is_some()) {
        return Err(unsupported(name));
    }
    if architecture.max_positions < SMALLEST_WINDOW {
        return Err(Error::input(format!("the model's window is under {SMALLEST_WINDOW} tokens")));
    }
    Ok(architecture)
}
