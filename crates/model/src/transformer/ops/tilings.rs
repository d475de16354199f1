//! The indices and masks with which plain attention takes a batch in tiles.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use candle_core::Tensor;

/// One batch's attention tiles, cached by sliding-window size and shared between layers.
#[derive(Debug, Default)]
pub struct Tilings {
    pub forward: Mutex<HashMap<usize, Arc<Forward>>>,
    pub backward: Mutex<HashMap<usize, Arc<Vec<BackwardTile>>>>,
}

#[derive(Debug)]
pub struct Forward {
    pub stacks: Vec<Stack>,
    /// For each row and query head, its place among the stacks' outputs.
    pub places: Tensor,
}

/// Tiles of similar width, padded to one size. The indices select from a matrix with one row per token and head.
#[derive(Debug)]
pub struct Stack {
    /// Flattened from `[key heads, tiles, group, height]`.
    pub queries: Tensor,
    /// Flattened from `[key heads and then value heads, tiles, width]`.
    pub memory: Tensor,
    /// `[1, tiles, 1, height, width]`.
    pub mask: Tensor,
}

#[derive(Debug)]
pub struct BackwardTile {
    pub queries: Range<usize>,
    pub seen: Tensor,
    /// Each row's index in `seen`, or the length of `seen` if it is not there.
    pub places: Tensor,
    pub mask: Tensor,
}
