//! `plan`: from cards to a patch and its evidence.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Instant;

use ldede_apply::patch::{Change, Draft, Patch};
use ldede_apply::store::{self, Ledger};
use ldede_core::evidence::{AttackResult, MethodRecord};
use ldede_core::files;
use ldede_eval::attack::{Attacker, CardLists, CaseSet, Listed, Recall, Templates};
use ldede_eval::lexicon::Lexicon;
use ldede_eval::measure::control::{self, Likelihood};
use ldede_eval::measure::drift::Baseline;
use ldede_eval::measure::regression::{self, Regression};
use ldede_eval::measure::retain::{RetainSet, Supplied};
use ldede_eval::measure::weights::{Base, BaseModel, NO_BASE};
use ldede_eval::resume::{CHUNK, CachedStep, Shard, StepCache};
use ldede_unlearn::{PlanContext, Planner};
use serde_json::json;

use super::identity::{given, identity};
use super::training::Training;
use super::{Engine, evidence, in_pool};
use crate::{Card, Digest, Error, PlanOptions, Progress, Result, Threat};

/// What a plan has read, before any long work.
struct Inputs<'a> {
    templates: Templates,
    supplied: Option<Supplied<'a>>,
    base: Option<BaseModel>,
    training: Training,
    regression: regression::Prompts,
    /// The changes of the patch that is continued.
    earlier: Vec<Change>,
    deadline: Option<Instant>,
    /// The cache key: a hash of everything that affects a shard's results.
    identity: String,
}

impl Engine {
    /// Writes to `path` a patch that suppresses the cards' secrets, and tests it.
    ///
    /// When a secret still leaks or the budget is exceeded, the best patch found is written all
    /// the same, and [`Patch::passed`] says so. Until then its steps are cached in a folder beside
    /// `path`, from which the same call goes on if this one is cut short.
    pub fn plan(
        &self,
        cards: &[Card],
        options: &PlanOptions,
        path: impl AsRef<Path>,
        progress: &dyn Progress,
    ) -> Result<Patch> {
        let path = path.as_ref();
        options.check_for(&self.model)?;
        let replaces = options.force || options.continues;
        Draft::check_destination(self.checkpoint()?, path, replaces, progress)?;
        self.warn_if_applied(path, progress);
        in_pool(|| {
            let mut inputs = self.inputs(cards, options, progress)?;
            let continued = options.continues.then(|| self.failed_patch(path)).transpose()?;
            let (continued, earlier) = continued.unzip();
            inputs.earlier = earlier.unwrap_or_default();
            let step_cache = StepCache::whole(
                options.parts.as_deref(),
                || Ok(inputs.identity.clone()),
                self.model.device(),
            )?;
            self.with_context(options, &inputs, &step_cache, progress, |plan| {
                let prompts = inputs.regression.iter().map(|(prompt, _)| prompt.reveal().as_str());
                let prompts = Digest::of(prompts.collect::<Vec<_>>().join("\n").as_bytes());
                // A resumed run recomputes the edit's directions from one batch, so the batch size is in the key.
                let batches = self.model.traced_rows();
                let later =
                    json!([options.later_settings(), prompts, inputs.training.digest, continued, batches]);
                let job = format!("{} {later}", inputs.identity);
                let step_cache = &step_cache.resumable(files::suffixed(path, ".work"), job, progress)?;
                let draft = self.draft(PlanContext { step_cache, ..plan }, &inputs.training)?;
                draft.save(self.checkpoint()?, path, replaces).inspect(|_| step_cache.tidy())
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
        options.check_for(&self.model)?;
        in_pool(|| {
            let inputs = self.inputs(cards, options, progress)?;
            StepCache::part(shard, parts, inputs.identity.clone(), self.model.device(), |step_cache| {
                self.with_context(options, &inputs, step_cache, progress, |plan| {
                    self.before(plan)?;
                    options.method.share(plan)
                })
            })
        })
    }

    /// Warns if the file at `path`, which is about to be replaced, is a patch that the model has.
    fn warn_if_applied(&self, path: &Path, progress: &dyn Progress) {
        let ledger = self.checkpoint().and_then(|checkpoint| Ledger::read(&checkpoint.layout().ledger()));
        let (Ok(patch), Ok(ledger)) = (Patch::read(path), ledger) else { return };
        if ledger.history.find(&patch).is_some_and(|applied| !applied.finalized) {
            progress.warn(&format!(
                "{} is applied to this model; once it is replaced, it cannot be applied to another copy",
                path.display()
            ));
        }
    }

    /// The id and the changes of the patch at `path`, which is to be continued.
    fn failed_patch(&self, path: &Path) -> Result<(String, Vec<Change>)> {
        let patch = Patch::read(path)?;
        let refused = |cause: &str| {
            Error::input(cause).at(path.display()).hint("plan without --continue, and with --force")
        };
        if patch.passed() != Some(false) {
            return Err(refused("only a plan that failed its tests can be continued"));
        }
        Ok((patch.id().to_owned(), patch.changes(self.checkpoint()?)?))
    }

    fn inputs<'a>(
        &self,
        cards: &[Card],
        options: &'a PlanOptions,
        progress: &dyn Progress,
    ) -> Result<Inputs<'a>> {
        let deadline = options.time_limit.and_then(|limit| Instant::now().checked_add(limit));
        let templates = Templates::load(&options.templates)?;
        let regression =
            options.regression.as_deref().map(|path| regression::read(path, progress)).transpose()?;
        let lists = CardLists {
            cards,
            past: &options.past,
            keep: &options.keep,
            systems: &options.systems,
            others_values: &[],
        };
        let taken = (options.settings.corpus_records, options.settings.checked_facts);
        let training = Training::read(lists, &options.corpus, taken, &self.tokenizer, progress)?;
        // A scrubbed copy would show nothing of how the secrets were trained, and the plan would seem better tested
        // than it is.
        if training.is_scrubbed() {
            return Err(Error::input("none of the cards' secrets is in the corpus")
                .at(options.corpus[0].display())
                .hint("give the text that the model was trained on, and not a scrubbed copy; or leave out --corpus"));
        }
        let base = options.base.load(options.threat, &self.model)?;
        if options.threat == Threat::Weights && options.base == Base::Unknown && base.is_none() {
            progress.warn(&format!("this plan cannot pass: {NO_BASE}"));
        }
        let supplied = Supplied::read(&self.model, options.retain.as_deref(), progress)?;
        self.checkpoint()?.measure(self.checkpoint()?.names(), progress)?;
        let digests = [supplied.as_ref().map(|text| text.digest), base.as_ref().map(|base| base.digest)];
        let settings = json!(["plan", digests, options.shared_settings()]);
        let identity = identity(self, training.lists(), &options.templates, &settings)?;
        let (regression, earlier) = (regression.unwrap_or_default(), Vec::new());
        Ok(Inputs { templates, supplied, base, training, regression, earlier, deadline, identity })
    }

    /// Prepares the cards and the retain text, checks the plan's estimated cost, and runs `task`.
    fn with_context<T>(
        &self,
        options: &PlanOptions,
        inputs: &Inputs,
        step_cache: &StepCache,
        progress: &dyn Progress,
        task: impl FnOnce(PlanContext) -> Result<T>,
    ) -> Result<T> {
        let (lists, sample) = (inputs.training.lists(), inputs.training.sample.as_ref());
        let Self { model, tokenizer, .. } = self;
        let lexicon = Lexicon::new(model, tokenizer)?;
        let templates = &inputs.templates;
        let mut case_set = CaseSet::new(tokenizer, &|word| lexicon.like(word), lists, templates, progress)?;
        if case_set.cases.is_empty() {
            let why = case_set.listed.iter().find_map(|Listed { card, untestable, .. }| {
                Some(format!("card {} ({}): {}", card.id, card.place, (*untestable)?))
            });
            return Err(Error::input(why.unwrap_or("there are no cards".into()))
                .hint("no card can be tested, so there is nothing to plan"));
        }
        let (seed, base) = (options.seed, inputs.base.as_ref().map(BaseModel::as_control));
        let attacker = Attacker::new(tokenizer, templates, &case_set, seed);
        ldede_unlearn::estimate(model, &lexicon, attacker, (options, sample), progress)?;
        case_set.join(model, tokenizer, CHUNK, |chunk| !step_cache.is_shard() || step_cache.does(chunk))?;
        case_set.hear_everyday_replies(
            model,
            (tokenizer, templates),
            options.effort().everyday_messages,
            progress,
        )?;
        let attacker = Attacker { base, ..Attacker::new(tokenizer, templates, &case_set, seed) };
        let retain =
            &RetainSet::new(model, attacker, &lexicon, inputs.supplied.as_ref(), options.effort(), progress)?;
        let unpatched = store::root_digest(self.checkpoint()?)?;
        task(PlanContext {
            model,
            tokenizer,
            unpatched,
            base: inputs.base.as_ref(),
            options,
            case_set: &case_set,
            attacker,
            retain,
            sample,
            regression: &Regression::new(model, tokenizer, &case_set, &inputs.regression)?,
            earlier: &inputs.earlier,
            deadline: inputs.deadline,
            step_cache,
            progress,
        })
    }

    fn before(&self, plan: PlanContext) -> Result<Vec<AttackResult>> {
        let extraction = plan.extraction("before", "Attacking the model");
        extraction.run(&self.model, plan.rounded(&self.model)?.as_ref(), &plan.case_set.cases)
    }

    fn draft(&self, plan: PlanContext, training: &Training) -> Result<Draft> {
        let PlanContext { options, case_set, retain, progress, .. } = plan;
        let started = Instant::now();
        let mut before = self.before(plan)?;
        let attack_time = started.elapsed();
        if !before.iter().all(AttackResult::leaks) {
            plan.attack_weights("before", &self.model)?.inspect(|exposed| exposed.add_to(&mut before));
        }
        // A model that leaks nothing to queries may have a patch that swapping in base-model matrices would undo.
        let is_patched = !options.past.is_empty() || !before.iter().any(AttackResult::leaks);
        if let Some(base) = plan.base.filter(|_| options.threat == Threat::Queries && is_patched) {
            base.attack_by_swaps(&self.model, plan.attacker, &mut before)?;
        }
        let leaking = before.iter().filter(|result| result.leaks()).count();
        progress.note(&format!("{leaking} of {} cards are extractable", before.len()));

        let candidates = Recall::candidates(plan.attacker)?;
        let answered = || candidates.answered(&self.model).map(CachedStep::of);
        let answered = plan.step_cache.get_or_compute("recalled", answered)?.value;
        let recall = candidates.retaining(&answered);
        let likelihood = plan.base.zip(plan.sample).map(|(base, corpus)| Likelihood {
            model: &self.model,
            base: &base.model,
            tokenizer: &self.tokenizer,
            corpus,
        });
        let controlled = control::judge(case_set, (&before, &recall), &training.in_corpus, likelihood)?;

        let baseline = Baseline::new(&self.model, retain, progress)?;
        let planner = Planner { plan, before: &before, recall, baseline, checks: Cell::new(0), attack_time };
        let mut fitted = options.method.fit(&planner)?;
        planner.rank(&mut fitted.checked)?;
        let mut evidence = evidence::of(&planner, &fitted, controlled);
        evidence.files = self.checkpoint()?.file_digests()?;
        evidence.given = given(&options.systems, &options.templates)?;
        let cards = evidence::card_records(case_set, &evidence.cards, fitted.pae_cards);

        let mut settings = fitted.settings;
        settings.extend([("seed".into(), options.seed.into()), ("max_kl".into(), options.max_kl.into())]);
        settings.extend(options.quantize.map(|quantize| ("quantize".into(), quantize.name().into())));
        settings.extend(options.rehearse.then(|| ("rehearsal".into(), true.into())));
        settings.insert("device".into(), self.model.machine.to_string().into());
        let method = MethodRecord { name: options.method.name().into(), settings };
        Ok(Draft { name: self.name.clone(), changes: fitted.checked.changes, method, cards, evidence })
    }
}
