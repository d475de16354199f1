//! What a project has to do next, as its audit shows.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use ldede_apply::audit::{self, Remedy};
use ldede_core::files::{self, MIB};
use ldede_data::import::Register;
use serde_json::{Value, json};

use super::folder::Project;
use crate::cli::bytes::apply::Apply;
use crate::cli::bytes::open_model;
use crate::{Audit, Card, CheckedPatch, Conclusion, Progress, Result, Standing};

pub(super) const REPORT: &str = "report.html";

/// The next patch.
pub(super) struct Work {
    pub cards: Vec<Card>,
    /// The cards that must stay as they are.
    pub past: Vec<Card>,
    /// It goes on the unpatched model, in place of all the patches so far.
    pub is_afresh: bool,
}

impl Work {
    pub fn afresh(register: &Register) -> Self {
        Self { cards: register.cards.clone(), past: Vec::new(), is_afresh: true }
    }
}

pub(super) fn by_id(audit: &Audit) -> HashMap<&String, &audit::Card> {
    audit.cards.iter().map(|card| (&card.id, card)).collect()
}

impl Project<'_> {
    /// The ids of the cards that the review has rejected since the ledger took them in.
    pub(super) fn to_withdraw(&self, register: &Register, audit: &Audit) -> Result<Vec<String>> {
        let (cards, ledger) = (by_id(audit), self.ledger()?);
        let known = ledger.card_ids();
        let is_due = |id: &&String| {
            known.contains(id) && cards.get(id).is_none_or(|card| card.standing != Standing::Withdrawn)
        };
        Ok(register.rejected.iter().filter(is_due).cloned().collect())
    }

    /// Whether the patched model was made from other weights than `model` now has. It may have been deleted on purpose.
    fn was_retrained(&self) -> Result<bool> {
        let ledger = self.ledger()?;
        let entries = ledger.records.iter().map(|record| &record.line.entry);
        let since = entries.clone().rposition(|entry| entry.lost.is_some()).unwrap_or(0);
        let digest = || open_model(&self.unpatched(), self.console)?.digest();
        Ok(*self.was_retrained.get_or_init(|| match digest() {
            Ok(digest) => !entries.skip(since).any(|entry| entry.before == Some(digest)),
            Err(error) => {
                self.console.warn(&format!(
                    "only the patched model is looked at, since `model` cannot be opened: {error}"
                ));
                false
            }
        }))
    }

    /// Why the patches so far must give way to one on the unpatched model, if they must.
    pub(super) fn why_afresh(&self, register: &Register, audit: &Audit) -> Result<Option<&'static str>> {
        Ok(match self.served() {
            None => self.has_lost_its_model().then_some("The patched model has gone"),
            _ if audit.needs_a_fresh_plan => Some("A test of the patched model has findings"),
            _ if !self.to_withdraw(register, audit)?.is_empty() => {
                Some("The review rejects a card that is on record")
            }
            _ => self.was_retrained()?.then_some("The model has changed since it was patched"),
        })
    }

    pub(super) fn work(&self, register: &Register, audit: &Audit) -> Result<Work> {
        let is_served = self.served().is_some();
        if self.why_afresh(register, audit)?.is_some() {
            return Ok(Work::afresh(register));
        }
        let audited = by_id(audit);
        let is_new = |card: &Card| {
            audited.get(&card.id).is_none_or(|card| {
                card.remedy == Some(Remedy::Patch)
                    || card.remedy == Some(Remedy::Retest) && card.attempts == 0
            })
        };
        let (cards, past): (Vec<Card>, _) = register.cards.iter().cloned().partition(is_new);
        Ok(if is_served || cards.is_empty() {
            Work { cards, past, is_afresh: false }
        } else {
            Work::afresh(register)
        })
    }

    /// The command that comes next, if any does.
    pub(super) fn next(&self, register: &Register, audit: &Audit) -> Result<Option<&'static str>> {
        if audit.conclusion == Conclusion::Failed {
            return Ok(Some("audit"));
        }
        let work = self.work(register, audit)?;
        if work.cards.is_empty() {
            let is_untested = audit.cards.iter().any(|card| card.remedy == Some(Remedy::Retest));
            return Ok(if is_untested { Some("scan") } else { (!is_reported(audit)).then_some("audit") });
        }
        let Some(patch) = self.pending_patch()? else { return Ok(Some("plan")) };
        let tested: HashSet<&String> =
            patch.evidence().iter().flat_map(|evidence| &evidence.cards).map(|card| &card.id).collect();
        let trust = self.file.arguments::<Apply>("apply", &[])?.trust.read()?;
        Ok(Some(match patch.passed() {
            _ if tested != register.cards.iter().map(|card| &card.id).collect() => "plan",
            Some(false) | None => "plan --continue",
            _ if CheckedPatch::read(patch.path(), &trust).is_err() => "sign",
            _ => "apply",
        }))
    }
}

/// Whether the report in the project's folder is of the record as it stands.
fn is_reported(audit: &Audit) -> bool {
    let twin =
        files::read(&Path::new(REPORT).with_extension("json"), "a report", 256 * MIB).unwrap_or_default();
    serde_json::from_slice::<Value>(&twin)
        .is_ok_and(|twin| twin["head"] == json!(audit.head) && twin["requests"] == json!(audit.requests))
}
