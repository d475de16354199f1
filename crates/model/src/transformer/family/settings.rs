//! Settings that several families spell alike.

use ldede_core::{Error, Result};

use crate::config::{Config, unsupported};
use crate::transformer::architecture::{Beside, Experts, Layers};
use crate::transformer::ops::{Activation, Heads};

/// More than any model has. It bounds what a config can make us allocate.
pub const MOST_LAYERS: usize = 4096;

pub fn activation(config: &Config, name: &str, default: &str) -> Result<Activation> {
    match config.word(name)?.unwrap_or(default) {
        "gelu" | "gelu_python" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Ok(Activation::GeluTanh),
        "silu" | "swish" => Ok(Activation::Silu),
        "relu" => Ok(Activation::Relu),
        other => Err(unsupported(&format!("{name}: {other}"))),
    }
}

/// One setting divided by another.
pub fn quotient(config: &Config, whole: &str, part: &str) -> Result<usize> {
    let (dividend, divisor) = (config.required_size(whole)?, config.required_size(part)?);
    if !dividend.is_multiple_of(divisor) {
        return Err(Error::input(format!("`{whole}` is not a multiple of `{part}`")));
    }
    Ok(dividend / divisor)
}

pub fn heads(queries: usize, keys: usize, size: usize) -> Heads {
    Heads { queries, keys, size, scale: (size as f32).sqrt().recip(), span: usize::MAX }
}

/// Plain multi-head attention: the hidden size is split evenly, and each query head has its own KV head.
pub fn even_heads(config: &Config, size_name: &str, count: &str) -> Result<Heads> {
    let (size, count) = (quotient(config, size_name, count)?, config.required_size(count)?);
    Ok(heads(count, count, size))
}

/// `usual` has the defaults for the number of experts and the number of experts per token.
pub fn experts(config: &Config, usual: (usize, usize), width: usize) -> Result<Experts> {
    let count = config.size("num_experts")?.or(config.size("num_local_experts")?).unwrap_or(usual.0);
    let chosen = config.size("num_experts_per_tok")?.unwrap_or(usual.1);
    if chosen > count {
        return Err(Error::input(format!("`num_experts_per_tok` is more than the {count} experts")));
    }
    Ok(Experts {
        count,
        chosen,
        width,
        renormalised: true,
        beside: Beside::Nothing,
        clamp: None,
        modules: &["mlp."],
        router: "gate",
        matrices: ["gate_proj", "up_proj", "down_proj"],
    })
}

/// The layers that `layer_types` gives this `kind`, if it is there. The others must have full attention.
pub fn layers_of_type(config: &Config, kind: &str, depth: usize) -> Result<Option<Layers>> {
    let kinds = config.parsed::<Vec<String>>("layer_types", "a list of words")?;
    kinds
        .map(|kinds| flagged("layer_types", &kinds, ["full_attention", kind], depth).map(Layers::Flagged))
        .transpose()
}

/// Whether each layer's entry in `kinds` is `words[1]` rather than `words[0]`. `name` is the setting, for errors.
pub fn flagged(name: &str, kinds: &[String], words: [&str; 2], layers: usize) -> Result<Vec<bool>> {
    if kinds.len() != layers {
        return Err(Error::input(format!("`{name}` does not list each of the {layers} layers")));
    }
    match kinds.iter().find(|kind| !words.contains(&kind.as_str())) {
        Some(other) => Err(unsupported(&format!("{name}: {other}"))),
        None => Ok(kinds.iter().map(|kind| kind == words[1]).collect()),
    }
}
