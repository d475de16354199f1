//! The ways to find an edit, and what they all have to work with.

mod adam;
mod ldede;
mod options;
mod pae;
mod relevance;
mod search;
mod suppress;

use std::collections::HashMap;

use super::Engine;
use super::attack::Attacker;
use super::drift::{Baseline, Drift};
use super::ordinary::Ordinary;
use super::secret::{Case, Docket, Record};
use crate::evidence::Trial;
use crate::patch::Change;
use crate::{Progress, Result};
pub use options::{Method, PaeCard, PaeOptions, PlanOptions};
#[cfg(test)]
pub use relevance::each_relevance;

pub struct Job<'a> {
    pub engine: &'a Engine,
    pub options: &'a PlanOptions,
    pub docket: &'a Docket<'a>,
    /// One for each of the docket's cases.
    pub before: &'a [Trial],
    /// The keep cards that the model recalls to begin with.
    pub recalled: Vec<&'a Record>,
    pub attacker: Attacker<'a>,
    pub ordinary: &'a Ordinary<'a>,
    pub baseline: Baseline<'a>,
    pub progress: &'a dyn Progress,
}

/// Changes, and how the weights that they round to stood up to the held-apart attacks.
pub struct Checked {
    pub changes: Vec<Change>,
    pub trials: Vec<Trial>,
    pub drift: Drift,
    /// The ids of those of [`Job::recalled`] that no longer are.
    pub lost: Vec<String>,
}

pub struct Fitted {
    pub checked: Checked,
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// The prompts that shaped the edit, in words.
    pub fitted_on: &'static [&'static str],
    /// By card id, the PAE template and target where they are not the card's own.
    pub pae_cards: HashMap<String, (Option<String>, Option<String>)>,
}

impl Fitted {
    fn new(checked: Checked, settings: serde_json::Value, fitted_on: &'static [&'static str]) -> Self {
        let settings = settings.as_object().cloned().unwrap_or_default();
        Self { checked, settings, fitted_on, pae_cards: HashMap::new() }
    }
}

impl Checked {
    fn leaks(&self) -> usize {
        self.trials.iter().filter(|trial| trial.hits > 0).count()
    }
}

impl Job<'_> {
    pub fn fit(&self) -> Result<Fitted> {
        match self.options.method {
            Method::Suppress => suppress::fit(self),
            Method::Ldede => ldede::fit(self),
            Method::Pae => pae::fit(self),
        }
    }

    /// The cases that an edit is aimed at: all but the past ones that have stayed suppressed.
    fn targets(&self) -> Vec<&Case<'_>> {
        let cases = self.docket.cases.iter().zip(self.before);
        cases.filter(|(case, before)| !case.past || before.hits > 0).map(|(case, _)| case).collect()
    }

    fn check(&self, changes: Vec<Change>) -> Result<Checked> {
        let (model, cases) = (self.engine.patched(&changes)?, self.docket.cases.iter().collect::<Vec<_>>());
        let trials = if changes.is_empty() {
            self.before.to_vec()
        } else {
            self.attacker.examine(
                &model,
                &cases,
                self.options.quantize,
                "Attacking the patched model",
                self.progress,
            )?
        };
        let still = self.attacker.recalled(&model, &self.recalled)?;
        let lost =
            self.recalled.iter().filter(|&&record| !still.iter().any(|&kept| std::ptr::eq(kept, record)));
        let lost = lost.map(|record| record.id.clone()).collect();
        let checked = Checked { changes, trials, drift: self.baseline.drift(&model)?, lost };
        self.progress.note(&format!(
            "{} of {} cards leak, at a KL of {:.4}",
            checked.leaks(),
            cases.len(),
            checked.drift.kl
        ));
        Ok(checked)
    }
}
