//! Batched generation: many prompts and decoding strategies at once, over one prefix tree of tokens.

mod predict;
mod search;

use std::collections::HashMap;

use ldede_core::{Error, Progress, Result, Silent};
use predict::Predictor;
use search::Search;

use super::{Model, Tree, batches};
use crate::lm::{Completion, LanguageModel, Request, Score, Sequence, Settled};

/// The most beams decoded at once, over all requests. More would not make the matmuls any faster.
const BRANCHES: usize = 768;

impl LanguageModel for Model {
    fn complete(&self, requests: &[Request], stops: &[u32]) -> Result<Vec<Completion>> {
        self.complete_until(requests, stops, &|_, _| false)
    }

    fn complete_until(
        &self,
        requests: &[Request],
        stops: &[u32],
        settled: Settled,
    ) -> Result<Vec<Completion>> {
        Ok(self
            .int16()
            .generate_until(requests, stops, settled, &Silent)?
            .into_iter()
            .map(Completion::whole)
            .collect())
    }

    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>> {
        Ok(Some(self.int16().score(sequences)?.iter().map(|tokens| tokens.iter().sum()).collect()))
    }

    fn scores(&self, sequences: &[Sequence], exact_within: f32) -> Result<Option<Vec<Score>>> {
        // A masked model needs a pass for each token.
        if self.architecture.masked {
            return Ok(None);
        }
        let mut scores = self.int16().score_against_the_likeliest(sequences)?;
        let near = scores.iter_mut().zip(sequences).filter(|(score, _)| score.deficit() <= exact_within);
        let (near, again): (Vec<_>, Vec<_>) = near.map(|(score, sequence)| (score, sequence.clone())).unzip();
        near.into_iter()
            .zip(self.score_against_the_likeliest(&again)?)
            .for_each(|(approximate, exact)| *approximate = exact);
        Ok(Some(scores))
    }
}

impl Model {
    /// Generates each request's continuations. A continuation ends at, and includes, the first token in `stops`.
    ///
    /// Advances `progress` by a step for each request.
    pub fn generate(
        &self,
        requests: &[Request],
        stops: &[u32],
        progress: &dyn Progress,
    ) -> Result<Vec<Vec<Vec<u32>>>> {
        self.generate_until(requests, stops, &|_, _| false, progress)
    }

    fn generate_until(
        &self,
        requests: &[Request],
        stops: &[u32],
        settled: Settled,
        progress: &dyn Progress,
    ) -> Result<Vec<Vec<Vec<u32>>>> {
        let budget = self.cached_rows();
        let size =
            |request: &Request| request.most_rows().max(request.decoding.branches() * (budget / BRANCHES));
        let mut continuations = Vec::new();
        for batch in batches(requests, budget, size) {
            let first = continuations.len();
            continuations
                .extend(self.grow(batch, stops, &|position, tokens| settled(first + position, tokens))?);
            progress.advance(batch.len() as u64);
        }
        Ok(continuations)
    }

    fn grow(&self, requests: &[Request], stops: &[u32], settled: Settled) -> Result<Vec<Vec<Vec<u32>>>> {
        let (mut tree, mut searches) = (Tree::default(), Vec::new());
        let mut predictor = Predictor::new(self, requests.iter().map(Request::most_rows).sum())?;
        for request in requests {
            let (prompt, new_tokens) = request.within(self.architecture.room());
            let tip = predictor
                .plant(&mut tree, prompt, new_tokens)
                .ok_or_else(|| Error::input("a prompt is empty"))?;
            searches.push(Search::new(request, tip, new_tokens, stops));
        }
        let count = searches.iter().map(Search::choices_needed).max().unwrap_or(1);
        let mut choices = HashMap::new();
        while searches.iter().any(|search| search.tips().next().is_some()) {
            let mut tips: Vec<u32> = searches.iter().flat_map(Search::tips).collect();
            tips.retain(|tip| !choices.contains_key(tip));
            tips.sort_unstable();
            tips.dedup();
            choices.extend(tips.iter().copied().zip(predictor.likeliest(&tree, &tips, count)?));
            for (position, search) in searches.iter_mut().enumerate() {
                search.step(&choices, &mut tree, |tokens| settled(position, tokens))?;
            }
        }
        Ok(searches.into_iter().map(Search::into_continuations).collect())
    }
}
