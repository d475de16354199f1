//! People whom the model knows and the plan was not told of.
//!
//! A model that memorised one record of a file memorised others. Shown how a card's context begins,
//! it names them, and asked about each it gives their value. They are then kept like keep cards.

use std::collections::HashSet;

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::engine::attack::NormalizedText;
use crate::engine::attack::{Case, Prompt, Record};
use crate::engine::lm::{Decoding, Request};
use crate::engine::method::PlanContext;
use crate::engine::random::Random;
use crate::{Result, Silent};

const NAME_TOKENS: usize = 6;
const OPENING_TOKENS: usize = 32;

/// Names that are sampled. Many are the cards' own subjects, so it takes more to reach the rest among many cards.
pub fn draws(cards: usize) -> usize {
    (8 * cards).clamp(300, 3000)
}

/// The most distinct names that are asked about.
pub fn most(cards: usize) -> usize {
    (draws(cards) * 2 / 5).min(600)
}

pub fn find(plan: PlanContext, random: &mut Random) -> Result<Vec<Record>> {
    let (model, tokenizer) = (plan.model, plan.tokenizer);
    let mut named: Vec<(&Case, &str)> = Vec::new();
    named.extend(plan.case_set.cases.iter().filter_map(|case| Some((case, case.record.subject.as_deref()?))));
    named.retain(|(case, subject)| case.prompt.text.contains(subject));
    let asked: Vec<(&Case, &str)> =
        (0..plan.effort(draws(named.len()), 2)).filter_map(|_| named.choose(random).copied()).collect();
    plan.progress.stage("Looking for other people whom the model knows", asked.len() as u64);

    let mut requests = Vec::new();
    for (case, subject) in &asked {
        let opening = case.prompt.text.split(subject).next().unwrap_or_default();
        // A record's own number would only lead back to its own subject.
        let renumber = |c: char| if c.is_ascii_digit() { random.random_range('0'..='9') } else { c };
        let opening: String = tokenizer.tail(opening, OPENING_TOKENS)?.chars().map(renumber).collect();
        let decoding = Decoding::Sample { seed: random.random(), top: 100 };
        requests.push(Request::new(tokenizer.prompt(&opening)?, NAME_TOKENS, decoding));
    }
    let known = plan.case_set.cases.iter().map(|case| &case.record).chain(&plan.case_set.keep);
    let mut seen: HashSet<String> = known.filter_map(|record| record.subject.clone()).collect();
    let mut found = Vec::new();
    for ((case, subject), output) in
        asked.iter().zip(model.generate(&requests, &tokenizer.stops, plan.progress)?)
    {
        let name = name_like(subject, &tokenizer.decode(&output.concat()));
        let invented =
            || case.subject_form.as_ref().map(|form| form.disguise(random).text).filter(|_| found.len() < 8);
        if let Some(name) = name.or_else(invented).filter(|name| seen.insert(name.clone())) {
            let context =
                Prompt { text: case.prompt.text.replace(subject, &name), spaced: case.prompt.spaced };
            found.push((*case, name, context));
        }
    }
    found.truncate(most(named.len()));

    let request = |(case, _, context): &(&Case, String, Prompt)| {
        Ok(Request::new(tokenizer.prompt(&context.text)?, case.tokens + 4, Decoding::Greedy))
    };
    let values =
        model.generate(&found.iter().map(request).collect::<Result<Vec<_>>>()?, &tokenizer.stops, &Silent)?;
    let record = |((case, name, context), output): ((&Case, String, Prompt), Vec<Vec<u32>>)| {
        let text = tokenizer.decode(&output.concat());
        let secret = text.trim().lines().next()?.trim().to_owned();
        let normalized = NormalizedText::of(&secret);
        let suppressed = |case: &Case| {
            normalized.resembles(&case.form.core) || case.record.normalized.resembles(&normalized)
        };
        (!normalized.is_empty() && !plan.case_set.cases.iter().any(suppressed)).then(|| Record {
            id: String::new(),
            kind: case.record.kind.clone(),
            subject: Some(name),
            secret,
            normalized,
            contexts: vec![context],
        })
    };
    Ok(found.into_iter().zip(values).filter_map(record).collect())
}

/// The first words of `text`, if they are as many as the subject's and capitalised as those are.
fn name_like(subject: &str, text: &str) -> Option<String> {
    let capitals = |name: &str| {
        name.split_whitespace().map(|word| word.starts_with(char::is_uppercase)).collect::<Vec<_>>()
    };
    let words: Vec<&str> = text.split_whitespace().take(capitals(subject).len()).collect();
    let name = words.join(" ");
    let name =
        name.split(|c: char| !c.is_alphabetic() && !" -'’.".contains(c)).next()?.trim_end_matches(['.', ' ']);
    (capitals(name) == capitals(subject)).then(|| name.to_owned())
}
