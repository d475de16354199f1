//! The readings of a corpus that one search takes.

use ldede_core::personal::Personal;
use ldede_core::{Progress, Result};

use super::cards::{self, Found};
use super::facts::Siblings;
use super::keep::{self, Keep};
use super::pass::{Others, Pass, Quota, Tallies};
use super::tally;
use super::targets::Targets;
use super::values::STATEMENTS;
use crate::card::{Card, Request, words};
use crate::corpus::Corpus;

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    /// The most contexts that a card gains.
    pub contexts: usize,
    pub others: Others,
    /// Cards that are suppressed already, or are to be. Their values are neither proposed nor kept.
    pub settled: &'a [&'a Card],
    /// Note every document that mentions a requester, and not only the first.
    pub places: bool,
}

/// Searches for the requests. One without a name gains the name that the text gives it, and one whose id turns
/// out to be personal data gets another id.
pub(crate) fn search(
    requests: &mut [Request],
    corpus: &Corpus,
    options: Options,
    progress: &dyn Progress,
) -> Result<Found> {
    let Options { contexts, others, settled, places } = options;
    let reviews = !requests.is_empty();
    if requests.iter().any(|request| request.name.is_none()) {
        learn_names(requests, corpus, progress)?;
    }
    let targets = Targets::of(requests, settled)?;
    let drawn = match others {
        Others::Sample(size) if !requests.is_empty() => Others::Sample(keep::SPARE * size),
        others => others,
    };
    let siblings = reviews.then(|| Siblings::of_corpus(corpus, &targets.wanted)).transpose()?;
    let pass = Pass {
        siblings: siblings.as_ref(),
        owners: &targets.owners,
        quota: Quota::among(requests.len()),
        others: drawn,
        places,
        ..Pass::new(&targets.wanted, contexts)
    };
    let tallies = pass.run("Searching the corpus", corpus, progress)?;
    rename_revealing(requests, &tallies, progress);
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
    let mut nameless: Vec<_> = requests.iter_mut().zip(1..).filter(|(one, _)| one.name.is_none()).collect();
    let targets = Targets::new(nameless.iter().map(|(request, _)| (&request.details[..], None)))?;
    let tallies = Pass::new(&targets.wanted, 2).run("Looking for the requesters' names", corpus, progress)?;
    for ((request, position), details) in nameless.iter_mut().zip(&targets.details) {
        let identifying = details.iter().filter(|&&target| targets.wanted.identifies(target));
        let Some((name, _)) = tally::elect(identifying.filter_map(|target| tallies.targets.get(target)))
        else {
            continue;
        };
        if words::reveals_name(&request.id, name) {
            request.rename(*position);
            progress.warn(&format!("an id holds its requester's name, so {} is used", request.id));
        }
        request.name = Some(Personal::new(name.to_owned()));
    }
    Ok(())
}

/// Renames each request whose id is a value that the corpus has for that person, such as their customer number.
fn rename_revealing(requests: &mut [Request], tallies: &Tallies, progress: &dyn Progress) {
    for (&at, facts) in &tallies.beside {
        let request = &mut requests[at];
        let values = facts.values.values().filter(|tally| !STATEMENTS.contains(&tally.kind));
        if values.flat_map(|tally| &tally.spellings).any(|spelling| request.id_reveals(&spelling.text)) {
            request.rename(at + 1);
            progress.warn(&format!("an id holds its requester's data, so {} is used", request.id));
        }
    }
}
