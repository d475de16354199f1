//! A mixture of experts: a router sends each row through a few of many MLPs, and their outputs are added by its
//! weights. A dense MLP's output may be added too.

use candle_core::{DType, Tensor};
use candle_nn::ops::sigmoid;
use ldede_core::Result;

use super::attention::columns;
use crate::transformer::Model;
use crate::transformer::architecture::Clamp;
use crate::transformer::ops::{Precision, Rule};
use crate::transformer::weights::{ExpertWeights, Linear};

pub struct ExpertsTrace {
    routes: Routes,
    /// For each visit, the outputs of its expert's two matrices.
    pre_activation: Tensor,
    outputs: Tensor,
    /// The dense MLP's output and the experts', before any gate or norm.
    dense: Option<Tensor>,
    summed: Tensor,
    /// `[rows, 1]`: the gate on the dense MLP.
    open: Option<Tensor>,
}

/// The router's assignments of tokens to experts ("visits"), sorted by expert.
struct Routes {
    /// The expert, the row and the weight.
    visits: Vec<(usize, usize, f32)>,
    rows: Tensor,
    /// The visits' positions, sorted by row.
    by_row: Tensor,
    /// `[visits, 1]`.
    weights: Tensor,
    /// Each token's router probabilities. If the top-k weights are renormalised, unchosen experts have 0.
    shares: Vec<Vec<f32>>,
}

impl Routes {
    fn of(ExpertWeights { routing, scales, .. }: &ExpertWeights, logits: &Tensor) -> Result<Self> {
        let (mut visits, mut shares, device) = (Vec::new(), logits.to_vec2::<f32>()?, logits.device());
        for (row, shares) in shares.iter_mut().enumerate() {
            let mut order: Vec<usize> = (0..routing.count).collect();
            order.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
            let (largest, (chosen, others)) = (shares[order[0]], order.split_at(routing.chosen));
            shares.iter_mut().for_each(|share| *share = (*share - largest).exp());
            others.iter().filter(|_| routing.renormalised).for_each(|&expert| shares[expert] = 0.0);
            let total: f32 = shares.iter().sum();
            shares.iter_mut().for_each(|share| *share /= total);
            visits.extend(chosen.iter().map(|&expert| (expert, row, shares[expert] * scales[expert])));
        }
        visits.sort_by_key(|&(expert, ..)| expert);
        let mut by_row: Vec<u32> = (0..visits.len() as u32).collect();
        by_row.sort_by_key(|&visit| visits[visit as usize].1);
        Ok(Self {
            rows: Tensor::from_iter(visits.iter().map(|&(_, row, _)| row as u32), device)?,
            by_row: Tensor::new(by_row, device)?,
            weights: Tensor::from_iter(visits.iter().map(|&(.., weight)| weight), device)?.unsqueeze(1)?,
            visits,
            shares,
        })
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

    /// Sums each token's rows over the experts that it was routed to. It gathers, since a GPU scatters in series.
    fn summed(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.index_select(&self.by_row, 0)?.reshape((self.shares.len(), (), x.dim(1)?))?.sum(1)?)
    }

    /// The gradient at the router's logits, from the gradient at the routing weights.
    fn logits_back(&self, grad_weights: &Tensor) -> Result<Tensor> {
        let mut gradient: Vec<Vec<f32>> = self.shares.iter().map(|shares| vec![0.0; shares.len()]).collect();
        for (&(expert, row, weight), grad_weight) in self.visits.iter().zip(grad_weights.to_vec1::<f32>()?) {
            let (pull, gradient) = (grad_weight * weight, &mut gradient[row]);
            gradient
                .iter_mut()
                .zip(&self.shares[row])
                .for_each(|(gradient, share)| *gradient -= pull * share);
            gradient[expert] += pull;
        }
        Ok(Tensor::new(gradient, grad_weights.device())?)
    }
}

impl Clamp {
    fn halves(x: &Tensor) -> Result<[Tensor; 2]> {
        let pairs = x.reshape((x.dim(0)?, (), 2))?;
        Ok([pairs.get_on_dim(2, 0)?.contiguous()?, pairs.get_on_dim(2, 1)?.contiguous()?])
    }

    /// `[alpha · g | (u + 1) / alpha]`, of which a gated SiLU gives the activation.
    fn inputs(self, x: &Tensor) -> Result<Tensor> {
        let (Self { alpha, limit }, [gate, up]) = (self, Self::halves(x)?);
        let up = up.clamp(-limit, limit)?.affine(alpha.recip(), alpha.recip())?;
        Ok(Tensor::cat(&[(gate.minimum(limit)? * alpha)?, up], 1)?)
    }

    fn inputs_back(self, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        let (Self { alpha, limit }, [gate, up]) = (self, Self::halves(x)?);
        let width = gate.dim(1)?;
        let passed = |x: Tensor, start: usize, factor: f64| {
            Result::<_>::Ok(
                ((columns(gradient, start, width)? * factor)? * x.le(limit)?.to_dtype(DType::F32)?)?,
            )
        };
        Ok(Tensor::stack(&[passed(gate, 0, alpha)?, passed(up.abs()?, width, alpha.recip())?], 2)?
            .flatten_from(1)?)
    }
}

impl Model {
    /// The sublayer's output, from its `input` before any norm, and from the output of its `dense` MLP.
    pub(super) fn experts(
        &self,
        weights: &ExpertWeights,
        input: &Tensor,
        dense: Option<Tensor>,
    ) -> Result<(Tensor, ExpertsTrace)> {
        let (kernels, [for_router, for_experts]) = (self.kernels, &weights.input_norms);
        let logits = weights.router.product(&kernels.norm(for_router, input)?, Precision::Exact)?;
        let routes = Routes::of(
            weights,
            &weights.router.bias.iter().try_fold(logits, |x, bias| kernels.add(x, bias))?,
        )?;
        let normed = kernels.norm(for_experts, input)?;
        let pre_activation =
            routes.through(weights, &normed.index_select(&routes.rows, 0)?, |[first, _], x| {
                self.linear(first, x)
            })?;
        let activations = kernels.activate(self.architecture.mlp, &clamped(weights, &pre_activation)?)?;
        let outputs = routes.through(weights, &activations, |[_, last], x| self.linear(last, x))?;
        let summed = routes.summed(&outputs.broadcast_mul(&routes.weights)?)?;

        let open = weights
            .gate
            .as_ref()
            .map(|gate| Result::<_>::Ok(sigmoid(&self.linear(gate, &normed)?)?))
            .transpose()?;
        let mut total = self.normed(&weights.output_norms[1], &summed)?;
        if let Some(dense) = &dense {
            let added = open
                .iter()
                .try_fold(self.normed(&weights.output_norms[0], dense)?, |x, open| x.broadcast_mul(open))?;
            total = (total + added)?;
        }
        Ok((total, ExpertsTrace { routes, pre_activation, outputs, dense, summed, open }))
    }

    /// The gradient at the `input` through all but the dense MLP, and that at the dense MLP's output.
    pub(super) fn experts_back(
        &self,
        weights: &ExpertWeights,
        (input, trace): (&Tensor, &ExpertsTrace),
        gradient: &Tensor,
        rule: Rule,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let (kernels, ExpertsTrace { routes, pre_activation, outputs, dense, summed, open }) =
            (self.kernels, trace);
        let normed_back = |at: usize, x: &Tensor| {
            weights.output_norms[at]
                .as_ref()
                .map_or(Ok(gradient.clone()), |norm| kernels.norm_back(norm, x, gradient, rule))
        };
        let grad_weighted = normed_back(1, summed)?.index_select(&routes.rows, 0)?;
        let grad_activations =
            routes.through(weights, &grad_weighted.broadcast_mul(&routes.weights)?, |[_, last], x| {
                last.back(x, self.precision)
            })?;
        let grad_inner = kernels.activate_back(
            self.architecture.mlp,
            &clamped(weights, pre_activation)?,
            &grad_activations,
            rule,
        )?;
        let grad_inner = weights
            .routing
            .clamp
            .iter()
            .try_fold(grad_inner, |grad, clamp| clamp.inputs_back(pre_activation, &grad))?;
        let mut grad_normed = routes
            .summed(&routes.through(weights, &grad_inner, |[first, _], x| first.back(x, self.precision))?)?;

        let mut grad_dense = dense.as_ref().map(|dense| normed_back(0, dense)).transpose()?;
        if let (Some(gate), Some(open), Some(dense)) = (&weights.gate, open, dense) {
            let grad_gate = ((gradient * dense)?.sum_keepdim(1)? * (open * (1.0 - open)?)?)?;
            grad_normed = (grad_normed + gate.back(&grad_gate, self.precision)?)?;
            grad_dense = Some(gradient.broadcast_mul(open)?);
        }
        let grad_logits = routes.logits_back(&(grad_weighted * outputs)?.sum(1)?)?;
        let [for_router, for_experts] = &weights.input_norms;
        let through_router = kernels.norm_back(
            for_router,
            input,
            &weights.router.back(&grad_logits, Precision::Exact)?,
            rule,
        )?;
        Ok((
            kernels.add(through_router, &kernels.norm_back(for_experts, input, &grad_normed, rule)?)?,
            grad_dense,
        ))
    }
}

fn clamped(weights: &ExpertWeights, pre_activation: &Tensor) -> Result<Tensor> {
    weights.routing.clamp.map_or(Ok(pre_activation.clone()), |clamp| clamp.inputs(pre_activation))
}
