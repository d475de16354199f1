//! What an edit cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Count;

/// What an edit cost in general ability.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Utility {
    /// KL from the unpatched model, in nats per token: the largest among the `sources` that the budget applies to.
    pub kl: f64,
    pub max_kl: f64,
    /// `retain` (the user's text) or `samples` (the model's own).
    pub text: String,
    pub tokens: usize,
    pub perplexity_before: f64,
    pub perplexity_after: f64,
    /// Keep cards that the model recalled before the patch (`attempts`), and still does (`hits`).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Count>,
    /// `kept` for each kind of card. Losing more than `max_lost` of any kind fails the plan.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_by_kind: BTreeMap<String, Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lost: Option<f64>,
    /// KL on the unpatched model's own replies, if it is a chat model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl_replies: Option<f64>,
    /// KL on `text` alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl_text: Option<f64>,
    /// KL on each kind of text. Older patches have none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<Source, Divergence>,
}

/// A kind of text that drift is measured on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Retain,
    Long,
    Samples,
    Replies,
    Nearby,
    Contexts,
    /// A source written by a later version, and unknown to this one.
    #[serde(other)]
    Other,
}

impl Source {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Retain => "retain text",
            Self::Long => "long passages",
            Self::Samples => "the model's own samples",
            Self::Replies => "the model's own replies",
            Self::Nearby => "samples like the cards",
            Self::Contexts => "the cards' contexts, outside the budget",
            Self::Other => "other text",
        }
    }

    /// Whether the KL budget applies. The cards' contexts are exempt: the edit is fitted on them.
    pub fn is_bounded(self) -> bool {
        self != Self::Contexts
    }
}

/// KL(original ‖ edited) on one source, in nats a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Divergence {
    pub kl: f64,
    pub tokens: usize,
    /// The 99th percentile of the per-token KL.
    pub kl_p99: f64,
    /// The highest mean over a passage, or over 64 tokens of a longer one.
    pub worst_passage: f64,
}
