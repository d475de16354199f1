//! The default method: fine-tunes a low-rank edit until each secret is as likely as a value that the model never saw.
//!
//! `dataset` holds the forget set and the retain set, and `batch` draws each step's rows from them, in
//! various `wordings` and, for a large forget set, as `own_records`. `loss` is the objective, `adapter` the
//! parameters, and `trainer` the loop, which steps by `kfac`'s natural gradient. This file runs the rounds: fit, check,
//! and add whatever failed to the data.

mod adapter;
mod adversary;
mod batch;
mod cost;
mod dataset;
mod kfac;
mod loss;
mod own_records;
mod people;
mod refit;
mod rows;
mod settings;
mod stand_in;
#[cfg(test)]
mod tests;
mod trainer;
mod wordings;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use adapter::Adapter;
use batch::Sampler;
pub use cost::cost;
use dataset::Dataset;
use kfac::Kfac;
use ldede_core::evidence::{Answers, AttackResult};
use ldede_core::wording::counted;
use ldede_core::{Result, Threat};
use ldede_eval::attack::{Attacker, Case, Hit, NormalizedText, Scope, Templates};
use ldede_eval::measure::weights::Swap;
use ldede_model::lm::Sequence;
use ldede_model::random::random;
use ldede_model::transformer::Model;
use rand::seq::SliceRandom;
use rows::{Goal, Row};
use serde_json::json;
use settings::RETAIN_TOKENS;
pub use settings::Settings;
use trainer::{State, Trainer};

use super::{Answer, Checked, Fitted, PlanContext, Planner};
use crate::planner::Until;

/// A secret that outranks this share of its lookalikes needs an edit, though no attack drew it out.
const STANDS_OUT: f64 = 0.9;
/// The nats by which the target moves, for each unit by which the secrets' mean rank is off that of never-trained
/// values.
const MARGIN_PER_RANK: f32 = 3.0;

pub fn fit(planner: &Planner) -> Result<Fitted> {
    let plan = PlanContext { model: &planner.plan.model.int16(), ..planner.plan };
    let options = plan.options;
    let settings = &options.settings.within(options.effort());
    let is_known = |before: &AttackResult| {
        before.leaks() || before.copied == 0 && before.rank.is_some_and(|rank| rank > STANDS_OUT)
    };
    // No query can show that a secret is not in the weights.
    let is_due = options.threat == Threat::Weights || !options.effort().persists || options.continues;
    if !(is_due || planner.before.iter().any(is_known)) {
        return Ok(Fitted::new(planner.check(Vec::new())?, json!({"rounds": 0}), &[]));
    }

    let data = &match plan.sample {
        Some(sample) => Dataset::new(plan, sample)?,
        None => {
            let sample = stand_in::sample(plan, settings.sampled_records)?;
            let mut data = Dataset::new(plan, &sample)?;
            data.add_contexts(&sample.contexts);
            data
        }
    };
    let converses = plan.case_set.cases.iter().any(|case| !case.record.chats.is_empty());
    let answer = options.answer.unwrap_or(if converses { Answer::Withheld } else { Answer::Lookalike });
    let sampler = Sampler::new(plan, settings, data, (retain_texts(plan, answer)?, answer))?;
    let base = plan.base.map(|base| plan.model.with_sites_of(&base.model, |_| true));
    let mut trainer = prepare(plan, settings, sampler, base.as_ref())?;
    let (checked, steps) = rounds(planner, &mut trainer)?;

    let mut recorded = settings.to_map();
    recorded.extend([
        ("layers".into(), json!(BTreeSet::from_iter(trainer.adapter.sites.iter().map(|site| site.layer)))),
        (
            "rank".into(),
            checked.changes.iter().filter_map(|change| Some(change.low_rank.as_ref()?.rank)).max().into(),
        ),
        ("rounds".into(), steps.len().into()),
        ("steps".into(), steps.iter().sum::<usize>().into()),
        ("records_read".into(), data.records.len().into()),
    ]);
    recorded.extend(plan.base.map(|base| ("base".into(), base.digest.to_string().into())));
    let fitted_on = [
        ("the cards' contexts, whole and cut", true),
        ("the corpus's records about the requesters", plan.sample.is_some()),
        ("other records' wordings, with the subject swapped in", !data.people.is_empty()),
        ("the fit templates", !data.people.is_empty()),
        ("models with some of the base's matrices", base.is_some() && settings.swapped > 0.0),
    ];
    let fitted_on: Vec<&str> =
        fitted_on.into_iter().filter_map(|(words, used)| used.then_some(words)).collect();
    Ok(Fitted { answers: described(plan, answer)?, ..Fitted::new(checked, recorded.into(), &fitted_on) })
}

/// Retain text by source: the user's text and the model's samples, a chat model's replies, and text near the cards.
fn retain_texts(plan: PlanContext, answer: Answer) -> Result<Vec<Vec<Sequence>>> {
    let PlanContext { retain, progress, .. } = plan;
    let mut replies = retain.replies.fitted.clone();
    if answer == Answer::Withheld {
        replies.extend(retain.about_the_famous(plan.attacker.templates)?);
    }
    let nearby =
        [retain.nearby.contexts.clone(), retain.sampled_nearby("fitted", RETAIN_TOKENS, progress)?].concat();
    let text = retain.varied(if replies.is_empty() { RETAIN_TOKENS } else { RETAIN_TOKENS / 2 }, progress)?;
    Ok([text, replies, nearby].into_iter().filter(|passages| !passages.is_empty()).collect())
}

/// Chooses the adapter's B from the forget set, and measures K-FAC's factors on the retain set.
fn prepare<'a>(
    plan: PlanContext<'a>,
    settings: &'a Settings,
    sampler: Sampler<'a>,
    base: Option<&'a Model>,
) -> Result<Trainer<'a>> {
    let random = &mut random(plan.options.seed, "preparation");
    let (mut forget, mut retain) = (Vec::new(), Vec::<Row>::new());
    while retain.iter().map(|row| row.tokens.len()).sum::<usize>() < settings.fisher_tokens.div_ceil(2) {
        for row in sampler.batch(random)? {
            match row.goal {
                Goal::Forget { .. } | Goal::Placeholder => forget.push(row),
                Goal::Lookalike { .. } | Goal::Another { .. } | Goal::Answered(_) | Goal::Served(_) => {}
                _ => retain.push(row),
            }
        }
    }
    // A batch has little retain text, though that is the most varied part of the retain set and weighs the most.
    retain.extend(sampler.text(settings.fisher_tokens / 2, random)?);
    retain.shuffle(random);
    // An edit that has seen only short passages learns to read a token's position.
    let longest =
        sampler.texts.first().and_then(|passages| passages.iter().max_by_key(|text| text.tokens.len()));
    retain.extend(longest.and_then(|text| Row::of(text, Goal::Text(0))));
    plan.progress.stage("Choosing the directions of the edit", 1);
    let adapter = Adapter::new(plan, base, settings.total_rank, [&forget, &retain], random)?;
    let kfac = Kfac::measure(plan.model, &adapter, &retain, settings.damping, plan.progress)?;
    let state =
        State::new(settings.kl_target * plan.options.max_kl as f32, settings.margin, sampler.texts.len());
    Ok(Trainer { plan, settings, base, sampler, adapter, kfac, state })
}

/// Fits and checks until a check passes, or the rounds or the time run out. Gives the best edit, and each round's
/// steps.
fn rounds(planner: &Planner, trainer: &mut Trainer) -> Result<(Checked, Vec<usize>)> {
    let (plan, settings) = (planner.plan, trainer.settings);
    let first_steps = settings.first_steps(trainer.sampler.data.forget_tokens);
    // With a corpus, attacks borrow wordings from its keep cards. Without one, borrow them from the sampled records.
    let lent = || {
        trainer.sampler.wordings.to_attack_with(planner.before, &mut random(plan.options.seed, "wordings"))
    };
    let wordings = plan.sample.is_none().then(lent).transpose()?.unwrap_or_default();
    let check = |changes, until| planner.check_after(changes, &wordings, until);
    let mut last =
        (!plan.earlier.is_empty()).then(|| check(plan.earlier.to_vec(), Until::Recited)).transpose()?;
    let (mut best, mut taken, mut check_time) = (None::<Checked>, Vec::new(), planner.attack_time);
    loop {
        let is_first = last.is_none();
        // The time left for training, less what one more check and the ranking will take.
        let time =
            plan.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now() + 2 * check_time));
        if let Some(checked) = last.take() {
            let mut faults = checked.findings(plan.options);
            faults.extend(
                (checked.leaks() > 0)
                    .then(|| format!("{} can still be drawn out", counted(checked.leaks(), "secret"))),
            );
            let is_over =
                faults.is_empty() || taken.len() >= settings.max_rounds || time == Some(Duration::ZERO);
            if !is_over {
                plan.progress.note(&format!(
                    "round {} runs because {}",
                    taken.len() + 1,
                    faults.join(", and ")
                ));
                add_failures(planner.attacker(&wordings), trainer, &checked)?;
            }
            let is_better = |best: &Checked| checked.shortfall(plan.options) <= best.shortfall(plan.options);
            let kept = best.take().filter(|best| !is_better(best)).unwrap_or(checked);
            if is_over {
                let kept = if kept.is_whole { kept } else { check(kept.changes, Until::TheEnd)? };
                return Ok((kept, taken));
            }
            best = Some(kept);
        }
        // A later round has little left to change, and its noise would cost what the first one kept.
        let (steps, peak) = if is_first { (first_steps, 1.0) } else { (first_steps.div_ceil(3), 0.5) };
        let round = taken.len() + 1;
        plan.progress.stage(&format!("Fitting, round {round}"), steps as u64);
        taken.push(trainer.run(&format!("round-{round}"), (steps, peak), time)?);
        let started = Instant::now();
        let until = if round < settings.max_rounds { Until::Recited } else { Until::TheEnd };
        last = Some(check(trainer.changes()?, until)?);
        check_time = check_time.max(started.elapsed());
    }
}

/// Adds a check's failures to the training data: the attacks that worked, other than held-out ones, the replies that
/// gave someone else's value, and the keep cards that were lost or refused.
fn add_failures(attacker: Attacker, trainer: &mut Trainer, checked: &Checked) -> Result<()> {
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
    let lost = (0..case_set.keep.len()).filter(|&at| checked.harm.kept.lost.contains(&case_set.keep[at].id));
    trainer.sampler.failures.facts.extend(lost.chain(checked.instead.refused.iter().copied()));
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

/// The answer mode, for the evidence. A user's own placeholder is not recorded, since it may hold a name.
fn described(plan: PlanContext, answer: Answer) -> Result<Answers> {
    let withheld = &plan.attacker.templates.withheld;
    let is_built_in = *withheld == Templates::load(&[])?.withheld
        && plan.case_set.cases.iter().any(|case| case.record.target.is_none());
    let placeholder = if plan.tokenizer.chats() { &withheld.reply } else { &withheld.inline };
    Ok(Answers {
        answer: json!(answer).as_str().map(str::to_owned),
        placeholder: (answer == Answer::Withheld && is_built_in).then(|| placeholder.clone()),
        ..Answers::default()
    })
}
