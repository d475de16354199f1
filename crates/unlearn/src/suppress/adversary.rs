//! The models that someone who holds the weights would make of an edit. The forget term is taken in those too.
//!
//! An edit that only covers a memory comes off when its matrices are swapped for the base's, or when a fine-tune on
//! other secrets takes away what all the covers share. Fitted through both, it has to undo each secret where it lies.

use ldede_core::Result;
use ldede_eval::measure::weights::{Relearning, Swap};
use ldede_model::random::Random;
use ldede_model::transformer::Model;
use rand::seq::SliceRandom;

use super::batch::by_priority;
use super::loss::Example;
use super::rows::Goal;
use crate::PlanContext;

/// The steps of the fit that one relearning serves for, and its own steps.
pub const PERIOD: usize = 4;
pub const RELEARNING_STEPS: usize = 8;
/// It is trained on half of the cards, up to this many.
const MOST_TAUGHT: usize = 32;

/// A short fine-tune of the edited model on some of the secrets.
pub struct Relearnt {
    relearning: Relearning,
    /// The cases that it was trained on, which it has a right to know.
    taught: Vec<usize>,
}

/// `edited` with a group of the base's matrices, which is drawn by its latest loss. Also gives the group's position.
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

    /// `edited` with this fine-tune, and those of the `secrets` that it must not know.
    pub fn of(&self, edited: &Model, secrets: &[Example]) -> Result<(Model, Vec<Example>)> {
        let is_taught = |example: &Example| matches!(example.row.goal, Goal::Forget { case, .. } if self.taught.contains(&case));
        Ok((
            self.relearning.added_to(edited)?,
            secrets.iter().filter(|example| !is_taught(example)).cloned().collect(),
        ))
    }
}
