//! Finds people in training text, and makes cards of what is found.

mod cards;
mod digits;
mod email;
mod escapes;
mod literals;
mod names;
mod pass;
mod phone;
mod sieve;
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
    let names = requests.iter().map(|request| request.name.as_ref().map(|name| name.reveal().as_str()));
    let targets = Targets::new(requests.iter().map(|request| &request.details[..]).zip(names))?;
    // Some of a sample for keep cards turn out to be unusable.
    let drawn = match others {
        Others::Sample(size) if !requests.is_empty() => Others::Sample(4 * size),
        others => others,
    };
    let pass =
        Pass { wanted: &targets.wanted, owners: &targets.owners, contexts, beside: true, others: drawn };
    let tallies = pass.run("Searching the corpus", corpus, progress)?;
    cards::make(requests, &targets, &tallies, settled, others, progress)
}

/// A first reading, so that the second also finds the records that have only a person's name.
fn learn_names(requests: &mut [Request], corpus: &Corpus, progress: &dyn Progress) -> Result<()> {
    let mut nameless: Vec<&mut Request> =
        requests.iter_mut().filter(|request| request.name.is_none()).collect();
    let targets = Targets::new(nameless.iter().map(|request| (&request.details[..], None)))?;
    let (wanted, owners) = (&targets.wanted, &targets.owners);
    let pass = Pass { wanted, owners, contexts: 2, beside: false, others: Others::None };
    let tallies = pass.run("Looking for the requesters' names", corpus, progress)?;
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
