//! The commands that work on bytes alone.

mod apply;
mod checkpoints;
mod fixture;
mod scene;
mod stack;
