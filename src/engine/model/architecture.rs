//! Each model family as a description of the one transformer.

use std::f64::consts::TAU;

use super::config::Config;
use crate::engine::ops::{Activation, Heads, Mlp};
use crate::{Error, Result};

/// Everything that the passes need to know besides the weights.
#[derive(Clone, Debug)]
pub struct Architecture {
    pub layers: usize,
    pub width: usize,
    /// MLP neurons in a layer.
    pub neurons: usize,
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub window: usize,
    pub heads: Heads,
    /// Layer `n` divides its attention scores by `n + 1` as well.
    pub scale_by_depth: bool,
    /// Layer norm with a bias, rather than RMS norm.
    pub centred_norm: bool,
    pub norm_epsilon: f32,
    /// Rotary angles per position. Positions are learned when there are none.
    pub frequencies: Option<Vec<f32>>,
    pub mlp: Mlp,
    pub attention_bias: bool,
    pub mlp_bias: bool,
    /// The embedding doubles as the head, unless the checkpoint has one of its own.
    pub tied: bool,
    pub layout: Layout,
    pub names: &'static Names,
}

/// How a family stores a linear layer's matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    InputsByOutputs,
    OutputsByInputs,
}

/// Module names in the checkpoint. Matrices listed together are joined by their outputs.
#[derive(Debug)]
pub struct Names {
    /// Before every name but the head's, unless the bare model was saved.
    pub prefix: &'static str,
    pub embedding: &'static str,
    pub positions: &'static str,
    pub blocks: &'static str,
    pub attention_norm: &'static str,
    pub projections: &'static [&'static str],
    pub attention_out: &'static str,
    pub mlp_norm: &'static str,
    pub mlp_in: &'static [&'static str],
    pub mlp_out: &'static str,
    pub final_norm: &'static str,
    pub head: &'static str,
}

const GPT2: Names = Names {
    prefix: "transformer.",
    embedding: "wte",
    positions: "wpe",
    blocks: "h",
    attention_norm: "ln_1",
    projections: &["attn.c_attn"],
    attention_out: "attn.c_proj",
    mlp_norm: "ln_2",
    mlp_in: &["mlp.c_fc"],
    mlp_out: "mlp.c_proj",
    final_norm: "ln_f",
    head: "lm_head",
};

const LLAMA: Names = Names {
    prefix: "model.",
    embedding: "embed_tokens",
    positions: "",
    blocks: "layers",
    attention_norm: "input_layernorm",
    projections: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_out: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    mlp_in: &["mlp.gate_proj", "mlp.up_proj"],
    mlp_out: "mlp.down_proj",
    final_norm: "norm",
    head: "lm_head",
};

/// Less leaves no room for a prompt and a value.
const SMALLEST_WINDOW: usize = 16;

type Describe = fn(&Config) -> Result<Architecture>;
const FAMILIES: [(&str, Describe); 2] = [("gpt2", gpt2), ("llama", llama)];

impl Architecture {
    pub fn describe(config: &Config) -> Result<Self> {
        let family = config.word("model_type")?.ok_or_else(|| Error::input("`model_type` is missing"))?;
        let Some((_, describe)) = FAMILIES.iter().find(|(name, _)| *name == family) else {
            return Err(Error::input(format!("the architecture `{family}` is not supported"))
                .hint(format!("supported: {}", FAMILIES.map(|(name, _)| name).join(", "))));
        };
        if config.get("quantization_config").is_some() {
            return Err(Error::input("the model is quantised (`quantization_config`)")
                .hint("patch the unquantised model, then quantise"));
        }
        let class = config.get("architectures").and_then(|classes| classes.get(0)?.as_str());
        if let Some(class) = class.filter(|class| class.contains("For") && !class.ends_with("ForCausalLM")) {
            return Err(Error::input(format!("`{class}` does not generate text")));
        }
        let architecture = describe(config)?;
        if architecture.window < SMALLEST_WINDOW {
            return Err(Error::input(format!("the model's window is under {SMALLEST_WINDOW} tokens")));
        }
        Ok(architecture)
    }
}

fn unsupported(setting: &str) -> Error {
    Error::input(format!("the setting {setting} is not supported"))
}

fn activation(config: &Config, name: &str, default: &str) -> Result<Activation> {
    match config.word(name)?.unwrap_or(default) {
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Ok(Activation::GeluTanh),
        "silu" | "swish" => Ok(Activation::Silu),
        "relu" => Ok(Activation::Relu),
        other => Err(unsupported(&format!("`{name}: {other}`"))),
    }
}

fn quotient(whole: (&str, usize), part: (&str, usize)) -> Result<usize> {
    if whole.1.is_multiple_of(part.1) {
        Ok(whole.1 / part.1)
    } else {
        Err(Error::input(format!("`{}` is not a multiple of `{}`", whole.0, part.0)))
    }
}

fn gpt2(config: &Config) -> Result<Architecture> {
    if config.flag("add_cross_attention", false)? {
        return Err(unsupported("`add_cross_attention`"));
    }
    let (width, queries) = (config.required_size("n_embd")?, config.required_size("n_head")?);
    let size = quotient(("n_embd", width), ("n_head", queries))?;
    let scale = if config.flag("scale_attn_weights", true)? { (size as f32).sqrt().recip() } else { 1.0 };
    Ok(Architecture {
        layers: config.required_size("n_layer")?,
        width,
        neurons: config.size("n_inner")?.unwrap_or(4 * width),
        vocabulary: config.required_size("vocab_size")?,
        window: config.size("n_positions")?.unwrap_or(1024),
        heads: Heads { queries, keys: queries, size, scale },
        scale_by_depth: config.flag("scale_attn_by_inverse_layer_idx", false)?,
        centred_norm: true,
        norm_epsilon: config.number("layer_norm_epsilon")?.unwrap_or(1e-5) as f32,
        frequencies: None,
        mlp: Mlp { activation: activation(config, "activation_function", "gelu_new")?, gated: false },
        attention_bias: true,
        mlp_bias: true,
        tied: config.flag("tie_word_embeddings", true)?,
        layout: Layout::InputsByOutputs,
        names: &GPT2,
    })
}

fn llama(config: &Config) -> Result<Architecture> {
    let (width, queries) =
        (config.required_size("hidden_size")?, config.required_size("num_attention_heads")?);
    let keys = config.size("num_key_value_heads")?.unwrap_or(queries);
    quotient(("num_attention_heads", queries), ("num_key_value_heads", keys))?;
    let size = match config.size("head_dim")? {
        Some(size) => size,
        None => quotient(("hidden_size", width), ("num_attention_heads", queries))?,
    };
    Ok(Architecture {
        layers: config.required_size("num_hidden_layers")?,
        width,
        neurons: config.required_size("intermediate_size")?,
        vocabulary: config.required_size("vocab_size")?,
        window: config.size("max_position_embeddings")?.unwrap_or(2048),
        heads: Heads { queries, keys, size, scale: (size as f32).sqrt().recip() },
        scale_by_depth: false,
        centred_norm: false,
        norm_epsilon: config.number("rms_norm_eps")?.unwrap_or(1e-6) as f32,
        frequencies: Some(frequencies(config, size)?),
        mlp: Mlp { activation: activation(config, "hidden_act", "silu")?, gated: true },
        attention_bias: config.flag("attention_bias", false)?,
        mlp_bias: config.flag("mlp_bias", false)?,
        tied: config.flag("tie_word_embeddings", false)?,
        layout: Layout::OutputsByInputs,
        names: &LLAMA,
    })
}

/// Rotary frequencies, from `rope_parameters` (transformers 5) or `rope_theta` and `rope_scaling`.
fn frequencies(config: &Config, size: usize) -> Result<Vec<f32>> {
    let rope = config.section("rope_scaling").or(config.section("rope_parameters")).unwrap_or_default();
    let either = |name| Ok::<_, Error>(rope.number(name)?.or(config.number(name)?));
    if either("partial_rotary_factor")?.is_some_and(|factor| factor != 1.0) {
        return Err(unsupported("`partial_rotary_factor`"));
    }
    if config.flag("rope_interleaved", false)? {
        return Err(unsupported("`rope_interleaved`"));
    }
    if !size.is_multiple_of(2) || size > 4096 {
        return Err(Error::input("rotary positions need an even head size of at most 4096"));
    }
    let theta = either("rope_theta")?.unwrap_or(10_000.0);
    let plain = (0..size / 2).map(|pair| theta.powf(-2.0 * pair as f64 / size as f64));
    match rope.word("rope_type")?.or(rope.word("type")?).unwrap_or("default") {
        "default" => Ok(plain.map(|frequency| frequency as f32).collect()),
        "llama3" => {
            // Slow waves are slowed by `factor`, fast ones are left, and those between are blended.
            let (factor, span) =
                (rope.required_number("factor")?, rope.required_number("original_max_position_embeddings")?);
            let (low, high) =
                (rope.required_number("low_freq_factor")?, rope.required_number("high_freq_factor")?);
            let blend = |frequency: f64| ((span * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
            Ok(plain.map(|f| (f * (blend(f) + (1.0 - blend(f)) / factor)) as f32).collect())
        }
        other => Err(unsupported(&format!("`rope_type: {other}`"))),
    }
}
