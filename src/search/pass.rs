//! One reading of the corpus.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use sha2::{Digest, Sha256};

use super::context::Mention;
use super::tally::{Sightings, Tally};
use super::values;
use super::wanted::{Hit, Wanted};
use crate::card::MAX_CARDS;
use crate::corpus::{Corpus, Document};
use crate::{Error, Progress, Result};

/// How far from a requester's data another value counts as beside it.
const BESIDE_BYTES: usize = 300;
/// The most values that are proposed for one requester.
pub(super) const MAX_BESIDE: usize = 20;

/// Which of the values that belong to no requester to collect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Others {
    None,
    /// This many, drawn from the whole corpus, and the same ones each time.
    Sample(usize),
    All,
}

pub(super) struct Pass<'a> {
    pub wanted: &'a Wanted,
    pub contexts: usize,
    /// The first request that asks for each target, when the values beside requesters' data are collected.
    pub owners: &'a [usize],
    pub others: Others,
    /// Targets that share a document with any of these are noted.
    pub avoid: Option<&'a Wanted>,
}

/// A value's normal form after its hash, so that the lowest ones are a fair sample.
pub(super) type Drawn = ([u8; 8], String);

pub(super) fn hash(text: &str) -> [u8; 8] {
    Sha256::digest(text).as_chunks().0[0]
}

#[derive(Default)]
pub(super) struct Tallies {
    pub documents: u64,
    pub targets: HashMap<usize, Tally>,
    /// By request, then by normal form.
    pub beside: BTreeMap<usize, BTreeMap<String, Tally>>,
    /// The requests with more than [`MAX_BESIDE`] values beside them.
    pub crowded: HashSet<usize>,
    /// By kind.
    pub others: BTreeMap<&'static str, BTreeMap<Drawn, Tally>>,
    pub avoided: HashSet<usize>,
    /// Values that were ever in a document with a requester's data, and so may be theirs.
    pub tainted: HashSet<[u8; 8]>,
}

#[derive(Default)]
struct Part {
    targets: InOrder<usize>,
    beside: InOrder<(usize, String)>,
    others: InOrder<Drawn>,
    tainted: Vec<[u8; 8]>,
    avoided: Vec<usize>,
}

/// Each key's kind and sightings, with its position by first mention.
type InOrder<K> = HashMap<K, (usize, &'static str, Sightings)>;

fn entry<'a, K: Eq + Hash>(map: &'a mut InOrder<K>, key: K, kind: &'static str) -> &'a mut Sightings {
    let position = map.len();
    &mut map.entry(key).or_insert_with(|| (position, kind, Sightings::default())).2
}

impl<'a> Pass<'a> {
    /// One that only looks for what is wanted.
    pub fn new(wanted: &'a Wanted, contexts: usize) -> Self {
        Self { wanted, contexts, owners: &[], others: Others::None, avoid: None }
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
        let hits = self.wanted.find(document.text);
        let mut ends = HashMap::new();
        for Hit { range, target } in &hits {
            let mention =
                Mention { document, range: range.clone(), previous: ends.insert(target, range.end) };
            entry(&mut part.targets, *target, "").note(&mention, known.targets.get(target), self.contexts);
        }
        if !hits.is_empty() && self.avoid.is_some_and(|avoid| !avoid.find(document.text).is_empty()) {
            part.avoided.extend(hits.iter().map(|hit| hit.target));
        }
        if self.others == Others::None && (hits.is_empty() || self.owners.is_empty()) {
            return;
        }
        let mut ends = HashMap::new();
        for value in values::find(document.text) {
            let normal = value.normal(document.text);
            let previous = ends.insert(normal.clone(), value.range.end);
            let mention = Mention { document, range: value.range.clone(), previous };
            let hash = hash(&normal);
            if hits.is_empty() {
                let drawn = (hash, normal);
                let sample = known.others.get(value.kind);
                let full = |sample: &&BTreeMap<_, _>| matches!(self.others, Others::Sample(size) if sample.len() >= size);
                if sample
                    .filter(full)
                    .and_then(BTreeMap::last_key_value)
                    .is_none_or(|(last, _)| drawn <= *last)
                {
                    let tally = sample.and_then(|sample| sample.get(&drawn));
                    entry(&mut part.others, drawn, value.kind).note(&mention, tally, self.contexts);
                }
                continue;
            }
            part.tainted.extend((self.others != Others::None).then_some(hash));
            let next = hits.partition_point(|hit| hit.range.start < value.range.end);
            let gap = |hit: &Hit| {
                hit.range.start.saturating_sub(value.range.end)
                    + value.range.start.saturating_sub(hit.range.end)
            };
            let nearest = hits[next.saturating_sub(1)..].iter().take(2).min_by_key(|hit| gap(hit));
            let nearest = nearest.filter(|hit| (1..=BESIDE_BYTES).contains(&gap(hit)));
            if let Some(&owner) = nearest.and_then(|hit| self.owners.get(hit.target)) {
                let tally = known.beside.get(&owner).and_then(|values| values.get(&normal));
                entry(&mut part.beside, (owner, normal), value.kind).note(&mention, tally, self.contexts);
            }
        }
    }

    fn merge(&self, known: &mut Tallies, part: Part) -> Result<()> {
        let add = |tally: &mut Tally, (_, kind, sightings)| {
            tally.kind = kind;
            tally.add(sightings, self.contexts);
        };
        for (target, seen) in part.targets {
            add(known.targets.entry(target).or_default(), seen);
        }
        let mut beside = Vec::from_iter(part.beside);
        beside.sort_by_key(|(_, (position, ..))| *position);
        for ((owner, normal), seen) in beside {
            let values = known.beside.entry(owner).or_default();
            if values.len() < MAX_BESIDE || values.contains_key(&normal) {
                add(values.entry(normal).or_default(), seen);
            } else {
                known.crowded.insert(owner);
            }
        }
        known.tainted.extend(part.tainted);
        known.avoided.extend(part.avoided);
        for (drawn, seen) in part.others {
            let sample = known.others.entry(seen.1).or_default();
            add(sample.entry(drawn).or_default(), seen);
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
