//! The search for the weakest edit that stops the leaks within the budget.

use super::{Brief, Checked, Job};
use crate::Result;
use crate::engine::attack::Scope;
use crate::engine::model::Model;
use crate::engine::secret::Case;
use crate::engine::work::{LOT, Note};
use crate::evidence::Trial;
use crate::patch::Change;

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

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
enum Rung {
    Leaks,
    Holds,
    OverBudget,
}

impl Job<'_> {
    /// The lowest rung that holds, or else the highest within the budget.
    pub(super) fn climb(&self, ladder: &Ladder) -> Result<(usize, Checked)> {
        let Brief { engine, options, docket, work, progress, .. } = self.brief;
        let changes = |rung| if rung == 0 { Ok(Vec::new()) } else { (ladder.changes)(rung) };
        let check = |rung| self.check(changes(rung)?);
        if options.rehearse {
            return check(ladder.most.min(1)).map(|checked| (ladder.most.min(1), checked));
        }
        let mut suspects: Vec<&Case> = docket.cases.iter().collect();
        let mut test = |rung| {
            let Note { facts: (found, kl), .. } = work.once(&format!("rung-{rung}"), || {
                let model = engine.model.patched(&changes(rung)?)?;
                let kl = self.baseline.kl_against(options.max_kl, &model)?;
                let found = if kl > options.max_kl {
                    Rung::OverBudget
                } else if self.any_leaks(&model, &mut suspects)? {
                    Rung::Leaks
                } else {
                    Rung::Holds
                };
                Ok(Note::of((found, kl)))
            })?;
            let words = match found {
                Rung::OverBudget => "over the budget",
                Rung::Leaks => "still leaks",
                Rung::Holds => "no leak",
            };
            progress.note(&format!("{}: KL about {kl:.3}, {words}", (ladder.describe)(rung)));
            progress.advance(1);
            Ok(found)
        };
        let mut rung = 0;
        let mut ceiling = ladder.most + 1;
        if self.before.iter().any(Trial::leaks) {
            progress.stage("Searching for the weakest edit", 2 * u64::from(ladder.most.max(1).ilog2()) + 1);
            (rung, ceiling) = lowest(ladder.most, &mut test)?;
        }
        let mut checked = check(rung)?;
        // The search may have judged the budget by a part of the text that the edit happened to spare.
        while checked.drift.kl > options.max_kl && rung > 0 {
            (ceiling, rung) = (rung, rung * 2 / 3);
            checked = check(rung)?;
        }
        for _ in 0..RETRIES {
            let higher = (rung + rung.div_ceil(2)).min(ceiling - 1);
            if checked.leaks() == 0 || higher <= rung {
                break;
            }
            progress.note(&format!("trying {}", (ladder.describe)(higher)));
            let next = check(higher)?;
            if next.drift.kl > options.max_kl {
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
            for start in (0..suspects.len()).step_by(LOT) {
                let cases = &suspects[start..suspects.len().min(start + LOT)];
                let trials = self.brief.attacker.attack(model, cases, scope)?;
                if let Some(at) = trials.iter().position(Trial::leaks) {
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
