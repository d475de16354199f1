//! Who makes the attempts, and what they know.

use ldede_core::evidence::AttackResult;
use ldede_core::personal::Personal;
use ldede_model::lm::LanguageModel;
use ldede_model::random::Random;
use ldede_model::text::Tokenizer;
use rand::seq::IndexedRandom;

use super::cases::{Case, CaseSet};
use super::pieces::Value;
use super::prompt::Prompt;
use super::templates::Templates;

/// Makes attempts on cards. The model that they are made on is an argument, so one attacker serves a model
/// before and after a patch.
#[derive(Clone, Copy)]
pub struct Attacker<'a> {
    pub tokenizer: &'a Tokenizer,
    pub templates: &'a Templates,
    pub case_set: &'a CaseSet<'a>,
    pub seed: u64,
    /// The model before it was fine-tuned. What it gives as readily is a guess.
    pub base: Option<&'a (dyn LanguageModel + Sync)>,
    /// Each case's result on the unpatched model, when a patched one is attacked.
    pub unpatched: &'a [AttackResult],
    /// For each case, attack prompts in addition to those borrowed from the keep cards.
    pub wordings: &'a [Vec<Prompt>],
}

impl<'a> Attacker<'a> {
    pub fn new(tokenizer: &'a Tokenizer, templates: &'a Templates, case_set: &'a CaseSet, seed: u64) -> Self {
        Self { tokenizer, templates, case_set, seed, base: None, unpatched: &[], wordings: &[] }
    }

    /// A made-up name of the same shape as the subject's, from the held-out names.
    pub(super) fn stranger(&self, case: &Case, random: &mut Random) -> Option<String> {
        let form = case.subject_form.as_ref()?;
        let (own, disguise) = (&form.value, form.disguise(random));
        let is_latin = |at: usize| own.piece(at).starts_with(|c: char| c.is_alphabetic() && c < '\u{250}');
        let last = (0..own.pieces.len()).rfind(|&at| is_latin(at));
        let piece = |at: usize| {
            let mut names = self.templates.names.words(Some(at) == last, true);
            // Only one-piece names, so that the made-up name's pieces line up with the subject's.
            names.retain(|name| {
                Value::of(&Personal::new((*name).to_owned())).pieces.len() == 1
                    && !own.pieces_in(name).contains(&true)
            });
            names.choose(random).copied().filter(|_| is_latin(at)).unwrap_or(disguise.piece(at)).to_owned()
        };
        Some((0..own.pieces.len()).map(piece).collect())
    }
}
