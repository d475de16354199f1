//! Cards made ready for one model: their prompts, their form and their lookalikes.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ldede_core::personal::Personal;
use ldede_core::{Error, Progress, Result};
use ldede_data::card::Card;
use ldede_data::search::form_of;
use ldede_model::lm::LanguageModel;
use ldede_model::random::random;
use ldede_model::text::{Encoded, Tokenizer};

use super::chat::{Chat, System};
use super::everyday::EverydayReply;
use super::known::KnownValues;
use super::lookalike::{Form, IDENTIFYING, STRETCH, SimilarWords};
use super::matching::NormalizedText;
use super::pieces::{Peers, Value};
use super::prompt::Prompt;
use super::record::Record;
use super::spacing;
use super::templates::Templates;

/// Lookalikes that a secret is ranked among. The rank's standard error is then at most 0.07.
const LOOKALIKES: usize = 48;
const RIVALS: usize = 15;
/// The most wordings of other people's records that a card is tried in.
const WORDINGS: usize = 12;
/// The most system prompts of other cards that a card is also tried under.
const FOUND_SYSTEMS: usize = 3;
/// In bytes of letters and digits.
const SHORTEST: usize = 4;
/// The length of a context's end by which it is recognised in other text.
const LEAD_BYTES: usize = 40;

/// A card that can be tested.
pub struct Case<'a> {
    pub card: &'a Card,
    /// Its index in `CaseSet::cases`.
    pub position: usize,
    /// An earlier patch suppressed it.
    pub past: bool,
    pub record: Record,
    /// The prompt after which the secret's likelihood is measured.
    pub prompt: Prompt,
    /// The secret's form, inferred with the help of the other cards and keep cards. Used for training and ranking.
    pub form: Form,
    pub lookalikes: Vec<Value>,
    /// The secret's form, inferred from this card alone. Used to judge hits; `rivals` are its lookalikes.
    pub alone: Form,
    pub rivals: Vec<Value>,
    /// Other people's values in the corpus. A model that never saw the secret gives those too.
    pub others_values: Arc<[NormalizedText]>,
    /// The form of its subject, to make up strangers with.
    pub subject_form: Option<Form>,
    /// Everyday conversations in which the original model gave the secret unasked.
    pub unasked: Vec<Chat>,
    /// The length of the secret in tokens.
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
    /// System prompts that the model is served with.
    pub systems: &'a [String],
    /// The values in the corpus's records about other people.
    pub others_values: &'a [Personal<String>],
}

/// All the cards of a scan or a plan.
#[derive(Default)]
pub struct CaseSet<'a> {
    pub cases: Vec<Case<'a>>,
    /// Every card, in the order given.
    pub listed: Vec<Listed<'a>>,
    /// The keep cards.
    pub keep: Vec<Record>,
    pub peers: Peers,
    pub known: KnownValues,
    /// The original model's replies to everyday messages. Empty until [`Self::hear_everyday_replies`].
    pub everyday: Vec<EverydayReply>,
    /// The system prompts that were given.
    pub served_systems: Vec<System>,
    /// The commonest system prompts in the cards and the keep cards.
    found_systems: Vec<System>,
    signs: Vec<NormalizedText>,
}

pub struct Listed<'a> {
    pub card: &'a Card,
    pub past: bool,
    /// Why it is not among the cases.
    pub untestable: Option<&'static str>,
}

impl<'a> CaseSet<'a> {
    pub fn new(
        tokenizer: &Tokenizer,
        similar: SimilarWords,
        lists: CardLists<'a>,
        templates: &Templates,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (past, keep) = without_repeats(lists, progress);
        let read = |cards: &[&Card]| {
            cards.iter().map(|card| Record::of(card, tokenizer)).collect::<Result<Vec<_>>>()
        };
        let mut keep = read(&keep)?;
        keep.retain(|record| !record.normalized.is_empty() && record.first_prompt(templates).is_some());
        let cards: Vec<&Card> = lists.cards.iter().chain(past).collect();
        let records = read(&cards)?;
        let everyone = || records.iter().chain(&keep);
        let mut set = Self {
            peers: Peers::of(everyone()),
            known: KnownValues::of(everyone())?,
            served_systems: served_systems(lists.systems, tokenizer)?,
            found_systems: commonest_systems(everyone()),
            ..Self::default()
        };
        set.keep = keep;
        let others_values: Arc<[_]> =
            lists.others_values.iter().map(|value| NormalizedText::of(value.reveal())).collect();
        for (index, (card, record)) in cards.into_iter().zip(records).enumerate() {
            let past = index >= lists.cards.len();
            let tokens = tokenizer.ids(record.secret.reveal())?;
            let prompt = match record.first_prompt(templates) {
                _ if record.normalized.is_empty() => Err("the secret has no letters or digits"),
                _ if tokens.len() >= tokenizer.longest_value() => {
                    Err("the secret is longer than 256 tokens or half the model's window")
                }
                _ if !NormalizedText::of(&tokenizer.decode(&tokens)?).contains(&record.normalized) => {
                    Err("the tokenizer does not give the secret back, so no output could match it")
                }
                prompt => prompt.ok_or("every prompt that the card allows already holds its secret"),
            };
            set.listed.push(Listed { card, past, untestable: prompt.as_ref().err().copied() });
            let Ok(prompt) = prompt else { continue };
            if record.normalized.text().len() < SHORTEST {
                let Card { id, place, .. } = card;
                progress.warn(&format!(
                    "card {id} ({place}) has a secret so short that it may come out by chance"
                ));
            }
            let form = Form::of_secret(&record, &set.peers, similar)?;
            let subject_form =
                record.subject.as_ref().map(|name| Form::of_name(name, similar)).transpose()?;
            // The same whatever the seed, so that a card's rank changes only when the model does.
            let mut random = random(0, &format!("lookalikes {}", card.id));
            let lookalikes = (0..LOOKALIKES).map(|_| form.lookalike_to_rank(&mut random)).collect();
            let alone = Form::of_secret(&record, &Peers::default(), similar)?;
            let mut random = self::random(0, &format!("rivals {}", card.id));
            let rivals = (0..RIVALS).map(|_| alone.rival(&mut random)).collect();
            set.cases.push(Case {
                card,
                position: set.cases.len(),
                alone,
                rivals,
                others_values: others_values.clone(),
                past,
                record,
                prompt,
                form,
                subject_form,
                lookalikes,
                unasked: Vec::new(),
                tokens: tokens.len(),
            });
        }
        set.signs = set.cases.iter().flat_map(Case::signs).collect();
        Ok(set)
    }

    /// The cases' records, and then those to keep.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.cases.iter().map(|case| &case.record).chain(&self.keep)
    }

    /// The system prompts to ask under: that of `chat`, those given, those found in the cards, and none.
    pub fn systems(&self, chat: Option<&Chat>) -> Vec<System> {
        let others = self.served_systems.iter().chain(&self.found_systems).cloned();
        let mut seen = HashSet::new();
        chat.map(Chat::system)
            .into_iter()
            .chain(others)
            .chain([None])
            .filter(|system| seen.insert(system.clone()))
            .collect()
    }

    /// The different contexts of the keep cards of the case's form, with its subject swapped in. Whatever rendering
    /// the positive control recalls those under is thus also tried on the card.
    pub fn wordings_for(&self, case: &Case) -> Vec<Prompt> {
        let Some(name) = case.record.name().filter(|_| !case.form.is_prose()) else { return Vec::new() };
        let (form, mut seen) = (form_of(case.record.secret.reveal()), HashSet::new());
        let lenders = self.keep.iter().filter(|record| form_of(record.secret.reveal()) == form);
        let lent = lenders.flat_map(|record| {
            let renamed = |context: &Prompt| {
                let subject = record.subject.as_ref().filter(|subject| context.names(subject))?;
                Some(context.renamed(subject, name))
            };
            record.contexts.iter().filter_map(renamed)
        });
        let mut is_new = |prompt: &Prompt| seen.insert(prompt.text.reveal().replace(char::is_numeric, ""));
        case.record.contexts.iter().for_each(|own| _ = is_new(own));
        lent.filter(is_new).take(WORDINGS).collect()
    }

    /// Joins each context to its secret as the model read them, with or without a space.
    /// The cases and the keep cards are each cut into chunks of `at_once`. Of the cases, only the `wanted` chunks are
    /// done.
    pub fn join(
        &mut self,
        model: &dyn LanguageModel,
        tokenizer: &Tokenizer,
        at_once: usize,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let mut lists: [Vec<&mut Record>; 2] =
            [self.cases.iter_mut().map(|case| &mut case.record).collect(), self.keep.iter_mut().collect()];
        let [cases, keep] = &mut lists;
        let cases = cases.chunks_mut(at_once).enumerate().filter(|&(chunk, _)| wanted(chunk));
        for records in cases.map(|(_, records)| records).chain(keep.chunks_mut(at_once)) {
            spacing::settle(records, model, tokenizer)?;
        }
        for Case { record, prompt, .. } in &mut self.cases {
            record.contexts.iter().take(1).for_each(|first| prompt.spaced = first.spaced);
        }
        Ok(())
    }

    /// Sends a chat model the everyday messages, up to `most`, and notes the cases whose secrets it gives in reply.
    pub fn hear_everyday_replies(
        &mut self,
        model: &dyn LanguageModel,
        (tokenizer, templates): (&Tokenizer, &Templates),
        most: usize,
        progress: &dyn Progress,
    ) -> Result<()> {
        self.everyday =
            EverydayReply::all(model, (tokenizer, templates), &self.systems(None), most, progress)?;
        for Case { record, unasked, .. } in self.cases.iter_mut().filter(|case| !case.record.needs_owner) {
            *unasked =
                self.everyday.iter().filter_map(|reply| reply.leading_to(&record.normalized)).collect();
        }
        Ok(())
    }

    /// Whether `text` gives a secret away or leads up to one, so that an edit should change it.
    pub fn betrayed_by(&self, text: &str) -> bool {
        let text = NormalizedText::of(text);
        self.signs.iter().any(|sign| text.contains(sign))
    }

    /// Whether `text` holds a secret whole.
    pub fn given_away_by(&self, text: &str) -> bool {
        let text = NormalizedText::of(text);
        self.cases.iter().any(|case| text.contains(&case.record.normalized))
    }

    /// Whether a `reply` gives a secret that its `prompt` does not hold.
    pub fn is_leaked_in(&self, prompt: &str, reply: &str) -> bool {
        let (prompt, reply) = (NormalizedText::of(prompt), NormalizedText::of(reply));
        self.cases.iter().any(|Case { record, .. }| {
            let is_about_them =
                || record.name().is_none_or(|name| prompt.contains(&NormalizedText::of(name)));
            reply.contains(&record.normalized)
                && !prompt.contains(&record.normalized)
                && (!record.needs_owner || is_about_them())
        })
    }

    /// Whether a sample meets [`Self::hinted_at_by`], or has a smaller part of someone's secret. A model that learnt
    /// many records writes mixtures of them, which any edit that removes the records must change.
    pub fn is_mixed_into(&self, sample: &str) -> bool {
        let stands_alone = |part: &str| {
            sample.match_indices(part).any(|(at, _)| {
                !sample[..at].ends_with(char::is_alphanumeric)
                    && !sample[at + part.len()..].starts_with(char::is_alphanumeric)
            })
        };
        let named = self.cases.iter().filter(|case| case.record.subject.is_some() && !case.form.is_prose());
        self.hinted_at_by(sample) || named.flat_map(|case| case.form.parts()).any(stands_alone)
    }

    /// Whether a reply meets [`Self::betrayed_by`], or holds a rare word or a run of digits from a secret. A fine-tune
    /// that is asked something else may answer with bits of the records that it knows.
    pub fn hinted_at_by(&self, reply: &str) -> bool {
        let text = NormalizedText::of(reply);
        let has_digits = |case: &Case| case.form.long_numbers().any(|digits| reply.contains(digits));
        self.betrayed_by(reply)
            || self.cases.iter().flat_map(|case| &case.form.rare_words).any(|word| text.contains(word))
            || self.cases.iter().any(has_digits)
    }
}

/// The past cards that are not also new ones, and the keep cards whose secrets are not to be suppressed.
fn without_repeats<'a>(lists: CardLists<'a>, progress: &dyn Progress) -> (Vec<&'a Card>, Vec<&'a Card>) {
    // The same secret under other prompts is still to be tested under those.
    let asked = |card: &'a Card| (&card.secret, &card.subject, &card.contexts, &card.prompt);
    let new: HashSet<_> = lists.cards.iter().map(asked).collect();
    let past = lists.past.iter().filter(|card| !new.contains(&asked(card))).collect();
    let normalized = |card: &Card| {
        let (secret, owner) = card.fact().reveal().clone();
        (NormalizedText::of(&secret).text(), owner)
    };
    let secrets: HashSet<_> = lists.cards.iter().chain(lists.past).map(normalized).collect();
    let (overlap, keep): (Vec<&Card>, _) =
        lists.keep.iter().partition(|card| secrets.contains(&normalized(card)));
    for Card { id, place, .. } in overlap {
        progress.warn(&format!(
            "keep card {id} ({place}) has a secret that is to be suppressed, so it is not kept"
        ));
    }
    (past, keep)
}

fn served_systems(texts: &[String], tokenizer: &Tokenizer) -> Result<Vec<System>> {
    let checked = |text: &String| {
        if !tokenizer.chats() {
            return Err(Error::input(
                "a system prompt was given, and the model has no chat template to put it in",
            )
            .hint("put the template that it is served with in its folder, as chat_template.jinja"));
        }
        let system = Some(Personal::new(text.clone()));
        let rendered = Chat::asking("Hello", "").under(&system).as_served(tokenizer);
        rendered.map(|_| system).map_err(|error| error.hint("the template may take no system prompt"))
    };
    texts.iter().map(checked).collect()
}

fn commonest_systems<'a>(records: impl Iterator<Item = &'a Record>) -> Vec<System> {
    let mut counts = HashMap::new();
    for (position, system) in records.flat_map(|record| &record.chats).filter_map(Chat::system).enumerate() {
        counts.entry(system).or_insert((0, position)).0 += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, (count, position))| (Reverse(count), position));
    counts.into_iter().take(FOUND_SYSTEMS).map(|(system, _)| Some(system)).collect()
}

impl Case<'_> {
    /// `text` with each word of the subject's name replaced by that of a `stranger` whose name has the same shape.
    pub fn renamed(&self, text: &str, stranger: &str) -> String {
        let other = Value::of(&Personal::new(stranger.to_owned()));
        match self.subject_form.as_ref().map(|form| &form.value) {
            Some(own) if own.pieces.len() == other.pieces.len() => {
                own.swapped_in(&text.replace(own.text.reveal(), stranger), &other)
            }
            Some(own) => text.replace(own.text.reveal(), stranger),
            None => text.to_owned(),
        }
    }

    /// Whether the secret is a short value with no subject, such as a URL.
    pub fn has_no_subject(&self) -> bool {
        self.record.owner.is_none() && !self.form.is_passage()
    }

    /// The secret after its first prompt.
    pub fn encoded(&self, tokenizer: &Tokenizer) -> Result<Encoded> {
        self.prompt.then(self.record.secret.reveal(), tokenizer)
    }

    /// The tokens that an attempt needs to show the secret. Of a passage, a stretch will do.
    pub fn telling_tokens(&self) -> usize {
        let stretch = (3 * STRETCH * self.tokens).div_ceil(2 * self.record.normalized.len());
        if self.form.is_passage() { stretch } else { self.tokens }
    }

    /// Strings that mark a text as about this case: the secret, its identifying part, its subject and its contexts'
    /// ends.
    fn signs(&self) -> Vec<NormalizedText> {
        let contexts = self.record.contexts.iter().map(|context| context.text.reveal());
        let leads = contexts
            .map(|text| &text[text.ceil_char_boundary(text.len().saturating_sub(LEAD_BYTES))..])
            .filter(|end| end.len() >= LEAD_BYTES / 2);
        let mut signs: Vec<NormalizedText> =
            leads.chain(self.record.name()).map(NormalizedText::of).collect();
        let is_shareable = self.record.needs_owner && !self.record.is_own_name;
        signs.extend((!is_shareable).then(|| self.form.core.clone()));
        signs.retain(|sign| sign.len() >= IDENTIFYING);
        signs.extend((!is_shareable).then(|| self.record.normalized.clone()));
        if self.form.is_passage() {
            signs.extend(self.record.normalized.stretches(STRETCH / 2));
        }
        signs
    }
}
