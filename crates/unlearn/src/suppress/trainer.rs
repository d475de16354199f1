//! The training loop: natural-gradient steps with momentum, which can be resumed after a kill.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use candle_core::Tensor;
use indicatif::HumanDuration;
use ldede_apply::patch::Change;
use ldede_core::{Error, Result, Threat};
use ldede_eval::attack::Case;
use ldede_eval::resume::CachedStep;
use ldede_model::random::{Random, random};
use ldede_model::transformer::{Model, Module, Site};
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use super::adapter::Adapter;
use super::adversary::{self, PERIOD, Relearnt};
use super::batch::{Priorities, Sampler, has_lookalikes};
use super::kfac::Kfac;
use super::loss::{Example, FORGET, Objective, TERMS, mean};
use super::rows::Goal;
use super::settings::Settings;
use crate::PlanContext;

/// The weight of the newest value in an exponential moving average.
const SMOOTHING: f32 = 0.2;
/// The most that a term's weight, or one kind of matrix's step, is multiplied by.
const MOST_MULTIPLIER: f32 = 8.0;
/// The fraction of a round after which the LoRA is merged into the weights and rounded. Rounding to BF16 drops the
/// smallest changes altogether, and the remaining steps make up for that.
const MERGE_AT: f32 = 0.6;
/// A tampered model gets at most this many times a batch's usual forget rows.
const TAMPERED: usize = 2;
/// The most rows that a step takes through a swap which failed a check.
const FOUND_ROWS: usize = 3;
/// The interval between checkpoints of the training state.
const SAVE_EVERY: Duration = Duration::from_secs(30);

pub struct Trainer<'a> {
    pub plan: PlanContext<'a>,
    pub settings: &'a Settings,
    pub base: Option<&'a Model>,
    pub sampler: Sampler<'a>,
    pub adapter: Adapter,
    pub kfac: Kfac,
    pub state: State,
}

/// What a step carries over to the next, besides tensors and priorities.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// The target KL on retain text.
    pub kl_target: f32,
    /// `Settings::margin`, as adjusted after each check.
    pub margin: f32,
    /// For each source of retain text: the Lagrange multiplier on its KL loss.
    multipliers: Vec<f32>,
    /// For each kind of card: the running mean of how far its lookalikes are above the reference.
    lookalike_gains: BTreeMap<String, f32>,
    /// Running means of the loss, and of the natural gradient's norm.
    loss_and_norm: Option<(f32, f32)>,
    /// For each kind of matrix: the running mean of the loss that a natural-gradient step on those alone would remove.
    work: [f32; 4],
}

/// A checkpoint within a round. It is saved with the LoRA's A matrices, the momentum buffers and `merged`.
#[derive(Serialize, Deserialize)]
struct Saved {
    steps: usize,
    progress: f32,
    state: State,
    priorities: Priorities,
}

/// What one round works with.
struct Round {
    velocity: Vec<Tensor>,
    /// The A matrices that are merged into `start`.
    merged: Vec<Tensor>,
    start: Model,
    relearnt: Option<Relearnt>,
}

impl State {
    pub fn new(kl_target: f32, margin: f32, sources: usize) -> Self {
        Self { kl_target, margin, multipliers: vec![1.0; sources], ..Self::default() }
    }

    /// A learning-rate factor for each site, which evens out the loss decrease across the kinds of matrix. Otherwise
    /// the MLPs' output projections would dominate, and copying them from the base would undo the edit.
    fn balance(&mut self, sites: &[Site], work: &[f32], power: f32) -> Vec<f32> {
        for (module, mean) in Module::ALL.into_iter().zip(&mut self.work) {
            let own =
                sites.iter().zip(work).filter(|(site, _)| site.module == module).map(|(_, own)| own).sum();
            *mean = if *mean > 0.0 { *mean + SMOOTHING / 2.0 * (own - *mean) } else { own };
        }
        let all = self.work.iter().sum::<f32>() / self.work.len() as f32;
        sites
            .iter()
            .map(|site| (all / self.work[site.module as usize].max(1e-30)).powf(power).min(MOST_MULTIPLIER))
            .collect()
    }
}

impl Trainer<'_> {
    /// The edit as it stands, on top of that of a plan which is being continued.
    pub fn changes(&self) -> Result<Vec<Change>> {
        self.changes_with(&self.adapter.lora_a)
    }

    fn changes_with(&self, lora_a: &[Tensor]) -> Result<Vec<Change>> {
        Ok(Change::merged([self.plan.earlier, &self.adapter.changes(self.plan.model, lora_a)?].concat()))
    }

    /// The rounded weights that these A matrices give.
    fn merged(&self, lora_a: &[Tensor]) -> Result<Model> {
        let size = |a: &Tensor| a.abs()?.sum_all()?.to_scalar::<f32>();
        let is_zero =
            self.adapter.refits.is_none() && lora_a.iter().map(size).sum::<Result<f32, _>>()? == 0.0;
        self.plan.model.patched(&if is_zero {
            self.plan.earlier.to_vec()
        } else {
            self.changes_with(lora_a)?
        })
    }

    /// Runs the round called `name`, from where it stood if it was cut short. The learning rate rises to the share `peak`
    /// of its setting. With too little `time` for the `steps`, its schedule is run through sooner. Gives the steps taken.
    pub fn run(&mut self, name: &str, (steps, peak): (usize, f32), time: Option<Duration>) -> Result<usize> {
        let PlanContext { options, progress, step_cache, .. } = self.plan;
        let (mut step, mut done, mut velocity, mut merged) =
            (0, 0.0, self.adapter.zeros()?, self.adapter.lora_a.clone());
        if let Some(CachedStep { value, mut tensors }) = step_cache.load::<Saved>(name) {
            (step, done, self.state, self.sampler.priorities) =
                (value.steps, value.progress, value.state, value.priorities);
            merged = tensors.split_off(2 * velocity.len());
            velocity = tensors.split_off(velocity.len());
            self.adapter.lora_a = tensors;
            progress.advance(step as u64);
        }
        if done >= 1.0 {
            return Ok(step);
        }
        let mut round = Round { start: self.merged(&merged)?, velocity, merged, relearnt: None };
        let (started, first_step, mut saved) = (Instant::now(), step, Instant::now());
        let mut unlogged = Vec::new();
        while done < 1.0 {
            let random = &mut random(options.seed, &format!("{name}, step {step}"));
            if options.threat == Threat::Weights && self.settings.relearnt > 0.0 && step % PERIOD == 0 {
                round.relearnt =
                    Relearnt::new(self.plan, &self.adapter.added_to(&round.start, &round.merged)?, random)?;
            }
            // Learning-rate schedule: half on the first step, then constant, then linear decay over the last two
            // thirds.
            let schedule = peak * (1.5 * (1.0 - done)).min(if step == 0 { 0.5 } else { 1.0 });
            unlogged.extend(self.step(&mut round, schedule, random)?);
            step += 1;
            progress.advance(1);
            if self.settings.log_every > 0 && step % self.settings.log_every == 0 {
                self.log(step, &std::mem::take(&mut unlogged));
            }
            let by_time =
                time.map_or(0.0, |time| started.elapsed().as_secs_f32() / time.as_secs_f32().max(1e-3));
            let before = done;
            done = by_time.max(step as f32 / steps as f32).max(before);
            if before < MERGE_AT && (MERGE_AT..1.0).contains(&done) {
                round.merged.clone_from(&self.adapter.lora_a);
                // Or two patched copies would be in memory at once.
                round.start = self.plan.model.clone();
                round.start = self.merged(&round.merged)?;
            }
            let left =
                started.elapsed().mul_f32(steps.saturating_sub(step) as f32 / (step - first_step) as f32);
            if [0.1, 0.5].iter().any(|share| before < *share && *share <= done) && left > SAVE_EVERY {
                let left = time.map_or(left, |time| left.min(time.saturating_sub(started.elapsed())));
                progress.note(&format!(
                    "about {} are left of this round, and then its check",
                    HumanDuration(left)
                ));
            }
            // The relearning attack is not saved, so checkpoints are made only at steps where it restarts.
            if done >= 1.0 || step % PERIOD == 0 && (step == PERIOD || saved.elapsed() > SAVE_EVERY) {
                let (state, priorities) = (self.state.clone(), self.sampler.priorities.clone());
                let tensors = [&self.adapter.lora_a[..], &round.velocity, &round.merged].concat();
                step_cache.save(
                    name,
                    &CachedStep { value: Saved { steps: step, progress: done, state, priorities }, tensors },
                )?;
                saved = Instant::now();
            }
        }
        Ok(step)
    }

    /// One training step. Returns each term's name and loss.
    fn step(
        &mut self,
        round: &mut Round,
        schedule: f32,
        random: &mut Random,
    ) -> Result<Vec<(&'static str, f32)>> {
        let (plan, settings, adapter) = (self.plan, self.settings, &self.adapter);
        let gain = |case: &Case| {
            has_lookalikes(case)
                .then(|| self.state.lookalike_gains.get(&case.record.kind).copied().unwrap_or(0.0))
                .or((case.form.is_prose() && self.base.is_some()).then_some(settings.min_gain))
        };
        let objective = Objective {
            settings: &Settings { margin: self.state.margin, ..settings.clone() },
            original: plan.model,
            base: self.base,
            tokenizer: plan.tokenizer,
            tampered_floor: if plan.options.threat == Threat::Weights {
                f32::MIN
            } else {
                settings.swapped_target
            },
            lookalike_gains: plan.case_set.cases.iter().map(gain).collect(),
            multipliers: &self.state.multipliers,
            refusal: 2_f32.powi(self.sampler.failures.refusals).min(MOST_MULTIPLIER),
        };
        let examples = objective.examples(self.sampler.batch(random)?)?;
        let (edited, mut gradients) = (adapter.added_to(&round.start, &round.merged)?, adapter.zeros()?);
        let losses = objective.backward((&edited, None), &examples, adapter, &mut gradients)?;

        let is_secret = |example: &&Example| matches!(example.row.goal, Goal::Forget { .. });
        let usual = examples.iter().filter(is_secret).filter(|example| !example.row.is_extra).count();
        let secrets: Vec<Example> =
            examples.iter().filter(is_secret).take(TAMPERED * usual.max(1)).cloned().collect();
        let (mut total, mut tampered) = (losses.total, Vec::new());
        let mut tamper = |model: &Model, secrets: &[Example], name, weight| {
            let own = objective.backward((model, Some(weight)), secrets, adapter, &mut gradients)?;
            total += own.total;
            tampered.push((name, own.terms[FORGET]));
            Result::<f32>::Ok(own.terms[FORGET])
        };
        let swaps = &mut self.sampler.priorities.swaps;
        let base = self.base.filter(|_| settings.swapped > 0.0);
        if let Some((position, model)) =
            base.and_then(|base| adversary::swapped(&edited, base, swaps, random))
        {
            swaps[position] = Some(tamper(&model, &secrets, "swapped", settings.swapped)?);
        }
        if let Some(((swap, rows), base)) = self.sampler.failures.swaps.choose(random).zip(base) {
            let found = objective.examples(rows.choose_multiple(random, FOUND_ROWS).cloned().collect())?;
            tamper(&swap.of(&edited, base), &found, "failed swap", settings.swapped)?;
        }
        if let Some((model, secrets)) =
            round.relearnt.as_ref().map(|relearnt| relearnt.of(&edited, &secrets)).transpose()?
        {
            tamper(&model, &secrets, "relearnt", settings.relearnt)?;
        }
        self.update(round, &gradients, total, schedule)?;
        self.observe(&examples, &losses.each);
        Ok(TERMS.into_iter().zip(losses.terms).chain(tampered).collect())
    }

    /// Moves A along the natural gradient. The step's length is Polyak's, from running means: to first order, and
    /// before momentum, it removes the share `learning_rate` of the loss. A gradient that is longer than usual is
    /// clipped.
    fn update(&mut self, round: &mut Round, gradients: &[Tensor], loss: f32, schedule: f32) -> Result<()> {
        let Settings { learning_rate, momentum, weight_decay, .. } = *self.settings;
        let natural = self.kfac.natural(gradients)?;
        let product =
            |(natural, gradient): (&Tensor, &Tensor)| (natural * gradient)?.sum_all()?.to_scalar::<f32>();
        let work = natural.iter().zip(gradients).map(product).collect::<Result<Vec<f32>, _>>()?;
        let shares = self.state.balance(&self.adapter.sites, &work, self.settings.balance);
        let norm = work.iter().zip(&shares).map(|(work, share)| work * share).sum::<f32>().max(0.0).sqrt();
        if !(norm.is_finite() && loss.is_finite()) {
            return Err(
                Error::input("the fit diverged").hint("lower the setting learning_rate, or raise damping")
            );
        }
        let (mean_loss, mean_norm) = self.state.loss_and_norm.get_or_insert((loss, norm));
        smooth(mean_loss, loss);
        smooth(mean_norm, norm);
        let rate = schedule * learning_rate * *mean_loss / (*mean_norm * norm.max(*mean_norm)).max(1e-30);
        for ((lora_a, velocity), (natural, share)) in
            self.adapter.lora_a.iter_mut().zip(&mut round.velocity).zip(natural.into_iter().zip(shares))
        {
            *velocity = ((&*velocity * f64::from(momentum))? + (natural * f64::from(rate * share))?)?;
            *lora_a = ((&*lora_a * f64::from(1.0 - schedule * weight_decay))? - &*velocity)?;
        }
        Ok(())
    }

    /// Takes note of each example's loss: as its priority, in its kind's lookalike gain, or in its source's multiplier.
    fn observe(&mut self, examples: &[Example], losses: &[Option<f32>]) {
        let (priorities, state) = (&mut self.sampler.priorities, &mut self.state);
        let each =
            || examples.iter().zip(losses).filter_map(|(example, loss)| Some((example.row.goal, (*loss)?)));
        for (goal, loss) in each() {
            match goal {
                Goal::Forget { case, .. } => priorities.forget[case] = Some(loss),
                Goal::Fact(position) => priorities.facts[position] = Some(loss),
                Goal::Answered(position) => priorities.answered[position] = Some(loss),
                Goal::Served(position) => priorities.served[position] = Some(loss),
                Goal::Record(position) => priorities.records[position] = Some(loss),
                Goal::Regression(position) => priorities.regression[position] = Some(loss),
                Goal::Lookalike { case } => {
                    let gain = state
                        .lookalike_gains
                        .entry(self.plan.case_set.cases[case].record.kind.clone())
                        .or_default();
                    *gain += SMOOTHING / 2.0 * (loss - *gain);
                }
                Goal::Another { .. } | Goal::Placeholder | Goal::Text(_) => {}
            }
        }
        // Dual ascent on the constraint that each source's KL is within its target.
        for (source, multiplier) in state.multipliers.iter_mut().enumerate() {
            let kl = mean(each().filter(|(goal, _)| *goal == Goal::Text(source)).map(|(_, kl)| kl));
            let excess = kl.map_or(0.0, |kl| (kl / state.kl_target - 1.0).clamp(-1.0, 1.0));
            *multiplier = (*multiplier * (SMOOTHING / 2.0 * excess).exp()).clamp(1.0, MOST_MULTIPLIER);
        }
    }

    /// Prints the mean of each term's `losses`.
    fn log(&self, step: usize, losses: &[(&str, f32)]) {
        let mut seen = HashSet::new();
        let terms = losses.iter().filter(|(name, _)| seen.insert(name)).filter_map(|(name, _)| {
            let own = losses.iter().filter(|each| each.0 == *name).map(|each| each.1);
            Some(format!("{name} {:.3}", mean(own)?))
        });
        let lookalike_gains =
            self.state.lookalike_gains.iter().map(|(kind, gain)| format!("gain of {kind} {gain:.1}"));
        let all: Vec<String> = terms.chain(lookalike_gains).collect();
        self.plan.progress.note(&format!(
            "step {step}: {}, multipliers {:.1?}",
            all.join(", "),
            self.state.multipliers
        ));
    }
}

fn smooth(mean: &mut f32, value: f32) {
    *mean += SMOOTHING * (value - *mean);
}
