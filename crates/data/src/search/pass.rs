//! One reading of the corpus.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ldede_core::{Error, Progress, Result};
use sha2::{Digest, Sha256};

use super::context::Mention;
use super::facts::{self, Anchor, Siblings};
use super::tally::{Sightings, Tally};
use super::values::{self, STATEMENTS, Value};
use super::view::View;
use super::wanted::{Hit, Wanted};
use crate::card::MAX_CARDS;
use crate::corpus::{Corpus, Document, Place, Speaker};

/// How much text is parsed for the contexts of one record's facts.
const CONTEXT_WORK_BYTES: usize = 16 << 20;

/// Which of the values that belong to no requester to collect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Others {
    None,
    /// This many of each kind, drawn from the whole corpus, and the same ones each time.
    Sample(usize),
    All,
}

/// How much is proposed for one requester.
#[derive(Clone, Copy, Default)]
pub(super) struct Quota {
    /// The most statements, and the most other values.
    pub facts: usize,
    /// The most documents that are read for more than email addresses, phone numbers, card numbers and IBANs.
    pub documents: usize,
}

impl Quota {
    /// Each requester's share, which bounds the memory and the time that all of them take.
    pub fn among(requesters: usize) -> Self {
        let facts = (20_000 / requesters.max(1)).clamp(20, 1_000);
        Self { facts, documents: 5 * facts }
    }
}

pub(super) struct Pass<'a> {
    pub wanted: &'a Wanted,
    pub contexts: usize,
    /// The first request that asks for each target, when facts about the requesters are collected.
    pub owners: &'a [usize],
    pub quota: Quota,
    pub others: Others,
    /// Whether to fill [`Tallies::places`].
    pub places: bool,
    /// Targets that share a document with any of these are noted.
    pub avoid: Option<&'a Wanted>,
    /// Sample sentences of the corpus, to tell a statement's values from its fixed wording.
    pub siblings: Option<&'a Siblings>,
}

/// A value's hash and normal form. The hash sorts first, so the lowest keys are a uniform sample.
pub(super) type Drawn = ([u8; 8], String);

pub(super) fn hash(text: &str) -> [u8; 8] {
    Sha256::digest(text).as_chunks().0[0]
}

#[derive(Default)]
pub(super) struct Tallies {
    pub documents: u64,
    pub targets: HashMap<usize, Tally>,
    /// Replies that are the first in their conversation to give a name. Keyed by the name's target, and by whether one
    /// of that person's own details came earlier.
    pub answers: HashMap<(usize, bool), Tally>,
    /// The documents that mention each target.
    pub places: HashMap<usize, Vec<Place>>,
    /// The facts found near each requester, by request index.
    pub beside: BTreeMap<usize, Facts>,
    /// The values of people who are not requesters, by kind.
    pub others: BTreeMap<&'static str, BTreeMap<Drawn, Tally>>,
    pub avoided: HashSet<usize>,
    /// Values that were ever in a document with a requester's data, and so may be theirs.
    pub tainted: HashSet<[u8; 8]>,
}

/// Values that may belong to one requester.
#[derive(Default)]
pub(super) struct Facts {
    /// By normal form.
    pub values: BTreeMap<String, Tally>,
    /// There was more than the quota.
    pub is_cut: bool,
    /// Some record has both their name and one of their details.
    pub is_tied: bool,
    /// How many documents mention them.
    documents: usize,
    /// How many of the values are not statements, and how many are.
    counts: [usize; 2],
}

/// What one document has of one requester.
#[derive(Default)]
struct Beside {
    has_name: bool,
    has_detail: bool,
    found: Vec<(Value, Sightings)>,
}

#[derive(Default)]
pub struct Part {
    targets: HashMap<usize, Sightings>,
    answers: HashMap<(usize, bool), Sightings>,
    places: Vec<(usize, Place)>,
    /// For each document and each requester that it mentions, by request index.
    beside: Vec<(usize, Beside)>,
    others: HashMap<(&'static str, Drawn), Sightings>,
    tainted: Vec<[u8; 8]>,
    avoided: Vec<usize>,
}

impl<'a> Pass<'a> {
    /// A pass that only tallies the `wanted` targets.
    pub fn new(wanted: &'a Wanted, contexts: usize) -> Self {
        Self {
            wanted,
            contexts,
            owners: &[],
            quota: Quota::default(),
            others: Others::None,
            places: false,
            avoid: None,
            siblings: None,
        }
    }

    pub fn run(&self, stage: &str, corpus: &Corpus, progress: &dyn Progress) -> Result<Tallies> {
        let mut tallies = Tallies::default();
        tallies.documents = corpus.fold(
            stage,
            progress,
            &mut tallies,
            |known, part, document| self.visit(known, part, document),
            |known, part| self.merge(known, part),
        )?;
        Ok(tallies)
    }

    fn visit(&self, known: &Tallies, part: &mut Part, document: &Document) {
        let text = document.unlabelled();
        let view = View::of(&text);
        let hits = self.wanted.owned(document, self.wanted.find_in_view(&text, &view));
        let mut ends = HashMap::new();
        for Hit { range, target } in &hits {
            let previous = ends.insert(target, range.end);
            part.places.extend((previous.is_none() && self.places).then_some((*target, document.place)));
            let mention = Mention { document, range: range.clone(), previous };
            part.targets.entry(*target).or_default().note(&mention, known.targets.get(target), self.contexts);
            let is_reply = facts::speaker(document, range.start) == Speaker::Assistant;
            if is_reply && previous.is_none() && self.wanted.kind(*target) == "name" {
                let is_theirs = |hit: &Hit| {
                    self.wanted.identifies(hit.target)
                        && self.owners.get(hit.target) == self.owners.get(*target)
                };
                let key =
                    (*target, hits.iter().take_while(|hit| hit.range.start < range.start).any(is_theirs));
                part.answers.entry(key).or_default().note(&mention, known.answers.get(&key), self.contexts);
            }
        }
        if !hits.is_empty() && self.avoid.is_some_and(|avoid| !avoid.find_in(document).is_empty()) {
            part.avoided.extend(hits.iter().map(|hit| hit.target));
        }
        if self.others != Others::None {
            let labelled = (*text != *document.text).then(|| View::of(document.text));
            let values = values::find(document.text, labelled.as_ref().unwrap_or(&view));
            if hits.is_empty() {
                self.draw(known, part, document, values);
            } else {
                part.tainted.extend(values.iter().map(|value| hash(&value.normal)));
            }
        }
        if !hits.is_empty() && !self.owners.is_empty() {
            self.read_facts(known, part, document, &hits);
        }
    }

    fn draw(&self, known: &Tallies, part: &mut Part, document: &Document, values: Vec<Value>) {
        let mut ends = HashMap::new();
        for Value { range, kind, normal, .. } in values {
            let drawn = (hash(&normal), normal);
            let sample = known.others.get(kind);
            let is_full = |sample: &&BTreeMap<_, _>| matches!(self.others, Others::Sample(size) if sample.len() >= size);
            if sample
                .filter(is_full)
                .and_then(BTreeMap::last_key_value)
                .is_none_or(|(last, _)| drawn <= *last)
            {
                let mention = Mention { document, previous: ends.insert(drawn.0, range.end), range };
                let tally = sample.and_then(|sample| sample.get(&drawn));
                part.others.entry((kind, drawn)).or_default().note(&mention, tally, self.contexts);
            }
        }
    }

    fn read_facts(&self, known: &Tallies, part: &mut Part, document: &Document, hits: &[Hit]) {
        let anchors = hits.iter().filter(|hit| self.wanted.identifies(hit.target)).map(|hit| Anchor {
            range: hit.range.clone(),
            owner: self.owners.get(hit.target).copied(),
            is_name: self.wanted.kind(hit.target) == "name",
        });
        let anchors: Vec<Anchor> = anchors.collect();
        let owners: BTreeSet<usize> = anchors.iter().filter_map(|anchor| anchor.owner).collect();
        let mut by_owner = BTreeMap::<usize, Beside>::new();
        for (owner, is_name) in anchors.iter().filter_map(|anchor| Some((anchor.owner?, anchor.is_name))) {
            let beside = by_owner.entry(owner).or_default();
            *(if is_name { &mut beside.has_name } else { &mut beside.has_detail }) = true;
        }
        let has_room =
            |owner| known.beside.get(owner).is_none_or(|facts| facts.documents < self.quota.documents);
        let facts = if owners.is_empty() {
            Vec::new()
        } else {
            facts::read(document, &anchors, hits, self.siblings, owners.iter().any(has_room))
        };
        let mut ends = HashMap::new();
        // Taking a context parses the record again, so only the first facts of a very long one get any.
        let affordable = CONTEXT_WORK_BYTES / document.reach.len().max(1);
        for (position, (owner, value)) in facts.into_iter().enumerate() {
            let theirs = known.beside.get(&owner);
            let tally = theirs.and_then(|facts| facts.values.get(&value.normal));
            let previous = ends.insert(value.normal.clone(), value.range.end);
            let found = &mut by_owner.entry(owner).or_default().found;
            // A new value that is sure to exceed the quota needs no context.
            let is_over = theirs.is_some_and(|facts| facts.counts[class(&value)] >= self.quota.facts)
                || found.len() > 4 * self.quota.facts;
            let contexts =
                if (tally.is_none() && is_over) || position > affordable { 0 } else { self.contexts };
            let mut sightings = Sightings::default();
            sightings.note(&Mention { document, range: value.range.clone(), previous }, tally, contexts);
            found.push((value, sightings));
        }
        part.beside.extend(by_owner);
    }

    fn merge(&self, known: &mut Tallies, part: Part) -> Result<()> {
        for (target, sightings) in part.targets {
            known.targets.entry(target).or_default().add(sightings, self.contexts);
        }
        for (key, sightings) in part.answers {
            known.answers.entry(key).or_default().add(sightings, self.contexts);
        }
        for (target, place) in part.places {
            known.places.entry(target).or_default().push(place);
        }
        for (owner, Beside { has_name, has_detail, found }) in part.beside {
            let facts = known.beside.entry(owner).or_default();
            facts.documents += 1;
            facts.is_tied |= has_name && has_detail;
            let is_thorough = facts.documents <= self.quota.documents;
            facts.is_cut |= !is_thorough;
            for (value, sightings) in
                found.into_iter().filter(|(value, _)| is_thorough || values::KINDS.contains(&value.kind))
            {
                let count = &mut facts.counts[class(&value)];
                let is_new = !facts.values.contains_key(&value.normal);
                if is_new && *count >= self.quota.facts {
                    facts.is_cut = true;
                    continue;
                }
                *count += usize::from(is_new);
                let tally = facts.values.entry(value.normal).or_insert_with(|| Tally::of_kind(value.kind));
                // If any one sentence shows the value to be health data, that kind applies to all its mentions.
                tally.kind =
                    if tally.kind == "note" && value.kind == "health" { value.kind } else { tally.kind };
                tally.varies |= value.varies;
                tally.is_beside_details |= has_detail;
                tally.add(sightings, self.contexts);
            }
        }
        known.tainted.extend(part.tainted);
        known.avoided.extend(part.avoided);
        for ((kind, drawn), sightings) in part.others {
            let sample = known.others.entry(kind).or_default();
            sample.entry(drawn).or_default().add(sightings, self.contexts);
            if matches!(self.others, Others::Sample(size) if sample.len() > size) {
                sample.pop_last();
            }
        }
        if self.others == Others::All && known.others.values().map(BTreeMap::len).sum::<usize>() > MAX_CARDS {
            return Err(Error::input(format!("the corpus holds more than {MAX_CARDS} personal values"))
                .hint("take some of them with --sample 1000, or name a sheet of the people to look for"));
        }
        Ok(())
    }
}

/// Its index in [`Facts::counts`].
fn class(value: &Value) -> usize {
    usize::from(STATEMENTS.contains(&value.kind))
}
