use std::path::{Path, PathBuf};

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::store::{self, Ledger, State};
use serde_json::json;

use super::common::{DEFAULT_PATCH, facts, tests_in_words};
use super::keys::TrustArgs;
use super::model::open_model;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;
use crate::{CheckedPatch, Patch, Progress, Result};

/// Check a patch's signatures and digests, and whether a model is before or after it
#[derive(clap::Args)]
#[command(override_usage = "ldede-patch verify [OPTIONS] [MODEL] [PATCH]")]
#[command(after_help = "Examples:
  ldede-patch verify patch.yaml --signers allowed_signers
  ldede-patch verify model/ patch.yaml --require-passed")]
pub(in crate::cli) struct Verify {
    /// A .safetensors file, an index, a folder or a hub id; leave it out to check the patch alone
    #[arg(value_name = "MODEL")]
    first: Option<PathBuf>,

    /// The patch [default: patch.yaml]
    #[arg(value_name = "PATCH", conflicts_with = "model")]
    second: Option<PathBuf>,

    /// MODEL, given as an option
    #[arg(long)]
    model: Option<String>,

    /// Refuse a patch that failed its tests, or records none
    #[arg(long)]
    require_passed: bool,

    #[command(flatten)]
    trust: TrustArgs,
}

impl Verify {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let (model, path) = self.model_and_patch();
        let checked = CheckedPatch::read_even_if_finalized(path, &self.trust.read()?)?;
        let (patch, signers) = (&checked.patch, &checked.signers);
        if self.require_passed {
            store::check_passed(patch)?;
        }
        let checkpoint = model.as_deref().map(|model| open_model(model, console)).transpose()?;
        let deltas = match (checked.deltas(), &checkpoint) {
            (Ok(_), _) => "as the patch states",
            (Err(_), Some(checkpoint)) if is_finalized(checkpoint, patch, console)? => "deleted by finalize",
            (Err(error), Some(_)) => return Err(error),
            (Err(error), None) => {
                return Err(error.hint("if it was finalized, name that model before the patch"));
            }
        };
        let state =
            checkpoint.map(|checkpoint| store::state_of(&checkpoint, &checked, console)).transpose()?;
        if !checked.trusted {
            console.warn("no --signers file was given, so nothing shows who made the patch");
        }
        if patch.passed() == Some(false) {
            console.warn(store::FAILED_ITS_TESTS);
        }
        let mut rows = vec![("file", patch.digest().to_string())];
        rows.extend(patch.deltas_file().map(|(_, digest)| ("deltas", format!("{digest}, {deltas}"))));
        rows.extend(signers.iter().map(|signer| ("signature", signer.to_string())));
        rows.extend(signers.is_empty().then(|| ("signature", "none".into())));
        rows.push(("tests", tests_in_words(patch.passed()).into()));
        rows.extend(state.map(|state| match state {
            State::Before => ("model", "before the patch, whose edits give the after digests".into()),
            State::After => ("model", "after the patch".into()),
        }));
        let trust = if checked.trusted { "trusted" } else { "unverified" };
        let document = json!({"patch": patch.id(), "sha256": patch.digest(), "trust": trust, "signers": signers, "state": state, "passed": patch.passed()});
        Outcome::new(format!("Patch {} is well formed and {trust}\n{}", patch.id(), facts(rows)), document)
    }

    /// A lone argument is the patch, unless it can only be a model.
    fn model_and_patch(&self) -> (Option<String>, &Path) {
        let named = |model: &Path| Some(model.to_string_lossy().into_owned());
        let is_model = |path: &Path| {
            let name = path.to_string_lossy();
            path.is_dir() || name.ends_with(".safetensors") || name.ends_with(".index.json")
        };
        match (&self.first, &self.second) {
            (Some(model), Some(patch)) => (named(model), patch),
            (Some(model), None) if self.model.is_none() && is_model(model) => {
                (named(model), DEFAULT_PATCH.as_ref())
            }
            (patch, _) => (self.model.clone(), patch.as_deref().unwrap_or(DEFAULT_PATCH.as_ref())),
        }
    }
}

fn is_finalized(checkpoint: &Checkpoint, patch: &Patch, console: &Console) -> Result<bool> {
    Ok(Ledger::of(checkpoint, console)?.history.find(patch).is_some_and(|applied| applied.finalized))
}
