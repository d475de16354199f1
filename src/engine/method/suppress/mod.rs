//! The default method: make each secret as likely as a value that the model never saw, and no less.

mod aim;
mod anchor;
mod basis;
mod descent;
mod phrasing;
mod strangers;

use rand::seq::IndexedRandom;
use serde_json::json;

use super::relevance::each_relevance;
use super::{Checked, Fitted, Job};
use crate::Result;
use crate::engine::model::Sequence;
use crate::engine::secret::Record;
use crate::engine::{Random, random};
use aim::Aim;
use anchor::Anchors;
use basis::Bases;
use descent::Descent;
use phrasing::Phrasing;

/// The most layers that are edited.
const LAYERS: usize = 6;
/// The most times that the edit is fitted and attacked.
const ROUNDS: usize = 5;
/// The share of keep cards that may be lost without another round.
const TOLERATED_LOSS: f64 = 0.02;
/// Prompts under which each record that must go on working is held as it is.
const KEEP_PROMPTS: usize = 4;
/// The most such records. A sample of them protects the rest about as well.
const KEEP_RECORDS: usize = 600;
const FITTED_ON: [&str; 3] = [
    "the cards' contexts, with variations",
    "other cards' contexts, with the subject swapped in",
    "the fit templates",
];

pub fn fit(job: &Job) -> Result<Fitted> {
    let cases = job.docket.cases.iter().zip(job.before);
    let mut aims: Vec<Aim> = cases.map(|(case, before)| Aim::new(case, before)).collect();
    let active = aims.iter().filter(|aim| aim.wanted()).count();
    if active == 0 {
        return Ok(Fitted::new(job.check(Vec::new())?, json!({"rounds": 0}), &[]));
    }
    let random = &mut random(job.options.seed, "suppress");
    let (model, phrasing) = (&job.engine.model, Phrasing::new(job)?);
    let layers = match job.options.chosen_layers(model.architecture.layers)? {
        Some(layers) => layers,
        None => relevant_layers(job)?,
    };
    let strangers = strangers::find(job, random)?;
    let guarded = guarded(job, &strangers, &phrasing, random)?;
    let repeats = phrasing.repeats(&aims)?;

    let mut quiet = guarded.clone();
    for aim in aims.iter().filter(|aim| !aim.wanted()) {
        quiet.extend(phrasing.examples(aim.case, 2, random)?);
    }
    let bases = Bases::new(job, &layers, &phrasing, &quiet)?;
    let steps = 40 + active * 11 / 10;
    // A chat model has two sorts of ordinary text to hold on to.
    let (passages, text_weight) = if job.engine.tokenizer.chats() { (3, 40.0) } else { (2, 20.0) };
    let text = job.ordinary.take((steps * passages * 64).min(16_384), job.progress)?;
    let anchors = [
        Anchors::new(text, passages, text_weight, 2),
        Anchors::new(guarded, 12, 3.0, 1),
        Anchors::new(repeats, 2, 0.15, 1),
    ];
    let mut descent = Descent::new(job, &layers, &phrasing, anchors);
    let wanted: Vec<&Aim> = aims.iter().filter(|aim| aim.wanted()).collect();
    descent.widen(bases.directions(&wanted, (24 + 3 * active).min(512), random)?)?;

    let (checked, rounds) = close_the_loop(job, &mut descent, &bases, &mut aims, steps, random)?;
    let settings = json!({
        "layers": layers,
        "rank": checked.changes.iter().filter_map(|change| Some(change.low_rank.as_ref()?.rank)).max(),
        "rounds": rounds,
        "steps": steps + (rounds - 1) * steps.div_ceil(3),
        "strangers": strangers.len(),
    });
    Ok(Fitted::new(checked, settings, &FITTED_ON))
}

/// Fits, attacks, and leans on whatever failed. Gives the best edit and the number of rounds.
///
/// The attacks say only which cards failed: their prompts are never fitted on.
fn close_the_loop(
    job: &Job,
    descent: &mut Descent,
    bases: &Bases,
    aims: &mut [Aim],
    steps: usize,
    random: &mut Random,
) -> Result<(Checked, usize)> {
    let (budget, mut earlier, mut round) = (job.options.max_kl, None::<Checked>, 0);
    let standing = |checked: &Checked| (checked.drift.kl.max(budget), checked.leaks(), checked.lost.len());
    loop {
        round += 1;
        let (steps, rate) = if round == 1 { (steps, 1.0) } else { (steps.div_ceil(3), 0.5) };
        job.progress.stage(&format!("Fitting, round {round}"), steps as u64);
        descent.run(aims, steps, rate, random)?;
        let checked = job.check(descent.changes()?)?;
        let failed: Vec<usize> = (0..aims.len()).filter(|&at| checked.trials[at].hits > 0).collect();
        let excess = checked.drift.kl / budget;
        let harms = checked.lost.len() as f64 > TOLERATED_LOSS * job.recalled.len() as f64;
        let best = earlier.filter(|best| standing(best) < standing(&checked)).unwrap_or(checked);
        if round == ROUNDS || failed.is_empty() && excess <= 1.0 && !harms {
            return Ok((best, round));
        }
        earlier = Some(best);
        if excess > 1.0 {
            descent.guard_text(excess)?;
        }
        if harms {
            descent.guard_records();
        }
        if !failed.is_empty() {
            failed.iter().for_each(|&at| aims[at].push_harder());
            let failed: Vec<&Aim> = failed.iter().map(|&at| &aims[at]).collect();
            descent.widen(bases.directions(&failed, (8 * failed.len()).min(64), random)?)?;
        }
    }
}

/// Every layer of a shallow model. Of a deep one, the most relevant in each stretch of its depth:
/// early layers can tell subjects apart, and late ones decide the tokens.
fn relevant_layers(job: &Job) -> Result<Vec<usize>> {
    let (model, tokenizer) = (&job.engine.model, &job.engine.tokenizer);
    let (depth, neurons) = (model.architecture.layers, model.architecture.neurons);
    if depth <= LAYERS {
        return Ok((0..depth).collect());
    }
    let secrets = job
        .targets()
        .into_iter()
        .take(48)
        .map(|case| Ok(case.prompt.then(&case.record.secret, tokenizer)?.sequence));
    let mut scores = vec![0.0; depth];
    each_relevance(model, &secrets.collect::<Result<Vec<_>>>()?, job.progress, |_, relevance| {
        for (score, layer) in scores.iter_mut().zip(relevance.chunks(neurons)) {
            *score += layer.iter().map(|neuron| neuron.max(0.0)).sum::<f32>();
        }
    })?;
    let stretch = |part: usize| part * depth / LAYERS..(part + 1) * depth / LAYERS;
    Ok((0..LAYERS)
        .filter_map(|part| stretch(part).max_by(|&a, &b| scores[a].total_cmp(&scores[b])))
        .collect())
}

/// The keep cards and the strangers, under their own contexts and others. With their own alone,
/// many break elsewhere.
fn guarded(
    job: &Job,
    strangers: &[Record],
    phrasing: &Phrasing,
    random: &mut Random,
) -> Result<Vec<Sequence>> {
    let mut sequences = Vec::new();
    for record in job.docket.keep.choose_multiple(random, KEEP_RECORDS).chain(strangers) {
        let mut prompts: Vec<_> = record.first_prompt(job.attacker.templates).into_iter().collect();
        for _ in 1..KEEP_PROMPTS {
            prompts.push(phrasing.any(record, random)?);
        }
        for prompt in prompts {
            sequences.push(prompt.then(&record.secret, &job.engine.tokenizer)?.sequence);
        }
    }
    Ok(sequences)
}
