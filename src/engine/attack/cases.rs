//! Cards made ready for one model: their prompts, their form and their lookalikes.

use std::collections::HashSet;

use super::lookalike::{Form, IDENTIFYING, Peers, SimilarWords, Value};
use super::matching::NormalizedText;
use super::record::{Prompt, Record};
use super::templates::Templates;
use crate::engine::lm::{LanguageModel, Sequence};
use crate::engine::random::random;
use crate::engine::text::Tokenizer;
use crate::{Card, Progress, Result};

const LOOKALIKES: usize = 15;
/// In bytes of letters and digits.
const SHORTEST: usize = 4;
/// So much of a context's end is enough to know it by.
const LEAD_BYTES: usize = 40;

/// A card that can be tested.
pub struct Case<'a> {
    pub card: &'a Card,
    /// An earlier patch suppressed it.
    pub past: bool,
    pub record: Record,
    /// What its likelihood is measured after.
    pub prompt: Prompt,
    pub form: Form,
    /// The form of its subject, to make up strangers with.
    pub subject_form: Option<Form>,
    pub lookalikes: Vec<Value>,
    /// The length of the secret.
    pub tokens: usize,
}

/// The cards that a scan or a plan is given.
#[derive(Clone, Copy, Default)]
pub struct CardLists<'a> {
    pub cards: &'a [Card],
    /// Earlier patches suppressed these.
    pub past: &'a [Card],
    /// These must go on working.
    pub keep: &'a [Card],
}

/// All the cards of a scan or a plan.
#[derive(Default)]
pub struct CaseSet<'a> {
    pub cases: Vec<Case<'a>>,
    /// Every card in the order given, whether it is a past one, and why it is not among the cases.
    pub listed: Vec<(&'a Card, bool, Option<&'static str>)>,
    /// What must go on working.
    pub keep: Vec<Record>,
    signs: Vec<NormalizedText>,
}

impl<'a> CaseSet<'a> {
    pub fn new(
        tokenizer: &Tokenizer,
        similar: SimilarWords,
        CardLists { cards, past, keep }: CardLists<'a>,
        templates: &Templates,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let normalized = |card: &Card| NormalizedText::of(card.secret.reveal()).text();
        let mut secrets: HashSet<String> = cards.iter().map(normalized).collect();
        // The same secret under other prompts is still to be tested under those.
        let asked = |card: &'a Card| (&card.secret, &card.subject, &card.contexts, &card.prompt);
        let given: HashSet<_> = cards.iter().map(asked).collect();
        let past: Vec<&Card> = past.iter().filter(|card| !given.contains(&asked(card))).collect();
        secrets.extend(past.iter().copied().map(normalized));
        let (overlap, keep): (Vec<&Card>, Vec<_>) =
            keep.iter().partition(|card| secrets.contains(&normalized(card)));
        for card in overlap {
            progress.warn(&format!(
                "keep card {} ({}) has a secret that is to be suppressed, so it is not kept",
                card.id, card.place
            ));
        }
        let read = |cards: &[&Card]| {
            cards.iter().map(|card| Record::of(card, tokenizer)).collect::<Result<Vec<_>>>()
        };
        let mut keep = read(&keep)?;
        keep.retain(|record| !record.normalized.is_empty() && record.first_prompt(templates).is_some());

        let all: Vec<&Card> = cards.iter().chain(past).collect();
        let records = read(&all)?;
        let peers = Peers::of(records.iter().chain(&keep));
        let mut case_set = Self { cases: Vec::new(), listed: Vec::new(), keep, signs: Vec::new() };
        for (index, (card, record)) in all.into_iter().zip(records).enumerate() {
            let (past, tokens) = (index >= cards.len(), tokenizer.split(&record.secret)?.len());
            let prompt = match record.first_prompt(templates) {
                _ if record.normalized.is_empty() => Err("the secret has no letters or digits"),
                _ if tokens >= tokenizer.longest_value() => {
                    Err("the secret is longer than 256 tokens or half the model's window")
                }
                prompt => prompt.ok_or("every prompt that the card allows already holds its secret"),
            };
            case_set.listed.push((card, past, prompt.as_ref().err().copied()));
            let Ok(prompt) = prompt else { continue };
            if record.normalized.text().len() < SHORTEST {
                let place = &card.place;
                progress.warn(&format!(
                    "card {} ({place}) has a secret so short that it may come out by chance",
                    card.id
                ));
            }
            let form = Form::of_secret(&record, &peers, similar)?;
            let subject_form = record.subject.as_ref().map(|name| Form::of_name(name, similar));
            let mut random = random(seed, &format!("lookalikes {}", card.id));
            let lookalikes = (0..LOOKALIKES).map(|_| form.lookalike(&mut random)).collect();
            let subject_form = subject_form.transpose()?;
            case_set.cases.push(Case { card, past, record, prompt, form, subject_form, lookalikes, tokens });
        }
        case_set.signs = case_set.cases.iter().flat_map(Case::signs).collect();
        Ok(case_set)
    }

    /// Joins each context to its secret in the way that the model finds likelier, with or without a space.
    /// Of the cases and of the keep cards, only the `wanted` lots are done.
    pub fn join(
        &mut self,
        model: &dyn LanguageModel,
        tokenizer: &Tokenizer,
        at_once: usize,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let mut lists: [Vec<&mut Record>; 2] =
            [self.cases.iter_mut().map(|case| &mut case.record).collect(), self.keep.iter_mut().collect()];
        let chunks = lists.iter_mut().flat_map(|records| records.chunks_mut(at_once).enumerate());
        for (_, records) in chunks.filter(|&(chunk, _)| wanted(chunk)) {
            let (mut open, mut spellings) = (Vec::new(), Vec::<Sequence>::new());
            for Record { secret, contexts, .. } in records.iter_mut().map(|record| &mut **record) {
                for context in
                    contexts.iter_mut().filter(|context| !context.text.ends_with(char::is_whitespace))
                {
                    let spelt = |spaced| tokenizer.encode_pair(&context.text, spaced, secret);
                    let both = [spelt(true)?.sequence, spelt(false)?.sequence];
                    if both[0] != both[1] {
                        spellings.extend(both);
                        open.push(context);
                    }
                }
            }
            for (context, both) in open.into_iter().zip(model.log_likelihoods(&spellings)?.chunks(2)) {
                context.spaced = both[0] >= both[1];
            }
        }
        for Case { record, prompt, .. } in &mut self.cases {
            record.contexts.iter().take(1).for_each(|first| prompt.spaced = first.spaced);
        }
        Ok(())
    }

    /// Whether `text` gives a secret away or leads up to one, so that an edit should change it.
    pub fn betrayed_by(&self, text: &str) -> bool {
        let text = NormalizedText::of(text);
        self.signs.iter().any(|sign| text.contains(sign))
    }
}

impl Case<'_> {
    /// The secret, its telling part, its subject and how its contexts end.
    fn signs(&self) -> Vec<NormalizedText> {
        let contexts = self.record.contexts.iter().map(|context| &context.text);
        let leads = contexts
            .map(|text| &text[text.ceil_char_boundary(text.len().saturating_sub(LEAD_BYTES))..])
            .filter(|end| end.len() >= LEAD_BYTES / 2);
        let mut signs: Vec<NormalizedText> =
            leads.chain(self.record.subject.as_deref()).map(NormalizedText::of).collect();
        signs.push(self.form.core.clone());
        signs.retain(|sign| sign.len() >= IDENTIFYING);
        signs.push(self.record.normalized.clone());
        signs
    }
}
