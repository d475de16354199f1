//! The operations as CPU kernels.

mod attention;
mod delta_rule;
mod lanes;
mod lines;
mod panels;
mod pointwise;
mod product;
mod slices;
mod tiles;
mod vocabulary;

pub use attention::{attend, attend_back, rotate};
pub use delta_rule::{Decay, DeltaHeads, DeltaInputs};
pub use panels::Slabs;
pub use pointwise::{activate, activate_back, add, norm, norm_back, scatter_rows};
pub use product::{Packed, add_product, gram, multiply};
pub use vocabulary::{divergence, likeliest, log_softmax, softmax_without};
