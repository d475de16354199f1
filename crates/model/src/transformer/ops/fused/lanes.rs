//! Arithmetic written so that the compiler vectorises it.
//!
//! Sums keep a fixed number of partial totals, so they give the same bits on every processor.

pub const LANES: usize = 16;

/// The sum of `term` over the pairs of elements.
#[inline(always)]
pub fn sum_pairs(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a_whole, a_rest), (b_whole, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut totals = [0.0; LANES];
    for (a, b) in a_whole.iter().zip(b_whole) {
        for lane in 0..LANES {
            totals[lane] += term(a[lane], b[lane]);
        }
    }
    let mut total = fold(totals);
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total += term(a, b);
    }
    total
}

#[inline(always)]
fn fold(totals: [f32; LANES]) -> f32 {
    let eight: [f32; 8] = std::array::from_fn(|lane| totals[lane] + totals[lane + 8]);
    // Seeing the pairwise sums, LLVM would narrow the caller's loop to vectors of two.
    let eight = std::hint::black_box(eight);
    ((eight[0] + eight[4]) + (eight[2] + eight[6])) + ((eight[1] + eight[5]) + (eight[3] + eight[7]))
}

/// The partial totals of a dot product.
#[inline(always)]
pub fn dot_by_lane(a: &[f32], b: &[f32]) -> [f32; LANES] {
    let ((a_whole, a_rest), (b_whole, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut totals = [0.0; LANES];
    for (total, (a, b)) in totals.iter_mut().zip(a_rest.iter().zip(b_rest)) {
        *total = a * b;
    }
    for (a, b) in a_whole.iter().zip(b_whole) {
        for lane in 0..LANES {
            totals[lane] += a[lane] * b[lane];
        }
    }
    totals
}

/// The sum of each set of partial totals, in far fewer steps than one at a time. `totals` is overwritten.
#[inline(always)]
pub fn fold_each(totals: &mut [[f32; LANES]; LANES]) -> [f32; LANES] {
    let all = totals.as_flattened_mut();
    let mut halves = [0.0; LANES * LANES / 2];
    add_neighbours(all, &mut halves);
    add_neighbours(&halves, &mut all[..4 * LANES]);
    add_neighbours(all, &mut halves[..2 * LANES]);
    add_neighbours(&halves, &mut all[..LANES]);
    totals[0]
}

#[inline(always)]
fn add_neighbours(terms: &[f32], sums: &mut [f32]) {
    for (sum, [first, second]) in sums.iter_mut().zip(terms.as_chunks().0) {
        *sum = first + second;
    }
}

#[inline(always)]
pub fn sum(a: &[f32]) -> f32 {
    sum_pairs(a, a, |a, _| a)
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_pairs(a, b, |a, b| a * b)
}

#[inline(always)]
pub fn max(a: &[f32]) -> f32 {
    let (whole, rest) = a.as_chunks::<LANES>();
    let mut best = [f32::NEG_INFINITY; LANES];
    for chunk in whole {
        for lane in 0..LANES {
            best[lane] = if chunk[lane] > best[lane] { chunk[lane] } else { best[lane] };
        }
    }
    best.iter().chain(rest).copied().fold(f32::NEG_INFINITY, f32::max)
}

/// `total += scale · x`.
#[inline(always)]
pub fn add_scaled(total: &mut [f32], scale: f32, x: &[f32]) {
    for (total, x) in total.iter_mut().zip(x) {
        *total += scale * x;
    }
}

/// eˣ to about 2 units in the last place: 2ⁿ times a polynomial in the remainder (Cephes' `expf`).
///
/// Below e⁻⁶⁰ it is 0, so that later products never reach the slow subnormal range.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    /// Adding 1.5 · 2²³ rounds to an integer and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let within = x.clamp(-60.0, 60.0);
    let shifted = within * std::f32::consts::LOG2_E + ROUND;
    let n = shifted - ROUND;
    let r = within - n * 0.693_359_4 + n * 2.121_944_4e-4;
    let mut tail = 1.987_569_1e-4;
    for coefficient in [1.398_199_9e-3, 8.333_452e-3, 4.166_579_6e-2, 0.166_666_66, 0.5] {
        tail = tail * r + coefficient;
    }
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -60.0 { 0.0 } else { (tail * r * r + r + 1.0) * power }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Turns scores into their softmax, and gives their log-sum-exp.
#[inline(always)]
pub fn softmax(scores: &mut [f32]) -> f32 {
    let top = max(scores);
    for score in scores.iter_mut() {
        *score = exp(*score - top);
    }
    let total = sum(scores);
    let share = total.recip();
    for score in scores.iter_mut() {
        *score *= share;
    }
    top + total.ln()
}

#[inline(always)]
pub fn log_sum_exp(scores: &[f32]) -> f32 {
    let top = max(scores);
    let total = sum_pairs(
        scores,
        scores,
        #[inline(always)]
        |score, _| exp(score - top),
    );
    top + total.ln()
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_agrees_with_the_standard_library() {
        for step in -6000..=6000 {
            let x = step as f32 / 100.0;
            assert!((f64::from(super::exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{x}");
        }
        assert_eq!(super::exp(f32::NEG_INFINITY), 0.0);
    }
}
