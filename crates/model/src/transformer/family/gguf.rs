//! Reads a GGUF file's metadata into an [`Architecture`].
//!
//! It is described as llama.cpp runs it, where that differs from transformers: GELU is always the tanh
//! approximation, and these families have no sliding window.

use ldede_core::{Error, Result};
use serde_json::{Value, json};

use crate::config::{Config, unsupported};
use crate::gguf::Gguf;
use crate::transformer::architecture::{Architecture, Biases, Layout, Names, Order};

/// llama.cpp's name for each family, and transformers'. It counts Mistral as `llama`.
const FAMILIES: [(&str, &str); 5] =
    [("gpt2", "gpt2"), ("gptneox", "gpt_neox"), ("llama", "llama"), ("qwen2", "qwen2"), ("qwen3", "qwen3")];

/// Settings that change the arithmetic in ways that no family here has.
const FOREIGN: [&str; 6] = [
    "expert_count",
    "attention.scale",
    "logit_scale",
    "rope.scaling.attn_factor",
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_ext_factor",
];

/// The first parts of the keys that llama.cpp and its tools write, besides the architecture's name.
const USUAL_KEYS: [&str; 5] = ["general", "tokenizer", "split", "quantize", "imatrix"];

/// What each rotary frequency is divided by. It is how Llama 3's scaling is stored.
const ROTARY_FACTORS: &str = "rope_freqs.weight";

const NAMES: Names = Names {
    prefixes: &[],
    embedding: "token_embd",
    positions: "position_embd",
    segments: None,
    blocks: "blk",
    attention_norm: "attn_norm",
    projections: &["attn_q", "attn_k", "attn_v"],
    head_norms: None,
    attention_out: "attn_output",
    mlp_norm: "ffn_norm",
    mlp_in: &["ffn_gate", "ffn_up"],
    mlp_out: "ffn_down",
    output_norms: None,
    layer_scalar: None,
    value_norm: false,
    outer_norm: "output_norm",
    transform: None,
    head: &["output.weight"],
    head_bias: &[],
};

pub fn describe(gguf: &Gguf) -> Result<Architecture> {
    let text = |key: &str| gguf.metadata.get(key).and_then(Value::as_str);
    if let Some(kind) = text("general.type").filter(|&kind| kind != "model") {
        return Err(Error::input(format!("it is not a model, but of the type `{kind}`")).hint(
            "merge an adapter into its model with llama-export-lora, or scan the server that runs both",
        ));
    }
    let name =
        text("general.architecture").ok_or_else(|| Error::input("`general.architecture` is missing"))?;
    let Some(&(_, family)) = FAMILIES.iter().find(|(known, _)| *known == name) else {
        return Err(Error::input(format!("the architecture `{name}` is not supported"))
            .hint(format!("supported in GGUF: {}", FAMILIES.map(|(name, _)| name).join(", ")))
            .hint("serve it, and scan the server: `ldede-patch scan http://127.0.0.1:8080/v1 CARDS`"));
    };
    // Unknown string keys are publishers' notes. Other unknown keys may change the computation, so they are refused.
    let is_foreign = |(key, value): &(&String, &Value)| {
        let space = key.split('.').next().unwrap_or_default();
        space != name && !USUAL_KEYS.contains(&space) && (!value.is_string() || key.contains("hadamard"))
    };
    if let Some((key, _)) = gguf.metadata.iter().find(is_foreign) {
        return Err(Error::input(format!("its setting `{}` is not supported", key.escape_debug()))
            .hint("serve it with the program that it was made for, and scan the server"));
    }
    let own = gguf.metadata.iter().filter_map(|(key, value)| {
        Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), value.clone()))
    });
    let base = super::describe(&as_config(gguf, &Config::of(own.collect()), family)?)?;
    let has = |module: &str, part: &str| gguf.tensor(&format!("blk.0.{module}.{part}")).is_some();
    let names = Names {
        projections: if has("attn_qkv", "weight") { &["attn_qkv"] } else { NAMES.projections },
        head_norms: base.names.head_norms.and(Some(["attn_q_norm", "attn_k_norm"])),
        mlp_in: &NAMES.mlp_in[usize::from(!base.mlp.gated)..],
        ..NAMES
    };
    let mut architecture = Architecture {
        biases: Biases {
            projections: has(names.projections[0], "bias"),
            attention_out: has(names.attention_out, "bias"),
            mlp: has(names.mlp_out, "bias"),
        },
        tied: true,
        layout: Layout::OutputsByInputs,
        // The converter permutes a Llama's queries and keys, and puts GPT-NeoX's in the plain order.
        order: if name == "llama" { Order::Paired } else { Order::Plain },
        names,
        ..base
    };
    slow_rotation(&mut architecture, gguf)?;
    match gguf.names().find(|name| !is_read(name, &architecture)) {
        Some(name) => Err(Error::input(format!("its tensor {name} has no place in this family"))),
        None => Ok(architecture),
    }
}

/// The equivalent `config.json`. `own` is the GGUF metadata under the architecture's prefix.
fn as_config(gguf: &Gguf, own: &Config, family: &str) -> Result<Config> {
    if let Some(name) =
        FOREIGN.iter().find(|name| own.get(name).is_some_and(|value| value.as_f64() != Some(0.0)))
    {
        return Err(unsupported(name));
    }
    let (layers, hidden_size) = (own.required_size("block_count")?, own.required_size("embedding_length")?);
    let (heads, window) = (own.required_size("attention.head_count")?, own.required_size("context_length")?);
    let intermediate_size = own.required_size("feed_forward_length")?;
    let head_size = own.size("attention.key_length")?.unwrap_or(hidden_size / heads).max(1);
    let turning = own.size("rope.dimension_count")?.unwrap_or(head_size);
    let is_classic = family.starts_with("gpt");
    let epsilon = own.required_number(if is_classic {
        "attention.layer_norm_epsilon"
    } else {
        "attention.layer_norm_rms_epsilon"
    })?;
    let embedding = gguf
        .tensor("token_embd.weight")
        .ok_or_else(|| Error::input("tensor token_embd.weight is missing"))?;
    let factor = own.number("rope.scaling.factor")?.or(own.number("rope.scale_linear")?);
    let scaling = own.word("rope.scaling.type")?.unwrap_or("linear");
    let mut settings = match family {
        "gpt2" => json!({
            "n_layer": layers,
            "n_embd": hidden_size,
            "n_head": heads,
            "n_inner": intermediate_size,
            "n_positions": window,
            "layer_norm_epsilon": epsilon,
        }),
        _ => json!({
            "num_hidden_layers": layers,
            "hidden_size": hidden_size,
            "num_attention_heads": heads,
            "num_key_value_heads": own.size("attention.head_count_kv")?.unwrap_or(heads),
            "head_dim": head_size,
            "intermediate_size": intermediate_size,
            "max_position_embeddings": window,
            "layer_norm_eps": epsilon,
            "rms_norm_eps": epsilon,
            "hidden_act": if is_classic { "gelu_new" } else { "silu" },
            "use_parallel_residual": own.flag("use_parallel_residual", true)?,
            // The factor is later multiplied by the head size and rounded down, hence the 0.5.
            "partial_rotary_factor": if turning == head_size { 1.0 } else { (turning as f64 + 0.5) / head_size as f64 },
            "rope_parameters": {
                "rope_type": if factor.is_none() || scaling == "none" { "default" } else { scaling },
                "rope_theta": own.number("rope.freq_base")?,
                "factor": factor,
                "original_max_position_embeddings": own.size("rope.scaling.original_context_length")?,
                "beta_fast": own.number("rope.scaling.yarn_beta_fast")?,
                "beta_slow": own.number("rope.scaling.yarn_beta_slow")?,
            },
        }),
    };
    settings["model_type"] = family.into();
    settings["vocab_size"] = embedding.shape[0].into();
    Ok(Config::of(settings))
}

fn slow_rotation(architecture: &mut Architecture, gguf: &Gguf) -> Result<()> {
    let Some((rotary, tensor)) = architecture.rotary.as_mut().zip(gguf.tensor(ROTARY_FACTORS)) else {
        return Ok(());
    };
    let mut factors = vec![0.0; rotary.frequencies.len()];
    if tensor.shape != [factors.len()] {
        return Err(Error::input(format!(
            "tensor {ROTARY_FACTORS} does not have one factor for each frequency"
        )));
    }
    tensor.format.decode_row(gguf.bytes(tensor), 0, &mut factors)?;
    rotary.frequencies.iter_mut().zip(factors).for_each(|(frequency, factor)| *frequency /= factor);
    Ok(())
}

/// Whether the loader uses this tensor. An ignored tensor might be one that llama.cpp does use.
fn is_read(tensor: &str, architecture: &Architecture) -> bool {
    let Architecture { names, biases, centred_norm, rotary, .. } = architecture;
    let Some((path, part)) = tensor.rsplit_once('.') else { return false };
    let module =
        path.strip_prefix("blk.").and_then(|rest| rest.split_once('.')).map_or(path, |(_, module)| module);
    let has_bias = if names.projections.contains(&module) {
        biases.projections
    } else if names.mlp_in.contains(&module) || module == names.mlp_out {
        biases.mlp
    } else if module == names.attention_out {
        biases.attention_out
    } else if [names.attention_norm, names.mlp_norm, names.outer_norm].contains(&module) {
        *centred_norm
    } else {
        let positional = if rotary.is_some() { "rope_freqs" } else { names.positions };
        let mut others =
            [names.embedding, "output", positional].into_iter().chain(names.head_norms.into_iter().flatten());
        return part == "weight" && others.any(|name| name == module);
    };
    part == "weight" || part == "bias" && has_bias
}
