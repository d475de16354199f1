//! Attacks on all the cards, in chunks that can be resumed and shared among shards.

use super::exposure;
use crate::engine::attack::{Attacker, Case, Scope};
use crate::engine::model::{Model, Quantize};
use crate::engine::resume::{CHUNK, CachedStep, StepCache};
use crate::evidence::{AttackResult, Count};
use crate::{Progress, Result};

/// One pass of attacks over all the cards.
#[derive(Clone, Copy)]
pub struct Extraction<'a> {
    /// What its chunks are cached as.
    pub name: &'a str,
    /// What the user is told while it runs.
    pub words: &'a str,
    pub attacker: Attacker<'a>,
    pub scope: Scope,
    pub step_cache: &'a StepCache,
    pub progress: &'a dyn Progress,
}

impl Extraction<'_> {
    /// Attacks each case, and measures how well the model knows it. Attacks on the weights rounded by
    /// `also` are added under the rounding's name. Another shard's cases get empty results.
    pub fn run(self, model: &Model, also: Option<Quantize>, cases: &[Case]) -> Result<Vec<AttackResult>> {
        let Self { name, words, attacker, scope, step_cache, progress } = self;
        let rounded =
            also.map(|quantize| model.quantized(quantize).map(|model| (quantize, model))).transpose()?;
        progress.stage(words, cases.len() as u64);
        let mut all = Vec::new();
        for (chunk, cases) in cases.chunks(CHUNK).enumerate() {
            let cases: Vec<&Case> = cases.iter().collect();
            let compute = || {
                let mut results = attacker.attack(model, &cases, scope)?;
                exposure::measure(attacker.tokenizer, model, &cases, scope == Scope::Full, &mut results)?;
                if let Some((quantize, model)) = &rounded {
                    for (result, AttackResult { attempts, hits, .. }) in
                        results.iter_mut().zip(attacker.attack(model, &cases, scope)?)
                    {
                        result.attacks.insert(quantize.name().into(), Count { attempts, hits });
                        result.attempts += attempts;
                        result.hits += hits;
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
}
