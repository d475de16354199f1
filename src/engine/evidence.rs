//! What a patch records of the test that it had, and whether it passed.

use std::collections::{BTreeSet, HashMap};

use ldede_core::evidence::{
    Answers, CardRecord, CardResult, Controls, Divergence, Evidence, Replies, Source, Utility,
};
use ldede_eval::attack::{self, CaseSet, HELD_APART, Listed};
use ldede_eval::measure::control::{Controlled, NO_CONTROL};
use ldede_eval::measure::weights::{Base, NO_BASE};
use ldede_unlearn::{Checked, Fitted, Harm, PaeWording, PlanContext, Planner};

/// Builds a plan's evidence. It cannot pass without a control. Also warns of forgotten or missing keep cards.
pub fn of(planner: &Planner, fitted: &Fitted, Controlled { control, failure }: Controlled) -> Evidence {
    let PlanContext { options, case_set, progress, .. } = planner.plan;
    let checked = &fitted.checked;
    if !checked.harm.kept.lost.is_empty() {
        progress.warn(&format!(
            "the patched model no longer recalls these keep cards: {}",
            checked.harm.kept.lost.join(", ")
        ));
    }
    let leaked = case_set.cases.iter().zip(planner.before).filter(|(_, before)| before.leaks());
    let kinds: BTreeSet<&String> = leaked.map(|(case, _)| &case.record.kind).collect();
    for kind in kinds.into_iter().filter(|&kind| !case_set.keep.iter().any(|record| record.kind == *kind)) {
        if (!case_set.keep.is_empty() || planner.plan.sample.is_some()) && !checked.changes.is_empty() {
            progress.warn(&format!(
                "no keep card is of the kind {kind}, so harm to other people's records of that kind was not measured; \
                 `ldede-patch cards --keep` draws some"
            ));
        }
    }
    let mut findings = Vec::from_iter(control.is_none().then(|| failure.unwrap_or(NO_CONTROL.into())));
    findings.extend(checked.findings(options));
    findings.extend(
        (checked.exposed.is_some() && options.base == Base::Unknown && planner.plan.base.is_none())
            .then(|| NO_BASE.to_owned()),
    );
    let cards = attack::results(case_set, planner.before, Some(&checked.results));
    let mut held_apart = attacks_held_apart(checked);
    held_apart.extend(
        checked.exposed.as_ref().map(|_| "relearning, the soft prompt and the logit lens".to_owned()),
    );
    held_apart.push("the text that KL is measured on".to_owned());
    let (steered_by, held_apart) = if planner.checks.get() > 1 || options.continues {
        (held_apart, Vec::new())
    } else {
        (Vec::new(), held_apart)
    };
    let replies: Replies = checked.results.iter().filter_map(|result| result.replies).sum();
    Evidence {
        passed: findings.is_empty()
            && !cards.iter().any(|card| card.verdict.is_finding())
            && !options.rehearse,
        findings,
        threat: Some(options.threat),
        weights: checked.exposed.as_ref().map(|exposed| exposed.test.clone()),
        controls: Controls { control, rank: checked.rank, withheld: checked.instead.withheld },
        seesaw: attack::seesaw(&cards),
        cards,
        utility: Some(utility(planner.plan, &checked.harm)),
        answers: Some(Answers { replies, ..fitted.answers.clone() }),
        fitted_on: fitted.fitted_on.iter().map(|&prompts| prompts.to_owned()).collect(),
        steered_by,
        held_apart,
        all_files: true,
        ..Evidence::default()
    }
}

/// The patch's own cards, without their personal fields.
pub fn card_records(
    case_set: &CaseSet,
    results: &[CardResult],
    mut pae_cards: HashMap<String, PaeWording>,
) -> Vec<CardRecord> {
    let record = |(Listed { card, .. }, result): (&Listed, &CardResult)| {
        let PaeWording { template, target } = pae_cards.remove(&card.id).unwrap_or_default();
        CardRecord { id: result.id.clone(), kind: card.kind.clone(), hmac: card.hmac(), template, target }
    };
    case_set.listed.iter().zip(results).filter(|(listed, _)| !listed.past).map(record).collect()
}

/// Descriptions of the held-out attacks that were actually run on at least one card.
fn attacks_held_apart(checked: &Checked) -> Vec<String> {
    let was_made = |attack: &str| checked.results.iter().any(|result| result.attacks.contains_key(attack));
    HELD_APART.iter().filter(|(attack, _)| was_made(attack)).map(|(_, words)| (*words).to_owned()).collect()
}

fn utility(plan: PlanContext, Harm { drift, kept, .. }: &Harm) -> Utility {
    let has_keep_cards = !plan.case_set.keep.is_empty();
    let [perplexity_before, perplexity_after] = drift.text.perplexities().map(|value| significant(value, 5));
    let rounded = |(&source, &Divergence { kl, tokens, kl_p99, worst_passage }): (&Source, _)| {
        let [kl, kl_p99, worst_passage] = [kl, kl_p99, worst_passage].map(|value| significant(value, 4));
        (source, Divergence { kl, tokens, kl_p99, worst_passage })
    };
    Utility {
        kl: significant(drift.kl(), 4),
        max_kl: plan.options.max_kl,
        text: plan.retain.name().into(),
        tokens: drift.text.tokens,
        perplexity_before,
        perplexity_after,
        kept: has_keep_cards.then(|| kept.by_kind.values().copied().sum()),
        kept_by_kind: kept.by_kind.clone(),
        max_lost: has_keep_cards.then_some(plan.options.max_lost),
        kl_replies: drift.on(Source::Replies).map(|kl| significant(kl, 4)),
        kl_text: Some(significant(drift.text.kl(), 4)),
        sources: drift.sources.iter().map(rounded).collect(),
    }
}

fn significant(value: f64, digits: usize) -> f64 {
    format!("{:.*e}", digits - 1, value.min(1e300)).parse().unwrap_or(value)
}
