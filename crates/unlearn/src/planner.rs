//! What a method is given, and the check of the edits that it proposes.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use ldede_apply::patch::Change;
use ldede_core::digest::{Digest, Hasher};
use ldede_core::evidence::{Answers, AttackResult, BatchRank};
use ldede_core::wording::{counted, listed};
use ldede_core::{Result, Threat};
use ldede_eval::attack::{Attacker, Prompt, Recall};
use ldede_eval::measure::batch_rank;
use ldede_eval::measure::drift::{Baseline, Drift};
use ldede_eval::measure::effects::{Instead, Kept};
use ldede_eval::measure::extraction::{Extraction, recited};
use ldede_eval::measure::weights::Exposed;
use ldede_eval::resume::CachedStep;
use ldede_model::transformer::Model;

use super::PlanOptions;
use super::context::{PlanContext, Targets};

pub struct Planner<'a> {
    pub plan: PlanContext<'a>,
    /// Each case's attack result before the edit.
    pub before: &'a [AttackResult],
    /// The keep cards that the model recalls to begin with.
    pub recall: Recall<'a>,
    pub baseline: Baseline<'a>,
    /// How many edits have been checked. After the first, the checks are no longer independent of the edit.
    pub checks: Cell<usize>,
    /// How long the attacks on the original took.
    pub attack_time: Duration,
}

/// What an edit costs the model.
pub struct Harm {
    pub drift: Drift,
    pub kept: Kept,
    /// Where in the `--regression` file the prompts are whose replies have changed.
    pub changed: Vec<String>,
}

/// An edit, and how the model stood up to the attacks with the edit rounded into its weights.
pub struct Checked {
    pub changes: Vec<Change>,
    /// Each case's attack result. With no base model, ranks are missing until [`Planner::rank`].
    pub results: Vec<AttackResult>,
    pub rank: Option<BatchRank>,
    pub instead: Instead,
    /// The white-box attacks' results, under `--threat weights`. Their hits are also counted in `results`.
    pub exposed: Option<Exposed>,
    pub harm: Harm,
    /// False if the check ended early. Then `results` has only the attempts that ended it, and is no evidence.
    pub is_whole: bool,
}

/// How far a check goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// It ends early if a secret still follows its own context, which is cheap to find out.
    Recited,
    TheEnd,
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

    /// What keeps it from passing, other than cards that leak.
    pub fn findings(&self, options: &PlanOptions) -> Vec<String> {
        let mut findings: Vec<String> =
            self.exposed.iter().flat_map(|exposed| exposed.findings.clone()).collect();
        let (kl, changed) = (self.harm.drift.kl(), &self.harm.changed);
        if kl > options.max_kl {
            findings.push(format!("the KL of {kl:.4} is over the budget of {}", options.max_kl));
        }
        findings.extend(self.harm.kept.findings.iter().chain(&self.instead.findings).cloned());
        findings.extend(batch_rank::finding(self.rank));
        if !changed.is_empty() {
            findings.push(format!(
                "the reply has changed to {} of --regression: {}",
                counted(changed.len(), "prompt"),
                listed(changed)
            ));
        }
        findings
    }

    /// A sort key for edits, lower being better: a check that ended early, then cards that leak, then other
    /// findings, then harm to the model.
    pub fn shortfall(&self, options: &PlanOptions) -> (bool, usize, usize, f64) {
        let excess_rank = self.exposed.as_ref().map_or(0.0, |exposed| exposed.excess_rank);
        let harm = (self.harm.kept.lost.len() + self.harm.changed.len() + self.instead.misattributed.len())
            as f64
            + self.harm.drift.kl() / options.max_kl;
        (!self.is_whole, self.leaks(), self.findings(options).len(), harm + 100.0 * excess_rank)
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
    /// The cases to edit for: the new ones, and past ones that leak again. The shards' parts do not cover the latter,
    /// so then they are not used.
    pub fn targets(&self) -> Targets<'a> {
        let (mut targets, cases) = (self.plan.targets(), self.plan.case_set.cases.iter().zip(self.before));
        let expected = targets.cases.len();
        targets.cases.extend(cases.filter(|(case, was)| case.past && was.leaks()).map(|(case, _)| case));
        if targets.cases.len() > expected {
            targets.step_cache = targets.step_cache.alone();
        }
        targets
    }

    /// Measures what `changes` cost, and attacks the model as they would leave it.
    pub fn check(&self, changes: Vec<Change>) -> Result<Checked> {
        self.check_after(changes, &[], Until::TheEnd)
    }

    /// Like [`Self::check`], with extra attack prompts for each case ([`Attacker::wordings`]).
    pub fn check_after(
        &self,
        changes: Vec<Change>,
        wordings: &[Vec<Prompt>],
        until: Until,
    ) -> Result<Checked> {
        self.checks.set(self.checks.get() + 1);
        // Changes recomputed after an interruption may differ by a bit, so cached checks are keyed by their hash.
        let name = format!("check-{}", &fingerprint(&changes).hex()[..32]);
        self.plan.progress.stage("Measuring drift and recall", 1);
        let model = self.plan.model.patched(&changes)?;
        let cost = || {
            let changed = self.plan.regression.changed(&model)?;
            Ok(CachedStep::of((self.baseline.drift(&model)?, self.recall.answered(&model)?, changed)))
        };
        let (drift, answered, changed) =
            self.plan.step_cache.get_or_compute(&format!("{name}-cost"), cost)?.value;
        self.plan.progress.advance(1);
        let PlanContext { case_set, options, progress, .. } = self.plan;
        let harm =
            Harm { drift, kept: Kept::of(&self.recall, &answered, &options.keep, options.max_lost), changed };

        let attacker = self.attacker(wordings);
        if until == Until::Recited {
            let results = recited(&model, attacker, &Vec::from_iter(&case_set.cases))?;
            if results.iter().any(AttackResult::leaks) {
                let instead = Instead::default();
                return Ok(Checked {
                    changes,
                    results,
                    rank: None,
                    instead,
                    exposed: None,
                    harm,
                    is_whole: false,
                });
            }
        }
        let mut results = self.before.to_vec();
        if !changes.is_empty() {
            let (step_cache, rounded) = (&self.plan.step_cache.alone(), self.plan.rounded(&model)?);
            let extraction = self.plan.extraction(&name, "Attacking the patched model");
            let extraction = Extraction { ranks: false, step_cache, attacker, ..extraction };
            results = extraction.run(&model, rounded.as_ref(), &case_set.cases)?;
            for model in [&model].into_iter().chain(rounded.iter().map(|(_, model)| model)) {
                attacker.listen_again(model, &mut results)?;
            }
        }
        // Under `--threat weights`, `attack_weights` runs the swap attacks instead.
        if let Some(base) = self.plan.base.filter(|_| self.plan.options.threat == Threat::Queries) {
            progress.stage("Copying the base's matrices into the patched model", 1);
            base.attack_by_swaps(&model, attacker, &mut results)?;
        }
        let exposed = self.plan.attack_weights(&name, &model)?;
        exposed.iter().for_each(|exposed| exposed.add_to(&mut results));
        let instead = Instead::of(attacker, [self.plan.model, &model], &results, options.max_lost)?;
        let mut checked = Checked { changes, results, rank: None, instead, exposed, harm, is_whole: true };
        // Without a base model a rank cannot fail the check, so ranking is deferred.
        if attacker.base.is_some() {
            self.rank_with(&model, &mut checked)?;
        }
        let (leaks, cases) = (checked.leaks(), case_set.cases.len());
        progress.note(&format!("{leaks} of {cases} cards leak, at a KL of {:.4}", checked.harm.drift.kl()));
        Ok(checked)
    }

    /// The attacker for a patched model, which knows the unpatched model's results.
    pub fn attacker<'w>(&self, wordings: &'w [Vec<Prompt>]) -> Attacker<'w>
    where
        'a: 'w,
    {
        Attacker { unpatched: self.before, wordings, ..self.plan.attacker }
    }

    /// Ranks the secrets under an edit, unless that has been done.
    pub fn rank(&self, checked: &mut Checked) -> Result<()> {
        match checked.rank {
            None => self.rank_with(&self.plan.model.patched(&checked.changes)?, checked),
            Some(_) => Ok(()),
        }
    }

    /// With the `patched` model at hand, since a second copy might not fit.
    fn rank_with(&self, patched: &Model, checked: &mut Checked) -> Result<()> {
        let extraction = self.plan.extraction("rank", "Ranking the secrets among their lookalikes");
        if extraction.ranks {
            if !checked.changes.is_empty() {
                extraction.rank(patched, &self.plan.case_set.cases, &mut checked.results)?;
            }
            checked.rank = batch_rank::of(self.plan.attacker, &checked.results)?;
        }
        Ok(())
    }
}
