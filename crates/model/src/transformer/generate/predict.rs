//! Top-k next tokens at the tips of a prefix tree: the last token of each sequence being generated.

use candle_core::{DType, Tensor};
use ldede_core::{Error, Result};

use crate::lm::Masking;
use crate::transformer::forward::Cache;
use crate::transformer::ops::Choice;
use crate::transformer::{Model, Tree, batches, even_chunks};

pub struct Predictor<'a> {
    model: &'a Model,
    state: State,
}

pub enum State {
    /// A causal model computes each token once, with a KV cache.
    Causal {
        cache: Cache,
        /// The last layer's output for the first `computed` rows.
        hidden: Tensor,
        computed: usize,
    },
    /// A masked model needs a full forward pass for each tip. Each root of the tree holds, in place of a token, the
    /// final length of the sequences below it.
    Masked(Masking),
}

impl<'a> Predictor<'a> {
    /// For a tree of at most `capacity` rows.
    pub fn new(model: &'a Model, capacity: usize) -> Result<Self> {
        let state = match model.masking {
            Some(masking) => State::Masked(masking),
            None => State::Causal {
                cache: model.cache(capacity)?,
                hidden: Tensor::zeros(
                    (capacity, model.architecture.hidden_size),
                    DType::F32,
                    model.device(),
                )?,
                computed: 0,
            },
        };
        Ok(Self { model, state })
    }

    /// Adds a prompt to the tree, and returns the row of its last token.
    pub fn plant(&self, tree: &mut Tree, prompt: &[u32], new_tokens: usize) -> Option<u32> {
        match self.state {
            State::Causal { .. } => tree.add(prompt).pop(),
            State::Masked(_) => tree.add(&[&[(prompt.len() + new_tokens) as u32], prompt].concat()).pop(),
        }
    }

    pub fn likeliest(&mut self, tree: &Tree, tips: &[u32], count: usize) -> Result<Vec<Vec<Choice>>> {
        let (model, mut choices) = (self.model, Vec::new());
        for tips in even_chunks(tips) {
            choices.extend(model.kernels.likeliest(model.logits(&self.features(tree, tips)?)?, count)?);
        }
        if choices.iter().flatten().any(|choice| choice.1.is_nan()) || choices.iter().any(Vec::is_empty) {
            return Err(Error::input("the model's output is not finite"));
        }
        Ok(choices)
    }

    fn features(&mut self, tree: &Tree, tips: &[u32]) -> Result<Tensor> {
        let model = self.model;
        match &mut self.state {
            State::Causal { cache, hidden, computed } => {
                while *computed < tree.len() {
                    let end = tree.len().min(*computed + model.batch_rows());
                    hidden.slice_set(
                        &model.extend(&model.rows_in(tree, *computed..end)?, cache)?,
                        0,
                        *computed,
                    )?;
                    *computed = end;
                }
                model.features(hidden, tips)
            }
            State::Masked(masking) => {
                let path = |&tip: &u32| {
                    let mut tokens: Vec<u32> =
                        tree.lineage(tip).map(|row| tree.nodes[row as usize].token).collect();
                    tokens.reverse();
                    tokens
                };
                let paths: Vec<Vec<u32>> = tips.iter().map(path).collect();
                let pass = |paths: &[Vec<u32>]| {
                    let mut blanks = model.tree();
                    let chosen: Vec<u32> = paths
                        .iter()
                        .map(|path| blanks.blank(*masking, &path[1..], path[0] as usize))
                        .collect();
                    model.features(&model.hidden(&model.rows(&blanks)?)?, &chosen)
                };
                let parts = batches(&paths, model.batch_rows(), |path| path[0] as usize).map(pass);
                Ok(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?)
            }
        }
    }
}
