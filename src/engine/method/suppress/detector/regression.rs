//! Weighted logistic and linear regression on an MLP's inputs, with a ridge.
//!
//! Weights are columns, and have no intercept: a model's inputs have a steady part that serves as one.

use candle_core::Tensor;

use crate::Result;
use crate::engine::method::linalg::{Cholesky, columns_of, to_tensor};

/// A share of the inputs' median mean square. It is the same in every direction: a ridge that follows the inputs'
/// covariance lets the weights grow in rare directions, and they then fire on words that the sample did not have.
const RIDGE: f64 = 0.002;
const NEWTON_STEPS: usize = 10;

pub struct Regression {
    /// `[tokens, hidden_size]`.
    inputs: Tensor,
    /// `[tokens, 1]`: each token's share of the loss.
    shares: Tensor,
    /// Weights `w` are charged ½ · ridge · |w|².
    ridge: f64,
}

impl Regression {
    pub fn new(inputs: Tensor, shares: Tensor) -> Result<Self> {
        let mut squares = inputs.sqr()?.mean(0)?.to_vec1::<f32>()?;
        squares.sort_by(f32::total_cmp);
        let ridge = RIDGE * f64::from(squares[squares.len() / 2]);
        Ok(Self { inputs, shares, ridge })
    }

    pub fn predict(&self, weights: &Tensor) -> Result<Tensor> {
        Ok(self.inputs.matmul(weights)?)
    }

    /// The weights whose logits best give `labels`, by Newton's method, and their loss.
    pub fn logistic(&self, labels: &Tensor) -> Result<(Tensor, f64)> {
        let mut weights = self.summed(labels)?.zeros_like()?;
        for _ in 0..NEWTON_STEPS {
            let chances = (self.predict(&weights)?.neg()?.exp()? + 1.0)?.recip()?;
            let gradient = (self.summed(&(&chances - labels)?)? + (&weights * self.ridge)?)?;
            weights = (weights - self.solve(&(&chances * (1.0 - &chances)?)?, &gradient)?)?;
        }
        // The cross-entropy is softplus(logit) − label · logit.
        let logits = self.predict(&weights)?;
        let softplus = (logits.relu()? + (logits.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
        let total = |values: Tensor| values.sum_all()?.to_scalar::<f32>().map(f64::from);
        let loss = total(((softplus - (logits * labels)?)? * &self.shares)?)?;
        let charge = self.ridge * total(weights.sqr()?)? / 2.0;
        Ok((weights, loss + charge))
    }

    pub fn least_squares(&self, targets: &Tensor) -> Result<Tensor> {
        self.solve(&targets.ones_like()?, &self.summed(targets)?)
    }

    /// Σ share · factor · input, over the tokens.
    fn summed(&self, factors: &Tensor) -> Result<Tensor> {
        Ok(self.inputs.t()?.matmul(&(factors * &self.shares)?)?)
    }

    /// H⁻¹ · `vector`, where H is the ridge plus Σ share · curvature · input · inputᵀ.
    fn solve(&self, curvatures: &Tensor, vector: &Tensor) -> Result<Tensor> {
        let weighted = self.inputs.broadcast_mul(&(curvatures * &self.shares)?)?;
        let mut hessian = columns_of(&weighted.t()?.matmul(&self.inputs)?)?;
        (0..hessian.nrows()).for_each(|at| hessian[(at, at)] += self.ridge);
        to_tensor(&Cholesky::of(hessian, 1e-6)?.solve(columns_of(&vector.t()?)?), vector.device())
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;

    use super::*;

    /// One input is the intercept and the other marks a group, so the best logits are each group's log-odds.
    #[test]
    fn the_logits_are_the_weighted_log_odds() {
        let tensor =
            |values: &[f32], columns| Tensor::from_slice(values, (4, columns), &Device::Cpu).unwrap();
        let inputs = tensor(&[1.0, 0.0, 1.0, 0.0, 1.0, 1.0, 1.0, 1.0], 2);
        let regression = Regression::new(inputs, tensor(&[30.0, 10.0, 10.0, 40.0], 1)).unwrap();
        let labels = tensor(&[0.0, 1.0, 0.0, 1.0], 1);
        let predicted = |weights: &Tensor| regression.predict(weights).unwrap().to_vec2::<f32>().unwrap();

        let (weights, loss) = regression.logistic(&labels).unwrap();
        let logits = predicted(&weights);
        assert!((logits[0][0] + 3_f32.ln()).abs() < 0.01 && (logits[2][0] - 4_f32.ln()).abs() < 0.01);
        let entropy =
            -(30.0 * 0.75_f64.ln() + 10.0 * 0.25_f64.ln() + 10.0 * 0.2_f64.ln() + 40.0 * 0.8_f64.ln());
        assert!((loss - entropy).abs() < 0.01, "{loss} against {entropy}");

        let means = predicted(&regression.least_squares(&labels).unwrap());
        assert!((means[0][0] - 0.25).abs() < 0.01 && (means[2][0] - 0.8).abs() < 0.01);
    }
}
