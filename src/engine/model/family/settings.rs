//! Settings that several families spell alike.

use crate::engine::config::{Config, unsupported};
use crate::engine::model::ops::{Activation, Heads};
use crate::{Error, Result};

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

/// Heads that share the width between them, each with keys of its own.
pub fn even_heads(config: &Config, size_name: &str, count: &str) -> Result<Heads> {
    let (size, count) = (quotient(config, size_name, count)?, config.required_size(count)?);
    Ok(heads(count, count, size))
}

/// Whether each layer attends locally, from the list `name` of the `words` for global and local.
pub fn flagged(name: &str, kinds: &[String], words: [&str; 2], layers: usize) -> Result<Vec<bool>> {
    if kinds.len() != layers {
        return Err(Error::input(format!("`{name}` does not list each of the {layers} layers")));
    }
    match kinds.iter().find(|kind| !words.contains(&kind.as_str())) {
        Some(other) => Err(unsupported(&format!("{name}: {other}"))),
        None => Ok(kinds.iter().map(|kind| kind == words[1]).collect()),
    }
}
