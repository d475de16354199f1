//! Cards: the secrets to suppress, and the only place where personal data is kept.

mod builder;
pub(crate) mod contexts;
pub(crate) mod dates;
mod definition;
mod details;
mod entry;
mod field;
mod file;
mod ids;
pub(crate) mod kind;
mod layout;
mod limits;
mod output;
mod received;
mod request;
mod request_type;
mod source;
#[cfg(test)]
mod tests;
pub mod words;

pub use builder::CardBuilder;
pub use definition::Card;
pub use field::check_column;
pub use file::read;
pub(crate) use file::read_past;
pub(crate) use kind::guess_kind;
pub(crate) use layout::is_own_output;
pub use limits::{MAX_CARDS, MAX_CONTEXTS, MAX_TEXT_CHARS};
pub use output::{Existing, Output, check_holds_none};
pub(crate) use request::Request;
pub(crate) use source::delimited::guarded;
