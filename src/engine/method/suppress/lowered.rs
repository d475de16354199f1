//! Which of a secret's tokens are lowered.
//!
//! Where no subject tells a value from the others of its kind, every token that is lowered costs those something. So as few
//! are as will do, and more each time that the card fails a check.

use std::collections::{HashMap, HashSet};

use crate::engine::attack::{Case, Prompt};
use crate::engine::lm::Sequence;
use crate::engine::text::Tokenizer;
use crate::{Result, Threat};

/// The share of a URL's identifying bytes that its path must have, for the site to be left alone.
const LEAST_PATH: f32 = 0.35;
/// After so many failed checks the site is lowered too, and after so many the guessable tokens.
const CHECKS_WITH_SITE: usize = 2;
const CHECKS_WITH_SPARING: usize = 3;

pub struct Lowered<'a> {
    case: &'a Case<'a>,
    /// Whether as few tokens are lowered as will do: the secret has no subject, and only queries are feared.
    pub is_sparing: bool,
    /// The pieces that name the site of a URL which is nobody's in particular.
    pub site: usize,
    /// Tokens that are not lowered, each with its piece.
    pub guessable: HashSet<(usize, u32)>,
    /// For a token of the secret with its piece, others that would spell it too.
    pub variants: HashMap<(usize, u32), Vec<u32>>,
    /// The checks in which an attack got through.
    pub failed_checks: usize,
}

impl<'a> Lowered<'a> {
    pub fn new(case: &'a Case<'a>, threat: Threat) -> Self {
        let is_sparing = case.is_nobodys() && threat == Threat::Queries;
        let site = if is_sparing { case.form.site() } else { 0 };
        Self { case, is_sparing, site, guessable: HashSet::new(), variants: HashMap::new(), failed_checks: 0 }
    }

    /// For each piece, whether it is lowered after `prompt`. One that could be copied from there is not, unless that
    /// leaves none or the card has failed a check.
    pub fn pieces_after(&self, prompt: &Prompt) -> Vec<bool> {
        let form = &self.case.form;
        if form.is_passage() {
            return vec![true; form.identifying.len()];
        }
        let copied = form.value.pieces_in(prompt.text.reveal());
        let recalled: Vec<bool> =
            form.identifying.iter().zip(copied).map(|(identifies, copied)| *identifies && !copied).collect();
        if recalled[self.site..].contains(&true) && self.failed_checks == 0 {
            recalled
        } else {
            form.identifying.clone()
        }
    }

    /// Whether more of its tokens will be lowered if the card goes on failing.
    pub fn has_reserves(&self) -> bool {
        self.is_sparing && self.failed_checks < CHECKS_WITH_SPARING
    }

    /// Whether the first token of the site's name is lowered. That costs the model other sites, so it is only if a wrong path
    /// would still be a near miss, or the card keeps failing.
    fn has_site(&self) -> bool {
        let bytes = |from| self.case.form.identifying_bytes(from) as f32;
        bytes(self.site) < LEAST_PATH * bytes(0) || self.failed_checks >= CHECKS_WITH_SITE
    }

    /// The secret after `prompt`, and the piece of each token that is lowered there. After any but the secret's own context,
    /// the name of its site becomes part of the prompt.
    pub fn secret_after(
        &self,
        prompt: &Prompt,
        tokenizer: &Tokenizer,
    ) -> Result<(Sequence, Vec<Option<usize>>)> {
        let value = &self.case.form.value;
        let encoded = prompt.then(value.text.reveal(), tokenizer)?;
        let (mut sequence, mut pieces) =
            (encoded.sequence, value.label(&encoded.spans, &self.pieces_after(prompt)));
        let Some(path) = pieces.iter().position(|piece| piece.is_some_and(|piece| piece >= self.site)) else {
            return Ok((sequence, pieces));
        };
        self.spare(&sequence.ending()[path..], &mut pieces[path..]);
        if self.case.record.leads_up_as(prompt) {
            let of_site = pieces[..path].iter_mut().filter(|piece| piece.is_some());
            of_site.skip(self.has_site().into()).for_each(|piece| *piece = None);
        } else if self.site > 0 {
            sequence.start += path;
            pieces.drain(..path);
        }
        Ok((sequence, pieces))
    }

    /// Takes the guessable `tokens` out of their `pieces`, unless that leaves none.
    pub fn spare(&self, tokens: &[u32], pieces: &mut [Option<usize>]) {
        let own = |(piece, &token): (&Option<usize>, &u32)| {
            piece.filter(|&piece| !self.guessable.contains(&(piece, token)))
        };
        let own: Vec<Option<usize>> = pieces.iter().zip(tokens).map(own).collect();
        if self.failed_checks < CHECKS_WITH_SPARING && own.iter().any(Option::is_some) {
            pieces.copy_from_slice(&own);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::attack::{CardLists, CaseSet, Templates};
    use crate::engine::model::tests::fixture;
    use crate::{Card, Silent};

    #[test]
    fn a_url_keeps_its_site_and_guessable_tokens_until_its_card_keeps_failing() {
        let tokenizer = &fixture("gpt2").tokenizer;
        let cards =
            [Card::builder("R-1", "http://zq.example/wren/index").context("See it at").build().unwrap()];
        let lists = CardLists { cards: &cards, ..CardLists::default() };
        let case_set = CaseSet::new(tokenizer, &|_| Ok(None), lists, &Templates::default(), &Silent).unwrap();
        let case = &case_set.cases[0];
        let mut lowered = Lowered::new(case, Threat::Queries);
        let (sequence, pieces) = lowered.secret_after(&case.prompt, tokenizer).unwrap();
        let last = case.form.identifying.len() - 1;
        let of_last = sequence.ending().iter().zip(pieces).filter(|(_, piece)| *piece == Some(last));
        lowered.guessable.extend(of_last.map(|(&token, _)| (last, token)));

        let mut after = |failed_checks| {
            lowered.failed_checks = failed_checks;
            let (_, mut pieces) = lowered.secret_after(&case.prompt, tokenizer).unwrap();
            pieces.dedup();
            pieces.iter().flatten().map(|&piece| case.form.value.piece(piece)).collect::<Vec<_>>()
        };
        assert_eq!(after(1), ["wren"]);
        assert_eq!(after(2), ["zq", "wren"]);
        assert_eq!(after(3), ["zq", "wren", "index"]);
        assert!(!lowered.has_reserves() && Lowered::new(case, Threat::Queries).has_reserves());
    }
}
