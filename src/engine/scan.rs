//! `scan`: a verdict for each card.

use std::collections::HashSet;
use std::path::PathBuf;

use super::attack::{Attacker, Scope};
use super::model::Model;
use super::secret::{Case, Docket, Templates};
use super::{Engine, Quantize, in_pool};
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
            let templates = Templates::load(&options.templates)?;
            let changes = options.patch.as_ref().map(|patch| patch.changes(&self.checkpoint)).transpose()?;
            let docket = Docket::new(self, [cards, &options.past, &[]], &templates, options.seed, progress)?;
            let cases: Vec<&Case> = docket.cases.iter().collect();
            let attacker = Attacker { engine: self, templates: &templates, seed: options.seed };
            let scope = if options.fast { Scope::Fast } else { Scope::Full };
            let trials = |model: &Model, stage| match options.quantize {
                Some(quantize) => {
                    attacker.trials(&model.quantized(quantize)?, &cases, scope, stage, progress)
                }
                None => attacker.trials(model, &cases, scope, stage, progress),
            };
            let before = trials(&self.model, "Attacking the model")?;
            let after = changes
                .map(|changes| trials(&self.patched(&changes)?, "Attacking the patched model"))
                .transpose()?;
            let cards = results(&docket, &before, after.as_deref());
            Ok(Scan(ScanRecord {
                checkpoint: self.checkpoint.digest()?.to_string(),
                patch: options.patch.as_ref().map(|patch| patch.id().to_owned()),
                created: patch::now().to_string(),
                preset: if options.fast { "fast" } else { "full" }.into(),
                quantize: options.quantize.map(|quantize| quantize.name().into()),
                seed: options.seed,
                seesaw: after.map(|_| seesaw(&cards)),
                cards,
            }))
        })
    }
}

/// Every card's verdict, from the trials of the docket's cases.
pub fn results(docket: &Docket, before: &[Trial], after: Option<&[Trial]>) -> Vec<CardResult> {
    let (mut tested, mut ids) = (0.., HashSet::new());
    let result = |&(card, past, reason): &(&Card, bool, Option<&str>)| {
        let at = if reason.is_none() { tested.next() } else { None };
        let (before, after) =
            (at.map(|at| before[at].clone()), at.zip(after).map(|(at, after)| after[at].clone()));
        let leaks = |trial: &Option<Trial>| trial.as_ref().map(|trial| trial.hits > 0);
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
