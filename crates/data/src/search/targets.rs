//! What to look for, and on whose behalf.

use ldede_core::Result;

use super::wanted::{List, Wanted};
use crate::card::kind::is_shareable;
use crate::card::{Card, Request};

pub(super) struct Targets {
    pub wanted: Wanted,
    /// The first request that asks for each target.
    pub owners: Vec<usize>,
    /// For each request, the target of each of its details.
    pub details: Vec<Vec<usize>>,
    /// For each request, the target of its name.
    pub names: Vec<Option<usize>>,
}

/// A card's secret and subject, as those of a request.
fn as_person(card: &Card) -> (&[Card], Option<&str>) {
    (std::slice::from_ref(card), card.subject.as_ref().map(|name| name.reveal().as_str()))
}

fn asked(request: &Request) -> (&[Card], Option<&str>) {
    (&request.details, request.name.as_ref().map(|name| name.reveal().as_str()))
}

impl Targets {
    /// The targets of the requests, then those of `settled` cards, which have no owner.
    pub fn of(requests: &[Request], settled: &[&Card]) -> Result<Self> {
        let own = Self::new(requests.iter().map(asked))?;
        if settled.is_empty() {
            return Ok(own);
        }
        // Skip a card whose value a request already covers: the card has the corpus's spelling, which may lack the town
        // or country and so match other people's too.
        let further = settled.iter().map(|&card| {
            let (secret, subject) = as_person(card);
            (if own.wanted.has_fact(card) { &[] } else { secret }, subject)
        });
        let further: Vec<_> = further.collect();
        drop(own);
        let mut targets = Self::new(requests.iter().map(asked).chain(further))?;
        targets.owners.retain(|&owner| owner < requests.len());
        Ok(targets)
    }

    pub fn of_cards<'a>(cards: impl Iterator<Item = &'a Card>) -> Result<Self> {
        Self::new(cards.map(as_person))
    }

    /// Takes each request's details and name.
    pub fn new<'a>(people: impl Iterator<Item = (&'a [Card], Option<&'a str>)>) -> Result<Self> {
        let (mut list, mut owners, mut details, mut names) =
            (List::default(), Vec::new(), Vec::new(), Vec::new());
        for (owner, (cards, name)) in people.enumerate() {
            let add = |card: &Card| {
                (!is_shareable(&card.kind, card.secret.reveal()))
                    .then(|| list.add(&card.kind, card.secret.reveal()))
            };
            let own: Vec<Option<usize>> = cards.iter().map(add).collect();
            let (written, name) = (name, name.and_then(|name| list.add_name(name)));
            let person = list.add_person(name.iter().chain(own.iter().flatten()).copied(), written);
            let target = |(card, own): (&Card, Option<usize>)| {
                own.unwrap_or_else(|| list.add_shareable(&card.kind, card.secret.reveal(), person))
            };
            details.push(cards.iter().zip(own).map(target).collect());
            names.push(name);
            owners.resize(list.kinds.len(), owner);
        }
        Ok(Self { wanted: list.finish()?, owners, details, names })
    }
}
