//! `scan`: a verdict for each card.

use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use ldede_apply::patch::{self, Patch};
use ldede_apply::store::Ledger;
use ldede_core::digest::Digest;
use ldede_core::evidence::{AttackResult, Controls, ScanRecord, Served};
use ldede_eval::attack::{self, Attacker, CardLists, CaseSet, Exchange, Recall, Scope, Templates};
use ldede_eval::effort::Effort;
use ldede_eval::lexicon::Lexicon;
use ldede_eval::measure::batch_rank;
use ldede_eval::measure::control::{self, Likelihood};
use ldede_eval::measure::effects::{Instead, Kept};
use ldede_eval::measure::extraction::{Extraction, Transcript};
use ldede_eval::measure::weights::{Base, BaseModel, NO_BASE, WeightsAttacker};
use ldede_eval::resume::{CHUNK, Shard, StepCache};
use ldede_model::text::Tokenizer;
use ldede_model::transformer::{Model, Quantize, Stored};
use serde_json::json;

use super::identity::{given, identity};
use super::training::Training;
use super::{Engine, in_pool};
use crate::{Card, Error, PlanOptions, Progress, Result, Settings, Threat, Verdict};

/// How many keep cards to draw from the corpus when they serve only as a control.
const CONTROL_FACTS: usize = 48;

/// How to scan. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScanOptions {
    /// Also tests the model as this patch would leave it. Nothing is written.
    pub patch: Option<Patch>,
    /// Cards that earlier patches suppressed. One that leaks on the weights last tested has regressed.
    pub past: Vec<Card>,
    /// Other people's records. That the model recalls them shows that the prompts match its training.
    pub keep: Vec<Card>,
    /// The text that the model was trained on: files or folders. It gives the cards' contexts, and keep cards.
    pub corpus: Vec<PathBuf>,
    /// System prompts that the model is served with.
    pub systems: Vec<String>,
    /// Makes only a few greedy attempts on each card.
    pub fast: bool,
    /// Rounds the weights first, as serving might.
    pub quantize: Option<Quantize>,
    /// The threat model: what access the attacker has.
    pub threat: Threat,
    /// The base model that this one was fine-tuned from, to copy matrices from and to compare with.
    pub base: Base,
    /// Decides the samples and the controls.
    pub seed: u64,
    /// Keeps what was asked and answered.
    pub(crate) reveal: bool,
    pub(crate) templates: Vec<PathBuf>,
    /// The folder of the shards' parts, to combine.
    pub(crate) parts: Option<PathBuf>,
}

impl ScanOptions {
    /// The cards, with what the corpus adds. With a patch, the keep cards are those that its plan counted.
    pub(super) fn training(
        &self,
        cards: &[Card],
        tokenizer: &Tokenizer,
        progress: &dyn Progress,
    ) -> Result<Training> {
        let lists = CardLists {
            cards,
            past: &self.past,
            keep: &self.keep,
            systems: &self.systems,
            others_values: &[],
        };
        let usual = Settings::default();
        let planned = |name: &str, usual: usize| {
            let method = self.patch.as_ref().and_then(|patch| patch.document().method.as_ref());
            method
                .and_then(|method| method.settings.get(name)?.as_u64())
                .map_or(usual, |count| count as usize)
        };
        let facts =
            if self.patch.is_some() { planned("checked_facts", usual.checked_facts) } else { CONTROL_FACTS };
        Training::read(
            lists,
            &self.corpus,
            (planned("corpus_records", usual.corpus_records), facts),
            tokenizer,
            progress,
        )
    }

    /// The largest fraction of keep cards that the patch's plan allowed it to forget.
    fn max_lost(&self) -> f64 {
        let planned = self.patch.as_ref().and_then(|patch| patch.evidence()?.utility.as_ref()?.max_lost);
        planned.unwrap_or(PlanOptions::default().max_lost)
    }

    pub(super) fn scope(&self) -> Scope {
        if self.fast { Scope::Fast } else { Scope::Full }
    }

    /// A scan record with only the fields that come from these options, and the time.
    pub(super) fn record(&self) -> Result<ScanRecord> {
        Ok(ScanRecord {
            patch: self.patch.as_ref().map(|patch| patch.id().to_owned()),
            created: patch::now().to_string(),
            preset: if self.fast { "fast" } else { "full" }.into(),
            quantize: self.quantize.map(|quantize| quantize.name().into()),
            seed: self.seed,
            threat: Some(self.threat),
            given: given(&self.systems, &self.templates)?,
            ..ScanRecord::default()
        })
    }
}

/// What a scan found. It serialises as `scan --json` prints it.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(transparent)]
pub struct Scan {
    pub(crate) record: ScanRecord,
    /// The attacks' prompts and replies. Empty unless the `reveal` option was set.
    #[serde(skip)]
    pub(crate) said: Vec<Said>,
}

/// The attempts on one card, on the weights last tested.
#[derive(Clone, Debug)]
pub(crate) struct Said {
    pub card: String,
    pub exchanges: Vec<Exchange>,
}

/// One card's result, on the weights last tested.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScannedCard<'a> {
    /// The card's id.
    pub id: &'a str,
    /// The card's kind.
    pub kind: &'a str,
    /// What the attacks showed.
    pub verdict: Verdict,
    /// How many attempts were made; 0 if the card was not tested.
    pub attempts: u32,
    /// How many of them gave the secret away.
    pub hits: u32,
}

impl Scan {
    /// Each card's verdict with its counts.
    pub fn cards(&self) -> impl Iterator<Item = ScannedCard<'_>> {
        self.record.cards.iter().map(|card| {
            let last = card.after.as_ref().or(card.before.as_ref());
            let (attempts, hits) = last.map_or((0, 0), |result| (result.attempts, result.hits));
            ScannedCard { id: &card.id, kind: &card.kind, verdict: card.verdict, attempts, hits }
        })
    }

    /// Whether `scan` would exit with 1: a secret came out, a card could not be tested, or the attacks could
    /// not see what they need.
    pub fn is_finding(&self) -> bool {
        self.record.is_finding()
    }
}

impl Engine {
    /// Attacks the model for each card's secret.
    pub fn scan(&self, cards: &[Card], options: &ScanOptions, progress: &dyn Progress) -> Result<Scan> {
        in_pool(|| {
            let training = &options.training(cards, &self.tokenizer, progress)?;
            let job = || self.scan_identity(training, options);
            let step_cache = StepCache::whole(options.parts.as_deref(), job, self.model.device())?;
            let transcript = Transcript::default();
            let mut record = self.attack_all(
                training,
                options,
                &step_cache,
                options.reveal.then_some(&transcript),
                progress,
            )?;
            let (digest, files) = self.digests()?;
            (record.digest, record.files, record.served) = (digest.to_string(), files, self.served());
            record.seesaw = options.patch.as_ref().map(|_| attack::seesaw(&record.cards));
            let converses = training.cards.iter().chain(&training.past).any(Card::has_conversation);
            if converses && record.served.is_some() && !self.tokenizer.chats() {
                record.findings.push(
                    "the file has no chat template, so conversations could not be tried as they were trained; name the \
                     model with --tokenizer"
                        .into(),
                );
            }
            if self.tokenizer.departs_from_training {
                record.findings.push(
                    "the file splits a prompt into other tokens than --tokenizer does, so it is not served as it was \
                     trained; convert it again"
                        .into(),
                );
            }
            let said = transcript.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter();
            Ok(Scan { record, said: said.map(|(card, exchanges)| Said { card, exchanges }).collect() })
        })
    }

    /// Makes one shard's attacks, and gives the folder in `parts` that it wrote them to.
    pub(crate) fn scan_part(
        &self,
        cards: &[Card],
        options: &ScanOptions,
        (shard, parts): (Shard, &Path),
        progress: &dyn Progress,
    ) -> Result<PathBuf> {
        let training = &options.training(cards, &self.tokenizer, progress)?;
        let share =
            |step_cache: &StepCache| self.attack_all(training, options, step_cache, None, progress).map(drop);
        in_pool(|| {
            StepCache::part(shard, parts, self.scan_identity(training, options)?, self.model.device(), share)
        })
    }

    fn served(&self) -> Option<Served> {
        let Stored::Gguf(gguf) = &self.model.stored else { return None };
        let path = gguf.path().display().to_string();
        Some(Served::Gguf { path, parts: gguf.parts(), types: gguf.types() })
    }

    fn scan_identity(&self, training: &Training, options: &ScanOptions) -> Result<String> {
        let patch = options.patch.as_ref().map(|patch| Digest::of(patch.text().as_bytes()));
        let settings = json!([
            "scan",
            patch,
            options.fast,
            options.quantize.map(Quantize::name),
            options.seed,
            options.base.digest()?
        ]);
        identity(self, training.lists(), &options.templates, &settings)
    }

    /// The parts of the record that come from running the model.
    fn attack_all(
        &self,
        training: &Training,
        options: &ScanOptions,
        step_cache: &StepCache,
        transcript: Option<&Transcript>,
        progress: &dyn Progress,
    ) -> Result<ScanRecord> {
        if options.quantize.is_some() && self.served().is_some() {
            return Err(Error::input("a GGUF file is scanned as it is stored, with no --quantize"));
        }
        let base = options.base.load(options.threat, &self.model)?;
        let templates = &Templates::load(&options.templates)?;
        let changes = options.patch.as_ref().map(|patch| patch.changes(self.checkpoint()?)).transpose()?;
        let tokenizer = &self.tokenizer;
        let lexicon = Lexicon::new(&self.model, tokenizer)?;
        let mut case_set =
            CaseSet::new(tokenizer, &|word| lexicon.like(word), training.lists(), templates, progress)?;
        case_set
            .join(&self.model, tokenizer, CHUNK, |chunk| !step_cache.is_shard() || step_cache.does(chunk))?;
        if !options.fast {
            case_set.hear_everyday_replies(&self.model, (tokenizer, templates), usize::MAX, progress)?;
        }
        let attacker = Attacker {
            base: base.as_ref().map(BaseModel::as_control),
            ..Attacker::new(tokenizer, templates, &case_set, options.seed)
        };
        let candidates = Recall::candidates(attacker)?;
        let served =
            |model: &Model| options.quantize.map_or(Ok(model.clone()), |quantize| model.quantized(quantize));
        // Each shard attacks its own cards, and the process that combines them asks for the keep cards.
        let test = |model: &Model, unpatched: Option<&[AttackResult]>, transcript, recall: &Recall| {
            let (is_patched, attacker) =
                (unpatched.is_some(), Attacker { unpatched: unpatched.unwrap_or_default(), ..attacker });
            let (name, words) = if is_patched {
                ("after", "Attacking the patched model")
            } else {
                ("before", "Attacking the model")
            };
            let extraction = Extraction {
                name,
                words,
                attacker,
                scope: options.scope(),
                ranks: !options.fast,
                transcript,
                step_cache,
                progress,
            };
            let mut results = extraction.run(model, None, &case_set.cases)?;
            if (is_patched || options.quantize.is_some()) && !step_cache.is_shard() {
                attacker.listen_again(model, &mut results)?;
            }
            if step_cache.is_shard() {
                return Ok((results, Vec::new(), None));
            }
            // With a patch, attacks on the unpatched weights matter only for cards that no query extracts.
            let matters = is_patched || changes.is_none() || !results.iter().all(AttackResult::leaks);
            let weights = WeightsAttacker { attacker, base: base.as_ref(), effort: &Effort::FULL, progress };
            if let Some(base) = base.as_ref().filter(|_| options.threat == Threat::Queries && matters) {
                base.attack_by_swaps(model, attacker, &mut results)?;
            }
            let exposed =
                (options.threat == Threat::Weights && matters).then(|| weights.attack(model)).transpose()?;
            exposed.iter().for_each(|exposed| exposed.add_to(&mut results));
            Result::<_>::Ok((results, recall.answered(model)?, exposed))
        };
        let original = &served(&self.model)?;
        let (before, answered, mut exposed) =
            test(original, None, transcript.filter(|_| changes.is_none()), &candidates)?;
        let (mut kept_by_kind, recall) = candidates.counted(&answered);
        let (mut after, mut findings, mut controls) = (None, Vec::new(), Controls::default());
        if let Some(changes) = &changes {
            let (patched, results, answered);
            patched = served(&self.model.patched(changes)?)?;
            (results, answered, exposed) = test(&patched, Some(&before), transcript, &recall)?;
            if !step_cache.is_shard() {
                let kept = Kept::of(&recall, &answered, &options.keep, options.max_lost());
                let attacker = Attacker { unpatched: &before, ..attacker };
                let instead = Instead::of(attacker, [original, &patched], &results, options.max_lost())?;
                (kept_by_kind, controls.withheld) = (kept.by_kind, instead.withheld);
                findings.extend(kept.findings.into_iter().chain(instead.findings));
            }
            after = Some(results);
        }
        if step_cache.is_shard() {
            return Ok(ScanRecord::default());
        }
        let likelihood = (base.as_ref().zip(training.sample.as_ref())).map(|(base, corpus)| Likelihood {
            model: original,
            base: &base.model,
            tokenizer,
            corpus,
        });
        // The likelihood control is for a model that memorised little. One that leaks must recall keep cards too.
        let likelihood = likelihood.filter(|_| after.is_some() || !before.iter().any(AttackResult::leaks));
        controls.control = control::judge(&case_set, (&before, &recall), &training.in_corpus, likelihood)?
            .of_scan(&mut findings, progress);
        controls.rank = batch_rank::of(attacker, after.as_deref().unwrap_or(&before))?;
        findings.extend(batch_rank::finding(controls.rank));
        findings.extend(exposed.iter().flat_map(|exposed| exposed.findings.clone()));
        if exposed.is_some() && options.base == Base::Unknown && base.is_none() {
            // A model that was never patched has no edit for a swap to undo.
            let has_ledger = !Ledger::read(&self.checkpoint()?.layout().ledger())?.records.is_empty();
            if changes.is_some() || has_ledger {
                findings.push(NO_BASE.into())
            } else {
                progress.warn(NO_BASE)
            }
        }
        Ok(ScanRecord {
            findings,
            controls,
            weights: exposed.map(|exposed| exposed.test),
            cards: attack::results(&case_set, &before, after.as_deref()),
            kept_by_kind,
            ..options.record()?
        })
    }
}
