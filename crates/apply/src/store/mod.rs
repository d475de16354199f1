//! Changing a checkpoint: one journalled transaction, and the ledger that records it.

mod apply;
mod binding;
mod copy;
pub mod destination;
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
pub mod undo;

pub use apply::{FAILED_ITS_TESTS, apply, check_passed};
pub use binding::BindGguf;
pub(crate) use binding::bind;
pub use entry::{Action, Entry, Override, TrustLevel};
pub use finalize::{Finalization, finalize};
pub use fit::{State, root_digest, state_of};
pub use history::{Agreement, Applied, Presence};
pub(crate) use journal::draft_path;
pub use ledger::{Ledger, Record};
pub use merge::{fold_privately, merge, widen};
pub use options::{Options, Receipt};
pub use places::Places;
pub use record::{Recorded, override_hits, record};
pub use recover::recover;
pub use rollback::rollback;
pub use sign::{Signed, SignedScan, sign, sign_or_replace, sign_scan, sign_scan_or_replace};
