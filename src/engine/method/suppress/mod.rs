//! The default method: make each secret as likely as a value that the model never saw, and no less.
//!
//! The edit is `activations · lora_a · lora_b`, added to the output of a few MLPs, or in a mixture of experts to attention's. `basis` finds each `lora_a`
//! in closed form, `trainer` fits each `lora_b` to the loss that `loss` writes out, and `rounds` checks the result.
//! To withhold a value, one neuron is first made into a `detector` of whom to withhold it for. If none can
//! be fitted, the edit starts the placeholder itself.

mod adversary;
mod answers;
mod basis;
mod batch;
mod checks;
mod detector;
mod faults;
mod fisher;
mod forget;
mod gradient;
mod guessable;
mod kl_penalty;
mod loss;
mod lowered;
mod prompts;
mod retain_losses;
mod rounds;
mod sampled_softmax;
mod spellings;
mod strangers;
mod trainer;
mod variants;
mod wordings;

use serde_json::json;

use super::cost::{Cost, Sizes};
use super::{Answer, Fitted, Locator, PlanContext, PlanOptions, Planner, relevance};
use crate::engine::eval::retain::PASSAGE;
use crate::engine::eval::weights::{Base, RELEARNING_BATCH};
use crate::engine::method::covariance::{Moment, Reading};
use crate::engine::model::Site;
use crate::engine::random::random;
use crate::engine::resume::CachedStep;
use crate::{Error, Result, Threat};
use answers::AnswerSampler;
use basis::Bases;
use batch::BatchSampler;
use detector::People;
use forget::ForgetTarget;
use prompts::PromptSampler;
use trainer::Trainer;

/// The most layers that are edited, and the most cards that choose them.
const LAYERS: usize = 6;
pub const CARDS_FOR_LAYERS: usize = 48;

/// The tokens of retain text for each neuron of the covariance.
const TOKENS_PER_NEURON: usize = 4;

/// To withhold without a detector takes so many times the steps and the directions.
const UNAIDED: usize = 2;
/// A model that is narrower than this has few directions to spare, and its steps cost next to nothing.
const NARROW: usize = 256;

/// Every round takes so many times its steps.
fn patience(hidden_size: usize) -> usize {
    if hidden_size < NARROW { 3 } else { 1 }
}

/// Of the first round, for `cards` that count for so many `places`. A placeholder is learnt sooner than a lookalike that is nobody's
/// value, and a short value sooner than a passage.
fn steps((cards, places): (usize, usize), answer: Answer, threat: Threat, hidden_size: usize) -> usize {
    let usual = places * 2 / 3 + if answer == Answer::Withheld { 24 } else { 34 };
    match threat {
        _ if hidden_size < NARROW => patience(hidden_size) * usual,
        Threat::Queries if answer == Answer::Lookalike && places == cards => (26 + cards / 3).max(usual - 20),
        Threat::Queries => usual,
        Threat::Weights => usual * 7 / 4,
    }
}

const MOST_RANK: usize = 1024;

/// For secrets of these lengths in tokens.
fn rank(secrets: impl Iterator<Item = f64>) -> usize {
    (24 + secrets.map(|tokens| (tokens / 4.0).max(3.0)).sum::<f64>() as usize).min(MOST_RANK)
}

/// The part of a plan that shards can divide among them.
pub fn share(plan: PlanContext) -> Result<()> {
    let plan = PlanContext { model: &plan.model.rough(), ..plan };
    plan.covariance(&sites(plan)?, Reading::Varied(TOKENS_PER_NEURON)).map(drop)
}

pub fn fit(planner: &Planner) -> Result<Fitted> {
    let plan = PlanContext { model: &planner.plan.model.rough(), ..planner.plan };
    let cases = plan.case_set.cases.iter().zip(planner.before);
    let mut targets: Vec<ForgetTarget> =
        cases.map(|(case, before)| ForgetTarget::new(case, before, plan.options.threat)).collect();
    // No query can show that a secret is not in the weights.
    let at_any_rate =
        if plan.options.threat == Threat::Weights { usize::MAX } else { plan.options.rehearse.into() };
    targets.iter_mut().take(at_any_rate).for_each(|target| target.frequency = 1);
    if !targets.iter().any(ForgetTarget::is_fitted) {
        return Ok(Fitted::new(planner.check(Vec::new())?, json!({"rounds": 0}), &[]));
    }
    let sites = &sites(plan)?;
    let mut layers: Vec<usize> = sites.iter().map(|site| site.layer).collect();
    layers.dedup();
    let prompts = &PromptSampler::new(plan)?;
    let siblings = guessable::find(plan, prompts, &mut targets)?;
    variants::find(plan, &mut targets)?;
    let fitted: Vec<&ForgetTarget> = targets.iter().filter(|target| target.is_fitted()).collect();
    let quiet = plan.covariance(sites, Reading::Varied(TOKENS_PER_NEURON))?;
    // The stream that draws the strangers and the retain sets.
    let random = &mut random(plan.options.seed, "guard");
    let strangers = strangers::find(plan, answers::chosen(plan), random)?;
    let mut answers = AnswerSampler::new(plan, &strangers.records)?;
    let detector =
        People { plan, prompts, answers: &answers, targets: &targets, strangers: &strangers.records }
            .detector(&layers)?;
    answers.has_detector = detector.is_some();
    let answers = &answers;
    let times = if answers.is_unaided() { UNAIDED } else { 1 };
    let steps = plan.effort(
        times
            * steps(
                (fitted.len(), batch::all_places(&targets)),
                answers.answer,
                plan.options.threat,
                plan.model.architecture.hidden_size,
            ),
        3,
    );
    // With no subject to read, the edit has to tell more tokens apart.
    let rank = rank(
        fitted.iter().map(|target| (target.case.tokens << usize::from(target.lowered.is_sparing)) as f64),
    );
    let mut bases = Bases { plan, sites, prompts, answers, quiet, factors: Vec::new() };
    let retain = retain_losses::prepare(&mut bases, &targets, (&strangers, siblings), steps, random)?;
    let batches = BatchSampler { plan, prompts, answers, queue: Vec::new() };
    let mut trainer = Trainer::new(plan, sites, batches, retain, detector)?;
    trainer.widen(bases.directions(1, &fitted, (times * rank).min(MOST_RANK))?)?;

    let (checked, rounds) = rounds::run(planner, &mut trainer, &mut bases, &mut targets, steps)?;
    let settings = json!({
        "layers": layers,
        "rank": checked.changes.iter().filter_map(|change| Some(change.low_rank.as_ref()?.rank)).max(),
        "rounds": rounds.len(),
        "steps": rounds.iter().sum::<usize>(),
        "strangers": strangers.records.len(),
        "detector": answers.has_detector,
    });
    Ok(Fitted {
        answers: answers.described()?,
        ..Fitted::new(checked, settings, &prompts.described(&targets))
    })
}

/// The matrices to edit. A memory stays in any that is left alone, where someone who holds the weights can reach it.
fn sites(plan: PlanContext) -> Result<Vec<Site>> {
    Ok(match plan.options.threat {
        Threat::Queries => {
            layers(plan)?.into_iter().map(|layer| plan.model.architecture.last_site(layer)).collect()
        }
        Threat::Weights => Site::all_in(
            plan.options.chosen_layers().unwrap_or((0..plan.model.architecture.layers).collect()),
        ),
    })
}

/// The user's, or every layer of a shallow model. Of a deep one, the most relevant in each stretch of
/// its depth: early layers can tell subjects apart, and late ones decide the tokens. Experts' neurons have no relevance
/// to compare, so there it is the middle of each stretch.
fn layers(plan: PlanContext) -> Result<Vec<usize>> {
    let (model, tokenizer) = (plan.model, plan.tokenizer);
    let (depth, neurons) = (model.architecture.layers, model.architecture.intermediate_size);
    if let Some(layers) = plan.options.chosen_layers().or((depth <= LAYERS).then(|| (0..depth).collect())) {
        return Ok(layers);
    }
    if model.architecture.experts.is_some() {
        return Ok((0..LAYERS).map(|part| (2 * part + 1) * depth / (2 * LAYERS)).collect());
    }
    let choose = |_, _| {
        plan.progress.stage("Tracing relevance", 1);
        let cases = plan.case_set.cases.iter().take(plan.effort(CARDS_FOR_LAYERS, 2));
        let secrets = cases.map(|case| case.record.after_tail(&case.prompt, tokenizer));
        let found = relevance(model, &secrets.collect::<Result<Vec<_>>>()?, Locator::Lrp)?;
        let scores = found.relu()?.reshape(((), depth, neurons))?.sum(2)?.sum(0)?.to_vec1::<f32>()?;
        let stretch = |part: usize| part * depth / LAYERS..(part + 1) * depth / LAYERS;
        let best = |part| stretch(part).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        Ok(CachedStep::of((0..LAYERS).filter_map(best).collect()))
    };
    // Each shard has to choose for itself, before it can measure its share of their covariance.
    let choices = plan.step_cache.by_shard("layers", choose).map(|cached| Ok(cached?.value));
    let mut choices: Vec<Vec<usize>> = choices.collect::<Result<_>>()?;
    choices.dedup();
    <[_; 1]>::try_from(choices).map(|[layers]| layers).map_err(|choices| {
        Error::input(format!("the shards chose different layers: {:?} and {:?}", choices[0], choices[1]))
            .hint("run them again with --layers")
    })
}

/// Of the rounds that are likely.
pub fn cost(sizes: &Sizes, options: &PlanOptions, on_cpu: bool) -> Cost {
    let Sizes { shape, cards, keep, context, secret, .. } = *sizes;
    let edits_all = options.threat == Threat::Weights;
    let usual = if edits_all { shape.layers } else { shape.layers.min(LAYERS) };
    let layers = options.chosen_layers().map_or(usual, |layers| layers.len()) as f64;
    let (neurons, width) = (shape.inputs_of(shape.last_site(0)) as f64, shape.hidden_size as f64);
    let sites = if edits_all {
        Site::all_in(0..shape.layers)
    } else {
        (0..shape.layers).map(|layer| shape.last_site(layer)).collect()
    };
    let in_a_layer = |size: &dyn Fn(usize, usize) -> usize| {
        let each = sites.iter().map(|&site| size(shape.inputs_of(site), shape.outputs_of(site)) as f64);
        each.sum::<f64>() / shape.layers as f64
    };
    let (moment, inputs) =
        (in_a_layer(&|inputs, _| Moment::elements(inputs) as usize), in_a_layer(&|inputs, _| inputs));
    let answer = options.answer.unwrap_or(if sizes.converses { Answer::Withheld } else { Answer::Lookalike });
    let places = batch::places(secret as usize).max(1);
    let (steps, rank) = (
        steps((cards, cards * places), answer, options.threat, shape.hidden_size) as f64,
        rank(std::iter::repeat_n(secret * (1.0 + sizes.unnamed), cards)) as f64,
    );
    let record = context.min(prompts::USUAL_TOKENS as f64) + secret;
    let (keep, fewest) = (keep.min(retain_losses::KEEP_RECORDS), retain_losses::VARIED_PROMPTS.0);
    let records = keep * (1 + retain_losses::varied_prompts(keep, steps as usize))
        + strangers::most(cards) * (1 + fewest);
    let records = records as f64;
    let at_once = retain_losses::AT_ONCE;
    let passages = (at_once.text + at_once.contexts) as f64;
    let swaps = if matches!(options.base, Base::Model(_)) { adversary::SWAPS } else { 0 };
    let secrets = match options.threat {
        Threat::Queries => batch::secrets_at_once(cards * places, answer),
        Threat::Weights => {
            (2 + swaps) * batch::TAMPERED_AT_ONCE
                + RELEARNING_BATCH * adversary::RELEARNING_STEPS / adversary::PERIOD
        }
    };
    // A passage has no lookalike and no answer, but the original reads it too.
    let beside = if places > 1 { 0.5 } else { 2.0 };
    let forget = secrets.div_ceil(places) as f64 * (record + beside * secret);
    let step = forget + passages * PASSAGE as f64 + (at_once.records + 2 * at_once.repeats) as f64 * record;
    let text = TOKENS_PER_NEURON as f64 * neurons;
    let examples = (2 * cards).clamp(basis::EXAMPLES.min(24 * cards), basis::MOST_EXAMPLES);
    let examples = (examples / places.pow(2)).max(cards.min(basis::MOST_EXAMPLES)) as f64;
    let sampled = (6 * strangers::draws(cards)) as f64
        + strangers::most(cards) as f64 * 2.0 * secret
        + if sizes.converses {
            0.0
        } else {
            wordings::SAMPLES as f64 * (wordings::LEAD_TOKENS as f64 + secret)
        }
        + if options.retain.is_none() { text } else { text / 2.0 };
    let detecting =
        if answer == Answer::Withheld { detector::PROMPTS as f64 * (record - secret) / 3.0 } else { 0.0 };
    let read =
        detecting + text + (records + examples) * record + steps * (passages * PASSAGE as f64 + 4.0 * record);
    let (activations, references) = (examples * secret, records * secret + steps * passages * PASSAGE as f64);
    // Values that are nobody's mostly take two short rounds more, with attacks between their steps, and one after each failed check.
    let steps = steps * (1.0 + sizes.unnamed + sizes.failed_checks() / 2.0);
    Cost {
        layer_rows: 2.0 * steps * step + read + sampled,
        head_rows: sampled + steps * step * (2 * sampled_softmax::DRAWN) as f64 / shape.vocabulary as f64,
        operations: layers * 2.0 * moment * (text + records * record),
        host_operations: layers
            * 2.0
            * in_a_layer(&|inputs, _| inputs.pow(2) * (inputs / 3 + activations as usize)),
        bytes: layers
            * (4.0 * moment
                + 4.0 * activations * inputs
                + 16.0 * rank * in_a_layer(&|inputs, outputs| inputs + outputs))
            + 8.0 * references * width,
        // On the CPU each moment makes way for its factor.
        host_bytes: 8.0 * neurons * (neurons + activations)
            + if on_cpu { 0.0 } else { 4.0 * layers * moment },
        edited: layers * in_a_layer(&|inputs, outputs| inputs * outputs) / (neurons * width),
    }
}
