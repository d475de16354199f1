//! Fits each edit's `lora_b` with Adam.

use std::time::{Duration, Instant};

use candle_core::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::adversary::{Adversary, PERIOD, Tampered};
use super::batch::{BatchSampler, all_places};
use super::detector::Detector;
use super::fisher::{self, Whitener};
use super::forget::{ForgetTarget, TargetState, View};
use super::gradient::add_gradients;
use super::kl_penalty::{KlPenalty, PerRetainSet, Retained, Sampler};
use super::loss::{Counts, Loss};
use super::retain_losses::RetainLosses;
use super::spellings;
use crate::engine::adam::{Adam, Scaling};
use crate::engine::attack::Scope;
use crate::engine::method::{Answer, PlanContext};
use crate::engine::model::{LowRank, Model, Site};
use crate::engine::random::{Random, random};
use crate::engine::resume::CachedStep;
use crate::evidence::Replies;
use crate::patch::Change;
use crate::{Result, Threat};

const BETAS: [f64; 2] = [0.8, 0.99];
/// Adam's rate as a share of a layer's typical output, at rank 64 on six layers. A long fit has the steps to go more gently: one
/// against someone who holds the weights, or for cards that count for more than so many places.
const RATE: f64 = 0.0072;
const LONG_RATE: f64 = 0.0055;
const MANY_PLACES: usize = 72;
/// The share of that in the rounds after the first.
const LATER_RATE: f64 = 0.5;
/// To first order, a step removes at most this share of the loss that is left, after Polyak. What a model learnt in
/// pre-training gives way to a far smaller step than a fine-tune's records do, and the rest would be drift.
const POLYAK: f64 = 0.35;
/// The least share of the rate that this leaves.
const LEAST_STEP: f64 = 0.05;
/// A chat model has too few replies to hold all others by.
const CHAT_DECAY: f64 = 0.02;
/// A share of the budget. Text that an edit was not fitted on drifts more.
const AIM: f64 = 0.3;
/// Text like the cards' own is held to so many times that.
const NEAR_AIM: f64 = 2.0;
/// Weight decay when the multiplier of the retain text is at its limit.
const MOST_DECAY: f64 = 0.03;
/// With more cards than this, each waits longer for its turn, and the decay is less in proportion.
const CARDS_FOR_DECAY: f64 = 36.0;
/// Of retain text, for the preconditioner.
const FISHER_TOKENS: usize = 1024;
/// The most work that a kill can cost.
const SAVE_EVERY: Duration = Duration::from_secs(30);

pub struct Trainer<'a> {
    plan: PlanContext<'a>,
    /// The original, with the detector and the sampled softmax that is fitted on.
    model: Model,
    batches: BatchSampler<'a>,
    pub penalties: PerRetainSet<KlPenalty>,
    /// The share of the edit that a step at the full rate takes away. Drift grows with the square of an edit that is
    /// whitened on both sides, so this is the gradient of the KL, with none of a batch's noise.
    pub decay: f64,
    /// The KL that each source of text is held to during the fit.
    pub aim: f64,
    record_ids: Vec<String>,
    sites: &'a [Site],
    /// For each site, the size of its outputs that a step is a share of.
    sizes: Vec<f64>,
    whiteners: Vec<Whitener>,
    edits: Vec<LowRank>,
    detector: Option<Detector>,
}

/// Where a round stands. Its tensors are each edit's `lora_b` and its optimiser's two.
#[derive(Serialize, Deserialize)]
struct TrainerState {
    done: usize,
    queue: Vec<usize>,
    targets: Vec<TargetState>,
    samplers: PerRetainSet<Sampler>,
}

impl<'a> Trainer<'a> {
    pub fn new(
        plan: PlanContext<'a>,
        sites: &'a [Site],
        batches: BatchSampler<'a>,
        retain: RetainLosses,
        detector: Option<Detector>,
    ) -> Result<Self> {
        let RetainLosses { model, penalties, record_ids } = retain;
        let mut sample = plan.retain.varied(plan.effort(FISHER_TOKENS, 1), plan.progress)?;
        sample.extend(plan.retain.nearby.contexts.iter().take(plan.effort(4, 1)).cloned());
        sample.extend(plan.retain.replies.fitted.iter().step_by(2).cloned());
        let whiteners = fisher::whiteners(&model, sites, &sample)?;
        let sizes = output_sizes(plan, sites, &whiteners)?;
        let mut trainer = Self {
            whiteners,
            decay: if plan.retain.replies.fitted.is_empty() { 0.0 } else { CHAT_DECAY },
            aim: AIM * plan.options.max_kl,
            plan,
            model,
            batches,
            penalties,
            record_ids,
            sites,
            sizes,
            edits: Vec::new(),
            detector,
        };
        trainer.model = trainer.model.patched(&trainer.changes()?)?;
        Ok(trainer)
    }

    /// Adds directions to read from, which write nothing yet.
    pub fn widen(&mut self, bases: Vec<Tensor>) -> Result<()> {
        for (at, (&site, mut lora_a)) in self.sites.iter().zip(bases).enumerate() {
            // The directions were found before the detector replaced its neuron.
            if let Some(detector) =
                self.detector.as_ref().filter(|detector| site == Site::mlp_out(detector.layer))
            {
                lora_a = lora_a.broadcast_mul(&(1.0 - detector.selector(&self.model)?)?)?;
            }
            let outputs = self.model.architecture.outputs_of(site);
            let more = LowRank {
                lora_b: Tensor::zeros((lora_a.dim(1)?, outputs), DType::F32, lora_a.device())?,
                lora_a,
            };
            match self.edits.get_mut(at) {
                Some(edit) => *edit = edit.plus(&more)?,
                None => self.edits.push(more),
            }
        }
        Ok(())
    }

    /// From now on these keep cards are in every step, as far as there is room.
    pub fn restore(&mut self, lost: &[String]) {
        let positions =
            (0..self.record_ids.len()).filter(|&position| lost.contains(&self.record_ids[position]));
        self.penalties.records.failed.extend(positions);
    }

    /// Multiplies the edit by `factor`.
    pub fn shrink(&mut self, factor: f64) -> Result<()> {
        for edit in &mut self.edits {
            edit.lora_b = (&edit.lora_b * factor)?;
        }
        Ok(())
    }

    pub fn changes(&self) -> Result<Vec<Change>> {
        let mut changes =
            self.detector.as_ref().map_or(Ok(Vec::new()), |detector| detector.changes(&self.model))?;
        for (&site, edit) in self.sites.iter().zip(&self.edits) {
            changes.extend(self.model.adding(site, edit)?);
        }
        Ok(Change::merged(changes))
    }

    /// Runs the round called `name`, from where it stood if it was cut short.
    pub fn run(
        &mut self,
        name: &str,
        targets: &mut [ForgetTarget],
        steps: usize,
        is_first: bool,
    ) -> Result<()> {
        let rate = if is_first { 1.0 } else { LATER_RATE };
        let PlanContext { options, progress, .. } = self.plan;
        let adam = |edit: &LowRank| Adam::new(&edit.lora_b, BETAS, Scaling::ByRow);
        let mut adams = self.edits.iter().map(adam).collect::<Result<Vec<_>>>()?;
        let done = self.resume(name, targets, &mut adams);
        progress.advance(done as u64);
        let (mut saved, mut adversary) = (Instant::now(), Adversary::default());
        // Neither a fine-tune nor a spelling is saved, so a round is taken up only where they are found anew.
        let (relearns, watches) =
            (options.threat == Threat::Weights, targets.iter().any(ForgetTarget::is_watched));
        let period = if relearns || watches { PERIOD } else { 1 };
        for step in done..steps {
            let random = &mut random(options.seed, &format!("{name}, step {step}"));
            let edited = self.edited();
            if relearns && step % period == 0 {
                adversary.relearn(self.plan, &edited, (targets, self.batches.prompts), random)?;
            }
            if watches && step % period == 0 {
                spellings::find(self.plan, &self.plan.model.patched(&self.changes()?)?, targets, random)?;
            }
            if is_first && [steps / 2, steps * 3 / 4].contains(&step) {
                self.hear_replies(targets)?;
            }
            let tampered = adversary.models(self.plan, &edited, random)?;
            let (gradients, removable) = self.gradients(edited, tampered, targets, random)?;
            // Half a step first, then the full rate, then down to nothing over the last half or so.
            let schedule = (2.2 * (1.0 - step as f64 / steps as f64)).min(if step == 0 { 0.5 } else { 1.0 });
            self.step(&gradients, removable, &mut adams, rate * schedule, targets)?;
            let is_due = (step == 0 || saved.elapsed() > SAVE_EVERY) && (step + 1) % period == 0;
            if is_due || step + 1 == steps {
                self.save(name, step + 1, targets, &adams)?;
                saved = Instant::now();
            }
            progress.advance(1);
        }
        Ok(())
    }

    /// Asks the edited model about each subject who is to get a stand-in. A reply with someone else's value is cheaper to mend
    /// before a check than after it.
    pub fn hear_replies(&self, targets: &mut [ForgetTarget]) -> Result<Replies> {
        let stands_in = self.batches.answers.answer == Answer::Lookalike;
        let is_asked = |target: &&mut ForgetTarget| {
            stands_in && target.is_fitted() && target.case.record.subject.is_some()
        };
        let mut asked: Vec<&mut ForgetTarget> = targets.iter_mut().filter(is_asked).collect();
        let cases: Vec<_> = asked.iter().map(|target| target.case).collect();
        let results = self.plan.attacker.attack(&self.edited(), &cases, Scope::Contexts)?;
        asked.iter_mut().zip(&results).for_each(|(target, result)| target.heed_replies(result));
        Ok(results.iter().filter_map(|result| result.replies).sum())
    }

    fn edited(&self) -> Model {
        let mut model = self.model.clone();
        self.sites.iter().zip(&self.edits).for_each(|(&site, edit)| model.try_out(site, edit.clone()));
        model
    }

    /// Of a new batch and of more secrets in each `tampered` model, with the loss that is left to remove.
    fn gradients(
        &mut self,
        edited: Model,
        tampered: Vec<Tampered>,
        targets: &mut [ForgetTarget],
        random: &mut Random,
    ) -> Result<(Vec<Tensor>, f64)> {
        let mut passes = vec![(
            View::Edited,
            edited,
            self.batches.draw(&self.model, targets, &mut self.penalties, random)?,
        )];
        for Tampered { view, model, taught } in tampered {
            passes.push((view, model, self.batches.draw_for_tampering(targets, &taught, random)?));
        }
        let mut totals =
            self.edits.iter().map(|edit| edit.lora_b.zeros_like()).collect::<Result<Vec<_>, _>>()?;
        let mut removable = 0.0;
        for (view, model, items) in passes {
            let mut loss = Loss {
                counts: Counts::of(&items),
                view,
                removable: 0.0,
                targets,
                penalties: &mut self.penalties,
            };
            add_gradients(&model, self.sites, &items, &mut loss, &mut totals)?;
            removable += f64::from(loss.removable);
        }
        Ok((totals, removable))
    }

    /// `removable` is the loss that is left to remove.
    fn step(
        &mut self,
        gradients: &[Tensor],
        removable: f64,
        adams: &mut [Adam],
        rate: f64,
        targets: &[ForgetTarget],
    ) -> Result<()> {
        let pressure = self.penalties.text.track(self.aim).max(self.penalties.replies.track(self.aim));
        self.penalties.nearby.track(NEAR_AIM * self.aim);
        self.penalties.contexts.track(NEAR_AIM * self.aim);
        if let Some(aim) = self.penalties.records.own_aim {
            self.penalties.records.track(aim);
        }
        let fitted = targets.iter().filter(|target| target.is_fitted()).count();
        let decay =
            (CARDS_FOR_DECAY / fitted as f64).min(1.0) * (self.decay + MOST_DECAY * f64::from(pressure));
        let is_long = self.plan.options.threat == Threat::Weights || all_places(targets) > MANY_PLACES;
        let full_rate = if is_long { LONG_RATE } else { RATE };
        let (mut updates, mut gain) = (Vec::new(), 0.0);
        for (position, (edit, gradient)) in self.edits.iter().zip(gradients).enumerate() {
            let update =
                self.whiteners[position].around(gradient, |whitened| adams[position].step(whitened))?;
            // More directions, or more layers, each take smaller steps for the same effect.
            let per_direction = (64.0 / edit.lora_a.dim(1)?.max(16) as f64).sqrt();
            let per_layer = 6.0 / self.sites.len().max(3) as f64;
            let update = (update * (full_rate * self.sizes[position] * per_direction * per_layer))?;
            gain += f64::from((&update * gradient)?.sum_all()?.to_scalar::<f32>()?);
            updates.push(update);
        }
        let taken = (POLYAK * removable / gain.max(1e-9)).clamp(LEAST_STEP, 1.0);
        for (edit, update) in self.edits.iter_mut().zip(updates) {
            edit.lora_b = ((&edit.lora_b * (1.0 - rate * decay))? - (update * (rate * taken))?)?;
        }
        Ok(())
    }

    fn save(&self, name: &str, done: usize, targets: &[ForgetTarget], adams: &[Adam]) -> Result<()> {
        let mut samplers = PerRetainSet::default();
        for set in Retained::ALL {
            samplers[set] = self.penalties[set].sampler().clone();
        }
        let targets = targets.iter().map(ForgetTarget::state).collect();
        let value = TrainerState { done, queue: self.batches.queue.clone(), targets, samplers };
        let each = |(edit, adam): (&LowRank, &Adam)| [edit.lora_b.clone()].into_iter().chain(adam.state());
        let tensors = self.edits.iter().zip(adams).flat_map(each).collect();
        self.plan.step_cache.save(name, &CachedStep { value, tensors })
    }

    /// Takes up what [`Self::save`] left, and gives the number of steps that are done.
    fn resume(&mut self, name: &str, targets: &mut [ForgetTarget], adams: &mut [Adam]) -> usize {
        self.batches.queue.clear();
        let Some(CachedStep { value, tensors }) = self.plan.step_cache.load::<TrainerState>(name) else {
            return 0;
        };
        self.batches.queue = value.queue;
        targets.iter_mut().zip(value.targets).for_each(|(target, state)| target.resume(state));
        for set in Retained::ALL {
            self.penalties[set].resume(value.samplers[set].clone());
        }
        for ((edit, adam), tensors) in self.edits.iter_mut().zip(adams).zip(tensors.chunks_exact(3)) {
            edit.lora_b = tensors[0].clone();
            adam.resume(&tensors[1..], value.done);
        }
        value.done
    }
}

/// At a layer's last site, what moves the residual stream by its median RMS. At the layer's other sites, the size that costs the same KL.
fn output_sizes(plan: PlanContext, sites: &[Site], whiteners: &[Whitener]) -> Result<Vec<f64>> {
    let model = plan.model;
    let mut tree = model.tree();
    for passage in plan.retain.take(plan.effort(256, 1), plan.progress)? {
        tree.ask(&passage);
    }
    let rows = model.rows(&tree)?;
    let (mut stream, mut next_layer, mut sizes) = (model.embed(&rows)?, 0, Vec::new());
    for own in sites.chunk_by(|a, b| a.layer == b.layer) {
        let trace;
        stream = model.run(&rows, stream, next_layer..own[0].layer, |_| Ok(()))?;
        (stream, trace) = model.step(&rows, stream, own[0].layer)?;
        next_layer = own[0].layer + 1;
        let leverage = model.leverage(&trace)?.abs()?.mean(1)?;
        let mut rms = (stream.sqr()?.mean(1)?.sqrt()? * leverage)?.to_vec1::<f32>()?;
        rms.sort_by(f32::total_cmp);
        let whiteners = &whiteners[sizes.len()..][..own.len()];
        let at_stream = whiteners[own.len() - 1].trace;
        let size = |whitener: &Whitener| {
            f64::from(rms[rms.len() / 2])
                * (at_stream / whitener.trace.max(1e-6 * at_stream).max(1e-30)).sqrt()
        };
        sizes.extend(whiteners.iter().map(size));
    }
    Ok(sizes)
}
