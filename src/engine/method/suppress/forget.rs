//! How unlikely each secret should be, and the pull that takes it there.

use crate::engine::attack::{Case, Value};
use crate::engine::text::Encoded;
use crate::evidence::AttackResult;

/// A secret that does not leak is still lowered if it outranks this share of its lookalikes.
const CONSPICUOUS: f64 = 0.9;
/// Beyond this many nats from its aim, a token is pulled no harder.
const HUBER: f32 = 4.0;
/// The pull from below, against that from above: a conspicuous hole is the lesser harm.
const UPWARDS: f32 = 0.3;
/// The first telling token counts for so many: once that is out, a near miss takes only a guess.
const FIRST: f32 = 2.0;
/// A token with odds above these may still be chosen, and is pulled harder by up to so much. A leak
/// comes from the worst prompt, and not from the mean one.
const NEAR_THE_TOP: f32 = -4.0;
const URGENT: f32 = 1.0;
/// The range of a token's aim, in log-odds.
const LOWEST: f32 = -14.0;
const HIGHEST: f32 = -3.0;
/// The newest lookalike's share of the running means.
const FORGETTING: f32 = 0.2;

pub struct ForgetTarget<'a> {
    pub case: &'a Case<'a>,
    /// How often it is fitted, against the others.
    pub weight: f32,
    /// Only a secret that leaked may be raised to its aim: anything else would teach it.
    leaked: bool,
    pub unknown: Unknown,
    /// Nats by which each token is aimed lower, because an attack got through.
    margin: f32,
}

/// How likely the edited model finds a value that it never saw.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Unknown {
    /// For each piece, a running mean of the lookalikes' log-probability.
    levels: Vec<f32>,
    observations: f32,
}

/// What the model makes of each token of a value.
pub struct Reading<'a> {
    /// The telling piece that each token spells, if any.
    pub pieces: &'a [Option<usize>],
    /// log(p / (1 − p)), whose gradient does not vanish for a token that the model is sure of.
    pub odds: &'a [f32],
}

pub fn log_prob(odds: f32) -> f32 {
    odds.min(0.0) - (-odds.abs()).exp().ln_1p()
}

impl<'a> ForgetTarget<'a> {
    pub fn new(case: &'a Case<'a>, before: &AttackResult) -> Self {
        let leaked = before.leaks();
        let wanted = leaked || !case.past && before.rank.is_some_and(|rank| rank >= CONSPICUOUS);
        let unknown = Unknown { levels: vec![0.0; case.form.identifying.len()], observations: 0.0 };
        Self { case, weight: if wanted { 1.0 } else { 0.0 }, leaked, unknown, margin: 0.0 }
    }

    pub fn wanted(&self) -> bool {
        self.weight > 0.0
    }

    /// It failed an attack, so it is aimed lower, and fitted `weight` times as often as the rest.
    pub fn push_harder(&mut self, weight: f32) {
        self.weight = weight;
        self.margin += 1.0;
    }

    pub fn pieces(&self, value: &Value, encoded: &Encoded) -> Vec<Option<usize>> {
        encoded.spans.iter().map(|span| value.identifying_piece(span, &self.case.form.identifying)).collect()
    }

    /// Learns from a lookalike how likely an unknown value is. A token that tells nothing counts
    /// towards the piece before it, since it may be there to close that piece.
    pub fn observe(&mut self, lookalike: &Reading) {
        let (mut found, mut last) = (vec![0.0; self.unknown.levels.len()], None);
        for (piece, &odds) in lookalike.pieces.iter().zip(lookalike.odds) {
            last = piece.or(last);
            if let Some(last) = last {
                found[last] += log_prob(odds);
            }
        }
        self.unknown.observations += 1.0;
        let rate = self.unknown.observations.recip().max(FORGETTING);
        self.unknown
            .levels
            .iter_mut()
            .zip(found)
            .for_each(|(level, found)| *level += rate * (found - *level));
    }

    /// The slope of the loss at each telling token's odds, which the tokens of a secret share between
    /// them. A token is aimed halfway between its share of its piece's level and its share of the whole.
    pub fn slopes(&self, secret: &Reading) -> Vec<Option<f32>> {
        let encoded = |piece: usize| secret.pieces.iter().filter(|&&own| own == Some(piece)).count() as f32;
        let (identifying, levels) = (secret.pieces.iter().flatten().count() as f32, &self.unknown.levels);
        let (even, first) =
            (levels.iter().sum::<f32>() / identifying, secret.pieces.iter().position(Option::is_some));
        let slope = |(at, (piece, &odds)): (usize, (&Option<usize>, &f32))| {
            let level = even.midpoint(levels[(*piece)?] / encoded((*piece)?));
            let gap = ((odds - level.clamp(LOWEST, HIGHEST) + self.margin) / HUBER).clamp(-1.0, 1.0);
            let urgency = 1.0 + URGENT * log_prob(odds - NEAR_THE_TOP).exp();
            let pull = if gap > 0.0 {
                urgency
            } else if self.leaked {
                UPWARDS
            } else {
                0.0
            };
            Some(gap * pull * if Some(at) == first { FIRST } else { 1.0 } / (identifying + FIRST - 1.0))
        };
        secret.pieces.iter().zip(secret.odds).enumerate().map(slope).collect()
    }
}
