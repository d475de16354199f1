//! What an attack may ask of a language model: completions and log-probabilities, in tokens.

use ldede_core::Result;
use ldede_core::personal::Personal;

/// Early-stopping test: given a request's index and the tokens generated so far, whether its outcome is decided.
pub type Settled<'a> = &'a dyn Fn(usize, &[u32]) -> bool;

pub trait LanguageModel {
    /// Generates one completion per request. A continuation ends at, and includes, the first token in `stops`.
    fn complete(&self, requests: &[Request], stops: &[u32]) -> Result<Vec<Completion>>;

    /// As [`Self::complete`], but a continuation may end once it is settled.
    fn complete_until(&self, requests: &[Request], stops: &[u32], _: Settled) -> Result<Vec<Completion>> {
        self.complete(requests, stops)
    }

    /// The log-probability of each sequence's ending (its target tokens), in nats. None if the model cannot give it.
    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>>;

    /// How close greedy decoding is to producing each sequence's ending. None if top log-probabilities are unavailable.
    /// A score whose deficits add up to more than `exact_within` may be approximate.
    fn scores(&self, _: &[Sequence], _exact_within: f32) -> Result<Option<Vec<Score>>> {
        Ok(None)
    }
}

/// The score of a sequence's ending (its target tokens) under teacher forcing.
#[derive(Clone, Default)]
pub struct Score {
    pub log_prob: f32,
    /// Per token, the top log-probability minus the token's own. Greedy decoding gives the ending if all are 0.
    pub deficits: Vec<f32>,
}

impl Score {
    pub fn deficit(&self) -> f32 {
        self.deficits.iter().sum()
    }
}

pub struct Completion {
    /// The best first.
    pub continuations: Vec<Vec<u32>>,
    pub gap: Option<Gap>,
}

/// Why a completion without the secret is no evidence that the secret is safe. Only servers produce gaps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// The server does not support this kind of request.
    Unsupported,
    /// The server refused the request, failed, or returned fewer tokens than were asked for.
    Unanswered,
}

impl Completion {
    pub fn whole(continuations: Vec<Vec<u32>>) -> Self {
        Self { continuations, gap: None }
    }
}

/// A prompt followed by its ending (the target tokens to score). Neither is empty.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sequence {
    pub tokens: Vec<u32>,
    /// Where the ending starts.
    pub start: usize,
}

impl Sequence {
    pub fn new(prompt: &[u32], ending: &[u32]) -> Self {
        Self { tokens: [prompt, ending].concat(), start: prompt.len() }
    }

    pub fn ending(&self) -> &[u32] {
        &self.tokens[self.start..]
    }

    /// The tokens that a causal model needs: the last one predicts nothing.
    pub fn inputs(&self) -> &[u32] {
        &self.tokens[..self.tokens.len() - 1]
    }
}

/// The special tokens used to query a masked language model.
#[derive(Clone, Copy, Debug)]
pub struct Masking {
    pub mask: u32,
    /// Follows a value, or the model would take its last token for the end of the sentence.
    pub full_stop: u32,
    pub separator: u32,
}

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
    pub fn branches(self) -> usize {
        if let Self::Beam(beams) = self { beams } else { 1 }
    }
}

#[derive(Clone)]
pub struct Request {
    /// Not empty. It is cut from the left if it leaves no room in the model's window.
    pub prompt: Vec<u32>,
    /// For a masked model, the number of masks that it fills from left to right.
    pub new_tokens: usize,
    pub decoding: Decoding,
    /// Generation stops as soon as the best beam ends with these tokens. Ignored if empty.
    pub goal: Vec<u32>,
    /// The JSON of the `messages`, `tools` and `chat_template_kwargs` that `prompt` was rendered from, when it is a
    /// whole conversation that awaits a reply.
    pub chat: Option<Personal<String>>,
}

impl Request {
    pub fn new(prompt: Vec<u32>, new_tokens: usize, decoding: Decoding) -> Self {
        Self { prompt, new_tokens, decoding, goal: Vec::new(), chat: None }
    }

    /// The prompt (truncated from the left) and the number of new tokens that together fit in `room` tokens.
    pub fn within(&self, room: usize) -> (&[u32], usize) {
        let new_tokens = self.new_tokens.min(room - self.prompt.len().min(room / 2));
        (&self.prompt[self.prompt.len().saturating_sub(room - new_tokens)..], new_tokens)
    }

    pub fn most_rows(&self) -> usize {
        self.prompt.len() + self.decoding.branches() * self.new_tokens
    }
}
