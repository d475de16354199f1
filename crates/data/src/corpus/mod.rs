//! Training text, streamed as documents: paragraphs, records, rows or mail messages.

mod arrow;
mod batch;
mod document;
pub(crate) mod fields;
mod files;
mod format;
mod json;
mod mail;
mod manifest;
mod outline;
mod parquet;
mod place;
mod plain;
mod reader;
mod record;
mod rows;
mod scrub;
mod splice;
mod table;
#[cfg(test)]
mod tests;
mod tokens;

pub(crate) use document::Document;
pub use files::{Corpus, texts};
pub(crate) use place::Place;
pub(crate) use record::Speaker;
pub(crate) use scrub::{ScrubOptions, Scrubbed};
pub(crate) use splice::{Edit, Redaction};
pub use tokens::Codec;
