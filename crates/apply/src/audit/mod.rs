//! Checking a checkpoint's whole record again, and setting it out as evidence. Nothing here writes.
//!
//! `tests_on_record` gathers the tests, `identity` says which results are of one card, and `standing` has the
//! one rule for what a card counts as. `requests` groups the cards, and `outcome` sums up.

mod checks;
mod claims;
pub mod conditions;
mod copies;
mod coverage;
mod identity;
mod ids;
mod on_disk;
mod outcome;
mod pedigree;
mod recheck;
mod remains;
mod reply;
pub mod report;
mod requests;
mod retest;
mod run;
mod standing;
mod tests_on_record;

pub use checks::Status;
pub use claims::{Prompts, answers_in_words};
pub use outcome::Conclusion;
pub use pedigree::is_pedigree;
pub use run::{Audit, AuditOptions};
pub use standing::{Card, Remedy, Standing};
