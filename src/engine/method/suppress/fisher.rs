//! A preconditioner for `lora_b`, from how much each direction of a layer's output matters to retain text.
//!
//! Adding d to a layer's output moves the model by a KL of about ½ dᵀGd, where G is the second moment of the
//! gradients of log-likelihood there (the Fisher information, as in K-FAC). With G = LLᵀ, Adam works on `lora_b · L`,
//! in which a step of the same length costs the same KL in every direction.

use candle_core::Tensor;
use faer::Mat;

use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::method::linalg::{Cholesky, columns_of, to_tensor};
use crate::engine::model::{Model, Rule, batches};

/// A share of G's mean diagonal, which bounds the step in directions that the sample hardly saw.
const RIDGE: f64 = 0.15;

/// L⁻¹ for each of `layers`, `[hidden_size, hidden_size]`, with G scaled to a mean diagonal of 1.
pub fn whiteners(model: &Model, layers: &[usize], sequences: &[Sequence]) -> Result<Vec<Tensor>> {
    let size = model.architecture.hidden_size;
    let mut moments =
        vec![Tensor::zeros((size, size), candle_core::DType::F32, model.device())?; layers.len()];
    for batch in batches(sequences, model.traced_rows(), |sequence| model.size(sequence)) {
        let mut tree = model.tree();
        let chosen: Vec<u32> = batch.iter().flat_map(|sequence| tree.ask(sequence)).collect();
        let tokens: Vec<u32> = batch.iter().flat_map(Sequence::ending).copied().collect();
        let rows = model.rows(&tree)?;
        let tape = model.record(&rows, model.before(&rows, layers[0])?, layers[0], &chosen)?;
        let grad_features =
            (model.head_rows(&tokens)? - model.expect(&tape.features, &vec![None; chosen.len()])?.mean)?;
        // Rows that sequences share gather all their gradients, and would drown the rest.
        let own_rows = model.index(&chosen)?;
        tape.each_layer(&grad_features, Rule::Gradient, |trace, grad| {
            if let Some(position) = layers.iter().position(|&layer| layer == trace.layer) {
                let own = grad.output.index_select(&own_rows, 0)?;
                moments[position] = (own.t()?.matmul(&own)? + &moments[position])?;
            }
            Ok(())
        })?;
    }
    let whitener = |moment: &Tensor| {
        let moment = columns_of(moment)?;
        let mean = (0..size).map(|at| moment[(at, at)]).sum::<f64>() / size as f64;
        let scaled = Mat::from_fn(size, size, |i, j| {
            (moment[(i, j)] / mean.max(f64::MIN_POSITIVE) + RIDGE * f64::from(i == j)) / (1.0 + RIDGE)
        });
        to_tensor(&Cholesky::of(scaled, 0.0)?.whiten(Mat::identity(size, size)), model.device())
    };
    moments.iter().map(whitener).collect()
}
