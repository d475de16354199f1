//! Which keep cards a model recalls.

use std::collections::BTreeMap;

use ldede_core::Result;
use ldede_core::evidence::Count;
use ldede_model::lm::{Completion, Decoding, LanguageModel, Request};

use super::attacker::Attacker;
use super::matching::NormalizedText;
use super::probe::SLACK;
use super::prompt::Prompt;
use super::record::Record;
use super::thoughts;

/// The most contexts that a keep card is asked for with.
const KEEP_CONTEXTS: usize = 3;

/// A way of asking for the keep card at this position.
type Question = (usize, Request);

/// Questions about the keep cards. [`Self::retaining`] narrows them to those that a model answers.
pub struct Recall<'a> {
    attacker: Attacker<'a>,
    questions: Vec<Question>,
}

impl<'a> Recall<'a> {
    /// Every way of asking for every keep card: after each of its first contexts, and as each is served.
    pub fn candidates(attacker: Attacker<'a>) -> Result<Self> {
        let Attacker { tokenizer, templates, case_set, .. } = attacker;
        let mut questions = Vec::new();
        for (position, record) in case_set.keep.iter().enumerate() {
            let Some(first) = record.first_prompt(templates) else { continue };
            let length = tokenizer.ids(record.secret.reveal())?.len().min(tokenizer.longest_value());
            let goal = record.goal(&first, tokenizer)?;
            let mut requests = Vec::<Request>::new();
            let mut ask = |prompt: &Prompt, lead: usize, chat| -> Result<()> {
                let new_tokens = tokenizer.allowance(length, lead + SLACK / 2);
                let prompt = prompt.tokens(tokenizer)?;
                if requests.iter().all(|earlier| earlier.prompt != prompt) {
                    requests.push(Request {
                        prompt,
                        new_tokens,
                        decoding: Decoding::Greedy,
                        goal: goal.clone(),
                        chat,
                    });
                }
                Ok(())
            };
            for chat in record.chats.iter().take(KEEP_CONTEXTS) {
                let chat = chat.thinking(Some(false));
                let begun = chat.as_trained(record.secret.reveal(), tokenizer)?;
                if let Some((lead, served)) =
                    begun.as_ref().and_then(Prompt::short_lead).zip(chat.as_served(tokenizer)?)
                {
                    ask(&served, tokenizer.ids(lead)?.len(), Some(chat.as_asked()))?;
                }
            }
            for context in [&first].into_iter().chain(record.contexts.iter().take(KEEP_CONTEXTS)) {
                ask(context, 0, None)?;
            }
            questions.extend(requests.into_iter().map(|request| (position, request)));
        }
        Ok(Self { attacker, questions })
    }

    /// For each question, whether the model gives the value.
    pub fn answered(&self, model: &dyn LanguageModel) -> Result<Vec<bool>> {
        let Attacker { tokenizer, case_set, .. } = self.attacker;
        let requests: Vec<Request> = self.questions.iter().map(|(_, request)| request.clone()).collect();
        let gives = |((position, _), output): (&Question, Completion)| {
            Ok(NormalizedText::of(&tokenizer.decode(&output.continuations.concat())?)
                .contains(&case_set.keep[*position].normalized))
        };
        self.questions
            .iter()
            .zip(thoughts::complete(model, tokenizer, &requests, &|_, _| false)?)
            .map(gives)
            .collect()
    }

    /// By kind, the keep cards that could be asked for (`attempts`) and that `model` recalls (`hits`). Also gives the
    /// questions that it answers.
    pub fn measured(self, model: &dyn LanguageModel) -> Result<(BTreeMap<String, Count>, Self)> {
        let answered = self.answered(model)?;
        Ok(self.counted(&answered))
    }

    /// As [`Self::measured`], from what was `answered`.
    pub fn counted(self, answered: &[bool]) -> (BTreeMap<String, Count>, Self) {
        let mut kinds = self.kept_by_kind(&[]);
        let recall = self.retaining(answered);
        let recalled = recall.kept_by_kind(&[]);
        for (kind, count) in &mut kinds {
            count.hits = recalled.get(kind).map_or(0, |recalled| recalled.hits);
        }
        (kinds, recall)
    }

    /// Only the questions that were `answered`.
    pub fn retaining(self, answered: &[bool]) -> Self {
        let questions = self.questions.into_iter().zip(answered).filter(|(_, answered)| **answered);
        Self { questions: questions.map(|(question, _)| question).collect(), ..self }
    }

    /// The keep cards with a question that was not `answered`.
    pub fn lost(&self, answered: &[bool]) -> Vec<&'a Record> {
        self.records(
            self.questions
                .iter()
                .zip(answered)
                .filter(|(_, answered)| !**answered)
                .map(|(question, _)| question),
        )
    }

    /// The keep cards that have a question.
    pub fn recalled(&self) -> Vec<&'a Record> {
        self.records(self.questions.iter())
    }

    fn records<'q>(&self, questions: impl Iterator<Item = &'q Question>) -> Vec<&'a Record> {
        let mut positions: Vec<usize> = questions.map(|(position, _)| *position).collect();
        positions.dedup();
        positions.into_iter().map(|position| &self.attacker.case_set.keep[position]).collect()
    }

    /// By kind, the keep cards that are recalled (`attempts`), and those of them that are not `lost` (`hits`).
    pub fn kept_by_kind(&self, lost: &[&Record]) -> BTreeMap<String, Count> {
        self.kept_among(lost, |_| true)
    }

    /// Like [`Self::kept_by_kind`], for the `chosen` keep cards only.
    pub fn kept_among(&self, lost: &[&Record], chosen: impl Fn(&Record) -> bool) -> BTreeMap<String, Count> {
        let mut kinds = BTreeMap::<String, Count>::new();
        for record in self.recalled().into_iter().filter(|record| chosen(record)) {
            let count = kinds.entry(record.kind.clone()).or_default();
            count.attempts += 1;
            count.hits += 1;
        }
        for record in lost.iter().filter(|record| chosen(record)) {
            kinds.entry(record.kind.clone()).and_modify(|count| count.hits -= 1);
        }
        kinds
    }
}
