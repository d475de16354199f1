use std::path::{Path, PathBuf};

use ldede_apply::checkpoint::{Layout, STATE_FOLDER};
use ldede_apply::store;

use super::change::{self, ChangeArgs};
use super::common::DEFAULT_PATCH;
use super::model;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;
use crate::{Patch, Result};

/// Restore the exact bytes that a patch replaced, then delete its undo file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch rollback model.safetensors --reason 'wrong card'")]
pub(in crate::cli) struct Rollback {
    /// A .safetensors file, an index or a folder
    pub model: Option<String>,

    /// The patch [default: the ledger's last, or with no ledger patch.yaml]
    patch: Option<PathBuf>,

    #[command(flatten)]
    change: ChangeArgs,
}

impl Rollback {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let model = model::local(model::named(self.model.as_deref())?)?;
        let no_ledger = !Layout::find(model)?.folder.join(STATE_FOLDER).exists();
        let usual = Some(Path::new(DEFAULT_PATCH)).filter(|path| no_ledger && path.exists());
        let patch = self.patch.as_deref().or(usual).map(Patch::read).transpose()?;
        let options = self.change.options(console)?;
        let receipt = store::rollback(model, patch.as_ref(), &options, console)?;
        let (id, result) = (&receipt.patch, receipt.checkpoint.display());
        let headline = match (receipt.changed, options.dry_run) {
            (true, false) => format!("Rolled back patch {id} in {result}"),
            (true, true) => format!("Patch {id} would be rolled back in {result}; nothing was written"),
            (false, _) => format!("Patch {id} is not applied to {result}"),
        };
        change::outcome(&headline, &receipt, options.dry_run)
    }
}
