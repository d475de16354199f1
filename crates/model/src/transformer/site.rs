//! The matrices of a block, each of which an edit can be added to.

/// A block's linear layers, in execution order. Matrices with the same input count as one. A DeltaNet uses `Projection`
/// and `AttentionOut`.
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

    /// The MLP output projection of each of the `layers`.
    pub fn mlp_outs(layers: &[usize]) -> Vec<Self> {
        layers.iter().copied().map(Self::mlp_out).collect()
    }

    /// All four sites of each of the `layers`, in order, even the MLP sites that a mixture of experts cannot edit.
    pub fn all_in(layers: impl IntoIterator<Item = usize>) -> Vec<Self> {
        layers.into_iter().flat_map(|layer| Module::ALL.map(|module| Self { layer, module })).collect()
    }
}

/// The site's name in cache file names.
impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.layer, ["qkv", "o", "in", ""][self.module as usize])
    }
}
