//! A model's name on the Hugging Face hub.

/// `org/name[@revision]`. No part of it can step out of a folder or a URL's path.
#[derive(Clone, Copy, Debug)]
pub struct HubId<'a> {
    pub owner: &'a str,
    pub name: &'a str,
    /// A branch, a tag or a commit.
    pub revision: &'a str,
}

impl<'a> HubId<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (repository, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (owner, name) = repository.split_once('/')?;
        let valid = is_word(owner) && is_word(name) && revision.split('/').all(is_word);
        valid.then_some(Self { owner, name, revision })
    }

    /// `org/name`.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.owner, self.name)
    }
}

/// Whether `text` is safe as one file name, and as one segment of a URL.
pub fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
