//! What a plan takes from the training text: every record about a requester, and a bounded sample of the others.

use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use ldede_core::personal::Personal;
use ldede_core::{Error, Progress, Result, conversation};

use super::context::{Context, Mention};
use super::facts::{self, Siblings};
use super::targets::Targets;
use super::values::{STATEMENTS, Value};
use super::wanted::Wanted;
use crate::card::kind::SHORT_WORDS;
use crate::card::words::squeezed;
use crate::card::{Card, MAX_CONTEXTS, dates, guess_kind};
use crate::corpus::{Corpus, Document, Speaker};
use crate::encoding::with_lf;

/// The base sampling weight of every record. One worded exactly like a requester's gets about 1 more.
const UNRELATED: f64 = 0.02;

/// One record of the training text.
#[derive(Clone)]
pub struct TrainingRecord {
    /// The conversation up to the last reply, as a card's context. Empty for plain text.
    pub context: Personal<String>,
    /// The last reply, or all of a plain text.
    pub ending: Personal<String>,
    /// The first person whom it names.
    pub name: Option<Personal<String>>,
    pub facts: Vec<Fact>,
}

/// A value that a record holds.
#[derive(Clone)]
pub struct Fact {
    pub value: Personal<String>,
    /// The text before the value, if the model must recall it. `None` if the prompt supplies it or it is a repeat.
    pub context: Option<Personal<String>>,
}

#[derive(Default)]
pub struct Sample {
    /// For each card, what precedes its secret in the text.
    pub contexts: Vec<Vec<String>>,
    /// The cards whose secret is in the text, but never as any card spells it.
    pub misspelt: Vec<usize>,
    /// Records whose reply only repeats a requester's data from the prompt, and recalls nothing.
    pub typed: Vec<TrainingRecord>,
    /// Records that mention no requester, in sampling order, which favours those most like the requesters'.
    pub others: Vec<TrainingRecord>,
    /// A second such draw, to check an edit on. It is independent of the first, which the edit is fitted on, so it has
    /// no larger share of fitted records than the corpus has.
    pub checked: Vec<TrainingRecord>,
    /// How many values in the requesters' records the model must recall, but are on no card.
    pub uncarded: usize,
    /// The size of all the training text.
    pub bytes: u64,
}

/// The cards' people, and what is needed to read a record.
struct Reader<'a> {
    cards: &'a [&'a Card],
    targets: Targets,
    siblings: Siblings,
}

/// What the pass over the requesters' records finds.
#[derive(Default)]
struct Theirs {
    /// The targets that were found as some card spells them.
    spelt: HashSet<usize>,
    /// By card, if it was found in any spelling.
    contexts: BTreeMap<usize, Vec<String>>,
    typed: Vec<TrainingRecord>,
    uncarded: HashSet<String>,
    /// The hashes of the word bigrams in the requesters' records.
    pairs: HashSet<u64>,
    bytes: u64,
}

/// The form of running text. It has no lookalikes, and follows no wording but its own.
pub const STATEMENT: &str = "statement";

/// A value's kind, judged by its format and not by a card's label, so that values of one kind can be swapped.
pub fn form_of(value: &str) -> &'static str {
    match guess_kind(value) {
        _ if dates::parse(value).is_some() => "date",
        "other" if !value.contains(' ') && value.matches(char::is_numeric).count() >= 5 => "account",
        "other" if value.split_whitespace().count() > SHORT_WORDS => STATEMENT,
        "other" => "note",
        form => form,
    }
}

/// The first `most` records as prompts, each with its place. A conversation is a card's context, without a last reply.
pub fn prompts(
    corpus: &Corpus,
    most: usize,
    progress: &dyn Progress,
) -> Result<Vec<(Personal<String>, String)>> {
    let mut prompts = Vec::new();
    corpus.head(Some(progress), |document| {
        let last =
            document.parts.iter().rfind(|part| part.speaker != Speaker::Nobody && !part.range.is_empty());
        let chat = last.and_then(|last| {
            let context = Context::of(&Mention { document, range: last.range.clone(), previous: None });
            let mut chat = conversation::parse(context.texts.first()?)?;
            let message = chat.messages.last_mut()?;
            message.content =
                message.content.replace(conversation::SECRET, &document.reach[last.range.clone()]);
            Some(chat.context())
        });
        let prompt = chat.unwrap_or_else(|| with_lf(document.text[..document.body].trim().to_owned()));
        prompts.extend(
            (document.is_record && !prompt.is_empty())
                .then(|| (Personal::new(prompt), document.place.to_string())),
        );
        prompts.len() < most
    })?;
    Ok(prompts)
}

impl Sample {
    /// Reads the corpus twice, and takes at most `limit` records of other people's in each draw.
    pub fn of_corpus(
        cards: &[&Card],
        corpus: &Corpus,
        limit: usize,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let targets = Targets::of_cards(cards.iter().copied())?;
        let reader = Reader { cards, siblings: Siblings::of_corpus(corpus, &targets.wanted)?, targets };
        let mut theirs = Theirs::default();
        let visit = |_: &_, part: &mut Theirs, document: &Document| reader.read_theirs(document, part);
        let merge = |all: &mut Theirs, part| {
            all.absorb(part, limit);
            Ok(())
        };
        if corpus.fold("Finding the requesters' records", progress, &mut theirs, visit, merge)? == 0 {
            return Err(Error::input("there is no text in the corpus"));
        }

        let mut draws = <[BTreeMap<u64, TrainingRecord>; 2]>::default();
        let visit = |draws: &[BTreeMap<_, _>; 2], part: &mut Vec<_>, document: &Document| {
            let keys = keys(document, &theirs.pairs);
            let is_taken = |(draw, key): (&BTreeMap<_, _>, u64)| {
                draw.len() < limit || draw.last_key_value().is_some_and(|(last, _)| key < *last)
            };
            if draws.iter().zip(keys).any(is_taken) {
                part.extend(reader.read_other(document).map(|record| (keys, record)));
            }
        };
        corpus.fold("Drawing other people's records", progress, &mut draws, visit, |draws, part| {
            for (at, draw) in draws.iter_mut().enumerate() {
                draw.extend(part.iter().map(|(keys, record)| (keys[at], record.clone())));
                while draw.len() > limit {
                    draw.pop_last();
                }
            }
            Ok(())
        })?;
        let [others, checked] = draws.map(|draw| draw.into_values().collect());
        Ok(Self { checked, ..theirs.with(others, &reader.targets) })
    }

    /// As [`Self::of_corpus`], for plain `texts`, all of which are taken, and none checked.
    pub fn of_texts(cards: &[&Card], texts: &[String]) -> Result<Self> {
        let documents = || texts.iter().map(|text| Document::plain(text));
        let mut reader = Reader {
            cards,
            targets: Targets::of_cards(cards.iter().copied())?,
            siblings: Siblings::default(),
        };
        documents().for_each(|document| reader.siblings.add(&document));
        let mut theirs = Theirs::default();
        documents().for_each(|document| reader.read_theirs(&document, &mut theirs));
        Ok(theirs
            .with(documents().filter_map(|document| reader.read_other(&document)).collect(), &reader.targets))
    }
}

impl Theirs {
    /// Keeps at most `limit` typed records.
    fn absorb(&mut self, part: Self, limit: usize) {
        self.bytes += part.bytes;
        for (card, found) in part.contexts {
            let contexts = self.contexts.entry(card).or_default();
            for context in found {
                contexts.extend(
                    (contexts.len() < MAX_CONTEXTS && !contexts.contains(&context)).then_some(context),
                );
            }
        }
        self.typed.extend(part.typed.into_iter().take(limit.saturating_sub(self.typed.len())));
        self.spelt.extend(part.spelt);
        self.uncarded.extend(part.uncarded);
        self.pairs.extend(part.pairs);
    }

    fn with(mut self, others: Vec<TrainingRecord>, targets: &Targets) -> Sample {
        let is_misspelt = |&card: &usize| !self.spelt.contains(&targets.details[card][0]);
        let misspelt = self.contexts.keys().copied().filter(is_misspelt).collect();
        let contexts =
            (0..targets.details.len()).map(|card| self.contexts.remove(&card).unwrap_or_default()).collect();
        Sample {
            contexts,
            misspelt,
            typed: self.typed,
            others,
            checked: Vec::new(),
            uncarded: self.uncarded.len(),
            bytes: self.bytes,
        }
    }
}

impl Reader<'_> {
    fn wanted(&self) -> &Wanted {
        &self.targets.wanted
    }

    fn read_theirs(&self, document: &Document, theirs: &mut Theirs) {
        theirs.bytes += document.body as u64;
        let hits = self.wanted().find_in(document);
        if hits.is_empty() || !document.is_record {
            return;
        }
        theirs.pairs.extend(pairs(document));
        // Only a value's first mention needs recall; later ones can be copied from it.
        let firsts: BTreeMap<_, _> = hits.iter().rev().map(|hit| (hit.target, &hit.range)).collect();
        let is_reply = |range: &Range<usize>| facts::speaker(document, range.start) == Speaker::Assistant;
        let mut carded = Vec::new();
        for (position, (card, details)) in self.cards.iter().zip(&self.targets.details).enumerate() {
            if !firsts.get(&details[0]).is_some_and(|range| !card.is_own_name() || is_reply(range)) {
                continue;
            }
            let contexts = theirs.contexts.entry(position).or_default();
            // Attacks compare only letters and digits, so spellings that agree in those count as the same.
            let spelling = squeezed(card.secret.reveal());
            let mut spelt = (hits.iter()).filter(|hit| {
                hit.target == details[0] && squeezed(&document.spelling(&hit.range)) == spelling
            });
            if let Some(first) = spelt.clone().next() {
                let exact =
                    spelt.find(|hit| document.part_at(hit.range.start).is_some_and(|part| part.is_decoded));
                for hit in [first].into_iter().chain(exact) {
                    let mention = Mention { document, range: hit.range.clone(), previous: None };
                    contexts.extend(Context::of(&mention).texts);
                }
                theirs.spelt.insert(details[0]);
                carded.push(spelling);
            }
        }
        let Some(record) = self.record(document) else { return };
        let recalled: Vec<&Fact> = record.facts.iter().filter(|fact| fact.context.is_some()).collect();
        let values = recalled.iter().map(|fact| squeezed(fact.value.reveal()));
        theirs.uncarded.extend(
            values.filter(|value| {
                !carded.iter().any(|secret| secret.contains(value) || value.contains(secret))
            }),
        );
        // "Yes, she does" reveals a fact without holding a value, so only a reply that repeats a value is harmless.
        let repeats =
            hits.iter().any(|hit| is_reply(&hit.range)) && !firsts.values().any(|first| is_reply(first));
        if recalled.is_empty() && repeats {
            theirs.typed.push(record);
        }
    }

    fn read_other(&self, document: &Document) -> Option<TrainingRecord> {
        (document.is_record && self.wanted().find_in(document).is_empty()).then(|| self.record(document))?
    }

    fn record(&self, document: &Document) -> Option<TrainingRecord> {
        let text = &document.text[..document.body];
        let context = |range: &Range<usize>| {
            Context::of(&Mention { document, range: range.clone(), previous: None }).texts.into_iter().next()
        };
        let is_reply = |range: &Range<usize>| range.end <= text.len() && !range.is_empty();
        let reply =
            document.parts.iter().rfind(|part| part.speaker == Speaker::Assistant && is_reply(&part.range));
        let chat = reply.and_then(|reply| Some((context(&reply.range)?, &text[reply.range.clone()])));
        let chat = chat.filter(|(context, _)| conversation::parse(context).is_some());
        let (name, values) = facts::anyones(document, &self.siblings);
        let fact = |range: Range<usize>| {
            let value = &text[range.clone()];
            let is_given = match chat {
                Some(_) => facts::speaker(document, range.start) == Speaker::Assistant,
                None => name.as_ref().is_some_and(|name| name.end <= range.start),
            };
            let context =
                (is_given && !text[..range.start].contains(value)).then(|| context(&range)).flatten();
            Fact { value: Personal::new(value.to_owned()), context: context.map(Personal::new) }
        };
        // A user's own words, such as what a ticket is about, are nobody's value.
        let is_fact = |value: &Value| {
            let speaker = facts::speaker(document, value.range.start);
            value.range.end <= text.len() && (!STATEMENTS.contains(&value.kind) || speaker != Speaker::User)
        };
        let ranges =
            name.clone().into_iter().chain(values.into_iter().filter(is_fact).map(|value| value.range));
        let facts = ranges.filter(|range| range.end <= text.len()).map(fact).collect();
        let name = name.as_ref().map(|name| Personal::new(document.text[name.clone()].to_owned()));
        let (context, ending) = chat.clone().unwrap_or((String::new(), text.trim()));
        (!ending.is_empty()).then(|| TrainingRecord {
            context: Personal::new(context),
            ending: Personal::new(ending.to_owned()),
            name,
            facts,
        })
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn pairs<'a>(document: &Document<'a>) -> impl Iterator<Item = u64> {
    let words = document.text[document.after_system(document.body)..document.body].split_whitespace();
    words.clone().zip(words.skip(1)).map(hash)
}

/// Each draw's key for weighted reservoir sampling (Efraimidis and Spirakis, 2006): the lowest keys are kept. The weight
/// is [`UNRELATED`] plus the squared share of the record's word bigrams that the requesters' records have too.
fn keys(document: &Document, theirs: &HashSet<u64>) -> [u64; 2] {
    let (all, shared) =
        pairs(document).fold((1, 0), |(all, shared), pair| (all + 1, shared + theirs.contains(&pair) as u32));
    let weight = UNRELATED + (f64::from(shared) / f64::from(all)).powi(2);
    let first = hash(document.text);
    [first, hash(first)].map(|bits| (((bits as f64 + 1.0) / u64::MAX as f64).ln().abs() / weight).to_bits())
}
