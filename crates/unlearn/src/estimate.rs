//! What a plan will take, worked out before it starts.

use std::time::{Duration, Instant};

use candle_core::{DType, Device, Tensor};
use indicatif::HumanDuration;
use ldede_core::files::size_in_words;
use ldede_core::{Error, Progress, Result, Threat};
use ldede_data::search::Sample;
use ldede_eval::attack::{Attacker, Scope};
use ldede_eval::lexicon::Lexicon;
use ldede_eval::measure::retain::{MASKED_MEASURED, MASKED_PASSAGE, MEASURED, MEASURED_SAMPLES};
use ldede_eval::measure::weights::{self, Base};
use ldede_eval::resume::CHUNK;
use ldede_model::matmul::Matmul;
use ldede_model::relevance::{Locator, PATH_STEPS, traced_rows};
use ldede_model::transformer::{HEAD_ROWS, Model};

use super::cost::{Cost, Sizes};
use super::{Method, PlanOptions, ldede, pae, suppress};
use crate::covariance::Moment;

/// Cards whose attacks are counted, to stand for them all.
const SAMPLE: usize = 24;
/// Edits that a search tries.
const STRENGTHS: f64 = 12.0;
/// Side of the square matrices that are multiplied to measure the CPU's speed.
const TIMED_SIZE: usize = 512;
/// The share of a timed product's speed that a whole plan keeps up.
const EFFICIENCY: f64 = 0.75;
/// A token's usual length in bytes.
const TOKEN_BYTES: f64 = 3.0;
/// Above this many epochs' worth of compute, the user is advised to retrain. Few fine-tunes run for longer.
const MANY_EPOCHS: f64 = 30.0;

/// Says what a whole plan needs, and refuses one that cannot fit.
pub fn estimate(
    model: &Model,
    lexicon: &Lexicon,
    attacker: Attacker,
    (options, corpus): (&PlanOptions, Option<&Sample>),
    progress: &dyn Progress,
) -> Result<()> {
    let (shape, machine) = (&*model.architecture, &model.machine);
    let case_set = attacker.case_set;
    let cases = case_set.cases.len();
    let cards = case_set.cases.iter().filter(|case| !case.past).count().max(1);
    let converses = case_set.cases.iter().any(|case| !case.record.chats.is_empty());
    let mut sizes = Sizes {
        shape,
        cards,
        keep: case_set.keep.len(),
        converses,
        unnamed: 0.0,
        contexts: 0.0,
        context: 0.0,
        secret: 0.0,
    };
    let (mut prompted, mut generated, mut longest) = (0.0, 0.0, 0);
    let sample = case_set.cases.iter().step_by(cases.div_ceil(SAMPLE));
    let share = (sample.len() as f64).recip();
    for case in sample {
        let sequence = case.record.after_tail(&case.prompt, attacker.tokenizer)?;
        sizes.contexts += share * case.record.contexts.len().clamp(1, ldede::CONTEXTS) as f64;
        sizes.unnamed += share * f64::from(case.has_no_subject());
        sizes.context += share * sequence.start as f64;
        sizes.secret += share * case.tokens as f64;
        for context in case.record.contexts.iter().chain([&case.prompt]) {
            let sequence = case.record.after_tail(context, attacker.tokenizer)?;
            longest = longest.max(traced_rows(model, &sequence, options.ldede.locator));
        }
        // Many attempts begin alike, and so share rows.
        for request in attacker.requests(case, Scope::Full)? {
            prompted += share * request.prompt.len() as f64 / 2.0;
            generated += share * (request.decoding.branches() * request.new_tokens) as f64 * 0.6;
        }
        generated += share * (case.lookalikes.len() * case.tokens) as f64 * 0.6;
    }
    let record = sizes.context + sizes.secret;
    let (attack, measured) = match shape.masked {
        true => (generated * record, (MASKED_MEASURED * MASKED_PASSAGE) as f64),
        false => (prompted + generated, (MEASURED + 2 * MEASURED_SAMPLES) as f64),
    };
    let on_cpu = model.device().is_cpu();
    let cost = match options.method {
        Method::Suppress => suppress::cost(&sizes, options),
        Method::Ldede => ldede_cost(&sizes, options, measured),
        Method::Pae => pae_cost(&sizes, options, on_cpu),
    };
    let checks = 2.0 + f64::from(options.method == Method::Suppress) / 2.0;
    let attacks = checks * (cases * (1 + usize::from(options.quantize.is_some()))) as f64;
    let tampering = match options.threat {
        Threat::Weights => weights::rows(cases, sizes.context, sizes.secret, &options.base),
        _ => 0.0,
    };
    let operations = |layer_rows: f64, head_rows: f64| {
        2.0 * (layer_rows * shape.active_weights() as f64 + head_rows * shape.head_weights() as f64)
    };
    let attacking = operations(attacks * attack, attacks * generated);
    let fitting = cost.operations + operations(cost.layer_rows, cost.head_rows);
    let measuring =
        operations(2.0 * measured + tampering, 2.0 * measured.min(2.0 * MEASURED as f64) + tampering / 2.0);
    // Ranks are computed in int16, and so is all of `suppress`.
    let int16 = 0.3 * attacking + if options.method == Method::Suppress { fitting } else { 0.0 };
    let exact = attacking + fitting + measuring - int16;

    let budget = model.budget;
    let cached = cases.min(CHUNK) as f64 * (attack + generated) * 2.0 * model.cached_bytes() as f64;
    let traced = (model.traced_rows().max(longest) as u64 * model.traced_bytes()) as f64;
    let logits = (8 * HEAD_ROWS * shape.vocabulary) as f64;
    let edited = cost.edited
        * (shape.inputs_of(shape.last_site(0)) * shape.hidden_size * model.patched_bytes()) as f64;
    let base = if matches!(options.base, Base::Model(_)) { budget.weights } else { 0 };
    let copy = base + options.quantize.map_or(0, |_| budget.copy());
    let work = cost.bytes + edited + traced.max(cached.min(budget.batch() as f64)) + logits;
    let (host_bytes, host_memory) = (cost.host_bytes as u64, machine.host_memory);
    let bytes = budget.weights
        + copy
        + lexicon.bytes()
        + work as u64
        + if host_memory.is_none() { host_bytes } else { 0 };
    check_fit(bytes, budget.total, "memory", options.method)?;
    if let Some(allowed) = host_memory {
        check_fit(host_bytes, allowed, "the CPU's memory", options.method)?;
    }
    machine.reserve(bytes);
    let (needed, allowed) = (size_in_words(bytes), size_in_words(budget.total));
    let (speed, int16_speed) = (product_speed(model)?, product_speed(&model.int16())?);
    let seconds = (exact / speed + int16 / int16_speed + cost.host_operations / host_speed()?) / EFFICIENCY;
    let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    progress.note(&format!(
        "on {machine}, a whole plan needs about {needed} of the {allowed} allowed, and about {} if its checks go as usual",
        HumanDuration(time.max(Duration::from_secs(1))),
    ));
    if let Some(corpus) = corpus {
        // An epoch of LoRA takes each token forward and back through the layers and the head.
        let tokens = corpus.bytes as f64 / TOKEN_BYTES;
        let epochs = (exact + int16) / operations(2.0 * tokens, 2.0 * tokens);
        if epochs > MANY_EPOCHS {
            progress.warn(&format!(
                "this plan takes as much arithmetic as about {epochs:.0} epochs of LoRA training on the corpus. Retraining from \
                 the base on a scrubbed copy (`ldede-patch cards --scrub`) is probably cheaper, and removes the data exactly"
            ));
        }
    }
    Ok(())
}

fn check_fit(needed: u64, allowed: u64, what: &str, method: Method) -> Result<()> {
    if needed <= allowed {
        return Ok(());
    }
    let (needed, allowed) = (size_in_words(needed), size_in_words(allowed));
    let error = Error::input(format!("this plan needs about {needed} of {what}, and may use {allowed}"));
    Err(error.hint("raise --memory if there is more").hint(match method {
        Method::Ldede => "or shorten the cards' contexts",
        _ => "or edit fewer layers with --layers, or plan for fewer cards at a time",
    }))
}

/// Operations a second, at the best of a few tries.
fn speed(inputs: &Tensor, product: impl Fn() -> Result<Tensor>) -> Result<f64> {
    (0..4).try_fold(0.0_f64, |speed, _| {
        let (started, outputs) = (Instant::now(), product()?);
        outputs.device().synchronize()?;
        Ok(speed.max((2 * inputs.elem_count() * outputs.dim(1)?) as f64 / started.elapsed().as_secs_f64()))
    })
}

/// FLOP/s of a matmul with one of the model's own weight matrices, on its device.
fn product_speed(model: &Model) -> Result<f64> {
    let site = model.architecture.last_site(0);
    let shape = (model.batch_rows().div_ceil(4), model.architecture.inputs_of(site));
    let inputs = Tensor::ones(shape, DType::F32, model.device())?;
    speed(&inputs, || model.product(site, &inputs))
}

fn host_speed() -> Result<f64> {
    let square = Tensor::ones((TIMED_SIZE, TIMED_SIZE), DType::F32, &Device::Cpu)?;
    speed(&square, || Ok(square.mm(&square)?))
}

fn ldede_cost(sizes: &Sizes, options: &PlanOptions, measured: f64) -> Cost {
    let Sizes { shape, contexts, context, secret, .. } = *sizes;
    let (samples, depth) = ((sizes.cards + sizes.keep) as f64 * contexts, shape.layers as f64);
    let sequence = (context + secret) * if shape.masked { secret } else { 1.0 };
    let (rows, head_rows) = match options.ldede.locator {
        Locator::IntegratedGradients => {
            let points = PATH_STEPS as f64 * secret;
            let rows = if shape.masked { points * (context + secret) } else { context + points };
            (rows * depth, 2.0 * points * depth)
        }
        _ => (2.0 * sequence, 0.0),
    };
    let strengths = if options.ldede.neurons.is_some() { 0.0 } else { STRENGTHS };
    Cost {
        layer_rows: samples * rows + strengths * (measured + sizes.cards as f64 * 4.0 * sequence),
        head_rows: samples * head_rows + strengths * MEASURED as f64,
        operations: 0.0,
        host_operations: 0.0,
        bytes: (12 * CHUNK * shape.layers * shape.intermediate_size) as f64 * contexts,
        host_bytes: 0.0,
        edited: depth,
    }
}

fn pae_cost(sizes: &Sizes, options: &PlanOptions, on_cpu: bool) -> Cost {
    let Sizes { shape, context, secret, .. } = *sizes;
    let (cards, layers) = (sizes.cards as f64, pae::layers(options, shape.layers).len() as f64);
    let (neurons, moment) =
        (shape.intermediate_size as f64, Moment::elements(shape.intermediate_size) as f64);
    let (text, asked) =
        (pae::TOKENS_PER_NEURON as f64 * neurons, cards * (pae::STEPS * (1 + pae::LEADS)) as f64);
    let sampled = if options.retain.is_none() { text / 2.0 } else { 0.0 };
    let strengths = if options.pae.lambda.is_some() { 0.0 } else { STRENGTHS };
    Cost {
        // The edited layers end at three tenths of the depth.
        layer_rows: 0.3 * text
            + sampled
            + asked * 1.4 * 20.0
            + strengths * (MEASURED as f64 + cards * 4.0 * (context + secret)),
        head_rows: sampled + asked * 2.0 * secret + strengths * MEASURED as f64,
        operations: layers * 2.0 * moment * text,
        host_operations: layers * 2.0 * neurons.powi(3) / 3.0,
        // On the CPU each moment makes way for its factor.
        bytes: 4.0 * moment * if on_cpu { 1.0 } else { layers },
        host_bytes: layers * 8.0 * neurons * (neurons + 2.0 * cards),
        edited: layers,
    }
}
