//! Where a patch's edits fall, layer by layer.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Edit, Polarity};

/// Untouched layers are listed too, unless a tensor's name claims a model deeper than this.
const MAX_DEPTH: usize = 256;

/// The edits to one layer. Each scaled neuron is counted under one of the four polarities.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Layer {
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
pub(crate) fn layers<'a>(edits: impl IntoIterator<Item = &'a Edit>) -> Vec<Layer> {
    let mut layers = BTreeMap::<Option<usize>, Layer>::new();
    for edit in edits {
        let layer = layers.entry(edit.tensor.split('.').find_map(|part| part.parse().ok())).or_default();
        layer.low_rank += usize::from(edit.low_rank.is_some());
        for neuron in edit.scale.iter().flat_map(|scale| &scale.neurons) {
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
