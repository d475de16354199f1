//! The commands that work on bytes alone.

mod apply;
mod audit;
mod checkpoints;
mod files;
pub mod fixture;
pub mod keys;
mod library;
mod merge;
mod processes;
mod requests;
mod samples;
pub mod scene;
mod signing;
mod stack;
mod standing;
mod supersede;
mod tampering;
mod tools;
