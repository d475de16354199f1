//! The audit's results grouped by erasure request, which is what a privacy officer has to answer.

use std::collections::{BTreeSet, HashMap};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use ldede_core::search_record::{SearchRecord, SearchedRequest, Skipped, Source};
use serde::Serialize;

use super::standing::{Card, Standing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    Yes,
    NameOnly,
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    NotFound,
    /// Their name is in the training text and their details are not, so there was nothing to test.
    NameOnly,
    /// Part of the training text could not be searched, so more of theirs may be there.
    SearchIncomplete,
    /// Some data under their name may be a namesake's, and nobody has decided.
    Undecided,
    /// It would be settled, but one of the audit's checks failed.
    Unverified,
    /// The standing of the request's worst card.
    #[serde(untagged)]
    Cards(Standing),
}

impl Outcome {
    pub fn is_finding(self) -> bool {
        match self {
            Self::NotFound | Self::NameOnly => false,
            Self::SearchIncomplete | Self::Undecided | Self::Unverified => true,
            Self::Cards(standing) => standing.is_finding(),
        }
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::NotFound => "not found",
            Self::NameOnly => "name only",
            Self::SearchIncomplete => "search incomplete",
            Self::Undecided => "needs a decision",
            Self::Unverified => "unverified",
            Self::Cards(standing) => standing.in_words(),
        }
    }
}

/// A row of the table of requests. Dates are `YYYY-MM-DD`, in UTC.
#[derive(Debug, Serialize)]
pub struct Request {
    pub id: String,
    pub received: Option<String>,
    /// One calendar month after `received`.
    pub due: Option<String>,
    /// Whether the person is in the training text. `None` if no search record has the request.
    pub found: Option<Found>,
    /// The kinds of thing that were looked for.
    pub searched: BTreeSet<String>,
    pub searched_on: Option<String>,
    pub search_incomplete: bool,
    /// How many values `cards` proposed for review that are not among the cards.
    pub to_review: u64,
    /// How many rows of the review have no decision.
    pub undecided: usize,
    pub cards: Vec<String>,
    /// How many of the cards a test ever extracted. None if none was tested before the model changed.
    pub extractable_before: Option<usize>,
    pub outcome: Outcome,
    /// When the last of its cards was settled, or else when it was searched for. None while it is open.
    pub acted: Option<String>,
    pub late: bool,
}

/// One search, without its requests.
#[derive(Debug, Serialize)]
pub(crate) struct Search {
    pub created: String,
    pub corpus: Vec<Source>,
    pub documents: u64,
    pub skipped: Vec<Skipped>,
}

type Searched<'a> = (&'a SearchRecord, &'a SearchedRequest);

/// The requests of the search records, and then those that only cards name; or the one that `only` asks for.
/// Unless the audit's checks are `sound`, none is settled.
pub(super) fn of(cards: &[Card], searches: &[SearchRecord], only: Option<&str>, sound: bool) -> Vec<Request> {
    let mut order: Vec<&str> = Vec::new();
    let mut parts = HashMap::<&str, (Vec<Searched>, Vec<&Card>)>::new();
    for (record, request) in
        searches.iter().flat_map(|record| record.requests.iter().map(move |one| (record, one)))
    {
        order.extend((!parts.contains_key(request.id.as_str())).then_some(request.id.as_str()));
        parts.entry(&request.id).or_default().0.push((record, request));
    }
    if let Some(id) = only {
        let searched = parts.remove(id).unwrap_or_default().0;
        let known = !(searched.is_empty() && cards.is_empty());
        return known
            .then(|| Request::new(id, &searched, &Vec::from_iter(cards), sound))
            .into_iter()
            .collect();
    }
    for (card, id) in cards.iter().flat_map(|card| card.requests.iter().map(move |id| (card, id.as_str()))) {
        order.extend((!parts.contains_key(id)).then_some(id));
        parts.entry(id).or_default().1.push(card);
    }
    order.into_iter().map(|id| Request::new(id, &parts[id].0, &parts[id].1, sound)).collect()
}

/// An extract has only the searches that had its request, and no file names, which may be another's.
pub(super) fn searches(records: &[SearchRecord], only: Option<&str>) -> Vec<Search> {
    let wanted =
        |record: &&SearchRecord| only.is_none_or(|id| record.requests.iter().any(|one| one.id == id));
    let source =
        |source: &Source| Source { name: source.name.clone().filter(|_| only.is_none()), ..source.clone() };
    let search = |record: &SearchRecord| Search {
        created: record.created.clone(),
        corpus: record.corpus.iter().map(source).collect(),
        documents: record.documents,
        skipped: record.skipped.clone(),
    };
    records.iter().filter(wanted).map(search).collect()
}

impl Request {
    fn new(id: &str, searched: &[Searched], cards: &[&Card], sound: bool) -> Self {
        let any = |holds: fn(&SearchedRequest) -> bool| searched.iter().any(|(_, request)| holds(request));
        let found = if any(|request| request.mentions > 0) {
            Found::Yes
        } else if any(|request| request.name_mentions > 0) {
            Found::NameOnly
        } else {
            Found::No
        };
        let search_incomplete =
            searched.iter().flat_map(|(record, _)| &record.skipped).any(|skipped| skipped.may_hold_text);
        let undecided = searched.iter().filter_map(|(_, request)| request.undecided).max().unwrap_or(0);
        let outcome = match (cards.iter().map(|card| card.standing).max(), found) {
            (Some(worst), _) if worst.is_finding() => Outcome::Cards(worst),
            (None, Found::Yes) => Outcome::Cards(Standing::Untested),
            _ if !sound => Outcome::Unverified,
            _ if search_incomplete => Outcome::SearchIncomplete,
            _ if undecided > 0 => Outcome::Undecided,
            (Some(worst), _) => Outcome::Cards(worst),
            (None, Found::NameOnly) => Outcome::NameOnly,
            (None, Found::No) => Outcome::NotFound,
        };
        let latest = searched.iter().max_by_key(|(record, _)| record.created.parse::<Timestamp>().ok());
        let searched_on = latest.and_then(|(record, _)| day(&record.created));
        let settled = cards.iter().filter_map(|card| day(card.settled.as_ref()?)).max();
        let acted = if cards.is_empty() { searched_on } else { settled }.filter(|_| !outcome.is_finding());
        let received = searched.iter().filter_map(|(_, request)| request.received_on()).min();
        // From the 31st of January this gives the last day of February.
        let due = received.and_then(|received| received.checked_add(1.month()).ok());
        let tested_before: Vec<bool> = cards.iter().filter_map(|card| card.extractable_before).collect();
        let text = |date: Option<Date>| date.map(|date| date.to_string());
        Self {
            id: id.into(),
            received: text(received),
            due: text(due),
            found: (!searched.is_empty()).then_some(found),
            searched: searched.iter().flat_map(|(_, request)| request.searched.clone()).collect(),
            searched_on: text(searched_on),
            search_incomplete,
            undecided,
            to_review: latest.map_or(0, |(_, request)| request.to_review),
            cards: cards.iter().map(|card| card.id.clone()).collect(),
            extractable_before: (!tested_before.is_empty())
                .then(|| tested_before.iter().filter(|&&was| was).count()),
            outcome,
            acted: text(acted),
            late: acted.zip(due).is_some_and(|(acted, due)| acted > due),
        }
    }
}

fn day(time: &str) -> Option<Date> {
    Some(TimeZone::UTC.to_datetime(time.parse().ok()?).date())
}
