//! Where a patch's edits fall, layer by layer.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Edit, Neuron, Polarity};

/// Untouched layers are listed too, unless a tensor's name claims a model deeper than this.
const MAX_DEPTH: usize = 256;

/// The edits to one layer. Each scaled neuron is counted under one of the four polarities.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Layer {
    /// `None` gathers the tensors outside any layer, such as embeddings.
    pub index: Option<usize>,
    pub neurons: usize,
    pub zeroed: usize,
    pub promotes: usize,
    pub inhibits: usize,
    /// Promotes one kind of secret and inhibits another.
    pub coupled: usize,
    pub unstated: usize,
    /// Tensors with a low-rank edit.
    pub low_rank: usize,
}

/// From layer 0 to the last that is edited. A tensor's layer is the first number in its dotted name.
pub fn layers<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<Layer> {
    let mut layers = BTreeMap::<Option<usize>, Layer>::new();
    let mut counted = BTreeSet::new();
    for edit in edits {
        let index = edit.tensor.split('.').find_map(|part| part.parse().ok());
        let layer = layers.entry(index).or_default();
        layer.low_rank += usize::from(edit.low_rank.is_some());
        // A neuron that is given new weights is scaled in each of its matrices.
        let is_new = |neuron: &&Neuron| edit.low_rank.is_none() || counted.insert((index, neuron.index));
        for neuron in edit.scale.iter().flat_map(|scale| &scale.neurons).filter(is_new) {
            let has = |polarity| neuron.polarity.values().any(|&stated| stated == polarity);
            *match (has(Polarity::Promotes), has(Polarity::Inhibits)) {
                (true, true) => &mut layer.coupled,
                (true, false) => &mut layer.promotes,
                (false, true) => &mut layer.inhibits,
                (false, false) => &mut layer.unstated,
            } += 1;
            layer.neurons += 1;
            layer.zeroed += usize::from(neuron.factor == 0.0);
        }
    }
    let last = layers.keys().flatten().copied().filter(|&index| index < MAX_DEPTH).max();
    for index in 0..last.unwrap_or(0) {
        layers.entry(Some(index)).or_default();
    }
    layers.into_iter().map(|(index, layer)| Layer { index, ..layer }).collect()
}
