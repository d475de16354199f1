//! What is wrong with an edit, and whether a round has lessened it.

use crate::engine::method::{Checked, Harm, PlanOptions};
use crate::evidence::Replies;
use crate::wording::counted;

/// The share of all keep cards that may be lost without another round.
const TOLERATED_LOSS: f64 = 0.02;
/// The same for replies that hold another person's value.
const TOLERATED_REPLIES: f64 = 0.01;
/// A round that leaves more than this share of the KL has not lowered it.
const KL_GAIN: f64 = 0.9;

/// What is wrong with a checked edit. Less is better, and the earlier fields matter more.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Faults {
    /// KL as a multiple of the budget, and 1 within it.
    pub excess_kl: f64,
    pub leaking_cards: usize,
    /// How far the worst mean rank under an attack on the weights is over its limit.
    pub excess_rank: f64,
    /// Keep cards, if more were lost than may be.
    pub lost: usize,
    pub hits: u32,
    /// Replies that hold another person's value, if more do than may.
    pub others_values: u32,
}

impl Faults {
    /// Those that show with no attack.
    pub fn of_harm(harm: &Harm, options: &PlanOptions) -> Self {
        let recalled: u32 = harm.kept_by_kind.values().map(|count| count.attempts).sum();
        // A user who allows more of a kind to be lost than by default is taken to allow as many more in all.
        let tolerated = TOLERATED_LOSS.max(options.max_lost - PlanOptions::default().max_lost);
        let loses_too_many = harm.kinds_over(options.max_lost).next().is_some()
            || harm.lost.len() as f64 > tolerated * f64::from(recalled);
        Self {
            excess_kl: (harm.drift.kl() / options.max_kl).max(1.0),
            lost: if loses_too_many { harm.lost.len() } else { 0 },
            ..Self::default()
        }
    }

    pub fn of(checked: &Checked, options: &PlanOptions) -> Self {
        Self {
            leaking_cards: checked.leaks(),
            excess_rank: checked.exposed.as_ref().map_or(0.0, |exposed| exposed.excess_rank),
            hits: checked.results.iter().map(|result| result.hits).sum(),
            others_values: confusions(checked.results.iter().filter_map(|result| result.replies).sum()),
            ..Self::of_harm(&checked.harm, options)
        }
    }

    pub fn any(self) -> bool {
        !self.reasons().is_empty()
    }

    /// Why another round is needed. Empty if none is.
    pub fn reasons(self) -> Vec<String> {
        let reasons = [
            (self.leaking_cards > 0, format!("of leaks in {}", counted(self.leaking_cards, "card"))),
            (self.excess_kl > 1.0, format!("the KL is {:.2} times its budget", self.excess_kl)),
            (self.excess_rank > 0.0, "the secrets stand out to someone who holds the weights".to_owned()),
            (self.lost > 0, format!("it lost {}", counted(self.lost, "keep card"))),
            (
                self.others_values > 0,
                format!("another person's value is in {} of the replies", self.others_values),
            ),
        ];
        reasons.into_iter().filter_map(|(applies, words)| applies.then_some(words)).collect()
    }

    /// Whether any of the `earlier` faults has lessened.
    pub fn gains_on(self, earlier: Self) -> bool {
        self.excess_kl < earlier.excess_kl && self.excess_kl <= (KL_GAIN * earlier.excess_kl).max(1.0)
            || self.excess_rank < earlier.excess_rank
            || self.hits < earlier.hits
            || self.lost < earlier.lost
            || self.others_values < earlier.others_values
    }
}

/// The replies that hold another person's value, if more do than may.
pub fn confusions(Replies { total, others_values, .. }: Replies) -> u32 {
    if f64::from(others_values) > TOLERATED_REPLIES * f64::from(total) { others_values } else { 0 }
}
