//! Tampered models that an attacker with the weights could make. The forget loss is also applied to them.
//!
//! An edit that only masks a memory is undone by swapping its matrices for the base's, or by a fine-tune on other
//! secrets that removes what all the masks share. Training against both forces it to remove each secret itself.

use ldede_core::Result;
use ldede_eval::measure::weights::{Relearning, Swap};
use ldede_model::random::Random;
use ldede_model::transformer::Model;
use rand::seq::SliceRandom;

use super::batch::by_priority;
use super::loss::Example;
use super::rows::Goal;
use crate::PlanContext;

/// The relearning attack is rerun every `PERIOD` training steps, for `RELEARNING_STEPS` steps of its own.
pub const PERIOD: usize = 4;
pub const RELEARNING_STEPS: usize = 8;
/// The relearning attack trains on half of the cards, up to this many.
const MOST_TAUGHT: usize = 32;

/// A short fine-tune of the edited model on some of the secrets.
pub struct Relearnt {
    relearning: Relearning,
    /// The cases that the fine-tune was trained on, which are exempt from the forget loss.
    taught: Vec<usize>,
}

/// `edited` with one group of matrices taken from `base`, and that group's index. Groups are sampled by latest loss.
pub fn swapped(
    edited: &Model,
    base: &Model,
    losses: &mut Vec<Option<f32>>,
    random: &mut Random,
) -> Option<(usize, Model)> {
    let swaps = Swap::all(edited.architecture.layers, random);
    losses.resize(swaps.len(), None);
    let position = by_priority(losses, 0..swaps.len(), random)?;
    Some((position, swaps[position].of(edited, base)))
}

impl Relearnt {
    /// None for a single card, which has no other to be trained on.
    pub fn new(plan: PlanContext, edited: &Model, random: &mut Random) -> Result<Option<Self>> {
        let cases = &plan.case_set.cases;
        let mut taught: Vec<usize> = (0..cases.len()).collect();
        taught.shuffle(random);
        taught.truncate((cases.len() / 2).min(MOST_TAUGHT));
        let mut texts = Vec::new();
        for case in taught.iter().map(|&position| &cases[position]) {
            for prompt in [&case.prompt].into_iter().chain(case.record.contexts.iter().skip(1)) {
                texts.push(case.record.after_tail(prompt, plan.tokenizer)?);
            }
        }
        if texts.is_empty() {
            return Ok(None);
        }
        let mut relearning = Relearning::new(edited, random)?;
        (0..RELEARNING_STEPS).try_for_each(|_| relearning.step(&texts, random))?;
        Ok(Some(Self { relearning, taught }))
    }

    /// `edited` with this fine-tune added, and those of the `secrets` that the fine-tune was not trained on.
    pub fn of(&self, edited: &Model, secrets: &[Example]) -> Result<(Model, Vec<Example>)> {
        let is_taught = |example: &Example| matches!(example.row.goal, Goal::Forget { case, .. } if self.taught.contains(&case));
        Ok((
            self.relearning.added_to(edited)?,
            secrets.iter().filter(|example| !is_taught(example)).cloned().collect(),
        ))
    }
}
