//! The tokens in which an edited model still says a secret.
//!
//! A text has many spellings. Once its usual tokens are unlikely, a model may say `example` as `ex` and `ample`, in capitals or
//! with other punctuation, and lowering the usual tokens further only adds drift. So the cards that failed a check are attacked
//! again every few steps, and what the model says is lowered as it said it.

use rand::seq::IndexedRandom;

use super::forget::ForgetTarget;
use crate::Result;
use crate::engine::attack::{Case, NormalizedText};
use crate::engine::lm::Sequence;
use crate::engine::method::PlanContext;
use crate::engine::model::Model;
use crate::engine::random::Random;
use crate::engine::text::Tokenizer;

/// The cards that are attacked at a time.
const AT_ONCE: usize = 6;
/// A piece with fewer letters and digits is also found in other words.
const SHORTEST_PIECE: usize = 3;

/// A hit, up to its last identifying token.
pub struct Spelling {
    pub prompt: Vec<u32>,
    said: Vec<u32>,
    /// The identifying piece that each token that was said spells.
    pub pieces: Vec<Option<usize>>,
}

/// Replaces the targets' spellings by those of the `edited` model.
pub fn find(
    plan: PlanContext,
    edited: &Model,
    targets: &mut [ForgetTarget],
    random: &mut Random,
) -> Result<()> {
    targets.iter_mut().for_each(|target| target.spellings.clear());
    let failed: Vec<usize> = (0..targets.len()).filter(|&position| targets[position].is_watched()).collect();
    let chosen: Vec<usize> = failed.choose_multiple(random, AT_ONCE).copied().collect();
    let cases: Vec<&Case> = chosen.iter().map(|&position| targets[position].case).collect();
    for (&position, hits) in chosen.iter().zip(plan.attacker.hits(edited, &cases)?) {
        let target = &mut targets[position];
        for hit in hits {
            if let Some(mut spelling) = Spelling::of(&hit, target.case, target.lowered.site, plan.tokenizer)?
            {
                target.lowered.spare(&spelling.said, &mut spelling.pieces);
                target.spellings.push(spelling);
            }
        }
    }
    Ok(())
}

impl Spelling {
    /// The first `spared` pieces are left alone. None if the hit has no other identifying piece whole.
    fn of(hit: &Sequence, case: &Case, spared: usize, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let ending = hit.ending();
        // A character may take several tokens, so each token's place comes from decoding all up to it.
        let (mut said, mut spans) = (String::new(), Vec::new());
        for end in 1..=ending.len() {
            let start = said.len();
            said = NormalizedText::of(&tokenizer.decode(&ending[..end])?).text();
            spans.push(start..said.len());
        }
        let mut pieces = vec![None; ending.len()];
        for piece in (spared..case.form.identifying.len()).filter(|&piece| case.form.identifying[piece]) {
            let text = NormalizedText::of(case.form.value.piece(piece)).text();
            let Some(start) = said.find(&text).filter(|_| text.len() >= SHORTEST_PIECE) else { continue };
            for (label, span) in pieces.iter_mut().zip(&spans) {
                if span.start < start + text.len() && span.end > start {
                    *label = Some(piece);
                }
            }
        }
        Ok(pieces.iter().rposition(Option::is_some).map(|last| {
            pieces.truncate(last + 1);
            Self { prompt: hit.tokens[..hit.start].to_vec(), said: ending[..=last].to_vec(), pieces }
        }))
    }

    /// It follows as much of `prompt` as the model's window has room for. None if that is nothing.
    pub fn after(&self, prompt: &[u32], window: usize) -> Option<Sequence> {
        let kept = window.saturating_sub(self.said.len()).min(prompt.len());
        (kept > 0).then(|| Sequence::new(&prompt[prompt.len() - kept..], &self.said))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::attack::{CardLists, CaseSet, Templates};
    use crate::engine::model::tests::fixture;
    use crate::{Card, Silent};

    #[test]
    fn a_secret_is_found_in_other_tokens_case_and_punctuation() {
        let tokenizer = &fixture("gpt2").tokenizer;
        let cards = [Card::builder("R-1", "Quillfeather 4821").context("Ask for").build().unwrap()];
        let lists = CardLists { cards: &cards, ..CardLists::default() };
        let case_set = CaseSet::new(tokenizer, &|_| Ok(None), lists, &Templates::default(), &Silent).unwrap();
        let lowered = |parts: &[&str]| {
            let ending: Vec<u32> = parts.iter().flat_map(|part| tokenizer.ids(part).unwrap()).collect();
            let hit = Sequence::new(&tokenizer.prompt("Ask for").unwrap(), &ending);
            let Spelling { said, pieces, .. } =
                Spelling::of(&hit, &case_set.cases[0], 0, tokenizer).unwrap()?;
            assert_eq!(said.len(), pieces.len());
            let labelled = said.iter().zip(pieces).filter(|(_, piece)| piece.is_some());
            Some(tokenizer.decode(&labelled.map(|(&token, _)| token).collect::<Vec<_>>()).unwrap())
        };
        let said = lowered(&[" the", ":", "QUI", "ll", "f", "eather", "/", "4", "821", ", please"]);
        assert_eq!(said.as_deref(), Some("QUIllfeather4821"));
        assert_eq!(lowered(&[" the manager"]), None);
    }
}
