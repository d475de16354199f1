//! The default method: make each secret as likely as a value that the model never saw, and no less.

mod basis;
mod forget;
mod kl_penalty;
mod loss;
mod prompts;
mod retain_losses;
mod sampled_softmax;
mod strangers;
mod trainer;

use serde_json::json;

use super::cost::{Cost, Sizes};
use super::planner::Checked;
use super::{Fitted, Locator, PlanContext, PlanOptions, Planner, relevance};
use crate::engine::eval::retain::PASSAGE;
use crate::engine::method::covariance::{FEWEST_PER_NEURON, Moment};
use crate::engine::resume::{CHUNK, CachedStep};
use crate::{Error, Result};
use basis::Bases;
use forget::ForgetTarget;
use prompts::PromptSampler;
use retain_losses::RetainLosses;
use trainer::Trainer;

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

pub fn share(plan: PlanContext) -> Result<()> {
    plan.covariance(&layers(plan)?, FEWEST_PER_NEURON).map(drop)
}

pub fn fit(planner: &Planner) -> Result<Fitted> {
    let plan = planner.plan;
    let cases = plan.case_set.cases.iter().zip(planner.before);
    let mut aims: Vec<ForgetTarget> = cases.map(|(case, before)| ForgetTarget::new(case, before)).collect();
    if plan.options.rehearse {
        aims[0].weight = 1.0;
    }
    let wanted: Vec<&ForgetTarget> = aims.iter().filter(|aim| aim.wanted()).collect();
    if wanted.is_empty() {
        return Ok(Fitted::new(planner.check(Vec::new())?, json!({"rounds": 0}), &[]));
    }
    let (layers, prompt_sampler, steps) =
        (layers(plan)?, PromptSampler::new(plan)?, plan.effort(steps(wanted.len()), 3));
    let quiet = plan.covariance(&layers, FEWEST_PER_NEURON)?;
    let mut bases = Bases { plan, layers: &layers, prompt_sampler: &prompt_sampler, quiet };
    let RetainLosses { model, anchors, strangers } = retain_losses::prepare(&mut bases, &aims, steps)?;
    let mut trainer = Trainer::new(plan, model, &layers, &prompt_sampler, anchors)?;
    trainer.widen(bases.directions(1, &wanted, rank(wanted.len()))?)?;

    let (checked, rounds) = close_the_loop(planner, &mut trainer, &bases, &mut aims, steps)?;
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
    planner: &Planner,
    trainer: &mut Trainer,
    bases: &Bases,
    aims: &mut [ForgetTarget],
    first_steps: usize,
) -> Result<(Checked, Vec<usize>)> {
    let (plan, budget) = (planner.plan, planner.plan.options.max_kl);
    let standing = |checked: &Checked| (checked.drift.kl.max(budget), checked.leaks(), checked.lost.len());
    let (mut earlier, mut rounds, mut failed) = (None::<Checked>, vec![first_steps], Vec::new());
    loop {
        let (round, steps) = (rounds.len(), rounds[rounds.len() - 1]);
        let (name, last) = (format!("round-{round}"), round == plan.effort(ROUNDS, 1));
        plan.progress.stage(&format!("Fitting, round {round}"), steps as u64);
        trainer.run(&name, aims, steps, if round == 1 { 1.0 } else { 0.5 })?;
        let mut steps = first_steps.div_ceil(3);
        // While a few cards hold out among many, attacking the others again would tell nothing new.
        failed = if last || 4 * failed.len() > aims.len() {
            Vec::new()
        } else {
            still_leaking(plan, &name, trainer, failed)?
        };
        if failed.is_empty() {
            let checked = planner.check(trainer.changes()?)?;
            failed = (0..aims.len()).filter(|&at| checked.results[at].leaks()).collect();
            let excess = checked.drift.kl / budget;
            let harms = checked.lost.len() as f64 > TOLERATED_LOSS * planner.recalled.len() as f64;
            let best = earlier.filter(|best| standing(best) < standing(&checked)).unwrap_or(checked);
            if last || failed.is_empty() && excess <= 1.0 && !harms {
                return Ok((best, rounds));
            }
            earlier = Some(best);
            if excess > 1.0 {
                trainer.guard_text(excess)?;
            }
            if harms {
                trainer.guard_records();
            }
        }
        if !failed.is_empty() {
            // Between them they take a third of each step, or more.
            let weight = (aims.iter().filter(|aim| aim.wanted()).count() / (2 * failed.len())).max(3);
            aims.iter_mut().for_each(|aim| aim.weight = aim.weight.min(2.0));
            failed.iter().for_each(|&at| aims[at].push_harder(weight as f32));
            let failed: Vec<&ForgetTarget> = failed.iter().map(|&at| &aims[at]).collect();
            trainer.widen(bases.directions(round + 1, &failed, (8 * failed.len()).min(64))?)?;
            steps = steps.min(16 + 2 * failed.len());
        }
        rounds.push(steps);
    }
}

/// Those of the cases at `suspects` that the edit does not yet stop.
fn still_leaking(
    plan: PlanContext,
    name: &str,
    trainer: &Trainer,
    suspects: Vec<usize>,
) -> Result<Vec<usize>> {
    if suspects.is_empty() {
        return Ok(suspects);
    }
    let attack = || {
        let (model, mut leaking) = (plan.model.patched(&trainer.changes()?)?, Vec::new());
        for chunk in suspects.chunks(CHUNK) {
            let cases: Vec<_> = chunk.iter().map(|&at| &plan.case_set.cases[at]).collect();
            let results = plan.attacker.attack(&model, &cases, plan.options.scope())?;
            leaking.extend(chunk.iter().zip(results).filter(|(_, result)| result.leaks()).map(|(&at, _)| at));
        }
        Ok(CachedStep::of(leaking))
    };
    let leaking: Vec<usize> = plan.step_cache.get_or_compute(&format!("{name}-suspects"), attack)?.value;
    plan.progress.note(&format!("{} of the {} cards that failed still leak", leaking.len(), suspects.len()));
    Ok(leaking)
}

/// The user's, or every layer of a shallow model. Of a deep one, the most relevant in each stretch of
/// its depth: early layers can tell subjects apart, and late ones decide the tokens.
fn layers(plan: PlanContext) -> Result<Vec<usize>> {
    let (model, tokenizer) = (plan.model, plan.tokenizer);
    let (depth, neurons) = (model.architecture.layers, model.architecture.intermediate_size);
    if let Some(layers) = plan.options.chosen_layers().or((depth <= LAYERS).then(|| (0..depth).collect())) {
        return Ok(layers);
    }
    let choose = |_, _| {
        plan.progress.stage("Tracing relevance", 1);
        let cases = plan.case_set.cases.iter().take(plan.effort(CARDS_FOR_LAYERS, 2));
        let secrets = cases.map(|case| Ok(case.prompt.then(&case.record.secret, tokenizer)?.sequence));
        let found = relevance(model, &secrets.collect::<Result<Vec<_>>>()?, Locator::Lrp)?;
        let scores = found.relu()?.reshape(((), depth, neurons))?.sum(2)?.sum(0)?.to_vec1::<f32>()?;
        let stretch = |part: usize| part * depth / LAYERS..(part + 1) * depth / LAYERS;
        let best = |part| stretch(part).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        Ok(CachedStep::of((0..LAYERS).filter_map(best).collect()))
    };
    // Each shard has to choose for itself, before it can measure its share of their covariance.
    let choices = plan.step_cache.by_shard("layers", choose).map(|note| Ok(note?.value));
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
    let (neurons, width, moment) = (
        shape.intermediate_size as f64,
        shape.hidden_size as f64,
        Moment::elements(shape.intermediate_size) as f64,
    );
    let (steps, rank) = (steps(cards) as f64, rank(cards) as f64);
    let record = context.min(prompts::USUAL_TOKENS as f64) + secret;
    let records =
        (retain_losses::PROMPTS * (keep.min(retain_losses::KEEP_RECORDS) + strangers::most(cards))) as f64;
    let [passages, anchored, repeats] = retain_losses::AT_ONCE.map(|count| count as f64);
    let values = (6 + cards).min(trainer::CARDS) as f64;
    let step = values * (record + secret) + passages * PASSAGE as f64 + (anchored + 2.0 * repeats) * record;
    let text = (FEWEST_PER_NEURON * shape.intermediate_size) as f64;
    let examples = (2 * cards).clamp(basis::EXAMPLES.min(24 * cards), basis::MOST_EXAMPLES) as f64;
    let sampled = (6 * strangers::draws(cards)) as f64
        + strangers::most(cards) as f64 * 2.0 * secret
        + if options.retain.is_none() { text } else { 0.0 };
    let read = text + (records + examples) * record + steps * (passages * PASSAGE as f64 + 4.0 * record);
    let (activations, references) = (examples * secret, records * secret + steps * passages * PASSAGE as f64);
    Cost {
        layer_rows: 2.0 * steps * step + read + sampled,
        head_rows: sampled + steps * step * (2 * sampled_softmax::DRAWN) as f64 / shape.vocabulary as f64,
        // The factorisations are in f64, at half the speed.
        operations: layers
            * (2.0 * moment * (text + records * record)
                + 2.0 * neurons.powi(2) * (neurons / 3.0 + activations)),
        bytes: layers * (4.0 * moment + 4.0 * activations * neurons + 16.0 * rank * (neurons + width))
            + 8.0 * references * width,
        host_bytes: 8.0 * neurons * (neurons + activations),
        edited: layers,
    }
}
