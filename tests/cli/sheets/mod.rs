//! The commands of `src/cli/sheets`.

mod cards;
mod conversations;
mod facts;
mod scrub;
mod search_record;
#[cfg(feature = "engine")]
mod whole_job;
