//! The whole of `cards`: from sheets of requests and a corpus to files of cards, a search record and a scrubbed copy.

mod options;
mod outputs;
mod record;
mod register;
mod report;
mod review;
mod run;
#[cfg(test)]
mod tests;

pub use options::CardsOptions;
pub use register::{Inputs, Register};
pub use report::{CardsReport, Role, Status};
pub use run::build_cards;
