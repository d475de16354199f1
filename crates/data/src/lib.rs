//! Reads sheets of requests and corpora, finds people in them, and writes their cards and a scrubbed copy.

pub mod card;
pub mod corpus;
mod dialect;
pub mod encoding;
pub mod import;
pub mod search;
#[cfg(test)]
mod warnings;
