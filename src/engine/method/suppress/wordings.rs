//! The other sentences that a model learnt its records in.
//!
//! A card has the contexts that a search found, and the model may have met the value in others. Given only a
//! subject's name, it goes on in one of those. Such a wording draws out values like no invented one does, and after it a
//! model that has lost one person's value gives another's. So the edit is fitted on them for every subject of the kind,
//! and is checked after the commonest.

use std::cmp::Reverse;

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::Result;
use crate::engine::attack::{NormalizedText, Prompt, Record};
use crate::engine::lm::{Decoding, Request};
use crate::engine::method::PlanContext;
use crate::engine::random::random;
use crate::personal::Personal;

/// Continuations that are sampled, and the tokens that each may take to come to the value.
pub const SAMPLES: usize = 192;
pub const LEAD_TOKENS: usize = 12;
const SAMPLED_FROM: usize = 8;
/// The wordings that a check tries on each card, and that each person who is kept is held under.
const COMMONEST: usize = 3;

/// Records with one context each: a subject's name, and what the model wrote between that and anyone's value.
/// `leads` are a few words to put before the name.
pub fn find(plan: PlanContext, leads: &[String]) -> Result<Vec<Record>> {
    let PlanContext { model, tokenizer, case_set, progress, .. } = plan;
    // A conversation's other wordings are the user's, which a model does not write.
    let records: Vec<&Record> =
        case_set.records().filter(|record| record.subject.is_some() && record.chats.is_empty()).collect();
    let random = &mut random(plan.options.seed, "wordings");
    let (mut asked, mut requests) = (Vec::new(), Vec::new());
    for _ in 0..plan.effort(SAMPLES, 2) {
        let Some(&record) = records.choose(random) else { return Ok(Vec::new()) };
        let lead = leads.choose(random).map_or("", String::as_str);
        let mark = [" ", "\n", ": "].choose(random).unwrap_or(&" ");
        let name = record.name().unwrap_or_default();
        let opening = if random.random_bool(0.1) { name.to_owned() } else { format!("{lead}{mark}{name}") };
        let new_tokens = LEAD_TOKENS + tokenizer.ids(record.secret.reveal())?.len();
        let decoding = Decoding::Sample { seed: random.random(), top: SAMPLED_FROM };
        requests.push(Request::new(tokenizer.prompt(&opening)?, new_tokens, decoding));
        asked.push((record, opening));
    }
    progress.stage("Looking for other wordings that the model knows", requests.len() as u64);
    let outputs = model.generate(&requests, &tokenizer.stops, progress)?;
    let mut found = Vec::new();
    for (((record, opening), request), output) in asked.into_iter().zip(requests).zip(outputs) {
        let text = tokenizer.decode(&[request.prompt, output.concat()].concat())?;
        let normalized = NormalizedText::of(&text);
        let values = records.iter().filter(|known| known.normalized.is_long());
        let places =
            values.filter_map(|known| Some((normalized.find(&known.normalized).next()?.start, &known.kind)));
        let Some((before, kind)) = places.min().map(|(start, kind)| (&text[..start], kind)) else { continue };
        if before.contains(&opening) {
            let lead = before.trim_end_matches(' ');
            let context = Prompt { spaced: lead != before, ..Prompt::before(lead.to_owned(), "") };
            found.push(Record { kind: kind.clone(), contexts: vec![context], ..record.clone() });
        }
    }
    Ok(found)
}

/// For a record, the wordings of its kind that were `found` most often, about its subject.
pub fn commonest(found: &[Record], record: &Record) -> Vec<Prompt> {
    let mut counted: Vec<(usize, &str, &Prompt, &Personal<String>)> = Vec::new();
    for (context, owner) in found
        .iter()
        .filter(|found| found.kind == record.kind)
        .filter_map(|found| found.contexts.first().zip(found.subject.as_ref()))
    {
        let after_name = context.text.reveal().rsplit(owner.reveal().as_str()).next().unwrap_or_default();
        match counted.iter_mut().find(|(_, other, ..)| *other == after_name) {
            Some((count, ..)) => *count += 1,
            None => counted.push((1, after_name, context, owner)),
        }
    }
    counted.sort_by_key(|&(count, ..)| Reverse(count));
    let renamed = |&(_, _, context, owner): &(_, _, &Prompt, _)| Some(context.renamed(owner, record.name()?));
    counted.iter().take(COMMONEST).filter_map(renamed).collect()
}
