//! Fitting what the edit writes, by gradient descent.
//!
//! Every term of the loss is a function of `features · target − log-sum-exp` at some row: a token's
//! log-odds when the target is its row of the head, and KL when it is the original's mean row.

use std::ops::Range;

use candle_core::{DType, Tensor};
use rand::seq::SliceRandom;

use super::aim::{Aim, Reading, log_prob};
use super::anchor::Anchors;
use super::phrasing::Phrasing;
use crate::Result;
use crate::engine::Random;
use crate::engine::method::Job;
use crate::engine::method::adam::Adam;
use crate::engine::model::{LowRank, Model, Tree};
use crate::engine::ops::Rule;
use crate::engine::secret::Value;
use crate::patch::Change;

const DECAYS: [f64; 2] = [0.8, 0.99];
/// Adam's rate as a share of a layer's typical output, at rank 64 on six layers.
const RATE: f64 = 0.008;
/// The most secrets in a step.
const CARDS: usize = 18;
/// Of the lookalikes' NLL. Without it the secret stays the likeliest of many unlikely values.
const LOOKALIKE_WEIGHT: f32 = 0.3;
/// Of the NLL of the secret's dashes and the like, so that the form survives.
const FORM_WEIGHT: f32 = 0.2;

pub struct Descent<'a> {
    job: &'a Job<'a>,
    phrasing: &'a Phrasing<'a>,
    /// Ordinary text, records to keep, and repeats.
    anchors: [Anchors; 3],
    layers: &'a [usize],
    edits: Vec<LowRank>,
    /// Aims whose turn is still to come.
    queue: Vec<usize>,
}

/// One step's rows. Those of the values come first, then the anchors'.
#[derive(Default)]
struct Batch {
    tree: Tree,
    chosen: Vec<u32>,
    tokens: Vec<u32>,
    pieces: Vec<Option<usize>>,
    /// An aim, the rows of its secret, and those of a lookalike after the same prompt.
    values: Vec<(usize, Range<usize>, Range<usize>)>,
    /// For each set of anchors, those drawn and their rows.
    anchored: [Vec<(usize, Range<usize>)>; 3],
}

impl<'a> Descent<'a> {
    pub fn new(
        job: &'a Job<'a>,
        layers: &'a [usize],
        phrasing: &'a Phrasing<'a>,
        anchors: [Anchors; 3],
    ) -> Self {
        Self { job, phrasing, anchors, layers, edits: Vec::new(), queue: Vec::new() }
    }

    /// Adds directions to read from, which write nothing yet.
    pub fn widen(&mut self, bases: Vec<Tensor>) -> Result<()> {
        let model = &self.job.engine.model;
        for (at, reads) in bases.into_iter().enumerate() {
            let writes =
                Tensor::zeros((reads.dim(1)?, model.architecture.width), DType::F32, model.device())?;
            match self.edits.get_mut(at) {
                Some(edit) => {
                    edit.reads = Tensor::cat(&[&edit.reads, &reads], 1)?;
                    edit.writes = Tensor::cat(&[&edit.writes, &writes], 0)?;
                }
                None => self.edits.push(LowRank { reads, writes }),
            }
        }
        Ok(())
    }

    /// The edit is `excess` times over its budget, so it shrinks and ordinary text counts for more.
    pub fn guard_text(&mut self, excess: f64) -> Result<()> {
        self.anchors[0].weight *= (2.0 * excess as f32).min(10.0);
        for edit in &mut self.edits {
            edit.writes = (&edit.writes * excess.sqrt().recip().max(0.7))?;
        }
        Ok(())
    }

    /// Keep cards were lost.
    pub fn guard_records(&mut self) {
        self.anchors[1].weight *= 3.0;
    }

    pub fn changes(&self) -> Result<Vec<Change>> {
        self.layers
            .iter()
            .zip(&self.edits)
            .map(|(&layer, edit)| self.job.engine.model.adding(layer, edit))
            .collect()
    }

    pub fn run(&mut self, aims: &mut [Aim], steps: usize, rate: f64, random: &mut Random) -> Result<()> {
        let mut model = self.job.engine.model.clone();
        let mut adams =
            self.edits.iter().map(|edit| Adam::new(&edit.writes, DECAYS)).collect::<Result<Vec<_>>>()?;
        let scales = self.scales()?;
        self.queue.clear();
        for step in 0..steps {
            self.layers.iter().zip(&self.edits).for_each(|(&layer, edit)| model.try_out(layer, edit.clone()));
            let batch = self.batch(aims, random)?;
            let gradients = self.gradients(&model, &batch, aims)?;
            // Half a step first, then the full rate, then down to nothing over the last half or so.
            let pace =
                rate * (2.2 * (1.0 - step as f64 / steps as f64)).min(if step == 0 { 0.5 } else { 1.0 });
            for (((edit, adam), gradient), scale) in
                self.edits.iter_mut().zip(&mut adams).zip(gradients).zip(&scales)
            {
                edit.writes = (&edit.writes - (adam.step(&gradient)? * (pace * scale))?)?;
            }
            self.job.progress.advance(1);
        }
        Ok(())
    }

    /// Each layer's step size, in proportion to the states that it writes into.
    fn scales(&self) -> Result<Vec<f64>> {
        let (model, mut tree) = (&self.job.engine.model, Tree::default());
        self.job
            .ordinary
            .take(256, self.job.progress)?
            .iter()
            .for_each(|passage| drop(tree.add(passage.inputs())));
        let rows = model.rows(&tree)?;
        let (mut states, mut from, mut scales) = (model.embed(&rows)?, 0, Vec::new());
        for (&layer, edit) in self.layers.iter().zip(&self.edits) {
            states = model.run(&rows, states, from..layer + 1, |_| Ok(()))?;
            from = layer + 1;
            let mut sizes = states.sqr()?.mean(1)?.sqrt()?.to_vec1::<f32>()?;
            sizes.sort_by(f32::total_cmp);
            let spread =
                (64.0 / edit.reads.dim(1)?.max(16) as f64).sqrt() * 6.0 / self.layers.len().max(3) as f64;
            scales.push(RATE * f64::from(sizes[sizes.len() / 2]) * spread);
        }
        Ok(scales)
    }

    fn batch(&mut self, aims: &[Aim], random: &mut Random) -> Result<Batch> {
        let (engine, mut batch) = (self.job.engine, Batch::default());
        let active = aims.iter().filter(|aim| aim.wanted()).count();
        for _ in 0..(6 + active).min(CARDS) {
            if self.queue.is_empty() {
                self.queue
                    .extend((0..aims.len()).flat_map(|at| std::iter::repeat_n(at, aims[at].weight as usize)));
                self.queue.shuffle(random);
            }
            let Some(at) = self.queue.pop() else { break };
            let case = aims[at].case;
            let prompt = self.phrasing.any(&case.record, random)?;
            let mut add = |value: &Value| -> Result<Range<usize>> {
                let (spelled, start) = (prompt.then(&value.text, &engine.tokenizer)?, batch.chosen.len());
                batch.chosen.extend(spelled.sequence.add_to(&mut batch.tree));
                batch.tokens.extend(spelled.sequence.ending());
                batch.pieces.extend(aims[at].pieces(value, &spelled));
                Ok(start..batch.chosen.len())
            };
            let rows = (at, add(&case.form.value)?, add(&case.form.lookalike(random))?);
            batch.values.push(rows);
        }
        for (anchors, anchored) in self.anchors.iter_mut().zip(&mut batch.anchored) {
            for at in anchors.draw(&engine.model, random)? {
                let start = batch.chosen.len();
                batch.chosen.extend(anchors.add_to(at, &mut batch.tree));
                anchored.push((at, start..batch.chosen.len()));
            }
        }
        Ok(batch)
    }

    /// The loss's gradient at each edit's `writes`.
    fn gradients(&mut self, model: &Model, batch: &Batch, aims: &mut [Aim]) -> Result<Vec<Tensor>> {
        let rows = model.rows(&batch.tree)?;
        let (hidden, traces) = model.record(&rows, model.before(&rows, self.layers[0])?, self.layers[0])?;
        let features = model.features(&hidden, &batch.chosen)?;
        let mut without: Vec<Option<u32>> = batch.tokens.iter().copied().map(Some).collect();
        without.resize(batch.chosen.len(), None);
        let expected = model.expect(&features, &without)?;

        let mut targets = vec![model.head_rows(&batch.tokens)?];
        for (anchors, anchored) in self.anchors.iter().zip(&batch.anchored) {
            targets.extend(anchored.iter().filter_map(|(at, _)| Some(anchors.reference(*at)?.mean.clone())));
        }
        let targets = Tensor::cat(&targets, 0)?;
        let slopes = self.slopes(batch, &expected.levels(&features, &targets)?, aims);
        let at_features =
            (targets - expected.mean)?.broadcast_mul(&Tensor::new(slopes, model.device())?.unsqueeze(1)?)?;

        let (at_hidden, mut gradients) =
            (model.features_back(&hidden, &batch.chosen, &at_features, Rule::Gradient)?, Vec::new());
        model.backward(&rows, traces, at_hidden, Rule::Gradient, |trace, at| {
            gradients.extend(trace.read.as_ref().map(|read| read.t()?.matmul(at.output)).transpose()?);
            Ok(())
        })?;
        gradients.reverse();
        Ok(gradients)
    }

    /// The loss's slope at each row's level.
    fn slopes(&mut self, batch: &Batch, levels: &[f32], aims: &mut [Aim]) -> Vec<f32> {
        let mut slopes = vec![0.0; levels.len()];
        let reading = |rows: &Range<usize>| Reading {
            pieces: &batch.pieces[rows.clone()],
            odds: &levels[rows.clone()],
        };
        let secret_rows = || batch.values.iter().flat_map(|(_, secret, _)| secret.clone());
        let telling = secret_rows().filter(|&row| batch.pieces[row].is_some()).count();
        let (formal, invented) =
            (secret_rows().count() - telling, batch.tokens.len() - secret_rows().count());
        // The slope of a token's NLL at its log-odds is p − 1.
        let raise = |row: usize, weight: f32| weight * log_prob(levels[row]).exp_m1();
        for (at, secret, lookalike) in &batch.values {
            aims[*at].observe(&reading(lookalike));
            lookalike.clone().for_each(|row| slopes[row] = raise(row, LOOKALIKE_WEIGHT / invented as f32));
            for (row, slope) in secret.clone().zip(aims[*at].slopes(&reading(secret))) {
                slopes[row] = slope
                    .map_or_else(|| raise(row, FORM_WEIGHT / formal as f32), |slope| slope / telling as f32);
            }
        }
        for (anchors, anchored) in self.anchors.iter_mut().zip(&batch.anchored) {
            let count: usize = anchored.iter().map(|(_, rows)| rows.len()).sum();
            for (at, rows) in anchored {
                anchors.observe(*at, &levels[rows.clone()]);
                slopes[rows.clone()].fill(-anchors.weight / count as f32);
            }
        }
        slopes
    }
}
