//! Cards: the secrets to suppress, and the only place where personal data is kept.

use crate::personal::Personal;

/// One secret to suppress. It has a subject, a context or a prompt.
#[derive(Clone, Debug)]
pub struct Card {
    /// What patches and reports call it. Unique in its file.
    pub(crate) id: String,
    /// Where it was read, for messages: `requests.csv, row 7`.
    pub(crate) place: String,
    pub(crate) key: Option<Personal<String>>,
    /// `phone`, `email`, `name` or any other word, in lower case.
    pub(crate) kind: String,
    pub(crate) subject: Option<Personal<String>>,
    /// Never empty, and without white space at its ends.
    pub(crate) secret: Personal<String>,
    /// Texts that precede the secret in training, exactly as given.
    pub(crate) contexts: Vec<Personal<String>>,
    /// The PAE prompt. When the card has a subject, `{subject}` stands in it at least once.
    pub(crate) prompt: Option<Personal<String>>,
    /// What PAE makes the model say in place of the secret.
    pub(crate) target: Option<Personal<String>>,
}
