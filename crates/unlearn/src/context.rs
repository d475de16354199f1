//! What every method has to work with.

use std::time::Instant;

use ldede_apply::patch::Change;
use ldede_core::{Digest, Progress, Result, Threat};
use ldede_data::search::Sample;
use ldede_eval::attack::{Attacker, Case, CaseSet, Scope};
use ldede_eval::measure::extraction::Extraction;
use ldede_eval::measure::regression::Regression;
use ldede_eval::measure::retain::RetainSet;
use ldede_eval::measure::weights::{BaseModel, Exposed, WeightsAttacker};
use ldede_eval::resume::{CachedStep, StepCache};
use ldede_model::text::Tokenizer;
use ldede_model::transformer::{Model, Quantize, Site};

use super::covariance::{Covariance, Moment};
use super::options::PlanOptions;

/// The inputs of a plan that are known before any attack, and so are also available to a shard.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub model: &'a Model,
    pub tokenizer: &'a Tokenizer,
    /// Digest of the checkpoint before any patch. It keys the covariance cache.
    pub unpatched: Digest,
    /// The public model that `model` was fine-tuned from.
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

/// The cases that an edit is aimed at, and the cache for their per-chunk results.
pub struct Targets<'a> {
    pub cases: Vec<&'a Case<'a>>,
    pub step_cache: StepCache,
}

impl<'a> PlanContext<'a> {
    /// The cases to edit for, assuming that every past card has stayed suppressed.
    pub fn targets(self) -> Targets<'a> {
        Targets {
            cases: self.case_set.cases.iter().filter(|case| !case.past).collect(),
            step_cache: self.step_cache.clone(),
        }
    }

    /// A pass of attacks whose chunks are cached as `name`.
    pub fn extraction(self, name: &'a str, words: &'a str) -> Extraction<'a> {
        let Self { attacker, step_cache, progress, .. } = self;
        let scope = self.options.effort().scope;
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

    /// Runs the white-box attacks on `model`, under `--threat weights` only. The result is cached under `name`.
    pub fn attack_weights(self, name: &str, model: &Model) -> Result<Option<Exposed>> {
        let Self { attacker, base, options, progress, .. } = self;
        let attacker = WeightsAttacker { attacker, base, effort: options.effort(), progress };
        let attack = || {
            self.step_cache
                .get_or_compute(&format!("{name}-weights"), || attacker.attack(model).map(CachedStep::of))
        };
        Ok((options.threat == Threat::Weights).then(attack).transpose()?.map(|step| step.value))
    }

    /// The second moment of each site's inputs on retain text, from at most `per_neuron` tokens per neuron.
    pub fn covariance(self, sites: &[Site], per_neuron: usize) -> Result<Vec<Moment>> {
        let Self { model, unpatched, retain, step_cache, progress, options, .. } = self;
        // A rehearsal measures on very little text, so its covariance must not be cached for a later plan.
        let cache = options.cache.as_deref().filter(|_| options.effort().retain_tokens == usize::MAX);
        Covariance { model, unpatched, retain, per_neuron, cache, step_cache, progress }.of(sites)
    }
}
