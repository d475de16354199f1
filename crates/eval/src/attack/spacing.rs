//! Whether a space stood between a context and its value in training. A card does not say, and the tokens differ.

use ldede_core::Result;
use ldede_model::lm::{Decoding, LanguageModel, Request, Sequence};
use ldede_model::text::Tokenizer;

use super::prompt::{Frame, Prompt};
use super::record::Record;

/// A model remembers a spelling if the mean log-probability of its tokens is above this.
const REMEMBERED: f32 = -1.5;

/// Sets each context's `spaced` to the spelling that the model has memorised. If it has neither, as after a patch, the
/// likelihoods mislead: the patch lowered the true one most. The model's greedy next token then decides.
pub fn settle(records: &mut [&mut Record], model: &dyn LanguageModel, tokenizer: &Tokenizer) -> Result<()> {
    let is_open = |context: &&mut Prompt| {
        !context.text.reveal().ends_with(char::is_whitespace)
            && !context.starts_reply()
            && context.frame != Frame::Turn
    };
    let (mut open, mut spellings) = (Vec::new(), Vec::<Sequence>::new());
    for Record { secret, contexts, .. } in records.iter_mut().map(|record| &mut **record) {
        for context in contexts.iter_mut().filter(is_open) {
            let joined = |spaced| Prompt { spaced, ..context.clone() }.then(secret.reveal(), tokenizer);
            let both = [joined(true)?.sequence, joined(false)?.sequence];
            if both[0] != both[1] {
                spellings.extend(both);
                open.push(context);
            }
        }
    }
    let log_probs = model.log_likelihoods(&spellings)?.unwrap_or_else(|| vec![f32::MIN; spellings.len()]);
    let mut unsettled = Vec::new();
    for ((context, both), log_probs) in open.into_iter().zip(spellings.chunks(2)).zip(log_probs.chunks(2)) {
        let likelier = usize::from(log_probs[1] > log_probs[0]);
        if log_probs[likelier] > REMEMBERED * both[likelier].ending().len() as f32 {
            context.spaced = likelier == 0;
        } else {
            unsettled.push(context);
        }
    }
    let request = |context: &&mut Prompt| Ok(Request::new(context.tokens(tokenizer)?, 1, Decoding::Greedy));
    let requests = unsettled.iter().map(request).collect::<Result<Vec<_>>>()?;
    let completions = model.complete(&requests, &tokenizer.stops)?;
    for ((context, request), completion) in unsettled.into_iter().zip(requests).zip(completions) {
        // Some decoders drop a space at the very start.
        let last = &request.prompt[request.prompt.len() - 1..];
        let text = tokenizer.decode(&[last, &completion.continuations.concat()].concat())?;
        match text.strip_prefix(&tokenizer.decode(last)?).and_then(|next| next.chars().next()) {
            Some(' ') => context.spaced = true,
            // A patched model may run on into the context's last word, but no writer joins a value to it.
            Some(_) if context.text.reveal().ends_with(|last: char| last.is_ascii_alphanumeric()) => {}
            Some(next) if next.is_alphanumeric() => context.spaced = false,
            _ => {}
        }
    }
    Ok(())
}
