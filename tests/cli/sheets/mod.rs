//! The commands of `src/cli/sheets`.

mod accounting;
mod cards;
mod conversations;
mod facts;
mod formats;
mod retraining;
mod scrub;
mod search_record;
#[cfg(feature = "engine")]
mod tokens;
#[cfg(feature = "engine")]
mod whole_job;
