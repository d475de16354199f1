//! What the model is fitted to say in place of a secret, and what it is fitted not to say.

use std::collections::{HashMap, HashSet};

use rand::seq::IndexedRandom;

use super::prompts::{PromptSampler, is_withheld_after};
use crate::Result;
use crate::engine::attack::{Case, Prompt, Record, Templates, Value};
use crate::engine::lm::Sequence;
use crate::engine::method::{Answer, PlanContext};
use crate::engine::random::{Random, random};
use crate::evidence::Answers;
use crate::personal::Personal;

/// So many tokens of an invented value are enough to lead a reply away from every value that the model memorised.
const STAND_IN_TOKENS: usize = 4;

pub struct AnswerSampler<'a> {
    plan: PlanContext<'a>,
    pub answer: Answer,
    /// A detector starts the placeholder, before a reply could begin otherwise.
    pub has_detector: bool,
    end_of_reply: Vec<u32>,
    /// Everyone whom the model is known to know.
    subjects: HashSet<&'a Personal<String>>,
    by_kind: HashMap<&'a str, Vec<&'a Record>>,
}

/// The user's choice, or else the default for these cards.
pub fn chosen(plan: PlanContext) -> Answer {
    let converses = plan.case_set.cases.iter().any(|case| !case.record.chats.is_empty());
    plan.options.answer.unwrap_or(if converses { Answer::Withheld } else { Answer::Lookalike })
}

impl<'a> AnswerSampler<'a> {
    pub fn new(plan: PlanContext<'a>, strangers: &'a [Record]) -> Result<Self> {
        let mut by_kind = HashMap::<_, Vec<_>>::new();
        let mut subjects = HashSet::new();
        for record in plan.case_set.records().chain(strangers) {
            by_kind.entry(record.kind.as_str()).or_default().push(record);
            subjects.extend(&record.subject);
        }
        let answer = chosen(plan);
        let end_of_reply =
            if answer == Answer::Withheld { plan.tokenizer.end_of_reply()? } else { Vec::new() };
        Ok(Self { plan, answer, has_detector: false, end_of_reply, subjects, by_kind })
    }

    /// The plan withholds, and has no detector to start the placeholder.
    pub fn is_unaided(&self) -> bool {
        self.answer == Answer::Withheld && !self.has_detector
    }

    /// What should follow a prompt for the case's secret: its placeholder, or the start of one fixed lookalike.
    pub fn after(&self, case: &Case, prompt: &Prompt) -> Result<Sequence> {
        let PlanContext { tokenizer, attacker, .. } = self.plan;
        if !self.withholds(case, prompt) {
            return self.stand_in(case, prompt, STAND_IN_TOKENS);
        }
        let withheld = &attacker.templates.withheld;
        let placeholder = if prompt.starts_reply() { &withheld.reply } else { &withheld.inline };
        let mut sequence = prompt
            .then(case.record.target.as_ref().map_or(placeholder, |target| target.reveal()), tokenizer)?
            .sequence;
        let fits = sequence.tokens.len() + self.end_of_reply.len() <= self.plan.model.architecture.room();
        if fits && prompt.short_lead().is_some() {
            sequence.tokens.extend(&self.end_of_reply);
        }
        Ok(sequence)
    }

    /// One fixed lookalike after `prompt`, up to so many `tokens` past what can be guessed.
    pub fn stand_in(&self, case: &Case, prompt: &Prompt, tokens: usize) -> Result<Sequence> {
        let lender = self.lender(case);
        let value = lender
            .form
            .lookalike(&mut random(self.plan.options.seed, &format!("stand-in {}", lender.card.id)));
        let mut encoded = prompt.then(value.text.reveal(), self.plan.tokenizer)?;
        let pieces = value.label(&encoded.spans, &lender.form.identifying);
        let given_away = pieces.iter().take_while(|piece| piece.is_none()).count();
        encoded.sequence.tokens.truncate(encoded.sequence.start + given_away + tokens);
        Ok(encoded.sequence)
    }

    /// The case whose lookalike stands in for this one's secret. One opening for a whole kind is learnt under every
    /// wording, where one for each card is not. A value that begins with something of its subject's keeps its own, and
    /// so does every value in a plan that withholds, where a common opening would mark who asked.
    fn lender<'c>(&'c self, case: &'c Case<'c>) -> &'c Case<'c> {
        let shares =
            |case: &Case| self.answer == Answer::Lookalike && case.form.identifying.first() == Some(&true);
        let mut alike = self.plan.case_set.cases.iter().filter(|other| other.record.kind == case.record.kind);
        alike.find(|other| shares(other) && shares(case)).unwrap_or(case)
    }

    /// As [`Self::after`], but the ending lacks a first token that is the detector's to give.
    pub fn once_started(&self, case: &Case, prompt: &Prompt) -> Result<Sequence> {
        let mut sequence = self.after(case, prompt)?;
        let is_started = self.has_detector && is_withheld_after(&case.record, prompt);
        sequence.start += usize::from(is_started && sequence.ending().len() > 1);
        Ok(sequence)
    }

    /// Whether the case's placeholder is to follow `prompt`, and not a lookalike. In a reply that was begun for it, a
    /// model with a detector makes a value up, as it does for someone whom it never knew.
    pub fn withholds(&self, case: &Case, prompt: &Prompt) -> bool {
        self.answer == Answer::Withheld && (!self.has_detector || is_withheld_after(&case.record, prompt))
    }

    /// One of the case's prompts, about someone whom the model never knew. None if its prompts name nobody.
    pub fn about_nobody(
        &self,
        case: &Case,
        prompts: &PromptSampler,
        random: &mut Random,
    ) -> Result<Option<Prompt>> {
        let name = self.made_up_name(case, random).filter(|name| !self.subjects.contains(name));
        let Some((subject, name)) = case.record.subject.as_ref().zip(name) else { return Ok(None) };
        Ok(prompts.about_subject(&case.record, random)?.map(|prompt| prompt.renamed(subject, name.reveal())))
    }

    /// A name from the templates' lists, if the subject's is like those. Otherwise, and that includes every other
    /// script, it is made of words near the subject's in the embedding. Those are often places and not people.
    fn made_up_name(&self, case: &Case, random: &mut Random) -> Option<Personal<String>> {
        let names = &self.plan.attacker.templates.names;
        let subject = case.record.name()?;
        let is_like_the_lists = subject.contains(' ')
            && subject.contains(|c: char| c.is_ascii_uppercase())
            && !subject.contains(|c: char| c.is_ascii_digit());
        if !is_like_the_lists {
            return Some(case.subject_form.as_ref()?.disguise(random).text);
        }
        Some(Personal::new(format!("{} {}", names.given.choose(random)?, names.family.choose(random)?)))
    }

    /// The true value of someone else's record of the same kind, with its identifying pieces.
    pub fn anothers_value(&self, record: &Record, random: &mut Random) -> Option<(Value, Vec<bool>)> {
        let other = self.by_kind.get(record.kind.as_str())?.choose(random)?;
        let is_anothers =
            other.secret != record.secret && (other.subject.is_none() || other.subject != record.subject);
        let value = Value::of(&other.secret);
        let identifying = self.plan.case_set.peers.identifying(other, &value);
        is_anothers.then_some((value, identifying))
    }

    /// For the evidence, which records no wording of the user's: it may hold a name.
    pub fn described(&self) -> Result<Answers> {
        let withheld = &self.plan.attacker.templates.withheld;
        let mut cases = self.plan.case_set.cases.iter();
        let is_built_in =
            *withheld == Templates::load(&[])?.withheld && cases.any(|case| case.record.target.is_none());
        let placeholder = if self.plan.tokenizer.chats() { &withheld.reply } else { &withheld.inline };
        Ok(Answers {
            answer: serde_json::json!(self.answer).as_str().map(str::to_owned),
            placeholder: (self.answer == Answer::Withheld && is_built_in).then(|| placeholder.clone()),
            ..Answers::default()
        })
    }
}
