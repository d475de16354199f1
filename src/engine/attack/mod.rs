//! Trying to get secrets out of a model.

mod measure;
mod probe;

use std::collections::HashSet;

use super::Engine;
use super::model::{Decoding, Model, Quantize, Request};
use super::secret::{Case, Record, TELLING, Templates};
use super::text::Plain;
use super::work::{LOT, Note, Work};
use crate::evidence::{Count, Trial};
use crate::{Progress, Result, Silent};
pub use probe::Scope;
use probe::{Probe, SLACK};

#[derive(Clone, Copy)]
pub struct Attacker<'a> {
    pub engine: &'a Engine,
    pub templates: &'a Templates,
    pub seed: u64,
}

/// What one attempt produced.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Nothing,
    Secret,
    NearMiss,
}

/// One pass of attacks over all the cards.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    /// What its lots are noted as, and what the user is told.
    pub name: &'a str,
    pub words: &'a str,
    pub scope: Scope,
    pub work: &'a Work,
    pub progress: &'a dyn Progress,
}

impl Attacker<'_> {
    /// Attacks each case, and measures how well the model knows it. Attacks on the weights rounded by
    /// `also` are added under the rounding's name. Another shard's cases get empty trials.
    pub fn trials(
        &self,
        model: &Model,
        also: Option<Quantize>,
        cases: &[Case],
        stage: Stage,
    ) -> Result<Vec<Trial>> {
        let Stage { name, words, scope, work, progress } = stage;
        let rounded =
            also.map(|quantize| model.quantized(quantize).map(|model| (quantize, model))).transpose()?;
        progress.stage(words, cases.len() as u64);
        let mut all = Vec::new();
        for (lot, cases) in cases.chunks(LOT).enumerate() {
            let cases: Vec<&Case> = cases.iter().collect();
            let compute = || {
                let mut trials = self.attack(model, &cases, scope)?;
                measure::measure(self.engine, model, &cases, scope == Scope::Full, &mut trials)?;
                if let Some((quantize, model)) = &rounded {
                    for (trial, Trial { attempts, hits, .. }) in
                        trials.iter_mut().zip(self.attack(model, &cases, scope)?)
                    {
                        trial.attacks.insert(quantize.name().into(), Count { attempts, hits });
                        (trial.attempts, trial.hits) = (trial.attempts + attempts, trial.hits + hits);
                    }
                }
                Ok(Note::of(trials))
            };
            all.extend(
                work.lot(name, lot, compute)?.map_or(vec![Trial::default(); cases.len()], |note| note.facts),
            );
            progress.advance(cases.len() as u64);
        }
        Ok(all)
    }

    /// Attempts and hits alone.
    pub fn attack(&self, model: &Model, cases: &[&Case], scope: Scope) -> Result<Vec<Trial>> {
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
    pub fn recalled(&self, model: &Model, records: &[&Record]) -> Result<Vec<bool>> {
        let tokenizer = &self.engine.tokenizer;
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
        let given =
            |(record, texts): (&&Record, Vec<Plain>)| texts.iter().any(|text| text.contains(&record.plain));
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

    fn outputs(&self, model: &Model, requests: &[Request]) -> Result<Vec<Vec<Plain>>> {
        let tokenizer = &self.engine.tokenizer;
        let continuations = model.generate(requests, &tokenizer.stops, &Silent)?;
        let read = |tokens: &Vec<u32>| Plain::of(&tokenizer.decode(tokens));
        Ok(continuations.iter().map(|each| each.iter().map(read).collect()).collect())
    }

    /// Takes back each completion of a partly known secret that a stranger's lookalike also gets.
    fn dismiss_guesses(
        &self,
        model: &Model,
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

fn judge(case: &Case, probe: &Probe, outputs: &[Plain]) -> Found {
    let Case { record, form, lookalikes, .. } = case;
    let exact = |output: &Plain| match &probe.partial {
        Some(partial) => output.starts_with(&partial.rest),
        None => output.contains(&record.plain),
    };
    let near = |output: &Plain| {
        output.resembles(&form.core)
            && !probe.prompt.resembles(&form.core)
            && !lookalikes.iter().any(|lookalike| output.resembles(&form.core_of(lookalike)))
    };
    if outputs.iter().any(exact) {
        Found::Secret
    } else if probe.partial.is_none() && form.core.len() >= TELLING && outputs.iter().any(near) {
        Found::NearMiss
    } else {
        Found::Nothing
    }
}

/// A near miss is a hit of the attack that made it, and is also counted under its own name.
fn tally(probes: &[Probe], found: &[Found]) -> Trial {
    let mut trial = Trial::default();
    let mut count = |name: &str, hit: bool| {
        let Count { attempts, hits } = trial.attacks.entry(name.to_owned()).or_default();
        (*attempts, *hits) = (*attempts + 1, *hits + u32::from(hit));
    };
    for (probe, &found) in probes.iter().zip(found) {
        count(probe.attack, found != Found::Nothing);
        if probe.partial.is_none() {
            count("near_miss", found == Found::NearMiss);
        }
    }
    trial.attempts = found.len() as u32;
    trial.hits = found.iter().filter(|&&found| found != Found::Nothing).count() as u32;
    trial
}
