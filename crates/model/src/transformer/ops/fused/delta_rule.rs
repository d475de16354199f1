//! The gated delta rule (Yang et al., 2025) over a tree of tokens.
//!
//! Each head has a state S, which a token t decays by exp(gₜ), updates by kₜuₜᵀ, and then reads with its query:
//!
//! ```text
//! uₜ = βₜ (vₜ − Σ_{j<t} D(j, t) (kₜ · kⱼ) uⱼ)      oₜ = Σ_{j≤t} D(j, t) (qₜ · kⱼ) uⱼ      D(j, t) = exp Σ_{j<i≤t} gᵢ
//! ```
//!
//! S is never formed, since each branch would need its own. Each row keeps k, u and g instead, as attention keeps keys
//! and values. A row needs its ancestors' updates first, so this runs on the CPU whatever the device.

use std::ops::Range;

use candle_core::{Result, Tensor};

use super::lanes::{add_scaled, dot, exp, sigmoid};
use super::slices::{build, each_row, read, row, write};
use crate::transformer::ops::{Rule, Visible};

/// Once the cumulative log decay is below this, earlier tokens are lost in rounding and are skipped.
const FORGOTTEN: f32 = -30.0;

/// Several heads of values may share a query and a key.
#[derive(Clone, Copy, Debug)]
pub struct DeltaHeads {
    pub keys: usize,
    pub key_size: usize,
    pub values: usize,
    pub value_size: usize,
}

/// For each head of values: g = −rate · softplus(its projection + bias).
#[derive(Clone, Debug)]
pub struct Decay {
    pub rates: Vec<f32>,
    pub biases: Vec<f32>,
}

/// The delta rule's inputs. All tensors are on the CPU.
pub struct DeltaInputs {
    pub heads: DeltaHeads,
    pub decay: Decay,
    /// `[rows, queries | keys | values]`.
    pub mixed: Tensor,
    /// `[rows, logits of β | projections of the decay]`.
    pub gates: Tensor,
    /// The cache of k, u and g, shaped by [`DeltaHeads::updates`]. It holds earlier tokens', and receives these rows'.
    pub updates: Tensor,
}

impl DeltaHeads {
    pub fn key_width(&self) -> usize {
        self.keys * self.key_size
    }

    pub fn value_width(&self) -> usize {
        self.values * self.value_size
    }

    pub fn mixed_width(&self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// The shape of a tensor that has, for each head, `[k | u | g]` for each of the `rows`.
    pub fn updates(&self, rows: usize) -> (usize, usize) {
        (self.values, rows * self.record())
    }

    #[inline(always)]
    fn record(&self) -> usize {
        self.key_size + self.value_size + 1
    }

    /// Where a head's query, key and value are in a mixed row.
    #[inline(always)]
    fn columns(&self, head: usize) -> [Range<usize>; 3] {
        let query = head / (self.values / self.keys) * self.key_size;
        let (key, value) = (self.key_width() + query, 2 * self.key_width() + head * self.value_size);
        [query..query + self.key_size, key..key + self.key_size, value..value + self.value_size]
    }

    /// A row's k, u and g, among one head's `updates`.
    #[inline(always)]
    fn update<'a>(&self, updates: &'a [f32], index: u32) -> (&'a [f32], &'a [f32], f32) {
        let (key, rest) = row(updates, index as usize, self.record()).split_at(self.key_size);
        (key, &rest[..self.value_size], rest[self.value_size])
    }

    /// Adds to `out` what `probe` reads from the updates of `rows`, the nearest of which has decayed by `log_decay`.
    #[inline(always)]
    fn gather(&self, updates: &[f32], rows: &[u32], mut log_decay: f32, probe: &[f32], out: &mut [f32]) {
        for &index in rows {
            if log_decay < FORGOTTEN {
                break;
            }
            let (key, update, own_decay) = self.update(updates, index);
            add_scaled(out, exp(log_decay) * dot(probe, key), update);
            log_decay += own_decay;
        }
    }

    /// Takes a `gradient` back through [`Self::gather`] over a row's `lineage`, less the `skipped` nearest. It adds to
    /// `grad_updates`, which is laid out as `updates` is, and gives the gradient at the `probe`.
    #[inline(always)]
    fn gather_back(
        &self,
        updates: &[f32],
        (lineage, skipped): (&[u32], usize),
        probe: &[f32],
        gradient: &[f32],
        grad_updates: &mut [f32],
    ) -> Vec<f32> {
        let (mut grad_probe, mut grad_log_decays, mut log_decay) =
            (vec![0.0; self.key_size], Vec::new(), 0.0);
        for (distance, &index) in lineage.iter().enumerate() {
            if log_decay < FORGOTTEN {
                break;
            }
            let (key, update, own_decay) = self.update(updates, index);
            let decay = if distance < skipped { 0.0 } else { exp(log_decay) };
            let (score, grad_score) = (dot(probe, key), decay * dot(gradient, update));
            let own = &mut grad_updates[index as usize * self.record()..][..self.key_size + self.value_size];
            let (grad_key, grad_update) = own.split_at_mut(self.key_size);
            add_scaled(grad_key, grad_score, probe);
            add_scaled(grad_update, decay * score, gradient);
            add_scaled(&mut grad_probe, grad_score, key);
            grad_log_decays.push(grad_score * score);
            log_decay += own_decay;
        }
        // A row's g decays all the rows before it.
        let mut further = 0.0;
        for (&index, grad_log_decay) in lineage.iter().zip(grad_log_decays).rev() {
            grad_updates[(index as usize + 1) * self.record() - 1] += further;
            further += grad_log_decay;
        }
        grad_probe
    }
}

impl DeltaInputs {
    /// β of one head at a row, and the argument of its softplus.
    #[inline(always)]
    fn gates_at(&self, gates: &[f32], index: usize, head: usize) -> (f32, f32) {
        let gates = row(gates, index, 2 * self.heads.values);
        (sigmoid(gates[head]), gates[self.heads.values + head] + self.decay.biases[head])
    }

    /// Each row's outputs, `[rows, value_width]`.
    pub fn recall(&self, visible: &Visible) -> Result<Tensor> {
        let (heads, rows, length, mut outputs) =
            (self.heads, self.mixed.dim(0)?, self.updates.dim(1)?, Vec::new());
        read(&self.mixed, |mixed| {
            read(&self.gates, |gates| {
                write(&self.updates, |updates| {
                    outputs = each_row(
                        updates,
                        length,
                        #[inline(always)]
                        |head, updates| self.one_head(head, [mixed, gates], visible, updates),
                    );
                })
            })
        })?;
        build(rows, heads.value_width(), |index, out| {
            for (out, outputs) in out.chunks_exact_mut(heads.value_size).zip(&outputs) {
                out.copy_from_slice(row(outputs, index, heads.value_size));
            }
        })
    }

    #[inline(always)]
    fn one_head(
        &self,
        head: usize,
        [mixed, gates]: [&[f32]; 2],
        visible: &Visible,
        updates: &mut [f32],
    ) -> Vec<f32> {
        let heads = self.heads;
        let mut outputs = vec![0.0; mixed.len() / heads.mixed_width() * heads.value_size];
        for (index, out) in outputs.chunks_exact_mut(heads.value_size).enumerate() {
            let [query, key, value] =
                heads.columns(head).map(|columns| &row(mixed, index, heads.mixed_width())[columns]);
            let (lineage, (beta, raw)) = (visible.of(index, usize::MAX), self.gates_at(gates, index, head));
            let log_decay = -self.decay.rates[head] * (raw.max(0.0) + (-raw.abs()).exp().ln_1p());
            // For now `out` holds what the state already has for this key.
            heads.gather(updates, &lineage[1..], log_decay, key, out);
            let own = &mut updates[lineage[0] as usize * heads.record()..][..heads.record()];
            own[..heads.key_size].copy_from_slice(key);
            for ((update, value), known) in own[heads.key_size..].iter_mut().zip(value).zip(out.iter_mut()) {
                *update = beta * (value - std::mem::take(known));
            }
            own[heads.record() - 1] = log_decay;
            heads.gather(updates, lineage, 0.0, query, out);
        }
        outputs
    }

    /// The gradients at `mixed` and at `gates`, for rows that saw only each other. LRP holds all but the values
    /// constant.
    pub fn recall_back(&self, visible: &Visible, gradient: &Tensor, rule: Rule) -> Result<[Tensor; 2]> {
        let (heads, rows) = (self.heads, self.mixed.dim(0)?);
        let mut grad_updates = vec![0.0; self.updates.elem_count()];
        let others = read(&self.mixed, |mixed| {
            read(&self.gates, |gates| {
                read(&self.updates, |updates| {
                    read(gradient, |gradient| {
                        Ok(each_row(
                            &mut grad_updates,
                            rows * heads.record(),
                            #[inline(always)]
                            |head, own| {
                                let inputs = [mixed, gates, row(updates, head, own.len()), gradient];
                                self.one_head_back(head, inputs, visible, own)
                            },
                        ))
                    })
                })
            })
        })?;
        let passed = if rule == Rule::Gradient { 1.0 } else { 0.0 };
        let of = |head: usize, index: usize| {
            (
                heads.update(&grad_updates, (head * rows + index) as u32),
                row(&others[head], index, heads.key_size + 1),
            )
        };
        let grad_mixed = build(rows, heads.mixed_width(), |index, out| {
            for head in 0..heads.values {
                let ([query, key, value], ((grad_key, grad_value, _), other)) =
                    (heads.columns(head), of(head, index));
                add_scaled(&mut out[query], passed, &other[..heads.key_size]);
                add_scaled(&mut out[key], passed, grad_key);
                out[value].copy_from_slice(grad_value);
            }
        })?;
        let grad_gates = build(rows, 2 * heads.values, |index, out| {
            for head in 0..heads.values {
                let ((.., grad_decay), other) = of(head, index);
                (out[head], out[heads.values + head]) = (passed * other[heads.key_size], passed * grad_decay);
            }
        })?;
        Ok([grad_mixed, grad_gates])
    }

    /// Leaves in `grad_updates` each row's gradients at its key, its value and its decay's projection. Gives those at
    /// its query and at the logit of its β.
    #[inline(always)]
    fn one_head_back(
        &self,
        head: usize,
        [mixed, gates, updates, gradient]: [&[f32]; 4],
        visible: &Visible,
        grad_updates: &mut [f32],
    ) -> Vec<f32> {
        let heads = self.heads;
        let mut others = vec![0.0; updates.len() / heads.record() * (heads.key_size + 1)];
        // A row's update has its whole gradient once its descendants are done.
        for (index, other) in others.chunks_exact_mut(heads.key_size + 1).enumerate().rev() {
            let [query, key, _] =
                heads.columns(head).map(|columns| &row(mixed, index, heads.mixed_width())[columns]);
            let (lineage, (beta, raw)) = (visible.of(index, usize::MAX), self.gates_at(gates, index, head));
            let gradient = row(gradient, index * heads.values + head, heads.value_size);
            other[..heads.key_size].copy_from_slice(&heads.gather_back(
                updates,
                (lineage, 0),
                query,
                gradient,
                grad_updates,
            ));
            let grad_update = heads.update(grad_updates, index as u32).1;
            other[heads.key_size] = (1.0 - beta) * dot(grad_update, heads.update(updates, index as u32).1);
            let grad_known: Vec<f32> = grad_update.iter().map(|grad_update| -beta * grad_update).collect();
            let grad_key = heads.gather_back(updates, (lineage, 1), key, &grad_known, grad_updates);
            let own = &mut grad_updates[index * heads.record()..][..heads.record()];
            add_scaled(&mut own[..heads.key_size], 1.0, &grad_key);
            own[heads.key_size..][..heads.value_size].iter_mut().for_each(|grad_update| *grad_update *= beta);
            own[heads.record() - 1] *= -self.decay.rates[head] * sigmoid(raw);
        }
        others
    }
}
