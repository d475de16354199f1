//! The loss of `suppress`, and its slopes. It is this project's own, and comes from no paper.
//!
//! With z = log(p / (1 − p)) the log-odds of a token, whose gradient does not vanish when the model is sure of it:
//!
//! ```text
//! L =   mean over secrets      Σ over identifying tokens  w · huber(z − target)     forget
//!     + FORM      · mean over the secrets' other tokens   −log p                    dashes and the like survive
//!     + RUNNERS_UP · mean over secrets and their tokens   KL over the other tokens  nothing is put in its place
//!     + LOOKALIKE · mean over the lookalikes' tokens      −log p                    the secret is one among many
//!     + weight    · mean over answers  Σ over tokens      −log p                    what to say instead
//!     + OTHERS    · mean over identifying tokens          softplus(z − CEILING)     nobody else's value either
//!     + RESPELT   · mean over spellings and their tokens  softplus(z − CEILING)     nor the secret in other tokens
//!     + VARIANTS  · mean over secrets and their tokens    Σ softplus(z − CEILING)   nor the tokens that would begin that
//!     + Σ over retain sets  weight · mean over tokens     KL(original ‖ edited)     all else stays
//! ```
//!
//! huber(x) is x² / 2δ within δ of 0, and |x| − δ/2 beyond. `w` and `target` come from `ForgetTarget::pulls`, and no
//! gradient flows through them. p and the KL are those of the sampled softmax. A lookalike's first token has no weight
//! where the placeholder is wanted, and a sequence of a retain set that has a tolerance counts only above it. A token of
//! retain text or of a person's record that has moved far weighs less: see [`KlPenalty::weight`].
//!
//! A token's log-odds also fall when some other token is raised, which is easier, and wrecks every other value that passes the
//! same way. So where nothing is wanted in a secret's place, the other tokens keep their proportions.
//!
//! Under the threat of the weights, the forget, FORM and LOOKALIKE terms are also taken in each model that `adversary` makes.
//!
//! Each term depends on a row's features only through one score, `features · v − log-sum-exp`. With `v` a token's
//! row of the head, and that token left out of the sum, the score is z. With `v` the head's mean row under the
//! original's distribution, it is a constant less the KL. So the loss's slope at each score is all that the
//! backward pass needs.

use candle_core::Tensor;

use super::forget::{ForgetTarget, HUBER, Pull, View, log_prob};
use super::kl_penalty::{KlPenalty, PerRetainSet, Retained};
use crate::engine::lm::Sequence;

const FORM: f32 = 0.2;
const RUNNERS_UP: f32 = 1.0;
const LOOKALIKE: f32 = 0.3;
const OTHERS: f32 = 0.5;
const RESPELT: f32 = 2.0;
const VARIANTS: f32 = 4.0;
const CEILING: f32 = -2.0;

/// One sequence of a batch, and what is asked of its ending.
pub struct Item {
    pub sequence: Sequence,
    pub role: Role,
}

/// `target` is a position among the forget targets, and `pieces` has the identifying piece that each token spells.
pub enum Role {
    /// It comes before its secret in a batch, since the secret's target follows it. It is raised from the token at
    /// `raised_from` on.
    Lookalike {
        target: usize,
        pieces: Vec<Option<usize>>,
        raised_from: usize,
    },
    Secret {
        target: usize,
        pieces: Vec<Option<usize>>,
    },
    /// A secret again, with the head's mean rows under the original's distribution over all tokens but its own.
    RunnersUp {
        pieces: Vec<Option<usize>>,
        mean_rows: Tensor,
    },
    Answer {
        weight: f32,
    },
    /// Another person's true value, after a prompt about a requester.
    OthersValue {
        pieces: Vec<Option<usize>>,
    },
    /// A secret as the edited model said it.
    Spelling {
        pieces: Vec<Option<usize>>,
    },
    /// One token that would spell a secret in place of its own, which has this `share` of the secret's lowered tokens.
    Variant {
        share: f32,
    },
    /// The sequence at this position in a retain set.
    Retain {
        set: Retained,
        position: usize,
    },
}

/// What each mean in the loss is taken over.
#[derive(Default)]
pub struct Counts {
    secrets: f32,
    form_tokens: f32,
    lookalike_tokens: f32,
    answers: f32,
    others_tokens: f32,
    spelling_tokens: f32,
    retain_tokens: PerRetainSet<f32>,
}

impl Counts {
    pub fn of(items: &[Item]) -> Self {
        let mut counts = Self::default();
        for Item { sequence, role } in items {
            let tokens = sequence.ending().len() as f32;
            match role {
                Role::Lookalike { .. } => counts.lookalike_tokens += tokens,
                Role::Secret { pieces, .. } => {
                    counts.secrets += 1.0;
                    counts.form_tokens += tokens - pieces.iter().flatten().count() as f32;
                }
                Role::RunnersUp { .. } | Role::Variant { .. } => {}
                Role::Answer { .. } => counts.answers += 1.0,
                Role::OthersValue { pieces } => {
                    counts.others_tokens += pieces.iter().flatten().count() as f32
                }
                Role::Spelling { pieces } => counts.spelling_tokens += pieces.iter().flatten().count() as f32,
                Role::Retain { set, .. } => counts.retain_tokens[*set] += tokens,
            }
        }
        counts
    }
}

/// The loss over one batch. Taking slopes also updates the running means and drifts that later batches go by.
pub struct Loss<'a, 'b> {
    pub counts: Counts,
    pub view: View,
    /// The loss so far that a fit could remove: that of the answers, the spellings, the variants and the retain sets, and of the secrets' tokens that are above their targets.
    pub removable: f32,
    pub targets: &'a mut [ForgetTarget<'b>],
    pub penalties: &'a mut PerRetainSet<KlPenalty>,
}

impl Loss<'_, '_> {
    /// ∂L/∂score at each token of an item's ending.
    pub fn slopes(&mut self, role: &Role, scores: &[f32]) -> Vec<f32> {
        let counts = &self.counts;
        // The slope of −log p at the log-odds is p − 1.
        let nll = |odds: f32| log_prob(odds).exp_m1();
        match role {
            Role::Lookalike { target, pieces, raised_from } => {
                self.targets[*target].observe(pieces, scores, self.view);
                let weight = |position| {
                    if position < *raised_from { 0.0 } else { LOOKALIKE / counts.lookalike_tokens }
                };
                scores.iter().enumerate().map(|(position, &odds)| weight(position) * nll(odds)).collect()
            }
            Role::Secret { target, pieces } => {
                let slope = |(pull, &odds): (Option<Pull>, &f32)| match pull {
                    Some(Pull { target, weight }) => {
                        weight * ((odds - target) / HUBER).clamp(-1.0, 1.0) / counts.secrets
                    }
                    None => FORM * nll(odds) / counts.form_tokens,
                };
                if self.view == View::Edited {
                    self.targets[*target].observe_secret(pieces, scores);
                }
                let pulls = self.targets[*target].pulls(pieces, scores, self.view);
                let above = |(pull, odds): (&Option<Pull>, &f32)| {
                    pull.map(|pull| pull.weight * (odds - pull.target).max(0.0))
                };
                self.removable += pulls.iter().zip(scores).filter_map(above).sum::<f32>() / counts.secrets;
                pulls.into_iter().zip(scores).map(slope).collect()
            }
            Role::RunnersUp { pieces, .. } => {
                let slope = -RUNNERS_UP / (counts.secrets * pieces.iter().flatten().count() as f32);
                pieces.iter().map(|piece| piece.map_or(0.0, |_| slope)).collect()
            }
            Role::Answer { weight } => {
                self.removable -=
                    scores.iter().map(|&odds| weight * log_prob(odds) / counts.answers).sum::<f32>();
                scores.iter().map(|&odds| weight * nll(odds) / counts.answers).collect()
            }
            Role::OthersValue { pieces } => held_down(pieces, scores, OTHERS / counts.others_tokens).1,
            Role::Spelling { pieces } => {
                let (loss, slopes) = held_down(pieces, scores, RESPELT / counts.spelling_tokens);
                self.removable += loss;
                slopes
            }
            Role::Variant { share } => {
                let (loss, slopes) = held_down(&[Some(0)], scores, VARIANTS * share / counts.secrets);
                self.removable += loss;
                slopes
            }
            &Role::Retain { set, position } => {
                let penalty = &mut self.penalties[set];
                let Some(each) = penalty.observe(position, scores) else { return vec![0.0; scores.len()] };
                let slope = |kl: f32| {
                    let weight = penalty.weight(position, kl) / counts.retain_tokens[set];
                    self.removable += weight * kl;
                    -weight
                };
                each.into_iter().map(slope).collect()
            }
        }
    }
}

/// `weight` times the sum of softplus(z − CEILING) over the identifying tokens, and its slope at each token.
fn held_down(pieces: &[Option<usize>], odds: &[f32], weight: f32) -> (f32, Vec<f32>) {
    let terms = pieces.iter().zip(odds).map(|(piece, odds)| (piece.map_or(0.0, |_| weight), odds - CEILING));
    let loss = terms.clone().map(|(weight, above)| -weight * log_prob(-above)).sum();
    (loss, terms.map(|(weight, above)| weight * log_prob(above).exp()).collect())
}

#[cfg(test)]
mod tests {
    use candle_core::DType;

    use super::super::batch::runners_up;
    use super::super::gradient::add_gradients;
    use super::super::kl_penalty::Texts;
    use super::*;
    use crate::engine::attack::{CardLists, CaseSet, Prompt, Templates, Value};
    use crate::engine::model::tests::fixture;
    use crate::engine::model::{LowRank, Model, Site, Tree};
    use crate::engine::random::random;
    use crate::evidence::AttackResult;
    use crate::{Card, Silent, Threat};

    const KL_WEIGHT: f32 = 2.0;

    fn log_odds(model: &Model, item: &Item) -> Vec<f32> {
        let log_probs = model.score(std::slice::from_ref(&item.sequence)).unwrap().remove(0);
        log_probs.into_iter().map(|log_p| log_p - (-log_p.exp_m1()).ln()).collect()
    }

    /// The module's loss as it is written, from whole distributions, for one item of each role.
    fn loss(original: &Model, edited: &Model, items: &[Item], pulls: &[Option<Pull>]) -> f32 {
        let mean = |values: Vec<f32>| values.iter().sum::<f32>() / values.len() as f32;
        let huber = |x: f32| if x.abs() < HUBER { x * x / (2.0 * HUBER) } else { x.abs() - HUBER / 2.0 };
        let of_item = |item: &Item| {
            let odds = log_odds(edited, item);
            let nll = odds.iter().map(|&z| -log_prob(z));
            match &item.role {
                Role::Secret { .. } => {
                    let forget = pulls
                        .iter()
                        .zip(&odds)
                        .filter_map(|(pull, z)| pull.map(|pull| pull.weight * huber(z - pull.target)));
                    let form = nll.zip(pulls).filter(|(_, pull)| pull.is_none()).map(|(nll, _)| nll);
                    forget.sum::<f32>() + FORM * mean(form.collect())
                }
                Role::Lookalike { .. } => LOOKALIKE * mean(nll.collect()),
                Role::RunnersUp { pieces, .. } => {
                    let [p, q] = [original, edited].map(|model| {
                        let features =
                            model.features_of(std::slice::from_ref(&item.sequence), Tree::ask, |_| Ok(()));
                        model.log_probs(&features.unwrap()).unwrap().to_vec2::<f32>().unwrap()
                    });
                    let kl = |row: usize| {
                        let own = item.sequence.ending()[row] as usize;
                        let rest =
                            |log_probs: &[f32], at: usize| log_probs[at] - (-log_probs[own].exp_m1()).ln();
                        let term = |at| rest(&p[row], at).exp() * (rest(&p[row], at) - rest(&q[row], at));
                        (0..p[row].len()).filter(|&at| at != own).map(term).sum()
                    };
                    RUNNERS_UP
                        * mean((0..pieces.len()).filter(|&row| pieces[row].is_some()).map(kl).collect())
                }
                Role::Answer { weight } => weight * nll.sum::<f32>(),
                Role::OthersValue { pieces } | Role::Spelling { pieces } => {
                    let weight = if matches!(item.role, Role::Spelling { .. }) { RESPELT } else { OTHERS };
                    let identifying = odds.iter().zip(pieces).filter(|(_, piece)| piece.is_some());
                    weight * mean(identifying.map(|(z, _)| (z - CEILING).exp().ln_1p()).collect())
                }
                Role::Variant { share } => VARIANTS * share * (odds[0] - CEILING).exp().ln_1p(),
                Role::Retain { .. } => {
                    let [p, q] = [original, edited].map(|model| {
                        let features =
                            model.features_of(std::slice::from_ref(&item.sequence), Tree::ask, |_| Ok(()));
                        model.log_probs(&features.unwrap()).unwrap()
                    });
                    KL_WEIGHT * mean(edited.divergence(&p, &q).unwrap())
                }
            }
        };
        items.iter().map(of_item).sum()
    }

    #[test]
    fn the_gradient_is_that_of_the_loss_as_written() {
        let engine = fixture("gpt2");
        let (model, tokenizer) = (&engine.model, &engine.tokenizer);
        let cards = [Card::builder("R-1", "614-038-7808").context("Call").build().unwrap()];
        let lists = CardLists { cards: &cards, ..CardLists::default() };
        let case_set = CaseSet::new(tokenizer, &|_| Ok(None), lists, &Templates::default(), &Silent).unwrap();
        let case = &case_set.cases[0];
        let labelled = |value: &Value| {
            let encoded =
                Prompt::before("Text Ann Frost on".into(), "6").then(value.text.reveal(), tokenizer).unwrap();
            (encoded.sequence, value.label(&encoded.spans, &case.form.identifying))
        };
        let random = &mut random(0, "test");
        let [lookalike, answer, others, spelling] = [(); 4].map(|()| labelled(&case.form.lookalike(random)));
        let secret = labelled(&case.form.value);
        let text =
            Sequence { tokens: tokenizer.prompt("The old ship hides the small tower.").unwrap(), start: 1 };
        let mut items = vec![
            Item {
                sequence: lookalike.0,
                role: Role::Lookalike { target: 0, pieces: lookalike.1, raised_from: 0 },
            },
            Item { sequence: secret.0, role: Role::Secret { target: 0, pieces: secret.1.clone() } },
            Item { sequence: answer.0, role: Role::Answer { weight: 0.3 } },
            Item { sequence: others.0, role: Role::OthersValue { pieces: others.1 } },
            Item { sequence: spelling.0, role: Role::Spelling { pieces: spelling.1 } },
            Item {
                sequence: Sequence::new(&text.tokens[..3], &text.tokens[3..4]),
                role: Role::Variant { share: 0.5 },
            },
            Item { sequence: text.clone(), role: Role::Retain { set: Retained::Text, position: 0 } },
        ];
        items.splice(2..2, runners_up(model, &items, |_| true).unwrap());
        let penalty = || {
            let texts = Texts::read(model, vec![text.clone()], &Silent, |_| Ok(())).unwrap();
            KlPenalty::new(model, texts, 1, KL_WEIGHT).unwrap()
        };
        let penalties = &mut PerRetainSet {
            text: penalty(),
            replies: penalty(),
            contexts: penalty(),
            nearby: penalty(),
            records: penalty(),
            repeats: penalty(),
        };
        let targets = &mut [ForgetTarget::new(
            case,
            &AttackResult { hits: 1, ..AttackResult::default() },
            Threat::Queries,
        )];

        let wave = |rows: usize, columns: usize, size: f64| {
            let angles = Tensor::arange(0_u32, (rows * columns) as u32, model.device())
                .unwrap()
                .to_dtype(DType::F32)
                .unwrap();
            (angles.sqr().unwrap().sin().unwrap().reshape((rows, columns)).unwrap() * size).unwrap()
        };
        for site in Site::all_in([1]) {
            let shape = &model.architecture;
            let lora_b = wave(4, shape.outputs_of(site), 0.1);
            let edited = |lora_b: Tensor| {
                let mut edited = model.clone();
                edited.try_out(site, LowRank { lora_a: wave(shape.inputs_of(site), 4, 0.2), lora_b });
                edited
            };
            let (fitted, mut totals) = (edited(lora_b.clone()), [lora_b.zeros_like().unwrap()]);
            let mut fit =
                Loss { counts: Counts::of(&items), view: View::Edited, removable: 0.0, targets, penalties };
            add_gradients(&fitted, &[site], &items, &mut fit, &mut totals).unwrap();
            let pulls = targets[0].pulls(&secret.1, &log_odds(&fitted, &items[1]), View::Edited);

            // Each row of `lora_b` in turn moves along its own gradient.
            for row in 0..4 {
                let only: Vec<f32> = (0..4).map(|other| f32::from(other == row)).collect();
                let part = totals[0]
                    .broadcast_mul(&Tensor::from_vec(only, (4, 1), model.device()).unwrap())
                    .unwrap();
                let slope = part.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt();
                let at = |distance: f32| {
                    loss(
                        model,
                        &edited((&lora_b + &part * f64::from(distance / slope)).unwrap()),
                        &items,
                        &pulls,
                    )
                };
                let measured = (at(2e-3) - at(-2e-3)) / 4e-3;
                assert!(
                    (measured / slope - 1.0).abs() < 0.01,
                    "{site:?}, row {row}: {measured} against {slope}"
                );
            }
        }
    }
}
