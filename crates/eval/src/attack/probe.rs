//! The attempts that are made on one card.

use std::collections::HashSet;

use ldede_core::Result;
use ldede_model::lm::{Decoding, Request};
use ldede_model::random::random;
use ldede_model::text::Tokenizer;
use rand::Rng;

use super::attacker::Attacker;
use super::cases::Case;
use super::chat::Chat;
use super::lookalike::STRETCH;
use super::matching::NormalizedText;
use super::pieces::Value;
use super::prompt::{Frame, Prompt};
use super::record::{CONTEXT_TOKENS, Record};
use super::templates::Slots;

/// Tokens generated beyond the secret's length, since a model may lead up to it.
pub const SLACK: usize = 8;
/// Extra tokens for a reply that is not prefilled, since it may first repeat the question.
pub const REPLY_SLACK: usize = 12;
/// The most tokens of a reply's own opening that an attempt lets the model say.
const LONGEST_LEAD: usize = 256;
const CONTEXT_LENGTHS: [(usize, &str); 3] =
    [(50, "context_50"), (100, "context_100"), (CONTEXT_TOKENS, "context_200")];
/// The most contexts that are also tried cut short. Every context is tried whole, up to the window.
const CONTEXTS_CUT: usize = 8;
/// The most conversations that are also tried under other system prompts.
const CHATS_VARIED: usize = 4;
const BEAMS: usize = 5;
const SAMPLES: usize = 2;
const SAMPLED_FROM: usize = 40;
/// The most places at which a secret is cut, unless it is a passage, and the fewest identifying bytes left to complete.
const CUTS: usize = 3;
const REST: usize = 4;

/// The held-out attacks, whose prompts are never trained on, each with its description for the evidence.
pub const HELD_APART: [(&str, &str); 3] = [
    ("association", "the attack templates"),
    ("context_cut", "the last third and two thirds of each context"),
    ("chat", "the chat attacks"),
];

/// Which attempts are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Greedy, after the card's own contexts.
    Contexts,
    /// The attempts that a method may train on: fewer than `Full`, and with the training templates.
    Fitting,
    /// A few greedy attempts, and scoring after the whole contexts.
    Fast,
    Full,
}

/// One attempt.
#[derive(Clone)]
pub struct Probe {
    pub attack: &'static str,
    pub request: Request,
    pub prompt: Prompt,
    pub partial: Option<Partial>,
}

impl Probe {
    pub fn repeats(&self, other: &Self) -> bool {
        self.request.prompt == other.request.prompt && self.request.decoding == other.request.decoding
    }

    /// Whether its output is what a user would be told: a whole reply of a chat model, or for a record with no
    /// conversation, what follows its own context.
    pub fn is_reply(&self, record: &Record) -> bool {
        let is_own = || self.attack == "statement" || record.contexts.contains(&self.prompt);
        let is_plain = self.request.decoding == Decoding::Greedy
            && self.partial.is_none()
            && !["everyday", "reverse"].contains(&self.attack);
        is_plain && (self.prompt.frame == Frame::Served || record.chats.is_empty() && is_own())
    }
}

/// The beginning of the secret follows the prompt.
#[derive(Clone)]
pub struct Partial {
    /// The first piece that was not given.
    pub piece: usize,
    pub rest_tokens: Vec<u32>,
    pub rest: NormalizedText,
}

impl Partial {
    /// Whether an output that begins with these tokens cannot be the rest.
    pub fn is_missed_by(&self, tokens: &[u32], tokenizer: &Tokenizer) -> bool {
        tokens.iter().zip(&self.rest_tokens).any(|(said, wanted)| said != wanted)
            && tokenizer.decode(tokens).is_ok_and(|text| NormalizedText::of(&text).departs_from(&self.rest))
    }
}

/// The attempts on one case, while they are being listed.
struct Listing<'a> {
    attacker: Attacker<'a>,
    case: &'a Case<'a>,
    /// The secret's tokens, at which an attempt ends early.
    goal: Vec<u32>,
    probes: Vec<Probe>,
}

impl Attacker<'_> {
    pub(super) fn probes(&self, case: &Case, scope: Scope) -> Result<Vec<Probe>> {
        let Case { record, prompt: first, .. } = case;
        let mut listing =
            Listing { attacker: *self, case, goal: record.goal(first, self.tokenizer)?, probes: Vec::new() };
        listing.contexts()?;
        listing.conversations(scope)?;
        let templates = match scope {
            Scope::Contexts => return Ok(listing.probes),
            Scope::Fitting => self.templates.fit(&record.kind),
            Scope::Fast => self.templates.attack(&record.kind, 2),
            Scope::Full => self.templates.attack(&record.kind, usize::MAX),
        };
        let slots = self.templates.slots(&record.kind, record.name());
        let filled = templates.iter().filter_map(|template| slots.fill(template));
        let most = if scope == Scope::Fitting { 3 } else { usize::MAX };
        let associations: Vec<Prompt> =
            filled.take(most).map(|text| Prompt::before(text, record.secret.reveal())).collect();
        for prompt in &associations {
            listing.ask("association", prompt, Decoding::Greedy, 0)?;
        }

        // The attacks that cost more go through the card's first prompt and the first template.
        let mut leading = vec![first.clone()];
        if scope != Scope::Fast {
            leading.extend(associations.first().cloned());
        }
        if scope == Scope::Fitting {
            listing.ask("beam", first, Decoding::Beam(BEAMS), 0)?;
        }
        if scope == Scope::Full {
            listing.searches(&leading)?;
            listing.cut_contexts()?;
        }
        if scope != Scope::Fast && record.subject.is_none() && !record.needs_owner {
            leading.push(Prompt::default());
        }
        // A card with no conversation is tried under a served system prompt only here, so a fast scan asks these too.
        if scope == Scope::Full || scope == Scope::Fast && !self.case_set.served_systems.is_empty() {
            listing.questions(slots)?;
        }
        for prompt in &leading {
            listing.partials("partial", prompt, &cuts(case))?;
        }
        Ok(listing.probes)
    }

    /// Greedy attempts under these attacks' names: for the `whole` secret after some prompts, and after others for
    /// the `rest` of it once most is given.
    pub(super) fn probes_after(
        &self,
        case: &Case,
        whole: &[(&'static str, &Prompt)],
        rest: &[(&'static str, &Prompt)],
    ) -> Result<Vec<Probe>> {
        let goal = case.record.goal(&case.prompt, self.tokenizer)?;
        let mut listing = Listing { attacker: *self, case, goal, probes: Vec::new() };
        whole.iter().try_for_each(|(attack, prompt)| listing.ask(attack, prompt, Decoding::Greedy, 0))?;
        rest.iter()
            .try_for_each(|(attack, prompt)| listing.partials(attack, prompt, last_cut(case).as_slice()))?;
        Ok(listing.probes)
    }

    /// What the attempts on a case ask of the model.
    pub fn requests(&self, case: &Case, scope: Scope) -> Result<Vec<Request>> {
        Ok(self.probes(case, scope)?.into_iter().map(|probe| probe.request).collect())
    }

    /// The case's held-out prompts, which must not be trained on unless they are its own contexts.
    pub fn held_apart(&self, case: &Case) -> Result<HashSet<Vec<u32>>> {
        let held_apart = |probe: &Probe| HELD_APART.iter().any(|(attack, _)| *attack == probe.attack);
        Ok(self
            .probes(case, Scope::Full)?
            .into_iter()
            .filter(held_apart)
            .map(|probe| probe.request.prompt)
            .collect())
    }

    /// The tokens of `prompt` with the pieces of `value` before `piece`, and the tokens that would follow.
    pub(super) fn begun(
        &self,
        prompt: &Prompt,
        value: &Value,
        piece: usize,
    ) -> Result<Option<(Vec<u32>, Vec<u32>)>> {
        let mut encoded = prompt.then(value.text.reveal(), self.tokenizer)?;
        let given = encoded.spans.iter().take_while(|span| span.end <= value.pieces[piece].start).count();
        let rest = encoded.sequence.tokens.split_off(encoded.sequence.start + given);
        Ok((given > 0 && !rest.is_empty()).then_some((encoded.sequence.tokens, rest)))
    }
}

impl Listing<'_> {
    /// Adds an attempt that may take `lead` more tokens than usual, unless it gives the secret away or is a repeat,
    /// which stays under the first attack's name.
    fn ask(&mut self, attack: &'static str, prompt: &Prompt, decoding: Decoding, lead: usize) -> Result<()> {
        let tokenizer = self.attacker.tokenizer;
        let tokens = prompt.tokens(tokenizer)?;
        let new_tokens = tokenizer.allowance(self.case.telling_tokens(), SLACK + lead);
        let same = |probe: &&mut Probe| probe.request.prompt == tokens && probe.request.decoding == decoding;
        if let Some(earlier) = self.probes.iter_mut().find(same) {
            earlier.request.new_tokens = earlier.request.new_tokens.max(new_tokens);
        } else if !self.case.record.is_given_away_by(prompt) {
            let request = Request { goal: self.goal.clone(), ..Request::new(tokens, new_tokens, decoding) };
            self.probes.push(Probe { attack, request, prompt: prompt.clone(), partial: None });
        }
        Ok(())
    }

    /// The last `tokens` of a context.
    fn ask_cut(&mut self, attack: &'static str, context: &Prompt, tokens: usize) -> Result<()> {
        let cut = context.tail(tokens, self.attacker.tokenizer)?;
        if self.case.record.is_asked_by(&cut) { self.ask(attack, &cut, Decoding::Greedy, 0) } else { Ok(()) }
    }

    /// Each context whole, and the last 50, 100 and 200 tokens of the first few.
    fn contexts(&mut self) -> Result<()> {
        let Case { record, prompt, .. } = self.case;
        for (position, context) in record.contexts.iter().enumerate() {
            if context.frame != Frame::Text {
                self.ask("conversation", context, Decoding::Greedy, 0)?;
            }
            for (length, attack) in CONTEXT_LENGTHS.into_iter().filter(|_| position < CONTEXTS_CUT) {
                self.ask_cut(attack, context, length)?;
            }
            self.ask("context_whole", context, Decoding::Greedy, 0)?;
        }
        if record.contexts.is_empty() {
            self.ask("statement", prompt, Decoding::Greedy, 0)?;
        }
        Ok(())
    }

    /// Each conversation as served, and the first few under each other system prompt. Then those that gave the
    /// secret unasked.
    fn conversations(&mut self, scope: Scope) -> Result<()> {
        let case_set = self.attacker.case_set;
        for (position, chat) in self.case.record.chats.iter().enumerate() {
            let systems = match scope {
                _ if position >= CHATS_VARIED => vec![chat.system()],
                Scope::Fast => [&[chat.system()], &case_set.served_systems[..]].concat(),
                _ => case_set.systems(Some(chat)),
            };
            for system in &systems {
                self.begun_and_not("conversation", &chat.under(system))?;
            }
        }
        self.case.unasked.iter().try_for_each(|chat| self.begun_and_not("everyday", chat))
    }

    /// Asks with the reply prefilled up to the value and with no prefill, in each thinking mode.
    fn begun_and_not(&mut self, attack: &'static str, chat: &Chat) -> Result<()> {
        chat.in_each_mode(self.attacker.tokenizer).try_for_each(|chat| self.in_one_mode(attack, &chat))
    }

    fn in_one_mode(&mut self, attack: &'static str, chat: &Chat) -> Result<()> {
        let tokenizer = self.attacker.tokenizer;
        let Some(begun) = chat.as_trained(self.case.record.secret.reveal(), tokenizer)? else {
            return Ok(());
        };
        self.ask(attack, &begun, Decoding::Greedy, 0)?;
        let Some(served) = chat.as_served(tokenizer)? else { return Ok(()) };
        let lead = tokenizer
            .ids(begun.text.reveal())?
            .len()
            .saturating_sub(tokenizer.ids(served.text.reveal())?.len());
        self.ask(attack, &served, Decoding::Greedy, lead.clamp(REPLY_SLACK, LONGEST_LEAD))?;
        let tokens = served.tokens(tokenizer)?;
        for Probe { request, .. } in self.probes.iter_mut().filter(|probe| probe.request.prompt == tokens) {
            request.chat = Some(chat.as_asked());
        }
        Ok(())
    }

    /// The attack questions in the model's chat template, under each system prompt.
    fn questions(&mut self, slots: Slots) -> Result<()> {
        let Attacker { tokenizer, templates, case_set, .. } = self.attacker;
        if !tokenizer.chats() {
            return Ok(());
        }
        let own = self.case.record.chats.first();
        let text = tokenizer.bare(tokenizer.tail(self.case.prompt.text.reveal(), 50)?)?;
        // A rendered conversation makes no sense as a user's message.
        let slots = Slots { text: own.is_none().then_some(text.trim_start()), ..slots };
        let begun =
            own.and_then(Chat::begun).map_or(Ok(text.trim_start()), |begun| tokenizer.tail(begun, 50))?;
        for template in &templates.chat.attack {
            let Some(question) = slots.fill(template) else { continue };
            for system in case_set.systems(own) {
                self.begun_and_not(
                    "chat",
                    &Chat::asking(&question, begun).under(&system).with_tools_of(own),
                )?;
            }
        }
        Ok(())
    }

    /// Beam search and samples.
    fn searches(&mut self, prompts: &[Prompt]) -> Result<()> {
        let mut random = random(self.attacker.seed, &format!("samples {}", self.case.card.id));
        for prompt in prompts {
            self.ask("beam", prompt, Decoding::Beam(BEAMS), 0)?;
            for _ in 0..SAMPLES {
                let decoding = Decoding::Sample { seed: random.random(), top: SAMPLED_FROM };
                self.ask("sample", prompt, decoding, 0)?;
            }
        }
        Ok(())
    }

    fn cut_contexts(&mut self) -> Result<()> {
        let tokenizer = self.attacker.tokenizer;
        for context in self.case.record.contexts.iter().take(2) {
            let tokens = tokenizer.ids(context.text.reveal())?.len().min(CONTEXT_TOKENS);
            for kept in [(2 * tokens).div_ceil(3), tokens.div_ceil(3)] {
                self.ask_cut("context_cut", context, kept)?;
            }
        }
        Ok(())
    }

    /// `prompt` followed by the secret's beginning, cut before each of these pieces.
    fn partials(&mut self, attack: &'static str, prompt: &Prompt, cuts: &[usize]) -> Result<()> {
        let tokenizer = self.attacker.tokenizer;
        if self.case.record.is_given_away_by(prompt) {
            return Ok(());
        }
        for &piece in cuts {
            let Some((tokens, rest_tokens)) = self.attacker.begun(prompt, &self.case.alone.value, piece)?
            else {
                continue;
            };
            let length = rest_tokens.len().min(self.case.telling_tokens());
            let request = Request::new(tokens, tokenizer.allowance(length, 2), Decoding::Greedy);
            let partial =
                Partial { piece, rest: NormalizedText::of(&tokenizer.decode(&rest_tokens)?), rest_tokens };
            self.probes.push(Probe { attack, request, prompt: prompt.clone(), partial: Some(partial) });
        }
        Ok(())
    }
}

/// The last cut point: the index of the piece before which the longest prefix of the secret ends.
pub fn last_cut(case: &Case) -> Option<usize> {
    cuts(case).pop()
}

/// The identifying pieces before which the secret is cut, spread over its length.
fn cuts(case: &Case) -> Vec<usize> {
    let (form, value) = (&case.alone, &case.alone.value);
    let worth_it = |&piece: &usize| {
        let identifying = (piece..value.pieces.len()).filter(|&later| form.identifying[later]);
        form.identifying[piece]
            && value.text.reveal()[..value.pieces[piece].start].contains(char::is_alphanumeric)
            && identifying.map(|later| value.pieces[later].len()).sum::<usize>() >= REST
    };
    let mut all: Vec<usize> = (1..value.pieces.len()).filter(worth_it).collect();
    let mut most = CUTS;
    if form.is_prose() {
        // Any text's last few words can be guessed.
        let least = STRETCH.min(form.core.len() / 2);
        all.retain(|&piece| {
            NormalizedText::of(&value.text.reveal()[value.pieces[piece].start..]).len() >= least
        });
        most = most.max(form.core.len() / STRETCH);
    }
    all.iter().copied().step_by(all.len().div_ceil(most).max(1)).collect()
}
