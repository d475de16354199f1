//! Runs a language model: the transformer with its gradients, its tokenizer and chat template, and GGUF files.

pub mod binding;
mod cache;
mod config;
#[cfg(test)]
mod fixtures;
pub mod gguf;
pub mod hardware;
pub mod lm;
mod loaded;
pub mod matmul;
pub mod random;
pub mod relevance;
pub mod resident;
pub mod text;
pub mod transformer;

pub use loaded::Loaded;

#[cfg(test)]
extern crate self as ldede_model;
