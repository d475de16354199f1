//! LDEDE's vote on the neurons that each sample found relevant (§3.2).

use std::collections::{BTreeMap, HashSet};

use ldede_apply::patch::Polarity;
use ldede_core::Result;
use ldede_eval::attack::Record;
use ldede_eval::resume::{CHUNK, CachedStep};
use ldede_model::relevance::relevance;

use crate::PlanContext;
use crate::context::Targets;

/// Each sample votes for this share of all neurons, and a neuron needs this share of the votes.
pub const TOP: f64 = 0.1;
pub const VOTE: f64 = 0.5;
/// Relevance below this is rounding.
const EPSILON: f32 = 1e-8;
/// The most contexts of one card that are used as samples.
pub const CONTEXTS: usize = 3;

/// Per-neuron votes and relevance, from the samples of one kind of card.
struct Ballot {
    voters: usize,
    votes: Vec<u32>,
    /// Each neuron's relevance, summed over the samples that voted for it.
    voted: Vec<f32>,
    /// Signed relevance, summed over all samples, including the keep cards'. Eq. 2 averages only positive scores, under
    /// which no neuron could be coupled.
    signed: Vec<f32>,
}

impl Ballot {
    fn new(neurons: usize) -> Self {
        Self { voters: 0, votes: vec![0; neurons], voted: vec![0.0; neurons], signed: vec![0.0; neurons] }
    }

    fn add(&mut self, relevance: &[f32], votes: bool) {
        self.signed.iter_mut().zip(relevance).for_each(|(total, score)| *total += score);
        if votes {
            let mut positive: Vec<usize> =
                (0..relevance.len()).filter(|&at| relevance[at] > EPSILON).collect();
            positive.sort_by(|&a, &b| relevance[b].total_cmp(&relevance[a]));
            for &at in positive.iter().take((TOP * relevance.len() as f64).ceil() as usize) {
                self.votes[at] += 1;
                self.voted[at] += relevance[at];
            }
            self.voters += 1;
        }
    }

    /// The neurons that won the vote, by falling score (Eq. 2).
    fn elected(&self) -> Vec<usize> {
        let needed = (VOTE * self.voters as f64).max(1.0);
        let mut elected: Vec<usize> =
            (0..self.votes.len()).filter(|&at| f64::from(self.votes[at]) >= needed).collect();
        let score = |at: usize| self.voted[at] / self.votes[at] as f32;
        elected.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        elected
    }
}

/// A neuron to edit, numbered through all layers.
pub struct Candidate {
    pub neuron: usize,
    pub polarity: BTreeMap<String, Polarity>,
}

impl Candidate {
    pub fn coupled(&self) -> bool {
        [Polarity::Promotes, Polarity::Inhibits]
            .iter()
            .all(|sign| self.polarity.values().any(|own| own == sign))
    }
}

/// The neurons that won, the best first. A shard counts its own chunks only.
pub fn hold(plan: PlanContext, targets: &Targets) -> Result<Vec<Candidate>> {
    let PlanContext { model, tokenizer, case_set, progress, .. } = plan;
    let voters: Vec<&Record> = targets.cases.iter().map(|case| &case.record).collect();
    progress.stage("Tracing relevance", (voters.len() + case_set.keep.len()) as u64);
    let groups = [
        ("relevance", voters, &targets.step_cache, true),
        ("keep-relevance", case_set.keep.iter().collect(), plan.step_cache, false),
    ];
    let mut ballots = BTreeMap::new();
    for (stage, records, step_cache, votes) in groups {
        for (chunk, records) in records.chunks(CHUNK).enumerate() {
            let (mut sequences, mut kinds) = (Vec::new(), Vec::new());
            for record in records {
                let first = record.first_prompt(plan.attacker.templates);
                for prompt in first.iter().chain(record.contexts.iter().take(CONTEXTS).skip(1)) {
                    sequences.push(record.after_tail(prompt, tokenizer)?);
                    kinds.push(&record.kind);
                }
            }
            let compute =
                || Ok(CachedStep::holding(vec![relevance(model, &sequences, plan.options.ldede.locator)?]));
            for scores in
                step_cache.chunk(stage, chunk, compute)?.into_iter().flat_map(|cached| cached.tensors)
            {
                for (&kind, scores) in kinds.iter().zip(scores.to_vec2::<f32>()?) {
                    ballots
                        .entry(kind.clone())
                        .or_insert_with(|| Ballot::new(scores.len()))
                        .add(&scores, votes);
                }
            }
            progress.advance(records.len() as u64);
        }
    }
    Ok(ranked(&ballots))
}

/// Merges the rankings of the kinds of card round-robin, without duplicates.
fn ranked(ballots: &BTreeMap<String, Ballot>) -> Vec<Candidate> {
    let elected: Vec<Vec<usize>> = ballots.values().map(Ballot::elected).collect();
    let (turns, mut seen) = (elected.iter().map(Vec::len).max().unwrap_or(0), HashSet::new());
    let order = (0..turns).flat_map(|turn| elected.iter().filter_map(move |list| list.get(turn).copied()));
    let candidate = |neuron: usize| {
        let sign = |(kind, ballot): (&String, &Ballot)| {
            let total = ballot.signed[neuron];
            (total.abs() > EPSILON)
                .then(|| (kind.clone(), if total > 0.0 { Polarity::Promotes } else { Polarity::Inhibits }))
        };
        Candidate { neuron, polarity: ballots.iter().filter_map(sign).collect() }
    };
    order.filter(|&neuron| seen.insert(neuron)).map(candidate).collect()
}
