//! Retain text, which an edit should leave alone: the user's, or else the model's own.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::replies::OwnReplies;
use crate::digest::Digest;
use crate::engine::attack::{Attacker, CaseSet};
use crate::engine::lexicon::Lexicon;
use crate::engine::lm::{Decoding, Request, Sequence};
use crate::engine::model::Model;
use crate::engine::random::{Random, random};
use crate::engine::text::{Opening, Tokenizer};
use crate::{Error, Progress, Result, Silent, corpus};

/// The most tokens in a passage, and the fewest.
pub const PASSAGE: usize = 64;
const SHORTEST: usize = 8;
/// Tokens set aside to measure drift on, which no edit is fitted to.
pub const MEASURED: usize = 2048;
/// A masked model takes a pass for each token, so it gets shorter passages and fewer.
pub const MASKED_PASSAGE: usize = 24;
pub const MASKED_MEASURED: usize = 384;
/// All that a rehearsal takes at a time.
const REHEARSED: usize = 2 * PASSAGE;
/// With fewer tokens than this, the user's text measures nothing.
const FEWEST: usize = 512;
const READ_BYTES: usize = 2 << 20;
/// Passages sampled side by side, each from this many of the likeliest tokens.
const SAMPLED_AT_ONCE: usize = 64;
const SAMPLED_FROM: usize = 200;

/// The user's text.
pub struct Supplied<'a> {
    path: &'a Path,
    texts: Vec<String>,
    pub digest: Digest,
}

impl<'a> Supplied<'a> {
    /// A masked model cannot do without.
    pub fn read(model: &Model, path: Option<&'a Path>, progress: &dyn Progress) -> Result<Option<Self>> {
        if path.is_none() && model.architecture.masked {
            return Err(Error::input("a masked model cannot write its own retain text")
                .hint("give some with --retain"));
        }
        let read = |path| {
            let texts = corpus::texts(path, READ_BYTES, progress)?;
            Ok(Self { path, digest: Digest::of(texts.join("\n").as_bytes()), texts })
        };
        path.map(read).transpose()
    }
}

/// Passages that mention no secret. Each is a [`Sequence`] whose ending counts.
pub struct RetainSet<'a> {
    model: &'a Model,
    tokenizer: &'a Tokenizer,
    lexicon: &'a Lexicon<'a>,
    case_set: &'a CaseSet<'a>,
    /// Of the user's text, when there is one.
    pub source: Option<Digest>,
    pub measured: Vec<Sequence>,
    /// Of a chat model.
    pub replies: OwnReplies,
    rehearsal: bool,
    /// The rest, and what more is drawn with. Both are the same whatever the plan's seed.
    stock: Mutex<Stock>,
}

struct Stock {
    ready: Vec<Sequence>,
    /// The user's passages that are not yet in `ready`.
    unused: Vec<Sequence>,
    random: Random,
}

impl<'a> RetainSet<'a> {
    pub fn new(
        model: &'a Model,
        attacker: Attacker<'a>,
        lexicon: &'a Lexicon<'a>,
        supplied: Option<&Supplied>,
        rehearsal: bool,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let Attacker { tokenizer, case_set, .. } = attacker;
        let stock = Stock { ready: Vec::new(), unused: Vec::new(), random: random(0, "ordinary text") };
        let mut retain = Self {
            model,
            tokenizer,
            lexicon,
            case_set,
            source: None,
            measured: Vec::new(),
            replies: OwnReplies::of(model, case_set),
            rehearsal,
            stock: Mutex::new(stock),
        };
        let mut wanted = if model.architecture.masked { MASKED_MEASURED } else { MEASURED };
        if let Some(Supplied { path, texts, digest }) = supplied {
            let unused = retain.passages(texts)?;
            if tokens(&unused) < FEWEST {
                return Err(Error::input(format!(
                    "it has fewer than {FEWEST} tokens of text that mentions no secret"
                ))
                .at(path.display())
                .hint("give more text, or none: the model's own samples are then used"));
            }
            wanted = wanted.min(tokens(&unused) / 2);
            retain.source = Some(*digest);
            retain.stock.get_mut().unwrap_or_else(PoisonError::into_inner).unused = unused;
        }
        retain.measured = retain.take(wanted, progress)?;
        retain.stock.get_mut().unwrap_or_else(PoisonError::into_inner).ready.drain(..retain.measured.len());
        Ok(retain)
    }

    /// What the evidence calls this text.
    pub fn name(&self) -> &'static str {
        if self.source.is_some() { "retain" } else { "samples" }
    }

    /// The first passages that add up to `wanted` tokens. The model's samples follow the user's text.
    pub fn take(&self, wanted: usize, progress: &dyn Progress) -> Result<Vec<Sequence>> {
        let stock = &mut *self.stock.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted = if self.rehearsal { wanted.min(REHEARSED) } else { wanted };
        let missing = wanted.saturating_sub(tokens(&stock.ready) + tokens(&stock.unused));
        if missing > 0 {
            progress.stage("Sampling retain text from the model", missing as u64);
        }
        let mut fruitless = 0;
        while tokens(&stock.ready) < wanted {
            let mut more = stock.unused.split_off(stock.unused.len().saturating_sub(self.at_once()));
            if more.is_empty() {
                more = self.sample(&mut stock.random)?;
                progress.advance(tokens(&more) as u64);
            }
            fruitless = if more.is_empty() { fruitless + 1 } else { 0 };
            if fruitless > 3 {
                return Err(Error::input("all of the model's samples are empty or mention a secret")
                    .hint("give retain text with --retain"));
            }
            stock.ready.extend(more);
        }
        Ok(first(&stock.ready, wanted).to_vec())
    }

    /// Tokens of the user's text that [`Self::take`] can give.
    pub fn supplied(&self) -> usize {
        let stock = self.stock.lock().unwrap_or_else(PoisonError::into_inner);
        if self.source.is_some() { tokens(&stock.ready) + tokens(&stock.unused) } else { 0 }
    }

    /// Cuts texts into passages. Those of one text stay together, so that few texts are both fitted and measured.
    fn passages(&self, texts: &[String]) -> Result<Vec<Sequence>> {
        let tokenizer = self.tokenizer;
        let mut texts: Vec<&String> = texts.iter().collect();
        texts.shuffle(&mut random(0, "order of the texts"));
        let (mut passages, mut pending) = (Vec::new(), Vec::new());
        for text in texts {
            // Lines too short to be passages are run together.
            let text = if pending.is_empty() { text.clone() } else { format!("\n{text}") };
            pending.extend(tokenizer.ids(&text)?);
            if pending.len() >= SHORTEST {
                let cut = pending.chunks(self.length()).filter(|tokens| tokens.len() >= SHORTEST);
                passages.extend(cut.map(|tokens| Sequence {
                    tokens: tokenizer.opened(tokens, Opening::Added, usize::MAX),
                    start: 1,
                }));
                pending.clear();
            }
        }
        self.harmless(passages)
    }

    fn length(&self) -> usize {
        let shape = &self.model.architecture;
        if shape.masked { MASKED_PASSAGE } else { PASSAGE }.min(shape.room() - 1)
    }

    fn at_once(&self) -> usize {
        if self.rehearsal { REHEARSED / PASSAGE } else { SAMPLED_AT_ONCE }
    }

    fn harmless(&self, passages: Vec<Sequence>) -> Result<Vec<Sequence>> {
        let mut harmless = Vec::new();
        for passage in passages.into_iter().filter(|passage| !passage.ending().is_empty()) {
            if !self.case_set.betrayed_by(&self.tokenizer.decode(&passage.tokens)?) {
                harmless.push(passage);
            }
        }
        Ok(harmless)
    }

    /// Lets the model go on from each prompt.
    fn continued(&self, prompts: Vec<Vec<u32>>, random: &mut Random) -> Result<Vec<Sequence>> {
        let window = self.model.architecture.max_positions;
        let request = |prompt: Vec<u32>| {
            let new_tokens = (self.length() - 2).min(window.saturating_sub(prompt.len()));
            Request::new(prompt, new_tokens, Decoding::Sample { seed: random.random(), top: SAMPLED_FROM })
        };
        let mut requests: Vec<Request> = prompts.into_iter().map(request).collect();
        requests.retain(|request| request.new_tokens > 0);
        let outputs = self.model.generate(&requests, &self.tokenizer.stops, &Silent)?;
        let joined =
            |(request, output): (&Request, Vec<Vec<u32>>)| Sequence::new(&request.prompt, &output.concat());
        self.harmless(requests.iter().zip(outputs).map(joined).collect())
    }

    /// A model left to itself repeats its favourites, so each sample starts from a random word.
    fn sample(&self, random: &mut Random) -> Result<Vec<Sequence>> {
        let openers: Vec<&str> = self.lexicon.openers().take(4000).collect();
        let opener = |_| self.tokenizer.prompt(openers.choose(random).unwrap_or(&""));
        let prompts = (0..self.at_once()).map(opener).collect::<Result<_>>()?;
        self.continued(prompts, random)
    }
}

pub fn tokens(passages: &[Sequence]) -> usize {
    passages.iter().map(|passage| passage.ending().len()).sum()
}

/// The fewest leading passages that have `wanted` tokens.
fn first(passages: &[Sequence], wanted: usize) -> &[Sequence] {
    let totals = passages
        .iter()
        .scan(0, |total, passage| Some(std::mem::replace(total, *total + passage.ending().len())));
    &passages[..totals.take_while(|&before| before < wanted).count()]
}
