//! What it takes to repeat a test. Whatever one test on record had, some test of the present weights must have too.

use std::collections::BTreeSet;
use std::fmt;

use ldede_core::evidence::{AttackResult, Count, GivenPrompts, ScanRecord, Threat};

use crate::patch::Patch;

/// Something that a test has only if its user asks for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    /// The digest of a system prompt.
    System(String),
    /// The digest of a file of templates.
    Templates(String),
    /// Attacks on the weights.
    Weights,
    /// A format that the weights are rounded to.
    Rounding(String),
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System(digest) => write!(f, "the --system prompt {digest:.15}"),
            Self::Templates(digest) => write!(f, "the --templates {digest:.15}"),
            Self::Weights => f.write_str("--threat weights"),
            Self::Rounding(format) => write!(f, "--quantize {format}"),
        }
    }
}

pub fn of(given: &GivenPrompts, threat: Option<Threat>, rounding: Option<&str>) -> BTreeSet<Condition> {
    (given.systems.iter().cloned().map(Condition::System))
        .chain(given.templates.iter().flatten().cloned().map(Condition::Templates))
        .chain((threat == Some(Threat::Weights)).then_some(Condition::Weights))
        .chain(rounding.map(|format| Condition::Rounding(format.into())))
        .collect()
}

pub(super) fn of_scan(scan: &ScanRecord) -> BTreeSet<Condition> {
    of(&scan.given, scan.threat, scan.quantize.as_deref())
}

pub fn of_patch(patch: &Patch) -> BTreeSet<Condition> {
    let rounding =
        patch.document().method.as_ref().and_then(|method| method.settings.get("quantize")?.as_str());
    patch.evidence().map(|evidence| of(&evidence.given, evidence.threat, rounding)).unwrap_or_default()
}

/// The attacks that drew the secret out. Left out are those that a mended model gives no occasion for, and the one that
/// stands in for contexts until a card has some.
pub(super) fn hits(result: &AttackResult) -> impl Iterator<Item = (&String, &Count)> {
    let is_made_again = |name: &str| !["everyday", "near_miss", "statement"].contains(&name);
    result.attacks.iter().filter(move |(name, count)| count.hits > 0 && is_made_again(name))
}

/// Whether `again` made the attack at least as often, or at all where the count depends on other people's records.
/// Attacks can be compared only if the hit is from a version that made today's.
pub(super) fn repeats(again: &AttackResult, (name, count): (&String, &Count), is_comparable: bool) -> bool {
    let varies = ["wording", "reverse", "yes_or_no", "choice", "swap", "relearn"].contains(&name.as_str());
    let attempts = again.attacks.get(name).map_or(0, |count| count.attempts);
    !is_comparable || attempts >= if varies { 1 } else { count.attempts }
}
