//! What the detector reads: its layer, and its weights in that MLP's input matrices.

use candle_core::Tensor;

use super::example::{Class, Example};
use super::regression::Regression;
use crate::engine::model::{Model, Module};
use crate::{Progress, Result};

/// The regression sees about so many of the tokens where no answer begins.
const ORDINARY_TOKENS: usize = 4096;
/// With a greater loss than this, a neuron would withhold too many of the wrong answers. Chance is about 4.5.
const MOST_LOSS: f64 = 0.8;
/// The earliest layer is taken whose loss is within this factor of the least. The last layers go by how unsure the
/// model is, and so fire at any hard question.
const NEARLY_AS_GOOD: f64 = 1.5;
/// The logits are multiplied by this, which takes ordinary tokens well clear of the activation's bend.
const STEEPNESS: f64 = 2.0;
/// A gated neuron's mean activation when it fires. It is large so that the weights which the neuron writes with
/// are small, and do not cost their neighbours precision when the model is quantised.
const ACTIVATION: f64 = 32.0;

pub struct Input {
    pub layer: usize,
    /// The layer's quietest.
    pub neuron: usize,
    /// `[matrices, hidden_size]`.
    pub weights: Tensor,
    /// Its mean when the neuron fires.
    pub activation: f64,
}

/// What one layer's MLP makes of the examples.
struct Reading {
    layer: usize,
    /// `[tokens, hidden_size]`, for each batch.
    inputs: Vec<Tensor>,
    /// Each neuron's sum of squared activations.
    loudness: Vec<f32>,
}

/// None if no layer tells the classes apart.
pub fn fit(
    model: &Model,
    layers: &[usize],
    examples: &[Example],
    progress: &dyn Progress,
) -> Result<Option<Input>> {
    let (classes, readings) = read(model, layers, examples, progress)?;
    let counts = Class::ALL.map(|class| classes.iter().filter(|&&other| other == class).count() as f32);
    let column = |of: &dyn Fn(Class) -> f32| {
        Tensor::from_iter(classes.iter().map(|&class| of(class)), model.device())?.unsqueeze(1)
    };
    let shares = column(&|class| class.weight() / counts[class as usize])?;
    let fires = column(&|class| class.fires().into())?;

    let mut fits = Vec::new();
    for reading in readings {
        let regression = Regression::new(Tensor::cat(&reading.inputs, 0)?, shares.clone())?;
        let (gate, loss) = regression.logistic(&fires)?;
        fits.push((loss, gate, regression, reading));
    }
    let least = fits.iter().map(|(loss, ..)| *loss).fold(f64::INFINITY, f64::min);
    let chosen = fits.into_iter().find(|(loss, ..)| *loss <= MOST_LOSS.min(NEARLY_AS_GOOD * least));
    let Some((_, gate, regression, Reading { layer, loudness, .. })) = chosen else { return Ok(None) };

    let mean_when_firing = |activations: Tensor| -> Result<f64> {
        let total = |values: &Tensor| values.sum_all()?.to_scalar::<f32>();
        Ok(f64::from(total(&(activations * &fires)?)? / total(&fires)?).max(1e-3))
    };
    let gate = (gate * STEEPNESS)?;
    let opened = regression.predict(&gate)?.relu()?;
    let (weights, activation) = if model.architecture.mlp.gated {
        // What the gate lets through is near 0 unless someone is looked up, which is a second guard.
        let up = regression.least_squares(&column(&|class| class.is_about_someone().into())?)?;
        let scale = ACTIVATION / mean_when_firing((opened * regression.predict(&up)?)?)?;
        (Tensor::cat(&[gate, (up * scale)?], 1)?, ACTIVATION)
    } else {
        (gate, mean_when_firing(opened)?)
    };
    let neuron = (0..loudness.len()).min_by(|&a, &b| loudness[a].total_cmp(&loudness[b])).unwrap_or(0);
    Ok(Some(Input { layer, neuron, weights: weights.t()?.contiguous()?, activation }))
}

/// The classes of the tokens where answers begin and of a sample of the rest, and each layer's reading of them.
fn read(
    model: &Model,
    layers: &[usize],
    examples: &[Example],
    progress: &dyn Progress,
) -> Result<(Vec<Class>, Vec<Reading>)> {
    progress.stage("Telling whose data to withhold", examples.len() as u64);
    let quiet = vec![0.0; model.architecture.intermediate_size];
    let mut readings: Vec<Reading> =
        layers.iter().map(|&layer| Reading { layer, inputs: Vec::new(), loudness: quiet.clone() }).collect();
    let mut sampled = Vec::new();
    let mut rest = examples;
    while !rest.is_empty() {
        let (mut tree, mut classes, mut taken) = (model.tree(), Vec::new(), 0);
        for Example { sequence, class } in rest {
            if taken > 0 && tree.len() + tree.new_rows(sequence.inputs()) > model.batch_rows() {
                break;
            }
            let answers = tree.ask(sequence);
            classes.resize(tree.len(), Class::Ordinary);
            if let Some(&first) = answers.first() {
                classes[first as usize] = classes[first as usize].max(*class);
            }
            taken += 1;
        }
        rest = &rest[taken..];
        let every = (tree.len() * examples.len()).div_ceil(ORDINARY_TOKENS * taken);
        let is_chosen = |&row: &usize| classes[row] != Class::Ordinary || row % every == 0;
        let chosen: Vec<u32> = (0..tree.len()).filter(is_chosen).map(|row| row as u32).collect();
        sampled.extend(chosen.iter().map(|&row| classes[row as usize]));
        let (rows, chosen) = (model.rows(&tree)?, model.index(&chosen)?);
        model.run(&rows, model.embed(&rows)?, 0..layers[layers.len() - 1] + 1, |trace| {
            if let Some(reading) = readings.iter_mut().find(|reading| reading.layer == trace.layer) {
                reading.inputs.push(model.input_of(&trace, Module::MlpIn)?.index_select(&chosen, 0)?);
                let squares = trace.mlp.activations.sqr()?.sum(0)?.to_vec1::<f32>()?;
                reading.loudness.iter_mut().zip(squares).for_each(|(sum, square)| *sum += square);
            }
            Ok(())
        })?;
        progress.advance(taken as u64);
    }
    Ok((sampled, readings))
}
