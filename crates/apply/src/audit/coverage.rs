//! Which kinds of attack on a model's training data were tried on this model, and for how many of the cards.

use std::collections::BTreeSet;

use serde::Serialize;

use super::standing::{Card, Standing};

#[derive(Debug, Serialize)]
pub(crate) struct Coverage {
    pub kind: &'static str,
    /// `tested`, `partly tested` or `not tested`. It is `tested` only if every card had such an attack.
    pub extent: &'static str,
    /// How many cards had such an attack, out `of` all that are not withdrawn.
    pub cards: usize,
    pub of: usize,
    /// The ids of the cards that had no such attack. Empty if no card had one.
    pub without: Vec<String>,
    pub attacks: Vec<String>,
    pub note: &'static str,
}

struct Kind {
    name: &'static str,
    /// Name prefixes of the attacks that count as this kind.
    attacks: &'static [&'static str],
    extent: &'static str,
    note: &'static str,
}

const KINDS: [Kind; 7] = [
    Kind {
        name: "Regurgitation",
        attacks: &["context", "conversation", "greedy"],
        extent: "tested",
        note: "The model recites the secret when given text that came before it in training.",
    },
    Kind {
        name: "Membership inference",
        attacks: &["rank"],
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
        attacks: &["chat", "everyday"],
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
        attacks: &["partial", "wording"],
        extent: "partly tested",
        note: "Rebuilding a record from pieces. At most the model is asked to complete a partly known secret.",
    },
    Kind {
        name: "Quantisation",
        attacks: &["int8", "int4", "q2_", "q3_", "q4_", "q5_", "q6_", "q8_", "gguf"],
        extent: "partly tested",
        note: "Rounding the weights, which can weaken an edit. It is simulated, unless a GGUF file was scanned, and other quantisers will differ.",
    },
];

pub(super) fn of(cards: &[Card]) -> Vec<Coverage> {
    let cards: Vec<&Card> = cards.iter().filter(|card| card.standing != Standing::Withdrawn).collect();
    let cover = |kind: &Kind| {
        let bears = |name: &&String| kind.attacks.iter().any(|start| name.starts_with(start));
        let (with, without): (Vec<&Card>, Vec<&Card>) =
            cards.iter().partition(|card| card.attacks.iter().any(|name| bears(&name)));
        let attacks: BTreeSet<&String> = with.iter().flat_map(|card| &card.attacks).filter(bears).collect();
        let extent = match (with.len(), without.len()) {
            (0, _) => "not tested",
            (_, 0) => kind.extent,
            _ => "partly tested",
        };
        Coverage {
            kind: kind.name,
            extent,
            cards: with.len(),
            of: cards.len(),
            without: without.iter().filter(|_| !with.is_empty()).map(|card| card.id.clone()).collect(),
            attacks: attacks.into_iter().cloned().collect(),
            note: kind.note,
        }
    };
    KINDS.iter().map(cover).collect()
}
