//! The audit's outcome, in one word and in two sentences.

use std::collections::BTreeMap;

use ldede_core::Verdict;
use ldede_core::wording::{counted, listed};
use serde::Serialize;

use super::checks::{Check, Status, TESTED_WEIGHTS};
use super::claims::Claims;
use super::requests::{Outcome, Request};
use super::retest::Retest;
use super::standing::{Card, Remedy, Standing};

/// An audit's outcome. The command exits with 0, 1 and 3 for these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Conclusion {
    /// No check failed, and every card passed a full test of this model.
    Consistent,
    /// No check failed, but a card leaks or is untested, or a patch did harm.
    Findings,
    /// A check failed, so the record cannot be relied on.
    Failed,
}

/// What the outcome is drawn from. For an extract, only what concerns its request.
pub(super) struct Grounds<'a> {
    pub given: &'a [(String, &'static str)],
    pub checks: &'a [Check],
    pub has_ledger: bool,
    pub is_extract: bool,
    pub patches: &'a [Claims],
    pub any_applied: bool,
    pub retests: &'a [Retest],
    pub cards: &'a [Card],
    pub requests: &'a [Request],
}

impl Grounds<'_> {
    pub fn conclude(&self) -> (Conclusion, String) {
        if let Some(Check { name, detail, .. }) =
            self.checks.iter().find(|check| check.status == Status::Failed)
        {
            let sentence = format!("The audit failed, so nothing below can be relied on ({name}: {detail}).");
            return (Conclusion::Failed, sentence);
        }
        if !self.has_ledger && self.requests.is_empty() {
            let sentence = "This checkpoint has no ledger, so there is no evidence of any patch.";
            return (Conclusion::Findings, sentence.into());
        }
        let clauses: Vec<String> = [self.record()]
            .into_iter()
            .chain(self.tally())
            .chain(self.served())
            .chain(self.costs())
            .collect();
        let headline = self.headline().map(|headline| headline + " ").unwrap_or_default();
        let sentence = headline + &clauses.join("; ");
        match Vec::from_iter(self.findings().into_iter().map(|(finding, _)| finding)).as_slice() {
            [] => (Conclusion::Consistent, sentence + "."),
            findings => (
                Conclusion::Findings,
                format!("{sentence}, but the record shows {}.", findings.join(" and ")),
            ),
        }
    }

    pub fn needs_a_fresh_plan(&self) -> bool {
        self.patches.iter().any(|patch| patch.has_findings || patch.is_over_budget() || patch.lost_too_many())
            || self.any_applied
                && self.retests.iter().any(|retest| retest.has_findings && retest.served.is_none())
    }

    /// Each finding and what to do about it. There are none just if the conclusion is `Consistent`.
    pub fn actions(&self) -> Vec<String> {
        let failed = self.checks.iter().filter(|check| check.status == Status::Failed);
        let failed: Vec<String> =
            failed.map(|check| format!("A check failed: {}. Rely on nothing below.", check.name)).collect();
        if !failed.is_empty() {
            return failed;
        }
        if !self.has_ledger && self.requests.is_empty() {
            return vec!["Nothing is on record. Apply a patch, or give a retest.".into()];
        }
        let sentence = |(finding, action): (String, &str)| format!("The record shows {finding}. {action}.");
        self.findings().into_iter().map(sentence).collect()
    }

    /// The requests' outcomes, worst first, worded for a privacy officer. `None` if a check failed.
    pub fn headline(&self) -> Option<String> {
        if self.requests.is_empty() || self.checks.iter().any(|check| check.status == Status::Failed) {
            return None;
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for Request { outcome, .. } in self.requests {
            *counts.entry((outcome.is_finding(), *outcome)).or_default() += 1;
        }
        let words = |outcome: Outcome| match outcome {
            Outcome::NotFound => "not found in the training text",
            Outcome::NameOnly => "found by name only",
            Outcome::SearchIncomplete => "not fully searched for",
            other => other.in_words(),
        };
        if let [only] = self.requests {
            return Some(format!("Request {}: {}.", only.id, words(only.outcome)));
        }
        let parts: Vec<String> =
            counts.iter().rev().map(|(&(_, outcome), count)| format!("{count} {}", words(outcome))).collect();
        Some(format!("{} requests: {}.", self.requests.len(), parts.join(", ")))
    }

    fn record(&self) -> String {
        if !self.has_ledger {
            return "This checkpoint has no ledger of patches".into();
        }
        let is_trusted = |patch: &Claims| patch.signers.iter().any(|signer| !signer.principals.is_empty());
        let trusted = self.patches.iter().all(is_trusted);
        let patches = match self.patches {
            [] if self.any_applied => "no applied patch concerns this request",
            [] => "no patch is applied",
            [_] if trusted => "its patch has a trusted signature",
            _ if trusted => "its patches have trusted signatures",
            [_] => "the signer of its patch is unverified",
            _ => "the signers of its patches are unverified",
        };
        format!("The model's weights agree with its ledger, and {patches}")
    }

    fn tally(&self) -> Vec<String> {
        // Leave out other ledgers' cards that merely passed again: they would dilute the share that is suppressed.
        let is_incidental =
            |card: &Card| card.only_past && card.standing == Standing::NotExtracted && !self.is_extract;
        let counts = |card: &&Card| card.standing != Standing::Withdrawn && !is_incidental(card);
        let cards: Vec<&Card> = self.cards.iter().filter(counts).collect();
        let count = |standing| cards.iter().filter(|card| card.standing == standing).count();
        let (suppressed, never) = (count(Standing::Suppressed), count(Standing::NotExtracted));
        let all = counted(cards.len(), "card");
        let mut clauses = Vec::new();
        if suppressed == 0 && never > 0 {
            clauses.push(format!("{never} of {all} could not be extracted under these tests"));
        } else if !cards.is_empty() {
            let verb = if suppressed == 1 || cards.len() == 1 { "is" } else { "are" };
            let others =
                if never > 0 { format!(", and {never} could never be extracted") } else { String::new() };
            clauses.push(format!("{suppressed} of {all} {verb} suppressed under these tests{others}"));
        }
        if let overridden @ 1.. = count(Standing::Overridden) {
            clauses.push(format!("the hits on {} were declared false", counted(overridden, "card")));
        }
        let withdrawn = self.cards.iter().filter(|card| card.standing == Standing::Withdrawn).count();
        if withdrawn > 0 {
            clauses.push(format!(
                "{} {} withdrawn",
                counted(withdrawn, "card"),
                if withdrawn == 1 { "was" } else { "were" }
            ));
        }
        clauses
    }

    /// The served copies in which a scan found nothing wrong.
    fn served(&self) -> Vec<String> {
        let clause = |retest: &Retest| {
            let is_clean =
                !retest.is_stale() && !retest.has_findings && retest.count(Verdict::is_finding) == 0;
            let copy = retest.served_as.as_ref().filter(|_| is_clean && !retest.cards.is_empty())?;
            let scan = if retest.preset == "full" { "a scan" } else { "a fast scan" };
            let tie = if retest.is_bound() { "" } else { ", though nothing ties that copy to these weights" };
            let control = if retest.has_control { "" } else { " (with no control)" };
            Some(format!(
                "{scan} of {copy} for {}{control} extracted nothing{tie}",
                counted(retest.cards.len(), "card")
            ))
        };
        self.retests.iter().filter_map(clause).collect()
    }

    /// What the patches did to other people, even within the limits that they were planned with.
    fn costs(&self) -> Vec<String> {
        let kept = self.patches.iter().filter_map(|patch| patch.utility.as_ref()?.kept);
        let lost: usize = kept.map(|kept| kept.attempts.saturating_sub(kept.hits) as usize).sum();
        let answers = self.patches.last().and_then(|patch| patch.answers.as_ref());
        let others = answers.map(|answers| answers.replies).filter(|replies| replies.others_values > 0);
        let clauses = [
            (lost > 0).then(|| format!("the model lost {}", counted(lost, "keep card"))),
            others.map(|replies| {
                format!("{} of {} replies held another person's value", replies.others_values, replies.total)
            }),
        ];
        clauses.into_iter().flatten().collect()
    }

    /// Each as a clause, with what would mend it.
    fn findings(&self) -> Vec<(String, &'static str)> {
        const PLAN: &str = "Plan a patch";
        const PLAN_AGAIN: &str = "Plan again on the unpatched model";
        const SCAN: &str = "Scan the model";
        const COPY: &str = "Replace that copy with one of these weights, and scan it";
        let named = |noun: &str, state: &str, ids: Vec<&String>| {
            (!ids.is_empty()).then(|| format!("{} {state} ({})", counted(ids.len(), noun), listed(&ids)))
        };
        let cards = |state: &str, wanted: fn(&Card) -> bool| {
            named("card", state, self.cards.iter().filter(|card| wanted(card)).map(|card| &card.id).collect())
        };
        let requests = |state: &str, wanted: fn(&Request) -> bool| {
            named(
                "request",
                state,
                self.requests.iter().filter(|one| wanted(one)).map(|one| &one.id).collect(),
            )
        };
        let when = |holds: bool, words: &str| holds.then(|| words.to_owned());
        let patch = |holds: fn(&Claims) -> bool, words: &str| when(self.patches.iter().any(holds), words);
        let retest = |holds: fn(&Retest) -> bool, words: &str| when(self.retests.iter().any(holds), words);
        let only_withdrawn =
            !self.cards.is_empty() && self.cards.iter().all(|card| card.standing == Standing::Withdrawn);
        let is_untested_copy = |retest: &Retest| {
            retest.served.is_some() && retest.count(|verdict| verdict == Verdict::NotTested) > 0
        };
        let findings = [
            (
                cards("still leaking", |card| card.standing == Standing::Leaking && !card.leaks_in_retest),
                PLAN,
            ),
            (
                cards("leaking in the retest", |card| {
                    card.remedy == Some(Remedy::Patch)
                        && card.standing == Standing::Leaking
                        && card.leaks_in_retest
                }),
                PLAN,
            ),
            (cards("leaking in a served copy", |card| card.remedy == Some(Remedy::NewCopy)), COPY),
            (
                cards("exposed again by a rollback", |card| card.standing == Standing::ExposedAgain),
                "Apply the patch again, or plan another",
            ),
            (
                cards("untested on these weights", |card| card.standing == Standing::Untested),
                "Scan the model, or plan a patch",
            ),
            (
                requests("found but without a card", |one| {
                    one.cards.is_empty() && one.outcome == Outcome::Cards(Standing::Untested)
                }),
                "Write a card with a context",
            ),
            (
                requests("with an incomplete search", |one| one.search_incomplete),
                "Mend what could not be read, and search again",
            ),
            (
                requests("with data that may be a namesake's", |one| one.undecided > 0),
                "Decide each open row of the review",
            ),
            (patch(Claims::is_over_budget, "a patch over its budget for general ability"), PLAN_AGAIN),
            (patch(Claims::lost_too_many, "a patch that lost too many keep cards"), PLAN_AGAIN),
            (patch(|patch| patch.has_findings, "a patch whose own tests have findings"), PLAN_AGAIN),
            (retest(|retest| retest.has_findings, "a retest that has findings"), "Read them below"),
            (retest(Retest::is_stale, "a served copy that is not of these weights"), COPY),
            (
                retest(is_untested_copy, "a served copy that could not be tested for every card"),
                "Scan it again",
            ),
            (
                when(self.cards.iter().any(|card| card.rehearsed), "a patch that is only a rehearsal"),
                "Plan without --rehearse",
            ),
            (when(self.lacks_any_test(), "no test of these exact weights"), SCAN),
            (
                when(self.is_extract && only_withdrawn, "no card of this request that still stands"),
                "Search for the requester again",
            ),
        ];
        let mut findings: Vec<_> =
            findings.into_iter().filter_map(|(finding, action)| Some((finding?, action))).collect();
        findings.extend_from_slice(self.given);
        // A later patch can mend the cards that an earlier one failed on, or only rehearsed.
        let is_explained = self.cards.iter().any(|card| card.standing == Standing::Overridden);
        if findings.is_empty()
            && !is_explained
            && self.patches.last().is_some_and(|patch| patch.passed == Some(false))
        {
            findings.push(("a patch that did not pass its own tests".into(), PLAN_AGAIN));
        }
        findings
    }

    fn lacks_any_test(&self) -> bool {
        let failed = |check: &Check| check.name == TESTED_WEIGHTS && check.status != Status::Passed;
        let untested = !self.has_ledger || self.checks.iter().any(failed);
        let mut retested =
            self.retests.iter().filter(|retest| retest.served.is_none()).flat_map(|retest| &retest.cards);
        let needs_one = !self.cards.is_empty() || self.has_ledger && !self.is_extract;
        untested && needs_one && retested.all(|card| card.verdict == Verdict::NotTested)
    }
}
