//! Llama, and the families that differ from it in a setting or two.

use ldede_core::{Error, Result};
use serde_json::json;

use super::rotary;
use super::settings::{activation, experts, heads, layers_of_type, quotient};
use crate::config::{Config, unsupported};
use crate::transformer::architecture::{
    Architecture, Biases, Clamp, Experts, Layers, Layout, Local, Multipliers, Names, Order, Sharing, Wiring,
};
use crate::transformer::ops::{Activation, Heads, Mlp};

pub const LLAMA: Names = Names {
    prefixes: &["model."],
    embedding: "embed_tokens",
    positions: "",
    segments: None,
    blocks: "layers",
    attention_norm: "input_layernorm",
    projections: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    head_norms: None,
    value_norm: false,
    attention_out: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    mlp_in: &["mlp.gate_proj", "mlp.up_proj"],
    mlp_out: "mlp.down_proj",
    output_norms: None,
    layer_scalar: None,
    outer_norm: "norm",
    transform: None,
    head: &["lm_head.weight"],
    head_bias: &[],
};

pub const HEAD_NORMS: Option<[&str; 2]> = Some(["self_attn.q_norm", "self_attn.k_norm"]);

/// RMS norm, rotary positions, a gated MLP and no biases. The other arguments are defaults.
pub fn modern(
    config: &Config,
    max_positions: usize,
    usual_keys: Option<usize>,
    head_size: Option<usize>,
) -> Result<Architecture> {
    if rotary::share(config)?.is_some_and(|share| share != 1.0) {
        return Err(unsupported("partial_rotary_factor"));
    }
    partly_turning(config, max_positions, usual_keys, head_size)
}

/// As [`modern`], but allows a `partial_rotary_factor`.
pub fn partly_turning(
    config: &Config,
    max_positions: usize,
    usual_keys: Option<usize>,
    head_size: Option<usize>,
) -> Result<Architecture> {
    let queries = config.required_size("num_attention_heads")?;
    let keys = match config.size("num_key_value_heads")? {
        Some(_) => queries / quotient(config, "num_attention_heads", "num_key_value_heads")?,
        None => usual_keys
            .filter(|&keys| queries.is_multiple_of(keys) && !config.is_null("num_key_value_heads"))
            .unwrap_or(queries),
    };
    let size = match config.size("head_dim")?.or(head_size) {
        Some(size) => size,
        None => quotient(config, "hidden_size", "num_attention_heads")?,
    };
    let max_positions = config.size("max_position_embeddings")?.unwrap_or(max_positions);
    let turning = (size as f64 * rotary::share(config)?.unwrap_or(1.0)) as usize;
    Ok(Architecture {
        layers: config.required_size("num_hidden_layers")?,
        hidden_size: config.required_size("hidden_size")?,
        intermediate_size: config.required_size("intermediate_size")?,
        vocabulary: config.required_size("vocab_size")?,
        max_positions,
        masked: false,
        wiring: Wiring::Sequential,
        heads: heads(queries, keys, size),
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
        centred_norm: false,
        norm_epsilon: config.number("rms_norm_eps")?.unwrap_or(1e-6) as f32,
        rotary: Some(rotary::read(config, turning, size, max_positions)?),
        mlp: Mlp { activation: activation(config, "hidden_act", "silu")?, gated: true },
        biases: Biases { projections: false, attention_out: false, mlp: false },
        tied: config.flag("tie_word_embeddings", false)?,
        layout: Layout::OutputsByInputs,
        order: Order::Plain,
        names: LLAMA,
    })
}

pub fn attention_biases(config: &Config) -> Result<Biases> {
    let bias = config.flag("attention_bias", false)?;
    Ok(Biases { projections: bias, attention_out: bias, mlp: false })
}

/// The sliding window of the layers that `layer_types` names, or else of the `usual` ones.
pub fn sliding(config: &Config, usual: Layers, depth: usize) -> Result<Option<Local>> {
    let layers = layers_of_type(config, "sliding_attention", depth)?.unwrap_or(usual);
    let span = config.size("sliding_window")?.unwrap_or(4096);
    Ok((!config.is_null("sliding_window")).then_some(Local { span, layers, rotary: None, heads: None }))
}

pub fn llama(config: &Config) -> Result<Architecture> {
    let biases = Biases { mlp: config.flag("mlp_bias", false)?, ..attention_biases(config)? };
    Ok(Architecture { biases, ..modern(config, 2048, None, None)? })
}

pub fn mistral(config: &Config) -> Result<Architecture> {
    let base = modern(config, 131_072, Some(8), None)?;
    Ok(Architecture { local: sliding(config, Layers::From(0), base.layers)?, ..base })
}

pub fn mixtral(config: &Config) -> Result<Architecture> {
    let config = &config.or(json!({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "sliding_window": null}));
    let base = mistral(config)?;
    let experts = Experts {
        modules: &["block_sparse_moe.", "mlp."],
        matrices: ["w1", "w3", "w2"],
        ..experts(config, (8, 2), base.intermediate_size)?
    };
    Ok(Architecture { experts: Some(experts), ..base })
}

pub fn ministral3(config: &Config) -> Result<Architecture> {
    let config = &config.or(json!({"head_dim": 128, "max_position_embeddings": 262_144, "rms_norm_eps": 1e-5, "sliding_window": null}));
    let rope = rotary::section(config);
    let beta = rope.parsed("llama_4_scaling_beta", "a number")?;
    let growth = beta.zip(rope.size("original_max_position_embeddings")?).ok_or_else(|| {
        Error::input(
            "`rope_parameters` must give `llama_4_scaling_beta` and `original_max_position_embeddings`",
        )
    })?;
    let mut base = mistral(config)?;
    base.rotary.iter_mut().for_each(|rotary| rotary.query_growth = Some(growth));
    Ok(base)
}

pub fn gpt_oss(config: &Config) -> Result<Architecture> {
    let yarn = json!({"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096});
    let config = &config.or(json!({"attention_bias": true, "rms_norm_eps": 1e-5, "rope_parameters": yarn, "rope_theta": 150_000.0, "sliding_window": 128}));
    let base = modern(config, 131_072, Some(8), Some(64))?;
    let clamp = Clamp {
        alpha: config.number("swiglu_alpha")?.unwrap_or(1.702),
        limit: config.number("swiglu_limit")?.unwrap_or(7.0),
    };
    let experts = Experts {
        clamp: Some(clamp),
        router: "router",
        ..experts(config, (128, 4), base.intermediate_size)?
    };
    Ok(Architecture {
        sinks: true,
        local: sliding(config, Layers::AllButLastOf(2), base.layers)?,
        mlp: Mlp { activation: Activation::Silu, gated: true },
        experts: Some(experts),
        biases: attention_biases(config)?,
        ..base
    })
}

pub fn phi3(config: &Config) -> Result<Architecture> {
    let config = &config
        .or(json!({"original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "sliding_window": null}));
    let base = partly_turning(config, 4096, None, None)?;
    let names = Names { projections: &["self_attn.qkv_proj"], mlp_in: &["mlp.gate_up_proj"], ..LLAMA };
    Ok(Architecture { local: sliding(config, Layers::From(0), base.layers)?, names, ..base })
}

pub fn granite(config: &Config) -> Result<Architecture> {
    let (base, factor) = (llama(config)?, |name| config.number(name).map(|factor| factor.unwrap_or(1.0)));
    Ok(Architecture {
        heads: Heads { scale: factor("attention_multiplier")? as f32, ..base.heads },
        multipliers: Multipliers {
            embedding: factor("embedding_multiplier")?,
            residual: factor("residual_multiplier")?,
            logits: factor("logits_scaling")?.recip(),
        },
        ..base
    })
}

pub fn smollm3(config: &Config) -> Result<Architecture> {
    let config = &config.or(json!({
        "max_position_embeddings": 32_768,
        "num_key_value_heads": 4,
        "rope_theta": 2e6,
        "sliding_window": null,
        "tie_word_embeddings": true,
    }));
    let (base, run) = (llama(config)?, config.size("no_rope_layer_interval")?.unwrap_or(4));
    // Despite its name, `no_rope_layers` has 1 for a layer that does use RoPE.
    let (turning, unturned) = match config.parsed::<Vec<u8>>("no_rope_layers", "a list of ones and zeros")? {
        Some(flags) if flags.len() < base.layers => {
            return Err(Error::input(format!(
                "`no_rope_layers` does not list each of the {} layers",
                base.layers
            )));
        }
        Some(flags) => [true, false]
            .map(|turns| Layers::Flagged(flags.iter().map(|&flag| (flag != 0) == turns).collect()))
            .into(),
        None => (Layers::AllButLastOf(run), Layers::LastOf(run)),
    };
    let usual = if config.flag("use_sliding_window", false)? { unturned } else { Layers::From(base.layers) };
    Ok(Architecture { turning, local: sliding(config, usual, base.layers)?, ..base })
}
