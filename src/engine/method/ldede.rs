//! LDEDE: LRP finds the neurons (§3.2), and PANE zeroes or damps them (§3.3).

use std::collections::{BTreeMap, HashSet};

use serde_json::json;

use super::relevance::each_relevance;
use super::search::Ladder;
use super::{Fitted, Job};
use crate::Result;
use crate::engine::model::Model;
use crate::engine::secret::Record;
use crate::patch::{Change, Neuron, Polarity};

/// Each sample votes for this share of all neurons, and a neuron needs this share of the votes.
const TOP: f64 = 0.1;
const VOTE: f64 = 0.5;
/// Relevance below this is rounding.
const EPSILON: f32 = 1e-8;
/// λ of Eq. 4.
const PENALTY: f64 = 1e-5;
const CONTEXTS: usize = 3;

/// What the samples of one kind say of every neuron.
struct Ballot {
    voters: usize,
    votes: Vec<u32>,
    /// Summed over the samples that voted for it.
    voted: Vec<f32>,
    /// Summed over all samples, those of the keep cards too. Eq. 2 averages only positive scores,
    /// by which no neuron could be coupled.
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
struct Key {
    neuron: usize,
    polarity: BTreeMap<String, Polarity>,
}

impl Key {
    fn coupled(&self) -> bool {
        [Polarity::Promotes, Polarity::Inhibits]
            .iter()
            .all(|sign| self.polarity.values().any(|own| own == sign))
    }

    /// Eq. 3 would damp a coupled neuron only on inputs of one kind, which fixed weights cannot.
    fn factor(&self, beta: f64) -> f64 {
        if self.coupled() { 1.0 - beta } else { 0.0 }
    }
}

pub fn fit(job: &Job) -> Result<Fitted> {
    let (model, beta) = (&job.engine.model, job.options.beta);
    let keys = ranked(&ballots(job)?);
    let changes = |count: usize| Ok(changes(model, &keys[..count], beta));
    let (count, checked) = match job.options.neurons {
        Some(wanted) => {
            if wanted > keys.len() {
                job.progress
                    .warn(&format!("only {} neurons won the vote, so no more are edited", keys.len()));
            }
            (wanted.min(keys.len()), job.check(changes(wanted.min(keys.len()))?)?)
        }
        None => job.climb(&Ladder {
            most: keys.len(),
            changes: &changes,
            describe: &|count| format!("{count} neurons"),
        })?,
    };
    let settings = json!({
        "beta": beta,
        "top": TOP,
        "vote": VOTE,
        "candidates": keys.len(),
        "neurons": count,
        "coupled": keys[..count].iter().filter(|key| key.coupled()).count(),
        "l2_penalty": penalty(model, &keys[..count], beta)?,
    });
    Ok(Fitted::new(
        checked,
        settings,
        &["the cards' contexts", "the fit templates, to choose the number of neurons"],
    ))
}

fn ballots(job: &Job) -> Result<BTreeMap<String, Ballot>> {
    let (model, templates) = (&job.engine.model, job.attacker.templates);
    let targets = job.targets().into_iter().map(|case| (&case.record, true));
    let (mut sequences, mut owners) = (Vec::new(), Vec::<(&Record, bool)>::new());
    for (record, votes) in targets.chain(job.docket.keep.iter().map(|record| (record, false))) {
        for prompt in
            record.first_prompt(templates).iter().chain(record.contexts.iter().take(CONTEXTS).skip(1))
        {
            sequences.push(prompt.then(&record.secret, &job.engine.tokenizer)?.sequence);
            owners.push((record, votes));
        }
    }
    let mut ballots = BTreeMap::new();
    each_relevance(model, &sequences, job.progress, |at, relevance| {
        let (record, votes) = owners[at];
        ballots
            .entry(record.kind.clone())
            .or_insert_with(|| Ballot::new(relevance.len()))
            .add(relevance, votes);
    })?;
    Ok(ballots)
}

/// The kinds take turns, each naming its next best neuron.
fn ranked(ballots: &BTreeMap<String, Ballot>) -> Vec<Key> {
    let elected: Vec<Vec<usize>> = ballots.values().map(Ballot::elected).collect();
    let (turns, mut seen) = (elected.iter().map(Vec::len).max().unwrap_or(0), HashSet::new());
    let order = (0..turns).flat_map(|turn| elected.iter().filter_map(move |list| list.get(turn).copied()));
    let key = |neuron: usize| {
        let sign = |(kind, ballot): (&String, &Ballot)| {
            let total = ballot.signed[neuron];
            (total.abs() > EPSILON)
                .then(|| (kind.clone(), if total > 0.0 { Polarity::Promotes } else { Polarity::Inhibits }))
        };
        Key { neuron, polarity: ballots.iter().filter_map(sign).collect() }
    };
    order.filter(|&neuron| seen.insert(neuron)).map(key).collect()
}

fn changes(model: &Model, keys: &[Key], beta: f64) -> Vec<Change> {
    let (width, mut layers) = (model.architecture.neurons, BTreeMap::<usize, Vec<Neuron>>::new());
    for key in keys {
        let neuron =
            Neuron { index: key.neuron % width, factor: key.factor(beta), polarity: key.polarity.clone() };
        layers.entry(key.neuron / width).or_default().push(neuron);
    }
    layers.values_mut().for_each(|neurons| neurons.sort_by_key(|neuron| neuron.index));
    layers.into_iter().map(|(layer, neurons)| model.scaling(layer, neurons)).collect()
}

/// Eq. 4. Nothing is optimised, so it is only reported.
fn penalty(model: &Model, keys: &[Key], beta: f64) -> Result<f64> {
    let width = model.architecture.neurons;
    keys.iter().try_fold(0.0, |total, key| {
        let row = model.mlp_out(key.neuron / width).get(key.neuron % width)?;
        Ok(total
            + PENALTY
                * (1.0 - key.factor(beta)).powi(2)
                * f64::from(row.sqr()?.sum_all()?.to_scalar::<f32>()?))
    })
}
