use std::path::PathBuf;

use serde_json::json;

use super::keys::TrustArgs;
use super::{DEFAULT_PATCH, facts, open_model};
use crate::checkpoint::Checkpoint;
use crate::cli::{Console, Outcome};
use crate::store::{self, Ledger, State};
use crate::{CheckedPatch, Patch, Progress, Result};

/// Check a patch's signatures and digests, and whether a model is before or after it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ldede-patch verify patch.yaml --signers allowed_signers --model model.safetensors"
)]
pub(in crate::cli) struct Verify {
    /// The patch
    #[arg(default_value = DEFAULT_PATCH)]
    patch: PathBuf,

    /// A .safetensors file, an index, a folder or a hub id
    #[arg(long)]
    model: Option<String>,

    #[command(flatten)]
    trust: TrustArgs,
}

impl Verify {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let checked = CheckedPatch::read_even_if_finalized(&self.patch, &self.trust.read()?)?;
        let (patch, signers) = (&checked.patch, &checked.signers);
        let checkpoint = self.model.as_deref().map(|model| open_model(model, console)).transpose()?;
        let deltas = match (checked.deltas(), &checkpoint) {
            (Ok(_), _) => "as the patch states",
            (Err(_), Some(checkpoint)) if is_finalized(checkpoint, patch, console)? => "deleted by finalize",
            (Err(error), Some(_)) => return Err(error),
            (Err(error), None) => return Err(error.hint("if it was finalized, name that model with --model")),
        };
        let state =
            checkpoint.map(|checkpoint| store::state_of(&checkpoint, &checked, console)).transpose()?;
        if !checked.trusted {
            console.warn("no --signers file was given, so nothing shows who made the patch");
        }
        let mut rows = vec![("file", patch.digest().to_string())];
        rows.extend(patch.deltas_file().map(|(_, digest)| ("deltas", format!("{digest}, {deltas}"))));
        rows.extend(signers.iter().map(|signer| ("signature", signer.to_string())));
        rows.extend(signers.is_empty().then(|| ("signature", "none".into())));
        rows.extend(state.map(|state| match state {
            State::Before => ("model", "before the patch, whose edits give the after digests".into()),
            State::After => ("model", "after the patch".into()),
        }));
        let trust = if checked.trusted { "trusted" } else { "unverified" };
        let document = json!({"patch": patch.id(), "sha256": patch.digest(), "trust": trust, "signers": signers, "state": state});
        Outcome::new(format!("Patch {} is well formed and {trust}\n{}", patch.id(), facts(rows)), document)
    }
}

fn is_finalized(checkpoint: &Checkpoint, patch: &Patch, console: &Console) -> Result<bool> {
    Ok(Ledger::of(checkpoint, console)?.history.find(patch).is_some_and(|applied| applied.finalized))
}
