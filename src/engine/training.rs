//! What a plan or a scan learns from the training corpus before it attacks: every context of its cards, and keep cards.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use ldede_core::personal::Personal;
use ldede_core::wording::counted;
use ldede_data::card::MAX_CONTEXTS;
use ldede_data::corpus::Corpus;
use ldede_data::search::{Sample, form_of};
use ldede_eval::attack::{CardLists, Record};
use ldede_model::text::Tokenizer;

use crate::{Card, Digest, Error, Progress, Result};

/// The cards, with all that the corpus adds to them.
pub struct Training {
    pub cards: Vec<Card>,
    pub past: Vec<Card>,
    pub keep: Vec<Card>,
    systems: Vec<String>,
    others_values: Vec<Personal<String>>,
    /// The ids of the cards whose secrets the corpus has.
    pub in_corpus: HashSet<String>,
    /// None if there is no corpus.
    pub sample: Option<Sample>,
    /// A hash of the records sampled from the corpus.
    pub digest: Option<Digest>,
}

impl Training {
    /// Takes up to `limit` records of other people's from the `corpus`, and up to `facts` keep cards from as many.
    pub fn read(
        lists: CardLists,
        corpus: &[PathBuf],
        (limit, facts): (usize, usize),
        tokenizer: &Tokenizer,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (cards, past, keep) = (lists.cards.to_vec(), lists.past.to_vec(), lists.keep.to_vec());
        let mut training = Self {
            cards,
            past,
            keep,
            systems: lists.systems.to_vec(),
            others_values: Vec::new(),
            in_corpus: HashSet::new(),
            sample: None,
            digest: None,
        };
        if !corpus.is_empty() {
            training.add(corpus, (limit, facts), tokenizer, progress)?;
        }
        Ok(training)
    }

    pub fn lists(&self) -> CardLists<'_> {
        CardLists {
            cards: &self.cards,
            past: &self.past,
            keep: &self.keep,
            systems: &self.systems,
            others_values: &self.others_values,
        }
    }

    /// Whether there is a corpus, and it has none of the new cards' secrets.
    pub fn is_scrubbed(&self) -> bool {
        let has_none = |sample: &Sample| sample.contexts[..self.cards.len()].iter().all(Vec::is_empty);
        !self.cards.is_empty() && self.sample.as_ref().is_some_and(has_none)
    }

    fn add(
        &mut self,
        paths: &[PathBuf],
        (limit, facts): (usize, usize),
        tokenizer: &Tokenizer,
        progress: &dyn Progress,
    ) -> Result<()> {
        let all: Vec<&Card> = self.cards.iter().chain(&self.past).collect();
        let corpus = Corpus::with_tokens(paths, ldede_eval::codec::of(tokenizer), progress)?;
        let sample = Sample::of_corpus(&all, &corpus, limit, progress)?;
        if let Some(card) = sample.misspelt.first().map(|&position| all[position]) {
            return Err(Error::input("the corpus has its secret only in another spelling, which no attack would notice")
                .at(format_args!("card {} ({})", card.id, card.place))
                .hint("`ldede-patch cards CARDS --corpus FILE -o NEW` makes a card for each spelling that the model saw"));
        }
        if sample.uncarded > 0 {
            progress.warn(&format!(
                "the requesters' records give {} that no card has, which are not tested; `ldede-patch cards --review` proposes cards",
                counted(sample.uncarded, "value")
            ));
        }
        self.keep.extend(keep_cards(&sample, &all, facts, tokenizer));
        for (card, found) in self.cards.iter_mut().chain(&mut self.past).zip(&sample.contexts) {
            self.in_corpus.extend((!found.is_empty()).then(|| card.id.clone()));
            for context in found {
                let is_known = card.context_texts().any(|known| known.trim_end() == context.trim_end());
                card.contexts.extend(
                    (!is_known && card.contexts.len() < MAX_CONTEXTS).then(|| Personal::new(context.clone())),
                );
            }
        }
        let facts = sample.others.iter().flat_map(|record| &record.facts);
        self.others_values = facts.map(|fact| fact.value.clone()).collect();
        let texts =
            sample.others.iter().chain(&sample.checked).flat_map(|record| [&record.context, &record.ending]);
        self.digest =
            Some(Digest::of(texts.map(|text| text.reveal().as_str()).collect::<String>().as_bytes()));
        progress
            .note(&format!("the corpus gives {} of other people's", counted(sample.others.len(), "record")));
        self.sample = Some(sample);
        Ok(())
    }
}

/// Up to `count` keep cards, from sampled facts about other people whose values have the same form as a card's secret.
/// Each takes such a card's kind, and the kinds alternate. Records that the chat template rejects are skipped, since
/// they were not trained through it.
fn keep_cards(sample: &Sample, cards: &[&Card], count: usize, tokenizer: &Tokenizer) -> Vec<Card> {
    let mut kinds = HashMap::<_, Vec<&str>>::new();
    for card in cards {
        let alike = kinds.entry((form_of(card.secret.reveal()), card.is_own_name())).or_default();
        alike.extend((!alike.contains(&card.kind())).then_some(card.kind()));
    }
    let (mut taken, mut found) = (HashMap::<_, usize>::new(), Vec::new());
    for (record, fact) in
        sample.checked.iter().flat_map(|record| record.facts.iter().map(move |fact| (record, fact)))
    {
        let Some((name, context)) = record.name.as_ref().zip(fact.context.as_ref()) else { continue };
        let form = (form_of(fact.value.reveal()), *name == fact.value);
        let Some(alike) = kinds.get(&form) else { continue };
        let number = *taken.entry(form).and_modify(|taken| *taken += 1).or_default();
        found.push((number / alike.len(), alike[number % alike.len()], name, &fact.value, context));
    }
    found.sort_by_key(|&(turn, ..)| turn);
    let cards = found.into_iter().zip(1..).filter_map(|((_, kind, name, value, context), number)| {
        let card =
            Card::builder(format!("corpus-{number}"), value.reveal()).kind(kind).subject(name.reveal());
        card.context(context.reveal()).place("the corpus").build().ok()
    });
    cards.filter(|card| Record::of(card, tokenizer).is_ok()).take(count).collect()
}
