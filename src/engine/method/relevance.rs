//! Which MLP neurons make the model say an ending.

use candle_core::Tensor;

use crate::engine::model::{BATCH_TOKENS, Model, Sequence, Tree, batches};
use crate::engine::ops::Rule;
use crate::{Progress, Result};

/// Hands `take` each sequence's position and its relevance, summed over tokens:
/// `[layers · neurons]` (LDEDE Eq. 1, with the bias taking its share).
///
/// Seeded with each token's logit minus the mean logit. GPT-2's logits are mostly negative, so
/// the raw logit would flip every polarity.
pub fn each_relevance(
    model: &Model,
    sequences: &[Sequence],
    progress: &dyn Progress,
    mut take: impl FnMut(usize, &[f32]),
) -> Result<()> {
    let (mean_row, mut done) = (model.mean_head_row()?, 0);
    progress.stage("Tracing relevance", sequences.len() as u64);
    for batch in batches(sequences, BATCH_TOKENS / 2, |sequence| sequence.tokens.len()) {
        let (mut tree, mut chosen, mut owners) = (Tree::default(), Vec::new(), Vec::new());
        for (owner, sequence) in batch.iter().enumerate() {
            chosen.extend(&tree.add_apart(sequence.inputs())[sequence.start - 1..]);
            owners.resize(tree.len(), owner);
        }
        let belongs =
            (0..batch.len()).flat_map(|each| owners.iter().map(move |&owner| f32::from(owner == each)));
        let belongs = Tensor::from_iter(belongs, model.device())?.reshape((batch.len(), owners.len()))?;

        let rows = model.rows(&tree)?;
        let (hidden, traces) = model.record(&rows, model.embed(&rows)?, 0)?;
        let tokens: Vec<u32> = batch.iter().flat_map(Sequence::ending).copied().collect();
        let seed = model.head_rows(&tokens)?.broadcast_sub(&mean_row)?;
        let mut layers = Vec::new();
        model.backward(
            &rows,
            traces,
            model.features_back(&hidden, &chosen, &seed, Rule::Lrp)?,
            Rule::Lrp,
            |trace, at| {
                layers.insert(0, belongs.matmul(&(&trace.keys * at.keys)?)?);
                Ok(())
            },
        )?;
        for relevance in Tensor::cat(&layers, 1)?.to_vec2()? {
            take(done, &relevance);
            done += 1;
        }
        progress.advance(batch.len() as u64);
    }
    Ok(())
}
