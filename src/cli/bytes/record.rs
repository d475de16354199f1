use std::path::PathBuf;

use super::change::EntryArgs;
use super::common::facts;
use super::model;
use crate::Result;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;

/// Keep a retest in a checkpoint's ledger, where every later audit finds it
///
/// The scan is of the checkpoint, of a GGUF file that was made from it, or of a server. Exits with 1, and
/// still keeps it, if it has a finding or the copy was not made from these weights.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ldede-patch record patched scan.json --reason 'deployed to the help desk'"
)]
pub(in crate::cli) struct Record {
    /// A .safetensors file, an index or a folder
    model: String,

    /// What `scan -o` wrote. Signatures in SCAN.sig are kept with it
    scan: PathBuf,

    /// Make every check, and write nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    entry: EntryArgs,
}

impl Record {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let mut options = self.entry.options(console)?;
        options.dry_run = self.dry_run;
        let recorded = crate::record(model::local(&self.model)?, &self.scan, &options, console)?;
        let headline = match (recorded.changed, self.dry_run) {
            (true, false) => "Kept the retest in the ledger",
            (true, true) => "The retest would be kept; nothing was written",
            (false, _) => "The ledger already has this retest",
        };
        let rows = facts([
            ("result", Some(if recorded.finding { "a FINDING" } else { "no finding" }.to_owned())),
            ("binding", recorded.binding.as_ref().map(ToString::to_string)),
            ("signatures", Some(recorded.signatures.to_string())),
            ("ledger head", recorded.head.map(|head| head.to_string())),
        ]);
        let mut outcome = Outcome::new(format!("{headline}\n{rows}"), &recorded)?.finding(recorded.finding);
        outcome.fields.insert("dry_run".into(), self.dry_run.into());
        Ok(outcome)
    }
}
