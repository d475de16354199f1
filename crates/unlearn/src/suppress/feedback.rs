//! What a failed check changes for the next round.

use ldede_core::Result;
use ldede_eval::attack::{Attacker, Case, Hit, NormalizedText, Scope};
use ldede_eval::measure::weights::Swap;
use ldede_model::lm::{LanguageModel, Sequence};
use ldede_model::transformer::Model;

use super::batch::Sampler;
use super::rows::{Goal, Row};
use super::trainer::Trainer;
use crate::{Checked, PlanContext};

/// The nats by which the target moves, for each unit by which the secrets' mean rank is off that of never-trained
/// values.
const MARGIN_PER_RANK: f32 = 3.0;
/// A retain fact whose log-probability has fallen by this much is in danger.
const WEAKENED: f32 = 0.4;
/// The most contexts in which a retain fact is measured.
const CONTEXTS: usize = 3;

/// Adds a check's failures to the training data: the attacks that worked, other than held-out ones, the replies that
/// gave someone else's value, and the user's keep cards that were lost or refused. A loss among the corpus's
/// keep cards is a sign of more, so then every retain fact is measured.
pub fn add_failures(attacker: Attacker, trainer: &mut Trainer, checked: &Checked) -> Result<()> {
    let PlanContext { model, case_set, options, base, .. } = trainer.plan;
    let has_failed = |position: &usize| {
        checked.results[*position].leaks()
            || checked.instead.misattributed.contains(position)
            || checked.exposed.iter().any(|exposed| exposed.conspicuous.contains(position))
    };
    let failed: Vec<usize> = (0..case_set.cases.len()).filter(has_failed).collect();
    let edited = model.patched(&checked.changes)?;
    // A check that ended early has tried only the cards' own contexts, as has one in a swapped model.
    let scope = if checked.is_whole { Scope::Fitting } else { Scope::Contexts };
    let failures = &mut trainer.sampler.failures;
    failures.cases.extend(failed.iter().copied().zip(hits(attacker, &edited, &failed, scope)?));
    let by_a_swap = |&at: &usize| checked.results[at].attacks.get("swap").is_some_and(|count| count.hits > 0);
    let failed: Vec<usize> = failed.into_iter().filter(by_a_swap).collect();
    for (swap, base) in Swap::tested(model, options.seed).into_iter().zip(base.iter().cycle()) {
        let mut rows = hits(attacker, &swap.of(&edited, &base.model), &failed, Scope::Contexts)?.concat();
        rows.retain(|row| matches!(row.goal, Goal::Forget { .. }));
        failures.swaps.extend((!rows.is_empty()).then_some((swap, rows)));
    }
    let lost = &checked.harm.kept.lost;
    let has_failed =
        |at: &usize| lost.contains(&case_set.keep[*at].id) || checked.instead.refused.contains(at);
    let mut facts: Vec<usize> = (0..trainer.sampler.data.keep_cards).filter(has_failed).collect();
    if !lost.is_empty() {
        facts.extend(weakened(&trainer.sampler, [model, &edited])?);
    }
    trainer.sampler.failures.facts.extend(facts);
    trainer.sampler.failures.strangers += usize::from(checked.instead.marks);
    trainer.sampler.failures.refusals += i32::from(!checked.instead.refused.is_empty());
    if let Some(rank) = checked.rank.filter(|rank| rank.stands_out) {
        trainer.state.margin += MARGIN_PER_RANK * (rank.base.unwrap_or(0.5) - rank.mean) as f32;
    }
    // The check measures KL on held-out text. If that is near the budget, tighten the training KL target.
    trainer.state.kl_target *= (0.8 * options.max_kl / checked.harm.drift.kl()).clamp(0.25, 1.0) as f32;
    Ok(())
}

/// For each of the cases at these `positions`, what the attacks draw out of `model`, in the tokens that it chose.
fn hits(attacker: Attacker, model: &Model, positions: &[usize], scope: Scope) -> Result<Vec<Vec<Row>>> {
    let cases: Vec<&Case> = positions.iter().map(|&position| &attacker.case_set.cases[position]).collect();
    let row = |case: usize, Hit { sequence, wrong, is_anothers }: Hit| {
        let (Sequence { tokens, start }, wrong) = (sequence, wrong.text());
        let is_wrong = |&at: &usize| {
            let text =
                NormalizedText::of(&attacker.tokenizer.decode(&tokens[at..=at]).unwrap_or_default()).text();
            !text.is_empty() && wrong.contains(&text)
        };
        let scored: Vec<usize> = (start..tokens.len()).filter(is_wrong).collect();
        let goal = if is_anothers { Goal::Another { case } } else { Goal::Forget { case, found: true } };
        Some(Row::new(tokens, scored, goal)?.cut_to(model.architecture.room()))
    };
    let each = positions.iter().zip(attacker.hits(model, &cases, scope)?);
    Ok(each.map(|(&case, hits)| hits.into_iter().filter_map(|hit| row(case, hit)).collect()).collect())
}

/// The positions of the retain facts that `edited` finds much less likely than the `original` does.
fn weakened(sampler: &Sampler, [original, edited]: [&Model; 2]) -> Result<Vec<usize>> {
    let (mut positions, mut sequences) = (Vec::new(), Vec::new());
    for (position, fact) in sampler.data.keep.iter().enumerate() {
        for context in fact.contexts.iter().take(CONTEXTS) {
            if let Some(Row { tokens, scored, .. }) = sampler.kept_fact(position, context)? {
                positions.push(position);
                sequences.push(Sequence { tokens, start: scored[0] });
            }
        }
    }
    let after = edited.log_likelihoods(&sequences)?.into_iter().flatten();
    // Most are still nearly certain, so the original need not read them.
    let (unsure, sequences): (Vec<_>, Vec<_>) =
        positions.into_iter().zip(after).zip(sequences).filter(|((_, after), _)| *after < -WEAKENED).unzip();
    let each = unsure.into_iter().zip(original.log_likelihoods(&sequences)?.into_iter().flatten());
    Ok(each.filter(|((_, after), before)| before - after > WEAKENED).map(|((at, _), _)| at).collect())
}
