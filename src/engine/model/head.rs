//! From hidden states to tokens and back, on the rows that need it only.

use candle_core::Tensor;

use super::Model;
use crate::Result;
use crate::engine::ops::Rule;

/// Rows of logits held at once.
pub const HEAD_ROWS: usize = 256;

/// A next-token distribution for each row, summed up in what losses and their gradients need.
///
/// A logit is `features · head[token]`, so the gradient of the log-sum-exp at the features is
/// the head's mean row under the distribution. No loss needs a second look at the vocabulary.
pub struct Expectation {
    log_sum_exp: Vec<f32>,
    /// `[rows, width]`.
    pub mean: Tensor,
}

impl Expectation {
    /// `features · target − log-sum-exp` of each row. With a token's row of the head as the target
    /// that is its log-probability, or its log-odds if it was left out.
    pub fn levels(&self, features: &Tensor, targets: &Tensor) -> Result<Vec<f32>> {
        let logits = (features * targets)?.sum(1)?.to_vec1::<f32>()?;
        Ok(logits.iter().zip(&self.log_sum_exp).map(|(logit, total)| logit - total).collect())
    }
}

impl Model {
    /// The head's input at the chosen rows of the last layer's output: `[chosen, width]`.
    pub fn features(&self, hidden: &Tensor, chosen: &[u32]) -> Result<Tensor> {
        Ok(self.kernels.norm(&self.final_norm, &hidden.index_select(&self.index(chosen)?, 0)?)?)
    }

    /// Takes a gradient at [`Self::features`] back to all of `hidden`.
    pub fn features_back(
        &self,
        hidden: &Tensor,
        chosen: &[u32],
        gradient: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let index = self.index(chosen)?;
        let gradient =
            self.kernels.norm_back(&self.final_norm, &hidden.index_select(&index, 0)?, gradient, rule)?;
        Ok(hidden.zeros_like()?.index_add(&index, &gradient, 0)?)
    }

    pub fn logits(&self, features: &Tensor) -> Result<Tensor> {
        Ok(features.matmul(&self.head.t()?)?)
    }

    pub fn log_probs(&self, features: &Tensor) -> Result<Tensor> {
        Ok(self.kernels.log_softmax(self.logits(features)?)?)
    }

    /// KL(p ‖ q) of each row, from log-probabilities.
    pub fn divergence(&self, p: &Tensor, q: &Tensor) -> Result<Vec<f32>> {
        Ok(self.kernels.divergence(p, q)?)
    }

    /// The head's row for each token: the gradient of that token's logit at the features.
    pub fn head_rows(&self, tokens: &[u32]) -> Result<Tensor> {
        Ok(self.head.index_select(&self.index(tokens)?, 0)?)
    }

    /// The gradient of the mean logit at the features, `[1, width]`.
    pub fn mean_head_row(&self) -> Result<Tensor> {
        let count = self.architecture.vocabulary;
        Ok(Tensor::full(1.0 / count as f32, (1, count), self.device())?.contiguous()?.matmul(&self.head)?)
    }

    /// Each row's distribution over the vocabulary, leaving out its token in `without` if it has one.
    pub fn expect(&self, features: &Tensor, without: &[Option<u32>]) -> Result<Expectation> {
        let (mut log_sum_exp, mut means) = (Vec::new(), Vec::new());
        for without in even_chunks(without) {
            let logits = self.logits(&features.narrow(0, log_sum_exp.len(), without.len())?)?;
            let (probabilities, totals) = self.kernels.softmax_without(logits, without)?;
            log_sum_exp.extend(totals);
            means.push(probabilities.matmul(&self.head)?);
        }
        Ok(Expectation { log_sum_exp, mean: Tensor::cat(&means, 0)? })
    }
}

/// Runs of at most [`HEAD_ROWS`] items. None is short, since each costs a pass over the whole head.
pub fn even_chunks<T>(items: &[T]) -> std::slice::Chunks<'_, T> {
    items.chunks(items.len().div_ceil(items.len().div_ceil(HEAD_ROWS).max(1)).max(1))
}
