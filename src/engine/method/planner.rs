//! What a method is asked for, and the test of what it proposes.

use std::collections::HashMap;

use super::context::{PlanContext, Targets};
use crate::Result;
use crate::digest::{Digest, Hasher};
use crate::engine::attack::Record;
use crate::engine::eval::drift::{Baseline, Drift};
use crate::engine::resume::CachedStep;
use crate::evidence::AttackResult;
use crate::patch::Change;

pub struct Planner<'a> {
    pub plan: PlanContext<'a>,
    /// One for each of the docket's cases.
    pub before: &'a [AttackResult],
    /// The keep cards that the model recalls to begin with.
    pub recalled: Vec<&'a Record>,
    pub baseline: Baseline<'a>,
}

/// Changes, and how the weights that they round to stood up to the held-apart attacks.
pub struct Checked {
    pub changes: Vec<Change>,
    pub results: Vec<AttackResult>,
    pub drift: Drift,
    /// The ids of those of [`Planner::recalled`] that no longer are.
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
    pub fn new(checked: Checked, settings: serde_json::Value, fitted_on: &'static [&'static str]) -> Self {
        let settings = settings.as_object().cloned().unwrap_or_default();
        Self { checked, settings, fitted_on, pae_cards: HashMap::new() }
    }
}

impl Checked {
    pub fn leaks(&self) -> usize {
        self.results.iter().filter(|result| result.leaks()).count()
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

impl<'a> Planner<'a> {
    /// All cases but the past ones that have stayed suppressed. The shards did not count on any that has not.
    pub fn targets(&self) -> Targets<'a> {
        let (mut targets, cases) = (self.plan.targets(), self.plan.case_set.cases.iter().zip(self.before));
        let expected = targets.cases.len();
        targets.cases.extend(cases.filter(|(case, was)| case.past && was.leaks()).map(|(case, _)| case));
        if targets.cases.len() > expected {
            targets.step_cache = targets.step_cache.alone();
        }
        targets
    }

    pub fn check(&self, changes: Vec<Change>) -> Result<Checked> {
        // Changes that are found again after a kill may differ in a bit, and then have not been tested.
        let name = &format!("check-{}", &fingerprint(&changes).hex()[..32]);
        let PlanContext { options, case_set, attacker, progress, .. } = self.plan;
        let model = self.plan.model.patched(&changes)?;
        let step_cache = &self.plan.step_cache.alone();
        let extraction =
            PlanContext { step_cache, ..self.plan }.extraction(name, "Attacking the patched model");
        let results = if changes.is_empty() {
            self.before.to_vec()
        } else {
            extraction.run(&model, options.quantize, &case_set.cases)?
        };
        let cost =
            || Ok(CachedStep::of((self.baseline.drift(&model)?, attacker.recalled(&model, &self.recalled)?)));
        let (drift, kept) = step_cache.get_or_compute(&format!("{name}-cost"), cost)?.value;
        let lost =
            self.recalled.iter().zip(kept).filter(|(_, kept)| !kept).map(|(record, _)| record.id.clone());
        let checked = Checked { changes, results, drift, lost: lost.collect() };
        progress.note(&format!(
            "{} of {} cards leak, at a KL of {:.4}",
            checked.leaks(),
            case_set.cases.len(),
            drift.kl
        ));
        Ok(checked)
    }
}
