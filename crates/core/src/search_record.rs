//! What `cards` searched and what it found for each request, as `--search-record` writes it.
//!
//! Nothing here is personal: ids, kinds, dates, counts and digests. Readers pass over fields that they do
//! not know.

use std::path::Path;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::digest::Hasher;
use crate::files::{self, Access, MIB};
use crate::{Digest, Error, Result};

const FORMAT: &str = "ldede-search/1";
const MAX_RECORD: u64 = 256 * MIB;

/// One search of the training text for a batch of requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchRecord {
    format: String,
    /// RFC 3339.
    pub created: String,
    pub tool: String,
    pub corpus: Vec<Source>,
    /// How many documents were searched.
    pub documents: u64,
    /// What was given but not searched. "Not found" says nothing of these.
    #[serde(default)]
    pub skipped: Vec<Skipped>,
    pub requests: Vec<SearchedRequest>,
    /// A scrubbed copy of the corpus was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scrubbed: Option<Scrubbed>,
}

/// A file or folder that was given as `--corpus`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// Its last path component, unless that holds a requester's name or detail.
    pub name: Option<String>,
    pub files: u64,
    pub bytes: u64,
    /// The digest of the only file. With several files, the digest of their sorted hex digests, one per line.
    pub sha256: Digest,
}

/// Files, records or rows that were passed over for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    /// A plural phrase in the tool's own words, such as "files of an unknown format".
    pub what: String,
    pub count: u64,
    /// They may hold training text, so a request's search is incomplete. False for such things as images.
    pub may_hold_text: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SearchedRequest {
    pub id: String,
    /// `YYYY-MM-DD`, if the sheet says when the request arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub received: Option<String>,
    /// The kind of each thing that was looked for, with `name` for the requester's name.
    pub searched: Vec<String>,
    /// How often their details occur.
    pub mentions: u64,
    /// How often their name occurs.
    pub name_mentions: u64,
    /// The request's cards, as they stand in the file of cards.
    pub cards: Vec<FoundCard>,
    /// How many values found near the requester's data were proposed for review, and are not among the cards.
    #[serde(default)]
    pub to_review: u64,
    /// In a project, whose list of cards is up to date: how many rows of its review have no decision yet.
    #[serde(skip)]
    pub undecided: Option<usize>,
}

/// A card without its personal fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FoundCard {
    pub id: String,
    pub kind: String,
    /// HMAC-SHA-256 of the secret under the card's key, in hex.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hmac: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scrubbed {
    pub replacements: u64,
    pub dropped_records: u64,
}

impl Source {
    /// `files` has the digest and the size of each file that was read.
    pub fn new(name: Option<String>, mut files: Vec<(Digest, u64)>) -> Self {
        files.sort();
        let mut lines = Hasher::default();
        files.iter().for_each(|(digest, _)| lines.update(format!("{}\n", digest.hex()).as_bytes()));
        let sha256 = if let [(only, _)] = files[..] { only } else { lines.finish() };
        Self { name, files: files.len() as u64, bytes: files.iter().map(|(_, size)| size).sum(), sha256 }
    }
}

impl SearchedRequest {
    pub fn received_on(&self) -> Option<Date> {
        self.received.as_ref()?.parse().ok()
    }
}

impl SearchRecord {
    /// A record dated now, with nothing skipped or scrubbed.
    pub fn new(corpus: Vec<Source>, documents: u64, requests: Vec<SearchedRequest>) -> Self {
        Self {
            format: FORMAT.into(),
            created: format!("{:.0}", Timestamp::now()),
            tool: concat!("ldede-patch ", env!("CARGO_PKG_VERSION")).into(),
            corpus,
            documents,
            skipped: Vec::new(),
            requests,
            scrubbed: None,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, "a search record", MAX_RECORD)?;
        Self::parse(files::without_bom(&text)).map_err(|error| error.at(path.display()))
    }

    /// With `force`, it replaces an earlier search record, and never another sort of file.
    pub fn write(&self, path: &Path, force: bool) -> Result<()> {
        Self::check_output(path, force)?;
        let json =
            serde_json::to_string_pretty(self).map_err(|cause| Error::io("write", path, cause.into()))?;
        files::write_output(path, (json + "\n").as_bytes(), Access::Everyone, force)
    }

    /// Fails now if [`Self::write`] would fail later.
    pub fn check_output(path: &Path, force: bool) -> Result<()> {
        files::check_output(path, force)?;
        if path.exists() && Self::read(path).is_err() {
            return Err(Error::input(format!(
                "{} is not a search record, so it is not replaced",
                path.display()
            ))
            .hint("give the search record another name"));
        }
        Ok(())
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: String,
        }
        let not_one = |place: String| {
            Error::input(format!("not a search record{place}"))
                .hint("`ldede-patch cards SHEET --corpus FILE --search-record FILE` writes one")
        };
        // The parser's own message may quote a value, and a file given by mistake may be the cards.
        let malformed = |cause: serde_json::Error| not_one(format!(" (line {})", cause.line()));
        let Versioned { format } = serde_json::from_str(text).map_err(malformed)?;
        if format != FORMAT {
            let later = Error::input("a later format of search record").hint("use a newer ldede-patch");
            return Err(if format.starts_with("ldede-search/") { later } else { not_one(String::new()) });
        }
        let record: Self = serde_json::from_str(text).map_err(malformed)?;
        if record.created.parse::<Timestamp>().is_err() {
            return Err(Error::input("`created` is not a time such as 2026-05-04T09:30:00Z"));
        }
        let misdated =
            |request: &SearchedRequest| request.received.is_some() && request.received_on().is_none();
        match record.requests.iter().position(misdated) {
            Some(at) => {
                Err(Error::input(format!("request {}: `received` is not a date such as 2026-05-04", at + 1)))
            }
            None => Ok(record),
        }
    }
}
