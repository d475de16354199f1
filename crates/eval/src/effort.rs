//! How much work each stage of a plan does: all of it, or a minimal amount in a rehearsal (dry run).

use crate::attack::Scope;

pub struct Effort {
    pub scope: Scope,
    /// The most everyday messages that a chat model is sent.
    pub everyday_messages: usize,
    /// The most tokens of retain text that any stage takes, and the batch size for sampling passages.
    pub retain_tokens: usize,
    pub sampled_at_once: usize,
    /// The steps after which a relearning model is attacked.
    pub relearning_steps: &'static [usize],
    /// The most texts that a soft prompt is fitted on.
    pub soft_prompt_texts: usize,
    /// The most steps of a method's optimiser.
    pub steps: usize,
    /// Whether a method goes on until an edit passes, and does not stop at its first.
    pub persists: bool,
}

impl Effort {
    pub const FULL: Self = Self {
        scope: Scope::Full,
        everyday_messages: usize::MAX,
        retain_tokens: usize::MAX,
        sampled_at_once: 48,
        relearning_steps: &[15, 40],
        soft_prompt_texts: usize::MAX,
        steps: usize::MAX,
        persists: true,
    };

    /// Every stage runs at full size, but hardly repeats. One batch of samples serves them all, since each step of a
    /// batch reads all of the weights.
    pub const REHEARSAL: Self = Self {
        scope: Scope::Fast,
        everyday_messages: 3,
        retain_tokens: 128,
        sampled_at_once: 8,
        relearning_steps: &[1],
        soft_prompt_texts: 1,
        steps: 3,
        persists: false,
    };
}
