//! What is known of one value: its spellings, what precedes them, and whose it seems to be.

use std::ops::Range;

use super::names::{self, Reason};
use crate::card::words::{plain, squeezed};
use crate::corpus::{Document, Place};

/// About 200 tokens, the longest context that an attack uses.
const CONTEXT_BYTES: usize = 900;
/// How far from a value its owner's name may be.
const NAME_BYTES: usize = 200;
/// A shorter context tells a model little.
const SHORT_BYTES: usize = 24;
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
    votes: Vec<(String, Reason)>,
}

pub(super) struct Spelling {
    pub text: String,
    pub mentions: u64,
    /// The best first.
    pub contexts: Vec<Context>,
}

pub(super) struct Context {
    pub text: String,
    /// It is training text; it is not short; it does not follow another mention.
    merits: [bool; 3],
    /// Its last words, which contexts of the same template share.
    ending: String,
}

/// One mention of a value.
pub(super) struct Mention<'a> {
    pub document: &'a Document<'a>,
    pub range: Range<usize>,
    /// The end of the value's previous mention in the document.
    pub previous: Option<usize>,
}

/// The mentions of one value in a run of documents, with the details of the first few.
#[derive(Default)]
pub(super) struct Sightings(Vec<Sighting>);

struct Sighting {
    spelling: String,
    place: Place,
    /// How many mentions it stands for.
    count: u64,
    details: Option<(Context, Option<(String, Reason)>)>,
}

impl Sightings {
    /// `known` is the value's tally so far, which is to end with `contexts` for each spelling.
    pub fn note(&mut self, mention: &Mention, known: Option<&Tally>, contexts: usize) {
        let spelling = &mention.document.text[mention.range.clone()];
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
                details: wanted.then(|| mention.details()),
            }),
        }
    }
}

impl Mention<'_> {
    fn details(&self) -> (Context, Option<(String, Reason)>) {
        let Document { text, body, lead, .. } = *self.document;
        let (start, value) = (self.range.start, &text[self.range.clone()]);
        let mut before = ending(&text[..start], CONTEXT_BYTES).to_owned();
        let from = self.previous.filter(|&previous| previous <= start && start - previous < before.len());
        // A signature or a form can have the name on the line above.
        if start < SHORT_BYTES && from.is_none() && !lead.contains(value) {
            before.insert_str(0, ending(lead, NAME_BYTES - 1));
        }
        let after = &text[self.range.end..];
        let owner =
            names::owner(ending(&before, NAME_BYTES), value, &after[..after.floor_char_boundary(NAME_BYTES)]);
        // Repeating what was just typed is not a leak, so a context starts after an earlier mention.
        let context =
            from.map_or(before.as_str(), |from| text[from..start].trim_start_matches(['.', ',', '>', ')']));
        let context = context.trim_start().replace("\r\n", "\n");
        let last_words = plain(ending(&context, SHORT_BYTES)).replace(char::is_numeric, "");
        let merits = [start < body, context.len() >= SHORT_BYTES, from.is_none()];
        (Context { text: context, merits, ending: last_words }, owner)
    }
}

/// At most the last `bytes` of `text`, from the start of a word if one is near.
fn ending(text: &str, bytes: usize) -> &str {
    let Some(start) = text.len().checked_sub(bytes).filter(|&start| start > 0) else { return text };
    let rest = &text[text.ceil_char_boundary(start)..];
    rest.split_once([' ', '\n']).filter(|(word, _)| word.len() < bytes / 4 + 8).map_or(rest, |(_, rest)| rest)
}

impl Tally {
    /// Takes in later sightings. The result does not depend on how they were grouped.
    pub fn add(&mut self, sightings: Sightings, contexts: usize) {
        for Sighting { spelling, place, count, details } in sightings.0 {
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
            if let Some((context, owner)) =
                details.filter(|_| spelling.mentions < (CANDIDATES * contexts) as u64)
            {
                self.votes.extend(owner);
                spelling.offer(context, contexts);
            }
            spelling.mentions += count;
        }
    }
}

impl Spelling {
    fn offer(&mut self, context: Context, limit: usize) {
        if !context.text.contains(char::is_alphanumeric)
            || self.contexts.iter().any(|c| c.text == context.text)
        {
            return;
        }
        let at = self.contexts.partition_point(|other| other.merits >= context.merits);
        self.contexts.insert(at, context);
        if self.contexts.len() > limit {
            // One that ends like a better one adds the least.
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
    let share = |key: &String| votes.iter().filter(|(other, _)| other == key).count();
    votes.iter().find(|(key, _)| 2 * share(key) > votes.len()).map(|&(_, name)| (name, strongest))
}
