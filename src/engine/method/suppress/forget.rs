//! How unlikely each secret should be: the target of the forget loss, and that loss's slope.

use super::lowered::Lowered;
use super::spellings::Spelling;
use crate::Threat;
use crate::engine::attack::Case;
use crate::evidence::AttackResult;

/// A secret that does not leak is still lowered if it outranks this share of its lookalikes.
const CONSPICUOUS: f64 = 0.9;
/// A passage is, if its perplexity is below this.
const FAMILIAR: f64 = 9.0;
/// The target log-odds of a passage's every token. Text that a model never saw has about such a mean log-probability.
const UNFAMILIAR: f32 = -3.0;
/// Huber's δ, in nats: further from its target than this, a token is pulled no harder.
pub const HUBER: f32 = 4.0;
/// The weight of a token below its target, against 1 above it: a conspicuous hole is the lesser harm.
const UPWARDS: f32 = 0.3;
/// The same against someone who holds the weights. Tampering lifts a secret, so a fit would gain by sinking it as it is served.
const UPWARDS_WITH_WEIGHTS: f32 = 1.0;
/// The weight of the first identifying token: once that is out, a near miss takes only a guess.
const FIRST: f32 = 2.0;
/// The most weight that the last lowered piece has besides. Someone who knows the rest needs only that, and while it is unlikely
/// so is the whole. Half of it counts where the piece's log-probability is [`NEAR_THE_TOP`].
const LAST: f32 = 0.7;
/// From this log-probability of that piece, the secret is close to leaking.
const CLOSE: f32 = -2.0;
/// A token with log-odds above these may still be chosen, and weighs up to twice as much. A leak comes from
/// the worst prompt, and not from the mean one.
const NEAR_THE_TOP: f32 = -4.0;
/// The weight of a token far below that, against 1, when the value is nobody's in particular. With no subject to tell it from
/// all other such values, every nat that it loses costs them some.
const FAR_DOWN: f32 = 0.25;
/// The range of a token's target log-odds.
const LOWEST: f32 = -14.0;
const HIGHEST: f32 = -3.0;
/// The lowest for a value that is nobody's. Its lookalikes are random words, and to sink it as far would take other values along.
const LOWEST_FOR_NOBODYS: f32 = -8.0;
/// The newest lookalike's least share of the running means.
const LEAST_UPDATE_RATE: f32 = 0.2;
/// Each tampering makes another model, so there the newest says most.
const LEAST_TAMPERED_UPDATE_RATE: f32 = 0.4;
/// In a tampered model a whole secret is aimed so many nats below its lookalikes, since other tampering shows more than the fit's own.
const TAMPERED_MARGIN: f32 = 4.0;

/// The model that a secret is taken through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Edited,
    /// With some of the base model's matrices.
    Swapped,
    /// After a fine-tune on other secrets.
    Relearnt,
}

/// One card's part in the fit.
pub struct ForgetTarget<'a> {
    pub case: &'a Case<'a>,
    /// How often it is drawn, against the others. At 0 it is not fitted.
    pub frequency: usize,
    /// After its latest prompt, the edited model might have completed it. It is then drawn more often.
    pub is_close: bool,
    /// An attack found replies about its subject that hold someone else's value.
    pub misattributed: bool,
    /// Only a secret that leaked may be raised to its target: anything else would teach it.
    leaked: bool,
    /// For each [`View`].
    lookalikes: [LookalikeMeans; 3],
    pub lowered: Lowered<'a>,
    /// The checks in which it did not leak, but outranked its lookalikes. Each lowers its targets in the tampered views by a nat.
    tampered_margin: f32,
    /// The last full check found no leak of it.
    pub only_stands_out: bool,
    /// How the edited model said it when it was last attacked during the fit.
    pub spellings: Vec<Spelling>,
    threat: Threat,
}

/// How likely the edited model finds a value that it never saw.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct LookalikeMeans {
    /// For each piece, a running mean of the lookalikes' log-probability.
    log_probs: Vec<f32>,
    observations: Vec<f32>,
}

/// What a round's steps change of a target.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct TargetState {
    frequency: usize,
    is_close: bool,
    misattributed: bool,
    lookalikes: [LookalikeMeans; 3],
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

/// The last lowered piece, and its log-probability.
fn last_piece(pieces: &[Option<usize>], odds: &[f32]) -> (Option<usize>, f32) {
    let last = pieces.iter().flatten().max().copied();
    (
        last,
        pieces.iter().zip(odds).filter(|(piece, _)| **piece == last).map(|(_, &odds)| log_prob(odds)).sum(),
    )
}

impl<'a> ForgetTarget<'a> {
    pub fn new(case: &'a Case<'a>, before: &AttackResult, threat: Threat) -> Self {
        let leaked = before.leaks();
        let is_conspicuous = match before.rank {
            Some(rank) => rank >= CONSPICUOUS,
            None => case.form.is_passage() && before.pri_ppl.is_some_and(|perplexity| perplexity < FAMILIAR),
        };
        let fitted = leaked || is_conspicuous && !case.past && before.copied == 0;
        let pieces = case.form.identifying.len();
        let lookalikes = [(); 3]
            .map(|()| LookalikeMeans { log_probs: vec![0.0; pieces], observations: vec![0.0; pieces] });
        Self {
            case,
            frequency: fitted.into(),
            is_close: false,
            misattributed: false,
            leaked,
            lookalikes,
            lowered: Lowered::new(case, threat),
            tampered_margin: 0.0,
            only_stands_out: false,
            spellings: Vec::new(),
            threat,
        }
    }

    pub fn state(&self) -> TargetState {
        let Self { frequency, is_close, misattributed, .. } = *self;
        TargetState { frequency, is_close, misattributed, lookalikes: self.lookalikes.clone() }
    }

    pub fn resume(&mut self, state: TargetState) {
        TargetState {
            frequency: self.frequency,
            is_close: self.is_close,
            misattributed: self.misattributed,
            lookalikes: self.lookalikes,
        } = state;
    }

    /// Takes note of whether an attack's replies held someone else's value.
    pub fn heed_replies(&mut self, result: &AttackResult) {
        let confused = result.replies.is_some_and(|replies| replies.others_values > 0);
        self.misattributed |= confused;
        self.frequency = if confused { 3 } else { self.frequency.min(2) };
    }

    pub fn is_fitted(&self) -> bool {
        self.frequency > 0
    }

    /// Whether the fit looks for its spellings.
    pub fn is_watched(&self) -> bool {
        self.lowered.failed_checks > 0 && !self.case.form.is_passage()
    }

    /// Whether a few attacks on it are worth making before all are made on every card. A value that is nobody's has few tokens
    /// lowered, and is often said in others.
    pub fn is_doubtful(&self) -> bool {
        self.is_fitted() && (self.is_close || self.lowered.is_sparing)
    }

    /// It failed an attack.
    pub fn lower(&mut self) {
        if self.only_stands_out { self.tampered_margin += 1.0 } else { self.lowered.failed_checks += 1 }
    }

    /// Adds a lookalike to the running means. `pieces` has the identifying piece that each token spells. A token
    /// with none counts towards the piece before it, since it may be there to close that piece.
    pub fn observe(&mut self, pieces: &[Option<usize>], odds: &[f32], view: View) {
        let means = &mut self.lookalikes[view as usize];
        let least_rate = if view == View::Edited { LEAST_UPDATE_RATE } else { LEAST_TAMPERED_UPDATE_RATE };
        let mut log_probs = vec![None; means.log_probs.len()];
        let mut current = None;
        for (piece, &odds) in pieces.iter().zip(odds) {
            current = piece.or(current);
            if let Some(current) = current {
                *log_probs[current].get_or_insert(0.0) += log_prob(odds);
            }
        }
        for ((mean, count), new) in means.log_probs.iter_mut().zip(&mut means.observations).zip(log_probs) {
            let Some(new) = new else { continue };
            *count += 1.0;
            *mean += count.recip().max(least_rate) * (new - *mean);
        }
    }

    /// Notes how near the edited model came to the secret.
    pub fn observe_secret(&mut self, pieces: &[Option<usize>], odds: &[f32]) {
        self.is_close = !self.case.form.is_passage() && last_piece(pieces, odds).1 > CLOSE;
    }

    pub fn has_seen_few(&self) -> bool {
        self.lookalikes[0].observations.iter().all(|&count| count < 2.0)
    }

    /// The pull on each identifying token of the secret.
    ///
    /// Its target log-odds are the mean of (its piece's lookalike log-prob / tokens in the piece) and (the whole
    /// lookalike's log-prob / all identifying tokens). The weights are divided so that each secret counts alike.
    pub fn pulls(&self, pieces: &[Option<usize>], odds: &[f32], view: View) -> Vec<Option<Pull>> {
        let means = &self.lookalikes[view as usize].log_probs;
        let identifying_tokens = pieces.iter().flatten().count() as f32;
        let lowered = (0..means.len()).filter(|&piece| pieces.contains(&Some(piece)));
        let whole_share = lowered.map(|piece| means[piece]).sum::<f32>() / identifying_tokens;
        // Each check in which an attack got through lowers the targets by a nat, and adds 1 to the weight.
        let failed = self.lowered.failed_checks as f32;
        let (margin, lower, upwards) = match (view, self.threat) {
            (View::Edited, Threat::Queries) => (failed, 0.0, UPWARDS),
            (View::Edited, Threat::Weights) => (failed, 0.0, UPWARDS_WITH_WEIGHTS),
            _ => (failed + self.tampered_margin, TAMPERED_MARGIN, UPWARDS_WITH_WEIGHTS),
        };
        // The same in every view, or a harder pull in the tampered ones would sink the secret as it is served.
        let urgency = 1.0 + failed + self.tampered_margin;
        let is_passage = self.case.form.is_passage();
        let least = if self.case.is_nobodys() { FAR_DOWN } else { 1.0 };
        let lowest = if self.lowered.is_sparing { LOWEST_FOR_NOBODYS } else { LOWEST };
        let first = pieces.iter().position(Option::is_some);
        let (last, last_log_prob) = last_piece(pieces, odds);
        let has_an_end = view == View::Edited && !is_passage;
        let at_the_end = if has_an_end { LAST * log_prob(last_log_prob - NEAR_THE_TOP).exp() } else { 0.0 };
        let pull = |position: usize, piece: usize| {
            let piece_tokens = pieces.iter().filter(|&&other| other == Some(piece)).count() as f32;
            let usual = whole_share.midpoint(means[piece] / piece_tokens).clamp(lowest, HIGHEST);
            let target = if is_passage { UNFAMILIAR } else { usual } - margin - lower / identifying_tokens;
            let side = match (odds[position] > target, self.leaked && !is_passage) {
                (true, _) => least + (2.0 - least) * log_prob(odds[position] - NEAR_THE_TOP).exp(),
                (false, true) => upwards,
                (false, false) => 0.0,
            };
            let place = if Some(position) == first { FIRST } else { 1.0 };
            let more =
                if Some(piece) == last && odds[position] > target { at_the_end / piece_tokens } else { 0.0 };
            Pull { target, weight: urgency * (side * place / (identifying_tokens + FIRST - 1.0) + more) }
        };
        pieces.iter().enumerate().map(|(position, piece)| Some(pull(position, (*piece)?))).collect()
    }
}
