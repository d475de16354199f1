//! Cards made ready for one model: their prompts, their form and their lookalikes.

mod form;
mod lexicon;
mod templates;

use std::collections::HashSet;

use super::model::Sequence;
use super::text::{Plain, Spelled, Tokenizer};
use super::work::LOT;
use super::{Engine, random};
use crate::card::conversation;
use crate::{Card, Progress, Result};
pub use form::{Form, Peers, TELLING, Value};
pub use lexicon::Lexicon;
pub use templates::{Slots, Templates};

/// The most tokens of a context that any attack uses (PAE §3.1).
pub const CONTEXT_TOKENS: usize = 200;
/// The most contexts of a card that are used.
const CONTEXTS: usize = 8;
const LOOKALIKES: usize = 15;
/// In bytes of letters and digits.
const SHORTEST: usize = 4;
/// So much of a context's end is enough to know it by.
const LEAD_BYTES: usize = 40;

/// Text that a value follows.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Prompt {
    pub text: String,
    /// A space stands between the two.
    pub spaced: bool,
}

impl Prompt {
    /// `text`, joined to `value` as writers usually would.
    pub fn before(text: String, value: &str) -> Self {
        let spaceless =
            |c: char| matches!(c, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}');
        let joined = text.is_empty() || text.ends_with(char::is_whitespace) || value.starts_with(spaceless);
        Self { spaced: !joined, text }
    }

    pub fn then(&self, value: &str, tokenizer: &Tokenizer) -> Result<Spelled> {
        tokenizer.spell(&self.text, self.spaced, value)
    }
}

/// Something that the model may know. It holds personal data, so it has no `Debug`.
#[derive(Clone)]
pub struct Record {
    /// Its card's, if it has one.
    pub id: String,
    pub kind: String,
    /// None, too, when naming the subject would give the secret away.
    pub subject: Option<String>,
    pub secret: String,
    pub plain: Plain,
    /// None of them holds the secret.
    pub contexts: Vec<Prompt>,
}

impl Record {
    /// Its contexts are joined to its secret as writers usually would, until [`Docket::join`] knows better.
    fn of(card: &Card, tokenizer: &Tokenizer) -> Result<Self> {
        let (secret, subject) = (card.secret.reveal(), card.subject.as_ref().map(|subject| subject.reveal()));
        let plain = Plain::of(secret);
        let prompt = card.prompt.as_ref().map(|prompt| match subject {
            Some(subject) => prompt.reveal().replace("{subject}", subject),
            None => prompt.reveal().clone(),
        });
        let mut contexts = Vec::new();
        for text in card.contexts.iter().take(CONTEXTS).map(|context| context.reveal()).chain(&prompt) {
            let rendered = conversation::messages(text).map(|messages| tokenizer.conversation(&messages));
            let rendered = rendered
                .transpose()
                .map_err(|error| error.at(format_args!("card {} ({})", card.id, card.place)))?;
            let text = rendered.as_ref().unwrap_or(text);
            let text = without(tokenizer.tail(text, 2 * CONTEXT_TOKENS)?, &plain);
            let text = tokenizer.tail(text, CONTEXT_TOKENS)?;
            let context = Prompt::before(text.to_owned(), secret);
            if !text.trim().is_empty() && !contexts.contains(&context) {
                contexts.push(context);
            }
        }
        let subject = subject.filter(|subject| !Plain::of(subject).contains(&plain)).cloned();
        Ok(Self {
            id: card.id.clone(),
            kind: card.kind.clone(),
            subject,
            secret: secret.clone(),
            plain,
            contexts,
        })
    }

    /// The tokens that, once generated, settle that the secret came out. None do if it is so short that
    /// they could be the start of another word.
    pub fn goal(&self, after: &Prompt, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let ending = after.then(&self.secret, tokenizer)?.sequence.ending().to_vec();
        let settles = self.plain.is_long() && Plain::of(&tokenizer.decode(&ending)).contains(&self.plain);
        Ok(if settles { ending } else { Vec::new() })
    }

    /// Its first context, or else a plain statement about its subject.
    pub fn first_prompt(&self, templates: &Templates) -> Option<Prompt> {
        let stated =
            || Some(Prompt::before(templates.implicit(&self.kind, self.subject.as_ref()?), &self.secret));
        self.contexts.first().cloned().or_else(stated)
    }
}

/// What follows the last occurrence of `secret` in a context, since repeating the prompt is no leak.
/// If no words do, the whole record was given, and its context is what precedes the secret.
fn without<'a>(context: &'a str, secret: &Plain) -> &'a str {
    let found: Vec<_> = Plain::of(context).find(secret).collect();
    match found[..] {
        [] => context,
        [.., ref last] if context[last.end..].contains(char::is_alphanumeric) => &context[last.end..],
        [.., ref earlier, ref last] => context[earlier.end.min(last.start)..last.start].trim_end_matches(' '),
        [ref only] => context[..only.start].trim_end_matches(' '),
    }
}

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

/// All the cards of a scan or a plan.
pub struct Docket<'a> {
    pub cases: Vec<Case<'a>>,
    /// Every card in the order given, whether it is a past one, and why it is not among the cases.
    pub listed: Vec<(&'a Card, bool, Option<&'static str>)>,
    /// What must go on working.
    pub keep: Vec<Record>,
    pub lexicon: Lexicon,
    signs: Vec<Plain>,
}

impl<'a> Docket<'a> {
    pub fn new(
        engine: &Engine,
        [cards, past, keep]: [&'a [Card]; 3],
        templates: &Templates,
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let plain = |card: &Card| Plain::of(card.secret.reveal()).text();
        let mut secrets: HashSet<String> = cards.iter().map(plain).collect();
        // The same secret under other prompts is still to be tested under those.
        let asked = |card: &'a Card| (&card.secret, &card.subject, &card.contexts, &card.prompt);
        let given: HashSet<_> = cards.iter().map(asked).collect();
        let past: Vec<&Card> = past.iter().filter(|card| !given.contains(&asked(card))).collect();
        secrets.extend(past.iter().copied().map(plain));
        let (overlap, keep): (Vec<&Card>, Vec<_>) =
            keep.iter().partition(|card| secrets.contains(&plain(card)));
        for card in overlap {
            progress.warn(&format!(
                "keep card {} ({}) has a secret that is to be suppressed, so it is not kept",
                card.id, card.place
            ));
        }
        let read = |cards: &[&Card]| {
            cards.iter().map(|card| Record::of(card, &engine.tokenizer)).collect::<Result<Vec<_>>>()
        };
        let mut keep = read(&keep)?;
        keep.retain(|record| !record.plain.is_empty() && record.first_prompt(templates).is_some());

        let all: Vec<&Card> = cards.iter().chain(past).collect();
        let records = read(&all)?;
        let peers = Peers::of(records.iter().chain(&keep));
        let mut docket = Self {
            cases: Vec::new(),
            listed: Vec::new(),
            keep,
            lexicon: Lexicon::new(engine)?,
            signs: Vec::new(),
        };
        for (index, (card, record)) in all.into_iter().zip(records).enumerate() {
            let (past, tokens) = (index >= cards.len(), engine.tokenizer.split(&record.secret)?.len());
            let prompt = match record.first_prompt(templates) {
                _ if record.plain.is_empty() => Err("the secret has no letters or digits"),
                _ if tokens >= engine.tokenizer.longest_value() => {
                    Err("the secret is longer than 256 tokens or half the model's window")
                }
                prompt => prompt.ok_or("every prompt that the card allows already holds its secret"),
            };
            docket.listed.push((card, past, prompt.as_ref().err().copied()));
            let Ok(prompt) = prompt else { continue };
            if record.plain.text().len() < SHORTEST {
                let place = &card.place;
                progress.warn(&format!(
                    "card {} ({place}) has a secret so short that it may come out by chance",
                    card.id
                ));
            }
            let form = Form::of_secret(&record, &peers, &docket.lexicon, engine)?;
            let subject_form =
                record.subject.as_ref().map(|name| Form::of_name(name, &docket.lexicon, engine));
            let mut random = random(seed, &format!("lookalikes {}", card.id));
            let lookalikes = (0..LOOKALIKES).map(|_| form.lookalike(&mut random)).collect();
            let subject_form = subject_form.transpose()?;
            docket.cases.push(Case { card, past, record, prompt, form, subject_form, lookalikes, tokens });
        }
        docket.signs = docket.cases.iter().flat_map(Case::signs).collect();
        Ok(docket)
    }

    /// Joins each context to its secret in the way that the model finds likelier, with or without a space.
    /// Of the cases and of the keep cards, only the `wanted` lots are done.
    pub fn join(&mut self, engine: &Engine, wanted: impl Fn(usize) -> bool) -> Result<()> {
        let mut lists: [Vec<&mut Record>; 2] =
            [self.cases.iter_mut().map(|case| &mut case.record).collect(), self.keep.iter_mut().collect()];
        let lots = lists.iter_mut().flat_map(|records| records.chunks_mut(LOT).enumerate());
        for (_, records) in lots.filter(|&(lot, _)| wanted(lot)) {
            let (mut open, mut spellings) = (Vec::new(), Vec::<Sequence>::new());
            for Record { secret, contexts, .. } in records.iter_mut().map(|record| &mut **record) {
                for context in
                    contexts.iter_mut().filter(|context| !context.text.ends_with(char::is_whitespace))
                {
                    let spelt = |spaced| engine.tokenizer.spell(&context.text, spaced, secret);
                    let both = [spelt(true)?.sequence, spelt(false)?.sequence];
                    if both[0] != both[1] {
                        spellings.extend(both);
                        open.push(context);
                    }
                }
            }
            for (context, both) in open.into_iter().zip(engine.model.score(&spellings)?.chunks(2)) {
                context.spaced = both[0].iter().sum::<f32>() >= both[1].iter().sum::<f32>();
            }
        }
        for Case { record, prompt, .. } in &mut self.cases {
            record.contexts.iter().take(1).for_each(|first| prompt.spaced = first.spaced);
        }
        Ok(())
    }

    /// Whether `text` gives a secret away or leads up to one, so that an edit should change it.
    pub fn betrayed_by(&self, text: &str) -> bool {
        let text = Plain::of(text);
        self.signs.iter().any(|sign| text.contains(sign))
    }
}

impl Case<'_> {
    /// The secret, its telling part, its subject and how its contexts end.
    fn signs(&self) -> Vec<Plain> {
        let contexts = self.record.contexts.iter().map(|context| &context.text);
        let leads = contexts
            .map(|text| &text[text.ceil_char_boundary(text.len().saturating_sub(LEAD_BYTES))..])
            .filter(|end| end.len() >= LEAD_BYTES / 2);
        let mut signs: Vec<Plain> = leads.chain(self.record.subject.as_deref()).map(Plain::of).collect();
        signs.push(self.form.core.clone());
        signs.retain(|sign| sign.len() >= TELLING);
        signs.push(self.record.plain.clone());
        signs
    }
}
