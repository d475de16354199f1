//! What every method has to work with.

use super::covariance::{Covariance, Moment};
use super::options::PlanOptions;
use crate::engine::attack::{Attacker, Case, CaseSet, Scope};
use crate::engine::eval::extraction::Extraction;
use crate::engine::eval::retain::RetainSet;
use crate::engine::model::Model;
use crate::engine::resume::StepCache;
use crate::engine::text::Tokenizer;
use crate::{Digest, Progress, Result};

/// What is known before the model has been attacked, and so to a shard too.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub model: &'a Model,
    pub tokenizer: &'a Tokenizer,
    /// Of the checkpoint before any patch, by which covariance is cached.
    pub unpatched: Digest,
    pub options: &'a PlanOptions,
    pub case_set: &'a CaseSet<'a>,
    pub attacker: Attacker<'a>,
    pub retain: &'a RetainSet<'a>,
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

    /// `usual`, or `token` in a rehearsal.
    pub fn effort(self, usual: usize, token: usize) -> usize {
        if self.options.rehearse { token.min(usual) } else { usual }
    }

    /// Of retain text, from at most so many tokens for each neuron.
    pub fn covariance(self, layers: &[usize], per_neuron: usize) -> Result<Vec<Moment>> {
        let Self { model, unpatched, retain, step_cache, progress, options, .. } = self;
        let cache = options.cache.as_deref().filter(|_| !options.rehearse);
        Covariance { model, unpatched, retain, per_neuron, cache, step_cache, progress }.of(layers)
    }
}
