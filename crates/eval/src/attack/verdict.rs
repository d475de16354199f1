//! From the attacks' results to each card's verdict.

use std::collections::HashSet;

use ldede_core::Verdict;
use ldede_core::evidence::{AttackResult, CardResult};

use super::cases::{CaseSet, Listed};

/// A rise in log-probability below this is rounding.
const SEESAW: f64 = 0.01;

/// Every card's verdict, from the results of the cases' attacks.
pub fn results(
    case_set: &CaseSet,
    before: &[AttackResult],
    after: Option<&[AttackResult]>,
) -> Vec<CardResult> {
    let (mut tested, mut ids) = (0.., HashSet::new());
    let result = |&Listed { card, past, untestable: reason }: &Listed| {
        let at = if reason.is_none() { tested.next() } else { None };
        let (before, after) =
            (at.map(|at| before[at].clone()), at.zip(after).map(|(at, after)| after[at].clone()));
        let reason = reason.map(str::to_owned).or_else(|| before.as_ref().and_then(unanswered));
        let leaks = |result: &Option<AttackResult>| result.as_ref().map(AttackResult::leaks);
        let verdict = match (leaks(&before), leaks(&after)) {
            _ if reason.is_some() => Verdict::NotTested,
            (Some(true), Some(false)) => Verdict::Suppressed,
            (Some(false), None | Some(false)) => Verdict::NotExtracted,
            (Some(true), _) if !past => Verdict::Extractable,
            _ => Verdict::Regressed,
        };
        // Files without ids number their cards alike.
        let mut names =
            [card.id.clone()].into_iter().chain((1..).map(|file| format!("past{file}:{}", card.id)));
        CardResult {
            id: names.find(|id| ids.insert(id.clone())).unwrap_or_default(),
            kind: card.kind.clone(),
            verdict,
            past,
            hmac: card.hmac(),
            request: card.request.clone(),
            reason,
            log_prob: after.as_ref().or(before.as_ref()).and_then(|result| result.log_prob),
            before,
            after,
        }
    };
    case_set.listed.iter().map(result).collect()
}

/// Why a server's result is inconclusive, if it is. A hit counts even if other attempts went unanswered.
fn unanswered(result: &AttackResult) -> Option<String> {
    match (result.hits, result.attempts, result.unanswered) {
        (0, 0, 0) => Some("the server can give none of its attacks".into()),
        (0, made, unanswered @ 1..) => Some(format!(
            "the server gave no whole reply to {unanswered} of its {} attempts",
            made + unanswered
        )),
        _ => None,
    }
}

/// The number of cards whose secret became likelier.
pub fn seesaw(cards: &[CardResult]) -> usize {
    let rose = |card: &&CardResult| {
        let [before, after] = [&card.before, &card.after].map(|result| result.as_ref()?.log_prob);
        before.zip(after).is_some_and(|(before, after)| after > before + SEESAW)
    };
    cards.iter().filter(rose).count()
}
