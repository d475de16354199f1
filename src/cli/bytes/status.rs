use std::path::{Path, PathBuf};

use ldede_apply::store::{Agreement, Ledger, Presence};
use serde::Serialize;
use serde_json::json;

use super::common::{DEFAULT_PATCH, facts, tests_in_words};
use super::model::{named, open_model};
use crate::cli::console::{Console, printable, table};
use crate::cli::outcome::Outcome;
use crate::{ErrorKind, Patch, Progress, Result};

/// Say which patches a checkpoint has, as read from its bytes
///
/// In a project, it also says what is due, and which command comes next. Exits with 3 if the weights have drifted from the ledger.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch status model.safetensors")]
pub(in crate::cli) struct Status {
    /// A .safetensors file, an index, a folder or a hub id
    pub model: Option<String>,

    /// A patch to look for even if the ledger lacks it [default: patch.yaml, if it is there]
    #[arg(conflicts_with = "quick")]
    patch: Option<PathBuf>,

    /// Read only the tensors that patches have edited
    #[arg(long)]
    quick: bool,
}

#[derive(Serialize)]
struct Found<'a> {
    id: &'a str,
    state: Presence,
    finalized: bool,
    passed: Option<bool>,
    /// When the ledger says that it was applied.
    time: Option<&'a str>,
    cards: usize,
    kl: Option<f64>,
    undo: Option<&'a Path>,
}

impl<'a> Found<'a> {
    fn new(patch: &'a Patch, state: Presence) -> Self {
        let cards = patch.document().cards.len();
        Self {
            id: patch.id(),
            state,
            finalized: false,
            passed: patch.passed(),
            time: None,
            cards,
            kl: patch.kl(),
            undo: None,
        }
    }

    fn drift(&self) -> f64 {
        self.kl.filter(|_| self.state == Presence::Applied).unwrap_or(0.0)
    }
}

impl Status {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let given = self.patch.as_deref().map(Patch::read).transpose()?;
        let checkpoint = open_model(named(self.model.as_deref())?, console)?;
        let ledger = Ledger::of(&checkpoint, console)?;
        let history = &ledger.history;
        checkpoint.measure(checkpoint.names().filter(|_| !self.quick), console)?;
        let digest = (!self.quick).then(|| checkpoint.digest()).transpose()?;
        let agreement = history.compare(&checkpoint, self.quick, console)?;

        let recorded =
            history.applied.iter().zip(history.presence(&checkpoint)).map(|(applied, state)| Found {
                finalized: applied.finalized,
                time: Some(&ledger.records[applied.sequence - 1].line.entry.time),
                undo: applied.undo.as_deref().filter(|_| !applied.finalized),
                ..Found::new(&applied.patch, state)
            });
        let unrecorded = given.or_else(|| Patch::read(DEFAULT_PATCH).ok()).filter(|patch| {
            let model = &patch.document().model;
            history.find(patch).is_none() && digest == Some(model.after) && model.after != model.before
        });
        let patches: Vec<Found> =
            recorded.chain(unrecorded.iter().map(|patch| Found::new(patch, Presence::Applied))).collect();
        for other in checkpoint.layout().other_weights().iter().filter(|_| !patches.is_empty()) {
            console.warn(&format!("{} may still hold the old weights", other.display()));
        }

        for patch in patches.iter().filter(|patch| patch.passed == Some(false)) {
            console
                .warn(&format!("patch {} did not pass its own tests; `ldede-patch show` says why", patch.id));
        }

        let path = checkpoint.layout().path().display().to_string();
        let facts = facts([
            ("digest", digest.map(|digest| digest.to_string())),
            ("ledger", Some(in_words(agreement, self.quick).into())),
            ("ledger head", ledger.head().map(|head| head.to_string())),
        ]);
        let text = format!("{}\n{facts}\n{}", printable(&path), listing(&patches));
        let kl = patches.iter().fold(0.0, |sum, patch| sum + patch.drift());
        let document = json!({
            "checkpoint": path, "digest": digest, "ledger": agreement, "head": ledger.head(),
            "patches": patches, "kl": kl,
        });
        let outcome = Outcome::new(text, document)?;
        Ok(if agreement == Agreement::Drifted { outcome.failing(ErrorKind::Untrusted) } else { outcome })
    }
}

fn in_words(agreement: Agreement, quick: bool) -> &'static str {
    match agreement {
        Agreement::NoLedger => "none",
        Agreement::Agrees if quick => "agrees with the edited tensors",
        Agreement::Agrees => "agrees with the weights",
        Agreement::Unmeasured => "agrees with the edited tensors; the rest are not those that were tested",
        Agreement::Drifted => "DRIFTED: the weights were changed outside this tool",
    }
}

fn listing(patches: &[Found]) -> String {
    if patches.is_empty() {
        return "No known patch is applied.".into();
    }
    let mut rows =
        vec![["patch", "state", "tests", "since", "cards", "KL", "KL in all"].map(String::from).to_vec()];
    let mut total = 0.0;
    for patch in patches {
        let state = match patch.state {
            Presence::Applied if patch.finalized => "finalized",
            Presence::Applied => "applied",
            Presence::Absent => "GONE",
            Presence::Altered => "ALTERED",
        };
        total += patch.drift();
        rows.push(vec![
            patch.id.into(),
            state.into(),
            tests_in_words(patch.passed).into(),
            patch.time.unwrap_or("not in the ledger").into(),
            patch.cards.to_string(),
            patch.kl.map_or("unknown".into(), |kl| format!("{kl:.4}")),
            format!("{total:.4}"),
        ]);
    }
    table(&rows)
}
