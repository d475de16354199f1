//! OLMo and Gemma 3, which normalise each sublayer's output before adding it to the residual stream.

use ldede_core::Result;
use serde_json::json;

use super::llama::{HEAD_NORMS, LLAMA, attention_biases, modern, sliding};
use super::rotary;
use super::settings::activation;
use crate::config::{Config, unsupported};
use crate::transformer::architecture::{Architecture, Layers, Local, Multipliers, Names, Wiring};
use crate::transformer::ops::{Heads, Mlp};

pub const NORMED: Names = Names {
    head_norms: HEAD_NORMS,
    mlp_norm: "pre_feedforward_layernorm",
    output_norms: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
    ..LLAMA
};

pub fn olmo2(config: &Config) -> Result<Architecture> {
    Ok(Architecture {
        wiring: Wiring::Unnormed,
        norms_across_heads: true,
        biases: attention_biases(config)?,
        names: NORMED,
        ..modern(&config.or(json!({"rms_norm_eps": 1e-5})), 2048, None, None)?
    })
}

pub fn olmo3(config: &Config) -> Result<Architecture> {
    let theta = 500_000.0;
    with_local_layers(
        config,
        olmo2(config)?,
        (4, None),
        [config.number("rope_theta")?.unwrap_or(theta), theta],
    )
}

pub fn gemma3(config: &Config) -> Result<Architecture> {
    if config.flag("use_bidirectional_attention", false)? {
        return Err(unsupported("use_bidirectional_attention: true"));
    }
    // A multimodal Gemma's `text_config` omits the settings that have these default values.
    let config = &config.or(json!({
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_attention_heads": 8,
        "num_hidden_layers": 26,
        "tie_word_embeddings": true,
        "vocab_size": 262_208,
    }));
    let base = modern(config, 131_072, Some(4), Some(256))?;
    let scale = config.number("query_pre_attn_scalar")?.unwrap_or(256.0).sqrt().recip() as f32;
    let base = Architecture {
        heads: Heads { scale, ..base.heads },
        norm_offset: true,
        mlp: Mlp { activation: activation(config, "hidden_activation", "gelu_pytorch_tanh")?, gated: true },
        multipliers: Multipliers { embedding: (base.hidden_size as f64).sqrt(), ..base.multipliers },
        biases: attention_biases(config)?,
        names: NORMED,
        ..base
    };
    let thetas =
        [config.number("rope_theta")?.unwrap_or(1e6), config.number("rope_local_base_freq")?.unwrap_or(1e4)];
    with_local_layers(config, base, (config.size("sliding_window_pattern")?.unwrap_or(6), None), thetas)
}

/// By default all but the last of every `run` layers use a sliding window. `thetas` are the default RoPE bases of the
/// global and the sliding layers.
pub fn with_local_layers(
    config: &Config,
    base: Architecture,
    (run, local_heads): (usize, Option<Heads>),
    thetas: [f64; 2],
) -> Result<Architecture> {
    let local = sliding(config, Layers::AllButLastOf(run), base.layers)?
        .ok_or_else(|| unsupported("sliding_window: null"))?;
    let read = |kind, scaling, theta, size| {
        let parameters = config.section("rope_parameters").unwrap_or_default();
        let own =
            json!({"rope_parameters": parameters.get(kind), "rope_scaling": scaling, "rope_theta": theta});
        rotary::read(&Config::of(own), size, size, base.max_positions).map(Some)
    };
    let rotary = read("full_attention", config.get("rope_scaling"), thetas[0], base.heads.size)?;
    let size = local_heads.unwrap_or(base.heads).size;
    let local =
        Local { rotary: read("sliding_attention", None, thetas[1], size)?, heads: local_heads, ..local };
    Ok(Architecture { rotary, local: Some(local), ..base })
}
