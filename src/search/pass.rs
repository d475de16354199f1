//! One reading of the corpus.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use sha2::{Digest, Sha256};

use super::tally::{Mention, Sightings, Tally};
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
    /// The first request that asks for each target.
    pub owners: &'a [usize],
    pub contexts: usize,
    /// Whether to collect the values beside requesters' data.
    pub beside: bool,
    pub others: Others,
}

/// A value's normal form after its hash, so that the lowest ones are a fair sample.
type Drawn = ([u8; 8], String);

#[derive(Default)]
pub(super) struct Tallies {
    pub documents: u64,
    pub targets: HashMap<usize, Tally>,
    /// By request, then by normal form.
    pub beside: BTreeMap<usize, BTreeMap<String, Tally>>,
    /// The requests with more than [`MAX_BESIDE`] values beside them.
    pub crowded: HashSet<usize>,
    pub others: BTreeMap<Drawn, Tally>,
    /// Values that were ever in a document with a requester's data, and so may be theirs.
    pub tainted: HashSet<[u8; 8]>,
}

#[derive(Default)]
struct Part {
    targets: InOrder<usize>,
    beside: InOrder<(usize, String)>,
    others: InOrder<Drawn>,
    tainted: Vec<[u8; 8]>,
}

/// Each key's kind and sightings, with its position by first mention.
type InOrder<K> = HashMap<K, (usize, &'static str, Sightings)>;

fn entry<'a, K: Eq + Hash>(map: &'a mut InOrder<K>, key: K, kind: &'static str) -> &'a mut Sightings {
    let position = map.len();
    &mut map.entry(key).or_insert_with(|| (position, kind, Sightings::default())).2
}

impl Pass<'_> {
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
        let collects = if hits.is_empty() { self.others != Others::None } else { self.beside };
        if !collects {
            return;
        }
        let mut ends = HashMap::new();
        for value in values::find(document.text) {
            let normal = value.normal(document.text);
            let previous = ends.insert(normal.clone(), value.range.end);
            let mention = Mention { document, range: value.range.clone(), previous };
            let hash = Sha256::digest(&normal).as_chunks().0[0];
            if hits.is_empty() {
                let drawn = (hash, normal);
                let full = matches!(self.others, Others::Sample(size) if known.others.len() >= size);
                if !full || known.others.last_key_value().is_some_and(|(last, _)| drawn <= *last) {
                    let tally = known.others.get(&drawn);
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
            if let Some(hit) = nearest.filter(|hit| (1..=BESIDE_BYTES).contains(&gap(hit))) {
                let owner = self.owners[hit.target];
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
        for (drawn, seen) in part.others {
            add(known.others.entry(drawn).or_default(), seen);
            if matches!(self.others, Others::Sample(size) if known.others.len() > size) {
                known.others.pop_last();
            }
        }
        if self.others == Others::All && known.others.len() > MAX_CARDS {
            return Err(Error::input(format!("the corpus holds more than {MAX_CARDS} personal values"))
                .hint("take some of them with --sample 1000, or name a sheet of the people to look for"));
        }
        Ok(())
    }
}
