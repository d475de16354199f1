//! Changing a checkpoint: one journalled transaction, and the ledger that records it.

mod apply;
mod binding;
mod copy;
pub(crate) mod destination;
mod disk;
mod entry;
mod finalize;
mod fit;
mod history;
mod journal;
mod ledger;
mod merge;
mod options;
mod places;
mod record;
mod recover;
mod rollback;
mod sign;
mod supersede;
#[cfg(test)]
mod tests;
mod transaction;
pub(crate) mod undo;

pub use apply::apply;
pub(crate) use apply::{FAILED_ITS_TESTS, check_passed};
pub(crate) use binding::bind;
pub(crate) use entry::{Action, Entry, TrustLevel};
pub use finalize::{Finalization, finalize};
pub(crate) use fit::{State, root_digest, state_of};
pub(crate) use history::{Agreement, Applied, Presence};
pub(crate) use journal::draft_path;
pub(crate) use ledger::{Ledger, Record};
pub(crate) use merge::{fold_privately, merge};
pub use options::{Options, Receipt};
pub(crate) use places::Places;
pub use record::{Recorded, record};
pub use recover::recover;
pub use rollback::rollback;
pub use sign::{Signed, SignedScan, sign, sign_scan};
pub(crate) use sign::{sign_or_replace, sign_scan_or_replace};
