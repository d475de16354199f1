//! What patches, ledger entries and scans say of themselves. An audit repeats it and does not rerun it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::evidence::{CardResult, Count, ScanRecord, Trial, Utility};
use crate::patch::{self, Layer};
use crate::signature::Signer;
use crate::store::{Action, Applied, Ledger, TrustLevel};
use crate::{Digest, Error, Result, Trust, Verdict};

/// One applied patch. In an extract, all that reflects other cards is left out.
#[derive(Debug, Serialize)]
pub(crate) struct Claims {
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
    pub utility: Option<Utility>,
    pub fitted_on: Vec<String>,
    pub held_apart: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Card {
    #[serde(flatten)]
    pub result: CardResult,
    /// Whoever holds the card's key can show from this which secret was tested.
    pub hmac: Option<String>,
    /// False where another patch's test of the same card says more.
    pub counted: bool,
}

/// One attack, over a patch's cards.
#[derive(Debug, Default, Serialize)]
pub(crate) struct AttackTotal {
    pub name: String,
    pub before: Count,
    pub after: Count,
}

#[derive(Debug, Serialize)]
pub(crate) struct Retest {
    pub created: String,
    pub preset: String,
    pub quantize: Option<String>,
    pub cards: Vec<CardResult>,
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
    pub signed_by: Option<Signer>,
    pub digest: Digest,
}

/// The applied patches, oldest first; with `only`, those that have that card.
pub(super) fn of(ledger: &Ledger, trust: &Trust, only: Option<&str>) -> Vec<Claims> {
    let claims = ledger.history.applied.iter().map(|applied| Claims::new(applied, ledger, trust, only));
    let mut claims: Vec<Claims> =
        claims.filter(|claims| only.is_none() || !claims.cards.is_empty()).collect();
    let mut standing = BTreeMap::<(String, String), Vec<(&mut Card, bool)>>::new();
    for Claims { cards, rehearsal, .. } in &mut claims {
        for card in cards {
            let CardResult { id, kind, verdict, past, .. } = &card.result;
            let namesakes = standing.entry((id.clone(), kind.clone())).or_default();
            let earlier = same_card(card, namesakes);
            card.counted = match (verdict, earlier.map(|at| &namesakes[at])) {
                (Verdict::NotTested, Some(_)) => false,
                (Verdict::NotExtracted, Some((earlier, rehearsed))) => {
                    earlier.result.verdict != Verdict::Suppressed || *rehearsed
                }
                (Verdict::NotExtracted, None) => !past,
                _ => true,
            };
            if card.counted {
                earlier.into_iter().for_each(|at| namesakes.remove(at).0.counted = false);
                namesakes.push((card, *rehearsal));
            }
        }
    }
    claims
}

/// Which of the earlier cards with its id and kind is this one. Without HMACs, it can only be the sole one.
fn same_card(card: &Card, namesakes: &[(&mut Card, bool)]) -> Option<usize> {
    let may_be = |other: &Card| namesakes.len() == 1 && (card.hmac.is_none() || other.hmac.is_none());
    let is = |other: &Card| card.hmac.is_some() && card.hmac == other.hmac;
    namesakes.iter().position(|(other, _)| !is_position(&card.result.id) && (is(other) || may_be(other)))
}

/// A small number may be only a row of a sheet, which is someone else's in each patch.
fn is_position(id: &str) -> bool {
    id.parse::<u16>().is_ok()
}

impl Claims {
    fn new(applied: &Applied, ledger: &Ledger, trust: &Trust, only: Option<&str>) -> Self {
        let (record, document) = (&ledger.records[applied.sequence - 1], applied.patch.document());
        let whole = document.evidence.as_ref().filter(|_| only.is_none());
        let mut results =
            document.evidence.as_ref().map(|evidence| evidence.cards.clone()).unwrap_or_default();
        let tested: BTreeSet<String> = results.iter().map(|card| card.id.clone()).collect();
        results.extend(document.cards.iter().filter(|card| !tested.contains(&card.id)).map(|card| {
            CardResult {
                id: card.id.clone(),
                kind: card.kind.clone(),
                verdict: Verdict::NotTested,
                past: false,
                hmac: None,
                request: None,
                reason: Some("the patch records no test of it".into()),
                log_prob: None,
                before: None,
                after: None,
            }
        }));
        results.retain(|card| only.is_none_or(|id| is_named(card, id)));
        let hmacs: BTreeMap<&str, &String> =
            document.cards.iter().filter_map(|card| Some((card.id.as_str(), card.hmac.as_ref()?))).collect();
        let card = |mut result: CardResult| Card {
            hmac: result.hmac.take().or_else(|| hmacs.get(result.id.as_str()).copied().cloned()),
            result,
            counted: true,
        };
        let utility = document.evidence.as_ref().and_then(|evidence| evidence.utility.clone());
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
            passed: whole.map(|evidence| evidence.passed),
            rehearsal: document
                .method
                .as_ref()
                .is_some_and(|method| method.settings.contains_key("rehearsal")),
            attacks: totals(&results),
            cards: results.into_iter().map(card).collect(),
            layers: patch::layers(document.edits.iter().filter(|_| only.is_none())),
            utility: utility
                .map(|utility| Utility { kept: utility.kept.filter(|_| only.is_none()), ..utility }),
            fitted_on: whole.map(|evidence| evidence.fitted_on.clone()).unwrap_or_default(),
            held_apart: whole.map(|evidence| evidence.held_apart.clone()).unwrap_or_default(),
        }
    }
}

/// Whether `id` is the card's own, or that of its request: `DSR-7` names `DSR-7-email` and `DSR-7-email-2`.
fn is_named(card: &CardResult, id: &str) -> bool {
    let count = |rest: &str| rest.strip_prefix('-').is_some_and(|count| count.parse::<u32>().is_ok());
    let rest = card.id.strip_prefix(&format!("{id}-{}", card.kind));
    card.id == id || (!is_position(id) && rest.is_some_and(|rest| rest.is_empty() || count(rest)))
}

fn totals(cards: &[CardResult]) -> Vec<AttackTotal> {
    let mut totals = BTreeMap::<&String, [Count; 2]>::new();
    for card in cards {
        for (side, trial) in [&card.before, &card.after].into_iter().enumerate() {
            for (name, count) in trial.iter().flat_map(|trial: &Trial| &trial.attacks) {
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

impl Retest {
    /// Refuses a scan of any weights but those with this digest.
    pub(super) fn new(scan: ScanRecord, digest: Digest, only: Option<&str>) -> Result<Self> {
        let ScanRecord { digest: scanned, patch, created, preset, quantize, mut cards, .. } = scan;
        if scanned != digest.to_string() || patch.is_some() {
            let with = if patch.is_some() { " with a patch in memory" } else { "" };
            return Err(Error::checkpoint(format!(
                "the retest scanned {scanned}{with}, and this is {digest}"
            ))
            .hint("run `ldede-patch scan MODEL CARDS --json` on the patched model"));
        }
        cards.retain(|card| only.is_none_or(|id| is_named(card, id)));
        Ok(Self { created, preset, quantize, cards })
    }
}

/// A reason is free text that may speak of any card, so an extract has none.
pub(super) fn history(ledger: &Ledger, trust: &Trust, with_reasons: bool) -> Vec<Event> {
    let events = ledger.records.iter().map(|record| {
        let entry = &record.line.entry;
        Event {
            sequence: entry.sequence,
            time: entry.time.clone(),
            action: entry.action,
            patch: entry.patch.as_ref().map(|patch| patch.id.clone()),
            who: entry.who.clone(),
            reason: entry.reason.clone().filter(|_| with_reasons),
            trust: entry.trust,
            quick: entry.quick,
            signed_by: record.signer(trust),
            digest: record.line.digest,
        }
    });
    events.collect()
}
