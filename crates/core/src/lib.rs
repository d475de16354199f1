//! What every other crate shares: errors, files, YAML, conversations and the evidence of a test.

pub mod conversation;
pub mod digest;
mod error;
pub mod evidence;
pub mod files;
pub mod interrupt;
pub mod panics;
pub mod pattern;
pub mod personal;
mod progress;
pub mod search_record;
pub mod simd;
pub mod wording;
pub mod yaml;

pub use digest::Digest;
pub use error::{Error, ErrorKind, Result};
pub use evidence::{Threat, Verdict};
pub use progress::{Progress, Silent};
