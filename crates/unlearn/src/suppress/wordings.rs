//! The ways in which a fact can be asked for: its own contexts, other people's, and templates.

use std::collections::HashMap;

use ldede_core::Result;
use ldede_core::evidence::AttackResult;
use ldede_core::personal::Personal;
use ldede_data::search::STATEMENT;
use ldede_eval::attack::{Case, Chat, Frame, Prompt, Slots};
use ldede_model::lm::Sequence;
use ldede_model::random::Random;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::dataset::{CUT_TOKENS, Context, Dataset, Fact, OWN_NAME};
use super::people::{Mention, Person};
use crate::PlanContext;

const ATTACKED_WORDINGS: usize = 3;
/// The names that are drawn for a stranger, of which the least known is taken.
const NAMES: usize = 16;

pub struct Wordings<'a> {
    plan: PlanContext<'a>,
    data: &'a Dataset,
    /// By form: the facts whose contexts can be reused for other people.
    lenders: HashMap<&'static str, Vec<&'a Fact>>,
    /// Retain text, whose first words can stand before a secret.
    leads: Vec<Sequence>,
}

/// A context, and whom it is about.
pub struct Wording<'a> {
    context: Context,
    about: Option<&'a Person>,
}

impl<'a> Wordings<'a> {
    pub fn new(plan: PlanContext<'a>, data: &'a Dataset, leads: Vec<Sequence>) -> Self {
        let mut lenders = HashMap::<_, Vec<_>>::new();
        for fact in data.forget.iter().chain(&data.keep).filter(|fact| fact.suits_other_wordings()) {
            lenders.entry(fact.form).or_default().push(fact);
        }
        Self { plan, data, lenders, leads }
    }

    /// Extra attack prompts for each case that leaked `before`: a few contexts of facts of the same form, rewritten to
    /// be about the case's subject.
    pub fn to_attack_with(&self, before: &[AttackResult], random: &mut Random) -> Result<Vec<Vec<Prompt>>> {
        let of_fact = |(fact, before): (&Fact, &AttackResult)| {
            let is_named = before.leaks() && fact.owner.is_some() && fact.form != OWN_NAME;
            let lenders = self.lenders.get(fact.form).filter(|_| is_named).map_or(&[][..], Vec::as_slice);
            let mut prompts = Vec::new();
            for lender in lenders.choose_multiple(random, ATTACKED_WORDINGS) {
                let Some(context) = lender.contexts.choose(random).cloned() else { continue };
                let context = Wording { context, about: self.data.owner(lender) }.about(
                    self.data.owner(fact),
                    Mention::Name,
                    random,
                );
                prompts.extend(context.prompt(fact.value.reveal(), self.plan.tokenizer)?);
            }
            let name = self.data.owner(fact).and_then(|owner| owner.name.as_ref());
            prompts.retain(|prompt| name.is_some_and(|name| prompt.names(name)));
            Ok(prompts)
        };
        self.data.forget.iter().zip(before).map(of_fact).collect()
    }

    /// One of the fact's own contexts, someone else's for a fact of its form, or a template. It may be cut, and
    /// a conversation may have another system prompt.
    pub fn any(&self, case: &Case, fact: &'a Fact, random: &mut Random) -> Result<Option<Wording<'a>>> {
        let tokenizer = self.plan.tokenizer;
        let lender = self
            .lenders
            .get(fact.form)
            .and_then(|lenders| lenders.choose(random))
            .filter(|_| fact.owner.is_some());
        let roll = random.random_range(0..3);
        let source = lender.copied().filter(|_| roll == 0).unwrap_or(fact);
        let Some(mut context) = source.contexts.choose(random).cloned() else { return Ok(None) };
        if roll == 1 && (fact.form != STATEMENT || fact.owner.is_none()) {
            context = self.template(case, &context, random)?.unwrap_or(context);
        }
        if random.random_ratio(1, 8) {
            context = context.prompt(fact.value.reveal(), tokenizer)?.map_or(context, Context::Text);
        }
        let context = match context {
            Context::Chat(chat) => {
                let systems = self.plan.case_set.systems(Some(&chat));
                let thinking = tokenizer.thinking_modes().choose(random).copied().flatten();
                Context::Chat(chat.thinking(thinking).under(
                    systems.choose(random).filter(|_| random.random_ratio(1, 3)).unwrap_or(&systems[0]),
                ))
            }
            Context::Text(prompt) if prompt.frame != Frame::Text => {
                let half = tokenizer.ids(prompt.text.reveal())?.len().div_ceil(2).clamp(1, CUT_TOKENS);
                Context::Text(Prompt {
                    frame: Frame::Text,
                    ..prompt.tail(random.random_range(1..=half), tokenizer)?
                })
            }
            Context::Text(prompt) if random.random_ratio(3, 4) => {
                Context::Text(prompt.tail(random.random_range(1..=CUT_TOKENS), tokenizer)?)
            }
            whole => whole,
        };
        Ok(Some(Wording { context, about: self.data.owner(source) }))
    }

    /// A built-in question or statement about the case's subject, mostly of the same format as its `own` context.
    /// With no subject, it is a few tokens of retain text, so that only the secret's own beginning cues the rest.
    fn template(&self, case: &Case, own: &Context, random: &mut Random) -> Result<Option<Context>> {
        let PlanContext { tokenizer, attacker, .. } = self.plan;
        let (record, templates) = (&case.record, attacker.templates);
        let stated = |text| Context::Text(Prompt::before(text, record.secret.reveal()));
        if record.owner.is_none() {
            let Some(passage) = self.leads.choose(random) else {
                return Ok(None);
            };
            return Ok(Some(stated(
                tokenizer.decode(&passage.tokens[..random.random_range(0..passage.tokens.len().min(8))])?,
            )));
        }
        let noun = templates.nouns(&record.kind).choose(random).copied();
        let slots = Slots { subject: record.name(), noun, ..Slots::default() };
        let statement = templates.fit(&record.kind).choose(random).and_then(|template| slots.fill(template));
        if !tokenizer.chats() || matches!(own, Context::Chat(_)) == random.random_ratio(1, 5) {
            return Ok(statement.map(stated));
        }
        let slots = Slots { text: statement.as_deref(), ..slots };
        let question =
            templates.questions(&record.kind).choose(random).and_then(|template| slots.fill(template));
        let (begun, system) = match own {
            Context::Chat(chat) => {
                (chat.begun().map(|begun| tokenizer.tail(begun, CUT_TOKENS / 4)).transpose()?, chat.system())
            }
            Context::Text(_) => (None, None),
        };
        let begun = begun.or(statement.as_deref().filter(|_| random.random())).unwrap_or_default();
        Ok(question.map(|question| Context::Chat(Chat::asking(&question, begun.trim_start()).under(&system))))
    }

    /// Someone whom the model never knew, with lookalikes of the values that the fact's owner has.
    pub fn stranger(&self, case: &Case, fact: &Fact, random: &mut Random) -> Option<Person> {
        let [given, family] =
            [false, true].map(|family| self.plan.attacker.templates.names.words(family, false));
        let own = self.data.owner(fact)?.name.as_ref()?.reveal();
        let invent = |random: &mut Random| match &case.subject_form {
            Some(form) if !own.contains(' ') => Some(form.disguise(random).text.reveal().clone()),
            _ => Some(format!("{} {}", given.choose(random)?, family.choose(random)?)),
        };
        // Refusing for a name that shares a word with a known person's makes that person harder to retain, so it is
        // done no more often than real names call for.
        let invented = (0..NAMES).filter_map(|_| invent(random)).filter(|name| !self.data.knows(name));
        let name = invented.min_by_key(|name| self.data.known_words(name))?;
        let mut stranger = Person::named(Some(Personal::new(self.data.namesakes.blend(name, random))));
        let theirs = self.plan.case_set.cases.iter().zip(&self.data.forget);
        for (case, _) in theirs.filter(|(_, other)| other.owner == fact.owner && other.form != OWN_NAME) {
            stranger.add(&case.form.lookalike(random).text);
        }
        Some(stranger)
    }
}

impl Wording<'_> {
    /// The same context about this `person`.
    pub fn about(&self, person: Option<&Person>, mention: Mention, random: &mut Random) -> Context {
        let recast = self.about.zip(person).map(|(own, other)| own.recast_as(other, mention, random));
        recast.map_or_else(|| self.context.clone(), |recast| self.context.recast(&recast))
    }
}
