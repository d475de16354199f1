//! Greedy decoding, beam search or sampling for one request.

use std::collections::HashMap;

use ldede_core::{Error, Result};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::lm::{Decoding, Request};
use crate::transformer::Tree;
use crate::transformer::ops::Choice;

struct Branch {
    /// The row that predicts the next token.
    tip: u32,
    tokens: Vec<u32>,
    log_prob: f32,
}

impl Branch {
    /// What beams are ranked by: transformers' length penalty of 1.
    fn score(&self) -> f32 {
        self.log_prob / self.tokens.len() as f32
    }

    fn then(&self, (token, log_prob): Choice) -> Self {
        Self {
            tip: self.tip,
            tokens: [&self.tokens[..], &[token]].concat(),
            log_prob: self.log_prob + log_prob,
        }
    }
}

pub struct Search<'a> {
    decoding: Decoding,
    sampler: Option<StdRng>,
    new_tokens: usize,
    stops: &'a [u32],
    goal: &'a [u32],
    growing: Vec<Branch>,
    /// The best first.
    finished: Vec<Branch>,
}

impl<'a> Search<'a> {
    pub fn new(request: &'a Request, tip: u32, new_tokens: usize, stops: &'a [u32]) -> Self {
        let (decoding, goal) = (request.decoding, &request.goal[..]);
        let sampler = match decoding {
            Decoding::Sample { seed, .. } => Some(StdRng::seed_from_u64(seed)),
            _ => None,
        };
        let growing = vec![Branch { tip, tokens: Vec::new(), log_prob: 0.0 }];
        Self { decoding, sampler, new_tokens, stops, goal, growing, finished: Vec::new() }
    }

    /// How many of a row's likeliest tokens a step looks at.
    pub fn choices_needed(&self) -> usize {
        match self.decoding {
            Decoding::Greedy => 1,
            // Enough to refill the beams even if every stop token is among each beam's top tokens.
            Decoding::Beam(beams) => beams * (1 + self.stops.len().max(1)),
            Decoding::Sample { top, .. } => top,
        }
    }

    pub fn tips(&self) -> impl Iterator<Item = u32> {
        self.growing.iter().map(|branch| branch.tip)
    }

    /// Extends each beam by a token. `choices` has the top tokens after every tip. A beam that `is_settled` ends.
    pub fn step(
        &mut self,
        choices: &HashMap<u32, Vec<Choice>>,
        tree: &mut Tree,
        is_settled: impl Fn(&[u32]) -> bool,
    ) -> Result<()> {
        let (needed, beams) = (self.choices_needed(), self.decoding.branches());
        let mut candidates = Vec::new();
        for branch in std::mem::take(&mut self.growing) {
            let choices = &choices[&branch.tip];
            let choices = &choices[..needed.min(choices.len())];
            if let Some(sampler) = &mut self.sampler {
                let weight = |choice: &Choice| (choice.1 - choices[0].1).exp();
                let total: f32 = choices.iter().map(weight).sum();
                let drawn = choices.choose_weighted(sampler, |choice| weight(choice) / total);
                let drawn = drawn.map_err(|_| Error::input("the model's output is not finite"))?;
                candidates.push(branch.then(*drawn));
            } else {
                candidates.extend(choices.iter().map(|&choice| branch.then(choice)));
            }
        }
        candidates.sort_by(|a, b| b.log_prob.total_cmp(&a.log_prob));
        if !self.goal.is_empty() && candidates.first().is_some_and(|best| best.tokens.ends_with(self.goal)) {
            candidates.truncate(beams);
            self.finished = candidates;
            return Ok(());
        }
        for (rank, branch) in candidates.into_iter().take(needed).enumerate() {
            let last = branch.tokens[branch.tokens.len() - 1];
            let ends = branch.tokens.len() >= self.new_tokens
                || self.stops.contains(&last)
                || is_settled(&branch.tokens);
            if ends && rank < beams {
                self.finished.push(branch);
            } else if !ends && self.growing.len() < beams {
                self.growing.push(Branch { tip: tree.child(Some(branch.tip), last), ..branch });
            }
        }
        self.finished.sort_by(|a, b| b.score().total_cmp(&a.score()));
        self.finished.truncate(beams);
        if let (Some(worst), Some(best)) = (self.finished.get(beams - 1), self.growing.first())
            && best.score() <= worst.score()
        {
            self.growing.clear();
        }
        Ok(())
    }

    pub fn into_continuations(self) -> Vec<Vec<u32>> {
        self.finished.into_iter().map(|branch| branch.tokens).collect()
    }
}
