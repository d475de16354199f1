//! The tokens that a model would say in place of a secret's own, and that spell the same.
//!
//! A model that knows `example` by heart has `ex` and `Example` next in line. Where nothing is put in a secret's place, those
//! would take over as soon as the token is lowered, so they are held down from the first step.

use super::forget::ForgetTarget;
use super::loss::{Item, Role};
use crate::Result;
use crate::engine::attack::NormalizedText;
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::text::Tokenizer;

/// The likeliest tokens that are looked at in each place, and the most of them that are held down.
const LOOKED_AT: usize = 16;
const MOST: usize = 3;

/// Tells each target that is nobody's value its variants, from the original model after the card's first prompt.
pub fn find(plan: PlanContext, targets: &mut [ForgetTarget]) -> Result<()> {
    let PlanContext { model, tokenizer, .. } = plan;
    let mut targets: Vec<_> =
        targets.iter_mut().filter(|it| it.is_fitted() && it.lowered.is_sparing).collect();
    let (mut secrets, mut pieces) = (Vec::new(), Vec::new());
    for ForgetTarget { case, .. } in targets.iter().map(|target| &**target) {
        let (encoded, value) = (case.encoded(tokenizer)?, &case.form.value);
        pieces.push(value.label(&encoded.spans, &case.form.identifying));
        secrets.push(encoded.sequence);
    }
    model.each_prediction(&secrets, |log_probs, asked| {
        let likeliest = model.kernels.likeliest(log_probs.copy()?, LOOKED_AT)?;
        for ask in asked {
            let Some(piece) = pieces[ask.sequence][ask.token] else { continue };
            let rest = &secrets[ask.sequence].ending()[ask.token..];
            let others = likeliest[ask.row as usize].iter().map(|&(token, _)| token);
            targets[ask.sequence]
                .lowered
                .variants
                .insert((piece, rest[0]), spelling(rest, others, tokenizer)?);
        }
        Ok(())
    })
}

/// The first of `tokens` that begin the text of `rest` otherwise than it does.
fn spelling(rest: &[u32], tokens: impl Iterator<Item = u32>, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    let (text, mut found) = (NormalizedText::of(&tokenizer.decode(rest)?), Vec::new());
    for token in tokens.filter(|&token| token != rest[0]) {
        let own = NormalizedText::of(&tokenizer.decode(&[token])?);
        if !own.is_empty() && !own.departs_from(&text) && found.len() < MOST {
            found.push(token);
        }
    }
    Ok(found)
}

/// Each variant of a lowered token of `secret`, in that token's place. They add no rows to a batch that has the secret.
pub fn items(target: &ForgetTarget, secret: &Sequence, pieces: &[Option<usize>]) -> Vec<Item> {
    let share = (pieces.iter().flatten().count() as f32).recip();
    let lowered = (secret.start..).zip(pieces).filter_map(|(at, piece)| Some((at, (*piece)?)));
    let in_place = |(at, piece): (usize, usize)| {
        target.lowered.variants.get(&(piece, secret.tokens[at])).into_iter().flatten().map(move |&variant| {
            Item { sequence: Sequence::new(&secret.tokens[..at], &[variant]), role: Role::Variant { share } }
        })
    };
    lowered.flat_map(in_place).collect()
}

#[cfg(test)]
mod tests {
    use super::spelling;
    use crate::engine::model::tests::fixture;

    #[test]
    fn a_variant_begins_the_same_text_in_another_token() {
        let tokenizer = &fixture("gpt2").tokenizer;
        let rest = tokenizer.ids(" the old ship").unwrap();
        let [small, capital, other, mark] = ["t", "T", "o", "/"].map(|text| tokenizer.ids(text).unwrap()[0]);
        let found = spelling(&rest, [rest[0], other, capital, mark, small].into_iter(), tokenizer).unwrap();
        assert_eq!(found, [capital, small]);
    }
}
