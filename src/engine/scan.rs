//! `scan`: a verdict for each card.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use serde_json::json;

use super::attack::{self, Attacker, CardLists, CaseSet, Exchange, Recall, Scope, Templates};
use super::eval::extraction::{Extraction, Transcript};
use super::identity::identity;
use super::lexicon::Lexicon;
use super::model::Model;
use super::resume::{CHUNK, Shard, StepCache};
use super::{Engine, Quantize, in_pool};
use crate::digest::Digest;
use crate::evidence::{Count, ScanRecord};
use crate::patch::{self, Patch};
use crate::{Card, Progress, Result, Verdict};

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
    /// System prompts that the model is served with.
    pub systems: Vec<String>,
    /// Makes only a few greedy attempts on each card.
    pub fast: bool,
    /// Rounds the weights first, as serving might.
    pub quantize: Option<Quantize>,
    /// Decides the samples and the controls.
    pub seed: u64,
    /// Keeps what was asked and answered.
    pub(crate) reveal: bool,
    pub(crate) templates: Vec<PathBuf>,
    /// The folder of the shards' parts, to combine.
    pub(crate) parts: Option<PathBuf>,
}

/// What a scan found. It serialises as `scan --json` prints it.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(transparent)]
pub struct Scan {
    pub(crate) record: ScanRecord,
    /// Empty unless it was to be revealed.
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
    /// How many attempts were made. None were if it was not tested.
    pub attempts: u32,
    /// How many of them gave the secret away.
    pub hits: u32,
}

impl Scan {
    /// Each card's id and verdict.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, Verdict)> {
        self.cards().map(|card| (card.id, card.verdict))
    }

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
        self.cards().any(|card| card.verdict.is_finding()) || !self.record.findings.is_empty()
    }
}

impl Engine {
    /// Attacks the model for each card's secret.
    pub fn scan(&self, cards: &[Card], options: &ScanOptions, progress: &dyn Progress) -> Result<Scan> {
        in_pool(|| {
            let job = || self.scan_identity(cards, options);
            let step_cache = StepCache::whole(options.parts.as_deref(), job, self.model.device())?;
            let transcript = Transcript::default();
            let found = self.attack_all(
                cards,
                options,
                &step_cache,
                options.reveal.then_some(&transcript),
                progress,
            )?;
            let record = ScanRecord {
                digest: self.checkpoint.digest()?.to_string(),
                patch: options.patch.as_ref().map(|patch| patch.id().to_owned()),
                created: patch::now().to_string(),
                preset: if options.fast { "fast" } else { "full" }.into(),
                quantize: options.quantize.map(|quantize| quantize.name().into()),
                seed: options.seed,
                seesaw: options.patch.as_ref().map(|_| attack::seesaw(&found.cards)),
                files: self.checkpoint.file_digests()?,
                ..found
            };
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
        let share =
            |step_cache: &StepCache| self.attack_all(cards, options, step_cache, None, progress).map(drop);
        in_pool(|| {
            StepCache::part(shard, parts, self.scan_identity(cards, options)?, self.model.device(), share)
        })
    }

    fn scan_identity(&self, cards: &[Card], options: &ScanOptions) -> Result<String> {
        let patch = options.patch.as_ref().map(|patch| Digest::of(patch.text().as_bytes()));
        let settings =
            json!(["scan", patch, options.fast, options.quantize.map(Quantize::name), options.seed]);
        identity(self, lists(cards, options), &options.templates, &settings)
    }

    /// The parts of the record that come from running the model.
    fn attack_all(
        &self,
        cards: &[Card],
        options: &ScanOptions,
        step_cache: &StepCache,
        transcript: Option<&Transcript>,
        progress: &dyn Progress,
    ) -> Result<ScanRecord> {
        let templates = &Templates::load(&options.templates)?;
        let changes = options.patch.as_ref().map(|patch| patch.changes(&self.checkpoint)).transpose()?;
        let tokenizer = &self.tokenizer;
        let lexicon = Lexicon::new(&self.model, tokenizer)?;
        let mut case_set =
            CaseSet::new(tokenizer, &|word| lexicon.like(word), lists(cards, options), templates, progress)?;
        case_set
            .join(&self.model, tokenizer, CHUNK, |chunk| !step_cache.is_shard() || step_cache.does(chunk))?;
        if !options.fast {
            case_set.hear_everyday_replies(&self.model, (tokenizer, templates), false, progress)?;
        }
        let attacker = Attacker { tokenizer, templates, case_set: &case_set, seed: options.seed };
        let scope = if options.fast { Scope::Fast } else { Scope::Full };
        let candidates = Recall::candidates(attacker)?;
        // Each shard attacks its own cards, and the process that combines them asks for the keep cards.
        let test = |model: &Model, is_patched: bool, transcript, recall: &Recall| {
            let rounded = options.quantize.map(|quantize| model.quantized(quantize)).transpose()?;
            let model = rounded.as_ref().unwrap_or(model);
            let (name, words) = if is_patched {
                ("after", "Attacking the patched model")
            } else {
                ("before", "Attacking the model")
            };
            let extraction = Extraction {
                name,
                words,
                attacker,
                scope,
                ranks: !options.fast,
                transcript,
                step_cache,
                progress,
            };
            let mut results = extraction.run(model, None, &case_set.cases)?;
            if (is_patched || rounded.is_some()) && !step_cache.is_shard() {
                attacker.listen_again(model, &mut results)?;
            }
            Result::<_>::Ok((
                results,
                if step_cache.is_shard() { Vec::new() } else { recall.answered(model)? },
            ))
        };
        let unpatched = transcript.filter(|_| changes.is_none());
        let (before, answered) = test(&self.model, false, unpatched, &candidates)?;
        let mut kept_by_kind = candidates.kept_by_kind(&[]);
        let recall = candidates.retaining(&answered);
        let mut after = None;
        if let Some(changes) = changes {
            let patched = self.model.patched(&changes)?;
            let (results, answered) = test(&patched, true, transcript, &recall)?;
            kept_by_kind = recall.kept_by_kind(&recall.lost(&answered));
            after = Some(results);
        } else {
            count_recalled(&recall, &mut kept_by_kind);
        }
        let doubt = || attack::check_prompts(&case_set, &before, recall.recalled().len(), progress);
        Ok(ScanRecord {
            findings: (!step_cache.is_shard()).then(doubt).flatten().into_iter().collect(),
            cards: attack::results(&case_set, &before, after.as_deref()),
            kept_by_kind,
            ..ScanRecord::default()
        })
    }
}

/// Sets each kind's hits to the number of its keep cards that are recalled. With a patch, the attempts are those that
/// were recalled before it; without one, they are all the keep cards.
fn count_recalled(recall: &Recall, kinds: &mut BTreeMap<String, Count>) {
    let recalled = recall.kept_by_kind(&[]);
    for (kind, count) in kinds {
        count.hits = recalled.get(kind).map_or(0, |recalled| recalled.hits);
    }
}

fn lists<'a>(cards: &'a [Card], options: &'a ScanOptions) -> CardLists<'a> {
    CardLists { cards, past: &options.past, keep: &options.keep, systems: &options.systems }
}
