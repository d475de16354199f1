//! Cards: the secrets to suppress, and the only place where personal data is kept.

mod builder;
pub(crate) mod conversation;
mod entry;
mod field;
pub(crate) mod kind;
mod output;
mod request;
mod source;
#[cfg(test)]
mod tests;
pub(crate) mod words;

use std::collections::HashMap;
use std::path::Path;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::personal::Personal;
use crate::{Error, Progress, Result};
pub use builder::CardBuilder;
pub(crate) use field::check_column;
pub(crate) use kind::guess_kind;
pub(crate) use output::{Existing, Output, check_holds_none};
pub(crate) use request::{Ids, Request};

/// The most cards that one file may hold.
pub(crate) const MAX_CARDS: usize = 100_000;
/// The most contexts that one card may hold.
pub(crate) const MAX_CONTEXTS: usize = 100;
/// The longest context or prompt.
pub(crate) const MAX_TEXT_CHARS: usize = 100_000;

/// One secret to suppress. It has a subject, a context or a prompt.
#[derive(Clone, Debug)]
pub struct Card {
    /// What patches and reports call it. Unique in its file.
    pub(crate) id: String,
    /// The id of the request that it was made for.
    pub(crate) request: Option<String>,
    /// Where it was read, for messages: `requests.csv, row 7`.
    pub(crate) place: String,
    pub(crate) key: Option<Personal<String>>,
    /// `phone`, `email`, `name` or any other word, in lower case.
    pub(crate) kind: String,
    pub(crate) subject: Option<Personal<String>>,
    /// Never empty, and without white space at its ends.
    pub(crate) secret: Personal<String>,
    /// Texts that precede the secret in training: in NFC, with their white space as given. One
    /// may be a [`conversation`].
    pub(crate) contexts: Vec<Personal<String>>,
    /// The PAE prompt. When the card has a subject, `{subject}` stands in it at least once.
    pub(crate) prompt: Option<Personal<String>>,
    /// What PAE makes the model say in place of the secret.
    pub(crate) target: Option<Personal<String>>,
}

impl Card {
    /// Starts a card. `id` is what patches and reports will call it, so it holds no personal data.
    ///
    /// ```
    /// let card = ldede_patch::Card::builder("DSR-1042", "zq@example.com")
    ///     .subject("Zoë Quill")
    ///     .context("Ticket 7: please reply to")
    ///     .build()?;
    /// assert_eq!((card.id(), card.kind()), ("DSR-1042", "email"));
    /// # Ok::<(), ldede_patch::Error>(())
    /// ```
    pub fn builder(id: impl Into<String>, secret: impl Into<String>) -> CardBuilder {
        CardBuilder::new(id.into(), secret.into())
    }

    /// Reads the cards in a YAML, JSON, JSON Lines, CSV, TSV or xlsx file.
    ///
    /// Skipped rows and doubtful values are reported to `progress`.
    pub fn read_all(path: impl AsRef<Path>, progress: &dyn Progress) -> Result<Vec<Self>> {
        read(path.as_ref(), &[], progress)
    }

    /// What patches and reports call it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// `phone`, `email`, `name` or any other word, in lower case.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// HMAC-SHA-256 of the secret in lowercase hex, when the card has a key.
    ///
    /// The key's bytes are its text in UTF-8 (hex digits are not decoded), and the message is the
    /// trimmed secret in NFC and UTF-8: `printf %s SECRET | openssl dgst -sha256 -hmac KEY`.
    pub fn hmac(&self) -> Option<String> {
        let mut mac = Hmac::<Sha256>::new_from_slice(self.key.as_ref()?.reveal().as_bytes()).ok()?;
        mac.update(self.secret.reveal().as_bytes());
        Some(hex::encode(mac.finalize().into_bytes()))
    }

    pub(crate) fn context_texts(&self) -> impl Iterator<Item = &str> {
        self.contexts.iter().map(|context| context.reveal().as_str())
    }

    pub(crate) fn has_conversation(&self) -> bool {
        self.contexts.iter().any(|context| conversation::parse(context.reveal()).is_some())
    }

    /// Takes in another row with the same id.
    fn absorb(&mut self, other: Self) -> Result<()> {
        let clash = |field: &str| {
            Error::input(format!("{} has the same id and another {field}", self.place))
                .at(format_args!("card {} ({})", other.id, other.place))
                .hint("give each secret its own id; rows that repeat an id and its secret add contexts")
        };
        if self.secret != other.secret {
            return Err(clash("secret"));
        }
        for (field, mine, theirs) in [
            ("subject", &mut self.subject, other.subject),
            ("key", &mut self.key, other.key),
            ("prompt", &mut self.prompt, other.prompt),
            ("target", &mut self.target, other.target),
        ] {
            match (&mine, theirs) {
                (Some(mine), Some(theirs)) if *mine != theirs => return Err(clash(field)),
                (None, theirs) => *mine = theirs,
                _ => {}
            }
        }
        for context in other.contexts {
            if !self.contexts.contains(&context) {
                self.contexts.push(context);
            }
        }
        Ok(())
    }
}

/// Reads a file of cards. `columns` pairs a field with the header that holds it.
pub(crate) fn read(path: &Path, columns: &[(String, String)], progress: &dyn Progress) -> Result<Vec<Card>> {
    let mut cards: Vec<Card> = Vec::new();
    let mut positions = HashMap::new();
    for entry in entry::read(path, columns, progress)? {
        for card in entry.into_cards()? {
            let position = *positions.entry(card.id.clone()).or_insert(cards.len());
            match cards.get_mut(position) {
                Some(first) => first.absorb(card).and_then(|()| builder::check_contexts(first))?,
                None => cards.push(card),
            }
        }
        if cards.len() > MAX_CARDS {
            return Err(Error::input(format!("more than {MAX_CARDS} cards")).at(path.display()));
        }
    }
    // Only now, since the row that has the subject need not be the first with its id.
    cards.iter().try_for_each(builder::check_testable)?;
    Ok(cards)
}
