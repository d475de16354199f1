//! The forget set and the retain set: who is known, which facts they have, and the wordings that lead up to those.
//!
//! Cards, keep cards and the corpus's records all end up here in one form, so nothing later asks where one came from.

use std::collections::{HashMap, HashSet};

use ldede_core::personal::Personal;
use ldede_core::{Result, conversation};
use ldede_data::card::Card;
use ldede_data::card::words::plain;
use ldede_data::search::{STATEMENT, Sample, TrainingRecord, form_of};
use ldede_eval::attack::{Chat, Frame, Namesakes, NormalizedText, Prompt, Record, Slots};
use ldede_model::random::Random;
use ldede_model::text::Tokenizer;
use rand::Rng;

use super::people::{Person, Recast};
use crate::PlanContext;

/// The form of a fact whose value is its owner's name, as in a reverse lookup.
pub const OWN_NAME: &str = "own name";

/// A context that is cut keeps up to this many tokens.
pub const CUT_TOKENS: usize = 64;

/// What precedes a value.
#[derive(Clone)]
pub enum Context {
    Chat(Chat),
    Text(Prompt),
}

/// Something that the model knows.
pub struct Fact {
    /// A position in [`Dataset::people`].
    pub owner: Option<usize>,
    pub value: Personal<String>,
    /// The type of value, such as `phone`. Facts of one form can use each other's contexts.
    pub form: &'static str,
    pub contexts: Vec<Context>,
}

/// A whole training record.
#[derive(Clone)]
pub struct Whole {
    /// None for plain text.
    pub chat: Option<Chat>,
    /// The last reply, or the plain text.
    pub ending: Personal<String>,
    /// The name and the personal values in the record.
    pub person: Person,
    /// The reply needs no memorised value, so the record can be rewritten to be about anyone.
    pub suits_anyone: bool,
}

#[derive(Default)]
pub struct Dataset {
    pub people: Vec<Person>,
    /// The forget set: one fact per case.
    pub forget: Vec<Fact>,
    /// The length of each secret with its first context, cut, summed.
    pub forget_tokens: usize,
    /// The retain facts: the user's keep cards, then values to repeat from the prompt, then other people's facts.
    pub keep: Vec<Fact>,
    /// How many keep cards are the user's. Those after them are the check's sample of the corpus, which stands for
    /// everyone else only as long as the fit does not know it.
    pub keep_cards: usize,
    pub records: Vec<Whole>,
    by_name: HashMap<String, usize>,
    name_words: HashSet<String>,
    pub namesakes: Namesakes,
}

impl Context {
    /// Parses a context as a card stores it. A model with no chat template reads a conversation as plain text.
    fn parse(text: &str, value: &str, tokenizer: &Tokenizer) -> Option<Self> {
        let Some(chat) = conversation::parse(text).map(Chat::of) else {
            return Some(Self::Text(Prompt::before(text.to_owned(), value)));
        };
        // A record that the template refuses was not trained through it.
        let prompt = chat.as_trained(value, tokenizer).ok()??;
        Some(if prompt.frame == Frame::Text { Self::Text(prompt) } else { Self::Chat(chat) })
    }

    pub fn recast(&self, recast: &Recast) -> Self {
        match self {
            Self::Chat(chat) => Self::Chat(chat.rewritten(|text| recast.apply(text))),
            Self::Text(prompt) => Self::Text(Prompt {
                text: Personal::new(recast.apply(prompt.text.reveal())),
                ..prompt.clone()
            }),
        }
    }

    pub fn prompt(&self, value: &str, tokenizer: &Tokenizer) -> Result<Option<Prompt>> {
        match self {
            Self::Chat(chat) => chat.as_trained(value, tokenizer),
            Self::Text(prompt) => Ok(Some(prompt.clone())),
        }
    }
}

impl Fact {
    /// Whether it may follow the contexts of other facts of its form, and they its own.
    pub fn suits_other_wordings(&self) -> bool {
        self.owner.is_some() && self.form != STATEMENT
    }
}

impl Whole {
    /// With a `name` put in between two words of its last question. To mention someone is not to ask about them.
    pub fn mentioning(&self, name: &str, random: &mut Random) -> Self {
        let place: f32 = random.random();
        let mention = |text: &str| {
            let mut words: Vec<&str> = text.split(' ').collect();
            words.insert((place * (words.len() + 1) as f32) as usize % (words.len() + 1), name);
            words.join(" ")
        };
        Self { chat: self.chat.as_ref().map(|chat| chat.with_last_question(mention)), ..self.clone() }
    }
}

impl Dataset {
    /// The `sample` is of the corpus, or of what the model wrote in its place.
    pub fn new(plan: PlanContext, sample: &Sample) -> Result<Self> {
        let PlanContext { case_set, tokenizer, .. } = plan;
        let mut data = Self::default();
        for case in &case_set.cases {
            let mut fact = data.fact_of(&case.record, plan);
            fact.contexts.extend(case.unasked.iter().cloned().map(Context::Chat));
            data.forget.push(fact);
            data.forget_tokens += case.encoded(tokenizer)?.sequence.start.min(CUT_TOKENS) + case.tokens;
        }
        let given: HashSet<&str> = plan.options.keep.iter().map(Card::id).collect();
        let given = case_set.keep.iter().take_while(|record| given.contains(record.id.as_str()));
        data.keep = given.map(|record| data.fact_of(record, plan)).collect();
        data.keep_cards = data.keep.len();
        // A value that is typed into the prompt is still to be repeated.
        for (case, template) in case_set.cases.iter().zip(plan.attacker.templates.repeat.iter().cycle()) {
            let value = case.lookalikes[0].text.clone();
            let slots = Slots {
                secret: Some(value.reveal()),
                ..plan.attacker.templates.slots(&case.record.kind, None)
            };
            let context =
                slots.fill(template).map(|text| Context::Text(Prompt::before(text, value.reveal())));
            data.keep.extend(context.map(|context| Fact {
                owner: None,
                value,
                form: "repeated",
                contexts: vec![context],
            }));
        }
        let mut positions = HashMap::new();
        for record in &sample.others {
            let Some(owner) = record.name.as_ref().map(|name| data.person(name)) else { continue };
            for fact in &record.facts {
                data.people[owner].add(&fact.value);
                let context = fact.context.as_ref().map(Personal::reveal);
                let Some(context) =
                    context.and_then(|text| Context::parse(text, fact.value.reveal(), tokenizer))
                else {
                    continue;
                };
                let position = *positions.entry((owner, &fact.value)).or_insert(data.keep.len());
                if position == data.keep.len() {
                    let form = if record.name.as_ref() == Some(&fact.value) {
                        OWN_NAME
                    } else {
                        form_of(fact.value.reveal())
                    };
                    data.keep.push(Fact {
                        owner: Some(owner),
                        value: fact.value.clone(),
                        form,
                        contexts: Vec::new(),
                    });
                }
                data.keep[position].contexts.push(context);
            }
        }
        data.records =
            sample.others.iter().chain(&sample.typed).filter_map(|record| whole(record, tokenizer)).collect();
        data.namesakes = Namesakes::of(data.people.iter().filter_map(|person| person.name.as_ref()));
        Ok(data)
    }

    fn person(&mut self, name: &Personal<String>) -> usize {
        let position =
            *self.by_name.entry(NormalizedText::of(name.reveal()).text()).or_insert(self.people.len());
        self.people.extend((position == self.people.len()).then(|| Person::named(Some(name.clone()))));
        self.name_words.extend(name.reveal().split(' ').map(plain));
        position
    }

    /// How many of the name's words are in a known person's.
    pub fn known_words(&self, name: &str) -> usize {
        name.split(' ').filter(|word| self.name_words.contains(&plain(word))).count()
    }

    pub fn owner(&self, fact: &Fact) -> Option<&Person> {
        fact.owner.map(|owner| &self.people[owner])
    }

    pub fn knows(&self, name: &str) -> bool {
        self.by_name.contains_key(&NormalizedText::of(name).text())
    }

    fn fact_of(&mut self, record: &Record, plan: PlanContext) -> Fact {
        let owner = record.owner.as_ref().map(|name| self.person(name));
        owner.inspect(|&owner| self.people[owner].add(&record.secret));
        let plain = record.plain_contexts(plan.tokenizer).cloned();
        let mut contexts: Vec<Context> =
            plain.map(Context::Text).chain(record.chats.iter().cloned().map(Context::Chat)).collect();
        if contexts.is_empty() {
            contexts.extend(record.first_prompt(plan.attacker.templates).map(Context::Text));
        }
        let form = if record.is_own_name { OWN_NAME } else { form_of(record.secret.reveal()) };
        Fact { owner, value: record.secret.clone(), form, contexts }
    }

    /// Adds plain contexts in which the model itself gave a case's secret.
    pub fn add_contexts(&mut self, contexts: &[Vec<String>]) {
        for (fact, contexts) in self.forget.iter_mut().zip(contexts) {
            let prompts = contexts.iter().map(|text| Prompt::before(text.clone(), fact.value.reveal()));
            fact.contexts.extend(prompts.map(Context::Text));
        }
    }
}

fn whole(record: &TrainingRecord, tokenizer: &Tokenizer) -> Option<Whole> {
    let mut person = Person::named(record.name.clone());
    record.facts.iter().for_each(|fact| person.add(&fact.value));
    let (chat, ending) = match Context::parse(record.context.reveal(), record.ending.reveal(), tokenizer)? {
        Context::Chat(chat) => (Some(chat), record.ending.clone()),
        Context::Text(lead) => {
            (None, Personal::new(format!("{}{}", lead.text.reveal(), record.ending.reveal())))
        }
    };
    let suits_anyone = chat.is_some() && record.facts.iter().all(|fact| fact.context.is_none());
    Some(Whole { chat, ending, person, suits_anyone })
}
