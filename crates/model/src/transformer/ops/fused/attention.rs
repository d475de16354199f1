//! Attention over listed rows, so that a batch needs neither padding nor a mask.

use candle_core::{Result, Tensor};

use super::lanes::{LANES, add_scaled, dot, dot_by_lane, fold_each, softmax};
use super::slices::{build, each_row, read, row, write};
use crate::transformer::ops::{Heads, Rotation, Rule, Visible};

pub fn rotate(heads: Heads, projected: Tensor, rotation: &Rotation, direction: f32) -> Result<Tensor> {
    let half = rotation.cos.dim(1)?;
    read(&rotation.cos, |cos| {
        read(&rotation.sin, |sin| {
            write(&projected, |projected| {
                each_row(
                    projected,
                    heads.projected_width(),
                    #[inline(always)]
                    |index, projected| {
                        let (cos, sin) = (row(cos, index, half), row(sin, index, half));
                        for head in projected.chunks_exact_mut(heads.size).take(heads.queries + heads.keys) {
                            let (low, high) = head.split_at_mut(half);
                            for (((a, b), cos), sin) in low.iter_mut().zip(high).zip(cos).zip(sin) {
                                let sin = direction * sin;
                                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                            }
                        }
                    },
                );
            })
        })
    })?;
    Ok(projected)
}

/// One head's columns in every row of a matrix.
#[derive(Clone, Copy)]
struct Columns<'a> {
    elements: &'a [f32],
    stride: usize,
    size: usize,
}

impl<'a> Columns<'a> {
    #[inline(always)]
    fn new(elements: &'a [f32], stride: usize, head: usize, size: usize) -> Self {
        Self { elements: &elements[head * size..], stride, size }
    }

    #[inline(always)]
    fn row(self, index: u32) -> &'a [f32] {
        &self.elements[index as usize * self.stride..][..self.size]
    }

    /// Sets `products` to `scale` times the dot product of `with` and each of the `rows`, and pads them to whole
    /// vectors.
    #[inline(always)]
    fn dot(self, rows: &[u32], with: &[f32], [scale, padding]: [f32; 2], products: &mut Vec<f32>) {
        products.resize(rows.len().next_multiple_of(LANES), 0.0);
        let (with, mut totals) = (&with[..self.size], [[0.0; LANES]; LANES]);
        for (products, rows) in products.as_chunks_mut::<LANES>().0.iter_mut().zip(rows.chunks(LANES)) {
            for (totals, &index) in totals.iter_mut().zip(rows) {
                *totals = dot_by_lane(with, self.row(index));
            }
            let sums = fold_each(&mut totals);
            for lane in 0..LANES {
                products[lane] = if lane < rows.len() { scale * sums[lane] } else { padding };
            }
        }
    }

    /// Sets `weights` to a query's attention probabilities over the keys in `rows`.
    #[inline(always)]
    fn weigh(self, rows: &[u32], query: &[f32], (scale, sink): (f32, Option<f32>), weights: &mut Vec<f32>) {
        self.dot(rows, query, [scale, f32::NEG_INFINITY], weights);
        let length = weights.len();
        if let Some(sink) = sink {
            weights.push(sink);
            weights.resize(length + LANES, f32::NEG_INFINITY);
        }
        softmax(weights);
        weights.truncate(length);
    }

    /// Adds each of the `rows` to `out`, times its weight.
    #[inline(always)]
    fn mix(self, rows: &[u32], weights: &[f32], out: &mut [f32]) {
        // Four vectors of totals stay in registers while the rows go by.
        const HELD: usize = 4 * LANES;
        let (whole, rest) = out[..self.size].as_chunks_mut::<HELD>();
        for (part, out) in whole.iter_mut().enumerate() {
            let mut totals = *out;
            for (&weight, &index) in weights.iter().zip(rows) {
                add_scaled(&mut totals, weight, &self.row(index).as_chunks::<HELD>().0[part]);
            }
            *out = totals;
        }
        if !rest.is_empty() {
            for (&weight, &index) in weights.iter().zip(rows) {
                add_scaled(rest, weight, &self.row(index)[HELD * whole.len()..]);
            }
        }
    }
}

/// Specialises `work` for the commonest head sizes, so that its short loops are unrolled.
#[inline(always)]
fn with_known_size(heads: Heads, mut work: impl FnMut(Heads)) {
    match heads.size {
        64 => work(Heads { size: 64, ..heads }),
        128 => work(Heads { size: 128, ..heads }),
        _ => work(heads),
    }
}

pub fn attend(
    heads: Heads,
    projected: &Tensor,
    memory: &Tensor,
    visible: &Visible,
    sinks: Option<&Tensor>,
) -> Result<Tensor> {
    let ((rows, width), sinks) = (projected.dims2()?, sinks.map_or(Ok(Vec::new()), Tensor::to_vec1::<f32>)?);
    read(projected, |projected| {
        read(memory, |memory| {
            build(
                rows,
                heads.query_width(),
                #[inline(always)]
                |index, out| {
                    with_known_size(
                        heads,
                        #[inline(always)]
                        |heads| {
                            one_row(
                                heads,
                                row(projected, index, width),
                                memory,
                                (visible.of(index, heads.span), &sinks),
                                out,
                            )
                        },
                    );
                },
            )
        })
    })
}

#[inline(always)]
fn one_row(heads: Heads, queries: &[f32], memory: &[f32], (seen, sinks): (&[u32], &[f32]), out: &mut [f32]) {
    let (stride, group, mut weights) = (2 * heads.key_width(), heads.queries / heads.keys, Vec::new());
    for (head, (out, query)) in
        out.chunks_exact_mut(heads.size).zip(queries.chunks_exact(heads.size)).enumerate()
    {
        Columns::new(memory, stride, head / group, heads.size).weigh(
            seen,
            query,
            (heads.scale, sinks.get(head).copied()),
            &mut weights,
        );
        Columns::new(memory, stride, heads.keys + head / group, heads.size).mix(seen, &weights, out);
    }
}

pub fn attend_back(
    heads: Heads,
    projected: &Tensor,
    (visible, sinks): (&Visible, Option<&Tensor>),
    gradient: &Tensor,
    rule: Rule,
) -> Result<Tensor> {
    let ((rows, width), sinks) = (projected.dims2()?, sinks.map_or(Ok(Vec::new()), Tensor::to_vec1::<f32>)?);
    let (size, group) = (heads.size, heads.queries / heads.keys);
    // Many queries add to one key's gradient, so each query head fills a buffer of its own:
    // `[query | key | value]` for every row.
    let mut parts = vec![0.0; heads.queries * rows * 3 * size];
    read(projected, |projected| {
        read(gradient, |gradient| {
            Ok(each_row(
                &mut parts,
                rows * 3 * size,
                #[inline(always)]
                |head, part| {
                    with_known_size(
                        heads,
                        #[inline(always)]
                        |heads| {
                            let columns = |head| Columns::new(projected, width, head, heads.size);
                            let key = heads.queries + head / group;
                            let inputs = [columns(head), columns(key), columns(key + heads.keys)];
                            let gradient = Columns::new(gradient, heads.query_width(), head, heads.size);
                            one_head_back(
                                inputs,
                                gradient,
                                (visible, sinks.get(head).copied()),
                                heads,
                                rule.share(),
                                part,
                            );
                        },
                    );
                },
            ))
        })
    })?;
    build(
        rows,
        width,
        #[inline(always)]
        |index, out| {
            for head in 0..heads.queries {
                let key = heads.queries + head / group;
                let part = row(&parts, head * rows + index, 3 * size).chunks_exact(size);
                for (column, part) in [head, key, key + heads.keys].into_iter().zip(part) {
                    add_scaled(&mut out[column * size..][..size], 1.0, part);
                }
            }
        },
    )
}

#[inline(always)]
fn one_head_back(
    [queries, keys, values]: [Columns; 3],
    gradient: Columns,
    (visible, sink): (&Visible, Option<f32>),
    Heads { scale, span, size, .. }: Heads,
    share: f32,
    out: &mut [f32],
) {
    let (mut weights, mut at_scores) = (Vec::new(), Vec::new());
    for index in 0..out.len() / (3 * size) {
        let (seen, query, gradient) =
            (visible.of(index, span), queries.row(index as u32), gradient.row(index as u32));
        keys.weigh(seen, query, (scale, sink), &mut weights);
        values.dot(seen, gradient, [share, 0.0], &mut at_scores);
        let mean = dot(&weights, &at_scores);
        for (at_score, weight) in at_scores.iter_mut().zip(&weights) {
            *at_score = share * scale * weight * (*at_score - mean);
        }
        keys.mix(seen, &at_scores, &mut out[index * 3 * size..]);
        for ((&weight, &at_score), &other) in weights.iter().zip(&at_scores).zip(seen) {
            let (at_key, at_value) = out[(other as usize * 3 + 1) * size..][..2 * size].split_at_mut(size);
            add_scaled(at_key, at_score, query);
            add_scaled(at_value, share * weight, gradient);
        }
    }
}
