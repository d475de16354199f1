//! The operations of a transformer, each in two forms.
//!
//! [`fused`] runs on CPU slices, on all cores and with the widest vectors that the processor has.
//! [`plain`] says the same in ordinary candle operations, which any device runs. Tensors are F32,
//! contiguous, and have one row per token.

mod fused;
mod plain;

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

pub use fused::{Decay, DeltaHeads, DeltaInputs, Packed};

/// How the backward pass treats the non-linear steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// True gradients.
    Gradient,
    /// AttnLRP (Achtibat et al., 2024), so that activation × gradient is relevance.
    Lrp,
}

impl Rule {
    /// What each factor of a product of two activations keeps: LRP splits the relevance evenly.
    fn share(self) -> f32 {
        match self {
            Self::Gradient => 1.0,
            Self::Lrp => 0.5,
        }
    }
}

/// How closely a product is worked out on the CPU. A GPU goes by its weights' type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// In F32.
    Exact,
    /// To three or four digits, where that is faster.
    Rough,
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
    /// A row attends to at most this many, itself included.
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
    ends: Vec<usize>,
    /// The same as [`plain`] needs it.
    tilings: plain::Tilings,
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

    fn of(&self, query: usize, span: usize) -> &[u32] {
        let all = &self.rows[query.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[query]];
        &all[..all.len().min(span)]
    }
}

/// The cosine and sine of each row's rotary angles: `[rows, pairs]`.
///
/// Element `i` of a head turns with element `i + pairs`, and any beyond those stay.
#[derive(Debug)]
pub struct Rotation {
    pub cos: Tensor,
    pub sin: Tensor,
}

/// A token and its log-probability.
pub type Choice = (u32, f32);

/// Which form of the operations runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    /// On the CPU only.
    Fused,
    /// On any device.
    Plain,
}

macro_rules! operations {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        impl Kernels {
            $($(#[$doc])*
            pub fn $name(self, $($argument: $type),*) -> Result<$output> {
                match self {
                    Self::Fused => fused::$name($($argument),*),
                    Self::Plain => plain::$name($($argument),*),
                }
            })*
        }
    };
}

// An operation that takes a tensor by value may overwrite it: pass one that nothing else holds.
operations! {
    /// `x + other`, where `other` has the shape of `x` or of one row.
    fn add(x: Tensor, other: &Tensor) -> Tensor;
    fn norm(norm: &Norm, x: &Tensor) -> Tensor;
    /// The gradient at the norm's input `x`. LRP holds the divisor constant.
    fn norm_back(norm: &Norm, x: &Tensor, gradient: &Tensor, rule: Rule) -> Tensor;
    fn activate(mlp: Mlp, x: &Tensor) -> Tensor;
    /// The gradient at the activation's input `x`. LRP passes `f(x) / x` in place of `f′(x)`.
    fn activate_back(mlp: Mlp, x: &Tensor, gradient: &Tensor, rule: Rule) -> Tensor;
    /// Turns the queries and keys of projected rows; a `direction` of −1 is the backward pass.
    fn rotate(heads: Heads, projected: Tensor, rotation: &Rotation, direction: f32) -> Tensor;
    /// Attention of the projected rows' queries over `memory`, whose rows are `[keys | values]`.
    fn attend(heads: Heads, projected: &Tensor, memory: &Tensor, visible: &Visible) -> Tensor;
    /// The gradient at rows that attended to each other. LRP passes dQ/4, dK/4 and dV/2.
    fn attend_back(heads: Heads, projected: &Tensor, visible: &Visible, gradient: &Tensor, rule: Rule) -> Tensor;
    /// `left · right`. Either may be a transposed view.
    fn multiply(left: &Tensor, right: &Tensor, precision: Precision) -> Tensor;
    /// Parts of `xᵀx` that cover its lower triangle: for each range of rows, the columns up to its end.
    fn gram(x: &Tensor, strips: &[Range<usize>], precision: Precision) -> Vec<Tensor>;
    fn log_softmax(logits: Tensor) -> Tensor;
    /// Each row's softmax and log-sum-exp, leaving out the row's token in `without` if it has one.
    fn softmax_without(logits: Tensor, without: &[Option<u32>]) -> (Tensor, Vec<f32>);
    /// Each row's `count` likeliest tokens, the likeliest first and the lower id first in a tie.
    fn likeliest(logits: Tensor, count: usize) -> Vec<Vec<Choice>>;
    /// KL(p ‖ q) of each row, from log-probabilities.
    fn divergence(p: &Tensor, q: &Tensor) -> Vec<f32>;
}
