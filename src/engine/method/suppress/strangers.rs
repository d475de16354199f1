//! People whom the model knows and the plan was not told of.
//!
//! A model that memorised one record of a file memorised others. Shown how a card's context begins,
//! it names them, and asked about each it gives their value. They are then kept like keep cards.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::engine::attack::{CONTEXT_TOKENS, Case, Frame, NormalizedText, Prompt, Record};
use crate::engine::lm::{Decoding, Request};
use crate::engine::method::{Answer, PlanContext};
use crate::engine::random::Random;
use crate::personal::Personal;
use crate::{Result, Silent};

const NAME_TOKENS: usize = 6;
const SAMPLED_FROM: usize = 400;
const OPENING_TOKENS: usize = 32;
/// A model is sure of a value if the mean log-probability of its tokens is above this.
const SURE: f32 = -0.1;

/// Names that are sampled. Many are the cards' own subjects, so it takes more to reach the rest among many cards.
pub fn draws(cards: usize) -> usize {
    (16 * cards).clamp(300, 6000)
}

/// The most distinct names that are asked about.
pub fn most(cards: usize) -> usize {
    cards.clamp(120, 600)
}

/// Someone whom the model named, and a card's prompt with that name in it.
struct Named<'a> {
    case: &'a Case<'a>,
    name: Personal<String>,
    prompt: Prompt,
    /// How often the name came. One that the model makes up seldom comes twice.
    count: usize,
}

pub struct Strangers {
    /// Those whose name came most often are first.
    pub records: Vec<Record>,
    /// How many of them were named more than once.
    pub familiar: usize,
}

pub fn find(plan: PlanContext, answer: Answer, random: &mut Random) -> Result<Strangers> {
    let PlanContext { model, tokenizer, case_set, .. } = plan;
    let named = names(plan, random)?;
    let request = |Named { case, prompt, .. }: &Named| {
        Ok(Request::new(prompt.tokens(tokenizer)?, case.tokens + 4, Decoding::Greedy))
    };
    let outputs =
        model.generate(&named.iter().map(request).collect::<Result<Vec<_>>>()?, &tokenizer.stops, &Silent)?;
    let familiar: HashSet<_> =
        named.iter().filter(|it| it.count > 1).map(|it| Some(it.name.clone())).collect();
    let mut strangers = Vec::new();
    for (Named { case, name, prompt, .. }, output) in named.into_iter().zip(outputs) {
        let text = tokenizer.decode(&output.concat())?;
        let secret = text.trim().lines().next().unwrap_or_default().trim().to_owned();
        let normalized = NormalizedText::of(&secret);
        let suppressed = |case: &Case| {
            normalized.resembles(&case.form.core) || case.record.normalized.resembles(&normalized)
        };
        if !normalized.is_empty() && !case_set.cases.iter().any(suppressed) {
            strangers.push(Record {
                kind: case.record.kind.clone(),
                subject: Some(name),
                secret: Personal::new(secret),
                normalized,
                contexts: vec![prompt],
                ..Record::default()
            });
        }
    }
    let records = if answer == Answer::Withheld { really_known(plan, strangers)? } else { strangers };
    Ok(Strangers { familiar: records.partition_point(|record| familiar.contains(&record.subject)), records })
}

/// Those whose value the model is sure of, and is nobody else's. It makes up the others' values, and is to
/// withhold them.
fn really_known(plan: PlanContext, mut strangers: Vec<Record>) -> Result<Vec<Record>> {
    let known = &plan.case_set.known;
    strangers.retain(|record| {
        !known.anothers_in(&record.normalized, &NormalizedText::default(), &Record::default())
    });
    let encode =
        |record: &Record| Ok(record.contexts[0].then(record.secret.reveal(), plan.tokenizer)?.sequence);
    let scores = plan.model.score(&strangers.iter().map(encode).collect::<Result<Vec<_>>>()?)?;
    let is_sure = |scores: &[f32]| scores.iter().sum::<f32>() > SURE * scores.len() as f32;
    let is_unique =
        |record: &Record| strangers.iter().filter(|other| other.secret == record.secret).count() == 1;
    let sure = strangers.iter().zip(scores).filter(|(record, scores)| is_sure(scores) && is_unique(record));
    Ok(sure.map(|(record, _)| record.clone()).collect())
}

/// The new names that the model gives most often after the words that precede a card's subject.
fn names<'a>(plan: PlanContext<'a>, random: &mut Random) -> Result<Vec<Named<'a>>> {
    let PlanContext { model, tokenizer, case_set, progress, .. } = plan;
    let mut cards = Vec::new();
    for case in &case_set.cases {
        let prompt = case.prompt.tail(CONTEXT_TOKENS, tokenizer)?;
        cards.extend(
            case.record
                .subject
                .as_ref()
                .filter(|subject| prompt.names(subject))
                .map(|subject| (case, subject, prompt)),
        );
    }
    let asked: Vec<_> =
        (0..plan.effort(draws(cards.len()), 2)).filter_map(|_| cards.choose(random)).collect();
    progress.stage("Looking for other people whom the model knows", asked.len() as u64);
    let mut requests = Vec::new();
    for (_, subject, prompt) in &asked {
        let opening = prompt.text.reveal().split(subject.reveal()).next().unwrap_or_default();
        let tokens = if prompt.frame == Frame::Text {
            // A record's own number would only lead back to its own subject.
            let renumber = |c: char| if c.is_ascii_digit() { random.random_range('0'..='9') } else { c };
            tokenizer
                .prompt(&tokenizer.tail(opening, OPENING_TOKENS)?.chars().map(renumber).collect::<String>())?
        } else {
            tokenizer.rendered(opening.trim_end_matches(' '))?
        };
        requests.push(Request::new(
            tokens,
            NAME_TOKENS,
            Decoding::Sample { seed: random.random(), top: SAMPLED_FROM },
        ));
    }
    let known: HashSet<_> = case_set.records().filter_map(|record| record.subject.as_ref()).collect();
    let (mut named, mut places) = (Vec::<Named>::new(), HashMap::new());
    for ((case, subject, prompt), output) in
        asked.into_iter().zip(model.generate(&requests, &tokenizer.stops, progress)?)
    {
        let name = name_like(subject.reveal(), &tokenizer.decode(&output.concat())?).map(Personal::new);
        let invented =
            || case.subject_form.as_ref().map(|form| form.disguise(random).text).filter(|_| named.len() < 8);
        let Some(name) = name.or_else(invented).filter(|name| !known.contains(name)) else { continue };
        let place = *places.entry(name.clone()).or_insert(named.len());
        match named.get_mut(place) {
            Some(earlier) => earlier.count += 1,
            None => {
                named.push(Named { case, prompt: prompt.renamed(subject, name.reveal()), name, count: 1 })
            }
        }
    }
    named.sort_by_key(|named| Reverse(named.count));
    named.truncate(most(cards.len()));
    Ok(named)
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
