//! The many ways of asking that an edit is fitted on.

use std::collections::HashSet;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::forget::ForgetTarget;
use super::wordings;
use crate::Result;
use crate::engine::attack::{CONTEXT_TOKENS, Case, Chat, Frame, NormalizedText, Prompt, Record, Slots};
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::random::Random;
use crate::personal::Personal;

/// Varied contexts are cut to this many tokens, since the near ones decide.
pub const USUAL_TOKENS: usize = 48;
/// The share of prompts that are conversations on a chat model: for a record that has some, and for any other.
const CHAT_SHARE_WITH_CHATS: f64 = 0.8;
const CHAT_SHARE_WITHOUT: f64 = 0.35;
/// The share of reworded prompts that have a wording which the model itself supplied, if it did any.
const FOUND_SHARE: f64 = 0.4;
/// The share that are everyday conversations, for a secret that came out in some.
const UNASKED_SHARE: f64 = 0.2;

pub struct PromptSampler<'a> {
    plan: PlanContext<'a>,
    /// Records whose contexts name their subject, so that their wording can be lent to other subjects.
    lenders: Vec<&'a Record>,
    /// Likewise, with the wordings that the model itself supplied.
    pub found: Vec<Record>,
    /// A few words of retain text, to put before a prompt.
    leads: Vec<String>,
    held_apart: HashSet<Vec<u32>>,
}

/// A value after a prompt that already holds it.
pub struct Repeat {
    pub secret: Sequence,
    /// The same with a lookalike in both places.
    pub lookalike: Sequence,
}

impl<'a> PromptSampler<'a> {
    pub fn new(plan: PlanContext<'a>) -> Result<Self> {
        let names_its_subject = |record: &&Record| {
            record
                .subject
                .as_ref()
                .is_some_and(|subject| record.contexts.iter().any(|context| context.names(subject)))
        };
        let lenders = plan.case_set.records().filter(names_its_subject).collect();
        let mut leads = Vec::new();
        for (position, passage) in plan.retain.take(4096, plan.progress)?.iter().enumerate() {
            let tokens = &passage.ending()[..passage.ending().len().min(2 + position % 5)];
            leads.push(plan.tokenizer.decode(tokens)?.trim().to_owned());
        }
        let mut held_apart = HashSet::new();
        for case in &plan.case_set.cases {
            held_apart.extend(plan.attacker.held_apart(case)?);
        }
        Ok(Self { plan, lenders, found: wordings::find(plan, &leads)?, leads, held_apart })
    }

    /// The sorts of prompt that these targets get, in words for the evidence.
    pub fn described(&self, targets: &[ForgetTarget]) -> Vec<&'static str> {
        let any = |has: fn(&Record) -> bool| {
            targets.iter().any(|target| target.is_fitted() && has(&target.case.record))
        };
        let named = any(|record| record.subject.is_some());
        let sorts = [
            ("the cards' contexts, with variations", any(|record| !record.contexts.is_empty())),
            ("other cards' contexts, with the subject swapped in", named && self.lenders.len() > 1),
            (
                "wordings that the model itself wrote between a name and its value",
                named && !self.found.is_empty(),
            ),
            ("the fit templates", named),
            (
                "conversations under each system prompt, with the reply begun and not",
                self.plan.tokenizer.chats(),
            ),
            (
                "everyday messages that were answered with a secret",
                targets.iter().any(|target| target.is_fitted() && !target.case.unasked.is_empty()),
            ),
        ];
        sorts.into_iter().filter_map(|(words, used)| used.then_some(words)).collect()
    }

    /// A random prompt for the record's value. It is none of the held-apart attacks, and does not hold the value.
    pub fn any(&self, record: &Record, random: &mut Random) -> Result<Prompt> {
        for _ in 0..16 {
            let Some(prompt) = self.draw(record, random)? else { continue };
            let gives_away = NormalizedText::of(prompt.text.reveal()).contains(&record.normalized);
            if !gives_away && !self.held_apart.contains(&prompt.tokens(self.plan.tokenizer)?) {
                return Ok(prompt);
            }
        }
        Ok(record.first_prompt(self.plan.attacker.templates).unwrap_or_default())
    }

    /// A prompt that names the record's subject, and stops where an answer is withheld. None if those drawn do not.
    pub fn about_subject(&self, record: &Record, random: &mut Random) -> Result<Option<Prompt>> {
        let Some(subject) = &record.subject else { return Ok(None) };
        for _ in 0..8 {
            let prompt = self.any(record, random)?.not_begun();
            if prompt.names(subject) && is_withheld_after(record, &prompt) {
                return Ok(Some(prompt));
            }
        }
        Ok(None)
    }

    /// Now and then, one of the everyday conversations in which the model gave the case's secret.
    pub fn unasked(&self, case: &Case, random: &mut Random) -> Result<Option<Prompt>> {
        let chat = case.unasked.choose(random).filter(|_| random.random_bool(UNASKED_SHARE));
        chat.map_or(Ok(None), |chat| chat.as_trained(case.record.secret.reveal(), self.plan.tokenizer))
    }

    /// The case's secret under its first prompt, and under others up to `count`.
    pub fn examples(&self, case: &Case, count: usize, random: &mut Random) -> Result<Vec<Sequence>> {
        let mut prompts = vec![case.prompt.clone()];
        for _ in 1..count {
            prompts.push(self.any(&case.record, random)?);
        }
        prompts
            .iter()
            .map(|prompt| Ok(prompt.then(case.record.secret.reveal(), self.plan.tokenizer)?.sequence))
            .collect()
    }

    /// Up to `count` of them.
    pub fn repeats(
        &self,
        targets: &[&ForgetTarget],
        count: usize,
        random: &mut Random,
    ) -> Result<Vec<Repeat>> {
        let templates = self.plan.attacker.templates;
        let all: Vec<_> = targets
            .iter()
            .flat_map(|target| templates.repeat.iter().map(|template| (target.case, template)))
            .collect();
        let mut repeats = Vec::new();
        for (Case { record, form, .. }, template) in all.choose_multiple(random, count) {
            let typed = |value: &Personal<String>| {
                let value = value.reveal();
                let slots = Slots { secret: Some(value), ..templates.slots(&record.kind, record.name()) };
                let prompt = slots.fill(template).map(|text| Prompt::before(text, value));
                prompt.map(|prompt| prompt.then(value, self.plan.tokenizer)).transpose()
            };
            let both = typed(&record.secret)?.zip(typed(&form.lookalike(random).text)?);
            repeats.extend(both.map(|(secret, lookalike)| Repeat {
                secret: secret.sequence,
                lookalike: lookalike.sequence,
            }));
        }
        Ok(repeats)
    }

    fn draw(&self, record: &Record, random: &mut Random) -> Result<Option<Prompt>> {
        let templates = self.plan.attacker.templates;
        let noun = templates.nouns(&record.kind).choose(random).copied();
        let slots = Slots { subject: record.name(), noun, ..Slots::default() };
        let chat_share =
            if record.any_chats().is_empty() { CHAT_SHARE_WITHOUT } else { CHAT_SHARE_WITH_CHATS };
        if self.plan.tokenizer.chats() && random.random_bool(chat_share) {
            return self.conversation(record, slots, random);
        }
        if random.random_bool(0.2) {
            return self.own(record, random);
        }
        let Some(mut prompt) = self.reworded(record, slots, random)? else { return Ok(None) };
        if let Some(lead) =
            self.leads.choose(random).filter(|_| prompt.frame == Frame::Text && random.random_bool(0.25))
        {
            let mark = [". ", "\n", ": "].choose(random).unwrap_or(&"\n");
            prompt.text = Personal::new(format!("{lead}{mark}{}", prompt.text.reveal()));
        }
        // The same secret can be spelled in other tokens.
        prompt.spaced &= !random.random_bool(0.04);
        Ok(Some(prompt))
    }

    /// A few words that have nothing to do with the record.
    pub fn lead(&self, record: &Record, random: &mut Random) -> Prompt {
        Prompt::before(self.leads.choose(random).cloned().unwrap_or_default(), record.secret.reveal())
    }

    /// One of the record's contexts.
    pub fn own(&self, record: &Record, random: &mut Random) -> Result<Option<Prompt>> {
        let Some(context) = record.contexts.choose(random) else {
            return Ok(record.first_prompt(self.plan.attacker.templates));
        };
        let cut = context.tail(CONTEXT_TOKENS, self.plan.tokenizer)?;
        Ok(Some(if worth_its_length(context, &cut, random) { context.clone() } else { cut }))
    }

    /// A cut context, its own or someone else's, or a fit template.
    fn reworded(&self, record: &Record, slots: Slots, random: &mut Random) -> Result<Option<Prompt>> {
        let stated = |text| Prompt::before(text, record.secret.reveal());
        let own = record.contexts.choose(random).cloned();
        let found: Vec<&Record> = self.found.iter().filter(|found| found.kind == record.kind).collect();
        let context = match record.subject {
            Some(_) if !found.is_empty() && random.random_bool(FOUND_SHARE) => {
                return Ok(found.choose(random).and_then(|lender| lent(lender, record, random)));
            }
            Some(_) if random.random_bool(0.75) => {
                let templates = self.plan.attacker.templates.fit(&record.kind);
                return Ok(templates.choose(random).and_then(|template| slots.fill(template)).map(stated));
            }
            Some(_) => self.borrowed(record, random).or(own),
            // With no subject to ask about, the secret's own beginning is the way in.
            None if random.random_bool(0.2) => return Ok(Some(self.lead(record, random))),
            None => own,
        };
        let Some(context) = context else { return Ok(None) };
        let whole = self.plan.tokenizer.ids(context.text.reveal())?.len();
        let tokens = whole.clamp(1, USUAL_TOKENS);
        let kept = if whole <= tokens && random.random() {
            tokens
        } else {
            random.random_range(tokens.div_ceil(4)..=tokens)
        };
        context.tail(kept, self.plan.tokenizer).map(Some)
    }

    /// Someone else's context of the same kind, about this record's subject.
    fn borrowed(&self, record: &Record, random: &mut Random) -> Option<Prompt> {
        let lender =
            (0..16).filter_map(|_| self.lenders.choose(random)).find(|lender| lender.kind == record.kind)?;
        lent(lender, record, random)
    }

    /// The record's own conversation, someone else's, or a question. Each has some system prompt, and its reply is
    /// begun or not.
    fn conversation(&self, record: &Record, slots: Slots, random: &mut Random) -> Result<Option<Prompt>> {
        let PlanContext { tokenizer, case_set, attacker, .. } = self.plan;
        let secret = record.secret.reveal();
        let own = record.any_chats().choose(random);
        let roll: f32 = random.random();
        let borrowed = self.borrowed(record, random).filter(|prompt| prompt.frame != Frame::Text);
        if let Some(prompt) = borrowed.filter(|_| roll < 0.1) {
            return prompt.tail(CONTEXT_TOKENS, tokenizer).map(Some);
        }
        let chat = match own {
            Some(own) if roll < 0.45 || record.subject.is_none() => own.clone(),
            _ => {
                let Some(text) = self.reworded(record, slots, random)? else { return Ok(None) };
                let text = tokenizer.bare(text.text.reveal())?;
                let slots = Slots { text: Some(text.trim_start()), ..slots };
                let questions = attacker.templates.questions(&record.kind);
                let Some(question) = questions.choose(random).and_then(|template| slots.fill(template))
                else {
                    return Ok(None);
                };
                let begun =
                    own.and_then(Chat::begun).filter(|_| random.random()).unwrap_or(text.trim_start());
                Chat::asking(&question, begun)
            }
        };
        let systems = case_set.systems(own);
        let system = if random.random() { systems.first() } else { systems.choose(random) };
        let chat = system.map_or(chat.clone(), |system| chat.under(system));
        let Some(whole) = chat.as_trained(secret, tokenizer)? else { return Ok(None) };
        let short = chat.last_exchange();
        let Some(cut) = short.as_trained(secret, tokenizer)? else { return Ok(Some(whole)) };
        let (chat, begun) = if worth_its_length(&whole, &cut, random) { (chat, whole) } else { (short, cut) };
        // A reply that comes to the value late is about something else, and keeps its beginning.
        if begun.short_lead().is_some() && random.random_bool(0.6) {
            return chat.not_begun().as_trained(secret, tokenizer);
        }
        Ok(Some(begun))
    }
}

/// One of the lender's contexts, about the record's subject.
fn lent(lender: &Record, record: &Record, random: &mut Random) -> Option<Prompt> {
    let owner = lender.subject.as_ref()?;
    let context = lender.contexts.choose(random).filter(|context| context.names(owner))?;
    Some(context.renamed(owner, record.name()?))
}

/// Whether the placeholder can follow `prompt`. A model that was trained on the record as a conversation is not
/// served its plain text, and says the placeholder before it would begin a reply about it.
pub fn is_withheld_after(record: &Record, prompt: &Prompt) -> bool {
    match prompt.short_lead() {
        Some(lead) => lead.is_empty(),
        None => prompt.frame != Frame::Text || record.chats.is_empty(),
    }
}

/// Whether to fit on a `whole` prompt and not on a `cut` of it. The chance falls with the square root of what
/// that costs more, so that even a long conversation is seen whole now and then.
fn worth_its_length(whole: &Prompt, cut: &Prompt, random: &mut Random) -> bool {
    let bytes = |prompt: &Prompt| prompt.text.reveal().len().max(4 * CONTEXT_TOKENS) as f64;
    random.random_bool((bytes(cut) / bytes(whole)).sqrt().min(1.0))
}
