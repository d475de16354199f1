//! The Qwen families.

use ldede_core::Result;
use serde_json::json;

use super::llama::{HEAD_NORMS, LLAMA, attention_biases, modern, partly_turning, sliding};
use super::settings::{experts, layers_of_type, quotient};
use crate::config::{Config, unsupported};
use crate::transformer::architecture::{
    Architecture, Beside, Biases, DeltaNames, DeltaNet, Experts, Layers, Names, Order,
};
use crate::transformer::ops::{Activation, DeltaHeads};

const QWEN3: Names = Names { head_norms: HEAD_NORMS, ..LLAMA };

const DELTA_NET: DeltaNames = DeltaNames {
    projections: [
        "linear_attn.in_proj_qkv",
        "linear_attn.in_proj_z",
        "linear_attn.in_proj_b",
        "linear_attn.in_proj_a",
    ],
    convolution: "linear_attn.conv1d",
    decay: ["linear_attn.A_log", "linear_attn.dt_bias"],
    norm: "linear_attn.norm",
    out: "linear_attn.out_proj",
};

/// `keys` (KV heads) and `head_size` are defaults. `first` is the default first layer with a sliding window.
fn qwen(config: &Config, keys: usize, head_size: Option<usize>, first: usize) -> Result<Architecture> {
    let base = modern(config, 32_768, Some(keys), head_size)?;
    let local = sliding(config, Layers::From(first), base.layers)?;
    Ok(Architecture { local: config.flag("use_sliding_window", false)?.then_some(local).flatten(), ..base })
}

fn first_sliding(config: &Config) -> Result<usize> {
    Ok(config.count("max_window_layers")?.unwrap_or(28))
}

pub fn qwen2(config: &Config) -> Result<Architecture> {
    let base = qwen(config, 32, None, first_sliding(config)?)?;
    Ok(Architecture { biases: Biases { projections: true, ..base.biases }, ..base })
}

pub fn qwen3(config: &Config) -> Result<Architecture> {
    let base = qwen(config, 32, Some(128), first_sliding(config)?)?;
    Ok(Architecture { biases: attention_biases(config)?, names: QWEN3, ..base })
}

pub fn qwen3_moe(config: &Config) -> Result<Architecture> {
    if config.size("decoder_sparse_step")?.is_some_and(|step| step != 1) {
        return Err(unsupported("decoder_sparse_step"));
    }
    if config.get("mlp_only_layers").is_some_and(|layers| *layers != json!([])) {
        return Err(unsupported("mlp_only_layers"));
    }
    let experts = Experts {
        renormalised: config.flag("norm_topk_prob", false)?,
        ..experts(config, (128, 8), config.size("moe_intermediate_size")?.unwrap_or(768))?
    };
    Ok(Architecture {
        experts: Some(experts),
        biases: attention_biases(config)?,
        names: QWEN3,
        ..qwen(config, 4, None, 0)?
    })
}

/// Text has one position a token, so its rotary positions are plain ones, whatever `mrope_section` says of images.
pub fn qwen3_5(config: &Config) -> Result<Architecture> {
    let config = &config.or(json!({
        "partial_rotary_factor": 0.25,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    }));
    let base = partly_turning(config, 32_768, Some(4), Some(256))?;
    // The convolution has the MLP's activation.
    if base.mlp.activation != Activation::Silu {
        return Err(unsupported("hidden_act"));
    }
    let keys = config.required_size("linear_num_key_heads")?;
    let heads = DeltaHeads {
        keys,
        key_size: config.size("linear_key_head_dim")?.unwrap_or(128),
        values: keys * quotient(config, "linear_num_value_heads", "linear_num_key_heads")?,
        value_size: config.size("linear_value_head_dim")?.unwrap_or(128),
    };
    let usual = Layers::AllButLastOf(config.size("full_attention_interval")?.unwrap_or(4));
    let layers = layers_of_type(config, "linear_attention", base.layers)?.unwrap_or(usual);
    let taps = config.size("linear_conv_kernel_dim")?.unwrap_or(4);
    Ok(Architecture {
        delta_net: Some(DeltaNet { layers, heads, taps, names: DELTA_NET }),
        norm_offset: true,
        biases: attention_biases(config)?,
        order: Order::Gated,
        // transformers also loads this family from the multimodal model's checkpoint.
        names: Names { prefixes: &["model.language_model.", "model."], ..QWEN3 },
        ..base
    })
}

pub fn qwen3_5_moe(config: &Config) -> Result<Architecture> {
    let shared = config.size("shared_expert_intermediate_size")?.unwrap_or(512);
    let base = qwen3_5(&config.or(json!({"intermediate_size": shared, "num_key_value_heads": 2})))?;
    let experts = experts(config, (256, 8), config.size("moe_intermediate_size")?.unwrap_or(512))?;
    let names = Names {
        mlp_in: &["mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"],
        mlp_out: "mlp.shared_expert.down_proj",
        ..base.names
    };
    Ok(Architecture {
        intermediate_size: shared,
        experts: Some(Experts { beside: Beside::Gated, ..experts }),
        names,
        ..base
    })
}
