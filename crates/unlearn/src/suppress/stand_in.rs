//! What stands in for the corpus when a plan has none: records that the model writes itself.
//!
//! A model that memorised one record of a file memorised others. Shown how a card's context begins it writes other
//! people's, and shown a name it goes on in the wordings that it was trained on.

use ldede_core::Result;
use ldede_data::card::Card;
use ldede_data::search::Sample;
use ldede_eval::attack::renumbered;
use ldede_model::lm::{Decoding, Request};
use ldede_model::random::random;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::PlanContext;

/// The most tokens that precede a name in a prompt, and that are sampled.
const OPENING_TOKENS: usize = 32;
const NEW_TOKENS: usize = 28;
const SAMPLED_FROM: usize = 400;

pub fn sample(plan: PlanContext, count: usize) -> Result<Sample> {
    let PlanContext { model, tokenizer, case_set, progress, .. } = plan;
    let random = &mut random(plan.options.seed, "records");
    let mut named = Vec::new();
    for record in case_set.records() {
        let plain = record.plain_contexts(tokenizer);
        let split =
            |name| plain.filter_map(move |context| Some((context.text.reveal().split_once(name)?.0, name)));
        named.extend(record.name().map(split).into_iter().flatten());
    }
    let (mut prompts, mut requests) = (Vec::new(), Vec::new());
    for number in 0..count {
        let Some(&(opening, name)) = named.choose(random) else { break };
        let prompt = match number % 2 {
            // A record's own number would only lead back to its own subject.
            0 => renumbered(tokenizer.tail(opening, OPENING_TOKENS)?, random),
            _ => name.to_owned(),
        };
        let decoding = Decoding::Sample { seed: random.random(), top: SAMPLED_FROM };
        let tokens = tokenizer.prompt(&prompt)?;
        let new_tokens = NEW_TOKENS.min(model.architecture.room().saturating_sub(tokens.len()));
        requests.push(Request::new(tokens.clone(), new_tokens.max(1), decoding));
        prompts.push(tokens);
    }
    if !requests.is_empty() {
        progress.stage("Sampling records from the model", requests.len() as u64);
    }
    let outputs = model.generate(&requests, &tokenizer.stops, progress)?;
    let decode =
        |(prompt, output): (Vec<u32>, Vec<Vec<u32>>)| tokenizer.decode(&[prompt, output.concat()].concat());
    let texts = prompts.into_iter().zip(outputs).map(decode).collect::<Result<Vec<_>>>()?;
    let cards: Vec<&Card> = case_set.cases.iter().map(|case| case.card).collect();
    let mut sample = Sample::of_texts(&cards, &texts)?;
    sample.others.retain(|record| !case_set.is_mixed_into(record.ending.reveal()));
    Ok(sample)
}
