//! Operations on rows as wide as the vocabulary.

use candle_core::{Result, Tensor};

use super::lanes::{exp, log_sum_exp, softmax, sum_pairs};
use super::slices::{each_row, read, row, write};
use crate::transformer::ops::Choice;

/// Top-k scans the logits in chunks of this size, and skips a chunk if none beats the current k-th best.
const RUN: usize = 64;

/// Runs `kernel` on each row of `logits`, in place.
fn in_place<R: Send>(
    logits: &Tensor,
    kernel: impl Fn(usize, &mut [f32]) -> R + Sync + Copy,
) -> Result<Vec<R>> {
    let (width, mut results) = (logits.dim(1)?, Vec::new());
    write(logits, |logits| results = each_row(logits, width, kernel))?;
    Ok(results)
}

pub fn log_softmax(logits: Tensor) -> Result<Tensor> {
    in_place(
        &logits,
        #[inline(always)]
        |_, logits| {
            let total = log_sum_exp(logits);
            for logit in logits {
                *logit -= total;
            }
        },
    )?;
    Ok(logits)
}

pub fn softmax_without(logits: Tensor, without: &[Option<u32>]) -> Result<(Tensor, Vec<f32>)> {
    let totals = in_place(
        &logits,
        #[inline(always)]
        |index, logits| {
            if let Some(token) = without[index] {
                logits[token as usize] = f32::NEG_INFINITY;
            }
            softmax(logits)
        },
    )?;
    Ok((logits, totals))
}

pub fn likeliest(logits: Tensor, count: usize) -> Result<Vec<Vec<Choice>>> {
    in_place(
        &logits,
        #[inline(always)]
        |_, logits| {
            let total = log_sum_exp(logits);
            let mut best: Vec<Choice> = Vec::with_capacity(count + 1);
            let mut floor = f32::NEG_INFINITY;
            for (first, run) in (0..).step_by(RUN).zip(logits.chunks(RUN)) {
                if !run.iter().fold(false, |any, &logit| any | (logit > floor)) {
                    continue;
                }
                for (token, &logit) in (first..).zip(run) {
                    if logit > floor {
                        best.insert(best.partition_point(|&(_, other)| other >= logit), (token, logit));
                        best.truncate(count);
                        floor = best.get(count - 1).map_or(floor, |&(_, last)| last);
                    }
                }
            }
            best.into_iter().map(|(token, logit)| (token, logit - total)).collect()
        },
    )
}

pub fn divergence(p: &Tensor, q: &Tensor) -> Result<Vec<f32>> {
    let (rows, width) = p.dims2()?;
    let mut divergences = vec![0.0; rows];
    read(p, |p| {
        read(q, |q| {
            Ok(each_row(
                &mut divergences,
                1,
                #[inline(always)]
                |index, out| {
                    out[0] = sum_pairs(
                        row(p, index, width),
                        row(q, index, width),
                        #[inline(always)]
                        |p, q| exp(p) * (p - q),
                    );
                },
            ))
        })
    })?;
    Ok(divergences)
}
