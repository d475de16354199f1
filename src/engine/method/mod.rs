//! The ways to find an edit, and what they all have to work with.

mod adam;
mod cost;
mod ldede;
mod options;
mod pae;
mod relevance;
mod search;
mod suppress;

use std::collections::HashMap;

use super::Engine;
use super::attack::{Attacker, Stage};
use super::covariance::{Covariance, Moment};
use super::drift::{Baseline, Drift};
use super::ordinary::Ordinary;
use super::secret::{Case, Docket, Record};
use super::work::{LOT, Note, Work};
use crate::digest::{Digest, Hasher};
use crate::evidence::Trial;
use crate::patch::Change;
use crate::{Progress, Result};
pub use cost::estimate;
pub use options::{Editor, LdedeOptions, Locator, Method, PaeCard, PaeOptions, PlanOptions};
pub use relevance::relevance;

/// What is known before the model has been attacked, and so to a shard too.
#[derive(Clone, Copy)]
pub struct Brief<'a> {
    pub engine: &'a Engine,
    pub options: &'a PlanOptions,
    pub docket: &'a Docket<'a>,
    pub attacker: Attacker<'a>,
    pub ordinary: &'a Ordinary<'a>,
    pub work: &'a Work,
    pub progress: &'a dyn Progress,
}

pub struct Job<'a> {
    pub brief: Brief<'a>,
    /// One for each of the docket's cases.
    pub before: &'a [Trial],
    /// The keep cards that the model recalls to begin with.
    pub recalled: Vec<&'a Record>,
    pub baseline: Baseline<'a>,
}

/// The cases that an edit is aimed at, and the work that their lots belong to.
struct Targets<'a> {
    cases: Vec<&'a Case<'a>>,
    work: Work,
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
        self.trials.iter().filter(|trial| trial.leaks()).count()
    }
}

fn fingerprint(changes: &[Change]) -> Digest {
    let mut hasher = Hasher::default();
    for Change { tensor, scale, low_rank } in changes {
        hasher.update(serde_json::json!([tensor, scale]).to_string().as_bytes());
        for factor in low_rank.iter().flat_map(|factors| [&factors.left, &factors.right]) {
            hasher.update(&factor.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<u8>>());
        }
    }
    hasher.finish()
}

impl Method {
    /// Whether each shard needs this lot of cards, whoever it belongs to.
    pub(crate) fn every_shard_reads(self, lot: usize) -> bool {
        self == Self::Suppress && lot * LOT < suppress::CARDS_FOR_LAYERS
    }
}

impl<'a> Brief<'a> {
    /// Does a shard's lots of the method's stages.
    pub fn share(self) -> Result<()> {
        match self.options.method {
            Method::Suppress => suppress::share(self),
            Method::Ldede => ldede::share(self),
            Method::Pae => pae::share(self),
        }
    }

    /// As they are if every past card has stayed suppressed.
    fn targets(self) -> Targets<'a> {
        Targets {
            cases: self.docket.cases.iter().filter(|case| !case.past).collect(),
            work: self.work.clone(),
        }
    }

    /// `usual`, or `token` in a rehearsal.
    fn effort(self, usual: usize, token: usize) -> usize {
        if self.options.rehearse { token.min(usual) } else { usual }
    }

    /// Of ordinary text, from at most so many tokens for each neuron.
    fn covariance(self, layers: &[usize], per_neuron: usize) -> Result<Vec<Moment>> {
        let Self { engine, ordinary, work, progress, options, .. } = self;
        let cache = options.cache.as_deref().filter(|_| !options.rehearse);
        Covariance { engine, ordinary, per_neuron, cache, work, progress }.of(layers)
    }
}

impl<'a> Job<'a> {
    pub fn fit(&self) -> Result<Fitted> {
        match self.brief.options.method {
            Method::Suppress => suppress::fit(self),
            Method::Ldede => ldede::fit(self),
            Method::Pae => pae::fit(self),
        }
    }

    /// All cases but the past ones that have stayed suppressed. The shards did not count on any that has not.
    fn targets(&self) -> Targets<'a> {
        let (mut targets, cases) = (self.brief.targets(), self.brief.docket.cases.iter().zip(self.before));
        let expected = targets.cases.len();
        targets.cases.extend(cases.filter(|(case, was)| case.past && was.leaks()).map(|(case, _)| case));
        if targets.cases.len() > expected {
            targets.work = targets.work.alone();
        }
        targets
    }

    fn check(&self, changes: Vec<Change>) -> Result<Checked> {
        // Changes that are found again after a kill may differ in a bit, and then have not been tested.
        let name = &format!("check-{}", &fingerprint(&changes).hex()[..32]);
        let Brief { engine, options, docket, attacker, progress, .. } = self.brief;
        let (model, work) = (engine.model.patched(&changes)?, &self.brief.work.alone());
        let stage =
            Stage { name, words: "Attacking the patched model", scope: options.scope(), work, progress };
        let trials = if changes.is_empty() {
            self.before.to_vec()
        } else {
            attacker.trials(&model, options.quantize, &docket.cases, stage)?
        };
        let cost =
            || Ok(Note::of((self.baseline.drift(&model)?, attacker.recalled(&model, &self.recalled)?)));
        let (drift, kept) = work.once(&format!("{name}-cost"), cost)?.facts;
        let lost =
            self.recalled.iter().zip(kept).filter(|(_, kept)| !kept).map(|(record, _)| record.id.clone());
        let checked = Checked { changes, trials, drift, lost: lost.collect() };
        progress.note(&format!(
            "{} of {} cards leak, at a KL of {:.4}",
            checked.leaks(),
            docket.cases.len(),
            drift.kl
        ));
        Ok(checked)
    }
}
