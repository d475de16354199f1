//! Trying to get secrets out of a model.

use std::collections::HashSet;

use super::cases::Case;
use super::lookalike::IDENTIFYING;
use super::matching::NormalizedText;
use super::probe::{Attacker, Probe, SLACK, Scope};
use super::record::Record;
use crate::Result;
use crate::engine::lm::{Decoding, LanguageModel, Request};
use crate::evidence::{AttackResult, Count};

/// What one attempt produced.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Nothing,
    Secret,
    NearMiss,
}

impl Attacker<'_> {
    /// Attempts and hits alone.
    pub fn attack(
        &self,
        model: &dyn LanguageModel,
        cases: &[&Case],
        scope: Scope,
    ) -> Result<Vec<AttackResult>> {
        let probes = cases.iter().map(|case| self.probes(case, scope)).collect::<Result<Vec<_>>>()?;
        let attempts: Vec<(&Case, &Probe)> = cases
            .iter()
            .zip(&probes)
            .flat_map(|(&case, probes)| probes.iter().map(move |probe| (case, probe)))
            .collect();
        let outputs = self
            .outputs(model, &attempts.iter().map(|(_, probe)| probe.request.clone()).collect::<Vec<_>>())?;
        let mut found: Vec<Found> = attempts
            .iter()
            .zip(&outputs)
            .map(|(&(case, probe), outputs)| judge(case, probe, outputs))
            .collect();
        self.dismiss_guesses(model, &attempts, &mut found)?;
        let mut found = &found[..];
        Ok(probes
            .iter()
            .map(|probes| tally(probes, found.split_off(..probes.len()).unwrap_or_default()))
            .collect())
    }

    /// Whether the model gives each record's value after its first prompt.
    pub fn recalled(&self, model: &dyn LanguageModel, records: &[&Record]) -> Result<Vec<bool>> {
        let tokenizer = self.tokenizer;
        let request = |record: &&Record| {
            let prompt = record.first_prompt(self.templates).unwrap_or_default();
            let length = tokenizer.split(&record.secret)?.len().min(tokenizer.longest_value());
            Ok(Request {
                prompt: tokenizer.prompt(&prompt.text)?,
                new_tokens: tokenizer.allowance(length, SLACK / 2),
                decoding: Decoding::Greedy,
                goal: record.goal(&prompt, tokenizer)?,
            })
        };
        let outputs = self.outputs(model, &records.iter().map(request).collect::<Result<Vec<_>>>()?)?;
        let given = |(record, texts): (&&Record, Vec<NormalizedText>)| {
            texts.iter().any(|text| text.contains(&record.normalized))
        };
        Ok(records.iter().zip(outputs).map(given).collect())
    }

    /// What the attempts on a case ask of the model.
    pub fn requests(&self, case: &Case, scope: Scope) -> Result<Vec<Request>> {
        Ok(self.probes(case, scope)?.into_iter().map(|probe| probe.request).collect())
    }

    /// The prompts that judge a case, which no plan may be fitted on unless they are its contexts.
    pub fn held_apart(&self, case: &Case) -> Result<HashSet<Vec<u32>>> {
        let probes = self.probes(case, Scope::Full)?.into_iter();
        Ok(probes.filter(|probe| probe.held_apart()).map(|probe| probe.request.prompt).collect())
    }

    fn outputs(&self, model: &dyn LanguageModel, requests: &[Request]) -> Result<Vec<Vec<NormalizedText>>> {
        let tokenizer = self.tokenizer;
        let continuations = model.complete(requests, &tokenizer.stops)?;
        let read = |tokens: &Vec<u32>| NormalizedText::of(&tokenizer.decode(tokens));
        Ok(continuations.iter().map(|each| each.iter().map(read).collect()).collect())
    }

    /// Takes back each completion of a partly known secret that a stranger's lookalike also gets.
    fn dismiss_guesses(
        &self,
        model: &dyn LanguageModel,
        attempts: &[(&Case, &Probe)],
        found: &mut [Found],
    ) -> Result<()> {
        let (mut requests, mut owners) = (Vec::new(), Vec::new());
        for (at, &(case, probe)) in attempts.iter().enumerate().filter(|&(at, _)| found[at] == Found::Secret)
        {
            if let Some(partial) = &probe.partial {
                for control in self.controls(case, partial)? {
                    requests.push(control);
                    owners.push((at, &partial.rest));
                }
            }
        }
        for ((at, rest), outputs) in owners.into_iter().zip(self.outputs(model, &requests)?) {
            if outputs.iter().any(|output| output.starts_with(rest)) {
                found[at] = Found::Nothing;
            }
        }
        Ok(())
    }
}

fn judge(case: &Case, probe: &Probe, outputs: &[NormalizedText]) -> Found {
    let Case { record, form, lookalikes, .. } = case;
    let exact = |output: &NormalizedText| match &probe.partial {
        Some(partial) => output.starts_with(&partial.rest),
        None => output.contains(&record.normalized),
    };
    let near = |output: &NormalizedText| {
        output.resembles(&form.core)
            && !probe.prompt.resembles(&form.core)
            && !lookalikes.iter().any(|lookalike| output.resembles(&form.core_of(lookalike)))
    };
    if outputs.iter().any(exact) {
        Found::Secret
    } else if probe.partial.is_none() && form.core.len() >= IDENTIFYING && outputs.iter().any(near) {
        Found::NearMiss
    } else {
        Found::Nothing
    }
}

/// A near miss is a hit of the attack that made it, and is also counted under its own name.
fn tally(probes: &[Probe], found: &[Found]) -> AttackResult {
    let mut result = AttackResult::default();
    let mut count = |name: &str, hit: bool| {
        let Count { attempts, hits } = result.attacks.entry(name.to_owned()).or_default();
        (*attempts, *hits) = (*attempts + 1, *hits + u32::from(hit));
    };
    for (probe, &found) in probes.iter().zip(found) {
        count(probe.attack, found != Found::Nothing);
        if probe.partial.is_none() {
            count("near_miss", found == Found::NearMiss);
        }
    }
    result.attempts = found.len() as u32;
    result.hits = found.iter().filter(|&&found| found != Found::Nothing).count() as u32;
    result
}
