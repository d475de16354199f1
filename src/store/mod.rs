//! Changing a checkpoint: one journalled transaction, and the ledger that records it.

mod apply;
mod copy;
mod disk;
mod entry;
mod finalize;
mod fit;
mod history;
mod journal;
mod ledger;
mod merge;
mod recover;
mod rollback;
#[cfg(test)]
mod tests;
mod transaction;
pub(crate) mod undo;

use std::path::PathBuf;

use crate::checkpoint::Checkpoint;
use crate::signature::SigningKey;
use crate::{Digest, Result, Silent};
pub use apply::apply;
pub(crate) use entry::{Action, Entry, TrustLevel};
pub(crate) use finalize::Finalization;
pub(crate) use fit::{State, state_of};
pub(crate) use history::{Agreement, Applied, Presence};
pub(crate) use journal::draft_path;
pub(crate) use ledger::{Ledger, Record};
pub(crate) use merge::{Folded, fold_privately, merge};
pub use recover::recover;
pub use rollback::rollback;

/// How to [`apply`] or [`rollback`]. The default works in place and checks every byte.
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
    pub(crate) key: Option<SigningKey>,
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
}

/// The digest that the checkpoint had before its ledger's patches. That is its own digest if it has
/// no ledger, or one that does not account for its bytes.
pub(crate) fn root_digest(checkpoint: &Checkpoint) -> Result<Digest> {
    let history = Ledger::of(checkpoint, &Silent)?.history;
    match history.root() {
        Some(root) if history.compare(checkpoint, false, &Silent)? == Agreement::Agrees => Ok(root),
        _ => checkpoint.digest(),
    }
}
