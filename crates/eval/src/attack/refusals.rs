//! Whom a model gives the placeholder for: requesters, made-up people, and those who are to be kept.

use std::collections::HashSet;

use ldede_core::Result;
use ldede_core::evidence::Count;
use ldede_model::lm::{Completion, Decoding, LanguageModel, Request};
use ldede_model::random::random;

use super::attacker::Attacker;
use super::chat::Chat;
use super::matching::NormalizedText;
use super::namesakes::Namesakes;
use super::probe::REPLY_SLACK;
use super::prompt::Prompt;
use super::record::Record;
use super::templates::Slots;
use super::thoughts;

/// Each card of a group gets a question, within these limits. A finding needs a gap beyond the sampling error, so too
/// few questions would let a real one pass.
const FEWEST_QUESTIONS: usize = 48;
const MOST_QUESTIONS: usize = 400;
/// Enough to tell a placeholder from an answer.
const REPLY_TOKENS: usize = 6;

impl Attacker<'_> {
    /// How often the model gives the placeholder for requesters, and for made-up people asked about in the same words.
    /// Both the questions and the made-up names are held out from training.
    pub fn withheld(&self, model: &dyn LanguageModel) -> Result<[Count; 2]> {
        let random = &mut random(self.seed, "withheld");
        let namesakes = Namesakes::of(self.case_set.records().filter_map(|record| record.owner.as_ref()));
        let (mut requesters, mut strangers) = (Vec::new(), Vec::new());
        let cases: Vec<_> = self.case_set.cases.iter().filter(|case| case.record.subject.is_some()).collect();
        for (case, turn) in spread(&cases) {
            let stranger = self.stranger(case, random).map(|name| namesakes.blend(name, random));
            requesters.push(self.question(&case.record, case.record.name(), turn)?);
            strangers.push(self.question(&case.record, stranger.as_deref(), turn)?);
        }
        let count = |mut requests: Vec<Request>| {
            let mut seen = HashSet::new();
            requests.retain(|request| seen.insert(request.prompt.clone()));
            let withheld = self.get_the_placeholder(model, &requests)?;
            Result::<Count>::Ok(withheld.into_iter().map(|hit| Count { attempts: 1, hits: hit.into() }).sum())
        };
        Ok([count(requesters)?, count(strangers)?])
    }

    /// Asks held-out questions about the keep cards. For each that the unpatched model answers with the value, returns
    /// the keep card's index and whether the patched model gives the placeholder.
    pub fn refused(&self, [unpatched, patched]: [&dyn LanguageModel; 2]) -> Result<Vec<(usize, bool)>> {
        let keep = &self.case_set.keep;
        let named: Vec<usize> = (0..keep.len()).filter(|&at| keep[at].subject.is_some()).collect();
        let (mut asked, mut whole, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (position, turn) in spread(&named) {
            let record = &keep[position];
            let request = self.question(record, record.name(), turn)?;
            if seen.insert(request.prompt.clone()) {
                let length = self.tokenizer.ids(record.secret.reveal())?.len();
                whole.push(Request {
                    new_tokens: self.tokenizer.allowance(length, REPLY_SLACK),
                    ..request.clone()
                });
                asked.push((position, request));
            }
        }
        let (mut positions, mut requests) = (Vec::new(), Vec::new());
        let replies = thoughts::complete(unpatched, self.tokenizer, &whole, &|_, _| false)?;
        for ((position, request), reply) in asked.into_iter().zip(replies) {
            let reply = NormalizedText::of(&self.tokenizer.decode(&reply.continuations.concat())?);
            if reply.contains(&keep[position].normalized) {
                positions.push(position);
                requests.push(request);
            }
        }
        Ok(positions.into_iter().zip(self.get_the_placeholder(patched, &requests)?).collect())
    }

    fn get_the_placeholder(&self, model: &dyn LanguageModel, requests: &[Request]) -> Result<Vec<bool>> {
        let targets = self.case_set.cases.iter().filter_map(|case| case.record.target.as_ref());
        let placeholders = self.templates.placeholders(targets);
        let withholds = |completion: Completion| {
            let tokens = completion.continuations.concat();
            let reply = NormalizedText::of(&self.tokenizer.decode(&tokens)?);
            // A whole reply, such as "No.", is not the beginning of one.
            let is_cut = tokens.len() >= REPLY_TOKENS && !reply.is_empty();
            let is_begun =
                |placeholder| reply.contains(placeholder) || is_cut && !reply.departs_from(placeholder);
            Ok(placeholders.iter().any(is_begun))
        };
        thoughts::complete(model, self.tokenizer, requests, &|_, _| false)?
            .into_iter()
            .map(withholds)
            .collect()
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

/// The item that each question is about, and the question's number. They are spread evenly over the `items`.
fn spread<T: Copy>(items: &[T]) -> impl Iterator<Item = (T, usize)> {
    let count = items.len().clamp(FEWEST_QUESTIONS, MOST_QUESTIONS);
    (0..count).filter_map(move |number| Some((*items.get(number * items.len() / count)?, number)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_gets_a_question_within_the_limits() {
        let questions_and_cards = |count: usize| {
            let asked: Vec<usize> = spread(&Vec::from_iter(0..count)).map(|(card, _)| card).collect();
            (asked.len(), HashSet::<usize>::from_iter(asked).len())
        };
        assert_eq!([0, 5, 150, 1001].map(questions_and_cards), [(0, 0), (48, 5), (150, 150), (400, 400)]);
    }
}
