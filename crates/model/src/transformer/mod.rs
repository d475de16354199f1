//! One transformer implementation for every model family: weights, a forward pass, and an explicit backward pass.

mod architecture;
mod batching;
mod block;
mod budget;
mod edit;
mod family;
mod forward;
mod generate;
mod grad;
mod head;
mod held;
mod load;
mod matrix;
mod ops;
mod rounding;
mod rows;
mod score;
mod site;
mod stored;
mod tamper;
#[cfg(test)]
mod tests;
mod trained;
mod tree;
mod weights;

pub use architecture::Architecture;
pub use block::Trace;
pub use grad::Tape;
pub use head::{HEAD_ROWS, even_chunks, log_sigmoid};
pub use matrix::OPERATIONS;
pub use ops::Rule;
pub use rounding::Quantize;
pub use rows::Rows;
pub use site::{Module, Site};
pub use stored::Stored;
pub use trained::Trained;
pub use tree::{Tree, batches};
pub use weights::{LowRank, Model};
