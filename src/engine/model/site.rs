//! The matrices of a block, each of which an edit can be added to.

use std::ops::{Index, IndexMut};

use super::architecture::Architecture;
use super::weights::{Block, Linear};

/// In the order that a token meets them. Matrices that read the same input count as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Module {
    /// The queries, keys and values.
    Projection,
    AttentionOut,
    MlpIn,
    MlpOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    pub layer: usize,
    pub module: Module,
}

impl Module {
    pub const ALL: [Self; 4] = [Self::Projection, Self::AttentionOut, Self::MlpIn, Self::MlpOut];

    /// Whether its outputs are added to the residual stream.
    pub fn writes_to_stream(self) -> bool {
        matches!(self, Self::AttentionOut | Self::MlpOut)
    }
}

impl Site {
    pub fn mlp_out(layer: usize) -> Self {
        Self { layer, module: Module::MlpOut }
    }

    /// The MLP output projection of each.
    pub fn mlp_outs(layers: &[usize]) -> Vec<Self> {
        layers.iter().copied().map(Self::mlp_out).collect()
    }

    /// Every matrix of each, in order.
    pub fn all_in(layers: impl IntoIterator<Item = usize>) -> Vec<Self> {
        layers.into_iter().flat_map(|layer| Module::ALL.map(|module| Self { layer, module })).collect()
    }
}

/// What cached files are named by.
impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.layer, ["qkv", "o", "in", ""][self.module as usize])
    }
}

impl Architecture {
    pub fn inputs_of(&self, module: Module) -> usize {
        match module {
            Module::Projection | Module::MlpIn => self.hidden_size,
            Module::AttentionOut => self.heads.query_width(),
            Module::MlpOut => self.intermediate_size,
        }
    }

    pub fn outputs_of(&self, module: Module) -> usize {
        self.stored_as(module).iter().map(|(_, outputs)| outputs).sum()
    }

    /// The checkpoint's modules that make up a matrix, each with its outputs.
    pub(super) fn stored_as(&self, module: Module) -> Vec<(&'static str, usize)> {
        let Self { names, heads, hidden_size, intermediate_size, .. } = *self;
        match (module, names.projections) {
            (Module::Projection, &[fused]) => vec![(fused, heads.projected_width())],
            (Module::Projection, apart) => apart
                .iter()
                .copied()
                .zip([heads.query_width(), heads.key_width(), heads.key_width()])
                .collect(),
            (Module::AttentionOut, _) => vec![(names.attention_out, hidden_size)],
            (Module::MlpIn, _) => names.mlp_in.iter().map(|&name| (name, intermediate_size)).collect(),
            (Module::MlpOut, _) => vec![(names.mlp_out, hidden_size)],
        }
    }
}

impl Index<Module> for Block {
    type Output = Linear;

    fn index(&self, module: Module) -> &Linear {
        &self.linears[module as usize]
    }
}

impl IndexMut<Module> for Block {
    fn index_mut(&mut self, module: Module) -> &mut Linear {
        &mut self.linears[module as usize]
    }
}
