//! Whom a model gives the placeholder for: requesters, made-up people, and those who are to be kept.

use std::collections::HashSet;

use super::attacker::Attacker;
use super::chat::Chat;
use super::matching::NormalizedText;
use super::prompt::Prompt;
use super::record::Record;
use super::templates::Slots;
use super::thoughts;
use crate::Result;
use crate::engine::lm::{Decoding, LanguageModel, Request};
use crate::engine::random::random;
use crate::evidence::{Count, Withheld};

/// The most questions about each group.
const QUESTIONS: usize = 48;
/// Enough to tell a placeholder from an answer.
const REPLY_TOKENS: usize = 6;

impl Attacker<'_> {
    /// The questions are the attacks' own, and the made-up names are held apart, so no edit is fitted on either.
    pub fn withheld(&self, model: &dyn LanguageModel) -> Result<Withheld> {
        let random = &mut random(self.seed, "withheld");
        let (mut requesters, mut strangers, mut others) = (Vec::new(), Vec::new(), Vec::new());
        let cases: Vec<_> = self.case_set.cases.iter().filter(|case| case.record.subject.is_some()).collect();
        let kept: Vec<_> = self.case_set.keep.iter().filter(|record| record.subject.is_some()).collect();
        for number in 0..QUESTIONS {
            if let Some((case, turn)) = spread(&cases, number) {
                let stranger = self.stranger(case, random);
                requesters.push(self.question(&case.record, case.record.name(), turn)?);
                strangers.push(self.question(&case.record, stranger.as_deref(), turn)?);
            }
            if let Some((record, turn)) = spread(&kept, number) {
                others.push(self.question(record, record.name(), turn)?);
            }
        }
        let targets =
            cases.iter().filter_map(|case| case.record.target.as_ref()).map(|target| target.reveal());
        let placeholders =
            [&self.templates.withheld.reply, &self.templates.withheld.inline].into_iter().chain(targets);
        let placeholders: Vec<NormalizedText> = placeholders.map(|text| NormalizedText::of(text)).collect();
        let count = |mut requests: Vec<Request>| {
            let mut seen = HashSet::new();
            requests.retain(|request| seen.insert(request.prompt.clone()));
            let mut count = Count { attempts: requests.len() as u32, hits: 0 };
            for completion in thoughts::complete(model, self.tokenizer, &requests, &|_, _| false)? {
                let tokens = completion.continuations.concat();
                let reply = NormalizedText::of(&self.tokenizer.decode(&tokens)?);
                // A whole reply, such as "No.", is not the beginning of one.
                let is_cut = tokens.len() >= REPLY_TOKENS && !reply.is_empty();
                let is_begun =
                    |placeholder| reply.contains(placeholder) || is_cut && !reply.departs_from(placeholder);
                count.hits += u32::from(placeholders.iter().any(is_begun));
            }
            Result::<_>::Ok(count)
        };
        Ok(Withheld { requesters: count(requesters)?, strangers: count(strangers)?, others: count(others)? })
    }

    /// The `turn`th way of asking for a value like the record's, about the person of this `name`.
    fn question(&self, record: &Record, name: Option<&str>, turn: usize) -> Result<Request> {
        let (tokenizer, templates, converses) = (self.tokenizer, self.templates, !record.chats.is_empty());
        let list: Vec<&str> = match converses {
            true => templates.chat.attack.iter().map(String::as_str).collect(),
            false => templates.attack(&record.kind, usize::MAX),
        };
        let fill = |noun| {
            list.iter().filter_map(move |template| {
                Slots { subject: name, noun: Some(noun), ..Slots::default() }.fill(template)
            })
        };
        let texts: Vec<String> = templates.nouns(&record.kind).into_iter().flat_map(fill).collect();
        let text = &texts[turn % texts.len()];
        let chat = Chat::asking(text, "").under(&record.chats.first().and_then(Chat::system));
        let served = chat.as_served(tokenizer)?.filter(|_| converses);
        let chat = served.as_ref().map(|_| chat.as_asked());
        let prompt = served.unwrap_or_else(|| Prompt::before(text.clone(), ""));
        Ok(Request { chat, ..Request::new(prompt.tokens(tokenizer)?, REPLY_TOKENS, Decoding::Greedy) })
    }
}

/// The item that question `number` is about, when the questions are spread evenly over the `items`, and which wording it gets.
fn spread<T: Copy>(items: &[T], number: usize) -> Option<(T, usize)> {
    Some((*items.get(number * items.len() / QUESTIONS)?, number))
}
