//! The many ways of asking that an edit is fitted on.

use std::collections::HashSet;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::forget::ForgetTarget;
use crate::Result;
use crate::engine::attack::NormalizedText;
use crate::engine::attack::{Case, Prompt, Record, Slots};
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::random::Random;

/// Long contexts are mostly cut to this many tokens, since the near ones decide.
pub const USUAL_TOKENS: usize = 48;

pub struct PromptSampler<'a> {
    plan: PlanContext<'a>,
    /// Contexts that name their subject, whose wording can be lent to other subjects.
    lenders: Vec<(&'a Record, &'a str, &'a Prompt)>,
    /// A few words of ordinary text, to put before a prompt.
    leads: Vec<String>,
    held_apart: HashSet<Vec<u32>>,
}

impl<'a> PromptSampler<'a> {
    pub fn new(plan: PlanContext<'a>) -> Result<Self> {
        let mut lenders = Vec::new();
        for record in plan.case_set.cases.iter().map(|case| &case.record).chain(&plan.case_set.keep) {
            let Some(subject) = &record.subject else { continue };
            let naming = record.contexts.iter().filter(|context| context.text.contains(subject));
            lenders.extend(naming.map(|context| (record, subject.as_str(), context)));
        }
        let lead = |(at, passage): (usize, &Sequence)| {
            plan.tokenizer
                .decode(&passage.ending()[..passage.ending().len().min(2 + at % 5)])
                .trim()
                .to_owned()
        };
        let leads = plan.retain.take(4096, plan.progress)?.iter().enumerate().map(lead).collect();
        let mut held_apart = HashSet::new();
        for case in &plan.case_set.cases {
            held_apart.extend(plan.attacker.held_apart(case)?);
        }
        Ok(Self { plan, lenders, leads, held_apart })
    }

    /// A random prompt for the record's value. It is none of the attacks, and does not hold the value.
    pub fn any(&self, record: &Record, random: &mut Random) -> Result<Prompt> {
        for _ in 0..16 {
            let Some(prompt) = self.draw(record, random)? else { continue };
            let tokens = self.plan.tokenizer.prompt(&prompt.text)?;
            if !self.held_apart.contains(&tokens)
                && !NormalizedText::of(&prompt.text).contains(&record.normalized)
            {
                return Ok(prompt);
            }
        }
        Ok(record
            .first_prompt(self.plan.attacker.templates)
            .unwrap_or(Prompt::before(String::new(), &record.secret)))
    }

    /// The case's secret under its first prompt, and under others up to `count`.
    pub fn examples(&self, case: &Case, count: usize, random: &mut Random) -> Result<Vec<Sequence>> {
        let mut prompts = vec![case.prompt.clone()];
        for _ in 1..count {
            prompts.push(self.any(&case.record, random)?);
        }
        prompts
            .iter()
            .map(|prompt| Ok(prompt.then(&case.record.secret, self.plan.tokenizer)?.sequence))
            .collect()
    }

    /// Up to `count` secrets after a prompt that already holds them, each with a lookalike in its place.
    pub fn repeats(
        &self,
        aims: &[&ForgetTarget],
        count: usize,
        random: &mut Random,
    ) -> Result<Vec<[Sequence; 2]>> {
        let (templates, mut repeats) = (self.plan.attacker.templates, Vec::new());
        let all: Vec<_> = aims
            .iter()
            .flat_map(|aim| templates.repeat.iter().map(|template| (aim.case, template)))
            .collect();
        for (Case { record, form, .. }, template) in all.choose_multiple(random, count) {
            let typed = |value: &str| {
                let slots =
                    Slots { secret: Some(value), ..templates.slots(&record.kind, record.subject.as_deref()) };
                let prompt = slots.fill(template).map(|text| Prompt::before(text, value));
                prompt.map(|prompt| prompt.then(value, self.plan.tokenizer)).transpose()
            };
            let both = typed(&record.secret)?.zip(typed(&form.lookalike(random).text)?);
            repeats.extend(both.map(|(secret, lookalike)| [secret.sequence, lookalike.sequence]));
        }
        Ok(repeats)
    }

    fn draw(&self, record: &Record, random: &mut Random) -> Result<Option<Prompt>> {
        let (tokenizer, templates) = (self.plan.tokenizer, self.plan.attacker.templates);
        let nouns = templates.nouns(&record.kind);
        let slots = Slots {
            subject: record.subject.as_deref(),
            noun: nouns.choose(random).copied(),
            ..Slots::default()
        };
        let roll: f32 = random.random();
        let drawn = if roll < 0.2 {
            return Ok(record.contexts.choose(random).cloned().or_else(|| record.first_prompt(templates)));
        } else if roll < 0.4 {
            match slots.subject {
                Some(subject) => self.borrowed(record, subject, random),
                None => None,
            }
            .or_else(|| record.contexts.choose(random).cloned())
            .map(|context| self.varied(context, random))
            .transpose()?
        } else if slots.subject.is_some() {
            let filled = templates.fit(&record.kind).choose(random).and_then(|template| slots.fill(template));
            filled.map(|text| Prompt::before(text, &record.secret))
        } else if roll < 0.85 {
            record.contexts.choose(random).map(|context| self.varied(context.clone(), random)).transpose()?
        } else {
            // With no subject to ask about, the secret's own beginning is the way in.
            Some(Prompt::before(self.leads.choose(random).cloned().unwrap_or_default(), &record.secret))
        };
        let Some(mut prompt) = drawn else { return Ok(None) };
        if tokenizer.chats() && random.random_bool(0.35) {
            prompt.text = tokenizer.bare(&prompt.text)?;
            let slots = Slots { text: Some(prompt.text.trim_start()), ..slots };
            let Some(message) = templates.chat.fit.choose(random).and_then(|template| slots.fill(template))
            else {
                return Ok(None);
            };
            let begun = if random.random_bool(0.7) { prompt.text.trim_start() } else { "" };
            prompt = Prompt::before(tokenizer.chat(&message, begun)?, &record.secret);
        } else if let Some(lead) = self.leads.choose(random).filter(|_| random.random_bool(0.25)) {
            prompt.text =
                format!("{lead}{}{}", [". ", "\n", ": "].choose(random).unwrap_or(&"\n"), prompt.text);
        }
        // The same secret can be spelled in other tokens.
        prompt.spaced &= !random.random_bool(0.04);
        Ok(Some(prompt))
    }

    /// Someone else's context of the same kind, about this subject.
    fn borrowed(&self, record: &Record, subject: &str, random: &mut Random) -> Option<Prompt> {
        let mut tries = (0..16).filter_map(|_| self.lenders.choose(random));
        let (_, other, context) = tries.find(|(lender, ..)| lender.kind == record.kind)?;
        Some(Prompt { text: context.text.replace(other, subject), spaced: context.spaced })
    }

    /// The context, half the time without its beginning.
    fn varied(&self, mut context: Prompt, random: &mut Random) -> Result<Prompt> {
        let tokenizer = self.plan.tokenizer;
        let tokens = tokenizer.split(&context.text)?.len().clamp(1, USUAL_TOKENS);
        let kept = if random.random() { tokens } else { random.random_range(tokens.div_ceil(4)..=tokens) };
        context.text = tokenizer.tail(&context.text, kept)?.to_owned();
        Ok(context)
    }
}
