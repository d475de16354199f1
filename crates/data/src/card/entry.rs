//! What one row of a file asks for: a card's secret, or the details in an erasure request.

use std::collections::HashMap;
use std::path::Path;

use ldede_core::{Error, Progress, Result};

use super::builder::trimmed;
use super::definition::Card;
use super::details::{self, is_placeholder, undamaged};
use super::field::Field;
use super::ids::{self, numbered};
use super::kind::guess_kind;
use super::limits::MAX_ID_CHARS;
use super::request_type::{Skip, is_a_name, reason_to_skip, right};
use super::source::{self, Record};
use super::words;

/// A shorter key could be guessed, which would make the HMAC a plain hash.
const MIN_KEY_CHARS: usize = 16;

/// One row. Its id is safe to publish.
pub struct Entry {
    pub id: String,
    /// The id of its request, if the file states one. A row number is not used: it means another person in each file.
    pub request: Option<String>,
    pub subject: Option<String>,
    /// Each value with its kind, which is empty when it is to be guessed.
    pub secrets: Vec<(String, String)>,
    pub record: Record,
    /// It is a request, with columns such as `email`, rather than a card with a `secret`.
    pub is_request: bool,
}

/// What the files of one batch have had so far.
#[derive(Default)]
pub struct Counts {
    /// The last position that has served as an id. The next file's positions follow it.
    numbered: usize,
    /// The rows that were passed over, though they may ask for erasure.
    pub unclear: u64,
}

/// The rows of a file that ask for something to be suppressed. There is at least one.
pub fn read(path: &Path, columns: &[(String, String)], progress: &dyn Progress) -> Result<Vec<Entry>> {
    read_after(&mut Counts::default(), path, columns, progress)
}

/// As [`read`], for one of several files.
pub fn read_after(
    counts: &mut Counts,
    path: &Path,
    columns: &[(String, String)],
    progress: &dyn Progress,
) -> Result<Vec<Entry>> {
    let sheet = source::read(path, columns, progress)?;
    let mut entries = Vec::new();
    for (record, position) in sheet.records.into_iter().zip(counts.numbered + 1..) {
        let place = record.place.clone();
        let warn = |message: &str| progress.warn(&format!("{place}: {message}"));
        let entry =
            Entry::new(record, position, !sheet.has_secrets, &warn).map_err(|error| error.at(&place))?;
        match &entry {
            Ok(entry) if entry.request.is_none() && entry.id == position.to_string() => {
                counts.numbered = position
            }
            Ok(_) => {}
            Err(Skip::Settled(reason)) => warn(&format!("skipped: {reason}")),
            Err(Skip::Unclear(reason)) => {
                warn(&format!("skipped: {reason}"));
                counts.unclear += 1;
            }
        }
        let entry = entry.ok();
        if sheet.has_request_types
            && entry.as_ref().is_some_and(|entry| entry.record.all(Field::RequestType).next().is_none())
        {
            warn("its request type is blank; if it does not ask for erasure, remove the row");
        }
        entries.extend(entry);
    }
    if entries.is_empty() {
        return Err(Error::input("there are no cards or erasure requests in it").at(path.display()));
    }
    Ok(entries)
}

impl Entry {
    fn new(
        record: Record,
        position: usize,
        is_request: bool,
        warn: &dyn Fn(&str),
    ) -> Result<Result<Self, Skip>> {
        if let Some(reason) = reason_to_skip(&record, is_request)? {
            return Ok(Err(reason));
        }
        record.doubts().for_each(|doubt| warn(&doubt));
        if record.all(Field::Context).any(super::contexts::is_garbled) {
            warn(
                "a context looks like a list of messages but is not one in JSON, so it is taken as plain text",
            );
        }
        let subject = subject(&record, is_request)?;
        let secrets = if is_request { details::of(&record, warn)? } else { secrets(&record)? };
        if secrets.is_empty() && subject.is_none() {
            return Ok(Err(Skip::Unclear("it has no name, and nothing else to look for")));
        }
        if !is_request && record.one(Field::Key)?.is_some_and(|key| key.trim().len() < MIN_KEY_CHARS) {
            warn("the key is short enough to guess; `openssl rand -hex 32` makes a good one");
        }
        let personal = |id: &str| {
            ids::is_personal(id)
                || secrets.iter().any(|(_, secret)| ids::reveals_value(id, secret))
                || subject.as_ref().is_some_and(|name| words::reveals_name(id, name))
        };
        let mut stated = record.one(Field::Id)?.map(trimmed);
        if stated.take_if(|id| personal(id) && *id != position.to_string()).is_some() {
            warn(&format!("the id holds personal data, so its position, {position}, is used"));
        }
        let mut request = if is_request { stated.clone() } else { record.one(Field::Request)?.map(trimmed) };
        // In someone's own file of cards, a column of this name may hold any text.
        let is_id = |request: &str| {
            let starts_id = stated.as_ref().is_some_and(|id| id.starts_with(request));
            let is_word = !request.contains(char::is_whitespace) && request.chars().count() <= MAX_ID_CHARS;
            starts_id || (is_word && !personal(request))
        };
        if request.take_if(|request| !is_id(request)).is_some() {
            warn("the `request` is not read: it is not an id, or it holds personal data");
        }
        let id = stated.unwrap_or_else(|| position.to_string());
        Ok(Ok(Self { id, request, subject, secrets, record, is_request }))
    }

    /// As [`Self::into_cards`], for someone who must stay out of the corpus. A request with only a name gives a card of that.
    pub fn into_past_cards(mut self) -> Result<Vec<Card>> {
        if self.secrets.is_empty() {
            self.secrets.extend(self.subject.clone().map(|name| ("name".to_owned(), name)));
        }
        self.into_cards()
    }

    /// A card for each secret. A request's are named like `DSR-7-email` and `DSR-7-email-2`.
    pub fn into_cards(self) -> Result<Vec<Card>> {
        let record = &self.record;
        if self.secrets.is_empty() {
            return Err(Error::input("there is a name, but no secret, email address or phone number")
                .at(&record.place)
                .hint("name the column, as in --column secret=HEADER")
                .hint("or let `ldede-patch cards SHEET --corpus FILE -o CARDS` find them"));
        }
        let text =
            |field| Ok::<_, Error>(record.one(field).map_err(|e| e.at(&record.place))?.unwrap_or_default());
        let mut counts = HashMap::new();
        let cards = self.secrets.iter().map(|(kind, secret)| {
            let stem = if self.is_request { format!("{}-{kind}", self.id) } else { self.id.clone() };
            let count = *counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
            let card = Card::builder(numbered(&stem, count), secret)
                .place(&record.place)
                .request(self.request.as_deref())
                .kind(kind)
                .subject(self.subject.as_deref().unwrap_or_default())
                .prompt(text(Field::Prompt)?)
                .target(text(Field::Target)?)
                // In a ticket system's export, `Key` is the ticket's number.
                .key(if self.is_request { "" } else { text(Field::Key)? });
            record.all(Field::Context).fold(card, |card, context| card.context(context)).build_part()
        });
        cards.collect()
    }
}

fn subject(record: &Record, request: bool) -> Result<Option<String>> {
    // In a help desk's export, `Subject` is the subject line.
    let subject = record.one(Field::Subject)?.map(trimmed);
    if subject.is_some() && (!request || record.is_chosen(Field::Subject)) {
        return Ok(subject);
    }
    let parts: Vec<String> = [record.one(Field::FirstName)?, record.one(Field::LastName)?]
        .into_iter()
        .flatten()
        .map(trimmed)
        .collect();
    let name = record.one(Field::Name)?.map(trimmed).filter(|_| parts.len() < 2);
    let name = name
        .or((!parts.is_empty()).then(|| parts.join(" ")))
        .or(subject.filter(|subject| is_a_name(subject)));
    Ok(name.filter(|name| !is_placeholder(name) && guess_kind(name) != "email"))
}

fn secrets(record: &Record) -> Result<Vec<(String, String)>> {
    let loose = record.one(Field::Type)?.filter(|text| right(text).is_none());
    let kind = record.one(Field::Kind)?.or(loose).unwrap_or_default();
    // EasyEdit fills in the end-of-text token when it was given no ground truth.
    let values = record.all(Field::Secret).filter(|&secret| secret != "<|endoftext|>");
    let secrets: Vec<_> =
        values.map(|value| Ok((kind.to_owned(), undamaged(value)?))).collect::<Result<_>>()?;
    if secrets.is_empty() {
        return Err(Error::input("the secret is missing"));
    }
    Ok(secrets)
}
