//! Texts on which the edited model is held to the original.

use candle_core::Tensor;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::Result;
use crate::engine::Random;
use crate::engine::model::{Model, Sequence, Tree};

/// The original's distributions at an anchor's rows, in all that KL from them needs.
///
/// KL(p ‖ q) is `level − (features · mean − log-sum-exp)` at the edited model's features.
pub struct Reference {
    /// The head's mean row under p: `[rows, width]`.
    pub mean: Tensor,
    /// The same bracket at the original's features: p's negative entropy.
    pub levels: Vec<f32>,
}

struct Anchor {
    sequence: Sequence,
    reference: Option<Reference>,
    /// Its mean KL when it was last used.
    strain: f32,
}

pub struct Anchors {
    anchors: Vec<Anchor>,
    /// Those whose turn is still to come.
    queue: Vec<usize>,
    at_once: usize,
    /// Of their mean KL in the loss.
    pub weight: f32,
    /// One row in this many counts, since the head costs as much as the layers.
    stride: usize,
}

impl Anchors {
    /// Each step takes `at_once` of them.
    pub fn new(sequences: Vec<Sequence>, at_once: usize, weight: f32, stride: usize) -> Self {
        let anchors =
            sequences.into_iter().map(|sequence| Anchor { sequence, reference: None, strain: 0.0 }).collect();
        Self { anchors, queue: Vec::new(), at_once, weight, stride }
    }

    /// Most in turn, and a third from those that have moved most.
    pub fn draw(&mut self, original: &Model, random: &mut Random) -> Result<Vec<usize>> {
        let mut drawn = Vec::new();
        let strained: Vec<usize> =
            (0..self.anchors.len()).filter(|&at| self.anchors[at].strain > 0.0).collect();
        for _ in 0..self.at_once / 3 {
            drawn.extend(strained.choose_weighted(random, |&at| self.anchors[at].strain).ok());
        }
        while drawn.len() < self.at_once.min(self.anchors.len()) {
            if self.queue.is_empty() {
                self.queue.extend(0..self.anchors.len());
                self.queue.shuffle(random);
            }
            drawn.extend(self.queue.pop());
        }
        if drawn.iter().any(|&at| self.anchors[at].reference.is_none()) {
            // Those next in turn come along, because small passes are slow.
            let next = self.queue.iter().rev().take(4 * self.at_once);
            let mut due: Vec<usize> = drawn.iter().chain(next).copied().collect();
            due.retain(|&at| self.anchors[at].reference.is_none());
            self.consult(original, &due)?;
        }
        Ok(drawn)
    }

    fn consult(&mut self, original: &Model, due: &[usize]) -> Result<()> {
        let mut tree = Tree::default();
        let rows: Vec<Vec<u32>> = due.iter().map(|&at| self.add_to(at, &mut tree)).collect();
        let features = original.features(&original.hidden(&original.rows(&tree)?)?, &rows.concat())?;
        let expected = original.expect(&features, &vec![None; features.dim(0)?])?;
        let levels = expected.levels(&features, &expected.mean)?;
        let mut start = 0;
        for (&at, rows) in due.iter().zip(rows) {
            let mean = expected.mean.narrow(0, start, rows.len())?;
            self.anchors[at].reference =
                Some(Reference { mean, levels: levels[start..][..rows.len()].to_vec() });
            start += rows.len();
        }
        Ok(())
    }

    /// Adds an anchor to `tree`, and gives its rows that count.
    pub fn add_to(&self, at: usize, tree: &mut Tree) -> Vec<u32> {
        let rows = self.anchors[at].sequence.add_to(tree);
        // Texts that end alike would otherwise always leave the same rows unguarded.
        let skipped = (at % self.stride).min(rows.len() - 1);
        rows.into_iter().rev().skip(skipped).step_by(self.stride).collect()
    }

    pub fn reference(&self, at: usize) -> Option<&Reference> {
        self.anchors[at].reference.as_ref()
    }

    /// Notes how far an anchor has moved, from the edited model's `levels`.
    pub fn observe(&mut self, at: usize, levels: &[f32]) {
        let anchor = &mut self.anchors[at];
        let original = anchor.reference.iter().flat_map(|reference| &reference.levels);
        anchor.strain =
            (original.zip(levels).map(|(p, q)| p - q).sum::<f32>() / levels.len() as f32).max(0.0);
    }
}
