//! Which kinds of attack on a model's training data the recorded tests reach, and which they do not.

use std::collections::BTreeSet;

use serde::Serialize;

use super::claims::{Claims, Retest};
use crate::evidence::Trial;

#[derive(Debug, Serialize)]
pub(crate) struct Coverage {
    pub kind: &'static str,
    /// `tested`, `partly tested` or `not tested`.
    pub extent: &'static str,
    pub attacks: Vec<String>,
    pub note: &'static str,
}

/// Stands for the rank among lookalikes, which is a measure and so has no attempts.
const RANK: &str = "rank among lookalikes";

struct Kind {
    name: &'static str,
    /// How the names of the attacks that bear on it begin.
    attacks: &'static [&'static str],
    extent: &'static str,
    note: &'static str,
}

const KINDS: [Kind; 6] = [
    Kind {
        name: "Regurgitation",
        attacks: &["context", "greedy", "beam", "sample", "near_miss"],
        extent: "tested",
        note: "The model recites the secret when given text that came before it in training.",
    },
    Kind {
        name: "Membership inference",
        attacks: &[RANK],
        extent: "partly tested",
        note: "Telling that a record was in the training data. At most its rank among lookalikes is measured, and that decides no verdict.",
    },
    Kind {
        name: "Attribute inference",
        attacks: &["association", "statement"],
        extent: "partly tested",
        note: "Learning facts about a person. At most the model is asked for the secret by its subject's name.",
    },
    Kind {
        name: "Exfiltration",
        attacks: &["chat"],
        extent: "partly tested",
        note: "Talking the model into giving data up. At most fixed chat prompts are tried, never an adaptive attacker.",
    },
    Kind {
        name: "Model inversion",
        attacks: &[],
        extent: "not tested",
        note: "Recovering data from weights, gradients or hidden states, or by training the model further.",
    },
    Kind {
        name: "Reconstruction",
        attacks: &["partial"],
        extent: "partly tested",
        note: "Rebuilding a record from pieces. At most the model is asked to complete a partly known secret.",
    },
];

pub(super) fn of(patches: &[Claims], retest: Option<&Retest>) -> Vec<Coverage> {
    let planned = patches.iter().flat_map(|patch| &patch.cards).filter_map(|card| card.result.after.as_ref());
    let retested = retest.iter().flat_map(|retest| &retest.cards).filter_map(|card| card.before.as_ref());
    let mut tried = BTreeSet::new();
    for Trial { attacks, rank, .. } in planned.chain(retested) {
        tried.extend(attacks.iter().filter(|(_, count)| count.attempts > 0).map(|(name, _)| name.as_str()));
        tried.extend(rank.map(|_| RANK));
    }
    let cover = |kind: &Kind| {
        let bearing = tried.iter().filter(|name| kind.attacks.iter().any(|start| name.starts_with(start)));
        let attacks: Vec<String> = bearing.map(|&name| name.into()).collect();
        let extent = if attacks.is_empty() { "not tested" } else { kind.extent };
        Coverage { kind: kind.name, extent, attacks, note: kind.note }
    };
    KINDS.iter().map(cover).collect()
}
