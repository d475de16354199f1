//! The commands of `src/cli/sheets`.

mod cards;
mod conversations;
#[cfg(feature = "engine")]
mod whole_job;
