//! What a card holds.

use hmac::{Hmac, KeyInit, Mac};
use ldede_core::personal::Personal;
use ldede_core::{Error, Result, conversation};
use sha2::Sha256;

use super::kind;
use super::limits::MAX_CONTEXTS;
use super::words::squeezed;

/// One secret to suppress. It has a subject, a context or a prompt.
#[derive(Clone, Debug)]
pub struct Card {
    /// What patches and reports call it. Unique in its file.
    #[doc(hidden)]
    pub id: String,
    /// The id of the request that it was made for.
    #[doc(hidden)]
    pub request: Option<String>,
    /// Where it was read, for messages: `requests.csv, row 7`.
    #[doc(hidden)]
    pub place: String,
    pub(crate) key: Option<Personal<String>>,
    /// `phone`, `email`, `name` or any other word, in lower case.
    #[doc(hidden)]
    pub kind: String,
    #[doc(hidden)]
    pub subject: Option<Personal<String>>,
    /// Never empty, and without white space at its ends.
    #[doc(hidden)]
    pub secret: Personal<String>,
    /// Texts that precede the secret in training: in NFC, with their white space as given. One
    /// may be a [`conversation`].
    #[doc(hidden)]
    pub contexts: Vec<Personal<String>>,
    /// The PAE prompt. When the card has a subject, `{subject}` stands in it at least once.
    #[doc(hidden)]
    pub prompt: Option<Personal<String>>,
    /// What PAE makes the model say in place of the secret.
    #[doc(hidden)]
    pub target: Option<Personal<String>>,
}

impl Card {
    /// What patches and reports call it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// `phone`, `email`, `name` or any other word, in lower case.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The id of the request that it was made for, if that is recorded.
    pub fn request(&self) -> Option<&str> {
        self.request.as_deref()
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

    /// Gives it a random key, unless it has one.
    #[doc(hidden)]
    pub fn ensure_key(&mut self) {
        self.key.get_or_insert_with(|| Personal::new(hex::encode(rand::random::<[u8; 32]>())));
    }

    /// Whether the secret is the subject's own name, which is a secret only where it is the answer.
    #[doc(hidden)]
    pub fn is_own_name(&self) -> bool {
        let secret = squeezed(self.secret.reveal());
        self.subject.as_ref().is_some_and(|subject| squeezed(subject.reveal()) == secret)
    }

    /// Whether others may have the same value, so that it is a secret only about its subject.
    #[doc(hidden)]
    pub fn is_shareable(&self) -> bool {
        self.subject.is_some() && kind::is_shareable(&self.kind, self.secret.reveal())
    }

    /// What two cards for the same fact have in common: the secret and, if that is shareable, whose it is.
    #[doc(hidden)]
    pub fn fact(&self) -> Personal<(String, String)> {
        let owner = self.subject.as_ref().filter(|_| self.is_shareable());
        Personal::new((
            self.secret.reveal().clone(),
            owner.map_or(String::new(), |name| squeezed(name.reveal())),
        ))
    }

    #[doc(hidden)]
    pub fn context_texts(&self) -> impl Iterator<Item = &str> {
        self.contexts.iter().map(|context| context.reveal().as_str())
    }

    #[doc(hidden)]
    pub fn has_conversation(&self) -> bool {
        self.contexts.iter().any(|context| conversation::parse(context.reveal()).is_some())
    }

    /// Takes in another row with the same id.
    pub(super) fn absorb(&mut self, other: Self) -> Result<()> {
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
        self.request = self.request.take().or(other.request);
        for context in other.contexts {
            if !self.contexts.contains(&context) {
                self.contexts.push(context);
            }
        }
        self.check_contexts()
    }

    pub(super) fn check_contexts(&self) -> Result<()> {
        if self.contexts.len() > MAX_CONTEXTS {
            return Err(self.blamed(Error::input(format!("more than {MAX_CONTEXTS} contexts"))));
        }
        Ok(())
    }

    /// `error`, with the card's id and place in front.
    pub(super) fn blamed(&self, error: Error) -> Error {
        error.at(format_args!("card {} ({})", self.id, self.place))
    }
}
