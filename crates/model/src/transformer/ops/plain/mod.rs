//! The operations in ordinary candle, for any device.

mod attention;

use std::f64::consts::{FRAC_1_SQRT_2, PI, TAU};
use std::ops::Range;

pub use attention::{attend, attend_back};
use candle_core::{D, Result, Tensor};
use rayon::prelude::*;

use super::{Activation, Choice, Heads, Mlp, Norm, Precision, Rotation, Rule};
use crate::matmul::Matmul;

pub fn add(x: Tensor, other: &Tensor) -> Result<Tensor> {
    x.broadcast_add(other)
}

/// `index_add` takes its rows in series on a GPU, so this is a product with a matrix of ones and zeros.
pub fn scatter_rows(x: &Tensor, places: &Tensor, height: usize) -> Result<Tensor> {
    let rows = Tensor::arange(0, height as u32, x.device())?.unsqueeze(1)?;
    multiply(&rows.broadcast_eq(&places.unsqueeze(0)?)?.to_dtype(x.dtype())?, x, Precision::Exact)
}

fn centred(norm: &Norm, x: &Tensor) -> Result<Tensor> {
    if norm.centred { x.broadcast_sub(&x.mean_keepdim(1)?) } else { Ok(x.clone()) }
}

/// The normalised rows, and what each was divided by.
fn normalised(norm: &Norm, x: &Tensor) -> Result<(Tensor, Tensor)> {
    let x = centred(norm, x)?;
    let divisor = (x.sqr()?.mean_keepdim(1)? + f64::from(norm.epsilon))?.sqrt()?;
    Ok((x.broadcast_div(&divisor)?, divisor))
}

pub fn norm(norm: &Norm, x: &Tensor) -> Result<Tensor> {
    let scaled = normalised(norm, x)?.0.broadcast_mul(&norm.weight)?;
    norm.bias.iter().try_fold(scaled, add)
}

pub fn norm_back(norm: &Norm, x: &Tensor, gradient: &Tensor, rule: Rule) -> Result<Tensor> {
    let (unit, divisor) = normalised(norm, x)?;
    let mut gradient = centred(norm, &gradient.broadcast_mul(&norm.weight)?)?;
    if rule == Rule::Gradient {
        gradient = (&gradient - unit.broadcast_mul(&(&gradient * &unit)?.mean_keepdim(1)?)?)?;
    }
    gradient.broadcast_div(&divisor)
}

/// `gate(x) = f(x) / x`, and `x · gate′(x)`.
fn gate(activation: Activation, x: &Tensor) -> Result<(Tensor, Tensor)> {
    let (inner, inner_slope) = match activation {
        Activation::Relu => return Ok((x.gt(0.0)?.to_dtype(x.dtype())?, x.zeros_like()?)),
        Activation::Gelu => {
            let density = ((x.sqr()? * -0.5)?.exp()? / TAU.sqrt())?;
            return Ok(((x * FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)?, (density * x)?));
        }
        Activation::Silu => (x.clone(), x.ones_like()?),
        Activation::GeluTanh => {
            let (scale, square) = ((8.0 / PI).sqrt(), x.sqr()?);
            ((square.affine(0.044_715 * scale, scale)? * x)?, square.affine(3.0 * 0.044_715 * scale, scale)?)
        }
    };
    let gate = candle_nn::ops::sigmoid(&inner)?;
    let slope = (((&gate * gate.affine(-1.0, 1.0)?)? * inner_slope)? * x)?;
    Ok((gate, slope))
}

fn halves(x: &Tensor) -> Result<(Tensor, Tensor)> {
    let half = x.dim(D::Minus1)? / 2;
    Ok((x.narrow(D::Minus1, 0, half)?, x.narrow(D::Minus1, half, half)?))
}

pub fn activate(mlp: Mlp, x: &Tensor) -> Result<Tensor> {
    let f = match mlp.activation {
        Activation::Gelu => Tensor::gelu_erf,
        Activation::GeluTanh => Tensor::gelu,
        Activation::Silu => Tensor::silu,
        Activation::Relu => Tensor::relu,
    };
    if mlp.gated { halves(x).and_then(|(a, b)| f(&a)? * b) } else { f(x) }
}

pub fn activate_back(mlp: Mlp, x: &Tensor, gradient: &Tensor, rule: Rule) -> Result<Tensor> {
    let a = x.narrow(1, 0, gradient.dim(1)?)?;
    let (gate, slope) = gate(mlp.activation, &a)?;
    let passed = if rule == Rule::Gradient { (&gate + slope)? } else { gate.clone() };
    if !mlp.gated {
        return gradient * passed;
    }
    let gradient = (gradient * f64::from(rule.share()))?;
    Tensor::cat(&[((&gradient * passed)? * halves(x)?.1)?, ((&gradient * gate)? * a)?], 1)
}

pub fn rotate(heads: Heads, projected: Tensor, rotation: &Rotation, direction: f32) -> Result<Tensor> {
    let turned = heads.query_width() + heads.key_width();
    let by_head = projected.narrow(1, 0, turned)?.reshape(((), heads.queries + heads.keys, heads.size))?;
    let moving = 2 * rotation.cos.dim(1)?;
    let (a, b) = halves(&by_head.narrow(2, 0, moving)?)?;
    let (cos, sin) = (rotation.cos.unsqueeze(1)?, (&rotation.sin * f64::from(direction))?.unsqueeze(1)?);
    let low = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
    let high = (b.broadcast_mul(&cos)? + a.broadcast_mul(&sin)?)?;
    let values = (heads.keys > 0).then(|| projected.narrow(1, turned, heads.key_width())?.contiguous());
    let mut parts = vec![low, high];
    if moving < heads.size {
        parts.push(by_head.narrow(2, moving, heads.size - moving)?.contiguous()?);
    }
    values.into_iter().try_fold(Tensor::cat(&parts, 2)?.flatten_from(1)?, |turned, values| {
        Tensor::cat(&[turned, values?], 1)
    })
}

pub fn add_product(x: Tensor, left: &Tensor, right: &Tensor, _: Precision) -> Result<Tensor> {
    x + left.mm(right)?
}

pub fn multiply(left: &Tensor, right: &Tensor, _: Precision) -> Result<Tensor> {
    left.mm(right)
}

pub fn gram(x: &Tensor, strips: &[Range<usize>], _: Precision) -> Result<Vec<Tensor>> {
    // One transposition saves a copy for each strip.
    let columns = x.t()?.contiguous()?;
    let strip = |rows: &Range<usize>| {
        columns.narrow(0, rows.start, rows.len())?.mm(&columns.narrow(0, 0, rows.end)?.t()?)
    };
    strips.iter().map(strip).collect()
}

pub fn log_softmax(logits: Tensor) -> Result<Tensor> {
    candle_nn::ops::log_softmax(&logits, 1)
}

pub fn softmax_without(logits: Tensor, without: &[Option<u32>]) -> Result<(Tensor, Vec<f32>)> {
    let (shape, device) = ((without.len(), 1), logits.device());
    let tokens: Vec<u32> = without.iter().map(|token| token.unwrap_or(0)).collect();
    let drops: Vec<f32> = without.iter().map(|token| token.map_or(0.0, |_| f32::NEG_INFINITY)).collect();
    let (tokens, drops) = (Tensor::from_vec(tokens, shape, device)?, Tensor::from_vec(drops, shape, device)?);
    let logits = logits.scatter_add(&tokens, &drops, 1)?;
    Ok((candle_nn::ops::softmax(&logits, 1)?, logits.log_sum_exp(1)?.to_vec1()?))
}

/// Top-k. candle's GPU sort cannot take rows this wide, and copying them all to the CPU is slow. But the top `count`
/// tokens lie in the `count` chunks with the highest maxima, so only those chunks are copied.
pub fn likeliest(logits: Tensor, count: usize) -> Result<Vec<Vec<Choice>>> {
    let ((rows, tokens), device) = (logits.dims2()?, logits.device().clone());
    let length = (tokens / count).isqrt().max(1);
    let (runs, mut log_probs) = (tokens.div_ceil(length), log_softmax(logits)?);
    if runs * length > tokens {
        let padding = Tensor::full(f32::NEG_INFINITY, (rows, runs * length - tokens), &device)?;
        log_probs = Tensor::cat(&[log_probs, padding.contiguous()?], 1)?;
    }
    let peaks = log_probs.reshape((rows, runs, length))?.max(2)?.to_vec2::<f32>()?;
    let chosen: Vec<Vec<Choice>> = peaks.into_par_iter().map(|row| best((0..).zip(row), count)).collect();
    let places =
        (0..).step_by(runs).zip(&chosen).flat_map(|(row, runs)| runs.iter().map(move |run| row + run.0));
    let places = Tensor::from_iter(places, &device)?;
    let copied = log_probs.reshape((rows * runs, length))?.index_select(&places, 0)?;
    let row = |(runs, log_probs): (Vec<Choice>, Vec<f32>)| {
        let ids = runs.iter().flat_map(|run| (run.0 * length as u32..).take(length));
        best(ids.zip(log_probs).filter(|&(id, log_prob)| (id as usize) < tokens && !log_prob.is_nan()), count)
    };
    Ok(chosen.into_par_iter().zip(copied.reshape((rows, ()))?.to_vec2()?).map(row).collect())
}

fn best(choices: impl Iterator<Item = Choice>, count: usize) -> Vec<Choice> {
    let mut choices: Vec<Choice> = choices.collect();
    let order = |a: &Choice, b: &Choice| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if count < choices.len() {
        choices.select_nth_unstable_by(count, order);
        choices.truncate(count);
    }
    choices.sort_by(order);
    choices.shrink_to_fit();
    choices
}

pub fn divergence(p: &Tensor, q: &Tensor) -> Result<Vec<f32>> {
    (p.exp()? * (p - q)?)?.sum(1)?.to_vec1()
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;
    use crate::{hardware, random};

    #[test]
    fn the_likeliest_tokens_are_those_of_a_full_sort_even_in_a_tie() {
        let random = &mut random::random(0, "test");
        for machine in hardware::present() {
            for (tokens, count) in [(1, 1), (7, 10), (64, 1), (1009, 10), (50_257, 200)] {
                let logits = (0..3 * tokens).map(|_| f32::from(random.random_range(0..300_u16)) / 8.0);
                let logits = Tensor::from_vec(logits.collect(), (3, tokens), &machine.device).unwrap();
                let sorted = |row: Vec<f32>| {
                    let mut choices: Vec<Choice> = (0..).zip(row).collect();
                    choices.sort_by(|a, b| b.1.total_cmp(&a.1));
                    choices.into_iter().take(count).collect()
                };
                let rows = log_softmax(logits.clone()).unwrap().to_vec2().unwrap();
                let expected: Vec<Vec<Choice>> = rows.into_iter().map(sorted).collect();
                assert_eq!(likeliest(logits, count).unwrap(), expected, "{machine}, {tokens} tokens");
            }
        }
    }
}
