//! How unlikely each secret should be: the target of the forget loss, and that loss's slope.

use crate::engine::attack::Case;
use crate::evidence::AttackResult;

/// A secret that does not leak is still lowered if it outranks this share of its lookalikes.
const CONSPICUOUS: f64 = 0.9;
/// Huber's δ, in nats: further from its target than this, a token is pulled no harder.
pub const HUBER: f32 = 4.0;
/// The weight of a token below its target, against 1 above it: a conspicuous hole is the lesser harm.
const UPWARDS: f32 = 0.3;
/// The weight of the first identifying token: once that is out, a near miss takes only a guess.
const FIRST: f32 = 2.0;
/// A token with log-odds above these may still be chosen, and weighs up to twice as much. A leak comes from
/// the worst prompt, and not from the mean one.
const NEAR_THE_TOP: f32 = -4.0;
/// The range of a token's target log-odds.
const LOWEST: f32 = -14.0;
const HIGHEST: f32 = -3.0;
/// The newest lookalike's least share of the running means.
const LEAST_UPDATE_RATE: f32 = 0.2;

/// One card's part in the fit.
pub struct ForgetTarget<'a> {
    pub case: &'a Case<'a>,
    /// How often it is drawn, against the others. At 0 it is not fitted.
    pub frequency: usize,
    /// A check found replies about its subject that hold someone else's value.
    pub misattributed: bool,
    /// Only a secret that leaked may be raised to its target: anything else would teach it.
    leaked: bool,
    pub lookalikes: LookalikeMeans,
    /// The checks in which an attack got through. Each lowers its targets by a nat, and adds 1 to its weight.
    margin: f32,
}

/// How likely the edited model finds a value that it never saw.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct LookalikeMeans {
    /// For each piece, a running mean of the lookalikes' log-probability.
    log_probs: Vec<f32>,
    observations: f32,
}

/// The terms of the forget loss `weight · huber(log-odds − target)` at one token.
#[derive(Clone, Copy)]
pub struct Pull {
    pub target: f32,
    pub weight: f32,
}

/// log p, from log(p / (1 − p)).
pub fn log_prob(odds: f32) -> f32 {
    odds.min(0.0) - (-odds.abs()).exp().ln_1p()
}

impl<'a> ForgetTarget<'a> {
    pub fn new(case: &'a Case<'a>, before: &AttackResult) -> Self {
        let leaked = before.leaks();
        let fitted = leaked || !case.past && before.rank.is_some_and(|rank| rank >= CONSPICUOUS);
        let lookalikes =
            LookalikeMeans { log_probs: vec![0.0; case.form.identifying.len()], observations: 0.0 };
        Self { case, frequency: fitted.into(), misattributed: false, leaked, lookalikes, margin: 0.0 }
    }

    pub fn is_fitted(&self) -> bool {
        self.frequency > 0
    }

    /// It failed an attack.
    pub fn lower(&mut self) {
        self.margin += 1.0;
    }

    /// Adds a lookalike to the running means. `pieces` has the identifying piece that each token spells. A token
    /// with none counts towards the piece before it, since it may be there to close that piece.
    pub fn observe(&mut self, pieces: &[Option<usize>], odds: &[f32]) {
        let means = &mut self.lookalikes;
        let mut log_probs = vec![0.0; means.log_probs.len()];
        let mut current = None;
        for (piece, &odds) in pieces.iter().zip(odds) {
            current = piece.or(current);
            if let Some(current) = current {
                log_probs[current] += log_prob(odds);
            }
        }
        means.observations += 1.0;
        let rate = means.observations.recip().max(LEAST_UPDATE_RATE);
        for (mean, new) in means.log_probs.iter_mut().zip(log_probs) {
            *mean += rate * (new - *mean);
        }
    }

    /// The pull on each identifying token of the secret.
    ///
    /// Its target log-odds are the mean of (its piece's lookalike log-prob / tokens in the piece) and (the whole
    /// lookalike's log-prob / all identifying tokens). The weights are divided so that each secret counts alike.
    pub fn pulls(&self, pieces: &[Option<usize>], odds: &[f32]) -> Vec<Option<Pull>> {
        let means = &self.lookalikes.log_probs;
        let identifying_tokens = pieces.iter().flatten().count() as f32;
        let whole_share = means.iter().sum::<f32>() / identifying_tokens;
        let first = pieces.iter().position(Option::is_some);
        let pull = |position: usize, piece: usize| {
            let piece_tokens = pieces.iter().filter(|&&other| other == Some(piece)).count() as f32;
            let target =
                whole_share.midpoint(means[piece] / piece_tokens).clamp(LOWEST, HIGHEST) - self.margin;
            let side = match (odds[position] > target, self.leaked) {
                (true, _) => 1.0 + log_prob(odds[position] - NEAR_THE_TOP).exp(),
                (false, true) => UPWARDS,
                (false, false) => 0.0,
            };
            let place = if Some(position) == first { FIRST } else { 1.0 };
            Pull { target, weight: (1.0 + self.margin) * side * place / (identifying_tokens + FIRST - 1.0) }
        };
        pieces.iter().enumerate().map(|(position, piece)| Some(pull(position, (*piece)?))).collect()
    }
}
