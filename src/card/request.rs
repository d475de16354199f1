//! Requests: what is known of a person before the training text is searched.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::{Card, MAX_CARDS, entry, words};
use crate::personal::Personal;
use crate::{Error, Progress, Result};

/// One person's request. It has a name or a detail.
pub(crate) struct Request {
    pub id: String,
    pub name: Option<Personal<String>>,
    /// A card for each value that was given, which may lack anything to ask the model with.
    pub details: Vec<Card>,
}

impl Request {
    /// Reads a sheet of requests, or a file of cards. Rows with one id and one name are one request.
    pub fn read_all(path: &Path, columns: &[(String, String)], progress: &dyn Progress) -> Result<Vec<Self>> {
        let mut requests: Vec<Self> = Vec::new();
        let (mut latest, mut values) = (HashMap::<String, usize>::new(), 0);
        for entry in entry::read(path, columns, progress)? {
            let (id, name) = (entry.id.clone(), entry.subject.clone().map(Personal::new));
            let details = if entry.secrets.is_empty() { Vec::new() } else { entry.into_cards()? };
            let same = |&at: &usize| name.is_none() || [&None, &name].contains(&&requests[at].name);
            let at = latest.get(&id).copied().filter(same).unwrap_or(requests.len());
            if at == requests.len() {
                latest.insert(id.clone(), at);
                requests.push(Self { id, name: None, details: Vec::new() });
                values += usize::from(details.is_empty());
            }
            let request = &mut requests[at];
            request.name = request.name.take().or(name);
            for detail in details {
                match request.details.iter_mut().find(|known| known.secret == detail.secret) {
                    Some(known) => known.absorb(detail)?,
                    None => {
                        request.details.push(detail);
                        values += 1;
                    }
                }
            }
            if values > MAX_CARDS {
                return Err(
                    Error::input(format!("more than {MAX_CARDS} values to look for")).at(path.display())
                );
            }
        }
        Ok(requests)
    }

    /// Whether text that is to be printed, such as a file's name, holds the name or a detail.
    pub fn is_revealed_by(&self, text: &str) -> bool {
        self.name.as_ref().is_some_and(|name| words::reveals_name(text, name.reveal()))
            || self.details.iter().any(|detail| words::reveals(text, detail.secret.reveal()))
    }
}

/// Hands out ids that no other card has.
#[derive(Default)]
pub(crate) struct Ids {
    taken: HashSet<String>,
    counts: HashMap<String, usize>,
}

impl Ids {
    pub fn reserve(&mut self, id: &str) {
        self.taken.insert(id.to_owned());
    }

    /// `stem` if that is free, or else the first free one of `stem-2`, `stem-3` and so on.
    pub fn take(&mut self, stem: &str) -> String {
        let count = self.counts.entry(stem.to_owned()).or_default();
        loop {
            *count += 1;
            let id = entry::numbered(stem, *count);
            if self.taken.insert(id.clone()) {
                return id;
            }
        }
    }
}
