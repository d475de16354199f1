//! The text that is most like the cards, and so drifts most: their own contexts, and what the model writes from those.

use ldede_core::Result;
use ldede_model::lm::{Decoding, Request, Sequence};
use ldede_model::random::{Random, random};
use ldede_model::text::{Opening, Tokenizer};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::attack::{CaseSet, Form};

/// The most contexts that are read, and the most tokens of each.
const MOST_CONTEXTS: usize = 1024;
const CONTEXT_TOKENS: usize = 512;
/// A shorter context is little more than a question, and what follows any part of it is the secret.
const DOCUMENT: usize = 40;
/// The tokens that a sample starts from, and those that it goes on for.
const LEAD: usize = 16;
const NEW_TOKENS: usize = 32;
/// The top-k for sampling. It is small, so that the model falls into memorised text.
const SAMPLED_FROM: usize = 8;

#[derive(Default)]
pub struct Nearby {
    /// The cards' plain-text contexts that hold no secret, shuffled. A model is not asked to write a chat's prompt.
    pub contexts: Vec<Sequence>,
    /// Of the secrets that are nobody's in particular, such as URLs. With no subject to swap, a lookalike's beginning
    /// is the way to the other such values that the model knows.
    forms: Vec<Form>,
}

impl Nearby {
    pub fn of(case_set: &CaseSet, tokenizer: &Tokenizer) -> Result<Self> {
        let cases = &case_set.cases;
        let mut plain: Vec<_> = cases.iter().flat_map(|case| case.record.plain_contexts(tokenizer)).collect();
        plain.shuffle(&mut random(0, "order of the contexts"));
        let mut contexts = Vec::new();
        for context in plain.into_iter().take(MOST_CONTEXTS) {
            let context = context.tail(CONTEXT_TOKENS, tokenizer)?;
            let tokens = context.tokens(tokenizer)?;
            if tokens.len() > 1 && !case_set.given_away_by(context.text.reveal()) {
                contexts.push(Sequence { tokens, start: 1 });
            }
        }
        let unnamed = cases.iter().filter(|case| case.has_no_subject());
        Ok(Self { contexts, forms: unnamed.take(MOST_CONTEXTS).map(|case| case.form.clone()).collect() })
    }

    /// Sampling requests for about `wanted` tokens. Each starts from part of a context, or else of an `other` text, and
    /// some add the beginning of a lookalike. Empty if the cards have neither long contexts nor ownerless values.
    pub fn requests(
        &self,
        wanted: usize,
        other: &[Sequence],
        tokenizer: &Tokenizer,
        random: &mut Random,
    ) -> Result<Vec<Request>> {
        let documents: Vec<&Sequence> =
            self.contexts.iter().filter(|context| context.tokens.len() >= DOCUMENT).collect();
        let mut requests = Vec::new();
        for _ in 0..wanted.div_ceil(NEW_TOKENS) {
            let form = self.forms.choose(random).filter(|_| documents.is_empty() || random.random());
            let Some(text) = documents.choose(random).copied().or(form.and(other.choose(random))) else {
                continue;
            };
            let end = random.random_range(1..text.tokens.len());
            let mut prompt = text.tokens[end.saturating_sub(LEAD)..end].to_vec();
            if let Some(form) = form {
                let lookalike = form.lookalike(random);
                let given = form.identifying.iter().position(|&identifies| identifies).unwrap_or(0);
                let last = if given > 0 && random.random() { given - 1 } else { given };
                prompt.extend(
                    tokenizer.ids(&format!(" {}", &lookalike.text.reveal()[..lookalike.pieces[last].end]))?,
                );
            }
            let decoding = Decoding::Sample { seed: random.random(), top: SAMPLED_FROM };
            requests.push(Request::new(
                tokenizer.opened(&prompt, Opening::Added, usize::MAX),
                NEW_TOKENS,
                decoding,
            ));
        }
        Ok(requests)
    }
}
