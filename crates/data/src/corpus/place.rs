//! Where a document is.

use std::fmt;

/// A document's position in the corpus. It displays without its file, as in `line 12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub(super) file: usize,
    pub(super) number: u64,
    pub(super) unit: &'static str,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.unit, self.number)
    }
}

/// Something that was wrong with part of a corpus, or that was left out of the search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    NotJson,
    NotMail,
    Attachment,
    UnknownFile,
    MediaFile,
    HiddenFile,
    ScrubbedFile,
    UnknownValue,
    Tokens,
    OtherTokens,
}

impl Flaw {
    pub(super) fn warning(self) -> &'static str {
        match self {
            Self::NotJson => "some records are not valid JSON, and are read as plain text",
            Self::NotMail => "some messages cannot be decoded, and are read as plain text",
            Self::Attachment => "attachments that are not text are neither searched nor scrubbed",
            Self::UnknownFile => "skipped: it is not in a known format",
            Self::MediaFile => "skipped: it is an image, a sound or a video",
            Self::HiddenFile => "skipped: it is hidden; name it after --corpus, or move it out of the folder",
            Self::ScrubbedFile => "it is a scrubbed copy; search the text that the model was trained on",
            Self::UnknownValue => {
                "some values are neither text, numbers, dates nor media, and are not searched"
            }
            Self::Tokens => {
                "token ids are not searched; give --tokenizer, and save a CSV of them as JSON Lines"
            }
            Self::OtherTokens => "its token ids do not seem to be this tokenizer's",
        }
    }

    /// What was not searched, in the plural. `None` if all of it was.
    pub fn skipped(self) -> Option<&'static str> {
        match self {
            Self::NotJson => None,
            Self::NotMail => Some("messages that cannot be decoded"),
            Self::Attachment => Some("messages' attachments that are not text"),
            Self::UnknownFile => Some("files of an unknown format"),
            Self::MediaFile => Some("files of images, sound or video"),
            Self::HiddenFile => Some("hidden files and folders"),
            Self::ScrubbedFile => Some("the originals of scrubbed files"),
            Self::UnknownValue => Some("values of an unknown type"),
            Self::Tokens | Self::OtherTokens => Some("records' token ids"),
        }
    }

    /// Whether training text may have gone unseen.
    pub fn may_hide_text(self) -> bool {
        !matches!(self, Self::NotJson | Self::Attachment | Self::MediaFile)
    }
}
