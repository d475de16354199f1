//! Fitting what the edit writes, by gradient descent.

use std::time::{Duration, Instant};

use candle_core::{DType, Tensor};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::forget::{ForgetTarget, Unknown};
use super::kl_penalty::{KlPenalty, Sampler};
use super::loss::{LabelledTokens, Step, Term};
use super::prompts::PromptSampler;
use crate::Result;
use crate::engine::attack::Value;
use crate::engine::method::PlanContext;
use crate::engine::method::adam::Adam;
use crate::engine::model::{LowRank, Model};
use crate::engine::random::{Random, random};
use crate::engine::resume::CachedStep;
use crate::patch::Change;

const DECAYS: [f64; 2] = [0.8, 0.99];
/// Adam's rate as a share of a layer's typical output, at rank 64 on six layers.
const RATE: f64 = 0.008;
/// The most secrets in a step.
pub const CARDS: usize = 18;
/// The most work that a kill can cost.
const NOTE_EVERY: Duration = Duration::from_secs(30);

pub struct Trainer<'a> {
    plan: PlanContext<'a>,
    /// The original, with the head that is fitted on.
    model: Model,
    prompt_sampler: &'a PromptSampler<'a>,
    /// Ordinary text, records to keep, and repeats.
    anchors: [KlPenalty; 3],
    layers: &'a [usize],
    /// The typical size of what each of the layers writes into.
    sizes: Vec<f64>,
    edits: Vec<LowRank>,
}

/// Where a round stands. Its tensors are each edit's `lora_b` and its optimiser's two.
#[derive(Serialize, Deserialize)]
struct TrainerState {
    done: usize,
    /// Aims whose turn is still to come.
    queue: Vec<usize>,
    unknowns: Vec<Unknown>,
    samplers: [Sampler; 3],
}

impl<'a> Trainer<'a> {
    pub fn new(
        plan: PlanContext<'a>,
        model: Model,
        layers: &'a [usize],
        prompt_sampler: &'a PromptSampler<'a>,
        anchors: [KlPenalty; 3],
    ) -> Result<Self> {
        let mut tree = model.tree();
        plan.retain
            .take(plan.effort(256, 1), plan.progress)?
            .iter()
            .for_each(|passage| drop(tree.ask(passage)));
        let rows = model.rows(&tree)?;
        let (mut states, mut from, mut sizes) = (model.embed(&rows)?, 0, Vec::new());
        for &layer in layers {
            (states, from) = (model.run(&rows, states, from..layer + 1, |_| Ok(()))?, layer + 1);
            let mut all = states.sqr()?.mean(1)?.sqrt()?.to_vec1::<f32>()?;
            all.sort_by(f32::total_cmp);
            sizes.push(f64::from(all[all.len() / 2]));
        }
        Ok(Self { plan, model, prompt_sampler, anchors, layers, sizes, edits: Vec::new() })
    }

    /// Adds directions to read from, which write nothing yet.
    pub fn widen(&mut self, bases: Vec<Tensor>) -> Result<()> {
        for (at, lora_a) in bases.into_iter().enumerate() {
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

    /// The edit is `excess` times over its budget, so it shrinks and ordinary text counts for more.
    pub fn guard_text(&mut self, excess: f64) -> Result<()> {
        self.anchors[0].weight *= (2.0 * excess as f32).min(10.0);
        for edit in &mut self.edits {
            edit.lora_b = (&edit.lora_b * excess.sqrt().recip().max(0.7))?;
        }
        Ok(())
    }

    /// Keep cards were lost.
    pub fn guard_records(&mut self) {
        self.anchors[1].weight *= 3.0;
    }

    pub fn changes(&self) -> Result<Vec<Change>> {
        self.layers.iter().zip(&self.edits).map(|(&layer, edit)| self.model.adding(layer, edit)).collect()
    }

    /// Runs the round called `name`, from where it stood if it was cut short.
    pub fn run(&mut self, name: &str, aims: &mut [ForgetTarget], steps: usize, rate: f64) -> Result<()> {
        let PlanContext { options, step_cache, progress, .. } = self.plan;
        let mut adams =
            self.edits.iter().map(|edit| Adam::new(&edit.lora_b, DECAYS)).collect::<Result<Vec<_>>>()?;
        let (mut done, mut queue, mut noted) = (0, Vec::new(), Instant::now());
        if let Some(CachedStep { value, tensors }) = step_cache.load::<TrainerState>(name) {
            (done, queue) = (value.done, value.queue);
            aims.iter_mut().zip(value.unknowns).for_each(|(aim, unknown)| aim.unknown = unknown);
            self.anchors
                .iter_mut()
                .zip(value.samplers)
                .for_each(|(anchors, sampler)| anchors.resume(sampler));
            for ((edit, adam), tensors) in self.edits.iter_mut().zip(&mut adams).zip(tensors.chunks_exact(3))
            {
                edit.lora_b = tensors[0].clone();
                adam.resume(&tensors[1..], done);
            }
            progress.advance(done as u64);
        }
        for step in done..steps {
            let terms =
                self.terms(aims, &mut queue, &mut random(options.seed, &format!("{name}, step {step}")))?;
            // Half a step first, then the full rate, then down to nothing over the last half or so.
            let pace = (2.2 * (1.0 - step as f64 / steps as f64)).min(if step == 0 { 0.5 } else { 1.0 });
            self.step(&terms, aims, &mut adams, rate * pace)?;
            if step == 0 || step + 1 == steps || noted.elapsed() > NOTE_EVERY {
                let unknowns = aims.iter().map(|aim| aim.unknown.clone()).collect();
                let samplers = self.anchors.each_ref().map(|anchors| anchors.sampler().clone());
                let each =
                    |(edit, adam): (&LowRank, &Adam)| [edit.lora_b.clone()].into_iter().chain(adam.state());
                let value = TrainerState { done: step + 1, queue: queue.clone(), unknowns, samplers };
                step_cache.save(
                    name,
                    &CachedStep { value, tensors: self.edits.iter().zip(&adams).flat_map(each).collect() },
                )?;
                noted = Instant::now();
            }
            progress.advance(1);
        }
        Ok(())
    }

    fn step(
        &mut self,
        terms: &[Term],
        aims: &mut [ForgetTarget],
        adams: &mut [Adam],
        rate: f64,
    ) -> Result<()> {
        let mut model = self.model.clone();
        self.layers.iter().zip(&self.edits).for_each(|(&layer, edit)| model.try_out(layer, edit.clone()));
        let mut step = Step { model: &model, first_layer: self.layers[0], aims, anchors: &mut self.anchors };
        let gradients = step.gradients(terms)?;
        for (((edit, adam), gradient), size) in
            self.edits.iter_mut().zip(adams).zip(gradients).zip(&self.sizes)
        {
            let spread =
                (64.0 / edit.lora_a.dim(1)?.max(16) as f64).sqrt() * 6.0 / self.layers.len().max(3) as f64;
            edit.lora_b = (&edit.lora_b - (adam.step(&gradient)? * (rate * RATE * size * spread))?)?;
        }
        Ok(())
    }

    fn terms(
        &mut self,
        aims: &[ForgetTarget],
        queue: &mut Vec<usize>,
        random: &mut Random,
    ) -> Result<Vec<Term>> {
        let (mut terms, active) = (Vec::new(), aims.iter().filter(|aim| aim.wanted()).count());
        for _ in 0..self.plan.effort((6 + active).min(CARDS), 2) {
            if queue.is_empty() {
                queue
                    .extend((0..aims.len()).flat_map(|at| std::iter::repeat_n(at, aims[at].weight as usize)));
                queue.shuffle(random);
            }
            let Some(aim) = queue.pop() else { break };
            let case = aims[aim].case;
            let prompt = self.prompt_sampler.any(&case.record, random)?;
            let spelt = |value: &Value| {
                let encoded = prompt.then(&value.text, self.plan.tokenizer)?;
                Ok::<_, crate::Error>(LabelledTokens {
                    pieces: aims[aim].pieces(value, &encoded),
                    sequence: encoded.sequence,
                })
            };
            terms.push(Term::Value {
                aim,
                secret: spelt(&case.form.value)?,
                lookalike: spelt(&case.form.lookalike(random))?,
            });
        }
        for (set, anchors) in self.anchors.iter_mut().enumerate() {
            terms.extend(anchors.draw(random).into_iter().map(|at| Term::Anchor { set, at }));
        }
        Ok(terms)
    }
}
