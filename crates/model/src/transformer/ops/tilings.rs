//! The indices and masks with which plain attention takes a batch in tiles.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use candle_core::Tensor;

/// The tiles of one batch for each span of attention. Layers share them.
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

/// Tiles of like width, padded to one size. Its indices are into a matrix with a head to a row.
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
    /// Each row's place among those that are seen, or else the place after the last.
    pub places: Tensor,
    pub mask: Tensor,
}
