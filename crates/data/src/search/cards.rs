//! Turns tallies into cards.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use ldede_core::personal::Personal;
use ldede_core::{Progress, Result};
use rayon::prelude::*;

use super::pass::{Facts, Tallies};
use super::tally::{self, MAX_SPELLINGS, Spelling, Tally};
use super::targets::Targets;
use super::wanted::Wanted;
use crate::card::{Card, MAX_CONTEXTS, Request, words};
use crate::corpus::Place;

/// A value found near more people than this is taken for a help line, a shared mailbox or a stock reply.
const MAX_SHARERS: usize = 2;
/// The kinds that are still a person's own when many have the same, as with an illness or a family's address.
const SHARED_KINDS: [&str; 4] = ["health", "address", "date", "name"];

/// The kinds of which a second value under one name suggests a second person.
const TELLING_KINDS: [&str; 5] = ["email", "phone", "address", "account", "identity"];

/// What a search found. The cards have no keys yet, and their ids may repeat.
#[derive(Default)]
pub struct Found {
    pub documents: u64,
    /// How many requests have a name that fits too many people to search for.
    pub one_word_names: u64,
    /// One for each request.
    pub people: Vec<Person>,
    /// The requesters' own values.
    pub cards: Vec<Card>,
    /// What else the corpus seems to say of them.
    pub proposed: Vec<Card>,
    /// For each of those, whether it may be a namesake's.
    pub in_doubt: Vec<bool>,
    /// Values from documents that mention no requester.
    pub others: Vec<Card>,
}

#[derive(Default)]
pub(crate) struct Person {
    /// How often the request's values appear, and how often its name does.
    pub mentions: u64,
    pub name_mentions: u64,
    pub first: Option<Place>,
    /// The documents that have either, in order, if they were noted.
    pub places: Vec<Place>,
    /// Positions in [`Found::cards`]. Requests for the same value share its card.
    pub cards: Vec<usize>,
    pub proposed: usize,
    /// The ids of the request's details that appear nowhere.
    pub missing: Vec<String>,
}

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
    // Count the new cards as settled, so that a second import, which finds them in the file, proposes the same.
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
    /// Where each fact's card is in `found.cards`.
    positions: HashMap<Personal<(String, String)>, usize>,
}

impl<'a> Maker<'a> {
    fn name_tally(&self, request: usize) -> Option<&'a Tally> {
        self.tallies.targets.get(&self.targets.names[request]?)
    }

    /// The requester's name as the text spells it; or else as the sheet does; or else empty.
    fn subject(&self, at: usize, request: &Request) -> String {
        let spellings = self.name_tally(at).into_iter().flat_map(|tally| &tally.spellings);
        let usual = spellings.filter(|name| is_plain_name(&name.text));
        let usual = usual.min_by_key(|name| (name.text.contains([',', '\n']), Reverse(name.mentions)));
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
            self.found.one_word_names += u64::from(request.is_from_sheet);
        }
        let (mut counted, mut listed) = (HashSet::new(), HashSet::new());
        for (detail, target) in request.details.iter().zip(&self.targets.details[at]) {
            if detail.is_own_name() && self.targets.names[at].is_some() {
                continue;
            }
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
            if spellings.iter().flat_map(|spelling| &spelling.contexts).any(|context| context.unplaced) {
                warn(
                    &detail.id,
                    "no known format describes a part of a conversation, so its prompt may not be as trained",
                );
            }
            for spelling in spellings {
                let stated = match detail.is_shareable() {
                    true => request.details.iter().find(|own| *own.secret.reveal() == spelling.text),
                    false => self.stated.get(&spelling.text).copied(),
                };
                let detail = stated.unwrap_or(detail);
                let Some(card) = card(&detail.id, &detail.kind, subject, spelling, Some(detail)) else {
                    warn(
                        &detail.id,
                        "it is in the corpus, but with no text before it and no name to ask with",
                    );
                    continue;
                };
                let position = self.add(card, request);
                person.cards.extend(listed.insert(position).then_some(position));
            }
        }
        // A name given in reply to a question with none of the requester's details may be a namesake's, so it needs a
        // review before it gets a card.
        let accepted = request.details.iter().find(|detail| detail.is_own_name());
        let mut names = self.name_cards(at, request, true, accepted);
        if accepted.is_some() {
            names.extend(self.name_cards(at, request, false, accepted));
        }
        for card in names {
            let position = self.add(card, request);
            person.cards.extend(listed.insert(position).then_some(position));
        }
        person.first = person.first.or(named.and_then(|tally| tally.first));
        let targets = self.targets.details[at].iter().chain(&self.targets.names[at]);
        person.places =
            targets.filter_map(|target| self.tallies.places.get(target)).flatten().copied().collect();
        person.places.sort();
        person.places.dedup();
        person
    }

    /// Adds the card unless its fact already has one, and returns the index of that fact's card.
    fn add(&mut self, mut card: Card, request: &Request) -> usize {
        card.request = request.recorded_id();
        let position = *self.positions.entry(card.fact()).or_insert(self.found.cards.len());
        self.found.cards.extend((position == self.found.cards.len()).then_some(card));
        position
    }

    /// A card for each spelling of the requester's name as an answer. See [`Tallies::answers`].
    fn name_cards(&self, at: usize, request: &Request, is_theirs: bool, stated: Option<&Card>) -> Vec<Card> {
        let tally = self.targets.names[at].and_then(|name| self.tallies.answers.get(&(name, is_theirs)));
        let id = stated.map_or(format!("{}-name", request.id), |stated| stated.id.clone());
        let name_card = |spelling: &Spelling| {
            let card = card(&id, "name", "", spelling, stated)?;
            Some(Card { subject: Some(card.secret.clone()), ..card })
        };
        tally.into_iter().flat_map(|tally| &tally.spellings).filter_map(name_card).collect()
    }

    fn propose(&mut self, requests: &[Request], subjects: &[String], settled: &Wanted) {
        let mut sharers = HashMap::<&String, HashSet<&str>>::new();
        for (&at, facts) in &self.tallies.beside {
            // Several requests can come from one person.
            let person = if subjects[at].is_empty() { &requests[at].id } else { &subjects[at] };
            for normal in facts.values.keys() {
                sharers.entry(normal).or_default().insert(person);
            }
        }
        let cut = self.tallies.beside.iter().filter(|(_, facts)| facts.is_cut);
        let cut: Vec<&str> = cut.map(|(&at, _)| requests[at].id.as_str()).collect();
        if !cut.is_empty() {
            self.progress.warn(&format!(
                "{}: the corpus says more of them than is proposed; search for fewer people at once to see \
                 more, or scrub with --drop-records",
                cut.join(", ")
            ));
        }
        let cards_of = |(&at, facts): (&usize, &Facts)| {
            let is_own = |(normal, tally): &(&String, &Tally)| {
                tally.varies || SHARED_KINDS.contains(&tally.kind) || sharers[normal].len() <= MAX_SHARERS
            };
            let mut own: Vec<&Tally> = facts.values.iter().filter(is_own).map(|(_, tally)| tally).collect();
            // What is likeliest to matter comes first: a reviewer may not read to the end of the notes.
            own.sort_by_key(|tally| (tally.kind == "note", tally.kind));
            let in_doubt = may_have_a_namesake(&requests[at], facts.is_tied, &own);
            let spellings = own.iter().flat_map(|tally| tally.spellings.iter().map(move |one| (tally, one)));
            let cards = spellings.filter_map(|(&&Tally { kind, is_beside_details, .. }, spelling)| {
                let card = card(&format!("{}-{kind}", requests[at].id), kind, &subjects[at], spelling, None)?;
                Some((card, in_doubt && !is_beside_details))
            });
            (at, in_doubt, cards.filter(|(card, _)| !settled.has_fact(card)).collect())
        };
        let mut each: Vec<(usize, bool, Vec<_>)> = self.tallies.beside.par_iter().map(cards_of).collect();
        for (at, in_doubt, cards) in &mut each {
            let names = self.name_cards(*at, &requests[*at], false, None).into_iter();
            cards.extend(
                names.filter(|card| !self.positions.contains_key(&card.fact())).map(|card| (card, *in_doubt)),
            );
        }
        let mut proposed = HashSet::new();
        for (at, _, cards) in each {
            self.found.people[at].proposed += cards.len();
            for (mut card, in_doubt) in cards.into_iter().filter(|(card, _)| proposed.insert(card.fact())) {
                card.request = requests[at].recorded_id();
                self.found.proposed.push(card);
                self.found.in_doubt.push(in_doubt);
            }
        }
    }
}

/// Whether a record that has only the requester's name may be someone else's: no record ties that name to their details,
/// or one has the name with a detail that differs from theirs.
fn may_have_a_namesake(request: &Request, is_tied: bool, found: &[&Tally]) -> bool {
    let differs = |kind: &&str| {
        let found = || found.iter().filter(|tally| tally.kind == *kind);
        let given = request.details.iter().filter(|detail| detail.kind == *kind).count();
        found().any(|tally| !tally.is_beside_details) && given + found().count() > 1
    };
    !is_tied || TELLING_KINDS.iter().any(differs)
}

/// Whether a name is written out as a question would have it: not in escapes, as an initial or as a user name.
fn is_plain_name(name: &str) -> bool {
    let is_unspaced = !name.contains(words::joins);
    let first = name.split([' ', '.', ',']).next().unwrap_or_default();
    name.chars().all(|c| {
        words::joins(c) && !c.is_numeric() || c.is_alphabetic() || c.is_whitespace() || ",.'’-".contains(c)
    }) && (is_unspaced
        || (name.contains(char::is_whitespace) && first.chars().count() > 1 && !name.ends_with('.')))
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
            contexts = crate::card::contexts::merged(stated.context_texts(), &contexts);
        }
    }
    contexts.into_iter().take(MAX_CONTEXTS).fold(card, |card, context| card.context(context)).build().ok()
}
