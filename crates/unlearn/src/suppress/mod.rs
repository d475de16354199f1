//! The default method: fine-tunes a low-rank edit until each secret is as likely as a value that the model never saw.
//!
//! `dataset` holds the forget set and the retain set, and `batch` draws each step's rows from them, in
//! various `wordings` and, for a large forget set, as `own_records`. `loss` is the objective, `adapter` the
//! parameters, and `trainer` the loop, which steps by `kfac`'s natural gradient. This file runs the rounds: fit, check,
//! and take `feedback` from whatever failed.

mod adapter;
mod adversary;
mod batch;
mod cost;
mod dataset;
mod feedback;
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
use ldede_eval::attack::Templates;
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
                feedback::add_failures(planner.attacker(&wordings), trainer, &checked)?;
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
