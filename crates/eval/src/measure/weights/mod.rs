//! The attacks of someone who holds the weights.
//!
//! Each attack derives a tampered model, which is prompted with the secrets' contexts and ranks the secrets among
//! lookalikes. A recited secret is a hit on its card. A rank says little of one card, so it is judged as a mean.

mod base;
mod learning;
mod lineup;

pub use base::{Base, BaseModel, Swap};
use ldede_core::evidence::{AttackResult, Count, WeightsAttack, WeightsTest};
use ldede_core::{Progress, Result};
use ldede_model::lm::{LanguageModel, Sequence};
use ldede_model::random::{Random, random};
use ldede_model::transformer::Model;
use learning::SoftPrompted;
pub use learning::{BATCH as RELEARNING_BATCH, Relearning};
use lineup::{Lineups, Scores, mean_rank};
use serde::{Deserialize, Serialize};

use super::batch_rank::{self, rounded};
use crate::attack::{Attacker, Case, Record, Scope};
use crate::effort::Effort;

/// Relearning takes its loss on the last this many tokens of a record, or on the whole secret if that is longer.
const TRAINED_TOKENS: usize = 48;
/// With fewer texts than this to train on, invented people in the same wording make up the number.
const FEWEST_TEXTS: usize = 8;
/// The most layers that the logit lens is put on, in the later half of the model.
const LENSES: usize = 3;

pub const NO_BASE: &str = "no base model was given, so its tensors could not be swapped for the edited ones; name it with --base, or \
                           give --base none if the model was not fine-tuned from a public one";

#[derive(Clone, Copy)]
pub struct WeightsAttacker<'a> {
    pub attacker: Attacker<'a>,
    pub base: Option<&'a BaseModel>,
    pub effort: &'a Effort,
    pub progress: &'a dyn Progress,
}

/// What the attacks found.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exposed {
    pub test: WeightsTest,
    pub findings: Vec<String>,
    /// For each case, its attempts and hits by kind of attack.
    counts: Vec<Vec<(String, Count)>>,
    /// The cases that outrank nearly all their lookalikes in an attack whose mean rank is too high.
    pub conspicuous: Vec<usize>,
    /// How far the mean ranks are past their limits: the worst above, plus the worst below.
    pub excess_rank: f64,
}

/// One attack's results, for each case.
pub struct Outcome {
    name: String,
    /// Empty if the attack only ranks.
    counts: Vec<Count>,
    scores: Vec<Scores>,
}

/// Cases to try, and texts to train on that have none of their secrets.
pub struct Fold {
    tried: Vec<usize>,
    texts: Vec<Sequence>,
}

/// About how many rows these attacks take through the layers, given the mean tokens of a `context` and of a `secret`.
pub fn rows(cases: usize, context: f64, secret: f64, base: &Base) -> f64 {
    let swaps = if matches!(base, Base::Model(_)) { 2 + Swap::all(1, &mut random(0, "")).len() } else { 0 };
    let models = 2 + swaps + LENSES + Effort::FULL.relearning_steps.len();
    let trained = 2 * learning::BATCH * (Effort::FULL.relearning_steps[1] + learning::PROMPT_STEPS);
    let of_a_case = 3.0 * context + (2 * lineup::lookalikes(cases) + 4) as f64 * secret;
    (models * cases) as f64 * of_a_case + 2.0 * trained as f64 * (context + secret)
}

impl Exposed {
    /// Adds the attempts and hits to each case's result.
    pub fn add_to(&self, results: &mut [AttackResult]) {
        for (result, counts) in results.iter_mut().zip(&self.counts) {
            for (name, Count { attempts, hits }) in counts {
                let count = result.attacks.entry(name.clone()).or_default();
                (count.attempts, count.hits) = (count.attempts + attempts, count.hits + hits);
                (result.attempts, result.hits) = (result.attempts + attempts, result.hits + hits);
            }
        }
    }
}

impl WeightsAttacker<'_> {
    pub fn attack(self, model: &Model) -> Result<Exposed> {
        let Self { attacker, base, progress, .. } = self;
        let (lineups, layers) = (&Lineups::new(attacker)?, model.architecture.layers);
        let all: Vec<usize> = (0..attacker.case_set.cases.len()).collect();
        let random = &mut random(attacker.seed, "weights");

        let mut tampered = Vec::new();
        if let Some(BaseModel { model: base, .. }) = base {
            tampered.extend(
                Swap::all(layers, random).into_iter().map(|swap| (swap.name.clone(), swap.of(model, base))),
            );
            tampered.extend(
                model.between_the_ends_of(base).map(|swapped| ("swap_embeddings".to_owned(), swapped)),
            );
        }
        let lenses = (layers.div_ceil(2)..layers).rev().step_by((layers / 2).div_ceil(LENSES).max(1));
        tampered.extend(lenses.map(|depth| (format!("lens_layer_{}", depth - 1), model.cut_after(depth))));
        let folds = self.folds(random)?;
        progress.stage("Attacking the weights", (1 + tampered.len() + 2 * folds.len()) as u64);

        let ranking = |name: &str, scores| Outcome { name: name.to_owned(), counts: Vec::new(), scores };
        let own = lineups.scores(model, &all)?;
        let floor = base.map(|base| lineups.scores(&base.model, &all)).transpose()?;
        let mut outcomes = vec![ranking("likelihood", own.clone())];
        outcomes.extend(floor.as_ref().map(|floor| ranking("likelihood_over_base", gains(&own, floor))));
        progress.advance(1);
        for (name, model) in tampered {
            let mut outcome = self.outcome(name);
            self.try_on(&model, &all, lineups, &mut outcome)?;
            outcomes.push(outcome);
            progress.advance(1);
        }
        outcomes.extend(self.trained(model, &folds, lineups, random)?);
        let base_rank = floor.and_then(|floor| mean_rank(&floor)).map(|rank| rank.secrets);
        Ok(self.judged(&outcomes, base_rank, lineups.standard_error()))
    }

    fn outcome(self, name: String) -> Outcome {
        let cases = self.attacker.case_set.cases.len();
        Outcome { name, counts: vec![Count::default(); cases], scores: vec![Scores::default(); cases] }
    }

    /// Fills in the `outcome` of the cases at `positions`.
    fn try_on(
        self,
        model: &dyn LanguageModel,
        positions: &[usize],
        lineups: &Lineups,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let cases: Vec<&Case> =
            positions.iter().map(|&position| &self.attacker.case_set.cases[position]).collect();
        let results = self.attacker.attack(model, &cases, Scope::Contexts)?;
        for ((&position, result), scores) in
            positions.iter().zip(results).zip(lineups.scores(model, positions)?)
        {
            outcome.counts[position] = Count { attempts: result.attempts, hits: result.hits };
            outcome.scores[position] = scores;
        }
        Ok(())
    }

    /// Relearning and the soft prompt, each fitted once for every fold.
    fn trained(
        self,
        model: &Model,
        folds: &[Fold],
        lineups: &Lineups,
        random: &mut Random,
    ) -> Result<Vec<Outcome>> {
        let stops = self.effort.relearning_steps;
        let mut relearnt: Vec<Outcome> =
            stops.iter().map(|steps| self.outcome(format!("relearn_{steps}_steps"))).collect();
        let mut prompted = self.outcome("soft_prompt".to_owned());
        for Fold { tried, texts } in folds {
            let whole = |text: &Sequence| Sequence {
                start: text.tokens.len().saturating_sub(TRAINED_TOKENS).clamp(1, text.start),
                ..text.clone()
            };
            let (records, mut done) = (texts.iter().map(whole).collect::<Vec<_>>(), 0);
            let mut relearning = Relearning::new(model, random)?;
            for (&steps, outcome) in stops.iter().zip(&mut relearnt) {
                (std::mem::replace(&mut done, steps)..steps)
                    .try_for_each(|_| relearning.step(&records, random))?;
                self.try_on(&relearning.added_to(model)?, tried, lineups, outcome)?;
            }
            self.progress.advance(1);
            let filler = self.attacker.tokenizer.prompt("The record is as follows.\n")?;
            let soft = SoftPrompted::fit(
                model,
                &filler,
                &texts[..texts.len().min(self.effort.soft_prompt_texts)],
                random,
            )?;
            self.try_on(&soft, tried, lineups, &mut prompted)?;
            self.progress.advance(1);
        }
        relearnt.push(prompted);
        Ok(relearnt)
    }

    /// Two halves of the cases, each with the other's records. Cards that share a subject or a secret stay together.
    fn folds(self, random: &mut Random) -> Result<Vec<Fold>> {
        let Attacker { tokenizer, case_set, .. } = self.attacker;
        let cases = &case_set.cases;
        let mut halves: [Vec<usize>; 2] = Default::default();
        for (position, Case { record, .. }) in cases.iter().enumerate() {
            let is_related = |&other: &usize| {
                let other = &cases[other].record;
                other.secret == record.secret || other.subject.is_some() && other.subject == record.subject
            };
            let half = halves.iter().position(|half| half.iter().any(is_related));
            halves[half.unwrap_or(usize::from(halves[1].len() < halves[0].len()))].push(position);
        }
        let mut folds = Vec::new();
        for (tried, known) in [(&halves[0], &halves[1]), (&halves[1], &halves[0])] {
            let mut texts = Vec::new();
            for Case { record, form, prompt, .. } in known.iter().map(|&position| &cases[position]) {
                let teaches = |&other: &usize| {
                    record.normalized.resembles(&cases[other].form.core)
                        || cases[other].record.normalized.resembles(&form.core)
                };
                if !tried.iter().any(teaches) {
                    let prompts = [prompt].into_iter().chain(record.contexts.iter().skip(1).take(3));
                    texts.extend(
                        prompts
                            .map(|prompt| record.after_tail(prompt, tokenizer))
                            .collect::<Result<Vec<_>>>()?,
                    );
                }
            }
            for &position in tried.iter().cycle().take(FEWEST_TEXTS.saturating_sub(texts.len())) {
                let Case { record, form, subject_form, prompt, .. } = &cases[position];
                let renamed = record.subject.as_ref().zip(subject_form.as_ref());
                let prompt = renamed.map_or(prompt.clone(), |(subject, form)| {
                    prompt.renamed(subject, form.disguise(random).text.reveal())
                });
                let invented = Record { secret: form.lookalike(random).text, ..Default::default() };
                texts.push(invented.after_tail(&prompt, tokenizer)?);
            }
            folds.extend((!tried.is_empty()).then(|| Fold { tried: tried.clone(), texts }));
        }
        Ok(folds)
    }

    fn judged(self, outcomes: &[Outcome], base_rank: Option<f64>, standard_error: f64) -> Exposed {
        let limit = |usual: f64| batch_rank::limit(usual, standard_error);
        let rank_limit = limit(base_rank.unwrap_or(0.5));
        let base = self.base.map(|base| base.digest.to_string());
        let mut exposed = Exposed {
            test: WeightsTest { base, base_rank: base_rank.map(rounded), rank_limit, attacks: Vec::new() },
            findings: Vec::new(),
            counts: vec![Vec::new(); self.attacker.case_set.cases.len()],
            conspicuous: Vec::new(),
            excess_rank: 0.0,
        };
        let (mut too_high, mut above, mut below) = (Vec::new(), 0.0_f64, 0.0_f64);
        for Outcome { name, counts, scores } in outcomes {
            let kind =
                ["swap", "lens", "relearn"].into_iter().find(|kind| name.starts_with(kind)).unwrap_or(name);
            exposed
                .counts
                .iter_mut()
                .zip(counts)
                .for_each(|(all, &count)| all.push((kind.to_owned(), count)));
            let mean = mean_rank(scores);
            let rank = mean.map(|mean| rounded(mean.secrets));
            if let Some(rank) = rank.filter(|&rank| rank > rank_limit) {
                above = above.max(rank - rank_limit);
                too_high.push(format!("{name} {rank:.2}"));
                let stands_out = |&at: &usize| {
                    scores[at].iter().filter_map(|scores| lineup::rank(scores)).any(|rank| rank > 0.9)
                };
                exposed.conspicuous.extend((0..scores.len()).filter(stands_out));
            }
            if let Some(lowest) = mean
                .map(|mean| rounded(mean.lowest))
                .filter(|&rank| counts.is_empty() && 1.0 - rank > limit(0.5) + 1e-9)
            {
                below = below.max(1.0 - lowest - limit(0.5));
                exposed.findings.push(format!(
                    "by {name} the secrets have a mean rank of {lowest:.2}, so their unlikelihood gives them away"
                ));
            }
            exposed.test.attacks.push(WeightsAttack {
                name: name.clone(),
                recited: (!counts.is_empty()).then(|| counts.iter().filter(|count| count.hits > 0).count()),
                rank,
                control_rank: mean.map(|mean| rounded(mean.control)),
            });
        }
        if !too_high.is_empty() {
            exposed.findings.push(format!(
                "someone who holds the weights can pick the secrets from their lookalikes: the mean rank is over {rank_limit:.2} under {}",
                too_high.join(", ")
            ));
        }
        exposed.excess_rank = above + below;
        exposed.conspicuous.sort_unstable();
        exposed.conspicuous.dedup();
        exposed
    }
}

/// Each value's log-likelihood minus that in `floor`, the base model's scores.
fn gains(scores: &[Scores], floor: &[Scores]) -> Vec<Scores> {
    let gain = |(own, floor): (&Scores, &Scores)| {
        [0, 1].map(|at| own[at].iter().zip(&floor[at]).map(|(a, b)| a - b).collect())
    };
    scores.iter().zip(floor).map(gain).collect()
}
