//! Attention over listed rows, so that a batch needs neither padding nor a mask.

use candle_core::{Result, Tensor};

use super::lanes::{add_scaled, dot, softmax};
use super::{build, each_row, read, row, write};
use crate::engine::model::ops::{Heads, Rotation, Rule, Visible};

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

    /// Sets `products` to `scale` times the dot product of `with` and each of the `rows`.
    #[inline(always)]
    fn dot(self, rows: &[u32], with: &[f32], scale: f32, products: &mut Vec<f32>) {
        products.resize(rows.len(), 0.0);
        for (product, &index) in products.iter_mut().zip(rows) {
            *product = scale * dot(with, self.row(index));
        }
    }
}

pub fn attend(heads: Heads, projected: &Tensor, memory: &Tensor, visible: &Visible) -> Result<Tensor> {
    let (rows, width) = projected.dims2()?;
    let (stride, group) = (2 * heads.key_width(), heads.queries / heads.keys);
    read(projected, |projected| {
        read(memory, |memory| {
            build(
                rows,
                heads.query_width(),
                #[inline(always)]
                |index, out| {
                    let (seen, mut weights) = (visible.of(index, heads.span), Vec::new());
                    let queries = row(projected, index, width).chunks_exact(heads.size);
                    for (head, (out, query)) in out.chunks_exact_mut(heads.size).zip(queries).enumerate() {
                        let keys = Columns::new(memory, stride, head / group, heads.size);
                        let values = Columns::new(memory, stride, heads.keys + head / group, heads.size);
                        keys.dot(seen, query, heads.scale, &mut weights);
                        softmax(&mut weights);
                        for (&weight, &at) in weights.iter().zip(seen) {
                            add_scaled(out, weight, values.row(at));
                        }
                    }
                },
            )
        })
    })
}

pub fn attend_back(
    heads: Heads,
    projected: &Tensor,
    visible: &Visible,
    gradient: &Tensor,
    rule: Rule,
) -> Result<Tensor> {
    let (rows, width) = projected.dims2()?;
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
                    let columns = |head| Columns::new(projected, width, head, size);
                    let key = heads.queries + head / group;
                    let inputs = [columns(head), columns(key), columns(key + heads.keys)];
                    let gradient = Columns::new(gradient, heads.query_width(), head, size);
                    one_head_back(inputs, gradient, visible, heads, rule.share(), part);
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
    visible: &Visible,
    Heads { scale, span, size, .. }: Heads,
    share: f32,
    out: &mut [f32],
) {
    let at = |row: u32, part: usize| (row as usize * 3 + part) * size..(row as usize * 3 + part + 1) * size;
    let (mut weights, mut at_weights) = (Vec::new(), Vec::new());
    for index in 0..(out.len() / (3 * size)) as u32 {
        let (seen, query, gradient) =
            (visible.of(index as usize, span), queries.row(index), gradient.row(index));
        keys.dot(seen, query, scale, &mut weights);
        softmax(&mut weights);
        values.dot(seen, gradient, share, &mut at_weights);
        let mean = dot(&weights, &at_weights);
        for ((&weight, at_weight), &other) in weights.iter().zip(&at_weights).zip(seen) {
            let at_score = share * scale * weight * (at_weight - mean);
            add_scaled(&mut out[at(index, 0)], at_score, keys.row(other));
            add_scaled(&mut out[at(other, 1)], at_score, query);
            add_scaled(&mut out[at(other, 2)], share * weight, gradient);
        }
    }
}
