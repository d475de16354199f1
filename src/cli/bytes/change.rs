//! What the commands that add to the ledger share: their arguments and their receipt.

use std::path::PathBuf;

use ldede_core::files::size_in_words;
use ldede_core::wording::counted;

use super::common::{facts, joined};
use super::keys;
use crate::cli::console::{Console, printable};
use crate::cli::outcome::Outcome;
use crate::{Options, Receipt, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct ChangeArgs {
    /// The undo file, if it is not beside the patch
    #[arg(long, value_name = "FILE")]
    undo: Option<PathBuf>,

    /// Check only the edited tensors, not the whole checkpoint; the ledger says so
    #[arg(long)]
    quick: bool,

    /// Make every check, and write nothing
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    pub entry: EntryArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ledger entry")]
pub(in crate::cli) struct EntryArgs {
    /// Who is doing this [default: $USER]
    #[arg(long, value_name = "NAME")]
    who: Option<String>,

    /// Why; the ledger is shared, so leave personal data out
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// Sign the entry with this OpenSSH private key
    #[arg(long, value_name = "KEY")]
    key: Option<PathBuf>,
}

impl ChangeArgs {
    pub fn options(self, console: &Console) -> Result<Options> {
        let mut options = self.entry.options(console)?;
        options.undo = self.undo;
        options.quick = self.quick;
        options.dry_run = self.dry_run;
        Ok(options)
    }
}

impl EntryArgs {
    pub fn options(self, console: &Console) -> Result<Options> {
        let mut options = Options::default();
        options.who = self.who.or_else(|| std::env::var("USER").ok());
        options.reason = self.reason;
        options.key = self.key.map(|path| keys::unlock(&path, console)).transpose()?;
        Ok(options)
    }
}

/// The receipt under a `headline`.
pub(super) fn outcome(headline: &str, receipt: &Receipt, dry_run: bool) -> Result<Outcome> {
    let replaced = format!("{}, {}", counted(receipt.tensors, "tensor"), size_in_words(receipt.bytes));
    let undo = receipt
        .undo
        .as_ref()
        .map(|path| format!("{}{}", path.display(), if path.exists() { "" } else { " (deleted)" }));
    let rows = [
        ("replaced", receipt.changed.then_some(replaced)),
        ("digest", Some(receipt.digest.map_or("not measured (--quick)".into(), |digest| digest.to_string()))),
        ("undo file", undo),
        ("exposed again", joined(&receipt.exposed)),
        ("supersedes", joined(&receipt.superseded)),
        ("withdrawn", joined(&receipt.withdrawn)),
        ("ledger head", receipt.head.map(|head| head.to_string())),
    ];
    let facts = facts(rows);
    let mut outcome = Outcome::new(format!("{}\n{facts}", printable(headline)), receipt)?;
    outcome.fields.insert("dry_run".into(), dry_run.into());
    Ok(outcome)
}
