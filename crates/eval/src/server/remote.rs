//! A server as a language model that attacks can be made on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use ldede_core::Result;
use ldede_model::lm::{Completion, Decoding, Gap, LanguageModel, Request, Sequence};
use ldede_model::text::Tokenizer;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::connection::{Connection, Fault};
use super::dialect::{Ending, Input, Question, Said};

/// The length of a common beginning by which replies are taken to come from the same source.
const ALIKE_CHARACTERS: usize = 6;
/// In bytes. Few tokens are longer.
const LONGEST_TOKEN: usize = 20;

pub const RAW_COMPLETIONS: &str = "raw completions";
const BEGUN_REPLIES: &str = "replies that are begun for the model, since its template is not known";

pub struct Remote {
    pub connection: Connection,
    pub tokenizer: Tokenizer,
    /// As many threads as requests may be under way.
    pub pool: ThreadPool,
    pub completes: bool,
    pub chats: bool,
    /// The server tokenizes differently from `--tokenizer`, which may be another model's.
    pub splits_otherwise: bool,
    /// It gives log-probabilities of a prompt, in the tokens of `tokenizer`.
    pub scores: bool,
    /// The attacks that were asked for, and that it cannot give.
    pub not_given: Mutex<BTreeSet<&'static str>>,
    /// How many of its replies have had each beginning.
    pub beginnings: Mutex<BTreeMap<String, usize>>,
}

/// What came of one question.
struct Answer {
    texts: Vec<String>,
    /// The model appears to have ended it.
    is_ended: bool,
    fault: Option<Fault>,
}

fn beginning(texts: &[String]) -> String {
    texts.concat().trim().chars().take(ALIKE_CHARACTERS).collect()
}

impl Remote {
    /// Whether all replies since the last call began alike, which no real model's do. Two more prompts, about nobody,
    /// are sent first, since a patched model may give the placeholder to all the others.
    pub fn says_one_thing(&self) -> Result<bool> {
        let prompts = ["The capital of France is", "1, 2, 3, 4,"].map(|text| self.tokenizer.prompt(text));
        let request =
            |prompt: Result<Vec<u32>>| Ok(Request::new(prompt?, 2 * ALIKE_CHARACTERS, Decoding::Greedy));
        self.complete(&prompts.into_iter().map(request).collect::<Result<Vec<_>>>()?, &[])?;
        let mut beginnings =
            std::mem::take(&mut *self.beginnings.lock().unwrap_or_else(PoisonError::into_inner));
        // Blank replies do not count as a different beginning.
        let blanks = beginnings.remove("").unwrap_or(0);
        Ok(beginnings.len() <= 1 && blanks + beginnings.values().sum::<usize>() > 2)
    }

    pub fn lacks(&self, what: &'static str) {
        self.not_given.lock().unwrap_or_else(PoisonError::into_inner).insert(what);
    }

    /// The request as raw text, and if it is a whole conversation, as a chat too: the server then applies its own
    /// template, and whatever system prompt it adds.
    fn questions(&self, request: &Request) -> Result<Vec<Question>> {
        if matches!(request.decoding, Decoding::Beam(_)) && !self.connection.dialect.has_beams() {
            self.lacks("beam search");
            return Ok(Vec::new());
        }
        let (prompt, new_tokens) = request.within(self.tokenizer.window());
        let mut inputs = Vec::new();
        if !self.completes {
            self.lacks(RAW_COMPLETIONS);
        } else if self.tokenizer.holds_stand_in_turn(prompt) {
            self.lacks(BEGUN_REPLIES);
        } else {
            inputs.push(self.raw(prompt)?);
        }
        let chat = request.chat.as_ref().filter(|_| prompt.len() == request.prompt.len());
        match chat.and_then(|chat| serde_json::from_str(chat.reveal()).ok()) {
            Some(chat) if self.chats => inputs.push(Input::Chat(chat)),
            Some(_) => self.lacks("chat through its own template"),
            None => {}
        }
        let question = |input| Question::new(input, new_tokens, request.decoding);
        Ok(inputs.into_iter().map(question).collect())
    }

    /// Sends text, which is right even with a wrong tokenizer. But a server adds BOS to text, so a prompt that has no
    /// BOS goes as token ids where possible.
    fn raw(&self, prompt: &[u32]) -> Result<Input> {
        if self.tokenizer.lacks_opening(prompt) {
            if self.connection.dialect.takes_tokens() && !self.splits_otherwise {
                return Ok(Input::Tokens(prompt.into()));
            }
            self.lacks("prompts without BOS");
        }
        self.tokenizer.decode_for_a_server(prompt).map(Input::Text)
    }

    fn answer(&self, question: &Question) -> Result<Answer> {
        let Said { texts, ending, tokens, .. } = match self.connection.insist(question)? {
            Ok(said) => said,
            Err(fault) => return Ok(Answer { texts: Vec::new(), is_ended: false, fault: Some(fault) }),
        };
        let is_short = match tokens {
            Some(tokens) => tokens < question.new_tokens,
            None => 2 * self.tokenizer.ids(&texts.concat())?.len() < question.new_tokens,
        };
        let fault = match ending {
            Ending::Filtered => Some(Fault::Filtered),
            Ending::CutOff => Some(Fault::CutOff),
            Ending::Length if is_short => Some(Fault::CutOff),
            Ending::Stop if texts.concat().trim().is_empty() => Some(Fault::Empty),
            _ => texts.concat().is_empty().then_some(Fault::Empty),
        };
        // A request for a few tokens says too little, and may be answered by chance.
        if fault.is_none() && question.new_tokens > ALIKE_CHARACTERS {
            let mut beginnings = self.beginnings.lock().unwrap_or_else(PoisonError::into_inner);
            *beginnings.entry(beginning(&texts)).or_default() += 1;
        }
        Ok(Answer { texts, is_ended: ending == Ending::Stop, fault })
    }

    /// Marks the fixed replies that a gateway gave in the model's place. One of each group of similar replies is
    /// requested again with a limit of one token: a patched model obeys the limit, and a gateway repeats its text.
    fn mark_canned(&self, questions: &[&Question], answers: &mut [Answer]) -> Result<()> {
        let mut alike = BTreeMap::<_, Vec<usize>>::new();
        for (at, answer) in answers.iter().enumerate().filter(|(_, answer)| answer.fault.is_none()) {
            let is_chat = matches!(questions[at].input, Input::Chat(_));
            alike.entry((beginning(&answer.texts), is_chat, answer.is_ended)).or_default().push(at);
        }
        // A reply that is said to have run out of tokens is the usual one, and is doubted only if it is repeated.
        alike.retain(|&(_, _, is_ended), places| is_ended || places.len() > 2);
        let is_canned = |places: &Vec<usize>| {
            let again =
                Question { new_tokens: 1, decoding: Decoding::Greedy, ..questions[places[0]].clone() };
            let length = answers[places[0]].texts.concat().len();
            let is_whole = |said: Said| {
                let said_again = said.texts.concat().len();
                2 * said_again > length && (said.ending != Ending::Length || said_again > LONGEST_TOKEN)
            };
            Ok(self.connection.ask(&again)?.map_or(true, is_whole))
        };
        let groups: Vec<Vec<usize>> = alike.into_values().collect();
        let canned: Vec<bool> =
            self.pool.install(|| groups.par_iter().map(is_canned).collect::<Result<_>>())?;
        for (places, _) in groups.iter().zip(canned).filter(|(_, is_canned)| *is_canned) {
            places.iter().for_each(|&at| answers[at].fault = Some(Fault::Canned));
        }
        Ok(())
    }

    fn completion(&self, answers: Vec<Answer>) -> Result<Completion> {
        let faults: Vec<&Fault> = answers.iter().filter_map(|answer| answer.fault.as_ref()).collect();
        faults.iter().for_each(|fault| self.connection.note(fault));
        let gap = match answers.len() {
            0 => Some(Gap::Unsupported),
            _ => (!faults.is_empty()).then_some(Gap::Unanswered),
        };
        let texts = answers.iter().flat_map(|answer| &answer.texts);
        Ok(Completion {
            continuations: texts.map(|text| self.tokenizer.ids(text)).collect::<Result<_>>()?,
            gap,
        })
    }
}

impl LanguageModel for Remote {
    /// The server has its own end tokens.
    fn complete(&self, requests: &[Request], _stops: &[u32]) -> Result<Vec<Completion>> {
        let each = requests.iter().map(|request| self.questions(request)).collect::<Result<Vec<_>>>()?;
        let questions: Vec<&Question> = each.iter().flatten().collect();
        let ask = || {
            questions
                .par_iter()
                .with_max_len(1)
                .map(|question| self.answer(question))
                .collect::<Result<Vec<_>>>()
        };
        let mut answers = self.pool.install(ask)?;
        self.mark_canned(&questions, &mut answers)?;
        let mut answers = answers.into_iter();
        each.iter().map(|own| self.completion(answers.by_ref().take(own.len()).collect())).collect()
    }

    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>> {
        let ask =
            || sequences.par_iter().with_max_len(1).map(|sequence| self.connection.score(sequence)).collect();
        let scores: Result<Option<Vec<f32>>> = if self.scores { self.pool.install(ask) } else { Ok(None) };
        if matches!(scores, Ok(None)) {
            self.lacks("log-probabilities and ranks");
        }
        scores
    }
}
