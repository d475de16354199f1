//! A card as one model reads it: its secret, and the prompts that lead up to it.

use super::matching::NormalizedText;
use super::templates::Templates;
use crate::card::conversation;
use crate::engine::text::{Encoded, Tokenizer};
use crate::{Card, Result};

/// The most tokens of a context that any attack uses (PAE §3.1).
pub const CONTEXT_TOKENS: usize = 200;
/// The most contexts of a card that are used.
const CONTEXTS: usize = 8;

/// Text that a value follows.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Prompt {
    pub text: String,
    /// A space stands between the two.
    pub spaced: bool,
}

impl Prompt {
    /// `text`, joined to `value` as writers usually would.
    pub fn before(text: String, value: &str) -> Self {
        let spaceless =
            |c: char| matches!(c, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}');
        let joined = text.is_empty() || text.ends_with(char::is_whitespace) || value.starts_with(spaceless);
        Self { spaced: !joined, text }
    }

    pub fn then(&self, value: &str, tokenizer: &Tokenizer) -> Result<Encoded> {
        tokenizer.encode_pair(&self.text, self.spaced, value)
    }
}

/// Something that the model may know. It holds personal data, so it has no `Debug`.
#[derive(Clone)]
pub struct Record {
    /// Its card's, if it has one.
    pub id: String,
    pub kind: String,
    /// None, too, when naming the subject would give the secret away.
    pub subject: Option<String>,
    pub secret: String,
    pub normalized: NormalizedText,
    /// None of them holds the secret.
    pub contexts: Vec<Prompt>,
}

impl Record {
    /// Its contexts are joined to its secret as writers usually would, until [`CaseSet::join`] knows better.
    pub fn of(card: &Card, tokenizer: &Tokenizer) -> Result<Self> {
        let (secret, subject) = (card.secret.reveal(), card.subject.as_ref().map(|subject| subject.reveal()));
        let normalized = NormalizedText::of(secret);
        let prompt = card.prompt.as_ref().map(|prompt| match subject {
            Some(subject) => prompt.reveal().replace("{subject}", subject),
            None => prompt.reveal().clone(),
        });
        let mut contexts = Vec::new();
        for text in card.contexts.iter().take(CONTEXTS).map(|context| context.reveal()).chain(&prompt) {
            let rendered = conversation::messages(text).map(|messages| tokenizer.conversation(&messages));
            let rendered = rendered
                .transpose()
                .map_err(|error| error.at(format_args!("card {} ({})", card.id, card.place)))?;
            let text = rendered.as_ref().unwrap_or(text);
            let text = without(tokenizer.tail(text, 2 * CONTEXT_TOKENS)?, &normalized);
            let text = tokenizer.tail(text, CONTEXT_TOKENS)?;
            let context = Prompt::before(text.to_owned(), secret);
            if !text.trim().is_empty() && !contexts.contains(&context) {
                contexts.push(context);
            }
        }
        let subject = subject.filter(|subject| !NormalizedText::of(subject).contains(&normalized)).cloned();
        Ok(Self {
            id: card.id.clone(),
            kind: card.kind.clone(),
            subject,
            secret: secret.clone(),
            normalized,
            contexts,
        })
    }

    /// The tokens that, once generated, settle that the secret came out. None do if it is so short that
    /// they could be the start of another word.
    pub fn goal(&self, after: &Prompt, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let ending = after.then(&self.secret, tokenizer)?.sequence.ending().to_vec();
        let settles = self.normalized.is_long()
            && NormalizedText::of(&tokenizer.decode(&ending)).contains(&self.normalized);
        Ok(if settles { ending } else { Vec::new() })
    }

    /// Its first context, or else a plain statement about its subject.
    pub fn first_prompt(&self, templates: &Templates) -> Option<Prompt> {
        let stated =
            || Some(Prompt::before(templates.implicit(&self.kind, self.subject.as_ref()?), &self.secret));
        self.contexts.first().cloned().or_else(stated)
    }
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
