//! Fits, checks, and leans on whatever failed, until nothing does or a round gains nothing.
//!
//! The attacks say only which cards failed: the held-apart prompts are never fitted on.

use super::basis::Bases;
use super::checks::{Checks, Outcome, has_reserves};
use super::faults::{Faults, confusions};
use super::forget::ForgetTarget;
use super::trainer::Trainer;
use crate::Result;
use crate::engine::attack::Scope;
use crate::engine::method::{Checked, PlanContext, Planner};
use crate::engine::resume::{CHUNK, CachedStep};

/// Gives the best edit that had a full check, and each round's steps.
pub fn run(
    planner: &Planner,
    trainer: &mut Trainer,
    bases: &mut Bases,
    targets: &mut [ForgetTarget],
    first_steps: usize,
) -> Result<(Checked, Vec<usize>)> {
    let plan = planner.plan;
    let mut rounds = vec![first_steps];
    let mut checks = Checks::new(planner, bases.prompts);
    // The cards that failed the last attacks.
    let mut leaking = Vec::new();
    loop {
        let round = rounds.len();
        let name = format!("round-{round}");
        let is_last = round >= plan.effort(checks.most_rounds(), 1);
        plan.progress.stage(&format!("Fitting, round {round}"), rounds[round - 1] as u64);
        trainer.run(&name, targets, rounds[round - 1], round == 1)?;

        // A check attacks every card, so it waits until some quicker attacks find no fault, or stop finding fewer.
        let (suspects, scope) = match checks.has_attacked() {
            _ if is_last => (Vec::new(), Scope::Fitting),
            false if round == 1 => {
                ((0..targets.len()).filter(|&at| targets[at].is_doubtful()).collect(), Scope::Fitting)
            }
            false => (leaking, Scope::Fitting),
            true if 4 * leaking.len() <= targets.len() => (leaking, plan.options.scope()),
            true => (Vec::new(), Scope::Fitting),
        };
        leaking = still_leaking(bases.plan, &name, trainer, &suspects, scope)?;
        let confused = if round == 1 && !is_last { confusions(trainer.hear_replies(targets)?) } else { 0 };
        let mut faults =
            Faults { leaking_cards: leaking.len(), others_values: confused, ..Faults::default() };
        let is_gaining = round == 1 || leaking.len() < suspects.len() || has_reserves(&leaking, targets);
        if !(faults.any() && is_gaining) {
            match checks.run(trainer, targets, round, is_last)? {
                Outcome::CutShort(harm) => faults = Faults { leaking_cards: leaking.len(), ..harm },
                Outcome::Failed(found, failed) => (faults, leaking) = (found, failed),
                Outcome::Ended(best) => return Ok((*best, rounds)),
            }
        }

        plan.progress.note(&format!("round {} runs because {}", round + 1, faults.reasons().join(", and ")));
        if !leaking.is_empty() {
            lean_on(&leaking, targets);
            let leaned: Vec<&ForgetTarget> = leaking.iter().map(|&position| &targets[position]).collect();
            trainer.widen(bases.directions(round + 1, &leaned, (8 * leaned.len()).min(64))?)?;
        }
        let faulty = leaking.len() + faults.lost + faults.others_values as usize;
        rounds.push(
            super::patience(plan.model.architecture.hidden_size)
                * first_steps.div_ceil(3).min(16 + 2 * faulty),
        );
    }
}

/// The `leaking` targets are aimed lower, and between them take a third of each step, or more.
fn lean_on(leaking: &[usize], targets: &mut [ForgetTarget]) {
    let frequency = (targets.iter().filter(|target| target.is_fitted()).count() / (2 * leaking.len())).max(3);
    targets.iter_mut().for_each(|target| target.frequency = target.frequency.min(2));
    for &position in leaking {
        targets[position].frequency = frequency;
        targets[position].lower();
    }
}

/// Those of the cases at `suspects` that the edit does not yet stop.
fn still_leaking(
    plan: PlanContext,
    name: &str,
    trainer: &Trainer,
    suspects: &[usize],
    scope: Scope,
) -> Result<Vec<usize>> {
    if suspects.is_empty() {
        return Ok(Vec::new());
    }
    let attack = || {
        let model = plan.model.patched(&trainer.changes()?)?;
        let mut leaking = Vec::new();
        for chunk in suspects.chunks(CHUNK) {
            let cases: Vec<_> = chunk.iter().map(|&position| &plan.case_set.cases[position]).collect();
            let results = plan.attacker.attack(&model, &cases, scope)?;
            leaking.extend(
                chunk.iter().zip(results).filter(|(_, result)| result.leaks()).map(|(&position, _)| position),
            );
        }
        Ok(CachedStep::of(leaking))
    };
    Ok(plan.step_cache.get_or_compute(&format!("{name}-suspects"), attack)?.value)
}
