//! The commands of `src/cli/sheets`.

mod cards;
#[cfg(feature = "engine")]
mod whole_job;
