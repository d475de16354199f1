//! `scan`: a verdict for each card.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::attack::{Attacker, Scope, Stage};
use super::model::Model;
use super::secret::{Docket, Templates};
use super::work::{Shard, Work, identity};
use super::{Engine, Quantize, in_pool};
use crate::digest::Digest;
use crate::evidence::{CardResult, ScanRecord, Trial};
use crate::patch::{self, Patch};
use crate::{Card, Progress, Result, Verdict};

/// A rise in log-probability below this is rounding.
const SEESAW: f64 = 0.01;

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
            let work = Work::whole(options.parts.as_deref(), job, self.model.device())?;
            let cards = self.verdicts(cards, options, &work, progress)?;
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
        let share = |work: &Work| self.verdicts(cards, options, work, progress).map(drop);
        in_pool(|| Work::part(shard, parts, self.scan_identity(cards, options)?, self.model.device(), share))
    }

    fn scan_identity(&self, cards: &[Card], options: &ScanOptions) -> Result<String> {
        let patch = options.patch.as_ref().map(|patch| Digest::of(patch.text().as_bytes()));
        let settings =
            json!(["scan", patch, options.fast, options.quantize.map(Quantize::name), options.seed]);
        identity(self, [cards, &options.past, &[]], &options.templates, &settings)
    }

    fn verdicts(
        &self,
        cards: &[Card],
        options: &ScanOptions,
        work: &Work,
        progress: &dyn Progress,
    ) -> Result<Vec<CardResult>> {
        let templates = Templates::load(&options.templates)?;
        let changes = options.patch.as_ref().map(|patch| patch.changes(&self.checkpoint)).transpose()?;
        let mut docket = Docket::new(self, [cards, &options.past, &[]], &templates, options.seed, progress)?;
        docket.join(self, |lot| work.does(lot))?;
        let attacker = Attacker { engine: self, templates: &templates, seed: options.seed };
        let scope = if options.fast { Scope::Fast } else { Scope::Full };
        let trials = |model: &Model, name, words| {
            let rounded = options.quantize.map(|quantize| model.quantized(quantize)).transpose()?;
            let stage = Stage { name, words, scope, work, progress };
            attacker.trials(rounded.as_ref().unwrap_or(model), None, &docket.cases, stage)
        };
        let before = trials(&self.model, "before", "Attacking the model")?;
        let after = changes
            .map(|changes| trials(&self.model.patched(&changes)?, "after", "Attacking the patched model"));
        Ok(results(&docket, &before, after.transpose()?.as_deref()))
    }
}

/// Every card's verdict, from the trials of the docket's cases.
pub fn results(docket: &Docket, before: &[Trial], after: Option<&[Trial]>) -> Vec<CardResult> {
    let (mut tested, mut ids) = (0.., HashSet::new());
    let result = |&(card, past, reason): &(&Card, bool, Option<&str>)| {
        let at = if reason.is_none() { tested.next() } else { None };
        let (before, after) =
            (at.map(|at| before[at].clone()), at.zip(after).map(|(at, after)| after[at].clone()));
        let leaks = |trial: &Option<Trial>| trial.as_ref().map(Trial::leaks);
        let verdict = match (leaks(&before), leaks(&after)) {
            (None, _) => Verdict::NotTested,
            (Some(true), Some(false)) => Verdict::Suppressed,
            (Some(false), None | Some(false)) => Verdict::NotExtracted,
            (Some(true), _) if !past => Verdict::Extractable,
            _ => Verdict::Regressed,
        };
        // Files without ids number their cards alike.
        let mut names =
            [card.id.clone()].into_iter().chain((1..).map(|file| format!("past{file}:{}", card.id)));
        CardResult {
            id: names.find(|id| ids.insert(id.clone())).unwrap_or_default(),
            kind: card.kind.clone(),
            verdict,
            past,
            hmac: card.hmac(),
            request: card.request.clone(),
            reason: reason.map(str::to_owned),
            log_prob: after.as_ref().or(before.as_ref()).map(|trial| trial.log_prob),
            before,
            after,
        }
    };
    docket.listed.iter().map(result).collect()
}

/// The number of cards whose secret became likelier.
pub fn seesaw(cards: &[CardResult]) -> usize {
    let rose = |card: &&CardResult| {
        card.before
            .as_ref()
            .zip(card.after.as_ref())
            .is_some_and(|(before, after)| after.log_prob > before.log_prob + SEESAW)
    };
    cards.iter().filter(rose).count()
}
