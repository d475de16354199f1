//! The search for the weakest edit that stops the leaks within the budget.

use ldede_apply::patch::Change;
use ldede_core::Result;
use ldede_core::evidence::AttackResult;
use ldede_eval::attack::{Case, Scope};
use ldede_eval::resume::{CHUNK, CachedStep};
use ldede_model::transformer::Model;

use super::context::PlanContext;
use super::planner::{Checked, Planner};

/// Bisection stops within this share of the answer.
const PRECISION: usize = 32;
/// The most times that the edit is strengthened because held-out attacks got through.
const RETRIES: usize = 3;

/// A family of edits that grow stronger from 1 to `most`. 0 is no edit.
pub struct StrengthSearch<'a> {
    pub most: usize,
    pub changes: &'a dyn Fn(usize) -> Result<Vec<Change>>,
    pub describe: &'a dyn Fn(usize) -> String,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    Leaks,
    Holds,
    OverBudget,
}

impl Planner<'_> {
    /// The lowest strength that holds, or else the highest within the budget.
    pub(super) fn bisect(&self, search: &StrengthSearch) -> Result<(usize, Checked)> {
        let PlanContext { model, options, case_set, step_cache, progress, .. } = self.plan;
        let changes = |strength| if strength == 0 { Ok(Vec::new()) } else { (search.changes)(strength) };
        let check = |strength| self.check(changes(strength)?);
        if !options.effort().persists {
            return check(search.most.min(1)).map(|checked| (search.most.min(1), checked));
        }
        let mut suspects: Vec<&Case> = case_set.cases.iter().collect();
        let mut test = |strength| {
            let CachedStep { value: (found, kl), .. } =
                step_cache.get_or_compute(&format!("strength-{strength}"), || {
                    let model = model.patched(&changes(strength)?)?;
                    let kl = self.baseline.kl_against(options.max_kl, &model)?;
                    let found = if kl > options.max_kl {
                        Outcome::OverBudget
                    } else if self.any_leaks(&model, &mut suspects)? {
                        Outcome::Leaks
                    } else {
                        Outcome::Holds
                    };
                    Ok(CachedStep::of((found, kl)))
                })?;
            let words = match found {
                Outcome::OverBudget => "over the budget",
                Outcome::Leaks => "still leaks",
                Outcome::Holds => "no leak",
            };
            progress.note(&format!("{}: KL about {kl:.3}, {words}", (search.describe)(strength)));
            progress.advance(1);
            Ok(found)
        };
        let mut strength = 0;
        let mut ceiling = search.most + 1;
        if self.before.iter().any(AttackResult::leaks) {
            progress.stage("Searching for the weakest edit", 2 * u64::from(search.most.max(1).ilog2()) + 1);
            (strength, ceiling) = lowest(search.most, &mut test)?;
        }
        let mut checked = check(strength)?;
        // The search may have judged the budget by a part of the text that the edit happened to spare.
        while checked.harm.drift.kl() > options.max_kl && strength > 0 {
            (ceiling, strength) = (strength, strength * 2 / 3);
            checked = check(strength)?;
        }
        for _ in 0..RETRIES {
            let higher = (strength + strength.div_ceil(2)).min(ceiling - 1);
            if checked.leaks() == 0 || higher <= strength {
                break;
            }
            progress.note(&format!("trying {}", (search.describe)(higher)));
            let next = check(higher)?;
            if next.harm.drift.kl() > options.max_kl {
                ceiling = higher;
            } else {
                (strength, checked) = (higher, next);
            }
        }
        Ok((strength, checked))
    }

    /// Cheap attacks first, and first on the card that leaked last.
    fn any_leaks(&self, model: &Model, suspects: &mut [&Case]) -> Result<bool> {
        for scope in [Scope::Contexts, Scope::Fitting] {
            for start in (0..suspects.len()).step_by(CHUNK) {
                let cases = &suspects[start..suspects.len().min(start + CHUNK)];
                let results = self.plan.attacker.attack(model, cases, scope)?;
                if let Some(at) = results.iter().position(AttackResult::leaks) {
                    suspects[..=start + at].rotate_right(1);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// Doubles, then bisects. Also gives the lowest strength known to be over the budget.
fn lowest(most: usize, test: &mut dyn FnMut(usize) -> Result<Outcome>) -> Result<(usize, usize)> {
    let (mut leaking, mut holding, mut ceiling) = (0, None, most + 1);
    loop {
        let high = holding.unwrap_or(ceiling);
        let strength = if high > most { (2 * leaking).clamp(1, most.max(1)) } else { leaking.midpoint(high) };
        if high - leaking <= (leaking / PRECISION).max(1) {
            return Ok((holding.unwrap_or(leaking), ceiling));
        }
        match test(strength)? {
            Outcome::Leaks => leaking = strength,
            Outcome::Holds => holding = Some(strength),
            Outcome::OverBudget => ceiling = strength,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_strength_that_holds_is_found_or_else_the_highest_within_the_budget() {
        for (most, holds, over) in
            (0..20).flat_map(|a| (1..22).flat_map(move |b| (1..22).map(move |c| (a, b, c))))
        {
            let mut test = |strength| {
                assert!((1..=most).contains(&strength));
                Ok(if strength >= over {
                    Outcome::OverBudget
                } else if strength >= holds {
                    Outcome::Holds
                } else {
                    Outcome::Leaks
                })
            };
            assert_eq!(lowest(most, &mut test).unwrap().0, holds.min(over - 1).min(most));
        }
    }
}
