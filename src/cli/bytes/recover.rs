use ldede_apply::store;
use serde_json::json;

use super::{change, model};
use crate::Result;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;

/// Finish an interrupted apply or rollback
///
/// It needs only the checkpoint's folder, and succeeds when there is nothing to finish.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch recover model.safetensors")]
pub(in crate::cli) struct Recover {
    /// A .safetensors file, an index or a folder
    model: String,
}

impl Recover {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        match store::recover(model::local(&self.model)?, console)? {
            Some(receipt) => {
                let (id, result) = (&receipt.patch, receipt.checkpoint.display());
                change::outcome(
                    &format!("Finished the interrupted change to {result} (patch {id})"),
                    &receipt,
                    false,
                )
            }
            None => Outcome::new("Nothing to recover", json!({"changed": false})),
        }
    }
}
