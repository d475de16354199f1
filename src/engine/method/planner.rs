//! What a method is asked for, and the test of what it proposes.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

use super::context::{PlanContext, Targets};
use crate::Result;
use crate::digest::{Digest, Hasher};
use crate::engine::attack::{Prompt, Recall};
use crate::engine::eval::drift::{Baseline, Drift};
use crate::engine::eval::extraction::Extraction;
use crate::engine::eval::weights::Exposed;
use crate::engine::model::Model;
use crate::engine::resume::CachedStep;
use crate::evidence::{Answers, AttackResult, Count};
use crate::patch::Change;

pub struct Planner<'a> {
    pub plan: PlanContext<'a>,
    /// One for each case.
    pub before: &'a [AttackResult],
    /// The keep cards that the model recalls to begin with.
    pub recall: Recall<'a>,
    pub baseline: Baseline<'a>,
    /// How many edits have been checked. After the first, the checks have had a say in the edit.
    pub checks: Cell<usize>,
}

/// Changes, and how the weights that they round to stood up to the attacks.
pub struct Checked {
    pub changes: Vec<Change>,
    /// Without ranks, until [`Planner::rank`].
    pub results: Vec<AttackResult>,
    pub drift: Drift,
    /// When the threat is someone who holds the weights. Its hits are among the `results`.
    pub exposed: Option<Exposed>,
    /// The ids of the keep cards that are no longer recalled.
    pub lost: Vec<String>,
    pub kept_by_kind: BTreeMap<String, Count>,
}

/// What a method found.
pub struct Fitted {
    pub checked: Checked,
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// The prompts that shaped the edit, in words.
    pub fitted_on: Vec<&'static str>,
    /// What the model was fitted to say, without the counts.
    pub answers: Answers,
    /// By card id.
    pub pae_cards: HashMap<String, PaeWording>,
}

/// The PAE template and target of a card, where they are built in and so hold nothing personal.
#[derive(Default)]
pub struct PaeWording {
    pub template: Option<String>,
    pub target: Option<String>,
}

impl Fitted {
    pub fn new(checked: Checked, settings: serde_json::Value, fitted_on: &[&'static str]) -> Self {
        let settings = settings.as_object().cloned().unwrap_or_default();
        let fitted_on = if checked.changes.is_empty() { Vec::new() } else { fitted_on.to_vec() };
        Self { checked, settings, fitted_on, answers: Answers::default(), pae_cards: HashMap::new() }
    }
}

impl Checked {
    pub fn leaks(&self) -> usize {
        self.results.iter().filter(|result| result.leaks()).count()
    }

    /// The kinds that lost more than this share of their keep cards.
    pub fn harmed(&self, max_lost: f64) -> impl Iterator<Item = (&String, &Count)> {
        let harmed = move |count: &Count| {
            f64::from(count.attempts - count.hits) > max_lost * f64::from(count.attempts) + 1e-9
        };
        self.kept_by_kind.iter().filter(move |(_, count)| harmed(count))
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

    /// Attacks the model as `changes` would leave it, and measures what they cost.
    pub fn check(&self, changes: Vec<Change>) -> Result<Checked> {
        self.check_also_after(changes, &[])
    }

    /// Likewise, with more `wordings` for each case. They lead to its secret in the original model.
    pub fn check_also_after(&self, changes: Vec<Change>, wordings: &[Vec<Prompt>]) -> Result<Checked> {
        self.checks.set(self.checks.get() + 1);
        // Changes that are found again after a kill may differ in a bit, and then have not been tested.
        let name = &format!("check-{}", &fingerprint(&changes).hex()[..32]);
        let PlanContext { options, case_set, progress, .. } = self.plan;
        let model = self.plan.model.patched(&changes)?;
        let step_cache = &self.plan.step_cache.alone();
        let mut results = if changes.is_empty() {
            self.before.to_vec()
        } else {
            let extraction = self.plan.extraction(name, "Attacking the patched model");
            Extraction { ranks: false, step_cache, ..extraction }.run(
                &model,
                options.quantize,
                &case_set.cases,
            )?
        };
        let mut attack_further = |model: &Model| {
            self.plan.attacker.attack_after(model, wordings, &mut results)?;
            self.plan.attacker.listen_again(model, &mut results)
        };
        if !changes.is_empty()
            && (!case_set.everyday.is_empty() || wordings.iter().any(|own| !own.is_empty()))
        {
            attack_further(&model)?;
            options.quantize.map(|quantize| attack_further(&model.quantized(quantize)?)).transpose()?;
        }
        let exposed = self.plan.attack_weights(name, &model)?;
        exposed.iter().for_each(|exposed| exposed.add_to(&mut results));
        let cost = || Ok(CachedStep::of((self.baseline.drift(&model)?, self.recall.answered(&model)?)));
        let (drift, answered) = step_cache.get_or_compute(&format!("{name}-cost"), cost)?.value;
        let lost = self.recall.lost(&answered);
        let kept_by_kind = self.recall.kept_by_kind(&lost);
        let lost = lost.iter().map(|record| record.id.clone()).collect();
        let checked = Checked { changes, results, drift, exposed, lost, kept_by_kind };
        let (leaks, cases) = (checked.leaks(), case_set.cases.len());
        progress.note(&format!("{leaks} of {cases} cards leak, at a KL of {:.4}", checked.drift.kl()));
        Ok(checked)
    }

    /// Ranks the secrets under the edit that was chosen.
    pub fn rank(&self, checked: &mut Checked) -> Result<()> {
        let extraction = self.plan.extraction("rank", "Ranking the secrets among their lookalikes");
        if !extraction.ranks || checked.changes.is_empty() {
            return Ok(());
        }
        extraction.rank(
            &self.plan.model.patched(&checked.changes)?,
            &self.plan.case_set.cases,
            &mut checked.results,
        )
    }
}
