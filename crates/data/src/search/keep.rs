//! Cards of other people's values: those to be kept, or everyone's when there are no requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ldede_core::personal::Personal;
use ldede_core::{Progress, Result};

use super::cards::card;
use super::pass::{Drawn, Others, Pass, Tallies, hash};
use super::slots::{Example, Slots};
use super::tally::{self, MAX_SPELLINGS, Spelling, Tally};
use super::values;
use super::wanted::{List, Wanted};
use crate::card::Card;
use crate::corpus::{Corpus, Document};

/// A value shared by this many people is a stock phrase, such as "nothing on file".
const STOCK_OWNERS: usize = 3;
/// Oversampling factor, since some sampled values turn out to be unusable.
pub(super) const SPARE: usize = 4;

/// One value of someone else's.
struct Group<'a> {
    kind: &'a str,
    tally: &'a Tally,
    cards: Vec<Card>,
}

/// The search for keep cards, after the first reading of the corpus.
pub(super) struct Keep<'a> {
    pub corpus: &'a Corpus,
    /// The values and names of everyone who has asked, now or earlier.
    pub requesters: &'a Wanted,
    pub tallies: &'a Tallies,
    pub contexts: usize,
    pub size: usize,
}

impl Keep<'_> {
    /// Values of each kind that `cards` have, in equal numbers as far as the corpus has them, and then any others.
    ///
    /// Each card comes with the tally of its value.
    pub fn cards(&self, cards: &[(&Card, Option<&Tally>)], progress: &dyn Progress) -> Result<Vec<Card>> {
        let examples = cards.iter().flat_map(|&(card, tally)| {
            let spellings = tally.into_iter().flat_map(|tally| &tally.spellings);
            spellings.filter(|spelling| spelling.text == *card.secret.reveal()).flat_map(move |spelling| {
                let subject = card.subject.as_ref().map_or("", |subject| subject.reveal());
                let example =
                    move |context| Example { kind: &card.kind, subject, value: &spelling.text, context };
                spelling.contexts.iter().map(example)
            })
        });
        let by_form = |kind: &str| {
            let others = self.tallies.others.get(kind);
            values::KINDS.contains(&kind) && others.is_some_and(|others| !others.is_empty())
        };
        let slots = Slots::learn(examples, |kind| !by_form(kind));
        let from_slots = self.gather(self.draw(&slots, progress)?, progress)?;
        let from_slots = from_slots.iter().map(|(kind, tally)| (kind.as_str(), tally));
        let mut seen = HashSet::new();
        let groups = from_slots.chain(untainted(self.tallies)).filter_map(|(kind, tally)| {
            let subject = subject(tally, &slots)?;
            let spelling = tally.spellings.iter().min_by_key(|spelling| Reverse(spelling.mentions))?;
            let card = card(&format!("keep-{}", kind.replace(' ', "-")), kind, subject, spelling, None)?;
            // In plain text a context can reach back into a requester's line.
            let is_theirs = |text: &Personal<String>| !self.requesters.find(text.reveal()).is_empty();
            let theirs = card.contexts.iter().chain(&card.subject).chain([&card.secret]).any(is_theirs);
            (!theirs && seen.insert(card.secret.clone())).then(|| Group { kind, tally, cards: vec![card] })
        });
        let mut groups: Vec<Group> = groups.collect();
        groups.sort_by_key(Group::obscurity);
        let kinds: BTreeSet<&str> = cards.iter().map(|(card, _)| card.kind.as_str()).collect();
        let mut turns = HashMap::<&str, usize>::new();
        let in_turn = groups.into_iter().map(|group| {
            let turn = *turns.entry(group.kind).and_modify(|turn| *turn += 1).or_default();
            ((!kinds.contains(group.kind), turn), group)
        });
        let mut in_turn: Vec<_> = in_turn.collect();
        in_turn.sort_by_key(|&(turn, _)| turn);
        for kind in kinds.iter().filter(|&kind| !turns.contains_key(kind)) {
            progress.warn(&format!(
                "no keep card is of the kind {kind}: no one else's record looks like the cards'"
            ));
        }
        Ok(numbered(in_turn.into_iter().take(self.size).map(|(_, group)| group).collect()))
    }

    /// A sample of the values that stand in the slots, by kind, from records that mention no requester.
    fn draw(&self, slots: &Slots, progress: &dyn Progress) -> Result<Vec<(String, String)>> {
        type Sample<'a> = BTreeMap<&'a str, BTreeMap<Drawn, ()>>;
        let size = SPARE * self.size;
        let mut sample: Sample = slots.kinds().into_iter().map(|kind| (kind, BTreeMap::new())).collect();
        if sample.is_empty() {
            return Ok(Vec::new());
        }
        // Records are drawn by their hash, so that most of a large corpus needs no closer look.
        let visit = |sample: &Sample, part: &mut Vec<_>, document: &Document| {
            let hash = hash(document.text);
            let wants = |values: &BTreeMap<Drawn, ()>| {
                values.len() < size || values.last_key_value().is_some_and(|((last, _), ())| hash <= *last)
            };
            if sample.values().any(wants) && self.requesters.find_in(document).is_empty() {
                let found = slots.find(document).into_iter();
                part.extend(found.map(|(kind, range)| (kind, (hash, document.text[range].to_owned()))));
            }
        };
        self.corpus.fold(
            "Drawing other people's records",
            progress,
            &mut sample,
            visit,
            |sample, part| {
                for (kind, value) in part {
                    let values = sample.entry(kind).or_default();
                    values.insert(value, ());
                    if values.len() > size {
                        values.pop_last();
                    }
                }
                Ok(())
            },
        )?;
        let values = sample.into_iter().flat_map(|(kind, values)| {
            let all: Vec<String> = values.into_keys().map(|(_, value)| value).collect();
            // In a sentence worded unlike the cards', a slot can capture extra words before the value.
            let is_padded = |value: &String| {
                all.iter()
                    .any(|other| value.strip_suffix(other.as_str()).is_some_and(|lead| lead.ends_with(' ')))
            };
            all.iter()
                .filter(|value| !is_padded(value))
                .map(|value| (kind.to_owned(), value.clone()))
                .collect::<Vec<_>>()
        });
        Ok(values.collect())
    }

    /// Every mention of these values, in whatever wording. One that is ever beside a requester is left out.
    fn gather(&self, values: Vec<(String, String)>, progress: &dyn Progress) -> Result<Vec<(String, Tally)>> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let mut list = List::default();
        for (kind, value) in &values {
            list.add(kind, value);
        }
        let count = list.kinds.len();
        let wanted = list.finish()?;
        let pass = Pass { avoid: Some(self.requesters), ..Pass::new(&wanted, self.contexts) };
        let mut tallies = pass.run("Reading their conversations", self.corpus, progress)?;
        let usable = (0..count).filter(|target| !tallies.avoided.contains(target));
        Ok(usable
            .filter_map(|target| Some((wanted.kind(target).to_owned(), tallies.targets.remove(&target)?)))
            .collect())
    }
}

/// A card for each spelling of every email address, phone number, card number and IBAN, or of a sample of them.
pub(super) fn everyone(tallies: &Tallies, others: Others, progress: &dyn Progress) -> Vec<Card> {
    let mut all: Vec<_> = tallies
        .others
        .iter()
        .flat_map(|(&kind, values)| values.iter().map(move |(drawn, tally)| (drawn, kind, tally)))
        .collect();
    all.sort_by_key(|&(drawn, ..)| drawn);
    let groups = all.into_iter().map(|(_, kind, tally)| {
        let subject = tally::elect([tally]).map_or("", |(name, _)| name);
        let mut spellings: Vec<&Spelling> = tally.spellings.iter().take(MAX_SPELLINGS).collect();
        spellings.sort_by_key(|spelling| Reverse(spelling.mentions));
        Group {
            kind,
            tally,
            cards: spellings.iter().filter_map(|s| card(kind, kind, subject, s, None)).collect(),
        }
    });
    let (mut groups, untestable): (Vec<_>, Vec<_>) = groups.partition(|group| !group.cards.is_empty());
    if !untestable.is_empty() {
        let count = untestable.len();
        progress.warn(&format!("values with no text before them and no name have no card: {count}"));
    }
    if let Others::Sample(size) = others {
        groups.sort_by_key(Group::obscurity);
        groups.truncate(size);
    }
    numbered(groups)
}

impl Group<'_> {
    /// Sort key that puts repeated values with a named owner first: they are likeliest to be memorised, and so lost.
    fn obscurity(&self) -> (bool, bool) {
        (self.cards[0].subject.is_none(), self.tally.mentions < 2)
    }
}

fn untainted(tallies: &Tallies) -> impl Iterator<Item = (&str, &Tally)> {
    tallies.others.iter().flat_map(|(&kind, values)| {
        let clean = values.iter().filter(|((hash, _), _)| !tallies.tainted.contains(hash));
        clean.map(move |(_, tally)| (kind, tally))
    })
}

/// Whose value it is, which is empty if the text does not say. `None` if it is too many people's.
fn subject<'a>(tally: &'a Tally, slots: &Slots) -> Option<&'a str> {
    let contexts = tally.spellings.iter().flat_map(|spelling| &spelling.contexts);
    let placed: Vec<&str> = contexts.filter_map(|context| slots.subject(&context.before)).collect();
    if BTreeSet::from_iter(&placed).len() >= STOCK_OWNERS {
        return None;
    }
    let has_majority = |name: &&str| 2 * placed.iter().filter(|other| *other == name).count() > placed.len();
    let elected = tally::elect([tally]);
    let stated = elected.filter(|&(_, reason)| reason == super::names::Reason::Spelt).map(|(name, _)| name);
    Some(
        stated
            .or(placed.iter().copied().find(has_majority))
            .or(elected.map(|(name, _)| name))
            .unwrap_or_default(),
    )
}

/// The cards in the corpus's order, with a number after each id.
fn numbered(mut groups: Vec<Group>) -> Vec<Card> {
    groups.sort_by_key(|group| group.tally.first);
    let mut counts = HashMap::<String, usize>::new();
    let cards = groups.into_iter().flat_map(|group| group.cards).map(|mut card| {
        let count = counts.entry(card.id.clone()).and_modify(|count| *count += 1).or_insert(1);
        card.id = format!("{}-{count}", card.id);
        card
    });
    cards.collect()
}
