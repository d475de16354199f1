//! What sets one model family apart from another, as data.

use crate::engine::model::ops::{Heads, Mlp};

/// Everything that the passes need to know besides the weights.
#[derive(Clone, Debug)]
pub struct Architecture {
    pub layers: usize,
    pub hidden_size: usize,
    /// MLP neurons in a layer.
    pub intermediate_size: usize,
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub max_positions: usize,
    /// It fills in masks, and every token attends to every other.
    pub masked: bool,
    pub wiring: Wiring,
    pub heads: Heads,
    pub local: Option<Local>,
    /// Layer `n` divides its attention scores by `n + 1` as well.
    pub scale_by_depth: bool,
    /// Layer norm with a bias, rather than RMS norm.
    pub centred_norm: bool,
    pub norm_epsilon: f32,
    /// Positions are learned when there is none.
    pub rotary: Option<Rotary>,
    pub mlp: Mlp,
    pub biases: Biases,
    /// The embedding doubles as the head, unless the checkpoint has one of its own.
    pub tied: bool,
    pub layout: Layout,
    pub order: Order,
    pub names: Names,
}

/// Where a layer's norms stand, and what its MLP reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// Attention and then the MLP read a normalised copy of the stream, and add to the stream.
    Sequential,
    /// Likewise, but both read the layer's input.
    Parallel,
    /// The stream itself is normalised after each sum. That norm runs as the start of the next step.
    PostNorm,
}

/// The layers that attend to near tokens only.
#[derive(Clone, Debug)]
pub struct Local {
    pub span: usize,
    pub layers: LocalLayers,
}

#[derive(Clone, Debug)]
pub enum LocalLayers {
    From(usize),
    Flagged(Vec<bool>),
}

#[derive(Clone, Debug)]
pub struct Rotary {
    /// The angle per position of each pair that turns.
    pub frequencies: Vec<f32>,
    /// Turning also lengthens a pair by this.
    pub gain: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Biases {
    pub projections: bool,
    pub attention_out: bool,
    pub mlp: bool,
}

/// How a family stores a linear layer's matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    InputsByOutputs,
    OutputsByInputs,
}

/// How a family orders the outputs of its attention projections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As the passes want them: all queries, all keys, all values.
    Plain,
    /// A head's query, key and value, and then the next head's.
    ByHead,
    /// Plain, but the two elements of a rotary pair are neighbours.
    Paired,
}

/// Module names in the checkpoint. Matrices listed together are joined by their outputs.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    /// Before every name but the head's, unless the bare model was saved.
    pub prefix: &'static str,
    pub embedding: &'static str,
    pub positions: &'static str,
    /// A table whose first row is added to every position.
    pub segments: Option<&'static str>,
    pub blocks: &'static str,
    pub attention_norm: &'static str,
    pub projections: &'static [&'static str],
    /// Of each query head, and of each key head.
    pub head_norms: Option<[&'static str; 2]>,
    pub attention_out: &'static str,
    pub mlp_norm: &'static str,
    pub mlp_in: &'static [&'static str],
    pub mlp_out: &'static str,
    /// The norm that belongs to no layer: the last, or with [`Wiring::PostNorm`] the first.
    pub outer_norm: &'static str,
    /// A linear layer and a norm, with the activation between them, before the head.
    pub transform: Option<[&'static str; 2]>,
    /// The head's matrix and its bias, each under any of its spellings.
    pub head: &'static [&'static str],
    pub head_bias: &'static [&'static str],
}

impl Architecture {
    /// The shape of a layer's attention.
    pub fn heads_of(&self, layer: usize) -> Heads {
        let local = self.local.as_ref().filter(|local| match &local.layers {
            LocalLayers::From(first) => layer >= *first,
            LocalLayers::Flagged(flags) => flags[layer],
        });
        let depth = if self.scale_by_depth { layer + 1 } else { 1 };
        let span = local.map_or(usize::MAX, |local| local.span);
        Heads { scale: self.heads.scale / depth as f32, span, ..self.heads }
    }

    /// For each projected column, which of the stored outputs it is.
    pub fn projection_order(&self) -> Option<Vec<usize>> {
        let Heads { queries, keys, size, .. } = self.heads;
        let pairs = self.rotary.as_ref().map_or(0, |rotary| rotary.frequencies.len());
        let stored = |column: usize| {
            let (head, at) = (column / size, column % size);
            match self.order {
                Order::ByHead => (head % queries * 3 + head / queries) * size + at,
                _ if head < queries + keys && at < 2 * pairs => head * size + at % pairs * 2 + at / pairs,
                _ => column,
            }
        };
        (self.order != Order::Plain).then(|| (0..self.heads.projected_width()).map(stored).collect())
    }

    /// The most tokens in a prompt and its ending. A masked model's text is closed by two more.
    pub fn room(&self) -> usize {
        self.max_positions - if self.masked { 2 } else { 0 }
    }

    /// The outputs of an MLP's first matrix.
    pub fn inner(&self) -> usize {
        self.intermediate_size * self.names.mlp_in.len()
    }

    /// The weights in one layer's matrices.
    pub fn layer_weights(&self) -> u64 {
        let outputs =
            self.heads.projected_width() + self.heads.query_width() + self.inner() + self.intermediate_size;
        self.hidden_size as u64 * outputs as u64
    }

    pub fn head_weights(&self) -> u64 {
        self.hidden_size as u64 * self.vocabulary as u64
    }
}
