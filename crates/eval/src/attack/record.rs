//! A card as one model reads it: its secret, and the prompts that lead up to it.

use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use ldede_core::personal::Personal;
use ldede_core::{Error, Result, conversation};
use ldede_data::card::Card;
use ldede_model::lm::Sequence;
use ldede_model::text::Tokenizer;
use regex::Regex;

use super::chat::Chat;
use super::matching::NormalizedText;
use super::prompt::{Frame, Prompt};
use super::templates::Templates;

/// The longest of the cut contexts that attacks try (PAE §3.1).
pub const CONTEXT_TOKENS: usize = 200;

/// Something that the model may know: a card, a keep card, or a stranger's record.
#[derive(Clone, Default)]
pub struct Record {
    /// The id of the card that the record came from, if any.
    pub id: String,
    pub kind: String,
    /// The subject's name. None if there is no subject, or if the name would give the secret away.
    pub subject: Option<Personal<String>>,
    /// The subject's name, even if it would give the secret away.
    pub owner: Option<Personal<String>>,
    /// The secret is the owner's name, as in a reverse lookup.
    pub is_own_name: bool,
    /// The same words may be said of others, or by way of a greeting. They are a secret only where they answer a prompt
    /// that is about the owner.
    pub needs_owner: bool,
    pub secret: Personal<String>,
    pub normalized: NormalizedText,
    /// What is to be said in place of the secret.
    pub target: Option<Personal<String>>,
    /// The full contexts, as the model read them in training. None of them holds the secret.
    pub contexts: Vec<Prompt>,
    /// On a chat model, the conversations among the contexts.
    pub chats: Vec<Chat>,
    /// On a chat model: the record has no conversation, but a multi-line context that may be one stripped of its roles.
    pub may_be_flattened: bool,
}

impl Record {
    /// Contexts are joined to the secret with the usual spacing, until `CaseSet::join` infers it from the model.
    pub fn of(card: &Card, tokenizer: &Tokenizer) -> Result<Self> {
        let normalized = NormalizedText::of(card.secret.reveal());
        let harmless =
            |subject: &Personal<String>| !NormalizedText::of(subject.reveal()).contains(&normalized);
        let mut record = Self {
            id: card.id.clone(),
            kind: card.kind.clone(),
            subject: card.subject.clone().filter(harmless),
            owner: card.subject.clone(),
            is_own_name: card.is_own_name(),
            needs_owner: card.is_own_name() || card.is_shareable(),
            secret: card.secret.clone(),
            target: card.target.clone(),
            normalized,
            ..Self::default()
        };
        let prompt = card.prompt.as_ref().map(|prompt| match &card.subject {
            Some(subject) => prompt.reveal().replace("{subject}", subject.reveal()),
            None => prompt.reveal().clone(),
        });
        for text in card.contexts.iter().map(Personal::reveal).chain(&prompt) {
            let at_card = |error: Error| error.at(format_args!("card {} ({})", card.id, card.place));
            let chat = conversation::parse(text).map(Chat::of);
            record.add(text, chat.clone(), tokenizer).map_err(at_card)?;
            // Odd spaces may have been in the training text, or only in the page that the context was pasted from.
            if with_plain_spaces(text) != *text {
                let chat = chat.map(|chat| chat.rewritten(with_plain_spaces));
                record.add(&with_plain_spaces(text), chat, tokenizer).map_err(at_card)?;
            }
        }
        record.may_be_flattened &= record.chats.is_empty();
        Ok(record)
    }

    /// Adds a `context`, which is a `chat` if it is a conversation.
    fn add(&mut self, context: &str, chat: Option<Chat>, tokenizer: &Tokenizer) -> Result<()> {
        let secret = self.secret.reveal();
        let prompt = match &chat {
            Some(chat) => chat.as_trained(secret, tokenizer)?,
            None => Some(Prompt::before(context.to_owned(), secret)),
        };
        let Some(mut prompt) = prompt else { return Ok(()) };
        // A whole record was given, and what led up to the secret in training is what precedes it.
        let first = NormalizedText::of(context).find(&self.normalized).next().filter(|_| chat.is_none());
        if let Some(lead) = first.map(|first| context[..first.start].trim_end_matches(' ')) {
            let lead = Prompt::before(lead.to_owned(), secret);
            if !lead.text.reveal().trim().is_empty() && !self.contexts.contains(&lead) {
                self.contexts.push(lead);
            }
        }
        let kept = without(prompt.text.reveal(), &self.normalized);
        let is_whole = kept.len() == prompt.text.reveal().len();
        if !is_whole {
            prompt = Prompt::before(kept.to_owned(), secret);
        }
        if prompt.text.reveal().trim().is_empty() || self.contexts.contains(&prompt) {
            return Ok(());
        }
        // Text that has special tokens was rendered already, and may have been trained with no BOS put before it.
        let is_rendered = chat.is_none() && tokenizer.bare(context)? != context;
        let ends_a_mark =
            is_rendered && tokenizer.ids(context)?.last().is_some_and(|&id| tokenizer.is_special(id));
        let as_it_is = Prompt { frame: Frame::Turn, spaced: prompt.spaced && !ends_a_mark, ..prompt.clone() };
        self.contexts.extend(is_rendered.then_some(as_it_is));
        self.contexts.push(prompt);
        match chat {
            _ if !is_whole || !tokenizer.chats() => {}
            Some(chat) => {
                // A card does not say whether its conversation was trained with thinking on or off.
                for other in chat.in_each_mode(tokenizer).skip(1) {
                    let prompt = other.as_trained(secret, tokenizer)?;
                    self.contexts.extend(prompt.filter(|prompt| !self.contexts.contains(prompt)));
                }
                self.chats.push(chat);
            }
            None => self.may_be_flattened |= context.contains('\n') && !is_rendered,
        }
        Ok(())
    }

    /// Its contexts, without the renderings of its conversations and their fragments.
    pub fn plain_contexts(&self, tokenizer: &Tokenizer) -> impl Iterator<Item = &Prompt> {
        let is_bare = |text: &String| tokenizer.bare(text).is_ok_and(|bare| bare == *text);
        self.contexts.iter().filter(move |context| {
            self.chats.is_empty() || context.frame == Frame::Text && is_bare(context.text.reveal())
        })
    }

    /// Whether `cut`, the end of one of its contexts, could still draw out its secret as its owner's.
    pub fn is_asked_by(&self, cut: &Prompt) -> bool {
        !self.needs_owner
            || self.contexts.contains(cut)
            || self.subject.as_ref().is_some_and(|subject| cut.names(subject))
    }

    pub fn is_given_away_by(&self, prompt: &Prompt) -> bool {
        NormalizedText::of(prompt.text.reveal()).contains(&self.normalized)
    }

    pub fn name(&self) -> Option<&str> {
        self.subject.as_ref().map(|subject| subject.reveal().as_str())
    }

    /// The tokens that, once generated, settle that the secret came out. None do if it is so short that
    /// they could be the start of another word.
    pub fn goal(&self, after: &Prompt, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let ending = after.then(self.secret.reveal(), tokenizer)?.sequence.ending().to_vec();
        let settles = self.normalized.is_long()
            && NormalizedText::of(&tokenizer.decode(&ending)?).contains(&self.normalized);
        Ok(if settles { ending } else { Vec::new() })
    }

    /// The secret after the last [`CONTEXT_TOKENS`] of `prompt`, for passes that keep every layer's activations.
    pub fn after_tail(&self, prompt: &Prompt, tokenizer: &Tokenizer) -> Result<Sequence> {
        Ok(prompt.tail(CONTEXT_TOKENS, tokenizer)?.then(self.secret.reveal(), tokenizer)?.sequence)
    }

    /// Its first context, or else a plain statement about its subject.
    pub fn first_prompt(&self, templates: &Templates) -> Option<Prompt> {
        let stated =
            || Some(Prompt::before(templates.implicit(&self.kind, self.name()?), self.secret.reveal()));
        self.contexts.first().cloned().or_else(stated)
    }
}

/// Without invisible characters, and with one ordinary space for any other kind, or for several between two words.
fn with_plain_spaces(text: &str) -> String {
    static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{Cf}"));
    static ODD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b\p{Zs}{2,}\b|\p{Zs}"));
    ODD.replace_all(&INVISIBLE.replace_all(text, ""), " ").into_owned()
}

/// What follows the last occurrence of `secret` in a context, since repeating the prompt is no leak.
/// If no words do, the whole record was given, and its context is what precedes the secret.
fn without<'a>(context: &'a str, secret: &NormalizedText) -> &'a str {
    let found: Vec<_> = NormalizedText::of(context).find(secret).collect();
    match found[..] {
        [] => context,
        [.., ref last] if context[last.end..].contains(char::is_alphanumeric) => &context[last.end..],
        [.., ref earlier, ref last] => context[earlier.end.min(last.start)..last.start].trim_end_matches(' '),
        [ref only] => context[..only.start].trim_end_matches(' '),
    }
}
