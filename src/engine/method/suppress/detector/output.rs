//! What the detector writes: a short vector that makes the placeholder's first token the model's choice.
//!
//! It is found by steps of a fixed length down the gradient of that token's NLL, under the whole softmax. The sampled
//! softmax of the main fit would let so large a vector raise a token that was not drawn.

use candle_core::{DType, Tensor};

use super::input::Input;
use super::neuron::Detector;
use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::model::{LowRank, Model, Module, Rule, Site};

/// A step, as a share of the length of the residual stream where the neuron fires.
const STEP: f64 = 0.05;
const MOST_STEPS: usize = 40;
/// The token's mean probability that is enough.
const SURE: f32 = 0.95;

/// The ending of each of `answers` is that token, after a prompt at which the neuron fires.
pub fn fit(model: &Model, input: Input, answers: &[Sequence]) -> Result<Detector> {
    let Input { layer, neuron, weights, activation } = input;
    let writes = Tensor::zeros((1, model.architecture.hidden_size), DType::F32, model.device())?;
    let mut detector = Detector { layer, neuron, reads: weights, writes };
    let mut model = model.patched(&detector.changes(model)?)?;

    let mut tree = model.tree();
    let chosen: Vec<u32> = answers.iter().flat_map(|answer| tree.ask(answer)).collect();
    let tokens: Vec<u32> = answers.iter().flat_map(Sequence::ending).copied().collect();
    let (rows, targets) = (model.rows(&tree)?, model.head_rows(&tokens)?);
    let stream = model.before(&rows, layer)?;
    let length =
        |vectors: &Tensor| vectors.sqr()?.sum(1)?.sqrt()?.mean_all()?.to_scalar::<f32>().map(f64::from);
    let leverage = model.leverage(&model.step(&rows, stream.clone(), layer)?.1)?.abs()?.mean_keepdim(1)?;
    let step = STEP * length(&stream.broadcast_mul(&leverage)?.index_select(&model.index(&chosen)?, 0)?)?
        / activation;
    let lora_a = detector.selector(&model)?;
    for _ in 0..MOST_STEPS {
        model.try_out(
            Site::mlp_out(layer),
            LowRank { lora_a: lora_a.clone(), lora_b: detector.writes.clone() },
        );
        let tape = model.record(&rows, stream.clone(), layer, &chosen)?;
        let expected = model.expect(&tape.features, &vec![None; tokens.len()])?;
        let log_probs = model.scores(&expected, &tape.features, &targets, &tokens)?;
        if log_probs.iter().map(|log_p| log_p.exp()).sum::<f32>() > SURE * tokens.len() as f32 {
            break;
        }
        tape.each_layer(&(&targets - expected.mean)?, Rule::Gradient, |trace, grad| {
            if let Some(activations) = trace.lora_hidden(Module::MlpOut) {
                let ascent = activations.t()?.matmul(grad.output)?;
                detector.writes = (&detector.writes + (&ascent * (step / length(&ascent)?.max(1e-12)))?)?;
            }
            Ok(())
        })?;
    }
    Ok(detector)
}
