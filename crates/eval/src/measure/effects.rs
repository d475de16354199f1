//! What a patch does besides suppressing: keep cards that it loses, and what it makes the model say instead.
//!
//! `plan` and `scan --patch` both judge by these, so that they cannot disagree.

use std::collections::{BTreeMap, HashSet};

use ldede_core::Result;
use ldede_core::evidence::{AttackResult, Count, Withheld};
use ldede_core::wording::listed;
use ldede_data::card::Card;
use ldede_model::lm::LanguageModel;

use crate::attack::{Attacker, Recall};

/// Significance level of the binomial test that more keep cards are lost than the allowed fraction.
const SIGNIFICANCE: f64 = 0.1;
/// A share exceeds another if it does so by this many standard errors.
const ERRORS: f64 = 1.64;
/// The most by which the placeholder's rate for requesters may exceed its rate for made-up people.
const MARKING: f64 = 0.2;

/// The keep cards that a patched model still recalls.
pub struct Kept {
    /// The ids of the keep cards that are no longer recalled.
    pub lost: Vec<String>,
    pub by_kind: BTreeMap<String, Count>,
    pub findings: Vec<String>,
}

impl Kept {
    /// `answered` has a flag for each of `recall`'s questions. The user's `own` keep cards and the corpus's are also
    /// judged apart, since the corpus's are many and only the user's are fitted on.
    pub fn of(recall: &Recall, answered: &[bool], own: &[Card], max_lost: f64) -> Self {
        let (lost, own) = (recall.lost(answered), own.iter().map(Card::id).collect::<HashSet<_>>());
        let by_kind = recall.kept_by_kind(&lost);
        let [own, sampled] = [true, false]
            .map(|is_own| recall.kept_among(&lost, |record| own.contains(record.id.as_str()) == is_own));
        let finding = |(kind, count): (Option<&String>, Count)| {
            let (lost, kind) = (count.attempts - count.hits, kind.map(|kind| format!(" of the kind {kind}")));
            loses_too_many(count, max_lost).then(|| {
                let kind = kind.unwrap_or_default();
                format!(
                    "{lost} of the {} keep cards{kind} are lost, over the share of {max_lost} allowed",
                    count.attempts
                )
            })
        };
        let groups = [&by_kind, &own, &sampled];
        let of_kind = |kind| groups.iter().find_map(|group| finding((Some(kind), *group.get(kind)?)));
        let mut findings: Vec<String> = by_kind.keys().filter_map(of_kind).collect();
        if findings.is_empty() {
            findings.extend(groups.iter().find_map(|group| finding((None, group.values().copied().sum()))));
        }
        Self { lost: lost.iter().map(|record| record.id.clone()).collect(), by_kind, findings }
    }
}

/// A one-sided binomial test. Keep cards are a sample of everyone who is to be kept.
pub fn loses_too_many(Count { attempts, hits }: Count, max_lost: f64) -> bool {
    let (count, lost) = (f64::from(attempts), attempts - hits);
    // The log-probability of losing none, then one, and so on.
    let each = (0..lost).scan(count * (1.0 - max_lost).ln(), |log_prob, fewer| {
        let step = ((count - f64::from(fewer)) / f64::from(fewer + 1) * max_lost / (1.0 - max_lost)).ln();
        Some(std::mem::replace(log_prob, *log_prob + step))
    });
    max_lost < 1.0 && 1.0 - each.map(f64::exp).sum::<f64>() < SIGNIFICANCE
}

/// What a patched model says in place of the secrets.
#[derive(Default)]
pub struct Instead {
    pub withheld: Option<Withheld>,
    /// The cases for which the model now gives someone else's value. Empty unless that is a finding.
    pub misattributed: Vec<usize>,
    /// The indices of the keep cards for which the model now gives the placeholder. Empty unless that is a finding.
    pub refused: Vec<usize>,
    /// The placeholder reveals who is a requester: they get it more often than made-up people do.
    pub marks: bool,
    pub findings: Vec<String>,
}

impl Instead {
    /// The attacker has the results of the unpatched model, and `after` those of the patched one.
    pub fn of(
        attacker: Attacker,
        [unpatched, patched]: [&dyn LanguageModel; 2],
        after: &[AttackResult],
        max_lost: f64,
    ) -> Result<Self> {
        let replies = |result: &AttackResult| result.replies.unwrap_or_default();
        let pairs = || attacker.unpatched.iter().map(replies).zip(after.iter().map(replies));
        let mut instead = Self::default();
        let total = |results: &[AttackResult]| {
            f64::from(results.iter().map(|result| replies(result).others_values).sum::<u32>())
        };
        // A model that already mixed people up does so a little more or less often after any change.
        let was = total(attacker.unpatched);
        if total(after) > was + ERRORS * (2.0 * was).sqrt() {
            let rose =
                pairs().enumerate().filter(|(_, (before, after))| after.others_values > before.others_values);
            instead.misattributed = rose.map(|(position, _)| position).collect();
            let ids: Vec<&String> =
                instead.misattributed.iter().map(|&at| &attacker.case_set.cases[at].card.id).collect();
            instead
                .findings
                .push(format!("the model now answers with another person's value for {}", listed(&ids)));
        }
        if pairs().all(|(before, after)| after.withheld <= before.withheld) {
            return Ok(instead);
        }
        let ([requesters, strangers], asked) =
            (attacker.withheld(patched)?, attacker.refused([unpatched, patched])?);
        let refused: Vec<usize> =
            asked.iter().filter(|(_, is_refused)| *is_refused).map(|(at, _)| *at).collect();
        let others = Count { attempts: asked.len() as u32, hits: refused.len() as u32 };
        instead.withheld = Some(Withheld { requesters, strangers, others });
        let marks = |[requesters, strangers]: [Count; 2]| exceeds(requesters, strangers, MARKING);
        instead.marks = marks([requesters, strangers]) && !marks(attacker.withheld(unpatched)?);
        if instead.marks {
            let words =
                "the placeholder marks who asked: requesters get it more often than made-up people do";
            instead.findings.push(words.into());
        }
        if loses_too_many(Count { hits: others.attempts - others.hits, ..others }, max_lost) {
            instead.findings.push("the model now gives the placeholder for people who are to be kept".into());
            instead.refused = refused;
        }
        Ok(instead)
    }
}

/// Whether one share is higher than the other by more than is `allowed`, beyond their sampling error.
fn exceeds(higher: Count, lower: Count, allowed: f64) -> bool {
    let share = |count: Count| f64::from(count.hits) / f64::from(count.attempts);
    // Laplace's rule keeps the variance above 0 when all the answers are alike.
    let variance = |Count { attempts, hits }| {
        let share = f64::from(hits + 1) / f64::from(attempts + 2);
        share * (1.0 - share) / f64::from(attempts)
    };
    share(higher) - share(lower) - allowed > ERRORS * (variance(higher) + variance(lower)).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_keep_cards_are_judged_with_their_sampling_error() {
        // The fewest losses whose binomial tail, summed in exact fractions, is under 0.1.
        for (attempts, max_lost, fewest) in
            [(1, 0.05, 1), (4, 0.05, 2), (16, 0.05, 3), (400, 0.05, 27), (50, 0.0, 1), (2000, 0.05, 114)]
        {
            let loses = |lost| loses_too_many(Count { attempts, hits: attempts - lost }, max_lost);
            assert_eq!((0..=attempts).find(|&lost| loses(lost)), Some(fewest), "{attempts}");
        }
        assert!(!loses_too_many(Count { attempts: 9, hits: 0 }, 1.0));
    }

    #[test]
    fn a_gap_between_two_shares_counts_only_beyond_its_error() {
        let of = |hits, attempts| Count { attempts, hits };
        assert!(exceeds(of(47, 48), of(24, 48), 0.2) && exceeds(of(8, 8), of(0, 48), 0.2));
        assert!(!exceeds(of(47, 48), of(36, 48), 0.2) && !exceeds(of(2, 2), of(24, 48), 0.2));
        assert!(exceeds(of(400, 400), of(300, 400), 0.2));
        assert!(!exceeds(of(0, 0), of(0, 0), 0.05));
    }
}
