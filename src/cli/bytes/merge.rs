use std::path::PathBuf;

use ldede_apply::patch::Adapter;
use ldede_apply::store;

use super::change::{self, EntryArgs};
use super::model::open_model;
use crate::Result;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;

/// Fold a PEFT LoRA adapter into a copy of its base model
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch merge distilbert/distilgpt2 my-adapter --out merged")]
pub(in crate::cli) struct Merge {
    /// The base model: a .safetensors file, an index, a folder or a hub id
    model: String,

    /// The folder with adapter_config.json and adapter_model.safetensors
    adapter: PathBuf,

    /// The new folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Replace the model in that folder
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    entry: EntryArgs,
}

impl Merge {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let adapter = Adapter::read(&self.adapter)?;
        let mut options = self.entry.options(console)?;
        options.force = self.force;
        let receipt =
            store::merge(&open_model(&self.model, console)?.into(), &adapter, &self.out, &options, console)?;
        let headline = format!("Merged {} into {}", self.adapter.display(), self.out.display());
        let mut outcome = change::outcome(&headline, &receipt, false)?;
        outcome.fields.retain(|name, _| !matches!(name.as_str(), "patch" | "undo" | "exposed" | "dry_run"));
        Ok(outcome)
    }
}
