//! The matrices of a block, each of which an edit can be added to.

use std::ops::{Index, IndexMut};

use super::architecture::{Architecture, DeltaNet};
use super::weights::{Block, Linear};

/// In the order that a token meets them. Matrices that read the same input count as one. A DeltaNet has attention's two.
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
}

impl Site {
    pub fn mlp_out(layer: usize) -> Self {
        Self { layer, module: Module::MlpOut }
    }

    /// The MLP output projection of each.
    pub fn mlp_outs(layers: &[usize]) -> Vec<Self> {
        layers.iter().copied().map(Self::mlp_out).collect()
    }

    /// Every matrix of each, in order. A mixture of experts has no MLP sites.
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
    /// The matrices of a block that can be edited. An expert's cannot: most tokens never reach it, and a patch has no way
    /// to say which slice of a fused tensor is meant.
    pub fn modules(&self) -> &'static [Module] {
        &Module::ALL[..if self.experts.is_some() { 2 } else { 4 }]
    }

    /// Every matrix of these layers that can be edited, in order.
    pub fn sites_in(&self, layers: Vec<usize>) -> Vec<Site> {
        Site::all_in(layers).into_iter().filter(|site| self.modules().contains(&site.module)).collect()
    }

    /// The last of a layer's matrices that can be edited.
    pub fn last_site(&self, layer: usize) -> Site {
        Site { layer, module: if self.experts.is_some() { Module::AttentionOut } else { Module::MlpOut } }
    }

    pub fn inputs_of(&self, Site { layer, module }: Site) -> usize {
        match module {
            Module::Projection | Module::MlpIn => self.hidden_size,
            Module::AttentionOut => {
                self.delta_net_at(layer).map_or(self.heads.query_width(), |net| net.heads.value_width())
            }
            Module::MlpOut => self.intermediate_size,
        }
    }

    pub fn outputs_of(&self, site: Site) -> usize {
        self.stored_as(site).iter().map(|(_, outputs)| outputs).sum()
    }

    /// The checkpoint's modules that make up a matrix, each with its outputs.
    pub(super) fn stored_as(&self, Site { layer, module }: Site) -> Vec<(&'static str, usize)> {
        let Self { names, heads, hidden_size, .. } = *self;
        let paired = |names: &[&'static str], outputs: &[usize]| {
            names.iter().copied().zip(outputs.iter().copied()).collect()
        };
        match (module, self.delta_net_at(layer)) {
            (Module::Projection, Some(&DeltaNet { names, heads, .. })) => paired(
                &names.projections,
                &[heads.mixed_width(), heads.value_width(), heads.values, heads.values],
            ),
            (Module::Projection, None) if names.projections.len() == 1 => {
                paired(names.projections, &[heads.projected_width()])
            }
            (Module::Projection, None) => {
                let queries = heads.query_width() + self.attention_gates();
                paired(names.projections, &[queries, heads.key_width(), heads.key_width()])
            }
            (Module::AttentionOut, net) => {
                vec![(net.map_or(names.attention_out, |net| net.names.out), hidden_size)]
            }
            (Module::MlpIn, _) => paired(names.mlp_in, &[self.inner() / names.mlp_in.len(); 2]),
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
