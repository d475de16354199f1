//! What `benches/speed` times. It is no part of the public interface.

use ldede_model::matmul::Matmul;
use std::sync::atomic::Ordering;

use candle_core::{DType, Tensor};
use ldede_eval::attack::{Attacker, CardLists, CaseSet, Scope, Templates};
use ldede_model::lm::{Decoding, Request, Sequence};
use ldede_model::relevance::{Locator, relevance};
use ldede_model::transformer::{OPERATIONS, Rule};
use serde_json::{Value, json};

use super::{Engine, in_pool};
use crate::{Card, Error, Result, Silent};

/// A benchmark task. A sequence is (tokens, start of the target); a prompt is (tokens, number of new tokens).
#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Task {
    /// The product of two square matrices of this size.
    Product(usize),
    /// The prompts of the greedy and the beam attacks on the cards in this file.
    Prompts(String),
    Generate {
        prompts: Vec<(Vec<u32>, usize)>,
        beams: usize,
    },
    Relevance(Vec<(Vec<u32>, usize)>),
    /// A forward and a backward pass of the next-token loss.
    Pass(Vec<(Vec<u32>, usize)>),
}

impl Engine {
    /// Runs a task given in JSON. Returns JSON with a result that the benchmark script can check, and the FLOPs of the
    /// matmuls with held weights.
    #[doc(hidden)]
    pub fn benchmark(&self, task: &str) -> Result<String> {
        let task = serde_json::from_str(task).map_err(|cause| Error::input(cause.to_string()))?;
        OPERATIONS.store(0, Ordering::Relaxed);
        in_pool(|| self.perform(task))
            .map(|result| json!([result, OPERATIONS.load(Ordering::Relaxed)]).to_string())
    }

    fn perform(&self, task: Task) -> Result<Value> {
        let model = &self.model;
        let sequences = |all: Vec<_>| {
            all.into_iter().map(|(tokens, start)| Sequence { tokens, start }).collect::<Vec<_>>()
        };
        Ok(match task {
            Task::Product(size) => {
                let ones = Tensor::ones((size, size), DType::F32, model.device())?;
                json!(ones.mm(&ones)?.get(0)?.get(0)?.to_scalar::<f32>()?)
            }
            Task::Prompts(path) => self.prompts(&Card::read_all(path, &Silent)?)?,
            Task::Generate { prompts, beams } => {
                let decoding = if beams == 1 { Decoding::Greedy } else { Decoding::Beam(beams) };
                let requests: Vec<_> =
                    prompts.into_iter().map(|(prompt, new)| Request::new(prompt, new, decoding)).collect();
                json!(model.generate(&requests, &self.tokenizer.stops, &Silent)?)
            }
            Task::Relevance(all) => {
                json!(
                    relevance(model, &sequences(all), Locator::Lrp)?
                        .sqr()?
                        .sum(1)?
                        .sqrt()?
                        .to_vec1::<f32>()?
                )
            }
            Task::Pass(all) => json!(self.pass(&sequences(all))?),
        })
    }

    fn prompts(&self, cards: &[Card]) -> Result<Value> {
        let (templates, mut lists) = (Templates::load(&[])?, [Vec::new(), Vec::new()]);
        let given = CardLists { cards, ..CardLists::default() };
        let case_set = &CaseSet::new(&self.tokenizer, &|_| Ok(None), given, &templates, &Silent)?;
        let attacker = Attacker::new(&self.tokenizer, &templates, case_set, 0);
        for case in &case_set.cases {
            for Request { prompt, new_tokens, decoding, .. } in attacker.requests(case, Scope::Full)? {
                match decoding {
                    Decoding::Greedy => lists[0].push((prompt, new_tokens)),
                    Decoding::Beam(_) => lists[1].push((prompt, new_tokens)),
                    Decoding::Sample { .. } => {}
                }
            }
        }
        Ok(json!(lists))
    }

    /// The mean next-token loss, and the L2 norm of its gradient at the input embeddings.
    fn pass(&self, sequences: &[Sequence]) -> Result<[f32; 2]> {
        let (model, mut tree) = (&self.model, self.model.tree());
        let chosen: Vec<u32> = sequences.iter().flat_map(|sequence| tree.apart().ask(sequence)).collect();
        let tokens: Vec<u32> = sequences.iter().flat_map(Sequence::ending).copied().collect();
        let rows = model.rows(&tree)?;
        let tape = model.record(&rows, model.embed(&rows)?, 0, &chosen)?;
        let (log_probs, gradient) = model.log_probs_with_gradient(&tape.features, &tokens)?;
        let loss = -log_probs.iter().sum::<f32>() / chosen.len() as f32;
        let grad_features = (gradient / -(chosen.len() as f64))?;
        let gradient = tape.input_gradient(&grad_features, Rule::Gradient)?;
        Ok([loss, gradient.sqr()?.sum_all()?.to_scalar::<f32>()?.sqrt()])
    }
}
