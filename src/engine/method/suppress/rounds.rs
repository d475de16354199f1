//! Fits, checks, and leans on whatever failed, until nothing does or a round gains nothing.
//!
//! The attacks say only which cards failed: the held-apart prompts are never fitted on.

use super::basis::Bases;
use super::faults::{Faults, confusions};
use super::forget::ForgetTarget;
use super::trainer::Trainer;
use super::wordings;
use crate::Result;
use crate::engine::attack::{Case, Scope};
use crate::engine::method::{Checked, Harm, PlanContext, Planner};
use crate::engine::resume::{CHUNK, CachedStep};
use crate::evidence::{AttackResult, Source};

const MOST_ROUNDS: usize = 6;
/// The most checks that end before their attacks, for the harm that they found. Each allows a round more.
const MOST_CUT_SHORT: usize = 3;

/// The share of the budget that a later round aims for.
const SPENT: f64 = 0.8;

/// Weight decay in a round that follows one over the budget.
const DECAY: f64 = 0.1;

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
    let mut best: Option<(Faults, Checked)> = None;
    let mut previous: Option<Faults> = None;
    // The cards that failed the last attacks, and the last check.
    let (mut leaking, mut failed) = (Vec::new(), Vec::new());
    let after = |(case, before): (&Case, &AttackResult)| {
        if before.leaks() { wordings::commonest(&bases.prompts.found, &case.record) } else { Vec::new() }
    };
    let wordings: Vec<_> = plan.case_set.cases.iter().zip(planner.before).map(after).collect();
    let (mut cut_short, mut last_harm) = (0, Faults::default());
    loop {
        let round = rounds.len();
        let name = format!("round-{round}");
        let is_last = round == plan.effort(MOST_ROUNDS + cut_short, 1);
        plan.progress.stage(&format!("Fitting, round {round}"), rounds[round - 1] as u64);
        trainer.run(&name, targets, rounds[round - 1], round == 1)?;

        // A check attacks every card, so it waits until some quicker attacks find no fault, or stop finding fewer.
        let (suspects, scope) = match previous {
            _ if is_last => (Vec::new(), Scope::Fitting),
            None if round == 1 => {
                ((0..targets.len()).filter(|&at| targets[at].is_doubtful()).collect(), Scope::Fitting)
            }
            None => (leaking, Scope::Fitting),
            Some(_) if 4 * leaking.len() <= targets.len() => (leaking, plan.options.scope()),
            Some(_) => (Vec::new(), Scope::Fitting),
        };
        leaking = still_leaking(bases.plan, &name, trainer, &suspects, scope)?;
        let confused = if round == 1 && !is_last { confusions(trainer.hear_replies(targets)?) } else { 0 };
        let mut faults =
            Faults { leaking_cards: leaking.len(), others_values: confused, ..Faults::default() };
        'check: {
            if faults.any()
                && (round == 1 || leaking.len() < suspects.len() || has_reserves(&leaking, targets))
            {
                break 'check;
            }
            let candidate = planner.measure(trainer.changes()?)?;
            let harm = Faults::of_harm(&candidate.harm, plan.options);
            rebalance(trainer, &candidate.harm, harm, plan.options.max_kl)?;
            let is_mendable = !last_harm.any() || harm.gains_on(last_harm);
            last_harm = harm;
            if harm.any() && is_mendable && !is_last && cut_short < MOST_CUT_SHORT {
                (faults, cut_short) = (Faults { leaking_cards: leaking.len(), ..harm }, cut_short + 1);
                break 'check;
            }
            let checked = planner.attack(candidate, &wordings)?;
            (faults, leaking) = (Faults::of(&checked, plan.options), heed(&checked, targets));
            let kept = best.filter(|(best, _)| *best < faults).unwrap_or((faults, checked));
            let has_hope =
                failed.iter().any(|position| !leaking.contains(position)) || has_reserves(&leaking, targets);
            let stalled =
                previous.replace(faults).is_some_and(|earlier| !has_hope && !faults.gains_on(earlier));
            failed.clone_from(&leaking);
            if stalled && faults.any() {
                plan.progress.note(&format!("round {round} gained nothing, so it is the last"));
            }
            if is_last || stalled || !faults.any() {
                return Ok((kept.1, rounds));
            }
            best = Some(kept);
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

fn has_reserves(leaking: &[usize], targets: &[ForgetTarget]) -> bool {
    leaking.iter().any(|&position| targets[position].lowered.has_reserves())
}

/// Tells the targets what a check found of each, and gives those that failed it.
fn heed(checked: &Checked, targets: &mut [ForgetTarget]) -> Vec<usize> {
    for (target, result) in targets.iter_mut().zip(&checked.results) {
        target.only_stands_out = !result.leaks();
        if target.is_fitted() {
            target.heed_replies(result);
        }
    }
    let stands_out = |position| checked.exposed.iter().any(|exposed| exposed.conspicuous.contains(&position));
    (0..targets.len()).filter(|&position| checked.results[position].leaks() || stands_out(position)).collect()
}

/// Gives more weight to each retain set that the edit harmed.
fn rebalance(trainer: &mut Trainer, harm: &Harm, faults: Faults, max_kl: f64) -> Result<()> {
    trainer.restore(&harm.lost);
    let penalties = &mut trainer.penalties;
    for (&source, drift) in harm.drift.sources.iter().filter(|(source, _)| source.is_bounded()) {
        let penalty = match source {
            Source::Replies => &mut penalties.replies,
            Source::Nearby => &mut penalties.nearby,
            _ => &mut penalties.text,
        };
        if drift.kl > max_kl {
            penalty.base_weight *= (drift.kl / max_kl).min(5.0) as f32;
        }
    }
    if faults.lost > 0 {
        penalties.records.base_weight *= 3.0;
    }
    // What the check measured shows how much of the budget the fit may spend on the cards that still leak.
    trainer.aim *= (SPENT * max_kl / harm.drift.kl()).clamp(0.25, 2.0);
    trainer.aim = trainer.aim.min(SPENT * max_kl);
    trainer.decay = if faults.excess_kl > 1.0 { DECAY } else { 0.0 };
    // KL grows with the square of an edit.
    trainer.shrink(faults.excess_kl.sqrt().recip().max(0.7))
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
