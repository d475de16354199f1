//! Llama, and the families that differ from it in a setting or two.

use super::rotary;
use super::settings::{activation, flagged, heads, quotient};
use crate::Result;
use crate::engine::config::{Config, unsupported};
use crate::engine::model::architecture::{
    Architecture, Biases, Layout, Local, LocalLayers, Names, Order, Wiring,
};
use crate::engine::model::ops::Mlp;

const LLAMA: Names = Names {
    prefix: "model.",
    embedding: "embed_tokens",
    positions: "",
    segments: None,
    blocks: "layers",
    attention_norm: "input_layernorm",
    projections: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    head_norms: None,
    attention_out: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    mlp_in: &["mlp.gate_proj", "mlp.up_proj"],
    mlp_out: "mlp.down_proj",
    outer_norm: "norm",
    transform: None,
    head: &["lm_head.weight"],
    head_bias: &[],
};

/// RMS norm, rotary positions, a gated MLP and no biases. The other arguments are defaults.
fn modern(
    config: &Config,
    max_positions: usize,
    usual_keys: Option<usize>,
    head_size: Option<usize>,
) -> Result<Architecture> {
    if rotary::share(config)?.is_some_and(|share| share != 1.0) {
        return Err(unsupported("partial_rotary_factor"));
    }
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
    Ok(Architecture {
        layers: config.required_size("num_hidden_layers")?,
        hidden_size: config.required_size("hidden_size")?,
        intermediate_size: config.required_size("intermediate_size")?,
        vocabulary: config.required_size("vocab_size")?,
        max_positions,
        masked: false,
        wiring: Wiring::Sequential,
        heads: heads(queries, keys, size),
        local: None,
        scale_by_depth: false,
        centred_norm: false,
        norm_epsilon: config.number("rms_norm_eps")?.unwrap_or(1e-6) as f32,
        rotary: Some(rotary::read(config, size, size, max_positions)?),
        mlp: Mlp { activation: activation(config, "hidden_act", "silu")?, gated: true },
        biases: Biases { projections: false, attention_out: false, mlp: false },
        tied: config.flag("tie_word_embeddings", false)?,
        layout: Layout::OutputsByInputs,
        order: Order::Plain,
        names: LLAMA,
    })
}

fn attention_biases(config: &Config) -> Result<Biases> {
    let bias = config.flag("attention_bias", false)?;
    Ok(Biases { projections: bias, attention_out: bias, mlp: false })
}

/// The sliding window of the layers that `layer_types` names, or else of those from `first` on.
fn sliding(config: &Config, first: usize, depth: usize) -> Result<Option<Local>> {
    let layers = match config.parsed::<Vec<String>>("layer_types", "a list of words")? {
        Some(kinds) => LocalLayers::Flagged(flagged(
            "layer_types",
            &kinds,
            ["full_attention", "sliding_attention"],
            depth,
        )?),
        None => LocalLayers::From(first),
    };
    let span = config.size("sliding_window")?.unwrap_or(4096);
    Ok((!config.is_null("sliding_window")).then_some(Local { span, layers }))
}

pub fn llama(config: &Config) -> Result<Architecture> {
    let biases = Biases { mlp: config.flag("mlp_bias", false)?, ..attention_biases(config)? };
    Ok(Architecture { biases, ..modern(config, 2048, None, None)? })
}

pub fn mistral(config: &Config) -> Result<Architecture> {
    let base = modern(config, 131_072, Some(8), None)?;
    Ok(Architecture { local: sliding(config, 0, base.layers)?, ..base })
}

fn qwen(config: &Config, head_size: Option<usize>) -> Result<Architecture> {
    let base = modern(config, 32_768, Some(32), head_size)?;
    let local = sliding(config, config.count("max_window_layers")?.unwrap_or(28), base.layers)?;
    Ok(Architecture { local: config.flag("use_sliding_window", false)?.then_some(local).flatten(), ..base })
}

pub fn qwen2(config: &Config) -> Result<Architecture> {
    let base = qwen(config, None)?;
    Ok(Architecture { biases: Biases { projections: true, ..base.biases }, ..base })
}

pub fn qwen3(config: &Config) -> Result<Architecture> {
    let names = Names { head_norms: Some(["self_attn.q_norm", "self_attn.k_norm"]), ..LLAMA };
    Ok(Architecture { biases: attention_biases(config)?, names, ..qwen(config, Some(128))? })
}
