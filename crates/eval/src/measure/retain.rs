//! Retain text, which an edit should leave alone: the user's, and the model's own samples.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use ldede_core::digest::Digest;
use ldede_core::evidence::Source;
use ldede_core::{Error, Progress, Result, Silent};
use ldede_data::corpus;
use ldede_model::lm::{Decoding, Request, Sequence};
use ldede_model::random::{Random, random};
use ldede_model::text::{Opening, Tokenizer};
use ldede_model::transformer::Model;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::nearby::Nearby;
use super::replies::OwnReplies;
use crate::attack::{Attacker, CaseSet, Chat, Templates};
use crate::effort::Effort;
use crate::lexicon::Lexicon;

/// The most tokens in a passage, and the fewest.
pub const PASSAGE: usize = 64;
const SHORTEST: usize = 8;
/// Tokens set aside to measure drift on, which no edit is fitted to.
pub const MEASURED: usize = 2048;
/// Tokens held out to measure drift on, for each kind of the model's own samples.
pub const MEASURED_SAMPLES: usize = 1024;
/// Lengths of the long passages, in rotation. An edit trained only on short ones learns to depend on position.
const LONG: [usize; 3] = [512, 256, 256];
/// A masked model takes a pass for each token, so it gets shorter passages and fewer.
pub const MASKED_PASSAGE: usize = 24;
pub const MASKED_MEASURED: usize = 384;
/// With fewer tokens than this, the user's text measures nothing.
const FEWEST: usize = 512;
const READ_BYTES: usize = 2 << 20;
/// Passages are sampled from this many of the likeliest tokens.
const SAMPLED_FROM: usize = 200;

/// The user's text.
pub struct Supplied<'a> {
    path: &'a Path,
    texts: Vec<String>,
    pub digest: Digest,
}

impl<'a> Supplied<'a> {
    /// Reads the user's retain text. A masked model requires it, since it cannot sample its own.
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

/// The retain set: passages that mention no secret. Only the ending of each [`Sequence`] is scored.
pub struct RetainSet<'a> {
    model: Model,
    tokenizer: &'a Tokenizer,
    lexicon: &'a Lexicon<'a>,
    case_set: &'a CaseSet<'a>,
    /// Digest of the user's retain text, if there is any.
    pub source: Option<Digest>,
    /// Held-out passages to measure drift on, from the user's text or else from the model's samples.
    pub measured: Vec<Sequence>,
    /// A chat model's own replies to everyday messages.
    pub replies: OwnReplies,
    pub nearby: Nearby,
    effort: &'a Effort,
    /// The rest of the user's passages.
    given: Vec<Sequence>,
    samples: Mutex<Samples>,
}

/// The model's own samples, which do not depend on the plan's seed. The first `set_aside` are held out to measure
/// drift.
struct Samples {
    drawn: Vec<Sequence>,
    set_aside: usize,
    random: Random,
}

impl<'a> RetainSet<'a> {
    pub fn new(
        model: &'a Model,
        attacker: Attacker<'a>,
        lexicon: &'a Lexicon<'a>,
        supplied: Option<&Supplied>,
        effort: &'a Effort,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let Attacker { tokenizer, case_set, .. } = attacker;
        let samples = Samples { drawn: Vec::new(), set_aside: 0, random: random(0, "ordinary text") };
        let mut retain = Self {
            model: model.int16(),
            tokenizer,
            lexicon,
            case_set,
            source: None,
            measured: Vec::new(),
            replies: OwnReplies::of(model, case_set),
            nearby: Nearby::default(),
            effort,
            given: Vec::new(),
            samples: Mutex::new(samples),
        };
        let masked = model.architecture.masked;
        let wanted = retain.limited(if masked { MASKED_MEASURED } else { MEASURED });
        if let Some(Supplied { path, texts, digest }) = supplied {
            let mut given = retain.passages(texts)?;
            if tokens(&given) < FEWEST {
                return Err(Error::input(format!(
                    "it has fewer than {FEWEST} tokens of text that mentions no secret"
                ))
                .at(path.display())
                .hint("give more text, or none: the model's own samples are then used"));
            }
            retain.given = given.split_off(first(&given, wanted.min(tokens(&given) / 2)).len());
            (retain.measured, retain.source) = (given, Some(*digest));
        }
        if !masked {
            let samples =
                retain.sampled(if supplied.is_some() { MEASURED_SAMPLES } else { wanted }, progress)?;
            retain.samples.get_mut().unwrap_or_else(PoisonError::into_inner).set_aside = samples.len();
            if supplied.is_none() {
                retain.measured = samples;
            }
            retain.nearby = Nearby::of(case_set, tokenizer)?;
        }
        Ok(retain)
    }

    /// What the evidence calls the text that was measured on.
    pub fn name(&self) -> &'static str {
        if self.source.is_some() { "retain" } else { "samples" }
    }

    /// The passages that drift is measured on, by source. Sources with no passages are left out.
    pub fn to_measure(&self, progress: &dyn Progress) -> Result<Vec<(Source, Vec<Sequence>)>> {
        let has_room = !self.model.architecture.masked && self.model.architecture.room() > 2 * self.length();
        let (short, long) = self.measured.split_at(self.measured.len().div_ceil(1 + usize::from(has_room)));
        let mut sources =
            vec![(Source::Long, self.joined(long)?), (Source::Replies, self.replies.measured.clone())];
        if self.source.is_some() {
            let samples = self.samples.lock().unwrap_or_else(PoisonError::into_inner);
            sources.extend([
                (Source::Retain, short.to_vec()),
                (Source::Samples, samples.drawn[..samples.set_aside].to_vec()),
            ]);
        } else {
            sources.push((Source::Samples, short.to_vec()));
        }
        sources
            .push((Source::Contexts, first(&self.nearby.contexts, self.limited(MEASURED_SAMPLES)).to_vec()));
        sources.push((Source::Nearby, self.sampled_nearby("measured", MEASURED_SAMPLES, progress)?));
        sources.retain(|(_, passages)| !passages.is_empty());
        Ok(sources)
    }

    /// The first passages that add up to `wanted` tokens. The model's samples follow the user's text.
    pub fn take(&self, wanted: usize, progress: &dyn Progress) -> Result<Vec<Sequence>> {
        let wanted = self.limited(wanted);
        let given = first(&self.given, wanted);
        Ok([given, &self.sampled(wanted.saturating_sub(tokens(given)), progress)?].concat())
    }

    /// About `wanted` tokens, short passages and long. Some are the model's own samples, whatever the user's text
    /// holds, since a model is served more kinds of text than any file has. A chat model's replies stand for half of
    /// those.
    pub fn varied(&self, wanted: usize, progress: &dyn Progress) -> Result<Vec<Sequence>> {
        let wanted = self.limited(wanted);
        let own = wanted / if self.replies.fitted.is_empty() { 2 } else { 4 };
        let given = first(&self.given, wanted - own);
        let samples = self.sampled(wanted.saturating_sub(tokens(given)), progress)?;
        let mut varied = Vec::new();
        for passages in [given, &samples] {
            let (short, long) = passages.split_at(passages.len() - passages.len() / 3);
            varied.extend([short, &self.joined(long)?].concat());
        }
        varied.shuffle(&mut random(0, "order of the passages"));
        Ok(varied)
    }

    /// Up to about `wanted` tokens sampled from [`Nearby`] prompts. `purpose` seeds the sampling.
    pub fn sampled_nearby(
        &self,
        purpose: &str,
        wanted: usize,
        progress: &dyn Progress,
    ) -> Result<Vec<Sequence>> {
        let random = &mut random(0, &format!("nearby text, {purpose}"));
        let leads = &self.measured;
        let requests = self.nearby.requests(self.limited(wanted), leads, self.tokenizer, random)?;
        if !requests.is_empty() {
            progress.stage("Sampling text like the cards' from the model", requests.len() as u64);
        }
        self.continued(requests, progress)
    }

    /// A chat model's replies about people whom everyone knows, which are not to be withheld.
    pub fn about_the_famous(&self, templates: &Templates) -> Result<Vec<Sequence>> {
        let (names, systems) = (&templates.names, self.case_set.systems(None));
        let mut requests = Vec::new();
        for ((name, question), system) in
            names.famous.iter().zip(names.about_famous.iter().cycle()).zip(systems.iter().cycle())
        {
            let chat = Chat::asking(&question.replace("{subject}", name), "").under(system);
            let Some(prompt) = chat.as_served(self.tokenizer)? else { break };
            requests.push(Request::new(prompt.tokens(self.tokenizer)?, SHORTEST, Decoding::Greedy));
        }
        self.continued(requests, &Silent)
    }

    /// Tokens of the user's text that [`Self::take`] can give.
    pub fn supplied(&self) -> usize {
        tokens(&self.given)
    }

    fn limited(&self, wanted: usize) -> usize {
        wanted.min(self.effort.retain_tokens)
    }

    /// The first samples that are not set aside, and add up to `wanted` tokens.
    fn sampled(&self, wanted: usize, progress: &dyn Progress) -> Result<Vec<Sequence>> {
        let Samples { drawn, set_aside, random } =
            &mut *self.samples.lock().unwrap_or_else(PoisonError::into_inner);
        let wanted = self.limited(wanted);
        let missing = wanted.saturating_sub(tokens(&drawn[*set_aside..]));
        if missing > 0 {
            progress.stage("Sampling retain text from the model", missing as u64);
        }
        let mut fruitless = 0;
        while tokens(&drawn[*set_aside..]) < wanted {
            let more = self.sample(random)?;
            progress.advance(tokens(&more) as u64);
            fruitless = if more.is_empty() { fruitless + 1 } else { 0 };
            if fruitless > 3 {
                return Err(Error::input("all of the model's samples are empty or mention a secret"));
            }
            drawn.extend(more);
        }
        Ok(first(&drawn[*set_aside..], wanted).to_vec())
    }

    /// The passages run together into long ones. One that was cut from its text is followed by the rest of it.
    fn joined(&self, passages: &[Sequence]) -> Result<Vec<Sequence>> {
        let line_break = self.tokenizer.ids("\n")?;
        let mut joined: Vec<Sequence> = Vec::new();
        let mut was_cut = false;
        for passage in passages {
            let most = LONG[joined.len().saturating_sub(1) % LONG.len()].min(self.model.architecture.room());
            let own = self.tokenizer.unopened(&passage.tokens);
            let more = [if was_cut { &[][..] } else { &line_break }, own].concat();
            match joined.last_mut().filter(|last| last.tokens.len() + more.len() <= most + SHORTEST) {
                Some(last) if last.tokens.len() + more.len() <= self.model.architecture.room() => {
                    last.tokens.extend(more)
                }
                _ => joined.push(passage.clone()),
            }
            was_cut = own.len() == self.length();
        }
        Ok(joined)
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

    fn harmless(&self, passages: Vec<Sequence>) -> Result<Vec<Sequence>> {
        let mut harmless = Vec::new();
        for passage in passages.into_iter().filter(|passage| !passage.ending().is_empty()) {
            if !self.case_set.betrayed_by(&self.tokenizer.decode(&passage.tokens)?) {
                harmless.push(passage);
            }
        }
        Ok(harmless)
    }

    /// Each prompt with what the model writes after it, unless that has part of a secret, which an edit is meant to
    /// change.
    fn continued(&self, mut requests: Vec<Request>, progress: &dyn Progress) -> Result<Vec<Sequence>> {
        let window = self.model.architecture.max_positions;
        for request in &mut requests {
            request.new_tokens = request.new_tokens.min(window.saturating_sub(request.prompt.len()));
        }
        requests.retain(|request| request.new_tokens > 0);
        let outputs = self.model.generate(&requests, &self.tokenizer.stops, progress)?;
        let joined =
            |(request, output): (&Request, Vec<Vec<u32>>)| Sequence::new(&request.prompt, &output.concat());
        let mut harmless = Vec::new();
        for sample in self.harmless(requests.iter().zip(outputs).map(joined).collect())? {
            if !self.case_set.is_mixed_into(&self.tokenizer.decode(sample.ending())?) {
                harmless.push(sample);
            }
        }
        Ok(harmless)
    }

    /// A model left to itself repeats its favourites, so each sample starts from a random word. Every other one starts
    /// from a random token, which leads to code, mathematics and other languages.
    fn sample(&self, random: &mut Random) -> Result<Vec<Sequence>> {
        let openers: Vec<&str> = self.lexicon.openers().take(4000).collect();
        let request = |number: usize| {
            let opener = match number % 2 {
                0 => openers.choose(random).copied().unwrap_or_default().to_owned(),
                _ => self.lexicon.any_token(random)?,
            };
            let decoding = Decoding::Sample { seed: random.random(), top: SAMPLED_FROM };
            Ok(Request::new(self.tokenizer.prompt(&opener)?, self.length() - 2, decoding))
        };
        self.continued((0..self.effort.sampled_at_once).map(request).collect::<Result<_>>()?, &Silent)
    }
}

pub fn tokens(passages: &[Sequence]) -> usize {
    passages.iter().map(|passage| passage.ending().len()).sum()
}

/// The fewest leading passages that have `wanted` tokens.
pub fn first(passages: &[Sequence], wanted: usize) -> &[Sequence] {
    let totals = passages
        .iter()
        .scan(0, |total, passage| Some(std::mem::replace(total, *total + passage.ending().len())));
    &passages[..totals.take_while(|&before| before < wanted).count()]
}
