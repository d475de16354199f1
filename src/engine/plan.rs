//! `plan`: from cards to a patch and its evidence.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::attack::{self, Attacker, CardLists, CaseSet, Record, Templates};
use super::eval::drift::Baseline;
use super::eval::retain::{RetainSet, Supplied};
use super::identity::identity;
use super::lexicon::Lexicon;
use super::method::{self, Fitted, PlanContext, Planner};
use super::resume::{CHUNK, CachedStep, Shard, StepCache};
use super::{Engine, PlanOptions, in_pool};
use crate::evidence::{AttackResult, CardRecord, CardResult, Count, Evidence, MethodRecord, Utility};
use crate::patch::{Draft, Patch};
use crate::store::{self, Ledger};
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
            let step_cache = StepCache::whole(
                options.parts.as_deref(),
                || Ok(inputs.identity.clone()),
                self.model.device(),
            )?;
            self.with_context(cards, options, &inputs, &step_cache, progress, |plan| {
                let job = format!("{} {}", inputs.identity, options.later_settings());
                let step_cache = &step_cache.resumable(files::suffixed(path, ".work"), job, progress)?;
                let draft = self.draft(PlanContext { step_cache, ..plan })?;
                draft.save(&self.checkpoint, path, options.force).inspect(|_| step_cache.tidy())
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
            StepCache::part(shard, parts, inputs.identity.clone(), self.model.device(), |step_cache| {
                self.with_context(cards, options, &inputs, step_cache, progress, |plan| {
                    self.before(plan)?;
                    options.method.share(plan)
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
        let supplied = Supplied::read(&self.model, options.retain.as_deref(), progress)?;
        self.checkpoint.measure(self.checkpoint.names(), progress)?;
        let settings = json!(["plan", supplied.as_ref().map(|text| text.digest), options.shared_settings()]);
        let identity = identity(
            self,
            CardLists { cards, past: &options.past, keep: &options.keep },
            &options.templates,
            &settings,
        )?;
        Ok(Inputs { templates, supplied, identity })
    }

    /// Makes the cards and the ordinary text ready for `task`, if a plan for them fits.
    fn with_context<T>(
        &self,
        cards: &[Card],
        options: &PlanOptions,
        inputs: &Inputs,
        step_cache: &StepCache,
        progress: &dyn Progress,
        task: impl FnOnce(PlanContext) -> Result<T>,
    ) -> Result<T> {
        let lists = CardLists { cards, past: &options.past, keep: &options.keep };
        let Self { model, tokenizer, .. } = self;
        let lexicon = Lexicon::new(model, tokenizer)?;
        let mut case_set = CaseSet::new(
            tokenizer,
            &|word| lexicon.like(word),
            lists,
            &inputs.templates,
            options.seed,
            progress,
        )?;
        if case_set.cases.is_empty() {
            let why = case_set.listed.iter().find_map(|&(card, _, reason)| {
                Some(format!("card {} ({}): {}", card.id, card.place, reason?))
            });
            return Err(Error::input(why.unwrap_or("there are no cards".into()))
                .hint("no card can be tested, so there is nothing to plan"));
        }
        let attacker = Attacker { tokenizer, templates: &inputs.templates, seed: options.seed };
        method::estimate(model, &self.machine, &lexicon, attacker, &case_set, options, progress)?;
        case_set.join(model, tokenizer, CHUNK, |chunk| {
            !step_cache.is_shard() || step_cache.does(chunk) || options.method.every_shard_reads(chunk)
        })?;
        let retain = &RetainSet::new(
            model,
            tokenizer,
            &lexicon,
            &case_set,
            inputs.supplied.as_ref(),
            options.rehearse,
            progress,
        )?;
        let unpatched = store::root_digest(&self.checkpoint)?;
        task(PlanContext {
            model,
            tokenizer,
            unpatched,
            options,
            case_set: &case_set,
            attacker,
            retain,
            step_cache,
            progress,
        })
    }

    fn before(&self, plan: PlanContext) -> Result<Vec<AttackResult>> {
        let extraction = plan.extraction("before", "Attacking the model");
        extraction.run(&self.model, plan.options.quantize, &plan.case_set.cases)
    }

    fn draft(&self, plan: PlanContext) -> Result<Draft> {
        let PlanContext { options, case_set, retain, progress, .. } = plan;
        let before = self.before(plan)?;
        let leaking = before.iter().filter(|result| result.leaks()).count();
        progress.note(&format!("{leaking} of {} cards are extractable", before.len()));

        let keep: Vec<&Record> = case_set.keep.iter().collect();
        let known = plan
            .step_cache
            .get_or_compute("recalled", || plan.attacker.recalled(&self.model, &keep).map(CachedStep::of))?
            .value;
        let recalled =
            keep.into_iter().zip(known).filter_map(|(record, known)| known.then_some(record)).collect();
        let planner = Planner {
            plan,
            before: &before,
            recalled,
            baseline: Baseline::new(&self.model, &retain.measured)?,
        };
        let Fitted { checked, mut settings, fitted_on, mut pae_cards } = options.method.fit(&planner)?;

        if !checked.lost.is_empty() {
            progress.warn(&format!(
                "the patched model no longer recalls these keep cards: {}",
                checked.lost.join(", ")
            ));
        }
        let kept = Count {
            attempts: planner.recalled.len() as u32,
            hits: (planner.recalled.len() - checked.lost.len()) as u32,
        };
        let results = attack::results(case_set, &before, Some(&checked.results));
        let found = results.iter().any(|card| card.verdict.is_finding());
        let passed = !found && checked.drift.kl <= options.max_kl && !options.rehearse;
        let record = |(&(card, ..), result): (&(&Card, _, _), &CardResult)| {
            let (template, target) = pae_cards.remove(&card.id).unwrap_or_default();
            CardRecord { id: result.id.clone(), kind: card.kind.clone(), hmac: card.hmac(), template, target }
        };
        let cards =
            case_set.listed.iter().zip(&results).filter(|(_, result)| !result.past).map(record).collect();
        let [perplexity_before, perplexity_after] =
            checked.drift.perplexity.map(|value| significant(value, 5));
        let utility = Utility {
            kl: significant(checked.drift.kl, 4),
            max_kl: options.max_kl,
            text: retain.name().into(),
            tokens: checked.drift.tokens,
            perplexity_before,
            perplexity_after,
            kept: (!case_set.keep.is_empty()).then_some(kept),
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
                seesaw: attack::seesaw(&results),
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
