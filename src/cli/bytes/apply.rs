use std::path::PathBuf;

use ldede_apply::signature::Namespace;
use ldede_apply::{patch, store};

use super::change::{self, ChangeArgs};
use super::common::DEFAULT_PATCH;
use super::keys::TrustArgs;
use super::model;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;
use crate::{CheckedPatch, Error, Result};

/// Apply a patch to a checkpoint, in place or into a copy
///
/// Stop any server that has the files open, or use --out. In a project, it then retests the result and records that, and
/// exits with 1 if the retest has a finding.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ldede-patch apply model.safetensors
  ldede-patch apply org/name patch.yaml --out patched --signers allowed_signers
  ldede-patch apply unpatched all.yaml --out next --supersede served --withdraw DSR-7-phone --reason 'not theirs'")]
pub(in crate::cli) struct Apply {
    /// A .safetensors file, an index or a folder; with --out, also a hub id
    pub model: Option<String>,

    /// The patch [default: the project's newest, or patch.yaml]
    pub patch: Option<PathBuf>,

    /// Write a loadable copy into this new folder, and leave MODEL as it is
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Replace the model in the --out folder, or the --undo file
    #[arg(long)]
    pub force: bool,

    /// Apply a patch though it failed its tests
    #[arg(long, conflicts_with = "require_passed")]
    pub allow_failed: bool,

    /// Also refuse a patch that records no tests
    #[arg(long)]
    pub require_passed: bool,

    /// The patched model that the copy replaces: the copy goes on with its ledger
    #[arg(long, value_name = "MODEL")]
    pub supersede: Option<PathBuf>,

    /// Record that the earlier card with this id was a mistake (repeatable)
    #[arg(long, value_name = "ID", requires = "reason")]
    pub withdraw: Vec<String>,

    #[command(flatten)]
    pub change: ChangeArgs,

    #[command(flatten)]
    pub trust: TrustArgs,
}

impl Apply {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let (name, trust) = (model::named(self.model.as_deref())?, self.trust.read()?);
        let patch =
            CheckedPatch::read_even_if_finalized(&self.patch.unwrap_or(DEFAULT_PATCH.into()), &trust)?;
        let mut options = self.change.options(console)?;
        options.out = self.out;
        options.force = self.force;
        options.allow_failed = self.allow_failed;
        options.require_passed = self.require_passed;
        options.supersede = self.supersede;
        options.withdraw = self.withdraw;
        if let Some(key) = &options.key {
            // An audit with the same signers would fail on this entry for ever after.
            let signer = trust.signer(&key.sign(Namespace::Ledger, b"")?, patch::now());
            if signer.objection.is_some() {
                return Err(Error::untrusted(format!("the ledger entry cannot be signed: {signer}")));
            }
        }
        let model = match options.out {
            Some(_) => model::fetched(name, console)?,
            None => model::local(name)?.into(),
        };
        let receipt = store::apply(&model, &patch, &options, console)?;
        let (id, result) = (&receipt.patch, options.out.as_ref().unwrap_or(&receipt.checkpoint).display());
        let headline = match (receipt.changed, options.dry_run) {
            (true, false) => format!("Applied patch {id} to {result}"),
            (true, true) => format!("Patch {id} would apply to {result}; nothing was written"),
            (false, false) if options.out.is_some() => {
                format!("Patch {id} is already applied; copied to {result}")
            }
            (false, _) => format!("Patch {id} is already applied to {name}"),
        };
        change::outcome(&headline, &receipt, options.dry_run)
    }
}
