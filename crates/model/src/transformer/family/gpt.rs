//! GPT-2, and EleutherAI's descendants of it.

use ldede_core::Result;

use super::rotary;
use super::settings::{MOST_LAYERS, activation, even_heads, flagged};
use crate::config::Config;
use crate::transformer::architecture::{
    Architecture, Biases, Layers, Layout, Local, Multipliers, Names, Order, Sharing, Wiring,
};
use crate::transformer::ops::{Heads, Mlp};

const GPT2: Names = Names {
    prefixes: &["transformer."],
    embedding: "wte",
    positions: "wpe",
    segments: None,
    blocks: "h",
    attention_norm: "ln_1",
    projections: &["attn.c_attn"],
    head_norms: None,
    value_norm: false,
    attention_out: "attn.c_proj",
    mlp_norm: "ln_2",
    mlp_in: &["mlp.c_fc"],
    mlp_out: "mlp.c_proj",
    output_norms: None,
    layer_scalar: None,
    outer_norm: "ln_f",
    transform: None,
    head: &["lm_head.weight"],
    head_bias: &[],
};

/// What a family calls its sizes and settings.
pub(super) struct Keys {
    pub layers: &'static str,
    pub hidden_size: &'static str,
    pub heads: &'static str,
    pub intermediate_size: &'static str,
    pub max_positions: (&'static str, usize),
    pub epsilon: (&'static str, f64),
    pub activation: (&'static str, &'static str),
}

const GPT2_KEYS: Keys = Keys {
    layers: "n_layer",
    hidden_size: "n_embd",
    heads: "n_head",
    intermediate_size: "n_inner",
    max_positions: ("n_positions", 1024),
    epsilon: ("layer_norm_epsilon", 1e-5),
    activation: ("activation_function", "gelu_new"),
};

pub(super) const NEOX_KEYS: Keys = Keys {
    layers: "num_hidden_layers",
    hidden_size: "hidden_size",
    heads: "num_attention_heads",
    intermediate_size: "intermediate_size",
    max_positions: ("max_position_embeddings", 2048),
    epsilon: ("layer_norm_eps", 1e-5),
    activation: ("hidden_act", "gelu"),
};

/// Layer norm, learned positions, an MLP with no gate, and biases throughout.
pub(super) fn classic(config: &Config, keys: Keys, names: Names, tied: bool) -> Result<Architecture> {
    let hidden_size = config.required_size(keys.hidden_size)?;
    Ok(Architecture {
        layers: config.required_size(keys.layers)?,
        hidden_size,
        intermediate_size: config.size(keys.intermediate_size)?.unwrap_or(4 * hidden_size),
        vocabulary: config.required_size("vocab_size")?,
        max_positions: config.size(keys.max_positions.0)?.unwrap_or(keys.max_positions.1),
        masked: false,
        wiring: Wiring::Sequential,
        heads: even_heads(config, keys.hidden_size, keys.heads)?,
        sinks: false,
        sharing: Sharing::default(),
        per_layer_input: None,
        logit_cap: None,
        local: None,
        delta_net: None,
        norm_offset: false,
        norms_across_heads: false,
        turning: Layers::From(0),
        experts: None,
        multipliers: Multipliers::default(),
        scale_by_depth: false,
        centred_norm: true,
        norm_epsilon: config.number(keys.epsilon.0)?.unwrap_or(keys.epsilon.1) as f32,
        rotary: None,
        mlp: Mlp { activation: activation(config, keys.activation.0, keys.activation.1)?, gated: false },
        biases: Biases { projections: true, attention_out: true, mlp: true },
        tied: config.flag("tie_word_embeddings", tied)?,
        layout: Layout::OutputsByInputs,
        order: Order::Plain,
        names,
    })
}

pub fn gpt2(config: &Config) -> Result<Architecture> {
    let base = classic(config, GPT2_KEYS, GPT2, true)?;
    let scale = if config.flag("scale_attn_weights", true)? { base.heads.scale } else { 1.0 };
    Ok(Architecture {
        heads: Heads { scale, ..base.heads },
        scale_by_depth: config.flag("scale_attn_by_inverse_layer_idx", false)?,
        layout: Layout::InputsByOutputs,
        ..base
    })
}

pub fn neo(config: &Config) -> Result<Architecture> {
    let keys = Keys {
        layers: "num_layers",
        heads: "num_heads",
        epsilon: GPT2_KEYS.epsilon,
        activation: GPT2_KEYS.activation,
        ..NEOX_KEYS
    };
    let names = Names {
        projections: &["attn.attention.q_proj", "attn.attention.k_proj", "attn.attention.v_proj"],
        attention_out: "attn.attention.out_proj",
        ..GPT2
    };
    let base = classic(config, keys, names, true)?;
    let (name, kinds): (_, Vec<String>) = match config.parsed("attention_layers", "a list of words")? {
        Some(kinds) => ("attention_layers", kinds),
        None => {
            let runs: Vec<(Vec<String>, usize)> = config
                .parsed("attention_types", "a list of patterns, each with its count")?
                .unwrap_or(vec![(vec!["global".into(), "local".into()], 12)]);
            let repeated = runs.into_iter().flat_map(|(run, times)| std::iter::repeat_n(run, times));
            ("attention_types", repeated.take(MOST_LAYERS).flatten().take(MOST_LAYERS).collect())
        }
    };
    let layers = Layers::Flagged(flagged(name, &kinds, ["global", "local"], base.layers)?);
    Ok(Architecture {
        heads: Heads { scale: 1.0, ..base.heads },
        local: Some(Local {
            span: config.size("window_size")?.unwrap_or(256),
            layers,
            rotary: None,
            heads: None,
        }),
        biases: Biases { projections: false, ..base.biases },
        ..base
    })
}

pub fn gptj(config: &Config) -> Result<Architecture> {
    let names = Names {
        projections: &["attn.q_proj", "attn.k_proj", "attn.v_proj"],
        attention_out: "attn.out_proj",
        mlp_norm: "ln_1",
        mlp_in: &["mlp.fc_in"],
        mlp_out: "mlp.fc_out",
        head_bias: &["lm_head.bias"],
        ..GPT2
    };
    let base = classic(config, Keys { max_positions: ("n_positions", 2048), ..GPT2_KEYS }, names, false)?;
    let turning = config.size("rotary_dim")?.unwrap_or(if config.is_null("rotary_dim") {
        base.hidden_size
    } else {
        64
    });
    Ok(Architecture {
        wiring: Wiring::Parallel,
        rotary: Some(rotary::read(&Config::default(), turning, base.heads.size, base.max_positions)?),
        biases: Biases { projections: false, attention_out: false, mlp: true },
        order: Order::Paired,
        ..base
    })
}

pub fn neox(config: &Config) -> Result<Architecture> {
    let names = Names {
        prefixes: &["gpt_neox."],
        embedding: "embed_in",
        blocks: "layers",
        attention_norm: "input_layernorm",
        projections: &["attention.query_key_value"],
        attention_out: "attention.dense",
        mlp_norm: "post_attention_layernorm",
        mlp_in: &["mlp.dense_h_to_4h"],
        mlp_out: "mlp.dense_4h_to_h",
        outer_norm: "final_layer_norm",
        head: &["embed_out.weight", "lm_head.weight"],
        ..GPT2
    };
    let (base, bias) = (classic(config, NEOX_KEYS, names, false)?, config.flag("attention_bias", true)?);
    let share = rotary::share(config)?.or(config.number("rotary_pct")?).unwrap_or(0.25);
    let size = base.heads.size;
    Ok(Architecture {
        wiring: if config.flag("use_parallel_residual", true)? {
            Wiring::Parallel
        } else {
            Wiring::Sequential
        },
        rotary: Some(rotary::read(config, (size as f64 * share) as usize, size, base.max_positions)?),
        biases: Biases { projections: bias, attention_out: bias, mlp: true },
        order: Order::ByHead,
        ..base
    })
}
