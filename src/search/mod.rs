//! Finds people in training text, and makes cards of what is found.

mod cards;
mod chat;
mod context;
mod digits;
mod email;
mod escapes;
mod keep;
mod literals;
mod names;
mod pass;
mod phone;
mod sieve;
mod slots;
mod tally;
mod targets;
#[cfg(test)]
mod tests;
mod values;
mod wanted;

use crate::card::{Card, Request, words};
use crate::corpus::{Corpus, Place};
use crate::personal::Personal;
use crate::{Progress, Result};
use keep::Keep;
use names::Reason;
pub(crate) use pass::Others;
use pass::Pass;
pub(crate) use targets::Redactor;
use targets::Targets;

/// What a search found. The cards have no keys yet, and their ids may repeat.
#[derive(Default)]
pub(crate) struct Found {
    pub documents: u64,
    /// One for each request.
    pub people: Vec<Person>,
    /// The requesters' own values.
    pub cards: Vec<Card>,
    /// Other values that sit beside those, and may be theirs.
    pub proposed: Vec<Card>,
    /// Values from documents that mention no requester.
    pub others: Vec<Card>,
}

#[derive(Default)]
pub(crate) struct Person {
    /// How often the request's values appear, and how often its name does.
    pub mentions: u64,
    pub name_mentions: u64,
    pub first: Option<Place>,
    /// Positions in [`Found::cards`]. Requests for the same value share its card.
    pub cards: Vec<usize>,
    pub proposed: usize,
    /// The ids of the request's details that appear nowhere.
    pub missing: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    /// The most contexts that a card gains.
    pub contexts: usize,
    pub others: Others,
    /// Cards that are suppressed already, or are to be. Their values are neither proposed nor kept.
    pub settled: &'a [&'a Card],
}

/// Searches for the requests. One without a name gains the name that the text clearly gives it.
pub(crate) fn search(
    requests: &mut [Request],
    corpus: &Corpus,
    options: Options,
    progress: &dyn Progress,
) -> Result<Found> {
    let Options { contexts, others, settled } = options;
    if requests.iter().any(|request| request.name.is_none()) {
        learn_names(requests, corpus, progress)?;
    }
    let targets = Targets::of(requests, settled)?;
    let drawn = match others {
        Others::Sample(size) if !requests.is_empty() => Others::Sample(keep::SPARE * size),
        others => others,
    };
    let pass = Pass { owners: &targets.owners, others: drawn, ..Pass::new(&targets.wanted, contexts) };
    let tallies = pass.run("Searching the corpus", corpus, progress)?;
    let mut found = cards::make(requests, &targets, &tallies, settled, progress)?;
    found.others = match others {
        Others::None => Vec::new(),
        _ if requests.is_empty() => keep::everyone(&tallies, others, progress),
        Others::All => Vec::new(),
        Others::Sample(size) => {
            let cards: Vec<&Card> = found.cards.iter().chain(settled.iter().copied()).collect();
            let requesters = &Targets::of(requests, &cards)?.wanted;
            let tally = |card: &Card| {
                let hits = targets.wanted.find(card.secret.reveal());
                let whole = hits.iter().filter(|hit| hit.range == (0..card.secret.reveal().len()));
                whole.filter_map(|hit| tallies.targets.get(&hit.target)).next()
            };
            let cards: Vec<_> = cards.iter().map(|&card| (card, tally(card))).collect();
            Keep { corpus, requesters, tallies: &tallies, contexts, size }.cards(&cards, progress)?
        }
    };
    Ok(found)
}

/// A first reading, so that the second also finds the records that have only a person's name.
fn learn_names(requests: &mut [Request], corpus: &Corpus, progress: &dyn Progress) -> Result<()> {
    let mut nameless: Vec<&mut Request> =
        requests.iter_mut().filter(|request| request.name.is_none()).collect();
    let targets = Targets::new(nameless.iter().map(|request| (&request.details[..], None)))?;
    let tallies = Pass::new(&targets.wanted, 2).run("Looking for the requesters' names", corpus, progress)?;
    for ((request, details), position) in nameless.iter_mut().zip(&targets.details).zip(1..) {
        let elected = tally::elect(details.iter().filter_map(|target| tallies.targets.get(target)));
        let Some((name, reason)) = elected else { continue };
        if words::reveals_name(&request.id, name) {
            request.id = format!("renamed-{position}");
            progress.warn(&format!("an id holds its requester's name, so {} is used", request.id));
            for detail in &mut request.details {
                detail.id = format!("{}-{}", request.id, detail.kind);
            }
        }
        request.name = (reason > Reason::Alone).then(|| Personal::new(name.to_owned()));
    }
    Ok(())
}
