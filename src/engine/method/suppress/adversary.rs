//! The models that someone who holds the weights would make of an edit, which the fit must hold in too.
//!
//! An edit that only covers a memory comes off when its matrices are swapped for the base model's, or when a fine-tune on
//! other secrets takes away what all the covers share. Fitted through both, it has to undo each secret where it lies.

use rand::seq::{IndexedRandom, SliceRandom};

use super::forget::{ForgetTarget, View};
use super::prompts::PromptSampler;
use crate::Result;
use crate::engine::eval::weights::{Relearning, Swap};
use crate::engine::method::PlanContext;
use crate::engine::model::Model;
use crate::engine::random::Random;

/// Of the base model's matrices, in each step.
pub const SWAPS: usize = 2;
/// The steps of the fit that one fine-tune serves for, and its own steps.
pub const PERIOD: usize = 4;
pub const RELEARNING_STEPS: usize = 8;
/// It trains on half of the cards up to this many, each under so many prompts.
const MOST_TAUGHT: usize = 32;
const PROMPTS: usize = 3;

pub struct Tampered {
    pub view: View,
    pub model: Model,
    /// The targets that it was trained on, which it has a right to know.
    pub taught: Vec<usize>,
}

#[derive(Default)]
pub struct Adversary {
    fine_tune: Option<(Relearning, Vec<usize>)>,
}

impl Adversary {
    /// Fine-tunes `edited` anew, on a random half of the targets. One card has no other to be trained on.
    pub fn relearn(
        &mut self,
        plan: PlanContext,
        edited: &Model,
        (targets, prompts): (&[ForgetTarget], &PromptSampler),
        random: &mut Random,
    ) -> Result<()> {
        let mut taught: Vec<usize> = (0..targets.len()).collect();
        taught.shuffle(random);
        taught.truncate((targets.len() / 2).min(MOST_TAUGHT));
        let mut texts = Vec::new();
        for &position in &taught {
            texts.extend(prompts.examples(targets[position].case, PROMPTS, random)?);
        }
        if !texts.is_empty() {
            let mut relearning = Relearning::new(edited, random)?;
            (0..plan.effort(RELEARNING_STEPS, 1)).try_for_each(|_| relearning.step(&texts, random))?;
            self.fine_tune = Some((relearning, taught));
        }
        Ok(())
    }

    /// For one step.
    pub fn models(&self, plan: PlanContext, edited: &Model, random: &mut Random) -> Result<Vec<Tampered>> {
        let mut models = Vec::new();
        if let Some(base) = plan.base {
            for swap in Swap::all(edited.architecture.layers, random).choose_multiple(random, SWAPS) {
                models.push(Tampered {
                    view: View::Swapped,
                    model: swap.of(edited, &base.model),
                    taught: Vec::new(),
                });
            }
        }
        if let Some((relearning, taught)) = &self.fine_tune {
            let model = relearning.added_to(edited)?;
            models.push(Tampered { view: View::Relearnt, model, taught: taught.clone() });
        }
        Ok(models)
    }
}
