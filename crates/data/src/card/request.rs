//! Requests: what is known of a person before the training text is searched.

use std::collections::HashMap;
use std::path::PathBuf;

use jiff::civil::Date;
use ldede_core::personal::Personal;
use ldede_core::{Error, Progress, Result};

use super::definition::Card;
use super::entry::{self, Entry};
use super::field::Field;
use super::limits::MAX_CARDS;
use super::{ids, received, words};

/// One person's request. It has a name or a detail.
pub struct Request {
    pub id: String,
    /// Whether its cards record `id` as their request. False if `id` is only a row number, or a card's id.
    pub is_recorded: bool,
    /// It is a row of a sheet of requests, and not only some cards.
    pub is_from_sheet: bool,
    pub name: Option<Personal<String>>,
    /// A card for each value that was given, which may lack anything to ask the model with.
    pub details: Vec<Card>,
    pub received: Option<Date>,
    /// The file and row of its `received` cell, if the date there is ambiguous or unreadable.
    pub misdated: Option<String>,
}

/// The requests read so far.
#[derive(Default)]
struct Batch {
    requests: Vec<Request>,
    /// The last request with each id.
    latest: HashMap<String, usize>,
    /// Maps (request index, secret) to the secret's index in that request's `details`.
    details: HashMap<(usize, Personal<String>), usize>,
}

impl Request {
    /// Reads sheets of requests, or files of cards. Rows with one id and one name are one request, and so are
    /// cards that record one. Also gives how many rows were passed over that may ask for erasure.
    pub fn read_all(
        paths: &[PathBuf],
        columns: &[(String, String)],
        progress: &dyn Progress,
    ) -> Result<(Vec<Self>, u64)> {
        let (mut batch, mut counts) = (Batch::default(), entry::Counts::default());
        for path in paths {
            let entries = entry::read_after(&mut counts, path, columns, progress)?;
            let cells =
                entries.iter().map(|entry| entry.record.all(Field::Received).next().unwrap_or_default());
            let days = received::days(&cells.collect::<Vec<_>>());
            for (entry, day) in entries.into_iter().zip(days) {
                batch.add(entry, day)?;
                if batch.details.len().max(batch.requests.len()) > MAX_CARDS {
                    return Err(
                        Error::input(format!("more than {MAX_CARDS} values to look for")).at(path.display())
                    );
                }
            }
        }
        Ok((batch.requests, counts.unclear))
    }

    /// What its cards record as their request.
    pub fn recorded_id(&self) -> Option<String> {
        self.is_recorded.then(|| self.id.clone())
    }

    /// Whether text that is to be printed, such as a file's name, holds the name or a detail.
    pub fn is_revealed_by(&self, text: &str) -> bool {
        self.name.as_ref().is_some_and(|name| words::reveals_name(text, name.reveal()))
            || self.details.iter().any(|detail| ids::reveals_value(text, detail.secret.reveal()))
    }

    /// Whether its id gives away a value that the training text has beside the requester's.
    pub fn id_reveals(&self, value: &str) -> bool {
        // A position is no leak, even when a short value happens to be the same number.
        self.id.len() > 3 && ids::reveals_value(&self.id, value)
    }

    /// Gives the request and its details anonymous ids, made from its `position` in the batch.
    pub fn rename(&mut self, position: usize) {
        self.id = format!("renamed-{position}");
        self.is_recorded = true;
        for detail in &mut self.details {
            detail.id = format!("{}-{}", self.id, detail.kind);
        }
    }
}

impl Batch {
    fn add(&mut self, entry: Entry, received: Option<Date>) -> Result<()> {
        let id = entry.request.clone().unwrap_or_else(|| entry.id.clone());
        let name = entry.subject.clone().map(Personal::new);
        let same = |&at: &usize| {
            let known = &self.requests[at].name;
            // A card's subject is the name as the corpus spells it.
            name.is_none()
                || known.is_none()
                || *known == name
                || (!entry.is_request && entry.request.is_some())
        };
        let at = self.latest.get(&id).copied().filter(same).unwrap_or(self.requests.len());
        if at == self.requests.len() {
            self.latest.insert(id.clone(), at);
            self.requests.push(Request {
                id,
                is_recorded: false,
                is_from_sheet: false,
                name: None,
                details: Vec::new(),
                received: None,
                misdated: None,
            });
        }
        let request = &mut self.requests[at];
        request.name = request.name.take().or(name);
        request.is_recorded |= entry.request.is_some();
        request.is_from_sheet |= entry.is_request;
        request.received = request.received.into_iter().chain(received).min();
        if received.is_none() && entry.record.all(Field::Received).next().is_some() {
            request.misdated = Some(entry.record.place.clone());
        }
        for detail in if entry.secrets.is_empty() { Vec::new() } else { entry.into_cards()? } {
            let position = *self.details.entry((at, detail.secret.clone())).or_insert(request.details.len());
            match request.details.get_mut(position) {
                Some(known) => known.absorb(detail)?,
                None => request.details.push(detail),
            }
        }
        Ok(())
    }
}
