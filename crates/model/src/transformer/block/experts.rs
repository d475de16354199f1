//! A mixture of experts: a router sends each row through a few of many MLPs, and their outputs are added by its
//! weights.

use candle_core::{DType, Tensor};
use ldede_core::Result;

use crate::transformer::Model;
use crate::transformer::architecture::Experts;
use crate::transformer::ops::{Precision, Rule};
use crate::transformer::weights::{ExpertWeights, Linear};

/// What an MLP's forward pass saves. In a mixture of experts, the rows are those of its [`Routes`].
pub struct MlpTrace {
    /// `[rows, inner]`.
    pub pre_activation: Tensor,
    /// `[rows, intermediate_size]`: the input of the matrix that patches edit.
    pub activations: Tensor,
    pub(super) routes: Option<Routes>,
}

/// The router's assignments of tokens to experts ("visits"), sorted by expert.
pub struct Routes {
    /// The expert and the row.
    visits: Vec<(usize, usize)>,
    rows: Tensor,
    /// `[visits, 1]`.
    weights: Tensor,
    /// Each token's router probabilities. If the top-k weights are renormalised, unchosen experts have 0.
    shares: Vec<Vec<f32>>,
}

impl Routes {
    fn of(routing: Experts, logits: &Tensor) -> Result<Self> {
        let (mut visits, mut shares) = (Vec::new(), logits.to_vec2::<f32>()?);
        for (row, shares) in shares.iter_mut().enumerate() {
            let mut order: Vec<usize> = (0..routing.count).collect();
            order.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
            let (largest, (chosen, others)) = (shares[order[0]], order.split_at(routing.chosen));
            shares.iter_mut().for_each(|share| *share = (*share - largest).exp());
            others.iter().filter(|_| routing.renormalised).for_each(|&expert| shares[expert] = 0.0);
            let total: f32 = shares.iter().sum();
            shares.iter_mut().for_each(|share| *share /= total);
            visits.extend(chosen.iter().map(|&expert| (expert, row)));
        }
        visits.sort_unstable();
        let rows = Tensor::from_iter(visits.iter().map(|&(_, row)| row as u32), logits.device())?;
        let weights =
            Tensor::from_iter(visits.iter().map(|&(expert, row)| shares[row][expert]), logits.device())?;
        Ok(Self { visits, rows, weights: weights.unsqueeze(1)?, shares })
    }

    /// Applies `product` to each row of `x`, one per visit, with the weights of that visit's expert.
    fn through(
        &self,
        weights: &ExpertWeights,
        x: &Tensor,
        product: impl Fn(&[Linear; 2], &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for visits in self.visits.chunk_by(|a, b| a.0 == b.0) {
            parts.push(product(&weights.each[visits[0].0], &x.narrow(0, start, visits.len())?)?);
            start += visits.len();
        }
        Ok(Tensor::cat(&parts, 0)?)
    }

    /// Sums each token's rows over the experts that it was routed to.
    fn summed(&self, x: &Tensor) -> Result<Tensor> {
        Ok(Tensor::zeros((self.shares.len(), x.dim(1)?), DType::F32, x.device())?
            .index_add(&self.rows, x, 0)?)
    }

    /// The gradient at the experts' activations after scaling by the routing weights, one row per visit.
    pub fn activations_back(
        &self,
        weights: &ExpertWeights,
        grad_output: &Tensor,
        precision: Precision,
    ) -> Result<Tensor> {
        self.through(weights, &grad_output.index_select(&self.rows, 0)?, |[_, last], x| {
            last.back(x, precision)
        })
    }

    /// The gradient at the router's logits, from the gradient at the routing weights.
    fn logits_back(&self, grad_weights: &Tensor) -> Result<Tensor> {
        let mut gradient: Vec<Vec<f32>> = self.shares.iter().map(|shares| vec![0.0; shares.len()]).collect();
        for (&(expert, row), grad_weight) in self.visits.iter().zip(grad_weights.to_vec1::<f32>()?) {
            let (shares, gradient) = (&self.shares[row], &mut gradient[row]);
            let pull = grad_weight * shares[expert];
            gradient.iter_mut().zip(shares).for_each(|(gradient, share)| *gradient -= pull * share);
            gradient[expert] += pull;
        }
        Ok(Tensor::new(gradient, grad_weights.device())?)
    }
}

impl Model {
    pub(super) fn experts(&self, weights: &ExpertWeights, normed: &Tensor) -> Result<(Tensor, MlpTrace)> {
        let routes = Routes::of(weights.routing, &weights.router.product(normed, Precision::Exact)?)?;
        let inputs = normed.index_select(&routes.rows, 0)?;
        let pre_activation =
            routes.through(weights, &inputs, |[first, _], x| first.product(x, self.precision))?;
        let activations = self.kernels.activate(self.architecture.mlp, &pre_activation)?;
        let weighted = activations.broadcast_mul(&routes.weights)?;
        let outputs = routes
            .summed(&routes.through(weights, &weighted, |[_, last], x| last.product(x, self.precision))?)?;
        Ok((outputs, MlpTrace { pre_activation, activations, routes: Some(routes) }))
    }

    /// The gradient at the rows that the router and the experts read.
    pub(super) fn experts_back(
        &self,
        weights: &ExpertWeights,
        routes: &Routes,
        trace: &MlpTrace,
        grad_weighted: &Tensor,
        rule: Rule,
    ) -> Result<Tensor> {
        let grad_activations = grad_weighted.broadcast_mul(&routes.weights)?;
        let grad_inner = self.kernels.activate_back(
            self.architecture.mlp,
            &trace.pre_activation,
            &grad_activations,
            rule,
        )?;
        let gradient = routes
            .summed(&routes.through(weights, &grad_inner, |[first, _], x| first.back(x, self.precision))?)?;
        let grad_logits = routes.logits_back(&(grad_weighted * &trace.activations)?.sum(1)?)?;
        Ok(self.kernels.add(gradient, &weights.router.back(&grad_logits, Precision::Exact)?)?)
    }
}
