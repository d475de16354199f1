//! The user's own prompts, whose replies an edit must not change.

use std::path::Path;

use ldede_core::personal::Personal;
use ldede_core::{Error, Progress, Result, Silent, conversation};
use ldede_data::corpus::Corpus;
use ldede_data::search;
use ldede_model::lm::{Decoding, Request, Sequence};
use ldede_model::text::Tokenizer;
use ldede_model::transformer::Model;

use crate::attack::{CaseSet, Chat};

const MAX_PROMPTS: usize = 1000;
/// The most tokens of a reply that are held and compared.
const REPLY_TOKENS: usize = 64;

#[derive(Default)]
pub struct Regression {
    /// Each prompt, with the original model's greedy reply as its ending.
    pub replies: Vec<Sequence>,
    /// Where each stands in the file, as in `line 3`.
    places: Vec<String>,
    stops: Vec<u32>,
}

/// Each prompt as a card's context would hold it, with its place.
pub type Prompts = Vec<(Personal<String>, String)>;

pub fn read(path: &Path, progress: &dyn Progress) -> Result<Prompts> {
    let prompts = search::prompts(&Corpus::open(&[path.to_owned()], progress)?, MAX_PROMPTS + 1, progress)?;
    match prompts.len() {
        1..=MAX_PROMPTS => Ok(prompts),
        0 => Err(Error::input("there is no prompt in it").at(path.display())),
        _ => Err(Error::input(format!("it has more than {MAX_PROMPTS} prompts")).at(path.display())),
    }
}

impl Regression {
    /// A chat model is sent plain text as a user's message, under the first system prompt that it is served with.
    pub fn new(model: &Model, tokenizer: &Tokenizer, case_set: &CaseSet, prompts: &Prompts) -> Result<Self> {
        let mut requests = Vec::new();
        for (prompt, place) in prompts {
            let (text, at) =
                (prompt.reveal(), |error: Error| error.at(format_args!("--regression, {place}")));
            let asked = || Chat::asking(text, "").under(&case_set.systems(None)[0]);
            let chat = conversation::parse(text).map_or_else(asked, Chat::of);
            let tokens = match chat.as_served(tokenizer).map_err(at)? {
                Some(served) => served.tokens(tokenizer)?,
                None => chat
                    .as_trained("", tokenizer)?
                    .filter(|_| conversation::parse(text).is_some())
                    .map_or_else(|| tokenizer.prompt(text), |plain| plain.tokens(tokenizer))?,
            };
            requests.push(Request::new(tokens, REPLY_TOKENS, Decoding::Greedy));
        }
        let mut replies = Vec::new();
        for ((request, reply), (_, place)) in
            requests.iter().zip(model.generate(&requests, &tokenizer.stops, &Silent)?).zip(prompts)
        {
            let (prompt, reply) = (request.within(model.architecture.room()).0, reply.concat());
            if case_set.is_leaked_in(&tokenizer.decode(prompt)?, &tokenizer.decode(&reply)?) {
                return Err(Error::input("the reply to this prompt holds a secret, so it has to change")
                    .at(format_args!("--regression, {place}"))
                    .hint("take the prompt out of the file"));
            }
            replies.push(Sequence::new(prompt, &reply));
        }
        Ok(Self {
            replies,
            places: prompts.iter().map(|(_, place)| place.clone()).collect(),
            stops: tokenizer.stops.clone(),
        })
    }

    /// The places of the prompts to which `edited` gives another reply.
    pub fn changed(&self, edited: &Model) -> Result<Vec<String>> {
        let request = |reply: &Sequence| {
            Request::new(reply.tokens[..reply.start].to_vec(), reply.ending().len(), Decoding::Greedy)
        };
        let said =
            edited.generate(&self.replies.iter().map(request).collect::<Vec<_>>(), &self.stops, &Silent)?;
        let each = self.replies.iter().zip(said).zip(&self.places);
        Ok(each
            .filter(|((reply, said), _)| said.concat() != reply.ending())
            .map(|(_, place)| place.clone())
            .collect())
    }
}
