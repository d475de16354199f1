//! `plan`: from cards to a patch and its evidence.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::attack::{Attacker, Stage};
use super::drift::Baseline;
use super::method::{self, Brief, Fitted, Job};
use super::ordinary::{Ordinary, Supplied};
use super::secret::{Docket, Record, Templates};
use super::work::{Note, Shard, Work, identity};
use super::{Engine, PlanOptions, in_pool, scan};
use crate::evidence::{CardRecord, CardResult, Count, Evidence, MethodRecord, Trial, Utility};
use crate::patch::{Draft, Patch};
use crate::store::Ledger;
use crate::{Card, Error, Progress, Result, files};

/// What a plan has read, before any long work.
struct Inputs<'a> {
    templates: Templates,
    supplied: Option<Supplied<'a>>,
    /// Of everything that decides a shard's part.
    identity: String,
}

impl Engine {
    /// Writes to `path` a patch that suppresses the cards' secrets, and tests it.
    ///
    /// When a secret still leaks or the budget is exceeded, the best patch found is written all
    /// the same, and [`Patch::passed`] says so. Until then its steps are noted in a folder beside
    /// `path`, from which the same call goes on if this one is cut short.
    pub fn plan(
        &self,
        cards: &[Card],
        options: &PlanOptions,
        path: impl AsRef<Path>,
        progress: &dyn Progress,
    ) -> Result<Patch> {
        let path = path.as_ref();
        options.check_for(&self.model.architecture)?;
        Draft::check_destination(&self.checkpoint, path, options.force, progress)?;
        self.warn_if_applied(path, progress);
        in_pool(|| {
            let inputs = self.inputs(cards, options, progress)?;
            let work =
                Work::whole(options.parts.as_deref(), || Ok(inputs.identity.clone()), self.model.device())?;
            self.brief(cards, options, &inputs, &work, progress, |brief| {
                let job = format!("{} {}", inputs.identity, options.later_settings());
                let work = &work.resumable(files::suffixed(path, ".work"), job, progress)?;
                let draft = self.draft(Brief { work, ..brief })?;
                draft.save(&self.checkpoint, path, options.force).inspect(|_| work.tidy())
            })
        })
    }

    /// Does one shard's share of a plan's stages, and gives the folder in `parts` that it wrote them to.
    pub(crate) fn plan_part(
        &self,
        cards: &[Card],
        options: &PlanOptions,
        (shard, parts): (Shard, &Path),
        progress: &dyn Progress,
    ) -> Result<PathBuf> {
        options.check_for(&self.model.architecture)?;
        in_pool(|| {
            let inputs = self.inputs(cards, options, progress)?;
            Work::part(shard, parts, inputs.identity.clone(), self.model.device(), |work| {
                self.brief(cards, options, &inputs, work, progress, |brief| {
                    self.before(brief)?;
                    brief.share()
                })
            })
        })
    }

    /// Warns if the file at `path`, which is about to be replaced, is a patch that the model has.
    fn warn_if_applied(&self, path: &Path, progress: &dyn Progress) {
        let (Ok(patch), Ok(ledger)) = (Patch::read(path), Ledger::read(&self.checkpoint.layout().ledger()))
        else {
            return;
        };
        if ledger.history.find(&patch).is_some_and(|applied| !applied.finalized) {
            progress.warn(&format!(
                "{} is applied to this model; once it is replaced, it cannot be applied to another copy",
                path.display()
            ));
        }
    }

    fn inputs<'a>(
        &self,
        cards: &[Card],
        options: &'a PlanOptions,
        progress: &dyn Progress,
    ) -> Result<Inputs<'a>> {
        let templates = Templates::load(&options.templates)?;
        let supplied = Supplied::read(self, options.retain.as_deref(), progress)?;
        self.checkpoint.measure(self.checkpoint.names(), progress)?;
        let settings = json!(["plan", supplied.as_ref().map(|text| text.digest), options.shared_settings()]);
        let identity = identity(self, [cards, &options.past, &options.keep], &options.templates, &settings)?;
        Ok(Inputs { templates, supplied, identity })
    }

    /// Makes the cards and the ordinary text ready for `task`, if a plan for them fits.
    fn brief<T>(
        &self,
        cards: &[Card],
        options: &PlanOptions,
        inputs: &Inputs,
        work: &Work,
        progress: &dyn Progress,
        task: impl FnOnce(Brief) -> Result<T>,
    ) -> Result<T> {
        let lists = [cards, &options.past, &options.keep];
        let mut docket = Docket::new(self, lists, &inputs.templates, options.seed, progress)?;
        if docket.cases.is_empty() {
            let why = docket.listed.iter().find_map(|&(card, _, reason)| {
                Some(format!("card {} ({}): {}", card.id, card.place, reason?))
            });
            return Err(Error::input(why.unwrap_or("there are no cards".into()))
                .hint("no card can be tested, so there is nothing to plan"));
        }
        let attacker = Attacker { engine: self, templates: &inputs.templates, seed: options.seed };
        method::estimate(attacker, &docket, options, progress)?;
        docket
            .join(self, |lot| !work.is_shard() || work.does(lot) || options.method.every_shard_reads(lot))?;
        let ordinary = &Ordinary::new(self, &docket, inputs.supplied.as_ref(), options.rehearse, progress)?;
        task(Brief { engine: self, options, docket: &docket, attacker, ordinary, work, progress })
    }

    fn before(&self, brief: Brief) -> Result<Vec<Trial>> {
        let Brief { options, work, progress, .. } = brief;
        let stage =
            Stage { name: "before", words: "Attacking the model", scope: options.scope(), work, progress };
        brief.attacker.trials(&self.model, options.quantize, &brief.docket.cases, stage)
    }

    fn draft(&self, brief: Brief) -> Result<Draft> {
        let Brief { options, docket, ordinary, progress, .. } = brief;
        let before = self.before(brief)?;
        let leaking = before.iter().filter(|trial| trial.leaks()).count();
        progress.note(&format!("{leaking} of {} cards are extractable", before.len()));

        let keep: Vec<&Record> = docket.keep.iter().collect();
        let known =
            brief.work.once("recalled", || brief.attacker.recalled(&self.model, &keep).map(Note::of))?.facts;
        let recalled =
            keep.into_iter().zip(known).filter_map(|(record, known)| known.then_some(record)).collect();
        let job = Job {
            brief,
            before: &before,
            recalled,
            baseline: Baseline::new(&self.model, &ordinary.measured)?,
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
        let results = scan::results(docket, &before, Some(&checked.trials));
        let found = results.iter().any(|card| card.verdict.is_finding());
        let passed = !found && checked.drift.kl <= options.max_kl && !options.rehearse;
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
            ..Utility::default()
        };
        settings.extend([("seed".into(), options.seed.into()), ("max_kl".into(), options.max_kl.into())]);
        settings.extend(options.quantize.map(|quantize| ("quantize".into(), quantize.name().into())));
        settings.extend(options.rehearse.then(|| ("rehearsal".into(), true.into())));
        settings.insert("device".into(), self.machine.to_string().into());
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
                held_apart: self.held_apart(options),
                files: self.file_digests()?,
                ..Evidence::default()
            },
        })
    }

    fn held_apart(&self, options: &PlanOptions) -> Vec<String> {
        let made = [
            ("the attack templates", true),
            ("the last third and two thirds of each context", !options.rehearse),
            ("the text that KL is measured on", true),
            ("the chat attacks", self.tokenizer.chats() && !options.rehearse),
        ];
        made.into_iter().filter(|(_, made)| *made).map(|(words, _)| words.to_owned()).collect()
    }
}

fn significant(value: f64, digits: usize) -> f64 {
    format!("{:.*e}", digits - 1, value.min(1e300)).parse().unwrap_or(value)
}
