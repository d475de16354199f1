//! What `benches/passes` times. It is no part of the public interface.

use super::model::{Sequence, Tree};
use super::ops::Rule;
use super::{Engine, in_pool};
use crate::Result;

impl Engine {
    /// One forward and backward pass of the next-token loss. Gives the mean loss and the length of
    /// its gradient at the embedded tokens.
    #[doc(hidden)]
    pub fn forward_and_backward(&self, texts: &[Vec<u32>]) -> Result<(f32, f32)> {
        in_pool(|| {
            let (model, mut tree) = (&self.model, Tree::default());
            let sequences: Vec<Sequence> =
                texts.iter().map(|tokens| Sequence { tokens: tokens.clone(), start: 1 }).collect();
            let chosen: Vec<u32> =
                sequences.iter().flat_map(|sequence| tree.add_apart(sequence.inputs())).collect();
            let targets =
                model.head_rows(&sequences.iter().flat_map(Sequence::ending).copied().collect::<Vec<_>>())?;
            let rows = model.rows(&tree)?;
            let (hidden, traces) = model.record(&rows, model.embed(&rows)?, 0)?;
            let features = model.features(&hidden, &chosen)?;
            let expected = model.expect(&features, &vec![None; chosen.len()])?;
            let loss = -expected.levels(&features, &targets)?.iter().sum::<f32>() / chosen.len() as f32;
            let at_features = ((expected.mean - targets)? / chosen.len() as f64)?;
            let at_hidden = model.features_back(&hidden, &chosen, &at_features, Rule::Gradient)?;
            let gradient = model.backward(&rows, traces, at_hidden, Rule::Gradient, |_, _| Ok(()))?;
            Ok((loss, gradient.sqr()?.sum_all()?.to_scalar::<f32>()?.sqrt()))
        })
    }
}
