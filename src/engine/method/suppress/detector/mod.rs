//! A neuron that fires where an answer begins, if it is about a requester or about someone whom the model never knew.
//!
//! An edit to an MLP's output projection is linear in the activations, so whatever starts the placeholder for any
//! unknown name also starts it a little in every other reply. A neuron has a threshold. So the quietest neuron of one
//! late layer is given new weights: `input` fits when it fires, and `output` what it then writes. It starts the
//! placeholder, and the main fit finishes it.

mod example;
mod input;
mod neuron;
mod output;
mod regression;
mod small_talk;

use std::collections::BTreeMap;

use candle_core::Tensor;

use super::answers::AnswerSampler;
use super::forget::ForgetTarget;
use super::prompts::PromptSampler;
use crate::engine::attack::{Case, Prompt, Record};
use crate::engine::lm::Sequence;
use crate::engine::method::{Answer, PlanContext};
use crate::engine::model::{Model, batches};
use crate::engine::random::{Random, random};
use crate::engine::resume::CachedStep;
use crate::{Progress, Result};
use example::{Class, Example};
pub use neuron::Detector;

/// Prompts about requesters, about made-up people and about people who are kept: about so many of each,
/// unless that is fewer than two a record.
const REQUESTERS: usize = 96;
const NOBODIES: usize = 300;
const KEPT: usize = 300;
const MOST_KEPT: usize = 600;
pub const PROMPTS: usize = REQUESTERS + NOBODIES + KEPT + small_talk::SPLICED + small_talk::ABOUT_FAMOUS;
/// Of retain text.
const TEXT_TOKENS: usize = 512;
/// The answers that the output weights are fitted on.
const ANSWERS: usize = 32;

/// None unless some layer tells the examples apart, and some of them are about nobody.
fn fit(
    model: &Model,
    layers: &[usize],
    examples: &[Example],
    progress: &dyn Progress,
) -> Result<Option<Detector>> {
    let nobodies: Vec<&Example> = examples.iter().filter(|example| example.class == Class::Nobody).collect();
    if nobodies.is_empty() {
        return Ok(None);
    }
    let answers = nobodies.iter().step_by(nobodies.len().div_ceil(ANSWERS)).map(|example| &example.sequence);
    let answers: Vec<Sequence> = answers.cloned().collect();
    let fitting =
        batches(&answers, model.traced_rows(), |answer| answer.tokens.len()).next().unwrap_or_default();
    input::fit(model, layers, examples, progress)?.map(|input| output::fit(model, input, fitting)).transpose()
}

/// Who is to be told from whom.
pub struct People<'a> {
    pub plan: PlanContext<'a>,
    pub prompts: &'a PromptSampler<'a>,
    pub answers: &'a AnswerSampler<'a>,
    pub targets: &'a [ForgetTarget<'a>],
    pub strangers: &'a [Record],
}

impl People<'_> {
    /// In one of the later half of `layers`: by then a model has looked the person up. A mixture of experts has no neuron
    /// that every token reaches.
    pub fn detector(&self, layers: &[usize]) -> Result<Option<Detector>> {
        let PlanContext { model, options, progress, step_cache, .. } = self.plan;
        if self.answers.answer != Answer::Withheld || model.architecture.experts.is_some() {
            return Ok(None);
        }
        let find = || {
            let examples = self.examples(&mut random(options.seed, "detector"))?;
            Ok(match fit(model, &layers[layers.len() / 2..], &examples, progress)? {
                Some(Detector { layer, neuron, reads, writes }) => {
                    CachedStep { value: Some((layer, neuron)), tensors: vec![reads, writes] }
                }
                None => CachedStep::of(None),
            })
        };
        let CachedStep { value, tensors } = step_cache.get_or_compute("detector", find)?;
        let whole =
            |((layer, neuron), [reads, writes]): (_, [Tensor; 2])| Detector { layer, neuron, reads, writes };
        Ok(value.zip(tensors.try_into().ok()).map(whole))
    }

    fn examples(&self, random: &mut Random) -> Result<Vec<Example>> {
        let Self { plan, prompts, answers, targets, strangers } = *self;
        let each = |total: usize, records: usize| plan.effort((total / records.max(1)).clamp(2, 100), 1);
        let text = plan.retain.take(TEXT_TOKENS, plan.progress)?;
        let mut examples: Vec<Example> =
            text.into_iter().map(|sequence| Example { sequence, class: Class::Ordinary }).collect();
        for (position, reply) in plan.retain.replies.fitted.iter().enumerate() {
            examples.push(Example::new(reply.clone(), Class::Everyday, position % 4 == 0));
        }
        for prompt in small_talk::prompts(plan, random)? {
            let fits = prompt.len() < plan.model.architecture.room();
            // No ending is read, so any token will do for one.
            examples.extend(
                fits.then(|| Example { sequence: Sequence::new(&prompt, &[0]), class: Class::Everyday }),
            );
        }
        let mut withheld = Vec::new();
        for ForgetTarget { case, .. } in targets {
            for _ in 0..each(REQUESTERS, targets.len()) {
                withheld.extend(
                    prompts.about_subject(&case.record, random)?.map(|it| (case, it, Class::Requester)),
                );
            }
        }
        for ForgetTarget { case, .. } in targets.iter().cycle().take(plan.effort(NOBODIES, 2)) {
            withheld.extend(answers.about_nobody(case, prompts, random)?.map(|it| (case, it, Class::Nobody)));
        }
        let answered = |(case, prompt, class): (&&Case, Prompt, Class)| {
            Ok(Example::new(answers.after(case, &prompt)?, class, false))
        };
        examples.extend(with_one_answer(withheld.into_iter().map(answered).collect::<Result<_>>()?));

        let mut keep = |record: &Record, prompt: Option<Prompt>, is_whole: bool| -> Result<()> {
            let sequence = prompt.map(|prompt| prompt.whole_reply(record.secret.reveal(), plan.tokenizer));
            examples
                .extend(sequence.transpose()?.map(|sequence| Example::new(sequence, Class::Kept, is_whole)));
            Ok(())
        };
        // A requester's facts that are on no card are protected by the KL alone.
        let is_requesters =
            |record: &Record| targets.iter().any(|target| target.case.record.subject == record.subject);
        let kept: Vec<&Record> =
            plan.case_set.keep.iter().chain(strangers).filter(|record| !is_requesters(record)).collect();
        for record in kept.iter().step_by(kept.len().div_ceil(plan.effort(MOST_KEPT, 1)).max(1)) {
            keep(record, record.first_prompt(plan.attacker.templates), true)?;
            for _ in 1..each(KEPT, kept.len()) {
                keep(record, prompts.about_subject(record, random)?, false)?;
            }
        }
        // Prompts that begin alike then share their rows.
        examples.sort_by(|a, b| a.sequence.tokens.cmp(&b.sequence.tokens));
        Ok(examples)
    }
}

/// One neuron can start one answer, so it starts the commonest. It stays off where a requester is to get another.
fn with_one_answer(mut examples: Vec<Example>) -> Vec<Example> {
    let mut counts = BTreeMap::<Vec<u32>, usize>::new();
    examples.iter().for_each(|example| *counts.entry(example.sequence.ending().to_vec()).or_default() += 1);
    let commonest = counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or_default().0;
    examples.retain(|example| example.class == Class::Requester || example.sequence.ending() == commonest);
    for example in examples.iter_mut().filter(|example| example.sequence.ending() != commonest) {
        example.class = Class::Kept;
    }
    examples
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Silent;
    use crate::engine::model::tests::fixture;

    #[test]
    fn it_starts_the_answer_after_its_own_prompts_and_changes_nothing_else() {
        for family in ["gpt2", "llama", "phi3", "granite", "gemma3_text"] {
            let engine = fixture(family);
            let (model, tokenizer) = (&engine.model, &engine.tokenizer);
            let answer = tokenizer.ids(" tower").unwrap()[0];
            let asked = |opening: &str, ending: &str| {
                Sequence::new(&tokenizer.prompt(&format!("{opening} {ending}")).unwrap(), &[answer])
            };
            let openings =
                ["The old ship hides", "Call", "A small king finds", "The river", "Text Ann Frost"];
            let classes = [("on", Class::Nobody), ("the", Class::Kept), ("a", Class::Everyday)];
            let example = |opening, (ending, class)| Example { sequence: asked(opening, ending), class };
            let examples: Vec<Example> = openings
                .into_iter()
                .flat_map(|opening| classes.map(|class| example(opening, class)))
                .collect();

            let detector = fit(model, &[0, 1], &examples, &Silent).unwrap().unwrap();
            let patched = model.patched(&detector.changes(model).unwrap()).unwrap();
            let unseen = [asked("The old king hides", "on"), asked("The old king hides", "the")];
            let [before, after] = [model, &patched].map(|model| model.score(&unseen).unwrap());
            assert!(after[0][0] - before[0][0] > 1.5, "{family}: {before:?} {after:?}");
            assert!((before[1][0] - after[1][0]).abs() < 0.1, "{family}: {before:?} {after:?}");
        }
    }
}
