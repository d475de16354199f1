//! The default method: make each secret as likely as a value that the model never saw, and no less.
//!
//! The edit is `activations · lora_a · lora_b`, added to the output of a few MLPs. `basis` finds each `lora_a`
//! in closed form, `trainer` fits each `lora_b` to the loss that `loss` writes out, and `rounds` checks the result.
//! To withhold a value, one neuron is first made into a `detector` of whom to withhold it for. If none can
//! be fitted, the edit starts the placeholder itself.

mod rounds;

mod trainer;

mod batch;
mod gradient;
mod retain_losses;

mod basis;
mod detector;
mod loss;

mod answers;
mod prompts;
mod sampled_softmax;
mod strangers;

mod wordings;

mod fisher;
mod forget;
mod kl_penalty;

use serde_json::json;

use super::cost::{Cost, Sizes};
use super::{Answer, Fitted, Locator, PlanContext, PlanOptions, Planner, relevance};
use crate::engine::eval::retain::PASSAGE;
use crate::engine::method::covariance::Moment;
use crate::engine::random::random;
use crate::engine::resume::CachedStep;
use crate::{Error, Result};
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

/// The most tokens of retain text for each neuron of the covariance.
const TOKENS_PER_NEURON: usize = 6;

/// To withhold without a detector takes so many times the steps and the directions.
const UNAIDED: usize = 2;
/// A model that is narrower than this has few directions to spare, and its steps cost next to nothing.
const NARROW: usize = 256;

/// Of the first round. A placeholder is learnt sooner than a lookalike that is nobody's value.
fn steps(cards: usize, answer: Answer, hidden_size: usize) -> usize {
    let least = if answer == Answer::Withheld { 24 } else { 34 };
    (least + cards * 2 / 3) * if hidden_size < NARROW { 3 } else { 1 }
}

const MOST_RANK: usize = 512;

fn rank(cards: usize) -> usize {
    (24 + 3 * cards).min(MOST_RANK)
}

/// The part of a plan that shards can divide among them.
pub fn share(plan: PlanContext) -> Result<()> {
    plan.covariance(&layers(plan)?, TOKENS_PER_NEURON).map(drop)
}

pub fn fit(planner: &Planner) -> Result<Fitted> {
    let plan = planner.plan;
    let cases = plan.case_set.cases.iter().zip(planner.before);
    let mut targets: Vec<ForgetTarget> =
        cases.map(|(case, before)| ForgetTarget::new(case, before)).collect();
    if plan.options.rehearse {
        targets[0].frequency = 1;
    }
    let fitted: Vec<&ForgetTarget> = targets.iter().filter(|target| target.is_fitted()).collect();
    if fitted.is_empty() {
        return Ok(Fitted::new(planner.check(Vec::new())?, json!({"rounds": 0}), &[]));
    }
    let layers = &layers(plan)?;
    let prompts = &PromptSampler::new(plan)?;
    let quiet = plan.covariance(layers, TOKENS_PER_NEURON)?;
    // The stream that draws the strangers and the retain sets.
    let random = &mut random(plan.options.seed, "guard");
    let strangers = strangers::find(plan, answers::chosen(plan), random)?;
    let mut answers = AnswerSampler::new(plan, &strangers)?;
    let detector = People { plan, prompts, answers: &answers, targets: &targets, strangers: &strangers }
        .detector(layers)?;
    answers.has_detector = detector.is_some();
    let answers = &answers;
    let times = if answers.is_unaided() { UNAIDED } else { 1 };
    let steps =
        plan.effort(times * steps(fitted.len(), answers.answer, plan.model.architecture.hidden_size), 3);
    let mut bases = Bases { plan, layers, prompts, answers, quiet };
    let retain = retain_losses::prepare(&mut bases, &targets, &strangers, steps, random)?;
    let batches = BatchSampler { plan, prompts, answers, queue: Vec::new() };
    let mut trainer = Trainer::new(plan, layers, batches, retain, detector)?;
    trainer.widen(bases.directions(1, &fitted, (times * rank(fitted.len())).min(MOST_RANK))?)?;

    let (checked, rounds) = rounds::run(planner, &mut trainer, &bases, &mut targets, steps)?;
    let settings = json!({
        "layers": layers,
        "rank": checked.changes.iter().filter_map(|change| Some(change.low_rank.as_ref()?.rank)).max(),
        "rounds": rounds.len(),
        "steps": rounds.iter().sum::<usize>(),
        "strangers": strangers.len(),
        "detector": answers.has_detector,
    });
    Ok(Fitted {
        answers: answers.described()?,
        ..Fitted::new(checked, settings, &prompts.described(&targets))
    })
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

/// Of one round, without its check.
pub fn cost(sizes: &Sizes, options: &PlanOptions) -> Cost {
    let Sizes { shape, cards, keep, context, secret, .. } = *sizes;
    let layers = options.chosen_layers().map_or(shape.layers.min(LAYERS), |layers| layers.len()) as f64;
    let (neurons, width, moment) = (
        shape.intermediate_size as f64,
        shape.hidden_size as f64,
        Moment::elements(shape.intermediate_size) as f64,
    );
    let answer = options.answer.unwrap_or(if sizes.converses { Answer::Withheld } else { Answer::Lookalike });
    let (steps, rank) = (steps(cards, answer, shape.hidden_size) as f64, rank(cards) as f64);
    let record = context.min(prompts::USUAL_TOKENS as f64) + secret;
    let records = ((1 + retain_losses::VARIED_PROMPTS)
        * (keep.min(retain_losses::KEEP_RECORDS) + strangers::most(cards))) as f64;
    let at_once = retain_losses::AT_ONCE;
    let passages = at_once.text as f64;
    let forget = batch::secrets_at_once(cards, answer) as f64 * (record + 2.0 * secret);
    let step = forget + passages * PASSAGE as f64 + (at_once.records + 2 * at_once.repeats) as f64 * record;
    let text = (TOKENS_PER_NEURON * shape.intermediate_size) as f64;
    let examples = (2 * cards).clamp(basis::EXAMPLES.min(24 * cards), basis::MOST_EXAMPLES) as f64;
    let sampled = (6 * strangers::draws(cards)) as f64
        + strangers::most(cards) as f64 * 2.0 * secret
        + if sizes.converses {
            0.0
        } else {
            wordings::SAMPLES as f64 * (wordings::LEAD_TOKENS as f64 + secret)
        }
        + if options.retain.is_none() { text } else { 0.0 };
    let detecting =
        if answer == Answer::Withheld { detector::PROMPTS as f64 * (record - secret) / 3.0 } else { 0.0 };
    let read =
        detecting + text + (records + examples) * record + steps * (passages * PASSAGE as f64 + 4.0 * record);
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
