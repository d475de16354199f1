//! Turns tallies into cards.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::pass::{MAX_BESIDE, Tallies};
use super::tally::{self, MAX_SPELLINGS, Spelling, Tally};
use super::targets::Targets;
use super::wanted::Wanted;
use super::{Found, Person};
use crate::card::{Card, MAX_CONTEXTS, Request, conversation, words};
use crate::personal::Personal;
use crate::{Progress, Result};

/// A value beside more people than this is a help line or a shared mailbox.
const MAX_SHARERS: usize = 2;

pub(super) fn make(
    requests: &[Request],
    targets: &Targets,
    tallies: &Tallies,
    settled: &[&Card],
    progress: &dyn Progress,
) -> Result<Found> {
    let found = Found { documents: tallies.documents, ..Found::default() };
    let details = requests.iter().rev().flat_map(|request| &request.details);
    let whole =
        details.filter(|card| card.key.is_some() || card.prompt.is_some() || !card.contexts.is_empty());
    let stated = whole.map(|card| (card.secret.reveal(), card)).collect();
    let mut maker = Maker { stated, targets, tallies, progress, found, positions: HashMap::new() };
    let subjects: Vec<_> =
        requests.iter().enumerate().map(|(at, request)| maker.subject(at, request)).collect();
    for (at, request) in requests.iter().enumerate() {
        let person = maker.person(at, request, &subjects[at]);
        maker.found.people.push(person);
    }
    // With the new cards in it, this is the same on a second import, when they are in the file.
    let settled = Targets::of_cards(settled.iter().copied().chain(&maker.found.cards))?.wanted;
    maker.propose(requests, &subjects, &settled);
    Ok(maker.found)
}

struct Maker<'a> {
    /// The sheet's own cards, by secret. Each keeps its spelling when another card finds that too.
    stated: HashMap<&'a String, &'a Card>,
    targets: &'a Targets,
    tallies: &'a Tallies,
    progress: &'a dyn Progress,
    found: Found,
    /// Where each secret's card is in `found.cards`.
    positions: HashMap<Personal<String>, usize>,
}

impl<'a> Maker<'a> {
    fn name_tally(&self, request: usize) -> Option<&'a Tally> {
        self.tallies.targets.get(&self.targets.names[request]?)
    }

    /// The requester's name as the text spells it; or else as the sheet does; or else empty.
    fn subject(&self, at: usize, request: &Request) -> String {
        let spellings = self.name_tally(at).into_iter().flat_map(|tally| &tally.spellings);
        let usual = spellings.min_by_key(|name| (name.text.contains([',', '\n']), Reverse(name.mentions)));
        let details = self.targets.details[at].iter().filter_map(|target| self.tallies.targets.get(target));
        let stated = request.name.as_ref().map(|name| name.reveal().as_str());
        let name = usual.map(|name| name.text.as_str()).or(stated).or_else(|| Some(tally::elect(details)?.0));
        name.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn person(&mut self, at: usize, request: &Request, subject: &str) -> Person {
        let named = self.name_tally(at);
        let mut person =
            Person { name_mentions: named.map_or(0, |tally| tally.mentions), ..Person::default() };
        let progress = self.progress;
        let warn = |id: &str, message: &str| progress.warn(&format!("{id}: {message}"));
        if request.name.is_some() && self.targets.names[at].is_none() {
            warn(&request.id, "the name is a single word, which is not searched for");
        }
        let mut counted = HashSet::new();
        for (detail, target) in request.details.iter().zip(&self.targets.details[at]) {
            let Some(tally) = self.tallies.targets.get(target) else {
                person.missing.push(detail.id.clone());
                continue;
            };
            person.mentions += if counted.insert(target) { tally.mentions } else { 0 };
            person.first = person.first.into_iter().chain(tally.first).min();
            if tally.overflowed {
                warn(&detail.id, &format!("only the first {MAX_SPELLINGS} of its spellings have cards"));
            }
            let mut spellings: Vec<&Spelling> = tally.spellings.iter().collect();
            spellings.sort_by_key(|spelling| Reverse(spelling.mentions));
            if spellings.iter().flat_map(|spelling| &spelling.contexts).any(|context| context.shortened) {
                warn(&detail.id, "a conversation is too long for a card, and loses its oldest turns");
            }
            for spelling in spellings {
                let detail = self.stated.get(&spelling.text).copied().unwrap_or(detail);
                let Some(card) = card(&detail.id, &detail.kind, subject, spelling, Some(detail)) else {
                    warn(
                        &detail.id,
                        "it is in the corpus, but with no text before it and no name to ask with",
                    );
                    continue;
                };
                let position = *self.positions.entry(card.secret.clone()).or_insert(self.found.cards.len());
                self.found.cards.extend((position == self.found.cards.len()).then_some(card));
                person.cards.extend((!person.cards.contains(&position)).then_some(position));
            }
        }
        person.first = person.first.or(named.and_then(|tally| tally.first));
        person
    }

    fn propose(&mut self, requests: &[Request], subjects: &[String], settled: &Wanted) {
        let mut sharers = HashMap::<&String, HashSet<&str>>::new();
        for (&at, values) in &self.tallies.beside {
            // Several requests can come from one person.
            let person = if subjects[at].is_empty() { &requests[at].id } else { &subjects[at] };
            for normal in values.keys() {
                sharers.entry(normal).or_default().insert(person);
            }
        }
        let mut proposed = HashSet::new();
        for (&at, values) in &self.tallies.beside {
            let id = &requests[at].id;
            if self.tallies.crowded.contains(&at) {
                self.progress
                    .warn(&format!("{id}: only the first {MAX_BESIDE} values beside theirs are proposed"));
            }
            for (_, tally) in values.iter().filter(|(normal, _)| sharers[normal].len() <= MAX_SHARERS) {
                for spelling in &tally.spellings {
                    let card =
                        card(&format!("{id}-{}", tally.kind), tally.kind, &subjects[at], spelling, None);
                    let new = |card: &Card| settled.find(card.secret.reveal()).is_empty();
                    if let Some(card) = card.filter(|card| new(card) && proposed.insert(card.secret.clone()))
                    {
                        self.found.proposed.push(card);
                        self.found.people[at].proposed += 1;
                    }
                }
            }
        }
    }
}

/// A card for one spelling, with what the sheet `stated`. `None` if there is nothing to ask with.
pub(super) fn card(
    id: &str,
    kind: &str,
    subject: &str,
    spelling: &Spelling,
    stated: Option<&Card>,
) -> Option<Card> {
    let secret = &spelling.text;
    // A card for a name is not asked for by that name, and an id must not give one away.
    let usable = words::squeezed(subject) != words::squeezed(secret) && !words::reveals(id, subject);
    let mut card = Card::builder(id, secret).kind(kind).subject(if usable { subject } else { "" });
    let text = |field: &Option<Personal<String>>| {
        field.as_ref().map(|text| text.reveal().clone()).unwrap_or_default()
    };
    let mut contexts: Vec<&str> =
        spelling.contexts.iter().flat_map(|context| &context.texts).map(String::as_str).collect();
    if let Some(stated) = stated {
        card = card.prompt(&text(&stated.prompt)).target(&text(&stated.target));
        if stated.secret.reveal() == secret {
            card = card.key(&text(&stated.key));
            contexts = conversation::merged(stated.context_texts(), &contexts);
        }
    }
    contexts.into_iter().take(MAX_CONTEXTS).fold(card, |card, context| card.context(context)).build().ok()
}
