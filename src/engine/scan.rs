//! `scan`: a verdict for each card.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::attack::{Attacker, CardLists, CaseSet, Scope, Templates, results, seesaw};
use super::eval::extraction::Extraction;
use super::identity::identity;
use super::lexicon::Lexicon;
use super::model::Model;
use super::resume::{CHUNK, Shard, StepCache};
use super::{Engine, Quantize, in_pool};
use crate::digest::Digest;
use crate::evidence::{CardResult, ScanRecord};
use crate::patch::{self, Patch};
use crate::{Card, Progress, Result, Verdict};

/// How to scan. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScanOptions {
    /// Also tests the model as this patch would leave it. Nothing is written.
    pub patch: Option<Patch>,
    /// Cards that earlier patches suppressed. One that leaks has regressed.
    pub past: Vec<Card>,
    /// Makes only a few greedy attempts on each card.
    pub fast: bool,
    /// Rounds the weights first, as serving might.
    pub quantize: Option<Quantize>,
    /// Decides the lookalikes and the samples.
    pub seed: u64,
    pub(crate) templates: Vec<PathBuf>,
    /// The folder of the shards' parts, to combine.
    pub(crate) parts: Option<PathBuf>,
}

/// What a scan found. It serialises as `scan --json` prints it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Scan(pub(crate) ScanRecord);

impl Scan {
    /// Each card's id and verdict.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, Verdict)> {
        self.0.cards.iter().map(|card| (card.id.as_str(), card.verdict))
    }
}

impl Engine {
    /// Attacks the model for each card's secret.
    pub fn scan(&self, cards: &[Card], options: &ScanOptions, progress: &dyn Progress) -> Result<Scan> {
        in_pool(|| {
            let job = || self.scan_identity(cards, options);
            let step_cache = StepCache::whole(options.parts.as_deref(), job, self.model.device())?;
            let cards = self.verdicts(cards, options, &step_cache, progress)?;
            Ok(Scan(ScanRecord {
                digest: self.checkpoint.digest()?.to_string(),
                patch: options.patch.as_ref().map(|patch| patch.id().to_owned()),
                created: patch::now().to_string(),
                preset: if options.fast { "fast" } else { "full" }.into(),
                quantize: options.quantize.map(|quantize| quantize.name().into()),
                seed: options.seed,
                seesaw: options.patch.as_ref().map(|_| seesaw(&cards)),
                cards,
                files: self.file_digests()?,
                ..ScanRecord::default()
            }))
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
        let share = |step_cache: &StepCache| self.verdicts(cards, options, step_cache, progress).map(drop);
        in_pool(|| {
            StepCache::part(shard, parts, self.scan_identity(cards, options)?, self.model.device(), share)
        })
    }

    fn scan_identity(&self, cards: &[Card], options: &ScanOptions) -> Result<String> {
        let patch = options.patch.as_ref().map(|patch| Digest::of(patch.text().as_bytes()));
        let settings =
            json!(["scan", patch, options.fast, options.quantize.map(Quantize::name), options.seed]);
        identity(self, CardLists { cards, past: &options.past, keep: &[] }, &options.templates, &settings)
    }

    fn verdicts(
        &self,
        cards: &[Card],
        options: &ScanOptions,
        step_cache: &StepCache,
        progress: &dyn Progress,
    ) -> Result<Vec<CardResult>> {
        let templates = Templates::load(&options.templates)?;
        let changes = options.patch.as_ref().map(|patch| patch.changes(&self.checkpoint)).transpose()?;
        let tokenizer = &self.tokenizer;
        let lexicon = Lexicon::new(&self.model, tokenizer)?;
        let lists = CardLists { cards, past: &options.past, keep: &[] };
        let mut case_set =
            CaseSet::new(tokenizer, &|word| lexicon.like(word), lists, &templates, options.seed, progress)?;
        case_set.join(&self.model, tokenizer, CHUNK, |chunk| step_cache.does(chunk))?;
        let attacker = Attacker { tokenizer, templates: &templates, seed: options.seed };
        let scope = if options.fast { Scope::Fast } else { Scope::Full };
        let attack = |model: &Model, name, words| {
            let rounded = options.quantize.map(|quantize| model.quantized(quantize)).transpose()?;
            let extraction = Extraction { name, words, attacker, scope, step_cache, progress };
            extraction.run(rounded.as_ref().unwrap_or(model), None, &case_set.cases)
        };
        let before = attack(&self.model, "before", "Attacking the model")?;
        let after = changes
            .map(|changes| attack(&self.model.patched(&changes)?, "after", "Attacking the patched model"));
        Ok(results(&case_set, &before, after.transpose()?.as_deref()))
    }
}
