//! The LM head and its gradients, computed only at the rows that need logits.

use candle_core::Tensor;
use ldede_core::Result;

use super::ops::{Precision, Rule};
use super::weights::Model;

/// Rows of logits held at once.
pub const HEAD_ROWS: usize = 256;

/// A summary of each row's next-token distribution: all that PAE and LDEDE need. It assumes that logits have no cap.
///
/// A logit is `features · head[token]` plus a bias, so the gradient of the log-sum-exp at the features is the
/// probability-weighted mean of the head's rows. No loss needs a second pass over the vocabulary.
pub struct Expectation {
    log_sum_exp: Vec<f32>,
    /// `[rows, hidden_size]`.
    pub mean: Tensor,
}

impl Model {
    /// The head's input at the chosen rows of the last layer's output: `[chosen, hidden_size]`.
    pub fn features(&self, hidden: &Tensor, chosen: &[u32]) -> Result<Tensor> {
        let (head, kernels) = (&self.head, self.kernels);
        let normed = kernels.norm(&head.norm, &hidden.index_select(&self.index(chosen)?, 0)?)?;
        head.transform.iter().try_fold(normed, |x, (linear, norm)| {
            Ok(kernels.norm(norm, &kernels.activate(self.architecture.mlp, &self.linear(linear, &x)?)?)?)
        })
    }

    /// Takes a gradient at [`Self::features`] back to all of `hidden`.
    pub(super) fn features_back(
        &self,
        hidden: &Tensor,
        chosen: &[u32],
        gradient: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let (head, kernels, mlp, index) =
            (&self.head, self.kernels, self.architecture.mlp, self.index(chosen)?);
        let (input, mut gradient) = (hidden.index_select(&index, 0)?, gradient.clone());
        if let Some((linear, norm)) = &head.transform {
            let inner = self.linear(linear, &kernels.norm(&head.norm, &input)?)?;
            let grad_activation =
                kernels.norm_back(norm, &kernels.activate(mlp, &inner)?, &gradient, rule)?;
            gradient =
                linear.back(&kernels.activate_back(mlp, &inner, &grad_activation, rule)?, self.precision)?;
        }
        let gradient = kernels.norm_back(&head.norm, &input, &gradient, rule)?;
        Ok(kernels.scatter_rows(&gradient, &index, hidden.dim(0)?)?)
    }

    pub fn logits(&self, features: &Tensor) -> Result<Tensor> {
        let product = self.head.matrix.times_transposed(features, self.precision)?;
        let logits =
            self.head.bias.iter().try_fold(product, |logits, bias| self.kernels.add(logits, bias))?;
        Ok(self
            .architecture
            .logit_cap
            .iter()
            .try_fold(logits, |logits, &cap| (logits / cap)?.tanh()? * cap)?)
    }

    /// The slope of the cap at each of these logits, if they have one.
    fn cap_slopes(&self, logits: &Tensor) -> Result<Option<Tensor>> {
        Ok(self.architecture.logit_cap.map(|cap| logits.sqr()?.affine(-cap.powi(-2), 1.0)).transpose()?)
    }

    /// The gradient at the features, from that at the logits and their [`Self::cap_slopes`].
    fn logits_back(&self, gradient: Tensor, slopes: Option<&Tensor>) -> Result<Tensor> {
        self.head.matrix.times(
            &slopes.into_iter().try_fold(gradient, |gradient, slopes| gradient * slopes)?,
            self.precision,
        )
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
        self.head.matrix.rows(tokens)
    }

    /// The gradient of the mean logit at the features, `[1, hidden_size]`.
    pub fn mean_head_row(&self) -> Result<Tensor> {
        let count = self.architecture.vocabulary;
        self.head.matrix.times(
            &Tensor::full(1.0 / count as f32, (1, count), self.device())?.contiguous()?,
            Precision::Exact,
        )
    }

    fn biases(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        match self.head.bias.as_ref().filter(|_| !tokens.is_empty()) {
            Some(bias) => Ok(bias.index_select(&self.index(tokens)?, 0)?.to_vec1()?),
            None => Ok(vec![0.0; tokens.len()]),
        }
    }

    /// Each row's [`Expectation`], excluding its token in `without` if it has one. The mean is computed in full
    /// precision, because a KL is a small difference between two such sums.
    pub fn expect(&self, features: &Tensor, without: &[Option<u32>]) -> Result<Expectation> {
        let (mut log_sum_exp, mut means) = (Vec::new(), Vec::new());
        for without in even_chunks(without) {
            let logits = self.logits(&features.narrow(0, log_sum_exp.len(), without.len())?)?;
            let (probabilities, totals) = self.kernels.softmax_without(logits, without)?;
            log_sum_exp.extend(totals);
            means.push(self.head.matrix.times(&probabilities, Precision::Exact)?);
        }
        Ok(Expectation { log_sum_exp, mean: Tensor::cat(&means, 0)? })
    }

    /// `log p − log(1 − p)` of each row's token.
    pub fn log_odds(&self, features: &Tensor, tokens: &[u32]) -> Result<Vec<f32>> {
        self.each_log_odds(features, tokens, |_, _, _| Ok(()))
    }

    /// As [`Self::log_odds`], with the gradient of each log-odds at its row of the features.
    pub fn log_odds_with_gradient(&self, features: &Tensor, tokens: &[u32]) -> Result<(Vec<f32>, Tensor)> {
        let mut gradients = Vec::new();
        let log_odds = self.each_log_odds(features, tokens, |tokens, others, slopes| {
            let index = self.index(tokens)?.unsqueeze(1)?;
            let own = slopes.into_iter().try_fold(self.head_rows(tokens)?, |rows, slopes| {
                rows.broadcast_mul(&slopes.gather(&index, 1)?)
            })?;
            gradients.push((own - self.logits_back(others, slopes)?)?);
            Ok(())
        })?;
        Ok((log_odds, Tensor::cat(&gradients, 0)?))
    }

    /// The log-probability of each row's token, and its gradient at that row of the features.
    pub fn log_probs_with_gradient(&self, features: &Tensor, tokens: &[u32]) -> Result<(Vec<f32>, Tensor)> {
        let (log_odds, gradient) = self.log_odds_with_gradient(features, tokens)?;
        let (log_probs, slopes): (Vec<f32>, Vec<f32>) = log_odds.into_iter().map(log_sigmoid).unzip();
        Ok((log_probs, gradient.broadcast_mul(&Tensor::new(slopes, self.device())?.unsqueeze(1)?)?))
    }

    /// Computes log-odds in chunks, and calls `visit` with each chunk's tokens, the softmax over all other tokens, and
    /// the slopes of the cap.
    fn each_log_odds(
        &self,
        features: &Tensor,
        tokens: &[u32],
        mut visit: impl FnMut(&[u32], Tensor, Option<&Tensor>) -> Result<()>,
    ) -> Result<Vec<f32>> {
        let mut log_odds = Vec::new();
        for tokens in even_chunks(tokens) {
            let logits = self.logits(&features.narrow(0, log_odds.len(), tokens.len())?)?;
            let own = logits.gather(&self.index(tokens)?.unsqueeze(1)?, 1)?.squeeze(1)?.to_vec1::<f32>()?;
            let without: Vec<_> = tokens.iter().copied().map(Some).collect();
            let slopes = self.cap_slopes(&logits)?;
            let (others, totals) = self.kernels.softmax_without(logits, &without)?;
            log_odds.extend(own.iter().zip(totals).map(|(own, total)| own - total));
            visit(tokens, others, slopes.as_ref())?;
        }
        Ok(log_odds)
    }

    /// KL(teacher ‖ student) of each row, from both models' features, and its gradient at the student's features.
    pub fn kl_with_gradient(&self, teacher: &Tensor, student: &Tensor) -> Result<(Vec<f32>, Tensor)> {
        let (mut kls, mut gradients) = (Vec::new(), Vec::new());
        for whole in even_chunks(&vec![None; student.dim(0)?]) {
            let [teacher, student] =
                [teacher, student].map(|features| features.narrow(0, kls.len(), whole.len()));
            let (teacher, logits) = (self.log_probs(&teacher?)?, self.logits(&student?)?);
            let (slopes, student) = (self.cap_slopes(&logits)?, self.kernels.log_softmax(logits)?);
            kls.extend(self.kernels.divergence(&teacher, &student)?);
            let [teacher, student] = [teacher, student].map(|each| self.kernels.softmax_without(each, whole));
            gradients.push(self.logits_back((student?.0 - teacher?.0)?, slopes.as_ref())?);
        }
        Ok((kls, Tensor::cat(&gradients, 0)?))
    }

    /// `features · target − log-sum-exp` of each row. The first targets are the head's rows for `tokens`,
    /// so their scores are log-probabilities, or log-odds where the token was left out.
    pub fn scores(
        &self,
        expected: &Expectation,
        features: &Tensor,
        targets: &Tensor,
        tokens: &[u32],
    ) -> Result<Vec<f32>> {
        let mut scores = (features * targets)?.sum(1)?.to_vec1::<f32>()?;
        scores.iter_mut().zip(self.biases(tokens)?).for_each(|(score, bias)| *score += bias);
        scores.iter_mut().zip(&expected.log_sum_exp).for_each(|(score, total)| *score -= total);
        Ok(scores)
    }
}

/// Near-equal chunks of at most [`HEAD_ROWS`] items. Even a short chunk would cost a pass over the whole LM head.
pub fn even_chunks<T>(items: &[T]) -> std::slice::Chunks<'_, T> {
    items.chunks(items.len().div_ceil(items.len().div_ceil(HEAD_ROWS).max(1)).max(1))
}

/// `log p` and its derivative, from the log-odds.
pub fn log_sigmoid(log_odds: f32) -> (f32, f32) {
    (log_odds.min(0.0) - (-log_odds.abs()).exp().ln_1p(), 1.0 / (1.0 + log_odds.exp()))
}
