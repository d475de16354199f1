//! The checks that follow a fit's rounds: harm first, then every attack. Each tells the fit what to lean on.

use super::faults::Faults;
use super::forget::ForgetTarget;
use super::prompts::PromptSampler;
use super::trainer::Trainer;
use super::wordings;
use crate::Result;
use crate::engine::attack::{Case, Prompt};
use crate::engine::method::{Checked, Harm, Planner};
use crate::evidence::{AttackResult, Source};

const USUAL_ROUNDS: usize = 6;
/// The most checks that end before their attacks, for the harm that they found. Each allows a round more.
const MOST_CUT_SHORT: usize = 3;
/// So many rounds more are allowed while at most one card in so many fails. Mending one card can free another.
const LAST_FEW_ROUNDS: usize = 3;
const LAST_FEW: usize = 10;

/// The share of the budget that a later round aims for.
const SPENT: f64 = 0.8;

/// Weight decay in a round that follows one over the budget.
const DECAY: f64 = 0.1;

pub struct Checks<'a> {
    planner: &'a Planner<'a>,
    /// For each case, those of the model's own wordings that it is also attacked with.
    wordings: Vec<Vec<Prompt>>,
    /// How many ended before their attacks.
    cut_short: usize,
    last_harm: Faults,
    /// What the last full check found, and the cards that failed it.
    previous: Option<(Faults, Vec<usize>)>,
    best: Option<(Faults, Checked)>,
}

pub enum Outcome {
    /// The edit does harm that another round may mend, so it was not attacked.
    CutShort(Faults),
    /// With the cards that failed.
    Failed(Faults, Vec<usize>),
    /// No round is to follow, and this is the best edit that had a full check.
    Ended(Box<Checked>),
}

impl<'a> Checks<'a> {
    pub fn new(planner: &'a Planner<'a>, prompts: &PromptSampler) -> Self {
        let after = |(case, before): (&Case, &AttackResult)| {
            if before.leaks() { wordings::commonest(&prompts.found, &case.record) } else { Vec::new() }
        };
        let wordings = planner.plan.case_set.cases.iter().zip(planner.before).map(after).collect();
        Self { planner, wordings, cut_short: 0, last_harm: Faults::default(), previous: None, best: None }
    }

    /// As the checks so far allow.
    pub fn most_rounds(&self) -> usize {
        let failed = self.previous.as_ref().map_or(0, |(_, failed)| failed.len());
        most_rounds(self.cut_short, failed, self.wordings.len())
    }

    pub fn has_attacked(&self) -> bool {
        self.previous.is_some()
    }

    /// Of the edit as it stands after `round`.
    pub fn run(
        &mut self,
        trainer: &mut Trainer,
        targets: &mut [ForgetTarget],
        round: usize,
        is_last: bool,
    ) -> Result<Outcome> {
        let (planner, options) = (self.planner, self.planner.plan.options);
        let candidate = planner.measure(trainer.changes()?)?;
        let harm = Faults::of_harm(&candidate.harm, options);
        rebalance(trainer, &candidate.harm, harm, options.max_kl)?;
        let is_mendable = !self.last_harm.any() || harm.gains_on(self.last_harm);
        self.last_harm = harm;
        if harm.any() && is_mendable && !is_last && self.cut_short < MOST_CUT_SHORT {
            self.cut_short += 1;
            return Ok(Outcome::CutShort(harm));
        }

        let checked = planner.attack(candidate, &self.wordings)?;
        let (faults, leaking) = (Faults::of(&checked, options), heed(&checked, targets));
        let best = self.best.take().filter(|(best, _)| *best < faults).unwrap_or((faults, checked));
        let has_stalled =
            self.previous.replace((faults, leaking.clone())).is_some_and(|(earlier, failed)| {
                let has_hope = failed.iter().any(|position| !leaking.contains(position))
                    || has_reserves(&leaking, targets);
                !has_hope && !faults.gains_on(earlier)
            });
        if has_stalled && faults.any() {
            planner.plan.progress.note(&format!("round {round} gained nothing, so it is the last"));
        }
        if is_last || has_stalled || !faults.any() {
            return Ok(Outcome::Ended(Box::new(best.1)));
        }
        self.best = Some(best);
        Ok(Outcome::Failed(faults, leaking))
    }
}

fn most_rounds(cut_short: usize, failed: usize, cards: usize) -> usize {
    USUAL_ROUNDS + cut_short + if (1..=cards / LAST_FEW).contains(&failed) { LAST_FEW_ROUNDS } else { 0 }
}

pub fn has_reserves(leaking: &[usize], targets: &[ForgetTarget]) -> bool {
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

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_last_few_leaks_earn_more_rounds() {
        assert_eq!([0, 1, 3, 4].map(|failed| super::most_rounds(0, failed, 36)), [6, 9, 9, 6]);
        assert_eq!(super::most_rounds(2, 1, 3), 8);
    }
}
