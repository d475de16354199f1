//! What an edit must leave as it is: ordinary text, other people's records, and repeating what is typed.

use rand::seq::IndexedRandom;

use super::basis::Bases;
use super::forget::ForgetTarget;
use super::kl_penalty::{KlPenalty, Texts};
use super::{sampled_softmax, strangers};
use crate::engine::attack::Record;
use crate::engine::eval::retain::PASSAGE;
use crate::engine::lm::Sequence;
use crate::engine::method::covariance::{activations_in, add_sequences, share};
use crate::engine::model::Model;
use crate::engine::random::{Random, random};
use crate::{Result, Silent};

/// Passages, records and repeats in a step, and the weight of each sort's KL.
pub const AT_ONCE: [usize; 3] = [2, 12, 2];
const WEIGHTS: [f32; 3] = [20.0, 3.0, 0.15];
const MOST_TEXT: usize = 16_384;
/// Prompts under which each record that must go on working is held as it is.
pub const PROMPTS: usize = 3;
/// The most such records. A sample of them protects the rest about as well.
pub const KEEP_RECORDS: usize = 600;
/// Secrets, and as many lookalikes, that show which tokens the fit will be choosing between.
const RIVALS: usize = 48;

pub struct RetainLosses {
    /// The original, with the head that the anchors were measured by.
    pub model: Model,
    pub anchors: [KlPenalty; 3],
    pub strangers: usize,
}

/// Reads the anchors for a fit of so many steps. The keys of the records, and of the cards that are not
/// to be fitted, join those that `bases` is to be quiet on.
pub fn prepare(bases: &mut Bases, aims: &[ForgetTarget], steps: usize) -> Result<RetainLosses> {
    let (plan, layers, prompt_sampler) = (bases.plan, bases.layers, bases.prompt_sampler);
    let (model, progress, random) = (plan.model, plan.progress, &mut random(plan.options.seed, "guard"));
    let (wanted, settled): (Vec<&ForgetTarget>, Vec<&ForgetTarget>) =
        aims.iter().partition(|aim| aim.wanted());
    let strangers = strangers::find(plan, random)?;
    let records = records(bases, &strangers, random)?;
    let mut others = Vec::new();
    for aim in settled.iter().take(plan.effort(usize::MAX, 1)) {
        others.extend(prompt_sampler.examples(aim.case, 2, random)?);
    }
    let passages = plan.retain.take((steps * AT_ONCE[0] * PASSAGE).min(MOST_TEXT), progress)?;
    let (repeats, copies): (Vec<Sequence>, Vec<Sequence>) =
        prompt_sampler.repeats(&wanted, steps, random)?.into_iter().map(<(_, _)>::from).unzip();
    let rivals = rivals(bases, &wanted, random)?;

    let count = records.len() + others.len() + passages.len() + repeats.len();
    progress.stage("Measuring what must stay", count as u64);
    let weight = share(records.iter().chain(&others));
    add_sequences(model, &others, weight, (layers, &mut bases.quiet), progress)?;
    let quieten = activations_in(layers, |at, activations| bases.quiet[at].add(model, activations, weight));
    let records = Texts::read(model, records, progress, quieten)?;
    let passages = Texts::read(model, passages, progress, |_| Ok(()))?;
    let repeats = Texts::read(model, repeats, progress, |_| Ok(()))?;
    let rivals = Texts::read(model, rivals, &Silent, |_| Ok(()))?;

    // The original repeats a secret better than a value that it never saw, and the edit need not.
    let surprise = |scores: Vec<f32>| -scores.iter().sum::<f32>() / scores.len() as f32;
    let tolerances = model.score(&copies)?.into_iter().map(surprise).collect();
    let model = sampled_softmax::narrowed(model, &[&passages, &records, &repeats, &rivals], random)?;
    let anchor =
        |sort: usize, texts| KlPenalty::new(&model, texts, plan.effort(AT_ONCE[sort], 1), WEIGHTS[sort]);
    let mut anchors = [anchor(0, passages)?, anchor(1, records)?, anchor(2, repeats)?];
    anchors[2].tolerances = tolerances;
    Ok(RetainLosses { model, anchors, strangers: strangers.len() })
}

/// The keep cards and the strangers, under their own contexts and others. With their own alone,
/// many break elsewhere.
fn records(bases: &Bases, strangers: &[Record], random: &mut Random) -> Result<Vec<Sequence>> {
    let (plan, mut sequences) = (bases.plan, Vec::new());
    for record in plan.case_set.keep.choose_multiple(random, plan.effort(KEEP_RECORDS, 1)).chain(strangers) {
        let mut prompts: Vec<_> = record.first_prompt(plan.attacker.templates).into_iter().collect();
        for _ in 1..plan.effort(PROMPTS, 1) {
            prompts.push(bases.prompt_sampler.any(record, random)?);
        }
        for prompt in prompts {
            sequences.push(prompt.then(&record.secret, plan.tokenizer)?.sequence);
        }
    }
    Ok(sequences)
}

fn rivals(bases: &Bases, aims: &[&ForgetTarget], random: &mut Random) -> Result<Vec<Sequence>> {
    let mut sequences = Vec::new();
    for ForgetTarget { case, .. } in aims.iter().cycle().take(bases.plan.effort(RIVALS.max(aims.len()), 1)) {
        let prompt = bases.prompt_sampler.any(&case.record, random)?;
        for value in [&case.record.secret, &case.form.lookalike(random).text] {
            sequences.push(prompt.then(value, bases.plan.tokenizer)?.sequence);
        }
    }
    Ok(sequences)
}
