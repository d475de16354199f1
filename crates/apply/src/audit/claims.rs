//! What patches, ledger entries and scans say of themselves. An audit repeats it and does not rerun it.

use std::collections::{BTreeMap, HashMap};

use ldede_core::Digest;
use ldede_core::evidence::{
    Answers, AttackResult, CardResult, Count, Replies, Threat, Utility, WeightsTest, threat_in_words,
};
use serde::Serialize;

use super::standing::{self, Standing};
use super::tests_on_record::is_rehearsal;
use crate::patch::{self, Layer, Patch};
use crate::signature::{Signer, Trust};
use crate::store::{Action, Applied, Ledger, TrustLevel};

/// The share of keep cards that a patch may lose, if it states no limit of its own.
const MAX_LOST: f64 = 0.05;

/// One applied patch. An extract (the report for one request) leaves out whatever reflects other cards.
#[derive(Debug, Serialize)]
pub struct Claims {
    pub id: String,
    pub sha256: Digest,
    pub before: Digest,
    pub after: Digest,
    pub method: Option<String>,
    pub created: Option<String>,
    pub applied: String,
    pub finalized: bool,
    pub signers: Vec<Signer>,
    pub passed: Option<bool>,
    pub rehearsal: bool,
    pub cards: Vec<Card>,
    pub attacks: Vec<AttackTotal>,
    pub layers: Vec<Layer>,
    pub threat: Threat,
    pub threat_in_words: String,
    /// An extract has only the positive control, since the others are over all the cards.
    pub controls_in_words: Vec<String>,
    pub weights: Option<WeightsTest>,
    pub utility: Option<Utility>,
    pub answers: Option<Answers>,
    /// `answers` in a sentence or two.
    pub answers_in_words: Option<String>,
    /// Why it did not pass, besides the cards' verdicts.
    pub findings: Vec<String>,
    /// Whether the patch has findings. Set in an extract too, where `findings` is left empty.
    pub has_findings: bool,
    #[serde(flatten)]
    pub prompts: Prompts,
}

/// What each group of prompts and attacks did for a patch.
#[derive(Debug, Default, Serialize)]
pub struct Prompts {
    pub fitted_on: Vec<String>,
    /// Never fitted on, but their results decided how the edit was strengthened.
    pub steered_by: Vec<String>,
    /// Held out: used only to evaluate the edit.
    pub held_apart: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Card {
    #[serde(flatten)]
    pub result: CardResult,
    /// Whoever holds the card's key can show from this which secret was tested.
    pub hmac: Option<String>,
    /// Whether this result counts towards totals. False if another patch's test of the card is more informative.
    pub counted: bool,
    /// The card's standing for the model as it is now, whatever this patch's verdict was.
    pub standing: Standing,
}

/// One attack, over a patch's cards.
#[derive(Debug, Default, Serialize)]
pub struct AttackTotal {
    pub name: String,
    pub before: Count,
    pub after: Count,
}

#[derive(Debug, Serialize)]
pub(crate) struct Event {
    pub sequence: usize,
    pub time: String,
    pub action: Action,
    pub patch: Option<String>,
    pub who: Option<String>,
    pub reason: Option<String>,
    pub trust: Option<TrustLevel>,
    pub quick: bool,
    /// The ids of the patches that this entry's patch took the place of.
    pub supersedes: Vec<String>,
    /// The ids of the patches that had gone when the weights were changed outside the tool.
    pub lost: Vec<String>,
    /// The ids of the cards that it withdrew.
    pub withdrawn: Vec<String>,
    /// The card whose hits it declared to be false, and who signed that.
    pub overrides: Option<String>,
    pub approved_by: Vec<Signer>,
    pub signed_by: Option<Signer>,
    pub digest: Digest,
}

impl Card {
    pub(super) fn new(mut result: CardResult, standing: Standing, counted: bool) -> Self {
        Self { hmac: result.hmac.take(), result, counted, standing }
    }

    pub(super) fn into_result(self) -> CardResult {
        CardResult { hmac: self.hmac, ..self.result }
    }
}

impl Claims {
    pub(super) fn new(
        applied: &Applied,
        ledger: &Ledger,
        trust: &Trust,
        cards: Vec<Card>,
        whole: bool,
    ) -> Self {
        let record = &ledger.records[applied.sequence - 1];
        let document = applied.patch.document();
        let evidence = document.evidence.as_ref();
        let utility = evidence.and_then(|evidence| evidence.utility.clone()).map(|utility| {
            if whole { utility } else { Utility { kept: None, kept_by_kind: BTreeMap::new(), ..utility } }
        });
        let answers = evidence
            .and_then(|evidence| evidence.answers.clone())
            .map(|answers| if whole { answers } else { Answers { replies: replies(&cards), ..answers } });
        let findings = evidence.map_or(&[][..], |evidence| &evidence.findings);
        let weights = evidence.and_then(|evidence| evidence.weights.as_ref());
        let signatures = record.signatures().unwrap_or_default();
        Self {
            id: document.id.clone(),
            sha256: applied.digest,
            before: document.model.before,
            after: document.model.after,
            method: document.method.as_ref().map(|method| method.name.clone()),
            created: document.created.clone(),
            applied: record.line.entry.time.clone(),
            finalized: applied.finalized,
            signers: signatures.iter().map(|signature| trust.signer(signature, record.time())).collect(),
            passed: applied.patch.passed().filter(|_| whole),
            rehearsal: is_rehearsal(&applied.patch),
            attacks: totals(&cards),
            cards,
            layers: patch::layers(document.edits.iter().filter(|_| whole)),
            threat: evidence.and_then(|evidence| evidence.threat).unwrap_or_default(),
            threat_in_words: threat_in_words(weights),
            controls_in_words: evidence
                .map(|evidence| evidence.controls.in_a_report(whole))
                .unwrap_or_default(),
            weights: weights.filter(|_| whole).cloned(),
            utility,
            answers_in_words: answers.as_ref().map(answers_in_words),
            answers,
            findings: if whole { findings.into() } else { Vec::new() },
            has_findings: !findings.is_empty(),
            prompts: if whole { Prompts::of(&applied.patch) } else { Prompts::default() },
        }
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.utility.as_ref().is_some_and(|utility| utility.kl > utility.max_kl)
    }

    /// Whether it lost more than [`MAX_LOST`] of its keep cards. A patch that states its own limit was checked against
    /// that when it was planned, and is not judged here.
    pub(super) fn lost_too_many(&self) -> bool {
        let kept = self
            .utility
            .as_ref()
            .filter(|utility| utility.max_lost.is_none())
            .and_then(|utility| utility.kept);
        kept.is_some_and(|Count { attempts, hits }| {
            f64::from(attempts.saturating_sub(hits)) > MAX_LOST * f64::from(attempts)
        })
    }
}

impl Prompts {
    pub fn of(patch: &Patch) -> Self {
        let Some(evidence) = patch.evidence() else { return Self::default() };
        let mut steered_by = evidence.steered_by.clone();
        let mut held_apart = evidence.held_apart.clone();
        held_apart.retain(|prompts| !steered_by.contains(prompts));
        // The first release listed attacks as held out even when their results triggered a further round.
        let rounds =
            patch.document().method.as_ref().and_then(|method| method.settings.get("rounds")?.as_u64());
        if !evidence.all_files && steered_by.is_empty() && rounds > Some(1) {
            steered_by.append(&mut held_apart);
        }
        Self { fitted_on: evidence.fitted_on.clone(), steered_by, held_apart }
    }
}

/// What the patched model says in place of the secrets.
pub fn answers_in_words(answers: &Answers) -> String {
    let fitted = match (answers.answer.as_deref(), &answers.placeholder) {
        (Some("withheld"), Some(placeholder)) => {
            let stop = if placeholder.ends_with('.') { "" } else { "." };
            format!("It was fitted to answer with the placeholder “{placeholder}”{stop}")
        }
        (Some("withheld"), None) => "It was fitted to answer with each card's own target.".into(),
        (Some("lookalike"), _) => "It was fitted to answer with an invented value of the same kind.".into(),
        (Some(other), _) => format!("It was fitted to the answer “{other}”."),
        (None, _) => "It was not fitted to any one answer.".into(),
    };
    let Replies { total, withheld, others_values } = answers.replies;
    if total == 0 {
        return fitted;
    }
    format!(
        "{fitted} Of {total} replies, {withheld} withheld the value and {others_values} held another person's value."
    )
}

fn replies(cards: &[Card]) -> Replies {
    let each = cards.iter().filter_map(|card| card.result.after.as_ref()?.replies);
    each.fold(Replies::default(), |sum, one| Replies {
        total: sum.total.saturating_add(one.total),
        withheld: sum.withheld.saturating_add(one.withheld),
        others_values: sum.others_values.saturating_add(one.others_values),
    })
}

fn totals(cards: &[Card]) -> Vec<AttackTotal> {
    let mut totals = BTreeMap::<&String, [Count; 2]>::new();
    for Card { result: card, .. } in cards {
        for (side, attacked) in [&card.before, &card.after].into_iter().enumerate() {
            for (name, count) in attacked.iter().flat_map(|attacked: &AttackResult| &attacked.attacks) {
                let Count { attempts, hits } = &mut totals.entry(name).or_default()[side];
                (*attempts, *hits) =
                    (attempts.saturating_add(count.attempts), hits.saturating_add(count.hits));
            }
        }
    }
    totals
        .into_iter()
        .map(|(name, [before, after])| AttackTotal { name: name.clone(), before, after })
        .collect()
}

/// The ledger's entries. An extract names `only` its own cards, and omits reasons, which may mention any card.
pub(super) fn history(ledger: &Ledger, trust: &Trust, only: Option<&[standing::Card]>) -> Vec<Event> {
    let kept = ledger.records.iter().filter_map(|record| record.line.entry.patch.as_ref());
    let ids: HashMap<Digest, &String> = kept.map(|patch| (patch.sha256, &patch.id)).collect();
    let is_shown = |id: &&String| only.is_none_or(|cards| cards.iter().any(|card| card.id == **id));
    let events = ledger.records.iter().map(|record| {
        let entry = &record.line.entry;
        let lost = entry.lost.iter().flatten().filter(|_| entry.follows_outside_change());
        let overrides = entry.overrides.as_ref().map(|decision| &decision.card).filter(is_shown);
        Event {
            sequence: entry.sequence,
            time: entry.time.clone(),
            action: entry.action,
            patch: entry.patch.as_ref().map(|patch| patch.id.clone()),
            who: entry.who.clone(),
            reason: entry.reason.clone().filter(|_| only.is_none() || overrides.is_some()),
            trust: entry.trust,
            quick: entry.quick,
            supersedes: entry.supersedes.clone().unwrap_or_default(),
            lost: lost.filter_map(|digest| ids.get(digest).copied().cloned()).collect(),
            withdrawn: entry.withdrawn.iter().filter(is_shown).cloned().collect(),
            overrides: overrides.cloned(),
            approved_by: record
                .approvals()
                .iter()
                .flatten()
                .map(|signature| trust.signer(signature, record.time()))
                .collect(),
            signed_by: record.signer(trust),
            digest: record.line.digest,
        }
    });
    events.collect()
}
