//! What an edit must leave as it is: retain text, a chat model's replies, other people's records, and copying.

use rand::seq::IndexedRandom;

use super::basis::Bases;
use super::forget::ForgetTarget;
use super::kl_penalty::{KlPenalty, PerRetainSet, Retained, Texts};
use super::prompts::Repeat;
use super::strangers::Strangers;
use super::{sampled_softmax, wordings};
use crate::engine::attack::KEEP_CONTEXTS;
use crate::engine::eval::retain::{PASSAGE, first, tokens};
use crate::engine::lm::Sequence;
use crate::engine::method::covariance::{activations_in, add_sequences, share};
use crate::engine::model::Model;
use crate::engine::random::Random;
use crate::{Result, Silent};

/// The sequences of each set in a step, and the weight of each set's mean KL in the loss.
pub const AT_ONCE: PerRetainSet<usize> =
    PerRetainSet { text: 2, replies: 0, contexts: 1, nearby: 6, records: 12, repeats: 1 };
const WEIGHTS: PerRetainSet<f32> =
    PerRetainSet { text: 50.0, replies: 0.0, contexts: 5.0, nearby: 20.0, records: 6.0, repeats: 0.15 };
/// See [`KlPenalty::most_pull`]. A model's samples hold records much like the secrets, and a few such tokens of retain text would
/// otherwise throw every step.
const MOST_PULL: f32 = 7.0;
/// The KL that other people's records are held to, whatever the budget. One that the model barely knows is lost at little more.
const PEOPLE_AIM: f64 = 0.015;
/// As [`MOST_PULL`], for those records. The value of a stranger whom the model made up is a mixture of the secrets, and has to move.
const PEOPLE_PULL: f32 = 4.0;
/// A short fit takes more people's records in each step, to see so many in all, up to twice as many as usual.
const PEOPLE_SEEN: usize = 840;
/// A step takes as many short contexts as make a passage.
const MOST_CONTEXTS_AT_ONCE: usize = 3;
/// The same for a chat model, whose replies take the place of one passage.
const CHAT_AT_ONCE: PerRetainSet<usize> = PerRetainSet { text: 1, replies: 6, records: 10, ..AT_ONCE };
const CHAT_WEIGHTS: PerRetainSet<f32> = PerRetainSet { text: 20.0, replies: 30.0, ..WEIGHTS };
/// The weight of the records' activations among those that a chat model's basis is to be quiet on. Retain text has 1,
/// and so have another model's records.
const QUIET_ON_RECORDS: f64 = 4.0;
/// The most tokens of retain text that are fitted on, and of contexts or of samples like them.
const MOST_TEXT: usize = 16_384;
const MOST_NEARBY: usize = 8192;
/// The fewest and the most prompts, besides its own contexts, under which a record is held as it is. Between those, there are as
/// many as the fit will come to so many times each.
pub const VARIED_PROMPTS: (usize, usize) = (2, 10);
const VISITS: usize = 3;
/// The most keep cards that are fitted on. A sample of them protects the rest about as well.
pub const KEEP_RECORDS: usize = 600;
/// Secrets, and as many lookalikes, that show which tokens the fit will be choosing between.
const SAMPLED_SECRETS: usize = 48;

pub struct RetainLosses {
    /// The original, with the sampled softmax that the penalties were measured by.
    pub model: Model,
    pub penalties: PerRetainSet<KlPenalty>,
    /// The id of the keep card behind each sequence of the records. A stranger's is empty.
    pub record_ids: Vec<String>,
}

/// Reads the retain sets for a fit of so many steps. The activations of the records, the replies and the cards that
/// are not to be fitted join those that `bases` is to be quiet on. The `siblings` are pieces of secrets in other values, and
/// count as records.
pub fn prepare(
    bases: &mut Bases,
    targets: &[ForgetTarget],
    (strangers, siblings): (&Strangers, Vec<Sequence>),
    steps: usize,
    random: &mut Random,
) -> Result<RetainLosses> {
    let Bases { plan, sites, prompts, .. } = *bases;
    let (model, progress) = (plan.model, plan.progress);
    let (fitted, settled): (Vec<&ForgetTarget>, Vec<_>) =
        targets.iter().partition(|target| target.is_fitted());
    let has_people = !plan.case_set.keep.is_empty() || !strangers.records.is_empty();
    let siblings = siblings.into_iter().map(|sibling| (String::new(), sibling));
    let (record_ids, records): (Vec<_>, Vec<_>) =
        records(bases, strangers, steps, random)?.into_iter().chain(siblings).unzip();
    let mut settled_secrets = Vec::new();
    for target in settled.iter().take(plan.effort(usize::MAX, 1)) {
        settled_secrets.extend(prompts.examples(target.case, 2, random)?);
    }
    let replies = plan.retain.replies.fitted.clone();
    let (mut at_once, mut weights) =
        if replies.is_empty() { (AT_ONCE, WEIGHTS) } else { (CHAT_AT_ONCE, CHAT_WEIGHTS) };
    if has_people && replies.is_empty() {
        at_once.records = (PEOPLE_SEEN / steps).clamp(at_once.records, 2 * at_once.records);
    }
    let passages = plan.retain.varied((steps * at_once.text * PASSAGE).min(MOST_TEXT), progress)?;
    let contexts = first(&plan.retain.nearby.contexts, plan.effort(MOST_NEARBY, 1)).to_vec();
    at_once.contexts = (PASSAGE * contexts.len() / tokens(&contexts).max(1)).clamp(1, MOST_CONTEXTS_AT_ONCE);
    // The few tokens of very short contexts would each weigh so much as to throw the steps.
    weights.contexts *= ((at_once.contexts * tokens(&contexts)) as f32
        / (contexts.len().max(1) * PASSAGE / 2) as f32)
        .min(1.0);
    let nearby = plan.retain.sampled_nearby("fitted", (steps * 2 * PASSAGE).min(MOST_NEARBY), progress)?;
    let short: Vec<&ForgetTarget> =
        fitted.iter().copied().filter(|target| !target.case.form.is_passage()).collect();
    let repeats = prompts.repeats(&short, steps, random)?.into_iter();
    let (repeats, copies): (Vec<_>, Vec<_>) =
        repeats.map(|Repeat { secret, lookalike }| (secret, lookalike)).unzip();
    let values = values(bases, &fitted, random)?;

    let count = records.len()
        + settled_secrets.len()
        + passages.len()
        + replies.len()
        + contexts.len()
        + nearby.len()
        + repeats.len();
    progress.stage("Measuring what must stay", count as u64);
    let weight = share(records.iter().chain(&settled_secrets));
    add_sequences(model, &settled_secrets, weight, (sites, &mut bases.quiet), progress)?;
    let mut read_quietly = |sequences, weight| {
        let quieten =
            activations_in(model, sites, |at, activations| bases.quiet[at].add(model, activations, weight));
        Texts::read(model, sequences, progress, quieten)
    };
    let records = read_quietly(records, weight * if replies.is_empty() { 1.0 } else { QUIET_ON_RECORDS })?;
    let weight = share(&replies);
    let replies = read_quietly(replies, weight)?;
    let weight = share(contexts.iter().chain(&nearby)).min(1.0 / MOST_NEARBY as f64);
    let (contexts, nearby) = (read_quietly(contexts, weight)?, read_quietly(nearby, weight)?);
    let read = |sequences| Texts::read(model, sequences, progress, |_| Ok(()));
    let (passages, repeats) = (read(passages)?, read(repeats)?);
    let values = Texts::read(model, values, &Silent, |_| Ok(()))?;

    // The original copies a secret better than a value that it never saw, and the edit need not.
    let mean_nll = |scores: Vec<f32>| -scores.iter().sum::<f32>() / scores.len() as f32;
    let tolerances = model.score(&copies)?.into_iter().map(mean_nll).collect();
    let model = sampled_softmax::narrowed(
        model,
        &[&passages, &replies, &contexts, &nearby, &records, &repeats, &values],
        random,
    )?;
    let penalty =
        |set: Retained, texts| KlPenalty::new(&model, texts, plan.effort(at_once[set], 1), weights[set]);
    let mut penalties = PerRetainSet {
        text: penalty(Retained::Text, passages)?,
        replies: penalty(Retained::Replies, replies)?,
        contexts: penalty(Retained::Contexts, contexts)?,
        nearby: penalty(Retained::Nearby, nearby)?,
        records: penalty(Retained::Records, records)?,
        repeats: penalty(Retained::Repeats, repeats)?,
    };
    penalties.repeats.tolerances = tolerances;
    penalties.text.most_pull = MOST_PULL;
    if has_people {
        (penalties.records.most_pull, penalties.records.own_aim) = (PEOPLE_PULL, Some(PEOPLE_AIM));
    }
    Ok(RetainLosses { model, penalties, record_ids })
}

/// For each of so many records, in a fit of so many steps.
pub fn varied_prompts(records: usize, steps: usize) -> usize {
    let each = steps * AT_ONCE.records / (VISITS * records.max(1));
    each.saturating_sub(1).clamp(VARIED_PROMPTS.0, VARIED_PROMPTS.1)
}

/// The keep cards and the strangers, under their own contexts and others. With their own alone,
/// many break elsewhere, above all after the model's commonest wordings. A stranger who may be made up gets the fewest.
fn records(
    bases: &Bases,
    strangers: &Strangers,
    steps: usize,
    random: &mut Random,
) -> Result<Vec<(String, Sequence)>> {
    let plan = bases.plan;
    let mut sequences = Vec::new();
    let keep = plan.case_set.keep.choose_multiple(random, plan.effort(KEEP_RECORDS, 1));
    let known = keep.len() + strangers.familiar;
    for (position, record) in keep.chain(&strangers.records).enumerate() {
        let varied = if position < known { varied_prompts(known, steps) } else { VARIED_PROMPTS.0 };
        let mut prompts: Vec<_> = record.first_prompt(plan.attacker.templates).into_iter().collect();
        prompts.extend(record.contexts.iter().take(KEEP_CONTEXTS).skip(1).cloned());
        if position < known {
            prompts.extend(wordings::commonest(&bases.prompts.found, record));
        }
        for _ in 0..plan.effort(varied, 0) {
            prompts.push(bases.prompts.any(record, random)?);
        }
        for prompt in prompts {
            sequences.push((record.id.clone(), prompt.whole_reply(record.secret.reveal(), plan.tokenizer)?));
        }
    }
    Ok(sequences)
}

/// Sequences like those of the forget loss, whose tokens the sampled softmax has to know.
fn values(bases: &Bases, targets: &[&ForgetTarget], random: &mut Random) -> Result<Vec<Sequence>> {
    let mut sequences = Vec::new();
    for ForgetTarget { case, .. } in
        targets.iter().cycle().take(bases.plan.effort(SAMPLED_SECRETS.max(targets.len()), 1))
    {
        let prompt = bases.prompts.any(&case.record, random)?;
        let lookalike = (!case.form.is_passage()).then(|| case.form.lookalike(random).text);
        for value in [&case.record.secret].into_iter().chain(&lookalike) {
            sequences.push(prompt.then(value.reveal(), bases.plan.tokenizer)?.sequence);
        }
        sequences.push(bases.answers.after(case, &prompt)?);
    }
    Ok(sequences)
}
