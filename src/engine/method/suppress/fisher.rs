//! A preconditioner for `lora_b`, from how much each direction of a matrix's output matters to retain text.
//!
//! Adding d to that output moves the model by a KL of about ½ dᵀGd, where G is the second moment of the
//! gradients of log-likelihood there (the Fisher information, as in K-FAC). With G = LLᵀ, Adam works on `lora_b · L`,
//! in which a step of the same length costs the same KL in every direction.

use candle_core::Tensor;
use faer::Mat;

use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::method::linalg::{Cholesky, columns_of, to_tensor};
use crate::engine::model::{Model, Site, batches};

/// A share of G's mean diagonal, which bounds the step in directions that the sample hardly saw.
const RIDGE: f64 = 0.15;

/// L⁻¹, with G scaled to a mean diagonal of 1.
pub struct Whitener {
    /// `[outputs, outputs]` at the residual stream. Other outputs are too many for that, and have the diagonal, `[outputs]`.
    inverse: Tensor,
    /// Of G before it was scaled.
    pub trace: f64,
}

impl Whitener {
    /// What `step` makes of a gradient where it is whitened, taken back.
    pub fn around(&self, gradient: &Tensor, step: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let inverse = &self.inverse;
        Ok(match inverse.rank() {
            1 => step(&gradient.broadcast_mul(inverse)?)?.broadcast_mul(inverse)?,
            _ => step(&gradient.matmul(&inverse.t()?)?)?.matmul(inverse)?,
        })
    }

    fn of(moment: &Tensor) -> Result<Self> {
        let size = moment.dim(0)?;
        let scale = |trace: f64| size as f64 / trace.max(1e-30) / (1.0 + RIDGE);
        let ridge = RIDGE / (1.0 + RIDGE);
        if moment.rank() == 1 {
            let trace = f64::from(moment.sum_all()?.to_scalar::<f32>()?);
            return Ok(Self { inverse: moment.affine(scale(trace), ridge)?.sqrt()?.recip()?, trace });
        }
        let matrix = columns_of(moment)?;
        let trace = (0..size).map(|at| matrix[(at, at)]).sum::<f64>();
        let scaled =
            Mat::from_fn(size, size, |i, j| matrix[(i, j)] * scale(trace) + ridge * f64::from(i == j));
        let inverse = Cholesky::of(scaled, 0.0)?.whiten(Mat::identity(size, size));
        Ok(Self { inverse: to_tensor(&inverse, moment.device())?, trace })
    }
}

/// One for each of `sites`. There is at least one sequence.
pub fn whiteners(model: &Model, sites: &[Site], sequences: &[Sequence]) -> Result<Vec<Whitener>> {
    let mut moments: Vec<Option<Tensor>> = vec![None; sites.len()];
    for batch in batches(sequences, model.traced_rows(), |sequence| model.size(sequence)) {
        let mut tree = model.tree();
        let chosen: Vec<u32> = batch.iter().flat_map(|sequence| tree.ask(sequence)).collect();
        let tokens: Vec<u32> = batch.iter().flat_map(Sequence::ending).copied().collect();
        let (rows, first) = (model.rows(&tree)?, sites[0].layer);
        let tape = model.record(&rows, model.before(&rows, first)?, first, &chosen)?;
        let grad_features =
            (model.head_rows(&tokens)? - model.expect(&tape.features, &vec![None; chosen.len()])?.mean)?;
        // Rows that sequences share gather all their gradients, and would drown the rest.
        let own_rows = model.index(&chosen)?;
        tape.each_site(&grad_features, sites, |at, _, grad| {
            let own = grad.index_select(&own_rows, 0)?;
            let more = if sites[at].module.writes_to_stream() {
                own.t()?.matmul(&own)?
            } else {
                own.sqr()?.sum(0)?
            };
            moments[at] = Some(moments[at].iter().try_fold(more, |more, earlier| more + earlier)?);
            Ok(())
        })?;
    }
    moments.iter().flatten().map(Whitener::of).collect()
}
