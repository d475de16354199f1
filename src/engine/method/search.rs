//! The search for the weakest edit that stops the leaks within the budget.

use super::{Checked, Job};
use crate::engine::attack::Scope;
use crate::engine::model::Model;
use crate::engine::secret::Case;
use crate::patch::Change;
use crate::{Result, Silent};

/// Cards attacked at a time. The first leak settles the matter.
const CARDS_AT_ONCE: usize = 12;
/// Bisection stops within this share of the answer.
const PRECISION: usize = 32;
/// Times that the edit is strengthened because the held-apart attacks got through.
const RETRIES: usize = 3;

/// A family of edits that grow stronger from 1 to `most`. 0 is no edit.
pub struct Ladder<'a> {
    pub most: usize,
    pub changes: &'a dyn Fn(usize) -> Result<Vec<Change>>,
    pub describe: &'a dyn Fn(usize) -> String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rung {
    Leaks,
    Holds,
    OverBudget,
}

impl Job<'_> {
    /// The lowest rung that holds, or else the highest within the budget.
    pub(super) fn climb(&self, ladder: &Ladder) -> Result<(usize, Checked)> {
        let changes = |rung| if rung == 0 { Ok(Vec::new()) } else { (ladder.changes)(rung) };
        let mut suspects: Vec<&Case> = self.docket.cases.iter().collect();
        let mut test = |rung| {
            let model = self.engine.patched(&changes(rung)?)?;
            let kl = self.baseline.kl_against(self.options.max_kl, &model)?;
            let (found, words) = if kl > self.options.max_kl {
                (Rung::OverBudget, "over the budget")
            } else if self.any_leaks(&model, &mut suspects)? {
                (Rung::Leaks, "still leaks")
            } else {
                (Rung::Holds, "no leak")
            };
            self.progress.note(&format!("{}: KL about {kl:.3}, {words}", (ladder.describe)(rung)));
            self.progress.advance(1);
            Ok(found)
        };
        let mut rung = 0;
        let mut ceiling = ladder.most + 1;
        if self.before.iter().any(|trial| trial.hits > 0) {
            self.progress
                .stage("Searching for the weakest edit", 2 * u64::from(ladder.most.max(1).ilog2()) + 1);
            (rung, ceiling) = lowest(ladder.most, &mut test)?;
        }
        let mut checked = self.check(changes(rung)?)?;
        // The search may have judged the budget by a part of the text that the edit happened to spare.
        while checked.drift.kl > self.options.max_kl && rung > 0 {
            (ceiling, rung) = (rung, rung * 2 / 3);
            checked = self.check(changes(rung)?)?;
        }
        for _ in 0..RETRIES {
            let higher = (rung + rung.div_ceil(2)).min(ceiling - 1);
            if checked.leaks() == 0 || higher <= rung {
                break;
            }
            self.progress.note(&format!("trying {}", (ladder.describe)(higher)));
            let next = self.check(changes(higher)?)?;
            if next.drift.kl > self.options.max_kl {
                ceiling = higher;
            } else {
                (rung, checked) = (higher, next);
            }
        }
        Ok((rung, checked))
    }

    /// Cheap attacks first, and first on the card that leaked last.
    fn any_leaks(&self, model: &Model, suspects: &mut [&Case]) -> Result<bool> {
        for scope in [Scope::Contexts, Scope::Fitting] {
            for start in (0..suspects.len()).step_by(CARDS_AT_ONCE) {
                let cases = &suspects[start..suspects.len().min(start + CARDS_AT_ONCE)];
                let trials = self.attacker.attack(model, cases, scope, "", &Silent)?;
                if let Some(at) = trials.iter().position(|trial| trial.hits > 0) {
                    suspects[..=start + at].rotate_right(1);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// Doubles, then bisects. Also gives the lowest rung known to be over the budget.
fn lowest(most: usize, test: &mut dyn FnMut(usize) -> Result<Rung>) -> Result<(usize, usize)> {
    let (mut leaking, mut holding, mut ceiling) = (0, None, most + 1);
    loop {
        let high = holding.unwrap_or(ceiling);
        let rung = if high > most { (2 * leaking).clamp(1, most.max(1)) } else { leaking.midpoint(high) };
        if high - leaking <= (leaking / PRECISION).max(1) {
            return Ok((holding.unwrap_or(leaking), ceiling));
        }
        match test(rung)? {
            Rung::Leaks => leaking = rung,
            Rung::Holds => holding = Some(rung),
            Rung::OverBudget => ceiling = rung,
        }
        // Damage need not grow steadily, so a rung that holds may lie above one that is over the budget.
        if let Some(held) = holding.filter(|&held| held > ceiling) {
            return Ok((held, held + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_rung_that_holds_is_found_or_else_the_highest_within_the_budget() {
        for (most, holds, over) in
            (0..20).flat_map(|a| (1..22).flat_map(move |b| (1..22).map(move |c| (a, b, c))))
        {
            let mut test = |rung| {
                assert!((1..=most).contains(&rung));
                Ok(if rung >= over {
                    Rung::OverBudget
                } else if rung >= holds {
                    Rung::Holds
                } else {
                    Rung::Leaks
                })
            };
            assert_eq!(lowest(most, &mut test).unwrap().0, holds.min(over - 1).min(most));
        }
    }
}
