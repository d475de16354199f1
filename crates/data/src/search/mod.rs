//! Finds people in training text, and makes cards of what is found.
//!
//! `view` normalises a text and `wanted` matches on it, for finding and for scrubbing alike. `pass` reads the
//! corpus and keeps tallies, `facts` reads what is said of a requester, and `cards` and `keep` make the cards.

mod cards;
mod chat;
mod context;
mod digits;
mod east_asian;
mod email;
mod escapes;
mod facts;
mod fold;
mod keep;
mod literals;
mod munging;
mod names;
mod pass;
mod people;
mod phone;
mod postal;
mod redact;
mod run;
mod sample;
mod sieve;
mod slots;
mod tally;
mod targets;
#[cfg(test)]
mod tests;
mod turns;
mod values;
mod view;
mod wanted;
mod word_sieve;

pub(crate) use cards::{Found, Person};
pub(crate) use pass::Others;
pub(crate) use redact::Redactor;
pub(crate) use run::{Options, search};
pub use sample::{STATEMENT, Sample, TrainingRecord, form_of, prompts};
