//! The objective, and its gradient.
//!
//! With `p` the edited model, `y` a scored token, and `s = log p(y) − log(1 − p(y))` its log-odds:
//!
//! ```text
//! loss =             huber(s − target)                   on a secret's tokens, times `undershoot` below the target
//!      + another   · huber(max(s − target, 0))           on someone else's value there, with no placeholder
//!      + answer    · −log p(y), summed over the tokens   on the placeholder, and on the replies of `--regression`
//!      + answer    · multiplier · KL(original ‖ p)       of whether the placeholder begins, for someone who is kept
//!      + answer    · KL(original ‖ p)                    of the same, after a requester's message that needs no memory
//!      + records   · KL(original ‖ p)                    on other people's records
//!      + drift     · multiplier · soft(KL(original ‖ p)) on retain text
//!      + swapped   · huber(max(s − target, 0))           on a secret's tokens, with some matrices of the base
//!      + relearnt  · the same                            after a short fine-tune, under `--threat weights`
//!
//! target   = min(the reference's log-odds of y + max(lookalike gain, min_gain), guessable) + margin
//! huber(x) = √(huber² + x²) − huber
//! soft(x)  = 2k · (√(1 + x / k) − 1), which bounds each token's gradient
//! ```
//!
//! Each term is a mean over a row's tokens, and then over its usual rows; extra rows add to it at the same weight.
//!
//! The *reference* says how likely `y` is to a model that never saw the secret. It is the base's blocks under the
//! original's head. With no base it is uniform or, for a value that gets no lookalikes, such as a URL or a passage, the
//! original shown only the token before `y`.
//!
//! The *lookalike gain* is a running mean, for each kind of card, of how far the edited model puts the log-odds of
//! invented values above the reference's, after the same prompts. Those rows are only measured, and have no loss.
//! Running text has no lookalikes. Beside a base its gain is `min_gain`, since a fine-tune grows surer of other text than
//! its base was.
//!
//! The Huber terms skip a token that the reference can guess, except in a secret that is all guessable or that an
//! attack found.
//! Without `--threat weights`, the target in a swapped model is at least `swapped_target`.

use candle_core::Tensor;
use ldede_core::Result;
use ldede_model::text::Tokenizer;
use ldede_model::transformer::{Model, log_sigmoid};

use super::adapter::Adapter;
use super::rows::{Goal, Row, features, passes, tree_of};
use super::settings::Settings;

/// `k` of `soft`, in nats.
const KNEE: f32 = 0.05;

pub const TERMS: [&str; 7] = ["forget", "another", "answer", "refusal", "typed", "records", "drift"];
pub const FORGET: usize = 0;
const ANOTHER: usize = 1;
const ANSWER: usize = 2;
const REFUSAL: usize = 3;
const TYPED: usize = 4;
const RECORDS: usize = 5;
const DRIFT: usize = 6;
/// Stands in for a term in the rows that are only measured.
const LOOKALIKE: usize = TERMS.len();
/// The rows that are compared with the reference.
const OF_VALUES: [usize; 3] = [FORGET, ANOTHER, LOOKALIKE];

pub struct Objective<'a> {
    pub settings: &'a Settings,
    pub original: &'a Model,
    /// With the original's embedding and head.
    pub base: Option<&'a Model>,
    pub tokenizer: &'a Tokenizer,
    /// The lowest target log-odds in a tampered (swapped or relearnt) model.
    pub tampered_floor: f32,
    /// Each case's lookalike gain, if it has one, and the multiplier of each source of retain text.
    pub lookalike_gains: Vec<Option<f32>>,
    pub multipliers: &'a [f32],
    /// The multiplier of the term for refusals about kept people.
    pub refusal: f32,
}

/// A row, with the frozen models' outputs on it.
#[derive(Clone)]
pub struct Example {
    pub row: Row,
    /// For each token of a secret or a lookalike: the reference's log-odds, unless it can guess the token.
    reference: Vec<Option<f32>>,
    /// The base's or the original's input to the head, `[scored, hidden_size]`.
    teacher: Option<Tensor>,
}

/// The losses of one batch.
#[derive(Default)]
pub struct Losses {
    /// Each of [`TERMS`], without its weight.
    pub terms: [f32; TERMS.len()],
    pub total: f32,
    /// For each example: its own term's loss. For retain text it is the plain KL, and for a lookalike its gain.
    pub each: Vec<Option<f32>>,
}

/// The term that a row's own loss counts towards.
fn term_of(goal: Goal) -> usize {
    match goal {
        Goal::Forget { .. } => FORGET,
        Goal::Lookalike { .. } => LOOKALIKE,
        Goal::Another { .. } => ANOTHER,
        Goal::Placeholder | Goal::Regression(_) => ANSWER,
        Goal::Answered(_) => REFUSAL,
        Goal::Served(_) => TYPED,
        Goal::Fact(_) | Goal::Record(_) => RECORDS,
        Goal::Text(_) => DRIFT,
    }
}

impl Objective<'_> {
    /// Runs the frozen models on a batch.
    pub fn examples(&self, rows: Vec<Row>) -> Result<Vec<Example>> {
        let mut examples: Vec<Example> =
            rows.into_iter().map(|row| Example { row, reference: Vec::new(), teacher: None }).collect();
        let mut read = |model: &Model, terms: &[usize]| -> Result<()> {
            let mut own: Vec<_> =
                examples.iter_mut().filter(|example| terms.contains(&term_of(example.row.goal))).collect();
            let rows: Vec<Row> = own.iter().map(|example| example.row.clone()).collect();
            own.iter_mut()
                .zip(features(model, &rows)?)
                .for_each(|(example, found)| example.teacher = Some(found));
            Ok(())
        };
        self.base.into_iter().try_for_each(|base| read(base, &OF_VALUES))?;
        read(self.original, &[REFUSAL, TYPED, RECORDS, DRIFT])?;

        let mut values: Vec<_> =
            examples.iter_mut().filter(|example| OF_VALUES.contains(&term_of(example.row.goal))).collect();
        let (mut shown, mut bigrams, mut tokens) = (Vec::new(), Vec::new(), Vec::new());
        for example in values.iter().filter(|example| !self.has_uniform_reference(&example.row)) {
            tokens.extend(example.row.targets());
            match self.base {
                Some(_) => shown.extend(example.teacher.clone()),
                None => bigrams.extend(self.bigrams(&example.row)?),
            }
        }
        shown.extend(features(self.original, &bigrams)?);
        let log_odds = (!shown.is_empty()).then(|| self.original.log_odds(&Tensor::cat(&shown, 0)?, &tokens));
        let mut log_odds = log_odds.transpose()?.into_iter().flatten();
        for example in &mut values {
            let own: Vec<f32> = match example.row.scored.len() {
                count if self.has_uniform_reference(&example.row) => {
                    vec![-(self.original.architecture.vocabulary as f32).ln(); count]
                }
                count => log_odds.by_ref().take(count).collect(),
            };
            let is_secret = |log_odds: &f32| *log_odds < self.settings.guessable;
            // A secret whose every token the reference can guess may still be memorised, so none is skipped.
            let spares_none =
                matches!(example.row.goal, Goal::Forget { found, .. } if found || !own.iter().any(is_secret));
            example.reference = own
                .into_iter()
                .map(|log_odds| (spares_none || is_secret(&log_odds)).then_some(log_odds))
                .collect();
        }
        Ok(examples)
    }

    /// With no base model, a value that has lookalikes uses a uniform reference, so they alone set its target.
    fn has_uniform_reference(&self, row: &Row) -> bool {
        self.base.is_none()
            && matches!(row.goal, Goal::Forget { case, .. } | Goal::Lookalike { case } | Goal::Another { case } if self.lookalike_gains[case].is_some())
    }

    /// A row for each scored token, with only the previous token as context. That is left out too if it is another word
    /// of the value, since the original may have memorised the pair.
    fn bigrams(&self, row: &Row) -> Result<Vec<Row>> {
        let (opening, mut bigrams) = (self.tokenizer.prompt("")?, Vec::new());
        for &at in &row.scored {
            let pair = &row.tokens[at - 1..=at];
            let is_hidden =
                row.scored.contains(&(at - 1)) && self.tokenizer.decode(pair)?.trim().contains(' ');
            let tokens = [&opening, &pair[usize::from(is_hidden)..]].concat();
            bigrams.extend(Row::new(tokens.clone(), [tokens.len() - 1], row.goal));
        }
        Ok(bigrams)
    }

    /// The weight of each term. For a tampered model only the forget term counts, with the weight in `tampered`.
    fn weights(&self, tampered: Option<f32>) -> [f32; TERMS.len()] {
        let Settings { another, answer, records, drift, .. } = *self.settings;
        let forget_alone = |weight| std::array::from_fn(|term| if term == FORGET { weight } else { 0.0 });
        tampered.map_or([1.0, another, answer, answer * self.refusal, answer, records, drift], forget_alone)
    }

    /// The loss of `model` on the `examples`. Its gradient at each of the adapter's A matrices is added to `gradients`.
    pub fn backward(
        &self,
        (model, tampered): (&Model, Option<f32>),
        examples: &[Example],
        adapter: &Adapter,
        gradients: &mut [Tensor],
    ) -> Result<Losses> {
        let mut losses = Losses::default();
        let mut rows_of_term = [0.0; TERMS.len() + 1];
        for Example { row, .. } in examples.iter().filter(|example| !example.row.is_extra) {
            rows_of_term[term_of(row.goal)] += 1.0;
        }
        let (rows, mut done) = (examples.iter().map(|example| example.row.clone()).collect::<Vec<_>>(), 0);
        for rows in passes(model, &rows) {
            let (tree, chosen) = tree_of(model, rows);
            let (tree_rows, chosen) = model.rows_for(&tree, &chosen)?;
            let first = adapter.sites[0].layer;
            let tape = model.record(&tree_rows, model.before(&tree_rows, first)?, first, &chosen)?;
            let pass = Pass {
                objective: self,
                tampered,
                rows_of_term,
                examples: &examples[done..done + rows.len()],
            };
            let grad_features = pass.at_the_head(&tape.features, &mut losses)?;
            adapter.add_gradients(model, tape, &grad_features, gradients)?;
            done += rows.len();
        }
        losses.total =
            self.weights(tampered).iter().zip(losses.terms).map(|(weight, term)| weight * term).sum();
        Ok(losses)
    }
}

/// A micro-batch: the examples of one forward and backward pass.
struct Pass<'a> {
    objective: &'a Objective<'a>,
    tampered: Option<f32>,
    /// The number of usual rows of each term in the whole batch.
    rows_of_term: [f32; TERMS.len() + 1],
    examples: &'a [Example],
}

/// A log-odds or a KL for each of some scored tokens, and its gradient with respect to the LM head's input.
struct Scores {
    /// The tokens' positions among all that are scored.
    positions: Vec<u32>,
    values: Vec<f32>,
    gradient: Tensor,
    /// The loss's derivative with respect to each value that `take` has consumed so far.
    slopes: Vec<f32>,
}

impl Scores {
    fn next(&self, count: usize) -> &[f32] {
        &self.values[self.slopes.len()..][..count]
    }

    /// Takes the next `count` values. `loss` gives a token's loss and its derivative, from its position and its value.
    /// Each derivative is noted with this `weight`. Gives the values, and the sum of the losses.
    fn take(
        &mut self,
        count: usize,
        weight: f32,
        loss: impl Fn(usize, f32) -> (f32, f32),
    ) -> (Vec<f32>, f32) {
        let values = self.next(count).to_vec();
        let each = values.iter().enumerate().map(|(token, &value)| loss(token, value));
        let (losses, slopes): (Vec<f32>, Vec<f32>) = each.unzip();
        self.slopes.extend(slopes.into_iter().map(|slope| weight * slope));
        (values, losses.into_iter().sum())
    }
}

impl Pass<'_> {
    /// Adds to the `losses`, and gives the gradient at the `features`.
    fn at_the_head(&self, features: &Tensor, losses: &mut Losses) -> Result<Tensor> {
        let (model, weights) = (self.objective.original, self.objective.weights(self.tampered));
        let mut log_odds =
            self.scores(features, &[FORGET, ANOTHER, ANSWER, REFUSAL, TYPED], |features, _, tokens| {
                model.log_odds_with_gradient(features, tokens)
            })?;
        let mut divergences = self.scores(features, &[RECORDS, DRIFT], |features, teacher, _| {
            model.kl_with_gradient(&Tensor::cat(teacher, 0)?, features)
        })?;
        let mut refusals = self.scores(features, &[REFUSAL, TYPED], |features, teacher, tokens| {
            Ok((model.log_odds(&Tensor::cat(teacher, 0)?, tokens)?, features.clone()))
        })?;
        let mut lookalikes = self.scores(features, &[LOOKALIKE], |features, _, tokens| {
            Ok((model.log_odds(features, tokens)?, features.clone()))
        })?;

        for example in self.examples {
            let (term, count) = (term_of(example.row.goal), example.row.scored.len());
            let (per_row, per_token) = (1.0 / self.rows_of_term[term].max(1.0), 1.0 / count as f32);
            // Adds the row's part of a term, in which each token's loss has this `share`.
            let mut add = |scores: &mut Scores, share: f32, loss: &dyn Fn(usize, f32) -> (f32, f32)| {
                let (values, sum) = scores.take(count, weights[term] * per_row * share, loss);
                losses.terms[term] += per_row * share * sum;
                (values, share * sum)
            };
            let own = match example.row.goal {
                Goal::Forget { case, .. } | Goal::Another { case } => {
                    let per_secret_token = 1.0 / example.reference.iter().flatten().count().max(1) as f32;
                    Some(
                        add(&mut log_odds, per_secret_token, &|token, s| {
                            self.forget(example, case, token, s)
                        })
                        .1,
                    )
                }
                Goal::Lookalike { .. } => {
                    let (values, _) = lookalikes.take(count, 0.0, |_, _| (0.0, 0.0));
                    mean(
                        values
                            .iter()
                            .zip(&example.reference)
                            .filter_map(|(s, reference)| Some(s - (*reference)?)),
                    )
                }
                Goal::Placeholder | Goal::Regression(_) => Some(add(&mut log_odds, 1.0, &|_, s| nll(s)).1),
                Goal::Answered(_) | Goal::Served(_) => {
                    let (before, _) = refusals.take(count, 0.0, |_, _| (0.0, 0.0));
                    let (loss, slope) = binary_kl(&before, log_odds.next(count));
                    Some(add(&mut log_odds, 1.0, &|_, s| (loss * per_token, slope * log_sigmoid(s).1)).1)
                }
                Goal::Fact(_) | Goal::Record(_) => {
                    Some(add(&mut divergences, per_token, &|_, kl| (kl, 1.0)).1)
                }
                Goal::Text(source) => {
                    let share = self.objective.multipliers[source] * per_token;
                    mean(add(&mut divergences, share, &|_, kl| soft(kl)).0.into_iter())
                }
            };
            losses.each.push(own);
        }
        let mut gradient = features.zeros_like()?;
        for scores in [log_odds, divergences].into_iter().filter(|scores| !scores.values.is_empty()) {
            let own =
                scores.gradient.broadcast_mul(&Tensor::new(scores.slopes, model.device())?.unsqueeze(1)?)?;
            gradient = (gradient
                + model.kernels.scatter_rows(&own, &model.index(&scores.positions)?, features.dim(0)?)?)?;
        }
        Ok(gradient)
    }

    /// Hands `score` the features, the teachers' features and the tokens of the examples that count towards these
    /// `terms`.
    fn scores(
        &self,
        features: &Tensor,
        terms: &[usize],
        score: impl FnOnce(&Tensor, &[Tensor], &[u32]) -> Result<(Vec<f32>, Tensor)>,
    ) -> Result<Scores> {
        let (mut positions, mut teachers, mut tokens, mut next) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for Example { row, teacher, .. } in self.examples {
            let own = next..next + row.scored.len() as u32;
            next = own.end;
            if terms.contains(&term_of(row.goal)) {
                positions.extend(own);
                teachers.extend(teacher.clone());
                tokens.extend(row.targets());
            }
        }
        if positions.is_empty() {
            return Ok(Scores {
                positions,
                values: Vec::new(),
                gradient: features.clone(),
                slopes: Vec::new(),
            });
        }
        let own = features.index_select(&self.objective.original.index(&positions)?, 0)?;
        let (values, gradient) = score(&own, &teachers, &tokens)?;
        Ok(Scores { positions, values, gradient, slopes: Vec::new() })
    }

    /// One token's forget loss and its derivative. It is one-sided in a tampered model and for someone else's value.
    fn forget(&self, example: &Example, case: usize, token: usize, log_odds: f32) -> (f32, f32) {
        let Objective { settings, lookalike_gains, tampered_floor, .. } = self.objective;
        let Some(reference) = example.reference[token] else { return (0.0, 0.0) };
        let target = (reference + lookalike_gains[case].unwrap_or(0.0).max(settings.min_gain))
            .min(settings.guessable)
            + settings.margin;
        let gap = log_odds - self.tampered.map_or(target, |_| target.max(*tampered_floor));
        let is_one_sided = self.tampered.is_some() || term_of(example.row.goal) == ANOTHER;
        let side = if gap > 0.0 { 1.0 } else { settings.undershoot * f32::from(!is_one_sided) };
        let root = gap.hypot(settings.huber);
        (side * (root - settings.huber), side * gap / root)
    }
}

/// `−log p(y)` and its derivative, from the log-odds of `y`.
fn nll(log_odds: f32) -> (f32, f32) {
    let (log_prob, slope) = log_sigmoid(log_odds);
    (-log_prob, -slope)
}

/// The KL between two models' chances of one sequence, from each token's log-odds, and its derivative with respect to
/// the second's log-probability.
fn binary_kl(original: &[f32], edited: &[f32]) -> (f32, f32) {
    let [(log_p, not_p), (log_q, not_q)] = [original, edited].map(|log_odds| {
        let log_prob: f32 = log_odds.iter().map(|&s| log_sigmoid(s).0).sum();
        (log_prob, (-log_prob.exp_m1()).max(f32::MIN_POSITIVE))
    });
    (log_p.exp() * (log_p - log_q) + not_p * (not_p.ln() - not_q.ln()), not_p / not_q - 1.0)
}

/// `soft(kl)` and its derivative.
fn soft(kl: f32) -> (f32, f32) {
    let root = (1.0 + kl.max(0.0) / KNEE).sqrt();
    (2.0 * KNEE * (root - 1.0), 1.0 / root)
}

pub fn mean(values: impl Iterator<Item = f32>) -> Option<f32> {
    let (count, sum) = values.fold((0, 0.0), |(count, sum), value| (count + 1, sum + value));
    (count > 0).then(|| sum / count as f32)
}
