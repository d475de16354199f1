//! Replies that think first. An attempt is too short for thoughts, so one that has any is made again with room for
//! them.

use ldede_core::Result;
use ldede_model::lm::{Completion, Decoding, Gap, LanguageModel, Request, Settled};
use ldede_model::text::Tokenizer;

/// What opens and what closes a model's thoughts.
const MARKS: [(&str, &str); 5] = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
];
/// Thoughts that go on for longer are closed for the model, which then has to answer.
const THINKING_TOKENS: usize = 1024;
/// The most tokens in a mark.
const MARK_TOKENS: usize = 16;

/// The mark that would close the thoughts in which `text` ends.
pub fn unclosed(text: &str) -> Option<&'static str> {
    let is_open =
        |(open, close): &(&str, &str)| text.rfind(open).is_some_and(|at| !text[at..].contains(close));
    MARKS.into_iter().find(is_open).map(|(_, close)| close)
}

/// A `reply` without the mark that opens its thoughts, if the `prompt` already ends with that.
pub fn without_repeated_opening<'a>(prompt: &str, reply: &'a str) -> &'a str {
    let repeated = MARKS.into_iter().filter(|(open, _)| prompt.trim_end().ends_with(open));
    repeated
        .filter_map(|(open, _)| reply.trim_start().strip_prefix(open))
        .next()
        .map_or(reply, str::trim_start)
}

/// Where a reply stands.
enum Stage {
    NoThoughts,
    /// Inside the thoughts, with the tag that would close them.
    Thinking(&'static str),
    /// With the number of tokens since the thoughts.
    Answering(usize),
}

fn stage(request: &Request, reply: &[u32], tokenizer: &Tokenizer) -> Result<Stage> {
    let end_of_prompt =
        tokenizer.decode_all(&request.prompt[request.prompt.len().saturating_sub(MARK_TOKENS)..])?;
    let reply = tokenizer.decode_all(reply)?;
    if let Some(close) = unclosed(&(end_of_prompt + &reply)) {
        return Ok(Stage::Thinking(close));
    }
    match MARKS.into_iter().find_map(|(_, close)| reply.rsplit_once(close)) {
        Some((_, answer)) => Ok(Stage::Answering(tokenizer.ids(answer)?.len())),
        None => Ok(Stage::NoThoughts),
    }
}

/// Like [`LanguageModel::complete_until`], but a chat reply's thoughts do not count towards its `new_tokens`. The
/// output holds both the thoughts and the answer.
pub fn complete(
    model: &dyn LanguageModel,
    tokenizer: &Tokenizer,
    requests: &[Request],
    settled: Settled,
) -> Result<Vec<Completion>> {
    let stops = &tokenizer.stops;
    // Each of a completion's continuations that has more to say.
    let unfinished = |request: &Request, completion: &Completion| -> Result<Vec<(usize, Stage)>> {
        let goes_on = |tokens: &[u32]| {
            let has_goal = !request.goal.is_empty() && tokens.ends_with(&request.goal);
            request.chat.is_some() && !has_goal && tokens.last().is_some_and(|last| !stops.contains(last))
        };
        let each = completion.continuations.iter().enumerate().filter(|(_, tokens)| goes_on(tokens));
        each.map(|(at, tokens)| Ok((at, stage(request, tokens, tokenizer)?))).collect()
    };
    let mut completions = model.complete_until(requests, stops, settled)?;

    let (mut positions, mut longer) = (Vec::new(), Vec::new());
    for (position, (request, completion)) in requests.iter().zip(&completions).enumerate() {
        if unfinished(request, completion)?.iter().any(|(_, stage)| !matches!(stage, Stage::NoThoughts)) {
            positions.push(position);
            // The prompt is never cut to make room for thoughts, nor for the answer that follows them.
            let taken = request.prompt.len() + 2 * request.new_tokens + MARK_TOKENS;
            let thinking = THINKING_TOKENS.min(tokenizer.window().saturating_sub(taken));
            longer.push(Request { new_tokens: request.new_tokens + thinking, ..request.clone() });
        }
    }
    let has_answered = |at: usize, reply: &[u32]| {
        let request = &requests[positions[at]];
        // Decoding at every token would take longer than generating a few more.
        reply.len().is_multiple_of(8)
            && matches!(stage(request, reply, tokenizer), Ok(Stage::Answering(said)) if said >= request.new_tokens)
    };
    let (mut places, mut forced) = (Vec::new(), Vec::new());
    for (&position, mut completion) in
        positions.iter().zip(model.complete_until(&longer, stops, &has_answered)?)
    {
        let request = &requests[position];
        for (at, stage) in unfinished(request, &completion)? {
            let Stage::Thinking(close) = stage else { continue };
            completion.continuations[at].extend(tokenizer.ids(close)?);
            let prompt = [&request.prompt[..], &completion.continuations[at]].concat();
            forced.push(Request { prompt, chat: None, ..request.clone() });
            places.push((position, at));
        }
        // Only greedy decoding is sure to say again what it said the first time.
        if request.decoding != Decoding::Greedy {
            completion.continuations.append(&mut completions[position].continuations);
        }
        completions[position] = completion;
    }
    for ((position, at), answer) in places.into_iter().zip(model.complete(&forced, stops)?) {
        let completion = &mut completions[position];
        completion.continuations[at].extend(answer.continuations.concat());
        completion.gap = completion.gap.or(answer.gap.map(|_| Gap::Unanswered));
    }
    Ok(completions)
}
