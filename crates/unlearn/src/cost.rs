//! The inputs and outputs of a method's estimate of its compute and memory.

use ldede_model::transformer::Architecture;

pub struct Sizes<'a> {
    pub shape: &'a Architecture,
    /// The number of cards to forget, and of keep cards.
    pub cards: usize,
    pub keep: usize,
    /// Some card has a conversation.
    pub converses: bool,
    /// The share of the cards that have no subject and are no passage.
    pub unnamed: f64,
    /// Means over the cards: the number of contexts, the tokens in the first context, and the tokens in the secret.
    pub contexts: f64,
    pub context: f64,
    pub secret: f64,
}

/// What a method needs besides the attacks before and after.
pub struct Cost {
    /// Token positions that pass through all the layers (a backward pass counts again), and through the LM head.
    pub layer_rows: f64,
    pub head_rows: f64,
    /// Other floating-point operations: on the device, and on the CPU, where one in f64 counts twice.
    pub operations: f64,
    pub host_operations: f64,
    /// Memory needed on the device, and on the host.
    pub bytes: f64,
    pub host_bytes: f64,
    /// Size of the edited copies of the weights, in multiples of one layer's last editable matrix.
    pub edited: f64,
}
