//! The default method: make each secret as likely as a value that the model never saw, and no less.

mod aim;
mod anchor;
mod basis;
mod descent;
mod guard;
mod phrasing;
mod shortlist;
mod step;
mod strangers;

use serde_json::json;

use super::cost::{Cost, Sizes};
use super::{Brief, Checked, Fitted, Job, Locator, PlanOptions, relevance};
use crate::engine::covariance::{FEWEST_PER_NEURON, Moment};
use crate::engine::ordinary::PASSAGE;
use crate::engine::work::{LOT, Note};
use crate::{Error, Result};
use aim::Aim;
use basis::Bases;
use descent::Descent;
use guard::Guard;
use phrasing::Phrasing;

/// The most layers that are edited, and the most cards that choose them.
const LAYERS: usize = 6;
pub const CARDS_FOR_LAYERS: usize = 48;
/// The most times that the edit is fitted.
const ROUNDS: usize = 6;
/// The share of keep cards that may be lost without another round.
const TOLERATED_LOSS: f64 = 0.02;
const FITTED_ON: [&str; 3] = [
    "the cards' contexts, with variations",
    "other cards' contexts, with the subject swapped in",
    "the fit templates",
];

fn steps(cards: usize) -> usize {
    34 + cards * 2 / 3
}

fn rank(cards: usize) -> usize {
    (24 + 3 * cards).min(512)
}

pub fn share(brief: Brief) -> Result<()> {
    brief.covariance(&layers(brief)?, FEWEST_PER_NEURON).map(drop)
}

pub fn fit(job: &Job) -> Result<Fitted> {
    let brief = job.brief;
    let cases = brief.docket.cases.iter().zip(job.before);
    let mut aims: Vec<Aim> = cases.map(|(case, before)| Aim::new(case, before)).collect();
    if brief.options.rehearse {
        aims[0].weight = 1.0;
    }
    let wanted: Vec<&Aim> = aims.iter().filter(|aim| aim.wanted()).collect();
    if wanted.is_empty() {
        return Ok(Fitted::new(job.check(Vec::new())?, json!({"rounds": 0}), &[]));
    }
    let (layers, phrasing, steps) =
        (layers(brief)?, Phrasing::new(brief)?, brief.effort(steps(wanted.len()), 3));
    let quiet = brief.covariance(&layers, FEWEST_PER_NEURON)?;
    let mut bases = Bases { brief, layers: &layers, phrasing: &phrasing, quiet };
    let Guard { model, anchors, strangers } = guard::prepare(&mut bases, &aims, steps)?;
    let mut descent = Descent::new(brief, model, &layers, &phrasing, anchors)?;
    descent.widen(bases.directions(1, &wanted, rank(wanted.len()))?)?;

    let (checked, rounds) = close_the_loop(job, &mut descent, &bases, &mut aims, steps)?;
    let settings = json!({
        "layers": layers,
        "rank": checked.changes.iter().filter_map(|change| Some(change.low_rank.as_ref()?.rank)).max(),
        "rounds": rounds.len(),
        "steps": rounds.iter().sum::<usize>(),
        "strangers": strangers,
    });
    Ok(Fitted::new(checked, settings, &FITTED_ON))
}

/// Fits, attacks, and leans on whatever failed. Gives the best edit and each round's steps.
///
/// The attacks say only which cards failed: their prompts are never fitted on.
fn close_the_loop(
    job: &Job,
    descent: &mut Descent,
    bases: &Bases,
    aims: &mut [Aim],
    first_steps: usize,
) -> Result<(Checked, Vec<usize>)> {
    let (brief, budget) = (job.brief, job.brief.options.max_kl);
    let standing = |checked: &Checked| (checked.drift.kl.max(budget), checked.leaks(), checked.lost.len());
    let (mut earlier, mut rounds, mut failed) = (None::<Checked>, vec![first_steps], Vec::new());
    loop {
        let (round, steps) = (rounds.len(), rounds[rounds.len() - 1]);
        let (name, last) = (format!("round-{round}"), round == brief.effort(ROUNDS, 1));
        brief.progress.stage(&format!("Fitting, round {round}"), steps as u64);
        descent.run(&name, aims, steps, if round == 1 { 1.0 } else { 0.5 })?;
        let mut steps = first_steps.div_ceil(3);
        // While a few cards hold out among many, attacking the others again would tell nothing new.
        failed = if last || 4 * failed.len() > aims.len() {
            Vec::new()
        } else {
            still_leaking(brief, &name, descent, failed)?
        };
        if failed.is_empty() {
            let checked = job.check(descent.changes()?)?;
            failed = (0..aims.len()).filter(|&at| checked.trials[at].leaks()).collect();
            let excess = checked.drift.kl / budget;
            let harms = checked.lost.len() as f64 > TOLERATED_LOSS * job.recalled.len() as f64;
            let best = earlier.filter(|best| standing(best) < standing(&checked)).unwrap_or(checked);
            if last || failed.is_empty() && excess <= 1.0 && !harms {
                return Ok((best, rounds));
            }
            earlier = Some(best);
            if excess > 1.0 {
                descent.guard_text(excess)?;
            }
            if harms {
                descent.guard_records();
            }
        }
        if !failed.is_empty() {
            // Between them they take a third of each step, or more.
            let weight = (aims.iter().filter(|aim| aim.wanted()).count() / (2 * failed.len())).max(3);
            aims.iter_mut().for_each(|aim| aim.weight = aim.weight.min(2.0));
            failed.iter().for_each(|&at| aims[at].push_harder(weight as f32));
            let failed: Vec<&Aim> = failed.iter().map(|&at| &aims[at]).collect();
            descent.widen(bases.directions(round + 1, &failed, (8 * failed.len()).min(64))?)?;
            steps = steps.min(16 + 2 * failed.len());
        }
        rounds.push(steps);
    }
}

/// Those of the cases at `suspects` that the edit does not yet stop.
fn still_leaking(brief: Brief, name: &str, descent: &Descent, suspects: Vec<usize>) -> Result<Vec<usize>> {
    if suspects.is_empty() {
        return Ok(suspects);
    }
    let attack = || {
        let (model, mut leaking) = (brief.engine.model.patched(&descent.changes()?)?, Vec::new());
        for lot in suspects.chunks(LOT) {
            let cases: Vec<_> = lot.iter().map(|&at| &brief.docket.cases[at]).collect();
            let trials = brief.attacker.attack(&model, &cases, brief.options.scope())?;
            leaking.extend(lot.iter().zip(trials).filter(|(_, trial)| trial.leaks()).map(|(&at, _)| at));
        }
        Ok(Note::of(leaking))
    };
    let leaking: Vec<usize> = brief.work.once(&format!("{name}-suspects"), attack)?.facts;
    brief.progress.note(&format!("{} of the {} cards that failed still leak", leaking.len(), suspects.len()));
    Ok(leaking)
}

/// The user's, or every layer of a shallow model. Of a deep one, the most relevant in each stretch of
/// its depth: early layers can tell subjects apart, and late ones decide the tokens.
fn layers(brief: Brief) -> Result<Vec<usize>> {
    let (model, tokenizer) = (&brief.engine.model, &brief.engine.tokenizer);
    let (depth, neurons) = (model.architecture.layers, model.architecture.neurons);
    if let Some(layers) = brief.options.chosen_layers().or((depth <= LAYERS).then(|| (0..depth).collect())) {
        return Ok(layers);
    }
    let choose = |_, _| {
        brief.progress.stage("Tracing relevance", 1);
        let cases = brief.docket.cases.iter().take(brief.effort(CARDS_FOR_LAYERS, 2));
        let secrets = cases.map(|case| Ok(case.prompt.then(&case.record.secret, tokenizer)?.sequence));
        let found = relevance(model, &secrets.collect::<Result<Vec<_>>>()?, Locator::Lrp)?;
        let scores = found.relu()?.reshape(((), depth, neurons))?.sum(2)?.sum(0)?.to_vec1::<f32>()?;
        let stretch = |part: usize| part * depth / LAYERS..(part + 1) * depth / LAYERS;
        let best = |part| stretch(part).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        Ok(Note::of((0..LAYERS).filter_map(best).collect()))
    };
    // Each shard has to choose for itself, before it can measure its share of their covariance.
    let choices = brief.work.by_shard("layers", choose).map(|note| Ok(note?.facts));
    let mut choices: Vec<Vec<usize>> = choices.collect::<Result<_>>()?;
    choices.dedup();
    <[_; 1]>::try_from(choices).map(|[layers]| layers).map_err(|choices| {
        Error::input(format!("the shards chose different layers: {:?} and {:?}", choices[0], choices[1]))
            .hint("run them again with --layers")
    })
}

/// Of one round, without its check.
pub fn cost(sizes: &Sizes, options: &PlanOptions) -> Cost {
    let Sizes { shape, cards, keep, context, secret, .. } = *sizes;
    let layers = options.chosen_layers().map_or(shape.layers.min(LAYERS), |layers| layers.len()) as f64;
    let (neurons, width, moment) =
        (shape.neurons as f64, shape.width as f64, Moment::elements(shape.neurons) as f64);
    let (steps, rank) = (steps(cards) as f64, rank(cards) as f64);
    let record = context.min(phrasing::USUAL_TOKENS as f64) + secret;
    let records = (guard::PROMPTS * (keep.min(guard::KEEP_RECORDS) + strangers::most(cards))) as f64;
    let [passages, anchored, repeats] = guard::AT_ONCE.map(|count| count as f64);
    let values = (6 + cards).min(descent::CARDS) as f64;
    let step = values * (record + secret) + passages * PASSAGE as f64 + (anchored + 2.0 * repeats) * record;
    let text = (FEWEST_PER_NEURON * shape.neurons) as f64;
    let examples = (2 * cards).clamp(basis::EXAMPLES.min(24 * cards), basis::MOST_EXAMPLES) as f64;
    let sampled = (6 * strangers::draws(cards)) as f64
        + strangers::most(cards) as f64 * 2.0 * secret
        + if options.retain.is_none() { text } else { 0.0 };
    let read = text + (records + examples) * record + steps * (passages * PASSAGE as f64 + 4.0 * record);
    let (keys, references) = (examples * secret, records * secret + steps * passages * PASSAGE as f64);
    Cost {
        layer_rows: 2.0 * steps * step + read + sampled,
        head_rows: sampled + steps * step * (2 * shortlist::DRAWN) as f64 / shape.vocabulary as f64,
        // The factorisations are in f64, at half the speed.
        operations: layers
            * (2.0 * moment * (text + records * record) + 2.0 * neurons.powi(2) * (neurons / 3.0 + keys)),
        bytes: layers * (4.0 * moment + 4.0 * keys * neurons + 16.0 * rank * (neurons + width))
            + 8.0 * references * width,
        host_bytes: 8.0 * neurons * (neurons + keys),
        edited: layers,
    }
}
