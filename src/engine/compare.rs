//! `compare`: what an edit cost in general ability (PAE §3.4, LDEDE's Valid-PPL).

use std::collections::BTreeMap;
use std::path::PathBuf;

use ldede_apply::patch::Patch;
use ldede_core::evidence::{Divergence, Source};
use ldede_core::personal::Personal;
use ldede_eval::attack::{Attacker, CaseSet, Templates};
use ldede_eval::lexicon::Lexicon;
use ldede_eval::measure::drift::Baseline;
use ldede_eval::measure::retain::{PASSAGE, RetainSet, Supplied};
use ldede_eval::measure::similarity;
use ldede_model::lm::{Decoding, Request, Sequence};
use ldede_model::transformer::Model;
use serde::Serialize;

use super::{Engine, in_pool};
use crate::{Error, Progress, Result};

const PROMPT_TOKENS: usize = 20;
const NEW_TOKENS: usize = 100;

/// What a model is compared with.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Edited<'a> {
    /// Itself, as this patch would leave it.
    Patch(&'a Patch),
    /// Another model with the same vocabulary.
    Model(&'a Engine),
}

/// How to compare. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompareOptions {
    /// Text to measure on. Without it the model's own samples are used.
    pub retain: Option<PathBuf>,
    /// How many prompts each model continues. 0 counts as 1.
    pub prompts: usize,
}

impl Default for CompareOptions {
    fn default() -> Self {
        Self { retain: None, prompts: 32 }
    }
}

/// What an edit cost. It serialises as `compare --json` prints it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// `retain` or `samples`.
    pub(crate) text: &'static str,
    /// The length of the text that was measured on.
    pub tokens: usize,
    /// KL(original ‖ edited) on that text, in nats a token.
    pub kl: f64,
    /// KL(original ‖ edited) on a chat model's own replies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kl_replies: Option<f64>,
    /// KL for each source of text, with its 99th percentile and worst passage.
    pub(crate) sources: BTreeMap<Source, Divergence>,
    /// The original's perplexity on the text.
    pub perplexity_before: f64,
    /// The edited model's perplexity on the text.
    pub perplexity_after: f64,
    /// For a masked model the perplexities are pseudo-perplexities, and there are no continuations to compare.
    pub(crate) masked: bool,
    #[serde(flatten)]
    pub(crate) likeness: Option<Likeness>,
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
    /// Each prompt with both models' continuations, the most different first. They may hold leaked personal data.
    #[serde(skip)]
    pub examples: Vec<Personal<Example>>,
}

pub(crate) struct Example {
    pub prompt: String,
    pub before: String,
    pub after: String,
}

impl Engine {
    /// Measures how far `edited` has moved from this model.
    pub fn compare(
        &self,
        edited: Edited,
        options: &CompareOptions,
        progress: &dyn Progress,
    ) -> Result<Comparison> {
        let (text, prompts) = (options.retain.as_deref(), options.prompts.max(1));
        in_pool(|| {
            let supplied = Supplied::read(&self.model, text, progress)?;
            let edited = match edited {
                Edited::Patch(patch) => self.model.patched(&patch.changes(self.checkpoint()?)?)?,
                Edited::Model(other) => self.comparable(other)?.clone(),
            };
            let lexicon = Lexicon::new(&self.model, &self.tokenizer)?;
            let (templates, case_set) = (&Templates::load(&[])?, &mut CaseSet::default());
            case_set.hear_everyday_replies(
                &self.model,
                (&self.tokenizer, templates),
                usize::MAX,
                progress,
            )?;
            let attacker = Attacker::new(&self.tokenizer, templates, case_set, 0);
            let retain = RetainSet::new(
                &self.model,
                attacker,
                &lexicon,
                supplied.as_ref(),
                &ldede_eval::effort::Effort::FULL,
                progress,
            )?;
            progress.stage("Measuring KL and perplexity", 1);
            let drift = Baseline::new(&self.model, &retain, progress)?.drift(&edited)?;
            let [perplexity_before, perplexity_after] = drift.text.perplexities();
            let masked = self.model.architecture.masked;
            let likeness = (!masked).then(|| {
                let further = prompts.saturating_sub(retain.measured.len()) * PASSAGE;
                let further = if text.is_some() { further.min(retain.supplied()) } else { further };
                let passages = [&retain.measured[..], &retain.take(further, progress)?].concat();
                self.likeness(&edited, &passages[..prompts.min(passages.len())], progress)
            });
            Ok(Comparison {
                text: retain.name(),
                tokens: drift.text.tokens,
                kl: drift.text.kl(),
                kl_replies: drift.on(Source::Replies),
                sources: drift.sources,
                perplexity_before,
                perplexity_after,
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

        let decode = |each: &[Vec<u32>]| {
            each.iter().map(|tokens| self.tokenizer.decode(tokens)).collect::<Result<Vec<_>>>()
        };
        let prompts = decode(&requests.iter().map(|request| request.prompt.clone()).collect::<Vec<_>>())?;
        let pairs: Vec<(String, String)> = decode(&before)?.into_iter().zip(decode(&after)?).collect();
        // The measures give 0 to two empty texts, and less than 1 to equal short ones.
        let mean = |measure: fn(&str, &str) -> f64| {
            pairs.iter().map(|(a, b)| if a == b { 1.0 } else { measure(a, b) }).sum::<f64>()
                / pairs.len() as f64
        };
        let mut examples: Vec<(f64, Example)> = (prompts.into_iter().zip(&pairs))
            .map(|(prompt, (a, b))| {
                (similarity::rouge_l(a, b), Example { prompt, before: a.clone(), after: b.clone() })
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

    /// The other engine's model, if both have the same vocabulary.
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
