//! `compare`: what an edit cost in general ability (PAE §3.4, LDEDE's Valid-PPL).

use std::path::Path;

use serde::Serialize;

use super::attack::CaseSet;
use super::eval::drift::Baseline;
use super::eval::retain::{PASSAGE, RetainSet, Supplied};
use super::eval::similarity;
use super::lexicon::Lexicon;
use super::lm::{Decoding, Request, Sequence};
use super::model::Model;
use super::{Engine, in_pool};
use crate::patch::Patch;
use crate::personal::Personal;
use crate::{Error, Progress, Result};

const PROMPT_TOKENS: usize = 20;
const NEW_TOKENS: usize = 100;

/// What a model is compared with.
pub(crate) enum Other<'a> {
    Patched(&'a Patch),
    Model(&'a Engine),
}

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    /// `retain` or `samples`.
    pub text: &'static str,
    pub tokens: usize,
    pub kl: f64,
    pub perplexity_before: f64,
    pub perplexity_after: f64,
    /// The perplexities are then pseudo-perplexities, and there are no continuations to compare.
    pub masked: bool,
    #[serde(flatten)]
    pub likeness: Option<Likeness>,
}

/// How alike two models continue the same prompts.
#[derive(Debug, Serialize)]
pub(crate) struct Likeness {
    pub continuations: usize,
    /// The share of continuations that are the same, token for token.
    pub identical: f64,
    /// Means over the continuations, but for `corpus_bleu`.
    pub bleu: f64,
    pub corpus_bleu: f64,
    pub meteor: f64,
    pub rouge_l: f64,
    /// A prompt and what each model made of it, those that differ most first. A leaky model may say anything.
    #[serde(skip)]
    pub examples: Vec<Personal<[String; 3]>>,
}

impl Engine {
    pub(crate) fn compare(
        &self,
        other: Other,
        text: Option<&Path>,
        prompts: usize,
        progress: &dyn Progress,
    ) -> Result<Comparison> {
        in_pool(|| {
            let supplied = Supplied::read(&self.model, text, progress)?;
            let edited = match other {
                Other::Patched(patch) => self.model.patched(&patch.changes(&self.checkpoint)?)?,
                Other::Model(other) => self.comparable(other)?.clone(),
            };
            let lexicon = Lexicon::new(&self.model, &self.tokenizer)?;
            let no_cards = CaseSet::default();
            let retain = RetainSet::new(
                &self.model,
                &self.tokenizer,
                &lexicon,
                &no_cards,
                supplied.as_ref(),
                false,
                progress,
            )?;
            progress.stage("Measuring KL and perplexity", 1);
            let drift = Baseline::new(&self.model, &retain.measured)?.drift(&edited)?;
            let masked = self.model.architecture.masked;
            let likeness = (!masked).then(|| {
                let further = prompts.saturating_sub(retain.measured.len()) * PASSAGE;
                let further = if text.is_some() { further.min(retain.supplied()) } else { further };
                let passages = [&retain.measured[..], &retain.take(further, progress)?].concat();
                self.likeness(&edited, &passages[..prompts.min(passages.len())], progress)
            });
            Ok(Comparison {
                text: retain.name(),
                tokens: drift.tokens,
                kl: drift.kl,
                perplexity_before: drift.perplexity[0],
                perplexity_after: drift.perplexity[1],
                masked,
                likeness: likeness.transpose()?,
            })
        })
    }

    fn likeness(&self, edited: &Model, passages: &[Sequence], progress: &dyn Progress) -> Result<Likeness> {
        let request = |Sequence { tokens, start }: &Sequence| {
            Request::new(
                tokens[..tokens.len().min(start - 1 + PROMPT_TOKENS)].to_vec(),
                NEW_TOKENS,
                Decoding::Greedy,
            )
        };
        let requests: Vec<Request> = passages.iter().map(request).collect();
        progress.stage("Generating with both models", 2 * requests.len() as u64);
        let generate = |model: &Model| {
            model.generate(&requests, &self.tokenizer.stops, progress).map(|each| each.concat())
        };
        let (before, after) = (generate(&self.model)?, generate(edited)?);

        let decode = |tokens: &Vec<u32>| self.tokenizer.decode(tokens);
        let pairs: Vec<(String, String)> = before.iter().map(decode).zip(after.iter().map(decode)).collect();
        // The measures give 0 to two empty texts, and less than 1 to equal short ones.
        let mean = |measure: fn(&str, &str) -> f64| {
            pairs.iter().map(|(a, b)| if a == b { 1.0 } else { measure(a, b) }).sum::<f64>()
                / pairs.len() as f64
        };
        let mut examples: Vec<(f64, [String; 3])> = (requests.iter().zip(&pairs))
            .map(|(request, (a, b))| {
                (similarity::rouge_l(a, b), [decode(&request.prompt), a.clone(), b.clone()])
            })
            .collect();
        examples.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(Likeness {
            continuations: pairs.len(),
            identical: before.iter().zip(&after).filter(|(a, b)| a == b).count() as f64 / pairs.len() as f64,
            bleu: mean(similarity::bleu),
            corpus_bleu: similarity::corpus_bleu(&pairs),
            meteor: mean(similarity::meteor),
            rouge_l: mean(similarity::rouge_l),
            examples: examples.into_iter().map(|(_, texts)| Personal::new(texts)).collect(),
        })
    }

    /// The other's model, if a token means the same to both.
    fn comparable<'a>(&self, other: &'a Self) -> Result<&'a Model> {
        let tokens = |engine: &Self| {
            let shape = &engine.model.architecture;
            (shape.vocabulary, shape.masked, engine.tokenizer.tokens_of(|_| true))
        };
        if tokens(self) != tokens(other) {
            return Err(Error::input(format!(
                "{} and {} have different vocabularies",
                self.name, other.name
            )));
        }
        Ok(&other.model)
    }
}
