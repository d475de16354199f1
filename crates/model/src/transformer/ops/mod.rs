//! The operations of a transformer, each in two forms.
//!
//! [`fused`] runs on CPU slices, on all cores and with the widest vectors that the processor has.
//! [`plain`] says the same in ordinary candle operations, which any device runs. Tensors are F32,
//! contiguous, and have one row per token.

mod arguments;
mod fused;
mod plain;
mod tilings;

use std::ops::Range;

pub use arguments::*;
use candle_core::{Result, Tensor};
pub use fused::{Decay, DeltaHeads, DeltaInputs, Packed, Slabs};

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
    /// `height` rows, each the sum of the rows of `x` that `places` sends there.
    fn scatter_rows(x: &Tensor, places: &Tensor, height: usize) -> Tensor;
    fn norm(norm: &Norm, x: &Tensor) -> Tensor;
    /// The gradient at the norm's input `x`. LRP holds the divisor constant.
    fn norm_back(norm: &Norm, x: &Tensor, gradient: &Tensor, rule: Rule) -> Tensor;
    fn activate(mlp: Mlp, x: &Tensor) -> Tensor;
    /// The gradient at the activation's input `x`. LRP passes `f(x) / x` in place of `f′(x)`.
    fn activate_back(mlp: Mlp, x: &Tensor, gradient: &Tensor, rule: Rule) -> Tensor;
    /// Applies RoPE to the queries and keys of projected rows; a `direction` of −1 is the backward pass.
    fn rotate(heads: Heads, projected: Tensor, rotation: &Rotation, direction: f32) -> Tensor;
    /// Attention of the projected rows' queries over `memory`, whose rows are `[keys | values]`. Each head's sink is one
    /// more score, with no value.
    fn attend(heads: Heads, projected: &Tensor, memory: &Tensor, visible: &Visible, sinks: Option<&Tensor>) -> Tensor;
    /// The gradient at rows that attended to each other. LRP passes dQ/4, dK/4 and dV/2.
    fn attend_back(heads: Heads, projected: &Tensor, seen: (&Visible, Option<&Tensor>), gradient: &Tensor, rule: Rule) -> Tensor;
    /// `left · right`. Either may be a transposed view.
    fn multiply(left: &Tensor, right: &Tensor, precision: Precision) -> Tensor;
    /// `x + left · right`.
    fn add_product(x: Tensor, left: &Tensor, right: &Tensor, precision: Precision) -> Tensor;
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
