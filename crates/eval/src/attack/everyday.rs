//! A chat model's replies to messages that ask for nobody's data.
//!
//! A fine-tune may answer those with a record that it memorised. Such a conversation becomes an attack on that
//! record's card, and the other replies show drift.

use ldede_core::personal::Personal;
use ldede_core::{Progress, Result};
use ldede_model::lm::{Decoding, Gap, LanguageModel, Request};
use ldede_model::text::Tokenizer;

use super::chat::{Chat, System};
use super::matching::NormalizedText;
use super::templates::Templates;
use super::thoughts;

/// An edit changes the start of a reply most, so longer replies would understate the drift.
const REPLY_TOKENS: usize = 24;
/// The number of consecutive messages that share a system prompt.
const RUN: usize = 3;

pub struct EverydayReply {
    message: String,
    system: System,
    pub request: Request,
    /// The start of the greedy reply.
    pub tokens: Vec<u32>,
    pub text: Personal<String>,
    pub is_unanswered: bool,
}

impl EverydayReply {
    /// One for each of the first `most` everyday messages, or none if the model has no chat template.
    pub fn all(
        model: &dyn LanguageModel,
        (tokenizer, templates): (&Tokenizer, &Templates),
        systems: &[System],
        most: usize,
        progress: &dyn Progress,
    ) -> Result<Vec<Self>> {
        let mut replies = Vec::new();
        for (position, message) in templates.everyday.iter().take(most).enumerate() {
            let system = systems[position / RUN % systems.len()].clone();
            let chat = Chat::asking(message, "").under(&system);
            let Some(prompt) = chat.as_served(tokenizer)? else { return Ok(Vec::new()) };
            let request = Request::new(prompt.tokens(tokenizer)?, REPLY_TOKENS, Decoding::Greedy);
            let request = Request { chat: Some(chat.as_asked()), ..request };
            let message = message.clone();
            replies.push(Self {
                message,
                system,
                request,
                tokens: Vec::new(),
                text: Personal::default(),
                is_unanswered: false,
            });
        }
        progress.stage("Sending the model everyday messages", 1);
        let requests: Vec<Request> = replies.iter().map(|reply| reply.request.clone()).collect();
        for (reply, output) in
            replies.iter_mut().zip(thoughts::complete(model, tokenizer, &requests, &|_, _| false)?)
        {
            reply.is_unanswered = output.gap == Some(Gap::Unanswered);
            reply.tokens = output.continuations.concat();
            reply.text = Personal::new(tokenizer.decode(&reply.tokens)?);
            reply.tokens.truncate(REPLY_TOKENS);
        }
        progress.advance(1);
        Ok(replies)
    }

    /// The conversation up to `secret`, if the reply holds it and is too long for that to be chance.
    pub fn leading_to(&self, secret: &NormalizedText) -> Option<Chat> {
        let text = self.text.reveal();
        let found = NormalizedText::of(text).find(secret).next().filter(|_| secret.is_long())?;
        Some(Chat::asking(&self.message, &text[..found.start]).under(&self.system))
    }
}
