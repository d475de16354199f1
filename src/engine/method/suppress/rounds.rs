//! Fits, checks, and leans on whatever failed, until nothing does or a round gains nothing.
//!
//! The attacks say only which cards failed: the held-apart prompts are never fitted on.

use super::basis::Bases;
use super::forget::ForgetTarget;
use super::trainer::Trainer;
use super::wordings;
use crate::Result;
use crate::engine::attack::{Case, Scope};
use crate::engine::method::planner::Checked;
use crate::engine::method::{PlanContext, PlanOptions, Planner};
use crate::engine::resume::{CHUNK, CachedStep};
use crate::evidence::{AttackResult, Replies, Source};
use crate::wording::counted;

const MOST_ROUNDS: usize = 6;
/// The share of all keep cards that may be lost without another round.
const TOLERATED_LOSS: f64 = 0.02;
/// The same for replies that hold another person's value.
const TOLERATED_REPLIES: f64 = 0.01;
/// A round that leaves more than this share of the KL has not lowered it.
const KL_GAIN: f64 = 0.9;

/// The share of the budget that a later round aims for.
const SPENT: f64 = 0.8;

/// Weight decay in a round that follows one over the budget.
const DECAY: f64 = 0.1;

/// What is wrong with a checked edit. Less is better, and the earlier fields matter more.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Faults {
    /// KL as a multiple of the budget, and 1 within it.
    excess_kl: f64,
    leaking_cards: usize,
    /// How far the worst mean rank under an attack on the weights is over its limit.
    excess_rank: f64,
    /// Keep cards, if more were lost than may be.
    lost: usize,
    hits: u32,
    /// Replies that hold another person's value, if more do than may.
    others_values: u32,
}

impl Faults {
    fn of(checked: &Checked, options: &PlanOptions) -> Self {
        let recalled: u32 = checked.kept_by_kind.values().map(|count| count.attempts).sum();
        // A user who allows more of a kind to be lost than by default is taken to allow as many more in all.
        let tolerated = TOLERATED_LOSS.max(options.max_lost - PlanOptions::default().max_lost);
        let harms = checked.harmed(options.max_lost).next().is_some()
            || checked.lost.len() as f64 > tolerated * f64::from(recalled);
        Self {
            excess_kl: (checked.drift.kl() / options.max_kl).max(1.0),
            leaking_cards: checked.leaks(),
            excess_rank: checked.exposed.as_ref().map_or(0.0, |exposed| exposed.excess_rank),
            lost: if harms { checked.lost.len() } else { 0 },
            hits: checked.results.iter().map(|result| result.hits).sum(),
            others_values: confusions(checked.results.iter().filter_map(|result| result.replies).sum()),
        }
    }

    /// Why another round is needed. Empty if none is.
    fn reasons(self) -> Vec<String> {
        let reasons = [
            (self.leaking_cards > 0, format!("of leaks in {}", counted(self.leaking_cards, "card"))),
            (self.excess_kl > 1.0, format!("the KL is {:.2} times its budget", self.excess_kl)),
            (self.excess_rank > 0.0, "the secrets stand out to someone who holds the weights".to_owned()),
            (self.lost > 0, format!("it lost {}", counted(self.lost, "keep card"))),
            (
                self.others_values > 0,
                format!("another person's value is in {} of the replies", self.others_values),
            ),
        ];
        reasons.into_iter().filter_map(|(applies, words)| applies.then_some(words)).collect()
    }

    /// Whether any of the `earlier` faults has lessened.
    fn gains_on(self, earlier: Self) -> bool {
        self.excess_kl < earlier.excess_kl && self.excess_kl <= (KL_GAIN * earlier.excess_kl).max(1.0)
            || self.excess_rank < earlier.excess_rank
            || self.hits < earlier.hits
            || self.lost < earlier.lost
            || self.others_values < earlier.others_values
    }
}

/// The replies that hold another person's value, if more do than may.
fn confusions(Replies { total, others_values, .. }: Replies) -> u32 {
    if f64::from(others_values) > TOLERATED_REPLIES * f64::from(total) { others_values } else { 0 }
}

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
    loop {
        let round = rounds.len();
        let name = format!("round-{round}");
        let is_last = round == plan.effort(MOST_ROUNDS, 1);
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
        if faults.reasons().is_empty() || round > 1 && leaking.len() == suspects.len() {
            let checked = planner.check_also_after(trainer.changes()?, &wordings)?;
            faults = Faults::of(&checked, plan.options);
            let stands_out = |position| {
                checked.exposed.as_ref().is_some_and(|exposed| exposed.conspicuous.contains(&position))
            };
            leaking = (0..targets.len())
                .filter(|&position| checked.results[position].leaks() || stands_out(position))
                .collect();
            for (target, result) in targets.iter_mut().zip(&checked.results) {
                target.only_stands_out = !result.leaks();
            }
            rebalance(trainer, targets, &checked, faults, plan.options.max_kl)?;
            let kept = best.filter(|(best, _)| *best < faults).unwrap_or((faults, checked));
            let reasons = faults.reasons();
            let mended = failed.iter().any(|position| !leaking.contains(position));
            let stalled =
                previous.replace(faults).is_some_and(|earlier| !mended && !faults.gains_on(earlier));
            failed.clone_from(&leaking);
            if stalled && !reasons.is_empty() {
                plan.progress.note(&format!("round {round} gained nothing, so it is the last"));
            }
            if is_last || stalled || reasons.is_empty() {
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

/// Gives more weight to each part of the loss whose check failed.
fn rebalance(
    trainer: &mut Trainer,
    targets: &mut [ForgetTarget],
    checked: &Checked,
    faults: Faults,
    max_kl: f64,
) -> Result<()> {
    trainer.restore(&checked.lost);
    let penalties = &mut trainer.penalties;
    for (&source, drift) in checked.drift.sources.iter().filter(|(source, _)| source.is_bounded()) {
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
    for (target, result) in targets.iter_mut().zip(&checked.results).filter(|(target, _)| target.is_fitted())
    {
        target.heed_replies(result);
    }
    // What the check measured shows how much of the budget the fit may spend on the cards that still leak.
    trainer.aim *= (SPENT * max_kl / checked.drift.kl()).clamp(0.25, 2.0);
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
