//! A tenth or so of the vocabulary, to fit on. The head costs as much as a small model's layers.
//!
//! Likely tokens are all on the list. Each of the others is drawn with a chance that follows its
//! probability, and counts for the inverse of that chance, so the softmax's total is unbiased.

use candle_core::Tensor;
use rand::Rng;

use super::kl_penalty::Texts;
use crate::Result;
use crate::engine::model::{Model, even_chunks};
use crate::engine::random::Random;

/// Tokens drawn by their probability, and others drawn evenly, which bounds what one can count for.
pub const DRAWN: usize = 3072;
const EVEN: f32 = 512.0;
/// Rows of each sort of text that the probabilities are measured at.
const ROWS: usize = 256;

/// `model` with a head for `texts`. Every token that they predict is on its list.
pub fn narrowed(model: &Model, texts: &[&Texts], random: &mut Random) -> Result<Model> {
    let vocabulary = model.architecture.vocabulary;
    if vocabulary < 4 * DRAWN {
        return Ok(model.clone());
    }
    let mut masses = vec![0.0; vocabulary];
    for (features, tokens) in texts.iter().filter_map(|texts| Some((texts.features.as_ref()?, &texts.tokens)))
    {
        let rows: Vec<u32> = (0..tokens.len() as u32).step_by(tokens.len().div_ceil(ROWS)).collect();
        for rows in even_chunks(&rows) {
            // Without a row's own token, what is left is where an edit would move its probability to.
            let without: Vec<_> = rows.iter().map(|&row| Some(tokens[row as usize])).collect();
            let (probabilities, _) =
                model.distribution(&features.index_select(&model.index(rows)?, 0)?, &without)?;
            let shares =
                Tensor::full(1.0 / rows.len() as f32, (1, rows.len()), model.device())?.contiguous()?;
            let mean = shares.matmul(&probabilities)?.squeeze(0)?.to_vec1::<f32>()?;
            masses.iter_mut().zip(mean).for_each(|(mass, more)| *mass += more);
        }
    }
    let mut chances = chances(&masses);
    texts.iter().flat_map(|texts| &texts.tokens).for_each(|&token| chances[token as usize] = 1.0);
    let drawn = (0..).zip(chances).filter(|&(_, chance)| random.random::<f32>() < chance);
    model.with_sampled_softmax(&drawn.map(|(token, chance)| (token, chance.recip())).collect::<Vec<_>>())
}

/// In proportion to the masses as far as they stay below 1, and adding up to about [`DRAWN`].
fn chances(masses: &[f32]) -> Vec<f32> {
    let at = |scale: f32| masses.iter().map(move |mass| (mass * scale).min(1.0));
    let scale = (0..16).fold(DRAWN as f32, |scale, _| scale * DRAWN as f32 / at(scale).sum::<f32>().max(1.0));
    at(scale.min(1e30)).map(|chance| chance.max(EVEN / masses.len() as f32)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::random::random;

    #[test]
    fn a_weighted_draw_keeps_the_total_of_a_long_tail() {
        let masses: Vec<f32> = (1..=50_000).map(|rank| 0.1 / rank as f32).collect();
        let mut random = random(0, "test");
        let drawn =
            masses.iter().zip(chances(&masses)).filter(|&(_, chance)| random.random::<f32>() < chance);
        let counted: Vec<f32> = drawn.map(|(mass, chance)| mass / chance).collect();
        assert!((DRAWN * 9 / 10..DRAWN * 5 / 4).contains(&counted.len()), "{}", counted.len());
        assert!((counted.iter().sum::<f32>() / masses.iter().sum::<f32>() - 1.0).abs() < 0.02);
    }
}
