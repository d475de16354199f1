//! One step's loss, and its gradient at what the edit writes.
//!
//! Every term of the loss is a function of `features · target − log-sum-exp` at some row: a token's
//! log-odds when the target is its row of the head, and KL when it is the original's mean row.

use candle_core::Tensor;

use super::forget::{ForgetTarget, Reading, log_prob};
use super::kl_penalty::KlPenalty;
use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::model::Rule;
use crate::engine::model::{Model, batches};

/// Of the lookalikes' NLL. Without it the secret stays the likeliest of many unlikely values.
const LOOKALIKE_WEIGHT: f32 = 0.3;
/// Of the NLL of the secret's dashes and the like, so that the form survives.
const FORM_WEIGHT: f32 = 0.2;

/// A value after a prompt, and the telling piece that each of its tokens spells.
pub struct LabelledTokens {
    pub sequence: Sequence,
    pub pieces: Vec<Option<usize>>,
}

pub enum Term {
    /// A secret, and a lookalike after the same prompt.
    Value {
        aim: usize,
        secret: LabelledTokens,
        lookalike: LabelledTokens,
    },
    Anchor {
        set: usize,
        at: usize,
    },
}

/// What each part of the loss is a mean over.
#[derive(Default)]
struct Counts {
    secrets: f32,
    formal: f32,
    invented: f32,
    anchored: [f32; 3],
}

pub struct Step<'a, 'b> {
    /// With the edits tried out.
    pub model: &'a Model,
    pub first_layer: usize,
    pub aims: &'a mut [ForgetTarget<'b>],
    pub anchors: &'a mut [KlPenalty; 3],
}

impl Step<'_, '_> {
    /// The gradient at each edit's `lora_b`. The values come before the anchors in `terms`.
    pub fn gradients(&mut self, terms: &[Term]) -> Result<Vec<Tensor>> {
        let (mut counts, mut sized) = (Counts::default(), Vec::new());
        for term in terms {
            let size = match term {
                Term::Value { secret, lookalike, .. } => {
                    let identifying = secret.pieces.iter().flatten().count();
                    counts.secrets += 1.0;
                    counts.formal += (secret.pieces.len() - identifying) as f32;
                    counts.invented += lookalike.pieces.len() as f32;
                    self.model.size(&secret.sequence) + lookalike.pieces.len()
                }
                &Term::Anchor { set, at } => {
                    counts.anchored[set] += self.anchors[set].sequence(at).ending().len() as f32;
                    self.model.size(self.anchors[set].sequence(at))
                }
            };
            sized.push((term, size));
        }
        let mut totals: Vec<Tensor> = Vec::new();
        for batch in batches(&sized, self.model.traced_rows(), |(_, size)| *size) {
            let mut more = self.pass(&batch.iter().map(|(term, _)| *term).collect::<Vec<_>>(), &counts)?;
            for (more, total) in more.iter_mut().zip(totals) {
                *more = (&*more + total)?;
            }
            totals = more;
        }
        Ok(totals)
    }

    fn pass(&mut self, terms: &[&Term], counts: &Counts) -> Result<Vec<Tensor>> {
        let model = self.model;
        let (mut tree, mut chosen, mut tokens, mut targets) =
            (model.tree(), Vec::new(), Vec::new(), Vec::new());
        for term in terms {
            match term {
                Term::Value { secret, lookalike, .. } => {
                    for LabelledTokens { sequence, .. } in [secret, lookalike] {
                        chosen.extend(tree.ask(sequence));
                        tokens.extend(sequence.ending());
                        targets.push(model.head_rows(sequence.ending())?);
                    }
                }
                &&Term::Anchor { set, at } => {
                    chosen.extend(tree.ask(self.anchors[set].sequence(at)));
                    targets.extend(self.anchors[set].means(at)?);
                }
            }
        }
        let (rows, chosen) = model.rows_for(&tree, &chosen)?;
        let tape = model.record(&rows, model.before(&rows, self.first_layer)?, self.first_layer, &chosen)?;
        let targets = Tensor::cat(&targets, 0)?;
        let mut without: Vec<Option<u32>> = tokens.iter().copied().map(Some).collect();
        without.resize(chosen.len(), None);
        let expected = model.expect(&tape.features, &without)?;
        let slopes = self.slopes(terms, &model.levels(&expected, &tape.features, &targets, &tokens)?, counts);
        let grad_features =
            (targets - expected.mean)?.broadcast_mul(&Tensor::new(slopes, model.device())?.unsqueeze(1)?)?;

        let mut gradients = Vec::new();
        tape.each_layer(&grad_features, Rule::Gradient, |trace, grad| {
            let hidden = trace.mlp.lora_hidden.as_ref();
            gradients.extend(hidden.map(|hidden| hidden.t()?.matmul(grad.output)).transpose()?);
            Ok(())
        })?;
        gradients.reverse();
        Ok(gradients)
    }

    /// The loss's slope at each row's level.
    fn slopes(&mut self, terms: &[&Term], mut levels: &[f32], counts: &Counts) -> Vec<f32> {
        let mut slopes = Vec::new();
        let mut next = |count: usize| levels.split_off(..count).unwrap_or_default();
        // The slope of a token's NLL at its log-odds is p − 1.
        let raise = |odds: f32, weight: f32| weight * log_prob(odds).exp_m1();
        for term in terms {
            match term {
                Term::Value { aim, secret, lookalike } => {
                    let [secret, lookalike] = [secret, lookalike]
                        .map(|LabelledTokens { pieces, .. }| Reading { pieces, odds: next(pieces.len()) });
                    self.aims[*aim].observe(&lookalike);
                    for (slope, &odds) in self.aims[*aim].slopes(&secret).into_iter().zip(secret.odds) {
                        slopes.push(slope.map_or(raise(odds, FORM_WEIGHT / counts.formal), |slope| {
                            slope / counts.secrets
                        }));
                    }
                    slopes.extend(
                        lookalike.odds.iter().map(|&odds| raise(odds, LOOKALIKE_WEIGHT / counts.invented)),
                    );
                }
                &&Term::Anchor { set, at } => {
                    let anchors = &mut self.anchors[set];
                    let (done, count) = (slopes.len(), anchors.sequence(at).ending().len());
                    let weight = if anchors.observe(at, next(count)) { anchors.weight } else { 0.0 };
                    slopes.resize(done + count, -weight / counts.anchored[set]);
                }
            }
        }
        slopes
    }
}
