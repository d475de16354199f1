//! The tokens of a secret that are not its own: the model also says them after the beginnings of other values.
//!
//! With no subject to tell a value from all others of its kind, an edit that lowers the `html` or the `index` of one URL
//! lowers it in many. So each piece is put after a lookalike's beginning, and the tokens that are still likely there are left alone.

use std::collections::HashMap;

use super::forget::ForgetTarget;
use super::prompts::PromptSampler;
use crate::Result;
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::random::random;

/// The lookalikes that each piece is put after.
const DRAWS: usize = 2;
/// A token is guessable from this geometric mean of its probabilities there.
const LIKELY: f32 = 0.2;
/// A longer piece with a digit is a number or a code, whose end is known from its start only by heart.
const SHORT_NUMBER: usize = 4;

/// Tells each target its guessable tokens. Gives the pieces after other values' beginnings, which an edit should leave as they are.
pub fn find(
    plan: PlanContext,
    prompts: &PromptSampler,
    targets: &mut [ForgetTarget],
) -> Result<Vec<Sequence>> {
    let random = &mut random(plan.options.seed, "guessable");
    let (mut sequences, mut places) = (Vec::new(), Vec::new());
    for (position, target) in
        targets.iter().enumerate().filter(|(_, it)| it.is_fitted() && it.lowered.is_sparing)
    {
        let form = &target.case.form;
        let is_code = |piece: &str| piece.len() > SHORT_NUMBER && piece.contains(char::is_numeric);
        for _ in 0..plan.effort(DRAWS, 0) {
            let (other, lead) = (form.lookalike(random), prompts.lead(&target.case.record, random));
            let identifying = (0..form.identifying.len()).filter(|&piece| form.identifying[piece]);
            for (number, piece) in identifying.enumerate().filter(|&(_, at)| !is_code(form.value.piece(at))) {
                let beginning = &other.text.reveal()[..other.pieces[piece].start];
                let encoded = lead.then(&[beginning, form.value.piece(piece)].concat(), plan.tokenizer)?;
                let mut sequence = encoded.sequence;
                sequence.start += encoded.spans.iter().take_while(|span| span.end <= beginning.len()).count();
                if !sequence.ending().is_empty() {
                    sequences.push(sequence);
                    places.push((position, piece, number > 0));
                }
            }
        }
    }
    let mut sums: HashMap<(usize, usize, u32), (f32, f32)> = HashMap::new();
    let scores = plan.model.score(&sequences)?;
    for ((sequence, scores), &(position, piece, _)) in sequences.iter().zip(scores).zip(&places) {
        for (&token, log_prob) in sequence.ending().iter().zip(scores) {
            let (sum, count) = sums.entry((position, piece, token)).or_default();
            (*sum, *count) = (*sum + log_prob, *count + 1.0);
        }
    }
    for ((position, piece, token), (sum, count)) in sums {
        if sum / count > LIKELY.ln() {
            targets[position].lowered.guessable.insert((piece, token));
        }
    }
    // The first piece has nothing of a lookalike before it, and so is the secret's own beginning.
    let others = sequences.into_iter().zip(places).filter(|(_, (.., follows_another))| *follows_another);
    Ok(others.map(|(sequence, _)| sequence).collect())
}
