//! The terms in which a method says what it will take.

use ldede_model::transformer::Architecture;

pub struct Sizes<'a> {
    pub shape: &'a Architecture,
    /// That an edit is aimed at, and that must go on working.
    pub cards: usize,
    pub keep: usize,
    /// Some card has a conversation.
    pub converses: bool,
    /// The share of the cards that have no subject and are no passage.
    pub unnamed: f64,
    /// For the mean card: its contexts, the tokens of the first, and those of its secret.
    pub contexts: f64,
    pub context: f64,
    pub secret: f64,
}

/// What a method needs besides the attacks before and after.
pub struct Cost {
    /// Rows through all the layers, one way, and through the head.
    pub layer_rows: f64,
    pub head_rows: f64,
    /// Other floating-point operations: on the device, and on the CPU, where one in f64 counts twice.
    pub operations: f64,
    pub host_operations: f64,
    /// On the device, and in the memory of the CPU.
    pub bytes: f64,
    pub host_bytes: f64,
    /// What is held a second time, edited, in matrices of the size of a layer's last that can be edited.
    pub edited: f64,
}
