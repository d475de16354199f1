//! What one run found and wrote.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ldede_core::search_record::Skipped;
use serde::Serialize;

use crate::card::{Card, Request};
use crate::corpus::{Corpus, Place};
use crate::search::{Found, Person};

const NAMED_FILE: &str = "a file named after them";

/// What `build_cards` found. It serialises as `cards --json` prints it, with no personal data.
#[derive(Debug, Serialize)]
pub struct CardsReport {
    #[doc(hidden)]
    pub documents: u64,
    #[doc(hidden)]
    pub requests: Vec<Row>,
    pub(crate) not_found: Vec<String>,
    #[doc(hidden)]
    pub without_card: Vec<String>,
    /// How many cards were found, by kind.
    #[doc(hidden)]
    pub kinds: BTreeMap<String, usize>,
    #[doc(hidden)]
    pub proposed: usize,
    #[doc(hidden)]
    pub files: BTreeMap<Role, File>,
    #[doc(hidden)]
    pub search_record: Option<String>,
    #[doc(hidden)]
    pub scrubbed: Option<Scrubbed>,
    #[doc(hidden)]
    pub skipped: Vec<Skipped>,
    #[doc(hidden)]
    pub findings: Vec<String>,
    #[serde(skip)]
    pub(super) cards: Vec<Card>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub id: String,
    pub status: Status,
    pub mentions: u64,
    pub name_mentions: u64,
    pub first: Option<String>,
    /// Every document that mentions them, if that was asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub places: Vec<String>,
    pub cards: Vec<String>,
    pub missing: Vec<String>,
    pub proposed: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Found,
    NameOnly,
    NotFound,
    /// They are not in the part of the corpus that could be read.
    SearchIncomplete,
}

/// What a file of cards is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Cards,
    Keep,
    Review,
}

#[derive(Debug, Serialize)]
pub struct File {
    pub path: String,
    pub cards: usize,
    pub new: usize,
    pub written: bool,
}

#[derive(Debug, Serialize)]
pub struct Scrubbed {
    pub path: String,
    pub replacements: u64,
    pub dropped_records: u64,
    /// How many values a search of the copy still finds.
    pub left: u64,
}

impl CardsReport {
    /// The cards that the output file now holds.
    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    /// The ids of the requests that are nowhere in a corpus that was read whole.
    pub fn not_found(&self) -> &[String] {
        &self.not_found
    }

    /// The ids of the requests whose person is mentioned, but has no card.
    pub fn without_card(&self) -> &[String] {
        &self.without_card
    }

    /// Why the search or the scrubbed copy cannot be relied on, a sentence each. The command exits with 1 if there
    /// are any.
    pub fn findings(&self) -> &[String] {
        &self.findings
    }

    /// `card_ids` has the ids of each request's cards, and `unclear` counts the rows that were passed over.
    pub(super) fn new(
        requests: &[Request],
        found: &Found,
        card_ids: Vec<Vec<String>>,
        corpus: &Corpus,
        unclear: u64,
    ) -> Self {
        let flaws = corpus.flaws().into_iter();
        let skipped = flaws.filter_map(|(flaw, count)| {
            Some(Skipped { what: flaw.skipped()?.to_owned(), count, may_hold_text: flaw.may_hide_text() })
        });
        let of_sheets = [
            ("names of one word", found.one_word_names),
            ("rows of the sheet that may ask for erasure", unclear),
        ];
        let of_sheets = of_sheets.into_iter().filter(|&(_, count)| count > 0);
        let of_sheets =
            of_sheets.map(|(what, count)| Skipped { what: what.to_owned(), count, may_hold_text: true });
        let skipped: Vec<Skipped> = skipped.chain(of_sheets).collect();
        let unread = skipped.iter().filter(|skipped| skipped.may_hold_text);
        let finding = |Skipped { what, count, .. }: &Skipped| {
            format!("The search is incomplete. Not searched: {what} ({count}).")
        };
        let findings: Vec<String> = unread.map(finding).collect();
        let rows = requests.iter().zip(&found.people).zip(card_ids);
        let rows = rows
            .map(|((request, person), cards)| Row::new(request, person, cards, corpus, findings.is_empty()));
        let requests: Vec<Row> = rows.collect();
        let ids = |wanted: fn(&Row) -> bool| {
            requests.iter().filter(|row| wanted(row)).map(|row| row.id.clone()).collect()
        };
        let mut kinds = BTreeMap::new();
        found.cards.iter().for_each(|card| *kinds.entry(card.kind.clone()).or_default() += 1);
        Self {
            documents: found.documents,
            not_found: ids(|row| row.status == Status::NotFound),
            without_card: ids(|row| row.is_mentioned() && row.cards.is_empty()),
            requests,
            kinds,
            proposed: found.proposed.len(),
            files: BTreeMap::new(),
            search_record: None,
            scrubbed: None,
            skipped,
            findings,
            cards: Vec::new(),
        }
    }
}

impl Row {
    fn new(
        request: &Request,
        person: &Person,
        cards: Vec<String>,
        corpus: &Corpus,
        is_complete: bool,
    ) -> Self {
        let mut names = HashMap::new();
        let mut describe = |place: Place| {
            let name = names.entry(corpus.path(place)).or_insert_with_key(|path| {
                let name = path.display().to_string();
                if request.is_revealed_by(&name) { NAMED_FILE.to_owned() } else { name }
            });
            format!("{name}, {place}")
        };
        let is_in_text = person.mentions + person.name_mentions > 0;
        let is_named = |name: &&Path| request.is_revealed_by(&name.to_string_lossy());
        let name_mentions =
            if is_in_text { person.name_mentions } else { corpus.names().filter(is_named).count() as u64 };
        Self {
            id: request.id.clone(),
            status: match (person.mentions, name_mentions) {
                (0, 0) if is_complete => Status::NotFound,
                (0, 0) => Status::SearchIncomplete,
                (0, _) => Status::NameOnly,
                _ => Status::Found,
            },
            mentions: person.mentions,
            name_mentions,
            first: person.first.map(&mut describe).or((name_mentions > 0).then(|| NAMED_FILE.to_owned())),
            places: person.places.iter().copied().map(describe).collect(),
            cards,
            missing: person.missing.clone(),
            proposed: person.proposed,
        }
    }

    pub fn is_mentioned(&self) -> bool {
        matches!(self.status, Status::Found | Status::NameOnly)
    }
}
