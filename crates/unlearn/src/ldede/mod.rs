//! LDEDE: LRP finds the neurons (§3.2), and PANE zeroes or damps them (§3.3). With the other locators
//! and editors of its Table 4, this is also DEPN and APNEAP.
//!
//! Nothing is optimised, so there is no loss. `relevance` has Eq. 1, `vote` Eq. 2, and this file Eq. 3 and 4.

mod steering;
mod vote;

use std::collections::BTreeMap;

use candle_core::Tensor;
use ldede_apply::patch::{Change, Neuron};
use ldede_core::Result;
use ldede_core::wording::counted;
use ldede_model::transformer::{Model, Site};
use serde_json::json;
pub use vote::CONTEXTS;
use vote::Candidate;

use super::search::StrengthSearch;
use super::{Editor, Fitted, LdedeOptions, PlanContext, Planner};

/// λ of Eq. 4.
const PENALTY: f64 = 1e-5;

pub fn share(plan: PlanContext) -> Result<()> {
    vote::hold(plan, &plan.targets()).map(drop)
}

pub fn fit(planner: &Planner) -> Result<Fitted> {
    let (plan, targets) = (planner.plan, planner.targets());
    let (model, options) = (plan.model, plan.options.ldede);
    let candidates = vote::hold(plan, &targets)?;
    let steers = options.editor == Editor::Activation;
    let differences = steers.then(|| steering::differences(plan, &targets.cases)).transpose()?;
    let changes = |count: usize| {
        let layer_changes = |(layer, neurons)| match &differences {
            Some(differences) => steered(model, layer, neurons, &differences[layer]),
            None => vec![model.scaling(layer, neurons)],
        };
        Ok(by_layer(model, &candidates[..count], options).into_iter().flat_map(layer_changes).collect())
    };
    let (count, checked) = match options.neurons {
        Some(wanted) => {
            if wanted > candidates.len() {
                plan.progress.warn(&format!(
                    "only {} won the vote, so no more are edited",
                    counted(candidates.len(), "neuron")
                ));
            }
            (wanted.min(candidates.len()), planner.check(changes(wanted.min(candidates.len()))?)?)
        }
        None => planner.bisect(&StrengthSearch {
            most: candidates.len(),
            changes: &changes,
            describe: &|count| counted(count, "neuron"),
        })?,
    };
    let settings = json!({
        "locate": options.locator,
        "edit": options.editor,
        "beta": options.beta,
        "top": vote::TOP,
        "vote": vote::VOTE,
        "candidates": candidates.len(),
        "neurons": count,
        "coupled": candidates[..count].iter().filter(|candidate| candidate.coupled()).count(),
        "l2_penalty": (!steers).then(|| penalty(model, by_layer(model, &candidates[..count], options))).transpose()?,
    });
    Ok(Fitted::new(
        checked,
        settings,
        &["the cards' contexts", "the fit templates, to choose the number of neurons"],
    ))
}

/// Eq. 3 would damp a coupled neuron only on inputs of one kind, which fixed weights cannot.
fn by_layer(model: &Model, candidates: &[Candidate], options: LdedeOptions) -> BTreeMap<usize, Vec<Neuron>> {
    let (width, mut layers) = (model.architecture.intermediate_size, BTreeMap::<usize, Vec<Neuron>>::new());
    for candidate in candidates {
        let factor =
            if options.editor == Editor::Pane && candidate.coupled() { 1.0 - options.beta } else { 0.0 };
        let neuron = Neuron { index: candidate.neuron % width, factor, polarity: candidate.polarity.clone() };
        layers.entry(candidate.neuron / width).or_default().push(neuron);
    }
    layers.values_mut().for_each(|neurons| neurons.sort_by_key(|neuron| neuron.index));
    layers
}

/// Shifts these neurons' pre-activations by their `differences`, and leaves the others.
fn steered(model: &Model, layer: usize, neurons: Vec<Neuron>, differences: &[f32]) -> Vec<Change> {
    let (mut shifts, width) = (vec![0.0; differences.len()], model.architecture.intermediate_size);
    for at in neurons.iter().flat_map(|neuron| (neuron.index..differences.len()).step_by(width)) {
        shifts[at] = differences[at];
    }
    model.shifting(layer, &shifts)
}

/// Eq. 4. Nothing is optimised, so it is only reported.
fn penalty(model: &Model, layers: BTreeMap<usize, Vec<Neuron>>) -> Result<f64> {
    let (width, mut total) = (model.architecture.intermediate_size, 0.0);
    for (layer, neurons) in layers {
        let mut lost = vec![0.0_f32; neurons.len() * width];
        for (row, neuron) in lost.chunks_mut(width).zip(&neurons) {
            row[neuron.index] = 1.0 - neuron.factor as f32;
        }
        let lost = model.product(
            Site::mlp_out(layer),
            &Tensor::from_vec(lost, (neurons.len(), width), model.device())?,
        )?;
        total += PENALTY * f64::from(lost.sqr()?.sum_all()?.to_scalar::<f32>()?);
    }
    Ok(total)
}
