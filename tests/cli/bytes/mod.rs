//! The commands that work on bytes alone.

mod apply;
mod audit;
mod checkpoints;
mod fixture;
pub mod keys;
mod merge;
mod processes;
mod samples;
mod scene;
mod signing;
mod stack;
mod tampering;
mod tools;
