//! What is known of one value: its spellings, what precedes them, and whose it seems to be.

use std::collections::HashMap;

use super::context::{Context, Mention};
use super::names::Reason;
use crate::card::words::squeezed;
use crate::corpus::Place;

/// How many sightings of a spelling compete to be its contexts, for each that is kept.
const CANDIDATES: usize = 4;
pub(super) const MAX_SPELLINGS: usize = 16;

#[derive(Default)]
pub(super) struct Tally {
    pub kind: &'static str,
    pub mentions: u64,
    pub first: Option<Place>,
    pub spellings: Vec<Spelling>,
    /// It has more than [`MAX_SPELLINGS`].
    pub overflowed: bool,
    /// See [`Value::varies`](super::values::Value::varies).
    pub varies: bool,
    /// It was seen in a record with one of the requester's own details, and not only with their name.
    pub is_beside_details: bool,
    votes: Vec<(String, Reason)>,
}

pub(super) struct Spelling {
    pub text: String,
    pub mentions: u64,
    /// The best first.
    pub contexts: Vec<Context>,
}

/// The mentions of one value in a run of documents, with the contexts of the first few.
#[derive(Default)]
pub(super) struct Sightings(Vec<Sighting>);

struct Sighting {
    spelling: String,
    place: Place,
    /// How many mentions it stands for.
    count: u64,
    context: Option<Context>,
}

impl Sightings {
    /// Records a mention. `known` is the value's tally so far, and `contexts` how many to keep for each spelling.
    pub fn note(&mut self, mention: &Mention, known: Option<&Tally>, contexts: usize) {
        let spelling = &*mention.document.spelling(&mention.range);
        let tallied = known.and_then(|tally| tally.spellings.iter().find(|known| known.text == spelling));
        let here = self.0.iter().filter(|sighting| sighting.spelling == spelling).count();
        let wanted =
            tallied.map_or(0, |known| known.mentions) + (here as u64) < (CANDIDATES * contexts) as u64;
        let full = self.0.len() > (MAX_SPELLINGS + 1) * CANDIDATES * contexts;
        match self.0.iter_mut().rfind(|sighting| sighting.spelling == spelling || full) {
            Some(last) if !wanted || full => last.count += 1,
            _ => self.0.push(Sighting {
                spelling: spelling.to_owned(),
                place: mention.document.place,
                count: 1,
                context: wanted.then(|| Context::of(mention)),
            }),
        }
    }
}

impl Tally {
    pub fn of_kind(kind: &'static str) -> Self {
        Self { kind, ..Self::default() }
    }

    /// Takes in later sightings. The result does not depend on how they were grouped.
    pub fn add(&mut self, sightings: Sightings, contexts: usize) {
        for Sighting { spelling, place, count, context } in sightings.0 {
            self.mentions += count;
            self.first.get_or_insert(place);
            let at = self
                .spellings
                .iter()
                .position(|known| known.text == spelling)
                .unwrap_or(self.spellings.len());
            if at == MAX_SPELLINGS {
                self.overflowed = true;
                continue;
            }
            if at == self.spellings.len() {
                self.spellings.push(Spelling { text: spelling, mentions: 0, contexts: Vec::new() });
            }
            let spelling = &mut self.spellings[at];
            if let Some(mut context) = context.filter(|_| spelling.mentions < (CANDIDATES * contexts) as u64)
            {
                self.votes.extend(context.owner.take());
                spelling.offer(context, contexts);
            }
            spelling.mentions += count;
        }
    }
}

impl Spelling {
    fn offer(&mut self, context: Context, limit: usize) {
        if context.texts.is_empty() || self.contexts.iter().any(|known| known.texts == context.texts) {
            return;
        }
        let at = self.contexts.partition_point(|other| other.merits >= context.merits);
        self.contexts.insert(at, context);
        if self.contexts.len() > limit {
            // Prefer to drop a context that has the same ending as a better one.
            let repeats =
                |&at: &usize| self.contexts[..at].iter().any(|c| c.ending == self.contexts[at].ending);
            let spare = (0..=limit).rev().find(repeats).filter(|_| self.contexts[limit].merits[0]);
            self.contexts.remove(spare.unwrap_or(limit));
        }
    }
}

/// The name that has most of the votes in these tallies, with the best reason for it.
pub(super) fn elect<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Option<(&'a str, Reason)> {
    let votes: Vec<_> = tallies.into_iter().flat_map(|tally| &tally.votes).collect();
    let strongest = votes.iter().map(|(_, reason)| *reason).max()?;
    let votes = votes.into_iter().filter(|(_, reason)| *reason == strongest);
    let votes: Vec<(String, &str)> = votes.map(|(name, _)| (squeezed(name), name.as_str())).collect();
    let mut shares = HashMap::<&String, usize>::new();
    votes.iter().for_each(|(key, _)| *shares.entry(key).or_default() += 1);
    votes.iter().find(|(key, _)| 2 * shares[key] > votes.len()).map(|&(_, name)| (name, strongest))
}
