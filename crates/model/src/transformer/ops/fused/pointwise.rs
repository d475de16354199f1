//! Sums, norms and activations.

use candle_core::{Result, Tensor};

use super::lanes::{add_scaled, dot, exp, sigmoid, sum, sum_pairs};
use super::slices::{build, each_row, read, row, write};
use crate::transformer::ops::{Activation, Mlp, Norm, Rule};

pub fn add(x: Tensor, other: &Tensor) -> Result<Tensor> {
    let width = x.dim(1)?;
    read(other, |other| {
        let rows = other.len() / width;
        write(&x, |x| {
            each_row(
                x,
                width,
                #[inline(always)]
                |index, x| add_scaled(x, 1.0, row(other, index % rows, width)),
            );
        })
    })?;
    Ok(x)
}

pub fn scatter_rows(x: &Tensor, places: &Tensor, height: usize) -> Result<Tensor> {
    Tensor::zeros((height, x.dim(1)?), x.dtype(), x.device())?.index_add(places, x, 0)
}

/// The mean that a norm subtracts, and the inverse of what it divides by.
#[inline(always)]
fn moments(norm: &Norm, x: &[f32]) -> (f32, f32) {
    let count = x.len() as f32;
    let mean = if norm.centred { sum(x) / count } else { 0.0 };
    let variance = sum_pairs(x, x, |x, _| (x - mean) * (x - mean)) / count;
    (mean, (variance + norm.epsilon).sqrt().recip())
}

pub fn norm(norm: &Norm, x: &Tensor) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let weight = norm.weight.to_vec1::<f32>()?;
    let bias = norm.bias.as_ref().map_or(Ok(vec![0.0; width]), Tensor::to_vec1)?;
    read(x, |x| {
        build(
            rows,
            width,
            #[inline(always)]
            |index, out| {
                let x = row(x, index, width);
                let (mean, inverse) = moments(norm, x);
                for (((out, x), weight), bias) in out.iter_mut().zip(x).zip(&weight).zip(&bias) {
                    *out = (x - mean) * inverse * weight + bias;
                }
            },
        )
    })
}

pub fn norm_back(norm: &Norm, x: &Tensor, gradient: &Tensor, rule: Rule) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let weight = norm.weight.to_vec1::<f32>()?;
    read(x, |x| {
        read(gradient, |gradient| {
            build(
                rows,
                width,
                #[inline(always)]
                |index, out| {
                    let (x, gradient) = (row(x, index, width), row(gradient, index, width));
                    let (mean, inverse) = moments(norm, x);
                    let shift = if norm.centred { dot(gradient, &weight) / width as f32 } else { 0.0 };
                    for ((out, gradient), weight) in out.iter_mut().zip(gradient).zip(&weight) {
                        *out = (gradient * weight - shift) * inverse;
                    }
                    if rule == Rule::Gradient {
                        let along =
                            sum_pairs(out, x, |g, x| g * (x - mean)) * inverse * inverse / width as f32;
                        for (out, x) in out.iter_mut().zip(x) {
                            *out -= (x - mean) * along;
                        }
                    }
                },
            )
        })
    })
}

/// An activation's `gate(x) = f(x) / x` and `x · gate′(x)`. Their sum is `f′(x)`.
trait Gate {
    fn at(x: f32) -> (f32, f32);
}

struct Gelu;
struct GeluTanh;
struct Silu;
struct Relu;

impl Gate for Gelu {
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        // The normal distribution, to 8e-8 (Abramowitz and Stegun, 26.2.17).
        let density = 0.398_942_3 * exp(-0.5 * x * x);
        let t = 1.0 / (1.0 + 0.231_641_9 * x.abs());
        let mut tail = 0.0;
        for coefficient in [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53] {
            tail = (tail + coefficient) * t;
        }
        (if x < 0.0 { density * tail } else { 1.0 - density * tail }, x * density)
    }
}

impl Gate for GeluTanh {
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        // (1 + tanh u) / 2 is the sigmoid of 2u.
        const TWICE_ROOT_2_OVER_PI: f32 = 1.595_769;
        let cubic = 0.044_715 * x * x;
        let gate = sigmoid(TWICE_ROOT_2_OVER_PI * x * (1.0 + cubic));
        (gate, x * gate * (1.0 - gate) * TWICE_ROOT_2_OVER_PI * (1.0 + 3.0 * cubic))
    }
}

impl Gate for Silu {
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        let gate = sigmoid(x);
        (gate, x * gate * (1.0 - gate))
    }
}

impl Gate for Relu {
    #[inline(always)]
    fn at(x: f32) -> (f32, f32) {
        (if x > 0.0 { 1.0 } else { 0.0 }, 0.0)
    }
}

pub fn activate(mlp: Mlp, x: &Tensor) -> Result<Tensor> {
    match mlp.activation {
        Activation::Gelu => forward::<Gelu>(mlp.gated, x),
        Activation::GeluTanh => forward::<GeluTanh>(mlp.gated, x),
        Activation::Silu => forward::<Silu>(mlp.gated, x),
        Activation::Relu => forward::<Relu>(mlp.gated, x),
    }
}

pub fn activate_back(mlp: Mlp, x: &Tensor, gradient: &Tensor, rule: Rule) -> Result<Tensor> {
    match mlp.activation {
        Activation::Gelu => backward::<Gelu>(x, gradient, rule),
        Activation::GeluTanh => backward::<GeluTanh>(x, gradient, rule),
        Activation::Silu => backward::<Silu>(x, gradient, rule),
        Activation::Relu => backward::<Relu>(x, gradient, rule),
    }
}

fn forward<G: Gate>(gated: bool, x: &Tensor) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let neurons = if gated { width / 2 } else { width };
    read(x, |x| {
        build(
            rows,
            neurons,
            #[inline(always)]
            |index, out| {
                let (a, b) = row(x, index, width).split_at(neurons);
                for (out, &a) in out.iter_mut().zip(a) {
                    *out = a * G::at(a).0;
                }
                for (out, b) in out.iter_mut().zip(b) {
                    *out *= b;
                }
            },
        )
    })
}

fn backward<G: Gate>(x: &Tensor, gradient: &Tensor, rule: Rule) -> Result<Tensor> {
    let ((rows, width), neurons) = (x.dims2()?, gradient.dim(1)?);
    let bend = if rule == Rule::Gradient { 1.0 } else { 0.0 };
    let share = rule.share();
    read(x, |x| {
        read(gradient, |gradient| {
            build(
                rows,
                width,
                #[inline(always)]
                |index, out| {
                    let (a, b) = row(x, index, width).split_at(neurons);
                    let (at_a, at_b) = out.split_at_mut(neurons);
                    let gradient = row(gradient, index, neurons);
                    for ((at_a, &a), gradient) in at_a.iter_mut().zip(a).zip(gradient) {
                        let (gate, slope) = G::at(a);
                        *at_a = gradient * (gate + bend * slope);
                    }
                    // Without a gate, `b` is empty.
                    for (at_a, b) in at_a.iter_mut().zip(b) {
                        *at_a *= share * b;
                    }
                    for ((at_b, &a), gradient) in at_b.iter_mut().zip(a).zip(gradient) {
                        *at_b = share * gradient * a * G::at(a).0;
                    }
                },
            )
        })
    })
}
