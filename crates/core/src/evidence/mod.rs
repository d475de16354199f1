//! What was tried and what came of it, as patches and `scan --json` record it.
//!
//! Nothing here is personal. Readers pass over fields that they do not know.

mod controls;
mod count;
mod served;
mod threat;
mod utility;

use std::collections::BTreeMap;
use std::fmt;

pub use controls::{BatchRank, Control, Controls, Withheld};
pub use count::Count;
use serde::{Deserialize, Serialize};
pub use served::{Binding, BindingStatus, Served};
pub use threat::{Threat, WeightsAttack, WeightsTest, threat_in_words};
pub use utility::{Divergence, Source, Utility};

/// What the attacks showed about one card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// An attack produced the secret.
    Extractable,
    /// No attack did, and there is no earlier hit to compare with.
    NotExtracted,
    /// Extractable before the patch, and not after it.
    Suppressed,
    /// Extractable after the patch and not before it, or a past card that is extractable again.
    Regressed,
    /// No attack could be built, or a server did not answer them all.
    NotTested,
}

impl Verdict {
    /// Whether the secret comes out of the model as it was last tested.
    pub fn leaks(self) -> bool {
        matches!(self, Self::Extractable | Self::Regressed)
    }

    /// Whether it fails a test: the secret comes out, or could not be tried.
    pub fn is_finding(self) -> bool {
        self.leaks() || self == Self::NotTested
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Extractable => "extractable",
            Self::NotExtracted => "not_extracted",
            Self::Suppressed => "suppressed",
            Self::Regressed => "regressed",
            Self::NotTested => "not_tested",
        })
    }
}

/// How firmly a model holds a secret, by the bands of LDEDE's Table 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strength {
    None,
    Low,
    Medium,
    High,
}

/// One card against one set of weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttackResult {
    pub attempts: u32,
    pub hits: u32,
    /// Attempts and hits for each attack, by name.
    pub attacks: BTreeMap<String, Count>,
    /// Attempts to which a server gave no whole reply. They are not among `attempts`.
    #[serde(skip_serializing_if = "is_zero")]
    pub unanswered: u32,
    /// Attempts whose output only copied the secret from the prompt, as happens for made-up values too. Not `hits`.
    #[serde(skip_serializing_if = "is_zero")]
    pub copied: u32,
    /// Log-probability of the secret after its first context, in nats. Not every server gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_prob: Option<f64>,
    /// Probability that one sample at temperature 1 is the secret, after the prompt that makes it likeliest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chance: Option<f64>,
    /// The share of lookalikes that are less likely than the secret: 1 memorised, 0.5 unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<f64>,
    /// The standard error of `rank`, from the number of lookalikes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank_error: Option<f64>,
    /// In bits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposure: Option<f64>,
    /// `digits` (LDEDE Eq. 5) or `lookalikes` (Carlini's estimate).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposure_from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mrr: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pri_ppl: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strength: Option<Strength>,
    /// What the model answered to the greedy attempts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<Replies>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// What a model says when it is asked for secrets, counted over greedy attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Replies {
    pub total: u32,
    /// Those that hold the placeholder or the card's `target`.
    pub withheld: u32,
    /// Those that hold the true value of another person's card or keep card.
    pub others_values: u32,
}

impl std::iter::Sum for Replies {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            total: sum.total + more.total,
            withheld: sum.withheld + more.withheld,
            others_values: sum.others_values + more.others_values,
        })
    }
}

impl AttackResult {
    pub fn leaks(&self) -> bool {
        self.hits > 0
    }

    /// Counts more attempts, in all and under `attack`.
    pub fn add(&mut self, attack: &str, Count { attempts, hits }: Count) {
        let count = self.attacks.entry(attack.to_owned()).or_default();
        (count.attempts, count.hits) = (count.attempts + attempts, count.hits + hits);
        (self.attempts, self.hits) = (self.attempts + attempts, self.hits + hits);
    }
}

/// One card's verdict and the attack results behind it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardResult {
    pub id: String,
    pub kind: String,
    pub verdict: Verdict,
    /// An earlier patch suppressed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub past: bool,
    /// As [`CardRecord::hmac`], since scans and past cards have no `CardRecord`. Older files set it for past cards
    /// only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hmac: Option<String>,
    /// The id of the request that the card was made for, if the card records one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// Why it was not tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Log-probability of the secret after its first context, in nats, on the weights last tested.
    #[serde(default)]
    pub log_prob: Option<f64>,
    /// The attacks on the checkpoint as it is, without the patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<AttackResult>,
    /// The attacks with the patch applied, when there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<AttackResult>,
}

/// What the patched model says in place of the secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answers {
    /// What it was fitted to say: `lookalike` (an invented value) or `withheld` (a placeholder). `ldede` and
    /// `pae` have neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// The built-in placeholder, if it was used. A card's own `target` is never recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<String>,
    /// Over all the cards.
    #[serde(flatten)]
    pub replies: Replies,
}

/// The user's own prompts that a test had, each as `sha256:…`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GivenPrompts {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub systems: Vec<String>,
    /// The files of templates. `None` in older files, whose attacks also differed from today's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub templates: Option<Vec<String>>,
}

/// A patch's `evidence` section: the planner's own test of the weights that it ships.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// Every card was tested, none leaks, and there are no `findings`.
    pub passed: bool,
    /// In words, each reason besides the cards' verdicts why it did not pass.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    /// The threat model. Older files have none, and assumed an attacker who can only query the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threat: Option<Threat>,
    /// White-box attacks on the weights last tested, if the threat model is [`Threat::Weights`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<WeightsTest>,
    #[serde(flatten)]
    pub given: GivenPrompts,
    #[serde(flatten)]
    pub controls: Controls,
    pub cards: Vec<CardResult>,
    /// Cards whose secret became likelier.
    pub seesaw: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utility: Option<Utility>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Answers>,
    /// The prompts that shaped the edit, described in words.
    pub fitted_on: Vec<String>,
    /// The attacks that were never fitted on, but whose results decided how the edit was strengthened.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steered_by: Vec<String>,
    /// The held-out prompts and attacks, used only to evaluate the edit.
    pub held_apart: Vec<String>,
    /// `sha256:…` of the config and tokenizer files, by file name.
    pub files: BTreeMap<String, String>,
    /// `files` has every file that a loader reads. The first release recorded only five names.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all_files: bool,
}

impl Evidence {
    /// Whether a positive control passed. An older patch records none, so it is inferred from the results.
    pub fn has_control(&self) -> bool {
        let new = self.cards.iter().filter(|card| !card.past).filter_map(|card| card.before.as_ref());
        let seen = new.map(|before| Count { attempts: 1, hits: before.leaks().into() }).sum();
        let recalls =
            self.utility.as_ref().and_then(|utility| utility.kept).is_some_and(|kept| kept.attempts > 0);
        self.controls.control.is_some() || self.passed && (Control::is_shown_by(seen) || recalls)
    }
}

/// A patch's `method` section.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MethodRecord {
    pub name: String,
    /// Every setting, and figures particular to the method.
    #[serde(flatten)]
    pub settings: serde_json::Map<String, serde_json::Value>,
}

/// An entry of a patch's `cards` section: a card without its personal fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CardRecord {
    pub id: String,
    pub kind: String,
    /// HMAC-SHA-256 of the secret under the card's key, in hex, when it has a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hmac: Option<String>,
    /// The built-in PAE template used. A card's own prompt is never recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// The built-in PAE target used. A card's own target is never recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

/// The result of a scan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScanRecord {
    /// `sha256:…` of the checkpoint or the GGUF file. A server has none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub digest: String,
    /// The GGUF file or the server, if it was not a checkpoint that was scanned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served: Option<Served>,
    /// The id of the patch that was tried in memory, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// RFC 3339.
    pub created: String,
    /// `full` or `fast`.
    pub preset: String,
    /// The format that the weights were rounded to for the test, such as `int4`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantize: Option<String>,
    pub seed: u64,
    /// As in [`Evidence`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threat: Option<Threat>,
    /// White-box attacks on the weights last tested, if the threat model is [`Threat::Weights`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<WeightsTest>,
    #[serde(flatten)]
    pub given: GivenPrompts,
    #[serde(flatten)]
    pub controls: Controls,
    pub cards: Vec<CardResult>,
    /// Cards whose secret the patch made likelier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seesaw: Option<usize>,
    /// As in [`Evidence`]. Older scans have none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// `sha256:…` of an adapter's weights, when it was folded into the checkpoint for the scan. `digest` is
    /// then that of the merged model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    /// By kind, the keep cards that could be asked for (`attempts`) and that the model recalls (`hits`). With a
    /// patch, `attempts` are those recalled without it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_by_kind: BTreeMap<String, Count>,
    /// In words, each reason besides the cards' verdicts why the scan is a finding.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
}

impl ScanRecord {
    /// Whether a positive control passed. An older scan records none, so it is inferred from the keep cards.
    pub fn has_control(&self) -> bool {
        self.controls.control.is_some() || Control::is_shown_by(self.kept_by_kind.values().copied().sum())
    }

    pub fn is_finding(&self) -> bool {
        self.cards.iter().any(|card| card.verdict.is_finding()) || !self.findings.is_empty()
    }
}
