//! What the operations are given besides tensors.

use candle_core::{Device, Result, Tensor};

use super::tilings::Tilings;

/// How the backward pass treats the non-linear steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// True gradients.
    Gradient,
    /// AttnLRP (Achtibat et al., 2024), so that activation × gradient is relevance.
    Lrp,
}

impl Rule {
    /// The gradient's scale at each factor of a product of two activations: LRP splits the relevance evenly.
    pub(super) fn share(self) -> f32 {
        match self {
            Self::Gradient => 1.0,
            Self::Lrp => 0.5,
        }
    }
}

/// Matmul precision on the CPU. On a GPU the weights' dtype decides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// In F32.
    Exact,
    /// In 16-bit integers, to three or four digits, where the processor makes that faster.
    Int16,
}

/// Layer norm when `centred`, else RMS norm.
#[derive(Clone, Debug)]
pub struct Norm {
    pub centred: bool,
    pub epsilon: f32,
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

/// An activation function. Each has the form `x · gate(x)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Gelu,
    GeluTanh,
    Silu,
    Relu,
}

/// The MLP's non-linearity: `f(x)`, or `f(a) · b` on rows `[a | b]` when `gated`.
#[derive(Clone, Copy, Debug)]
pub struct Mlp {
    pub activation: Activation,
    pub gated: bool,
}

/// The shape of attention. A projected row is `[queries | keys | values]`.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub queries: usize,
    /// Fewer than `queries` under grouped-query attention.
    pub keys: usize,
    pub size: usize,
    pub scale: f32,
    /// The sliding window: a token attends to at most this many tokens, itself included.
    pub span: usize,
}

impl Heads {
    pub fn query_width(&self) -> usize {
        self.queries * self.size
    }

    pub fn key_width(&self) -> usize {
        self.keys * self.size
    }

    pub fn projected_width(&self) -> usize {
        self.query_width() + 2 * self.key_width()
    }
}

/// For each query row, the key rows that it may attend to, the nearest first.
#[derive(Debug, Default)]
pub struct Visible {
    rows: Vec<u32>,
    pub(super) ends: Vec<usize>,
    /// The same attention pattern as cached indices and masks, for the plain (non-fused) attention.
    pub(super) tilings: Tilings,
}

impl Visible {
    pub fn push(&mut self, rows: impl Iterator<Item = u32>) {
        self.rows.extend(rows);
        self.ends.push(self.rows.len());
    }

    /// For each query, the row `back` tokens before it, and a column that is 0 where there is none and 1 elsewhere.
    pub fn ancestors(&self, back: usize, device: &Device) -> Result<(Tensor, Tensor)> {
        let found = (0..self.ends.len()).map(|query| self.of(query, usize::MAX).get(back));
        let present = Tensor::from_iter(found.clone().map(|row| f32::from(row.is_some())), device)?;
        Ok((Tensor::from_iter(found.map(|row| row.copied().unwrap_or(0)), device)?, present.unsqueeze(1)?))
    }

    pub(super) fn of(&self, query: usize, span: usize) -> &[u32] {
        let all = &self.rows[query.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[query]];
        &all[..all.len().min(span)]
    }
}

/// The cosine and sine of each row's rotary angles: `[rows, pairs]`.
///
/// Element `i` of a head is rotated with element `i + pairs`. Elements from `2 · pairs` on are unchanged.
#[derive(Debug)]
pub struct Rotation {
    pub cos: Tensor,
    pub sin: Tensor,
    /// `[rows, 1]`: a factor on each query, unless all are 1.
    pub query_growth: Option<Tensor>,
}

/// A token and its log-probability.
pub type Choice = (u32, f32);
