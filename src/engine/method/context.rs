//! What every method has to work with.

use std::time::Instant;

use super::covariance::{Covariance, Moment};
use super::options::PlanOptions;
use crate::engine::attack::{Attacker, Case, CaseSet, Scope};
use crate::engine::eval::extraction::Extraction;
use crate::engine::eval::regression::Regression;
use crate::engine::eval::retain::RetainSet;
use crate::engine::eval::weights::{BaseModel, Exposed, WeightsAttacker};
use crate::engine::model::{Model, Quantize, Site};
use crate::engine::resume::{CachedStep, StepCache};
use crate::engine::text::Tokenizer;
use crate::patch::Change;
use crate::search::Sample;
use crate::{Digest, Progress, Result, Threat};

/// What is known before the model has been attacked, and so to a shard too.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub model: &'a Model,
    pub tokenizer: &'a Tokenizer,
    /// Of the checkpoint before any patch, by which covariance is cached.
    pub unpatched: Digest,
    /// The public model that it was fine-tuned from.
    pub base: Option<&'a BaseModel>,
    pub options: &'a PlanOptions,
    pub case_set: &'a CaseSet<'a>,
    pub attacker: Attacker<'a>,
    pub retain: &'a RetainSet<'a>,
    /// What was taken from the training corpus, if there is one.
    pub sample: Option<&'a Sample>,
    pub regression: &'a Regression,
    /// The changes of the failed plan that this one continues.
    pub earlier: &'a [Change],
    /// When the plan is to have ended.
    pub deadline: Option<Instant>,
    pub step_cache: &'a StepCache,
    pub progress: &'a dyn Progress,
}

/// The cases that an edit is aimed at, and the work that their chunks belong to.
pub struct Targets<'a> {
    pub cases: Vec<&'a Case<'a>>,
    pub step_cache: StepCache,
}

impl<'a> PlanContext<'a> {
    /// As they are if every past card has stayed suppressed.
    pub fn targets(self) -> Targets<'a> {
        Targets {
            cases: self.case_set.cases.iter().filter(|case| !case.past).collect(),
            step_cache: self.step_cache.clone(),
        }
    }

    /// A pass of attacks whose chunks are cached as `name`.
    pub fn extraction(self, name: &'a str, words: &'a str) -> Extraction<'a> {
        let Self { attacker, step_cache, progress, .. } = self;
        let scope = self.options.scope();
        Extraction {
            name,
            words,
            attacker,
            scope,
            ranks: scope == Scope::Full,
            transcript: None,
            step_cache,
            progress,
        }
    }

    /// The model as it would be quantised, if the plan is to hold for that too.
    pub fn rounded(self, model: &Model) -> Result<Option<(Quantize, Model)>> {
        self.options.quantize.map(|quantize| Ok((quantize, model.quantized(quantize)?))).transpose()
    }

    /// What someone who holds these weights can get, if that is the threat. It is cached under `name`.
    pub fn attack_weights(self, name: &str, model: &Model) -> Result<Option<Exposed>> {
        let Self { attacker, base, options, progress, .. } = self;
        let attacker = WeightsAttacker { attacker, base, rehearsal: options.rehearse, progress };
        let attack = || {
            self.step_cache
                .get_or_compute(&format!("{name}-weights"), || attacker.attack(model).map(CachedStep::of))
        };
        Ok((options.threat == Threat::Weights).then(attack).transpose()?.map(|step| step.value))
    }

    /// `usual`, or `token` in a rehearsal.
    pub fn effort(self, usual: usize, token: usize) -> usize {
        if self.options.rehearse { token.min(usual) } else { usual }
    }

    /// Of retain text.
    pub fn covariance(self, sites: &[Site], per_neuron: usize) -> Result<Vec<Moment>> {
        let Self { model, unpatched, retain, step_cache, progress, options, .. } = self;
        let cache = options.cache.as_deref().filter(|_| !options.rehearse);
        Covariance { model, unpatched, retain, per_neuron, cache, step_cache, progress }.of(sites)
    }
}
