//! Fits each edit's `lora_b` with Adam.

use std::time::{Duration, Instant};

use candle_core::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::batch::BatchSampler;
use super::detector::Detector;
use super::fisher;
use super::forget::{ForgetTarget, LookalikeMeans};
use super::gradient::gradients;
use super::kl_penalty::{KlPenalty, PerRetainSet, Retained, Sampler};
use super::loss::{Counts, Item, Loss};
use super::retain_losses::RetainLosses;
use crate::Result;
use crate::engine::method::adam::{Adam, Scaling};
use crate::engine::method::{Answer, PlanContext};
use crate::engine::model::{LowRank, Model};
use crate::engine::random::random;
use crate::engine::resume::CachedStep;
use crate::patch::Change;

const BETAS: [f64; 2] = [0.8, 0.99];
/// Adam's rate as a share of a layer's typical output, at rank 64 on six layers. A plan that withholds has fewer steps.
const RATE: f64 = 0.0055;
const RATE_TO_WITHHOLD: f64 = 0.0072;
/// A chat model has too few replies to hold all others by.
const CHAT_DECAY: f64 = 0.02;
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
    record_ids: Vec<String>,
    layers: &'a [usize],
    /// The median RMS of the residual stream after each of the layers.
    sizes: Vec<f64>,
    /// Each layer's preconditioner.
    whiteners: Vec<Tensor>,
    edits: Vec<LowRank>,
    detector: Option<Detector>,
}

/// Where a round stands. Its tensors are each edit's `lora_b` and its optimiser's two.
#[derive(Serialize, Deserialize)]
struct TrainerState {
    done: usize,
    queue: Vec<usize>,
    lookalikes: Vec<LookalikeMeans>,
    samplers: PerRetainSet<Sampler>,
}

impl<'a> Trainer<'a> {
    pub fn new(
        plan: PlanContext<'a>,
        layers: &'a [usize],
        batches: BatchSampler<'a>,
        retain: RetainLosses,
        detector: Option<Detector>,
    ) -> Result<Self> {
        let RetainLosses { model, penalties, record_ids } = retain;
        let mut tree = model.tree();
        for passage in plan.retain.take(plan.effort(256, 1), plan.progress)? {
            tree.ask(&passage);
        }
        let rows = model.rows(&tree)?;
        let mut stream = model.embed(&rows)?;
        let mut next_layer = 0;
        let mut sizes = Vec::new();
        for &layer in layers {
            stream = model.run(&rows, stream, next_layer..layer + 1, |_| Ok(()))?;
            next_layer = layer + 1;
            let mut rms = stream.sqr()?.mean(1)?.sqrt()?.to_vec1::<f32>()?;
            rms.sort_by(f32::total_cmp);
            sizes.push(f64::from(rms[rms.len() / 2]));
        }
        let mut sample = plan.retain.take(plan.effort(FISHER_TOKENS, 1), plan.progress)?;
        sample.extend(plan.retain.replies.fitted.iter().step_by(2).cloned());
        let whiteners = fisher::whiteners(&model, layers, &sample)?;
        let mut trainer = Self {
            whiteners,
            decay: if plan.retain.replies.fitted.is_empty() { 0.0 } else { CHAT_DECAY },
            plan,
            model,
            batches,
            penalties,
            record_ids,
            layers,
            sizes,
            edits: Vec::new(),
            detector,
        };
        trainer.model = trainer.model.patched(&trainer.changes()?)?;
        Ok(trainer)
    }

    fn detector(&self, position: usize) -> Option<&Detector> {
        self.detector.as_ref().filter(|detector| detector.layer == self.layers[position])
    }

    /// Adds directions to read from, which write nothing yet.
    pub fn widen(&mut self, bases: Vec<Tensor>) -> Result<()> {
        for (at, mut lora_a) in bases.into_iter().enumerate() {
            // The directions were found before the detector replaced its neuron.
            if let Some(detector) = self.detector(at) {
                lora_a = lora_a.broadcast_mul(&(1.0 - detector.selector(&self.model)?)?)?;
            }
            let lora_b = Tensor::zeros(
                (lora_a.dim(1)?, self.model.architecture.hidden_size),
                DType::F32,
                lora_a.device(),
            )?;
            match self.edits.get_mut(at) {
                Some(edit) => {
                    edit.lora_a = Tensor::cat(&[&edit.lora_a, &lora_a], 1)?;
                    edit.lora_b = Tensor::cat(&[&edit.lora_b, &lora_b], 0)?;
                }
                None => self.edits.push(LowRank { lora_a, lora_b }),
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
        let mut changes = Vec::new();
        for (position, &layer) in self.layers.iter().enumerate() {
            let edit = self.edits.get(position);
            match self.detector(position) {
                Some(detector) => changes.extend(detector.changes(&self.model, edit)?),
                None => changes.extend(edit.map(|edit| self.model.adding(layer, edit)).transpose()?),
            }
        }
        Ok(changes)
    }

    /// Runs the round called `name`, from where it stood if it was cut short. `rate` scales the learning rate.
    pub fn run(&mut self, name: &str, targets: &mut [ForgetTarget], steps: usize, rate: f64) -> Result<()> {
        let PlanContext { options, progress, .. } = self.plan;
        let adam = |edit: &LowRank| Adam::new(&edit.lora_b, BETAS, Scaling::ByRow);
        let mut adams = self.edits.iter().map(adam).collect::<Result<Vec<_>>>()?;
        let done = self.resume(name, targets, &mut adams);
        progress.advance(done as u64);
        let mut saved = Instant::now();
        for step in done..steps {
            let random = &mut random(options.seed, &format!("{name}, step {step}"));
            let items = self.batches.draw(targets, &mut self.penalties, random)?;
            // Half a step first, then the full rate, then down to nothing over the last half or so.
            let schedule = (2.2 * (1.0 - step as f64 / steps as f64)).min(if step == 0 { 0.5 } else { 1.0 });
            self.step(&items, targets, &mut adams, rate * schedule)?;
            if step == 0 || step + 1 == steps || saved.elapsed() > SAVE_EVERY {
                self.save(name, step + 1, targets, &adams)?;
                saved = Instant::now();
            }
            progress.advance(1);
        }
        Ok(())
    }

    fn step(
        &mut self,
        items: &[Item],
        targets: &mut [ForgetTarget],
        adams: &mut [Adam],
        rate: f64,
    ) -> Result<()> {
        let mut model = self.model.clone();
        for (&layer, edit) in self.layers.iter().zip(&self.edits) {
            model.try_out(layer, edit.clone());
        }
        let mut loss = Loss { counts: Counts::of(items), targets, penalties: &mut self.penalties };
        let gradients = gradients(&model, self.layers[0], items, &mut loss)?;
        let full_rate = if self.batches.answers.answer == Answer::Withheld { RATE_TO_WITHHOLD } else { RATE };
        for (position, (edit, gradient)) in self.edits.iter_mut().zip(gradients).enumerate() {
            let whitener = &self.whiteners[position];
            let update = adams[position].step(&gradient.matmul(&whitener.t()?)?)?.matmul(whitener)?;
            // More directions, or more layers, each take smaller steps for the same effect.
            let per_direction = (64.0 / edit.lora_a.dim(1)?.max(16) as f64).sqrt();
            let per_layer = 6.0 / self.layers.len().max(3) as f64;
            let length = rate * full_rate * self.sizes[position] * per_direction * per_layer;
            edit.lora_b = ((&edit.lora_b * (1.0 - rate * self.decay))? - (update * length)?)?;
        }
        Ok(())
    }

    fn save(&self, name: &str, done: usize, targets: &[ForgetTarget], adams: &[Adam]) -> Result<()> {
        let mut samplers = PerRetainSet::default();
        for set in Retained::ALL {
            samplers[set] = self.penalties[set].sampler().clone();
        }
        let lookalikes = targets.iter().map(|target| target.lookalikes.clone()).collect();
        let value = TrainerState { done, queue: self.batches.queue.clone(), lookalikes, samplers };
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
        targets.iter_mut().zip(value.lookalikes).for_each(|(target, means)| target.lookalikes = means);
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
