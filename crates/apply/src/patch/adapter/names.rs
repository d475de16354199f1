//! What each tensor in an adapter's file is, by its name.

use std::collections::HashMap;

use crate::checkpoint::{Checkpoint, WRAPPERS};

/// What a saved tensor gives to a parameter of the base model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// `[rank, in]`.
    LoraA,
    /// `[out, rank]`.
    LoraB,
    /// As `LoraA` and `LoraB`, for a table whose rows are looked up.
    EmbeddingA,
    EmbeddingB,
    /// DoRA's length for each output's weights.
    Magnitude,
    /// New values for the rows that `trainable_token_indices` lists.
    TokenRows,
    /// All of its values, saved under its own name.
    Whole,
    /// All of the values of a trained copy (`modules_to_save`), which no other layer shares.
    Copy,
    /// All of the values beneath a LoRA layer or a trained copy.
    Beneath,
}

/// Each suffix of a PEFT tensor name, with the parameter's own suffix and the role. The first match wins.
const ENDINGS: [(&str, &str, Role); 18] = [
    (".lora_magnitude_vector", ".weight", Role::Magnitude),
    (".lora_magnitude_vector.weight", ".weight", Role::Magnitude),
    (".lora_A.weight", ".weight", Role::LoraA),
    (".lora_B.weight", ".weight", Role::LoraB),
    (".lora_embedding_A", ".weight", Role::EmbeddingA),
    (".lora_embedding_B", ".weight", Role::EmbeddingB),
    (".token_adapter.trainable_tokens_delta", ".weight", Role::TokenRows),
    (".token_adapter.base_layer.weight", ".weight", Role::Beneath),
    (".base_layer.weight", ".weight", Role::Beneath),
    (".base_layer.bias", ".bias", Role::Beneath),
    (".original_module.weight", ".weight", Role::Beneath),
    (".original_module.bias", ".bias", Role::Beneath),
    (".modules_to_save.weight", ".weight", Role::Copy),
    (".modules_to_save.bias", ".bias", Role::Copy),
    (".modules_to_save.default.weight", ".weight", Role::Copy),
    (".modules_to_save.default.bias", ".bias", Role::Copy),
    (".weight", ".weight", Role::Whole),
    (".bias", ".bias", Role::Whole),
];

/// The parameter's name in the model as it was trained, and what the saved tensor is to it.
/// `None` for what is no part of LoRA or DoRA.
pub fn parse(saved: &str) -> Option<(String, Role)> {
    let parts: Vec<&str> = saved.split('.').filter(|part| !WRAPPERS.contains(part)).collect();
    let name = parts.join(".");
    let name = name.strip_prefix("module.").unwrap_or(&name);
    let name = name.strip_prefix("base_model.model.").unwrap_or(name);
    let (module, ending, role) =
        ENDINGS.iter().find_map(|&(theirs, own, role)| Some((name.strip_suffix(theirs)?, own, role)))?;
    (!module.contains(".lora_")).then(|| (format!("{module}{ending}"), role))
}

/// A checkpoint's tensors, by the names that they have once transformers has loaded them.
pub(super) struct Stored<'a>(HashMap<String, Vec<&'a str>>);

impl<'a> Stored<'a> {
    pub fn of(base: &'a Checkpoint) -> Self {
        let mut names = HashMap::<_, Vec<_>>::new();
        base.names().for_each(|name| names.entry(bare(name)).or_default().push(name));
        Self(names)
    }

    /// The tensor of that name, or else the only one that differs in its containers or in a first part such as `transformer`.
    pub fn find(&self, parameter: &str) -> Option<&'a str> {
        let bare = bare(parameter);
        let inner = |name: &'_ str| {
            name.split_once('.').map(|(_, rest)| rest.to_owned()).filter(|rest| rest.contains('.'))
        };
        let found = (self.0.get(&bare).or_else(|| self.0.get(&inner(&bare)?))).or_else(|| {
            self.0
                .iter()
                .filter(|(name, _)| name.ends_with(&bare) && inner(name).as_ref() == Some(&bare))
                .min()
                .map(|(_, found)| found)
        })?;
        found.iter().find(|&&name| name == parameter || found.len() == 1).copied()
    }
}

/// Without the containers that transformers adds, drops or reorders on loading, and with its name for a mixture.
fn bare(name: &str) -> String {
    let parts = name.split('.').filter(|part| !["model", "language_model", "vision_model"].contains(part));
    Vec::from_iter(parts.map(|part| if part == "block_sparse_moe" { "mlp" } else { part })).join(".")
}

/// `h.0.mlp` for `h.0.mlp.weight`.
pub(super) fn module_of(parameter: &str) -> &str {
    parameter.rsplit_once('.').map_or(parameter, |(module, _)| module)
}

/// Whether this is the table of token embeddings.
pub(super) fn is_embedding(parameter: &str) -> bool {
    is_weight_of(parameter, &["embed_tokens", "wte", "embed_in"])
}

/// Whether this is the matrix of the output layer.
pub(super) fn is_head(parameter: &str) -> bool {
    is_weight_of(parameter, &["lm_head", "embed_out"])
}

/// Whether its first dimension is the size of the vocabulary.
pub(super) fn has_a_row_per_token(parameter: &str) -> bool {
    is_embedding(parameter) || is_head(&format!("{}.weight", module_of(parameter)))
}

fn is_weight_of(parameter: &str, modules: &[&str]) -> bool {
    let module = parameter.strip_suffix(".weight").and_then(|module| module.rsplit('.').next());
    module.is_some_and(|module| modules.contains(&module))
}
