//! The rules that every card meets, whether it comes from a file or from code.

use ldede_core::conversation::{self, Message};
use ldede_core::personal::Personal;
use ldede_core::{Error, Result};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::definition::Card;
use super::limits::{MAX_CONTEXTS, MAX_ID_CHARS, MAX_TEXT_CHARS};
use super::{kind, words};

const SUBJECT: &str = "{subject}";
const MAX_VALUE_CHARS: usize = 2_000;

/// A card under construction; see [`Card::builder`]. It needs a subject, a context or a prompt.
#[derive(Clone, Debug)]
#[must_use]
pub struct CardBuilder(Card);

impl Card {
    /// Starts a card. `id` is what patches and reports will call it, so it holds no personal data.
    pub fn builder(id: impl Into<String>, secret: impl Into<String>) -> CardBuilder {
        CardBuilder::new(id.into(), secret.into())
    }
}

impl CardBuilder {
    fn new(id: String, secret: String) -> Self {
        Self(Card {
            id: id.trim().to_owned(),
            request: None,
            place: "built in code".to_owned(),
            key: None,
            kind: String::new(),
            subject: None,
            secret: Personal::new(trimmed(&secret)),
            contexts: Vec::new(),
            prompt: None,
            target: None,
        })
    }

    /// Whose secret it is.
    pub fn subject(self, subject: &str) -> Self {
        Self(Card { subject: present(subject), ..self.0 })
    }

    /// `phone`, `email`, `name` or any other word. It is guessed from the secret when not given.
    pub fn kind(self, kind: &str) -> Self {
        Self(Card { kind: trimmed(kind), ..self.0 })
    }

    /// Adds a text that precedes the secret in training. White space at its end is kept.
    pub fn context(mut self, context: &str) -> Self {
        let spelt = conversation::parse(context).map(|chat| chat.context());
        let text = spelt.as_deref().unwrap_or(context);
        let is_composed = is_nfc_quick(text.chars()) == IsNormalized::Yes;
        let context = Personal::new(if is_composed { text.to_owned() } else { text.nfc().collect() });
        // One past the limit is enough for `build` to refuse, and keeps this search short.
        let room = self.0.contexts.len() <= MAX_CONTEXTS;
        if room && !context.reveal().trim().is_empty() && !self.0.contexts.contains(&context) {
            self.0.contexts.push(context);
        }
        self
    }

    /// Adds a conversation that precedes the secret, as each message's role and text. The secret goes on
    /// from the last message if that is the `assistant`'s, and otherwise begins the reply.
    pub fn conversation(self, messages: &[(&str, &str)]) -> Self {
        let messages: Vec<Message> = messages.iter().map(|(role, text)| Message::new(role, text)).collect();
        if messages.is_empty() { self } else { self.context(&conversation::context(&messages)) }
    }

    /// The PAE prompt, in which `{subject}`, `{}` or the name itself stands for the subject.
    pub fn prompt(self, prompt: &str) -> Self {
        Self(Card { prompt: present(prompt), ..self.0 })
    }

    /// What PAE makes the model say in place of the secret.
    pub fn target(self, target: &str) -> Self {
        Self(Card { target: present(target), ..self.0 })
    }

    /// Random text, with which a patch can record [`Card::hmac`].
    pub fn key(self, key: &str) -> Self {
        Self(Card { key: present(key), ..self.0 })
    }

    /// Checks the card and finishes it.
    pub fn build(self) -> Result<Card> {
        let card = self.build_part()?;
        check_testable(&card)?;
        Ok(card)
    }

    #[doc(hidden)]
    pub fn place(self, place: &str) -> Self {
        Self(Card { place: place.to_owned(), ..self.0 })
    }

    pub(crate) fn request(self, request: Option<&str>) -> Self {
        Self(Card { request: request.map(str::to_owned), ..self.0 })
    }

    /// Like `build`, for a row that a later row may complete.
    pub(super) fn build_part(self) -> Result<Card> {
        let mut card = self.0;
        check_sizes(&card).map_err(|error| error.at(&card.place))?;
        let personal = || [Some(&card.secret), card.subject.as_ref()].into_iter().flatten();
        let reveals = |label: &str| personal().any(|value| words::reveals(label, value.reveal()));
        if card.id.is_empty() || card.id.chars().count() > MAX_ID_CHARS {
            return Err(Error::input(format!("an id has 1 to {MAX_ID_CHARS} characters")).at(&card.place));
        }
        // A position is no leak, even when a short secret happens to be the same number.
        if reveals(&card.id) && !is_position(&card.id) {
            return Err(Error::input("the id holds the card's secret or subject")
                .at(&card.place)
                .hint("ids appear in patches and reports: use a request number"));
        }
        if card.secret.reveal().is_empty() {
            return Err(card.blamed(Error::input("the secret is empty")));
        }
        let kind = match kind::normalise(&card.kind) {
            _ if card.kind.is_empty() => kind::guess_kind(card.secret.reveal()).to_owned(),
            Some(kind) if kind::is_known(&kind) || !reveals(&kind) => kind,
            _ => {
                let error = Error::input("the kind is not a word such as phone, email or name")
                    .hint("kinds appear in patches and reports; check that the columns line up");
                return Err(card.blamed(error));
            }
        };
        card.kind = kind;
        if let Some(prompt) = &card.prompt {
            let subject = card.subject.as_ref().map(|subject| subject.reveal().as_str());
            let template = template(prompt.reveal(), subject).map_err(|error| card.blamed(error))?;
            card.prompt = Some(Personal::new(template));
        }
        card.check_contexts()?;
        Ok(card)
    }
}

/// In NFC, without the padding that exports leave.
pub(super) fn trimmed(text: &str) -> String {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{200b}' | '\u{feff}'))
        .nfc()
        .collect()
}

fn present(text: &str) -> Option<Personal<String>> {
    Some(trimmed(text)).filter(|text| !text.is_empty()).map(Personal::new)
}

fn is_position(id: &str) -> bool {
    id.len() < 4 && id.bytes().all(|b| b.is_ascii_digit())
}

fn check_sizes(card: &Card) -> Result<()> {
    let fields = [
        ("secret", Some(&card.secret), MAX_VALUE_CHARS),
        ("subject", card.subject.as_ref(), MAX_VALUE_CHARS),
        ("target", card.target.as_ref(), MAX_VALUE_CHARS),
        ("key", card.key.as_ref(), MAX_VALUE_CHARS),
        ("prompt", card.prompt.as_ref(), MAX_TEXT_CHARS),
    ];
    let contexts = card.contexts.iter().map(|context| ("context", Some(context), MAX_TEXT_CHARS));
    for (field, value, limit) in fields.into_iter().chain(contexts) {
        if value.is_some_and(|value| value.reveal().chars().count() > limit) {
            return Err(Error::input(format!("the {field} is longer than {limit} characters")));
        }
    }
    Ok(())
}

pub(super) fn check_testable(card: &Card) -> Result<()> {
    if card.subject.is_none() && card.contexts.is_empty() && card.prompt.is_none() {
        let error = Error::input("there is no subject, context or prompt to ask the model with")
            .hint("`ldede-patch cards SHEET --corpus FILE -o CARDS` finds them in the training text")
            .hint("or name the column, as in --column subject=HEADER");
        return Err(card.blamed(error));
    }
    Ok(())
}

/// The prompt with `{subject}` wherever the subject stands.
fn template(prompt: &str, subject: Option<&str>) -> Result<String> {
    // Beside `{subject}`, a `{}` is plain text like any other brace.
    let slot = if prompt.contains(SUBJECT) { SUBJECT } else { "{}" };
    let Some(subject) = subject else {
        if prompt.contains(slot) {
            return Err(Error::input(format!("the prompt has {slot}, but the card has no subject")));
        }
        return Ok(prompt.to_owned());
    };
    let pieces: Vec<&str> = prompt.split(slot).flat_map(|piece| words::split(piece, subject)).collect();
    if pieces.len() == 1 {
        return Err(Error::input("the prompt does not contain its subject")
            .hint("write {subject} where the name belongs"));
    }
    Ok(pieces.join(SUBJECT))
}
