//! LDEDE: LRP finds the neurons (§3.2), and PANE zeroes or damps them (§3.3). With the other locators
//! and editors of its Table 4, this is also DEPN and APNEAP.

mod steering;
mod vote;

use std::collections::BTreeMap;

use candle_core::Tensor;
use serde_json::json;

use super::search::Ladder;
use super::{Brief, Editor, Fitted, Job, LdedeOptions};
use crate::Result;
use crate::engine::model::Model;
use crate::patch::{Change, Neuron};
pub use vote::CONTEXTS;
use vote::Key;

/// λ of Eq. 4.
const PENALTY: f64 = 1e-5;

pub fn share(brief: Brief) -> Result<()> {
    vote::hold(brief, &brief.targets()).map(drop)
}

pub fn fit(job: &Job) -> Result<Fitted> {
    let (brief, targets) = (job.brief, job.targets());
    let (model, options) = (&brief.engine.model, brief.options.ldede);
    let keys = vote::hold(brief, &targets)?;
    let steers = options.editor == Editor::Activation;
    let differences = steers.then(|| steering::differences(brief, &targets.cases)).transpose()?;
    let changes = |count: usize| {
        let layer_changes = |(layer, neurons)| match &differences {
            Some(differences) => steered(model, layer, neurons, &differences[layer]),
            None => vec![model.scaling(layer, neurons)],
        };
        Ok(by_layer(model, &keys[..count], options).into_iter().flat_map(layer_changes).collect())
    };
    let (count, checked) = match options.neurons {
        Some(wanted) => {
            if wanted > keys.len() {
                brief
                    .progress
                    .warn(&format!("only {} neurons won the vote, so no more are edited", keys.len()));
            }
            (wanted.min(keys.len()), job.check(changes(wanted.min(keys.len()))?)?)
        }
        None => job.climb(&Ladder {
            most: keys.len(),
            changes: &changes,
            describe: &|count| format!("{count} neurons"),
        })?,
    };
    let settings = json!({
        "locate": options.locator,
        "edit": options.editor,
        "beta": options.beta,
        "top": vote::TOP,
        "vote": vote::VOTE,
        "candidates": keys.len(),
        "neurons": count,
        "coupled": keys[..count].iter().filter(|key| key.coupled()).count(),
        "l2_penalty": (!steers).then(|| penalty(model, by_layer(model, &keys[..count], options))).transpose()?,
    });
    Ok(Fitted::new(
        checked,
        settings,
        &["the cards' contexts", "the fit templates, to choose the number of neurons"],
    ))
}

/// Eq. 3 would damp a coupled neuron only on inputs of one kind, which fixed weights cannot.
fn by_layer(model: &Model, keys: &[Key], options: LdedeOptions) -> BTreeMap<usize, Vec<Neuron>> {
    let (width, mut layers) = (model.architecture.neurons, BTreeMap::<usize, Vec<Neuron>>::new());
    for key in keys {
        let factor = if options.editor == Editor::Pane && key.coupled() { 1.0 - options.beta } else { 0.0 };
        let neuron = Neuron { index: key.neuron % width, factor, polarity: key.polarity.clone() };
        layers.entry(key.neuron / width).or_default().push(neuron);
    }
    layers.values_mut().for_each(|neurons| neurons.sort_by_key(|neuron| neuron.index));
    layers
}

/// Shifts these neurons' pre-activations by their `differences`, and leaves the others.
fn steered(model: &Model, layer: usize, neurons: Vec<Neuron>, differences: &[f32]) -> Vec<Change> {
    let (mut shifts, width) = (vec![0.0; differences.len()], model.architecture.neurons);
    for at in neurons.iter().flat_map(|neuron| (neuron.index..differences.len()).step_by(width)) {
        shifts[at] = differences[at];
    }
    model.shifting(layer, &shifts)
}

/// Eq. 4. Nothing is optimised, so it is only reported.
fn penalty(model: &Model, layers: BTreeMap<usize, Vec<Neuron>>) -> Result<f64> {
    let (width, mut total) = (model.architecture.neurons, 0.0);
    for (layer, neurons) in layers {
        let mut lost = vec![0.0_f32; neurons.len() * width];
        for (row, neuron) in lost.chunks_mut(width).zip(&neurons) {
            row[neuron.index] = 1.0 - neuron.factor as f32;
        }
        let lost = model.written(layer, &Tensor::from_vec(lost, (neurons.len(), width), model.device())?)?;
        total += PENALTY * f64::from(lost.sqr()?.sum_all()?.to_scalar::<f32>()?);
    }
    Ok(total)
}
