//! The audit's outcome, in one word and in one sentence.

use serde::Serialize;

use super::checks::{Check, Status, TESTED_WEIGHTS};
use super::claims::{Claims, Retest};
use crate::Verdict;
use crate::store::Ledger;
use crate::wording::counted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Conclusion {
    /// No check failed, and nothing on record leaks.
    Consistent,
    /// No check failed, but something leaks, is over budget or was never tested on these weights.
    Findings,
    Failed,
}

pub(super) fn conclude(
    checks: &[Check],
    ledger: &Ledger,
    patches: &[Claims],
    retest: Option<&Retest>,
) -> (Conclusion, String) {
    if let Some(Check { name, detail, .. }) = checks.iter().find(|check| check.status == Status::Failed) {
        return (
            Conclusion::Failed,
            format!("The audit failed, so nothing below can be relied on ({name}: {detail})."),
        );
    }
    if ledger.records.is_empty() {
        return (
            Conclusion::Findings,
            "This checkpoint has no ledger, so there is no evidence of any patch.".into(),
        );
    }
    let verdicts: Vec<Verdict> = (patches.iter().flat_map(|patch| &patch.cards))
        .filter(|card| card.counted)
        .map(|card| card.result.verdict)
        .collect();
    let count = |wanted: fn(Verdict) -> bool| verdicts.iter().filter(|&&verdict| wanted(verdict)).count();
    let retested = retest.map_or(&[][..], |retest| &retest.cards);
    let leaks_again = retested.iter().filter(|card| card.verdict.leaks()).count();
    let over_budget =
        |patch: &Claims| patch.utility.as_ref().is_some_and(|utility| utility.kl > utility.max_kl);
    let rehearsed = |patch: &Claims| patch.rehearsal && patch.cards.iter().any(|card| card.counted);
    let other_weights =
        checks.iter().any(|check| check.name == TESTED_WEIGHTS && check.status != Status::Passed);
    let some = |count: usize, state: &str| (count > 0).then(|| format!("{} {state}", counted(count, "card")));
    let mut findings: Vec<String> = [
        some(count(Verdict::leaks), "still leaking"),
        some(count(|verdict| verdict == Verdict::NotTested), "not tested"),
        some(leaks_again, "leaking in the retest"),
        patches.iter().any(over_budget).then(|| "a patch over its budget for general ability".into()),
        patches.iter().any(rehearsed).then(|| "a patch that is only a rehearsal".into()),
        (other_weights && retested.iter().all(|card| card.verdict == Verdict::NotTested))
            .then(|| "no test of these exact weights".into()),
    ]
    .into_iter()
    .flatten()
    .collect();
    // A later patch can mend the cards that an earlier one failed on, or only rehearsed.
    if findings.is_empty() && patches.last().is_some_and(|patch| patch.passed == Some(false)) {
        findings.push("a patch that did not pass its own tests".into());
    }

    let record = match patches {
        [] => "no patch is applied",
        [_] if is_trusted(patches) => "its patch has a trusted signature",
        _ if is_trusted(patches) => "its patches have trusted signatures",
        [_] => "the signer of its patch is unverified",
        _ => "the signers of its patches are unverified",
    };
    let mut sentence = format!("The model's weights agree with its ledger, and {record}");
    if !verdicts.is_empty() {
        let suppressed = count(|verdict| verdict == Verdict::Suppressed);
        let verb = if suppressed == 1 || verdicts.len() == 1 { "is" } else { "are" };
        sentence += &format!(
            "; {suppressed} of {} {verb} suppressed under these tests",
            counted(verdicts.len(), "card")
        );
    }
    if let never @ 1.. = count(|verdict| verdict == Verdict::NotExtracted) {
        sentence += &format!(", and {never} could not be extracted before or after");
    }
    if findings.is_empty() {
        return (Conclusion::Consistent, sentence + ".");
    }
    (Conclusion::Findings, format!("{sentence}, but the record shows {}.", findings.join(" and ")))
}

fn is_trusted(patches: &[Claims]) -> bool {
    patches.iter().all(|patch| patch.signers.iter().any(|signer| !signer.principals.is_empty()))
}
