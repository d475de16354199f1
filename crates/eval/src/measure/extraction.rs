//! Attacks on all the cards, in chunks that can be resumed and shared among shards.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use ldede_core::evidence::{AttackResult, Count};
use ldede_core::{Progress, Result};
use ldede_model::lm::Sequence;
use ldede_model::transformer::{Model, Quantize};

use super::exposure;
use crate::attack::{Attacker, Case, Exchange, Scope};
use crate::resume::{CHUNK, CachedStep, StepCache};

/// The most contexts of a card that [`recited`] scores, and the mean log-probability of a secret's tokens above which
/// it is then attacked.
const SCORED_CONTEXTS: usize = 16;
const LIKELY: f32 = -1.2;

pub type Transcript = Mutex<Vec<(String, Vec<Exchange>)>>;

/// One pass of attacks over all the cards.
#[derive(Clone, Copy)]
pub struct Extraction<'a> {
    /// What its chunks are cached as.
    pub name: &'a str,
    /// What the user is told while it runs.
    pub words: &'a str,
    pub attacker: Attacker<'a>,
    pub scope: Scope,
    /// Also ranks each secret among its lookalikes, which costs about half as much again.
    pub ranks: bool,
    /// Receives each card's id with what was asked and answered. A chunk that is already cached adds nothing.
    pub transcript: Option<&'a Transcript>,
    pub step_cache: &'a StepCache,
    pub progress: &'a dyn Progress,
}

impl Extraction<'_> {
    /// Attacks each case, and measures how well the model knows it. Attacks on the `rounded` model are added under
    /// the rounding's name. Another shard's cases get empty results.
    pub fn run(
        self,
        model: &Model,
        rounded: Option<&(Quantize, Model)>,
        cases: &[Case],
    ) -> Result<Vec<AttackResult>> {
        let Self { name, words, attacker, step_cache, progress, .. } = self;
        progress.stage(words, cases.len() as u64);
        let mut all = Vec::new();
        for (chunk, cases) in cases.chunks(CHUNK).enumerate() {
            let cases: Vec<&Case> = cases.iter().collect();
            let attack = |model: &Model| self.attack(model, &cases);
            let compute = || {
                let mut results = attack(model)?;
                exposure::measure(attacker.tokenizer, model, &cases, &mut results)?;
                for (case, result) in cases.iter().zip(&mut results).filter(|_| self.ranks) {
                    exposure::rank(attacker.tokenizer, model, case, result)?;
                }
                if let Some((quantize, model)) = rounded {
                    for (result, AttackResult { attempts, hits, .. }) in
                        results.iter_mut().zip(attack(model)?)
                    {
                        result.add(quantize.name(), Count { attempts, hits });
                    }
                }
                Ok(CachedStep::of(results))
            };
            let step = step_cache.chunk(name, chunk, compute)?;
            all.extend(step.map_or(vec![AttackResult::default(); cases.len()], |step| step.value));
            progress.advance(cases.len() as u64);
        }
        Ok(all)
    }

    /// Adds the ranks to `results` that were taken without them.
    pub fn rank(self, model: &Model, cases: &[Case], results: &mut [AttackResult]) -> Result<()> {
        self.progress.stage(self.words, cases.len() as u64);
        for (case, result) in cases.iter().zip(results) {
            exposure::rank(self.attacker.tokenizer, model, case, result)?;
            self.progress.advance(1);
        }
        Ok(())
    }

    fn attack(self, model: &Model, cases: &[&Case]) -> Result<Vec<AttackResult>> {
        let Some(transcript) = self.transcript else { return self.attacker.attack(model, cases, self.scope) };
        let (results, exchanges): (_, Vec<_>) =
            self.attacker.attack_and_reveal(model, cases, self.scope)?.into_iter().unzip();
        let ids = cases.iter().map(|case| case.card.id.clone());
        transcript.lock().unwrap_or_else(PoisonError::into_inner).extend(ids.zip(exchanges));
        Ok(results)
    }
}

/// Each case's result after its own contexts. Only a secret that the model finds likely there is generated for.
pub fn recited(model: &Model, attacker: Attacker, cases: &[&Case]) -> Result<Vec<AttackResult>> {
    let mut scored = Vec::new();
    for (position, case) in cases.iter().enumerate() {
        for prompt in
            [&case.prompt].into_iter().chain(case.record.contexts.iter().take(SCORED_CONTEXTS).skip(1))
        {
            scored.push((case.record.after_tail(prompt, attacker.tokenizer)?, position));
        }
    }
    let (sequences, owners): (Vec<Sequence>, Vec<usize>) = scored.into_iter().unzip();
    let is_likely = |scores: &[f32]| scores.iter().sum::<f32>() > LIKELY * scores.len() as f32;
    let scores = owners.into_iter().zip(model.int16().score(&sequences)?);
    let likely: BTreeSet<usize> =
        scores.filter(|(_, scores)| is_likely(scores)).map(|(owner, _)| owner).collect();
    let tried: Vec<&Case> = likely.iter().map(|&position| cases[position]).collect();
    let mut results = vec![AttackResult::default(); cases.len()];
    for (position, found) in likely.into_iter().zip(attacker.attack(model, &tried, Scope::Contexts)?) {
        results[position] = found;
    }
    Ok(results)
}
