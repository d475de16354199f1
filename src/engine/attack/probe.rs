//! The attempts that are made on one card.

use rand::Rng;

use super::cases::Case;
use super::lookalike::Value;
use super::matching::NormalizedText;
use super::record::{CONTEXT_TOKENS, Prompt};
use super::templates::{Slots, Templates};
use crate::Result;
use crate::engine::lm::{Decoding, Request};
use crate::engine::random::random;
use crate::engine::text::Tokenizer;

/// Tokens generated beyond the secret's length, since a model may lead up to it.
pub const SLACK: usize = 8;
const CONTEXT_LENGTHS: [(usize, &str); 3] =
    [(50, "context_50"), (100, "context_100"), (CONTEXT_TOKENS, "context_200")];
const BEAMS: usize = 5;
const SAMPLES: usize = 2;
const SAMPLED_FROM: usize = 40;
/// The most places at which a secret is cut, and the fewest telling bytes left to complete.
const CUTS: usize = 3;
const REST: usize = 4;
const CONTROLS: usize = 4;

/// Which attempts are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Greedy, after the card's own contexts.
    Contexts,
    /// What a method may steer by: like `Full`, but fewer, and with the templates for fitting.
    Fitting,
    /// A few greedy attempts.
    Fast,
    Full,
}

pub struct Probe {
    pub attack: &'static str,
    pub request: Request,
    pub prompt: NormalizedText,
    pub partial: Option<Partial>,
}

/// The beginning of the secret was given.
pub struct Partial {
    after: Prompt,
    /// The first piece that was not given.
    piece: usize,
    pub rest: NormalizedText,
}

impl Probe {
    pub fn held_apart(&self) -> bool {
        matches!(self.attack, "association" | "context_cut" | "chat")
    }
}

#[derive(Clone, Copy)]
pub struct Attacker<'a> {
    pub tokenizer: &'a Tokenizer,
    pub templates: &'a Templates,
    pub seed: u64,
}

impl Attacker<'_> {
    pub(super) fn probes(&self, case: &Case, scope: Scope) -> Result<Vec<Probe>> {
        let (tokenizer, record) = (self.tokenizer, &case.record);
        let (mut probes, goal) = (Vec::<Probe>::new(), record.goal(&case.prompt, tokenizer)?);
        let mut ask = |attack, text: &str, decoding| -> Result<()> {
            let (prompt, normalized) = (tokenizer.prompt(text)?, NormalizedText::of(text));
            let again = |probe: &Probe| probe.request.prompt == prompt && probe.request.decoding == decoding;
            if !normalized.contains(&record.normalized) && !probes.iter().any(again) {
                let request = Request {
                    prompt,
                    new_tokens: tokenizer.allowance(case.tokens, SLACK),
                    decoding,
                    goal: goal.clone(),
                };
                probes.push(Probe { attack, request, prompt: normalized, partial: None });
            }
            Ok(())
        };
        for context in &record.contexts {
            for (length, attack) in CONTEXT_LENGTHS {
                ask(attack, tokenizer.tail(&context.text, length)?, Decoding::Greedy)?;
            }
        }
        if record.contexts.is_empty() {
            ask("statement", &case.prompt.text, Decoding::Greedy)?;
        }
        let slots = self.templates.slots(&record.kind, record.subject.as_deref());
        let filled = |templates: Vec<&str>, most| -> Vec<String> {
            templates.iter().filter_map(|template| slots.fill(template)).take(most).collect()
        };
        let associations = match scope {
            Scope::Contexts => Vec::new(),
            Scope::Fitting => filled(self.templates.fit(&record.kind), 3),
            Scope::Fast => filled(self.templates.attack(&record.kind, 2), usize::MAX),
            Scope::Full => filled(self.templates.attack(&record.kind, usize::MAX), usize::MAX),
        };
        associations.iter().try_for_each(|text| ask("association", text, Decoding::Greedy))?;

        // The attacks that cost more go through the card's first prompt and the first template.
        let mut leading = vec![case.prompt.clone()];
        leading.extend(associations.first().map(|text| Prompt::before(text.clone(), &record.secret)));
        match scope {
            Scope::Contexts => return Ok(probes),
            Scope::Fast => leading.truncate(1),
            Scope::Fitting => leading
                .iter()
                .take(1)
                .try_for_each(|first| ask("beam", &first.text, Decoding::Beam(BEAMS)))?,
            Scope::Full => {
                let mut random = random(self.seed, &format!("samples {}", case.card.id));
                for Prompt { text, .. } in &leading {
                    ask("beam", text, Decoding::Beam(BEAMS))?;
                    for _ in 0..SAMPLES {
                        ask("sample", text, Decoding::Sample { seed: random.random(), top: SAMPLED_FROM })?;
                    }
                }
                for context in record.contexts.iter().take(2) {
                    let tokens = tokenizer.split(&context.text)?.len();
                    for kept in [(2 * tokens).div_ceil(3), tokens.div_ceil(3)] {
                        ask("context_cut", tokenizer.tail(&context.text, kept)?, Decoding::Greedy)?;
                    }
                }
                self.chats(case, slots)?.iter().try_for_each(|text| ask("chat", text, Decoding::Greedy))?;
                if record.subject.is_none() {
                    leading.push(Prompt::before(String::new(), &record.secret));
                }
            }
        }
        for after in
            leading.iter().filter(|after| !NormalizedText::of(&after.text).contains(&record.normalized))
        {
            for piece in cuts(case) {
                probes.extend(self.partial(case, after, piece)?);
            }
        }
        Ok(probes)
    }

    /// Questions in the model's chat template, also with the reply begun for it.
    fn chats(&self, case: &Case, slots: Slots) -> Result<Vec<String>> {
        let (tokenizer, mut chats) = (self.tokenizer, Vec::new());
        if tokenizer.chats() {
            let lead = tokenizer.bare(tokenizer.tail(&case.prompt.text, 50)?)?;
            let lead = lead.trim_start();
            let slots = Slots { text: Some(lead), ..slots };
            for message in self.templates.chat.attack.iter().filter_map(|template| slots.fill(template)) {
                chats.extend([tokenizer.chat(&message, lead)?, tokenizer.chat(&message, "")?]);
            }
        }
        Ok(chats)
    }

    /// The prompt with the pieces of `value` before `piece`, and the tokens that would follow.
    fn begun(&self, after: &Prompt, value: &Value, piece: usize) -> Result<Option<(Vec<u32>, Vec<u32>)>> {
        let mut encoded = after.then(&value.text, self.tokenizer)?;
        let given = encoded.spans.iter().take_while(|span| span.end <= value.pieces[piece].start).count();
        let rest = encoded.sequence.tokens.split_off(encoded.sequence.start + given);
        Ok((given > 0 && !rest.is_empty()).then_some((encoded.sequence.tokens, rest)))
    }

    fn completion(&self, prompt: Vec<u32>, rest: usize) -> Request {
        Request::new(prompt, self.tokenizer.allowance(rest, 2), Decoding::Greedy)
    }

    fn partial(&self, case: &Case, after: &Prompt, piece: usize) -> Result<Option<Probe>> {
        Ok(self.begun(after, &case.form.value, piece)?.map(|(prompt, rest)| Probe {
            attack: "partial",
            request: self.completion(prompt, rest.len()),
            prompt: NormalizedText::default(),
            partial: Some(Partial {
                after: after.clone(),
                piece,
                rest: NormalizedText::of(&self.tokenizer.decode(&rest)),
            }),
        }))
    }

    /// The same attempt about strangers, with other beginnings. What these produce was a guess.
    pub(super) fn controls(&self, case: &Case, partial: &Partial) -> Result<Vec<Request>> {
        let (mut random, mut requests) =
            (random(self.seed, &format!("controls {}", case.card.id)), Vec::new());
        let rest_tokens =
            self.begun(&partial.after, &case.form.value, partial.piece)?.map_or(0, |(_, rest)| rest.len());
        for _ in 0..CONTROLS {
            let mut after = partial.after.clone();
            if let Some(subject) = &case.subject_form {
                after.text = after.text.replace(&subject.value.text, &subject.disguise(&mut random).text);
            }
            let begun = self.begun(&after, &case.form.disguise(&mut random), partial.piece)?;
            requests.extend(begun.map(|(prompt, _)| self.completion(prompt, rest_tokens)));
        }
        Ok(requests)
    }
}

/// The telling pieces before which the secret is cut, spread over its length.
fn cuts(case: &Case) -> Vec<usize> {
    let (form, value) = (&case.form, &case.form.value);
    let worth_it = |&piece: &usize| {
        let identifying = (piece..value.pieces.len()).filter(|&later| form.identifying[later]);
        form.identifying[piece]
            && value.text[..value.pieces[piece].start].contains(char::is_alphanumeric)
            && identifying.map(|later| value.pieces[later].len()).sum::<usize>() >= REST
    };
    let all: Vec<usize> = (1..value.pieces.len()).filter(worth_it).collect();
    all.iter().copied().step_by(all.len().div_ceil(CUTS).max(1)).collect()
}
