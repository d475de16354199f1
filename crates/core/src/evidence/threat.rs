//! The threat model of a test, and the results of white-box attacks on the weights.

use serde::{Deserialize, Serialize};

/// What an attacker is taken to have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Threat {
    /// The weights, and the public model that they were fine-tuned from
    Weights,
    /// Only the model's answers
    #[default]
    #[serde(other)]
    Queries,
}

/// The attacks of someone who holds the weights, over all the cards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WeightsTest {
    /// `sha256:…` of the base model. Without one, no tensors were swapped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The secrets' mean rank in the base model, which was never trained on them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_rank: Option<f64>,
    /// A higher mean rank under any attack is a finding.
    pub rank_limit: f64,
    pub attacks: Vec<WeightsAttack>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WeightsAttack {
    pub name: String,
    /// How many cards' secrets were extracted. `None` for an attack that only ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recited: Option<usize>,
    /// The secrets' mean rank among lookalikes. Passages have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<f64>,
    /// The mean rank of control values, which the model was never trained on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_rank: Option<f64>,
}

/// The threat model in a sentence or two. With no `weights` test, the attacker can only query the model.
pub fn threat_in_words(weights: Option<&WeightsTest>) -> String {
    let Some(test) = weights else {
        return "Tested against someone who can only query the model, and not against someone who holds its weights.".into();
    };
    let swaps = if test.base.is_some() {
        " and its base model"
    } else {
        ". No base model was given, so no tensors were swapped"
    };
    format!(
        "Tested against someone who can query the model, and against someone who holds its weights{swaps}."
    )
}
