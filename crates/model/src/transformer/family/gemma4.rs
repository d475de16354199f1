//! Gemma 4: dense, with experts, and the small models with shared keys and an embedding for each layer.

use std::collections::BTreeMap;

use ldede_core::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::llama::{attention_biases, modern};
use super::normed::{NORMED, with_local_layers};
use super::settings::{MOST_LAYERS, activation, experts, layers_of_type};
use crate::config::{Config, unsupported};
use crate::transformer::architecture::{Architecture, Beside, Experts, Layers, Multipliers, Names, Sharing};
use crate::transformer::ops::{Heads, Mlp};

/// What `per_layer_config` may give a layer with full attention.
#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Overrides {
    head_dim: Option<usize>,
    num_key_value_heads: Option<usize>,
}

pub fn unified(config: &Config) -> Result<Architecture> {
    gemma4(&config.or(
        json!({"hidden_size_per_layer_input": 0, "max_position_embeddings": 262_144, "sliding_window": 1024}),
    ))
}

pub fn gemma4(config: &Config) -> Result<Architecture> {
    if config.word("use_bidirectional_attention")? == Some("all") {
        return Err(unsupported("use_bidirectional_attention: all"));
    }
    let config = &config.or(json!({
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}},
        "sliding_window": 512,
        "tie_word_embeddings": true,
    }));
    let base = modern(config, 131_072, Some(4), Some(256))?;
    if base.layers > MOST_LAYERS {
        return Err(Error::input(format!("`num_hidden_layers` is over {MOST_LAYERS}")));
    }
    let values_are_keys = config.flag("attention_k_eq_v", false)?;
    let local_heads = Heads { scale: 1.0, ..base.heads };
    let local = layers_of_type(config, "sliding_attention", base.layers)?.unwrap_or(Layers::AllButLastOf(6));
    // transformers gives the last layer full attention, whatever the config says.
    let is_local: Vec<bool> =
        (0..base.layers).map(|layer| layer + 1 < base.layers && local.has(layer)).collect();
    let heads = full_heads(config, &is_local, local_heads, values_are_keys)?;
    let mut base =
        with_local_layers(config, Architecture { heads, ..base }, (6, Some(local_heads)), [1e6, 1e4])?;
    base.local.iter_mut().for_each(|local| local.layers = Layers::Flagged(is_local.clone()));

    let per_layer_input = config.count("hidden_size_per_layer_input")?.filter(|&width| width > 0);
    if per_layer_input.is_some()
        && config.size("vocab_size_per_layer_input")?.unwrap_or(262_144) != base.vocabulary
    {
        return Err(Error::input(format!(
            "the per-layer embeddings do not have one row for each of the {} tokens",
            base.vocabulary
        ))
        .hint("an adapter that adds tokens to this model is not supported"));
    }
    let shared = config.count("num_kv_shared_layers")?.filter(|&count| count > 0);
    let sharing = Sharing {
        from: shared.map(|count| base.layers.saturating_sub(count)),
        doubles_mlp: config.flag("use_double_wide_mlp", false)?,
        values_are_keys,
    };
    let architecture = Architecture {
        sharing,
        per_layer_input: per_layer_input
            .map(|_| config.required_size("hidden_size_per_layer_input"))
            .transpose()?,
        logit_cap: config.number("final_logit_softcapping")?,
        mlp: Mlp { activation: activation(config, "hidden_activation", "gelu_pytorch_tanh")?, gated: true },
        experts: config.flag("enable_moe_block", false)?.then(|| mixture(config)).transpose()?,
        multipliers: Multipliers { embedding: (base.hidden_size as f64).sqrt(), ..base.multipliers },
        biases: attention_biases(config)?,
        names: Names {
            prefixes: &["model.language_model.", "model."],
            value_norm: true,
            layer_scalar: Some("layer_scalar"),
            ..NORMED
        },
        ..base
    };
    if (sharing.from.unwrap_or(usize::MAX)..architecture.layers)
        .any(|layer| architecture.lender_to(layer).is_none())
    {
        return Err(Error::input("`num_kv_shared_layers` leaves a layer with no keys and values to share"));
    }
    Ok(architecture)
}

/// The heads of the layers with full attention, from `per_layer_config` or from the settings that it replaced.
fn full_heads(config: &Config, is_local: &[bool], usual: Heads, values_are_keys: bool) -> Result<Heads> {
    let what = "a map from layers to their `head_dim` and `num_key_value_heads`";
    let own = match config.parsed::<BTreeMap<String, Overrides>>("per_layer_config", what)? {
        None => Overrides {
            head_dim: config.size("global_head_dim")?.or(Some(512)),
            num_key_value_heads: config.size("num_global_key_value_heads")?.filter(|_| values_are_keys),
        },
        Some(layers) => {
            let of = |layer: usize| {
                layers
                    .iter()
                    .find(|(number, _)| number.parse() == Ok(layer))
                    .map_or_else(Overrides::default, |(_, own)| *own)
            };
            let last = of(is_local.len() - 1);
            if is_local
                .iter()
                .enumerate()
                .any(|(layer, &is_local)| of(layer) != if is_local { Overrides::default() } else { last })
            {
                return Err(unsupported("per_layer_config, other than for all layers with full attention,"));
            }
            last
        }
    };
    let keys = own.num_key_value_heads.unwrap_or(usual.keys);
    if !usual.queries.is_multiple_of(keys) {
        return Err(Error::input("`num_attention_heads` is not a multiple of a layer's key heads"));
    }
    Ok(Heads { keys, size: own.head_dim.unwrap_or(usual.size), ..usual })
}

fn mixture(config: &Config) -> Result<Experts> {
    let usual = (config.required_size("num_experts")?, config.required_size("top_k_experts")?);
    let experts = experts(config, usual, config.required_size("moe_intermediate_size")?)?;
    Ok(Experts { beside: Beside::Normed, modules: &[""], router: "router.proj", ..experts })
}
