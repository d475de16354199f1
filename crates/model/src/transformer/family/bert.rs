//! BERT, with its head for masked tokens.

use ldede_core::Result;

use super::gpt::{Keys, NEOX_KEYS, classic};
use crate::config::{Config, unsupported};
use crate::transformer::architecture::{Architecture, Names, Wiring};

const BERT: Names = Names {
    prefixes: &["bert."],
    embedding: "embeddings.word_embeddings",
    positions: "embeddings.position_embeddings",
    segments: Some("embeddings.token_type_embeddings"),
    blocks: "encoder.layer",
    attention_norm: "attention.output.LayerNorm",
    projections: &["attention.self.query", "attention.self.key", "attention.self.value"],
    head_norms: None,
    attention_out: "attention.output.dense",
    mlp_norm: "output.LayerNorm",
    mlp_in: &["intermediate.dense"],
    mlp_out: "output.dense",
    output_norms: None,
    layer_scalar: None,
    value_norm: false,
    outer_norm: "embeddings.LayerNorm",
    transform: Some(["cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm"]),
    head: &["cls.predictions.decoder.weight"],
    head_bias: &["cls.predictions.decoder.bias", "cls.predictions.bias"],
};

pub fn bert(config: &Config) -> Result<Architecture> {
    if let Some(kind) = config.word("position_embedding_type")?.filter(|&kind| kind != "absolute") {
        return Err(unsupported(&format!("position_embedding_type: {kind}")));
    }
    if config.flag("is_decoder", false)? {
        return Err(unsupported("is_decoder: true"));
    }
    let keys = Keys {
        max_positions: ("max_position_embeddings", 512),
        epsilon: ("layer_norm_eps", 1e-12),
        ..NEOX_KEYS
    };
    Ok(Architecture { masked: true, wiring: Wiring::PostNorm, ..classic(config, keys, BERT, true)? })
}
