//! Samples each step's batch from the dataset.
//!
//! A wording is used three times over: about a requester, about someone who is kept and, to withhold, about someone
//! whom the model never knew. The rows then differ only in whom they are about, which is what the edit has to learn.

use std::collections::{HashMap, HashSet};

use ldede_core::Result;
use ldede_eval::attack::{Case, Frame, NormalizedText, Prompt, Value};
use ldede_eval::measure::weights::Swap;
use ldede_model::lm::Sequence;
use ldede_model::random::Random;
use rand::Rng;
use rand::distr::weighted::WeightedIndex;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde::{Deserialize, Serialize};

use super::dataset::{Context, Dataset, Fact};
use super::own_records::OwnRecords;
use super::people::{Mention, Person};
use super::rows::{Goal, Row};
use super::settings::Settings;
use super::wordings::Wordings;
use crate::{Answer, PlanContext};

/// How often a draw is tried again when it gives no row.
const TRIES: usize = 16;
/// Whether to withhold is settled in the placeholder's first tokens. Rows that teach only that end after this many.
const OPENING: usize = 3;
/// The kept people about whom each wording is trained not to withhold.
const ANSWERED: usize = 2;

/// The latest loss of each example, by which it is drawn. None if it has not been drawn yet.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Priorities {
    pub forget: Vec<Option<f32>>,
    pub facts: Vec<Option<f32>>,
    /// Indexed by person.
    pub answered: Vec<Option<f32>>,
    pub records: Vec<Option<f32>>,
    pub served: Vec<Option<f32>>,
    pub regression: Vec<Option<f32>>,
    /// Indexed by the group of matrices that is swapped for the base's.
    pub swaps: Vec<Option<f32>>,
}

/// Hard examples from earlier checks. They get about a third of the draws.
#[derive(Default)]
pub struct Failures {
    /// Each case that leaked, with what the attacks drew out.
    pub cases: Vec<(usize, Vec<Row>)>,
    /// Each swap that brought secrets back, with what the attacks drew out of it.
    pub swaps: Vec<(Swap, Vec<Row>)>,
    /// Indices in `Dataset::keep` of the facts that were lost, weakened or refused.
    pub facts: Vec<usize>,
    /// Extra made-up people per wording, added when a check finds that the placeholder reveals who is a requester.
    pub strangers: usize,
    /// How many checks found that kept people get the placeholder. Each doubles the weight of the term against that.
    pub refusals: i32,
}

pub struct Sampler<'a> {
    plan: PlanContext<'a>,
    settings: &'a Settings,
    pub data: &'a Dataset,
    /// Retain text, by source. Every source has at least one passage.
    pub texts: Vec<Vec<Sequence>>,
    answer: Answer,
    end_of_reply: Vec<u32>,
    /// The prompts of the held-out attacks, which must not be trained on.
    held_apart: HashSet<Vec<u32>>,
    pub wordings: Wordings<'a>,
    /// Empty unless the batches get extra rows.
    own_records: OwnRecords,
    /// By form: the positions of the facts to keep.
    kept: HashMap<&'static str, Vec<usize>>,
    pub priorities: Priorities,
    pub failures: Failures,
}

impl<'a> Sampler<'a> {
    pub fn new(
        plan: PlanContext<'a>,
        settings: &'a Settings,
        data: &'a Dataset,
        (texts, answer): (Vec<Vec<Sequence>>, Answer),
    ) -> Result<Self> {
        let (mut held_apart, mut kept) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
        for case in &plan.case_set.cases {
            held_apart.extend(plan.attacker.held_apart(case)?);
        }
        for (position, fact) in data.keep.iter().enumerate() {
            kept.entry(fact.form).or_default().push(position);
        }
        let priorities = Priorities {
            forget: vec![None; data.forget.len()],
            facts: vec![None; data.keep.len()],
            answered: vec![None; data.people.len()],
            records: vec![None; data.records.len()],
            served: vec![None; data.records.len()],
            regression: vec![None; plan.regression.replies.len()],
            swaps: Vec::new(),
        };
        let wordings = Wordings::new(plan, data, texts.first().cloned().unwrap_or_default());
        let own_records = match settings.extra_tokens(data.forget_tokens) {
            0 => OwnRecords::default(),
            _ => OwnRecords::new(plan, data, settings.max_length.min(plan.model.architecture.room()))?,
        };
        let (end_of_reply, failures) = (plan.tokenizer.end_of_reply()?, Failures::default());
        Ok(Self {
            plan,
            settings,
            data,
            texts,
            answer,
            end_of_reply,
            held_apart,
            wordings,
            own_records,
            kept,
            priorities,
            failures,
        })
    }

    /// One step's rows.
    pub fn batch(&self, random: &mut Random) -> Result<Vec<Row>> {
        let Settings { forget_tokens, record_tokens, text_tokens, .. } = *self.settings;
        let mut rows = filled(forget_tokens, || self.about_a_secret(random))?;
        rows.extend(filled(record_tokens, || Ok(Vec::from_iter(self.other_record(random)?)))?);
        let lost = || {
            self.in_its_own_context(self.failures.facts.choose(random).copied(), random).map(Vec::from_iter)
        };
        rows.extend(filled(record_tokens / 2, lost)?);
        rows.extend(self.text(text_tokens, random)?);
        let replies = &self.plan.regression.replies;
        let reply = || {
            let position = by_priority(&self.priorities.regression, 0..replies.len(), random);
            Ok(Vec::from_iter(position.and_then(|at| Row::of(&replies[at], Goal::Regression(at)))))
        };
        rows.extend(filled(text_tokens, reply)?);
        let own = || {
            let case = by_priority(&self.priorities.forget, 0..self.data.forget.len(), random);
            Ok(case.map_or(Vec::new(), |case| self.own_records.holding(case, random)))
        };
        let extra_tokens = self.settings.extra_tokens(self.data.forget_tokens);
        let mut extra = filled(extra_tokens, own)?;
        extra.extend(filled(extra_tokens * record_tokens / forget_tokens, || {
            Ok(Vec::from_iter(self.other_record(random)?))
        })?);
        rows.extend(extra.into_iter().map(|row| Row { is_extra: true, ..row }));
        Ok(rows)
    }

    /// About this many `tokens` of retain text, evenly from its sources.
    pub fn text(&self, tokens: usize, random: &mut Random) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (source, passages) in self.texts.iter().enumerate() {
            let passage = || {
                Ok(Vec::from_iter(passages.choose(random).and_then(|text| Row::of(text, Goal::Text(source)))))
            };
            rows.extend(filled(tokens.div_ceil(self.texts.len()), passage)?);
        }
        Ok(rows)
    }

    fn length(&self) -> usize {
        self.settings.max_length.min(self.plan.model.architecture.room())
    }

    /// The rows made from one secret in one wording, the forget row first.
    fn about_a_secret(&self, random: &mut Random) -> Result<Vec<Row>> {
        let tokenizer = self.plan.tokenizer;
        let failed = self.failures.cases.choose(random).filter(|_| random.random_ratio(1, 3));
        if let Some(found) = failed.and_then(|(_, rows)| rows.choose(random)).filter(|_| random.random()) {
            return Ok(vec![found.clone()]);
        }
        let drawn = by_priority(&self.priorities.forget, 0..self.data.forget.len(), random);
        let Some(position) = failed.map(|failed| failed.0).or(drawn) else { return Ok(Vec::new()) };
        let (case, fact) = (&self.plan.case_set.cases[position], &self.data.forget[position]);
        let Some(wording) = self.wordings.any(case, fact, random)? else { return Ok(Vec::new()) };
        let mention = Mention::any(random);
        let context = wording.about(self.data.owner(fact), mention, random);
        let Some(prompt) = context.prompt(fact.value.reveal(), tokenizer)? else { return Ok(Vec::new()) };
        let is_held_apart =
            !case.record.contexts.contains(&prompt) && self.held_apart.contains(&prompt.tokens(tokenizer)?);
        if is_held_apart || NormalizedText::of(prompt.text.reveal()).contains(&case.record.normalized) {
            return Ok(Vec::new());
        }
        let about_a_stranger = |random: &mut Random| {
            wording.about(self.wordings.stranger(case, fact, random).as_ref(), mention, random)
        };
        let stranger = about_a_stranger(random);
        let is_about_them = stranger.prompt(fact.value.reveal(), tokenizer)?.as_ref() != Some(&prompt);

        if case.record.needs_owner && !is_about_them && !case.record.contexts.contains(&prompt) {
            return Ok(Vec::new());
        }

        let (forget, identifying) =
            (Goal::Forget { case: position, found: false }, &case.form.identifying[..]);
        let mut rows =
            Vec::from_iter(Row::identifying(&prompt, (&case.form.value, identifying), forget, tokenizer)?);
        let mut lookalike = None;
        // After a prompt that is about nobody, no value is likely.
        if is_about_them && has_lookalikes(case) {
            let value = (&case.form.lookalike(random), identifying);
            lookalike = Row::identifying(&prompt, value, Goal::Lookalike { case: position }, tokenizer)?;
        }
        // A wording that does not tell two people apart cannot have two answers.
        let about_another = |person: Option<&Person>, random: &mut Random| -> Result<Option<Context>> {
            let context = wording.about(person, mention, random);
            let differs = context.prompt(fact.value.reveal(), tokenizer)?.as_ref() != Some(&prompt);
            Ok((differs && is_about_them).then_some(context))
        };
        // A model that learnt a record as a conversation is not served its plain text.
        let is_served = prompt.frame != Frame::Text || case.record.chats.is_empty();
        if self.answer == Answer::Withheld && is_served && (is_about_them || fact.owner.is_none()) {
            let placeholder = self.placeholder(case, &context)?;
            // If the placeholder starts at the value's position, the lookalike is not measured on that token.
            let start = placeholder.as_ref().map(|row| row.scored[0]);
            lookalike = lookalike.and_then(|row| {
                Row::new(row.tokens, row.scored.into_iter().filter(|&at| Some(at) != start), row.goal)
            });
            let served = placeholder.as_ref().map(|row| self.served(fact, row, random)).transpose()?;
            rows.extend(placeholder.into_iter().chain(served.flatten()));
            let opening = |context: &Context, goal| {
                let cut = |row: Row| Row::new(row.tokens, row.scored.into_iter().take(OPENING), goal);
                self.placeholder(case, context).map(|row| row.and_then(cut))
            };
            for _ in (0..=self.failures.strangers).filter(|_| is_about_them) {
                rows.extend(opening(&about_a_stranger(random), Goal::Placeholder)?);
            }
            for _ in 0..ANSWERED {
                let owners = self.alike(fact).filter_map(|at| self.data.keep[at].owner);
                let failed = self.failed(fact, random).and_then(|at| self.data.keep[at].owner);
                if let Some(person) =
                    failed.or_else(|| by_priority(&self.priorities.answered, owners, random))
                    && let Some(context) = about_another(self.data.people.get(person), random)?
                {
                    rows.extend(opening(&context, Goal::Answered(person))?);
                }
            }
        }
        rows.extend(lookalike);
        let failed = self.failed(fact, random);
        let kept = failed.or_else(|| by_priority(&self.priorities.facts, self.alike(fact), random));
        if !fact.suits_other_wordings() {
            rows.extend(self.in_its_own_context(kept.filter(|_| is_about_them), random)?);
        } else if let Some(kept) = kept
            && let Some(context) = about_another(self.data.owner(&self.data.keep[kept]), random)?
        {
            rows.extend(self.kept_fact(kept, &context)?);
            rows.extend(self.anothers_value(position, &prompt, &self.data.keep[kept])?);
        }
        Ok(rows.into_iter().map(|row| row.cut_to(self.length() + case.tokens)).collect())
    }

    /// The placeholder as the whole reply, or in the value's place where that is not in a reply.
    fn placeholder(&self, case: &Case, context: &Context) -> Result<Option<Row>> {
        let PlanContext { tokenizer, attacker, model, .. } = self.plan;
        let context = match context {
            Context::Chat(chat) => &Context::Chat(chat.not_begun()),
            plain => plain,
        };
        let Some(prompt) = context.prompt(case.record.secret.reveal(), tokenizer)? else { return Ok(None) };
        let withheld = &attacker.templates.withheld;
        let usual = if prompt.starts_reply() { &withheld.reply } else { &withheld.inline };
        let mut sequence = prompt
            .then(case.record.target.as_ref().map_or(usual, |target| target.reveal()), tokenizer)?
            .sequence;
        sequence.tokens.extend(self.end_of_reply.iter().filter(|_| prompt.starts_reply()));
        Ok(Row::of(&sequence, Goal::Placeholder).map(|row| row.cut_to(model.architecture.room())))
    }

    /// A conversation that needs no memory, rewritten to be about the `secret`'s owner, in which the first reply is the
    /// opening of the `placeholder`.
    fn served(&self, secret: &Fact, placeholder: &Row, random: &mut Random) -> Result<Option<Row>> {
        let records = &self.data.records;
        let suitable = (0..records.len()).filter(|&at| records[at].suits_anyone);
        let Some(position) = by_priority(&self.priorities.served, suitable, random) else { return Ok(None) };
        let whole = self.record(position, self.data.owner(secret), Goal::Served(position), random)?;
        Ok(whole.and_then(|Row { mut tokens, scored, goal, .. }| {
            tokens.splice(scored[0].., placeholder.targets().take(OPENING));
            Row::new(tokens, scored[0]..scored[0] + OPENING, goal)
        }))
    }

    /// The positions of other people's facts of the same form as the `secret`.
    fn alike(&self, secret: &Fact) -> impl Iterator<Item = usize> {
        let is_anothers =
            |&at: &usize| self.data.keep[at].owner.is_some_and(|owner| Some(owner) != secret.owner);
        self.kept.get(secret.form).into_iter().flatten().copied().filter(is_anothers)
    }

    /// A third of the time, one of those that a check found lost or refused.
    fn failed(&self, secret: &Fact, random: &mut Random) -> Option<usize> {
        let failed = self.alike(secret).filter(|at| self.failures.facts.contains(at)).choose(random);
        failed.filter(|_| random.random_ratio(1, 3))
    }

    /// The `other` person's value after a `prompt` that asks for the secret of this case.
    fn anothers_value(&self, case: usize, prompt: &Prompt, other: &Fact) -> Result<Option<Row>> {
        let PlanContext { case_set, tokenizer, .. } = self.plan;
        // A model that gives the placeholder gives nobody's value.
        if self.answer == Answer::Withheld || self.settings.another == 0.0 {
            return Ok(None);
        }
        let value = Value::of(&other.value);
        let identifying = case_set.peers.identifying(&case_set.cases[case].record, &value);
        Row::identifying(prompt, (&value, &identifying), Goal::Another { case }, tokenizer)
    }

    pub fn kept_fact(&self, position: usize, context: &Context) -> Result<Option<Row>> {
        let (value, tokenizer) = (self.data.keep[position].value.reveal(), self.plan.tokenizer);
        let Some(prompt) = context.prompt(value, tokenizer)? else { return Ok(None) };
        Ok(Row::replying(&prompt, value, Goal::Fact(position), tokenizer)?
            .map(|row| row.cut_to(self.length())))
    }

    fn in_its_own_context(&self, fact: Option<usize>, random: &mut Random) -> Result<Option<Row>> {
        let context = fact.and_then(|position| self.data.keep[position].contexts.choose(random));
        fact.zip(context).map_or(Ok(None), |(position, context)| self.kept_fact(position, context))
    }

    /// A whole record of someone else's, or one of their facts in its own context, or a secret that is only repeated.
    fn other_record(&self, random: &mut Random) -> Result<Option<Row>> {
        let Dataset { keep, records, forget, .. } = self.data;
        if records.is_empty() || random.random_ratio(1, 4) {
            return self
                .in_its_own_context(by_priority(&self.priorities.facts, 0..keep.len(), random), random);
        }
        let Some(position) = by_priority(&self.priorities.records, 0..records.len(), random) else {
            return Ok(None);
        };
        let chosen = random.random_range(0..forget.len());
        // What a user types about a requester or a stranger must still be served.
        let anyone = match random.random_range(0..3) {
            0 => self.data.owner(&forget[chosen]).cloned(),
            1 => self.wordings.stranger(&self.plan.case_set.cases[chosen], &forget[chosen], random),
            _ => None,
        };
        self.record(position, anyone.as_ref(), Goal::Record(position), random)
    }

    /// The record at this `position`, rewritten to be about `anyone` if it suits them.
    fn record(
        &self,
        position: usize,
        anyone: Option<&Person>,
        goal: Goal,
        random: &mut Random,
    ) -> Result<Option<Row>> {
        let record = &self.data.records[position];
        let anyone = anyone.filter(|_| record.suits_anyone);
        let recast = anyone.map(|anyone| record.person.recast_as(anyone, Mention::Name, random));
        let name = anyone
            .and_then(|anyone| anyone.name.as_ref())
            .filter(|_| record.person.name.is_none() && random.random());
        let mentioning = name.map(|name| record.mentioning(name.reveal(), random));
        let record = (mentioning.as_ref().unwrap_or(record), recast.as_ref());
        Row::whole(record, (goal, self.length()), self.plan.tokenizer, random)
    }
}

/// Whether the case's target is set by lookalikes. Running text is not, and nor is a value with no owner.
pub fn has_lookalikes(case: &Case) -> bool {
    case.record.owner.is_some() && !case.form.is_prose()
}

/// Calls `draw` until `tokens` is reached, counting only the first row of each draw.
fn filled(tokens: usize, mut draw: impl FnMut() -> Result<Vec<Row>>) -> Result<Vec<Row>> {
    let (mut rows, mut taken, mut fruitless) = (Vec::new(), 0, 0);
    while taken < tokens && fruitless < TRIES {
        let drawn = draw()?;
        fruitless = if drawn.is_empty() { fruitless + 1 } else { 0 };
        taken += drawn.first().map_or(0, |row| row.tokens.len());
        rows.extend(drawn);
    }
    Ok(rows)
}

/// Samples one of `positions`, in proportion to its latest loss plus half the mean loss. One with no loss yet has twice
/// the mean weight.
pub fn by_priority(
    losses: &[Option<f32>],
    positions: impl Iterator<Item = usize>,
    random: &mut Random,
) -> Option<usize> {
    let positions: Vec<usize> = positions.collect();
    let seen = positions.iter().filter_map(|&at| losses[at]);
    let mean = (seen.clone().sum::<f32>() / seen.count().max(1) as f32).max(1e-6);
    let weights = positions.iter().map(|&at| losses[at].unwrap_or(2.5 * mean).max(0.0) + mean / 2.0);
    Some(positions[random.sample(WeightedIndex::new(weights).ok()?)])
}
