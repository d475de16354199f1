//! The natural gradient, by K-FAC (Martens and Grosse, 2015).
//!
//! Changing a matrix's A by `d` moves the model on the retain set by a KL of about `½ tr(dᵀ·C·d·G)`. C is the second
//! moment of the matrix's inputs, and G that of the gradients at the adapter's `rank` outputs. The step that gains
//! most for a given KL is then `C⁻¹·gradient·G⁻¹`: it reads what the forget set has and the retain set lacks.
//!
//! It departs from K-FAC in two ways: the gradients are of the observed tokens' log-odds, and C weighs each input by
//! its gradient's norm. So the KL is known only up to a factor, and the trainer sets the step's length.

use std::ops::Range;

use candle_core::Tensor;
use faer::Mat;
use ldede_core::{Progress, Result};
use ldede_model::matmul::Matmul;
use ldede_model::transformer::Model;

use super::adapter::{Adapter, log_odds_backward};
use super::rows::{Row, passes};
use crate::covariance::Moment;
use crate::linalg::{Cholesky, to_tensor};

/// Of a wider C only diagonal blocks of at most this size are kept, which bounds the memory.
const BLOCK: usize = 3072;

/// For each site: the inverses of C's blocks, and of G.
pub struct Kfac(Vec<(Vec<Tensor>, Tensor)>);

pub fn blocks(inputs: usize) -> impl Iterator<Item = Range<usize>> {
    let size = inputs.div_ceil(inputs.div_ceil(BLOCK));
    (0..inputs).step_by(size).map(move |start| start..inputs.min(start + size))
}

impl Kfac {
    /// Estimates the factors C and G on `rows` of the retain set, and inverts them.
    pub fn measure(
        model: &Model,
        adapter: &Adapter,
        rows: &[Row],
        damping: f32,
        progress: &dyn Progress,
    ) -> Result<Self> {
        progress.stage(
            "Measuring the Fisher information of the retain set",
            (rows.len() + adapter.sites.len()) as u64,
        );
        let mut moments = Vec::new();
        for lora_a in &adapter.lora_a {
            let (inputs, rank) = lora_a.dims2()?;
            let blocks =
                blocks(inputs).map(|block| Moment::zero(model, block.len())).collect::<Result<Vec<_>>>()?;
            moments.push((blocks, Moment::zero(model, rank)?));
        }
        let mut weights = vec![0.0; moments.len()];
        for rows in passes(model, rows) {
            log_odds_backward(model, &adapter.sites, rows, |at, trace, grad| {
                let grad = model.multiply(grad, &adapter.lora_b[at].t()?)?;
                // An input counts by its gradient's norm: a token that many rows share, or that decides much, matters
                // more.
                let norms = grad.sqr()?.sum_keepdim(1)?.sqrt()?;
                weights[at] += f64::from(norms.sum_all()?.to_scalar::<f32>()?);
                let inputs =
                    model.input_of(trace, adapter.sites[at].module)?.broadcast_mul(&norms.sqrt()?)?;
                for (moment, block) in moments[at].0.iter_mut().zip(blocks(inputs.dim(1)?)) {
                    moment.add(model, &inputs.narrow(1, block.start, block.len())?, 1.0)?;
                }
                moments[at].1.add(model, &grad, 1.0)
            })?;
            progress.advance(rows.len() as u64);
        }
        let inverse = |moment: Moment, weight: f64| {
            let mut matrix = moment.lower()? / weight.max(1e-30);
            let size = matrix.nrows();
            // A few inputs are huge at the first token, so the damping goes by the median.
            let mut diagonal: Vec<f64> = (0..size).map(|at| matrix[(at, at)]).collect();
            diagonal.sort_by(f64::total_cmp);
            let ridge = f64::from(damping) * diagonal[size / 2] + 1e-12;
            (0..size).for_each(|at| matrix[(at, at)] = matrix[(at, at)] * 1.001 + ridge);
            to_tensor(&Cholesky::of(matrix, 1e-5)?.solve(Mat::identity(size, size)), model.device())
        };
        let of_site = |((blocks, outputs), weight): ((Vec<Moment>, Moment), f64)| {
            progress.advance(1);
            Ok((
                blocks.into_iter().map(|block| inverse(block, weight)).collect::<Result<_>>()?,
                inverse(outputs, 1.0)?,
            ))
        };
        moments.into_iter().zip(weights).map(of_site).collect::<Result<_>>().map(Self)
    }

    /// `C⁻¹·gradient·G⁻¹` at each site.
    pub fn natural(&self, gradients: &[Tensor]) -> Result<Vec<Tensor>> {
        let of_site = |((inverses, outputs), gradient): (&(Vec<Tensor>, Tensor), &Tensor)| {
            let gradient = gradient.mm(outputs)?;
            let of_block = |(inverse, block): (&Tensor, Range<usize>)| {
                inverse.mm(&gradient.narrow(0, block.start, block.len())?)
            };
            let parts = inverses.iter().zip(blocks(gradient.dim(0)?)).map(of_block);
            Ok(Tensor::cat(&parts.collect::<Result<Vec<_>, _>>()?, 0)?)
        };
        self.0.iter().zip(gradients).map(of_site).collect()
    }
}
