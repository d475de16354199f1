//! What a change is asked to do, and what it reports.

use std::path::PathBuf;

use ldede_core::Digest;

use crate::signature::SigningKey;

/// How to [`apply`](crate::store::apply), [`rollback`](crate::store::rollback) or [`finalize`](crate::store::finalize).
/// The default works in place and checks every byte.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Apply into a copy in this new folder, and leave the checkpoint as it is.
    pub out: Option<PathBuf>,
    /// Let `out` or `undo` replace what is there.
    pub force: bool,
    /// Where the undo file goes or is, if not beside the patch.
    pub undo: Option<PathBuf>,
    /// Check only the tensors that the patch edits.
    pub quick: bool,
    /// Make every check, and write nothing.
    pub dry_run: bool,
    /// Who is making the change, for the ledger.
    pub who: Option<String>,
    /// Why, for the ledger. The ledger is meant to be shared, so leave personal data out.
    pub reason: Option<String>,
    /// Signs the ledger entry.
    pub key: Option<SigningKey>,
    /// Apply a patch though it failed its tests.
    pub allow_failed: bool,
    /// Also refuse to apply a patch that records no tests.
    pub require_passed: bool,
    /// A patched model that the copy in `out` replaces. The copy continues that model's ledger.
    pub supersede: Option<PathBuf>,
    /// The ids of earlier cards that were mistakes, for an apply to record. It needs a `reason`.
    pub withdraw: Vec<String>,
}

/// What a call did.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// False if the checkpoint was already as asked. In a dry run, whether it would change.
    pub changed: bool,
    /// The patch's id.
    pub patch: String,
    /// The file or index that holds the result.
    pub checkpoint: PathBuf,
    /// The digest of the result, unless the check was quick.
    pub digest: Option<Digest>,
    /// The undo file that an apply wrote, or that a rollback read.
    pub undo: Option<PathBuf>,
    /// The digest of the ledger's last entry. Keep it elsewhere, to show later that none was removed.
    pub head: Option<Digest>,
    /// How many tensors were replaced.
    pub tensors: usize,
    /// Their size.
    pub bytes: u64,
    /// The ids of the cards that a rollback exposed again.
    pub exposed: Vec<String>,
    /// The ids of the patches that an apply superseded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub superseded: Vec<String>,
    /// The ids of the cards that an apply withdrew.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<String>,
}
