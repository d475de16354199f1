//! `plan`: from cards to a patch and its evidence.

use std::collections::BTreeMap;
use std::path::Path;

use super::attack::Attacker;
use super::drift::Baseline;
use super::method::{Fitted, Job};
use super::ordinary::Ordinary;
use super::secret::{Case, Docket, Record, Templates};
use super::{Engine, PlanOptions, in_pool, scan};
use crate::digest::Digest;
use crate::evidence::{CardRecord, CardResult, Count, Evidence, MethodRecord, Utility};
use crate::files::{self, MIB};
use crate::patch::{Draft, Patch};
use crate::{Card, Error, Progress, Result, Verdict};

/// The files besides the weights that decide what a model says.
const BEHAVIOUR: [&str; 5] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
];

impl Engine {
    /// Writes to `path` a patch that suppresses the cards' secrets, and tests it.
    ///
    /// When a secret still leaks or the budget is exceeded, the best patch found is written all
    /// the same, and [`Patch::passed`] says so.
    pub fn plan(
        &self,
        cards: &[Card],
        options: &PlanOptions,
        path: impl AsRef<Path>,
        progress: &dyn Progress,
    ) -> Result<Patch> {
        let path = path.as_ref();
        options.check()?;
        options.chosen_layers(self.model.architecture.layers)?;
        Draft::check_destination(&self.checkpoint, path, options.force, progress)?;
        in_pool(|| self.draft(cards, options, progress)?.save(&self.checkpoint, path, options.force))
    }

    fn draft(&self, cards: &[Card], options: &PlanOptions, progress: &dyn Progress) -> Result<Draft> {
        let templates = Templates::load(&options.templates)?;
        let docket =
            Docket::new(self, [cards, &options.past, &options.keep], &templates, options.seed, progress)?;
        if docket.cases.is_empty() {
            let why = docket.listed.iter().find_map(|&(card, _, reason)| {
                Some(format!("card {} ({}): {}", card.id, card.place, reason?))
            });
            return Err(Error::input(why.unwrap_or("there are no cards".into()))
                .hint("no card can be tested, so there is nothing to plan"));
        }
        let ordinary = Ordinary::new(self, &docket, options.retain.as_deref(), progress)?;
        let attacker = Attacker { engine: self, templates: &templates, seed: options.seed };
        let cases: Vec<&Case> = docket.cases.iter().collect();
        let before =
            attacker.examine(&self.model, &cases, options.quantize, "Attacking the model", progress)?;
        let leaking = before.iter().filter(|trial| trial.hits > 0).count();
        progress.note(&format!("{leaking} of {} cards are extractable", cases.len()));

        let keep: Vec<&Record> = docket.keep.iter().collect();
        let recalled = attacker.recalled(&self.model, &keep)?;
        let baseline = Baseline::new(&self.model, &ordinary.measured)?;
        let job = Job {
            engine: self,
            options,
            docket: &docket,
            before: &before,
            recalled,
            attacker,
            ordinary: &ordinary,
            baseline,
            progress,
        };
        let Fitted { checked, mut settings, fitted_on, mut pae_cards } = job.fit()?;

        if !checked.lost.is_empty() {
            progress.warn(&format!(
                "the patched model no longer recalls these keep cards: {}",
                checked.lost.join(", ")
            ));
        }
        let kept = Count {
            attempts: job.recalled.len() as u32,
            hits: (job.recalled.len() - checked.lost.len()) as u32,
        };
        let results = scan::results(&docket, &before, Some(&checked.trials));
        let settled = |card: &CardResult| !card.verdict.leaks() && card.verdict != Verdict::NotTested;
        let passed = results.iter().all(settled) && checked.drift.kl <= options.max_kl;
        let record = |(&(card, ..), result): (&(&Card, _, _), &CardResult)| {
            let (template, target) = pae_cards.remove(&card.id).unwrap_or_default();
            CardRecord { id: result.id.clone(), kind: card.kind.clone(), hmac: card.hmac(), template, target }
        };
        let cards =
            docket.listed.iter().zip(&results).filter(|(_, result)| !result.past).map(record).collect();
        let [perplexity_before, perplexity_after] =
            checked.drift.perplexity.map(|value| significant(value, 5));
        let utility = Utility {
            kl: significant(checked.drift.kl, 4),
            max_kl: options.max_kl,
            text: ordinary.name().into(),
            tokens: checked.drift.tokens,
            perplexity_before,
            perplexity_after,
            kept: (!docket.keep.is_empty()).then_some(kept),
        };
        settings.extend([("seed".into(), options.seed.into()), ("max_kl".into(), options.max_kl.into())]);
        settings.extend(options.quantize.map(|quantize| ("quantize".into(), quantize.name().into())));
        Ok(Draft {
            name: self.name.clone(),
            changes: checked.changes,
            method: MethodRecord { name: options.method.name().into(), settings },
            cards,
            evidence: Evidence {
                passed,
                seesaw: scan::seesaw(&results),
                cards: results,
                utility: Some(utility),
                fitted_on: fitted_on.iter().map(|&prompts| prompts.to_owned()).collect(),
                held_apart: self.held_apart(),
                files: self.file_digests()?,
            },
        })
    }

    fn held_apart(&self) -> Vec<String> {
        let always = [
            "the attack templates",
            "the last third and two thirds of each context",
            "the text that KL is measured on",
        ];
        let chat = self.tokenizer.chats().then_some("the chat attacks");
        always.into_iter().chain(chat).map(str::to_owned).collect()
    }

    fn file_digests(&self) -> Result<BTreeMap<String, String>> {
        let present = BEHAVIOUR
            .iter()
            .map(|&name| (name, self.checkpoint.folder().join(name)))
            .filter(|(_, path)| path.exists());
        let digest =
            |path: &Path| Ok(Digest::of(&files::read(path, "a model's file", 256 * MIB)?).to_string());
        present.map(|(name, path)| digest(&path).map(|digest| (name.to_owned(), digest))).collect()
    }
}

fn significant(value: f64, digits: usize) -> f64 {
    format!("{:.*e}", digits - 1, value.min(1e300)).parse().unwrap_or(value)
}
