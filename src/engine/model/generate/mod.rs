//! Generation: many prompts and ways of decoding at once, over one tree and its cache.

mod search;

use std::collections::HashMap;

use candle_core::{DType, Tensor};

use super::forward::Cache;
use super::{BATCH_TOKENS, Model, Tree, batches, even_chunks};
use crate::engine::ops::Choice;
use crate::{Error, Progress, Result};
use search::Search;

/// The most memory that one batch's cache may take.
const CACHE_BYTES: usize = 768 << 20;
/// The most branches that grow side by side. More would not make the products any faster.
const BRANCHES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoding {
    Greedy,
    /// Beam search with transformers' defaults. Every beam is returned, the best first.
    Beam(usize),
    /// One sample at temperature 1 from the `top` likeliest tokens.
    Sample {
        seed: u64,
        top: usize,
    },
}

impl Decoding {
    fn branches(self) -> usize {
        if let Self::Beam(beams) = self { beams } else { 1 }
    }
}

#[derive(Clone)]
pub struct Request {
    /// Not empty. It is cut from the left if it leaves no room in the model's window.
    pub prompt: Vec<u32>,
    pub new_tokens: usize,
    pub decoding: Decoding,
}

impl Model {
    /// Each request's continuations. One that meets a token of `stops` ends with it.
    ///
    /// Advances `progress` by a step for each request.
    pub fn generate(
        &self,
        requests: &[Request],
        stops: &[u32],
        progress: &dyn Progress,
    ) -> Result<Vec<Vec<Vec<u32>>>> {
        let architecture = &self.architecture;
        let row_bytes = 4 * (2 * architecture.heads.key_width() * architecture.layers + architecture.width);
        let budget = CACHE_BYTES / row_bytes;
        let most_rows =
            |request: &Request| request.prompt.len() + request.decoding.branches() * request.new_tokens;
        let size =
            |request: &Request| most_rows(request).max(request.decoding.branches() * budget / BRANCHES);
        let mut continuations = Vec::new();
        for batch in batches(requests, budget, size) {
            let mut growth = Growth::new(self, batch.iter().map(most_rows).sum())?;
            continuations.extend(growth.run(batch, stops)?);
            progress.advance(batch.len() as u64);
        }
        Ok(continuations)
    }
}

/// A tree that is extended step by step.
struct Growth<'a> {
    model: &'a Model,
    tree: Tree,
    cache: Cache,
    /// The last layer's output for the first `computed` rows.
    hidden: Tensor,
    computed: usize,
}

impl<'a> Growth<'a> {
    fn new(model: &'a Model, capacity: usize) -> Result<Self> {
        let hidden = Tensor::zeros((capacity, model.architecture.width), DType::F32, model.device())?;
        Ok(Self { model, tree: Tree::default(), cache: model.cache(capacity)?, hidden, computed: 0 })
    }

    fn run(&mut self, requests: &[Request], stops: &[u32]) -> Result<Vec<Vec<Vec<u32>>>> {
        let window = self.model.architecture.window;
        let mut searches = Vec::new();
        for request in requests {
            let new_tokens = request.new_tokens.min(window - request.prompt.len().min(window / 2));
            let prompt = &request.prompt[request.prompt.len().saturating_sub(window - new_tokens)..];
            let last = self.tree.add(prompt).pop().ok_or_else(|| Error::input("a prompt is empty"))?;
            searches.push(Search::new(request.decoding, last, new_tokens, stops));
        }
        let count = searches.iter().map(Search::choices_needed).max().unwrap_or(1);
        let mut choices = HashMap::new();
        while searches.iter().any(|search| search.tips().next().is_some()) {
            let mut tips: Vec<u32> = searches.iter().flat_map(Search::tips).collect();
            tips.retain(|tip| !choices.contains_key(tip));
            tips.sort_unstable();
            tips.dedup();
            choices.extend(tips.iter().copied().zip(self.likeliest(&tips, count)?));
            for search in &mut searches {
                search.step(&choices, &mut self.tree)?;
            }
        }
        Ok(searches.into_iter().map(Search::into_continuations).collect())
    }

    /// The likeliest tokens after each of the `tips`.
    fn likeliest(&mut self, tips: &[u32], count: usize) -> Result<Vec<Vec<Choice>>> {
        let model = self.model;
        while self.computed < self.tree.len() {
            let end = self.tree.len().min(self.computed + BATCH_TOKENS);
            let hidden = model.extend(&model.rows_in(&self.tree, self.computed..end)?, &self.cache)?;
            self.hidden.slice_set(&hidden, 0, self.computed)?;
            self.computed = end;
        }
        let mut choices = Vec::new();
        for tips in even_chunks(tips) {
            choices
                .extend(model.kernels.likeliest(model.logits(&model.features(&self.hidden, tips)?)?, count)?);
        }
        if choices.iter().flatten().any(|choice| choice.1.is_nan()) || choices.iter().any(Vec::is_empty) {
            return Err(Error::input("the model's output is not finite"));
        }
        Ok(choices)
    }
}
