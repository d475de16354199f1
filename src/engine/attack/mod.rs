//! Trying to get secrets out of a language model. Nothing here knows how the model is run.
//!
//! A card becomes a [`Record`] and then a [`Case`]. `probe` lists the attempts on it, `judge` makes them and counts
//! the hits, and `verdict` sets those before a patch beside those after it.

mod judge;
mod recall;
mod verdict;

mod copying;
mod probe;

mod cases;

mod everyday;
mod known;
mod lookalike;
mod pieces;
mod spacing;

mod record;

mod chat;
mod matching;
mod prompt;
mod templates;
#[cfg(test)]
mod tests;

pub use cases::{CardLists, Case, CaseSet, Listed};
pub use chat::Chat;
pub use judge::Exchange;
pub use lookalike::{Form, Words};
pub use matching::NormalizedText;
pub use pieces::Value;
pub use probe::{Attacker, HELD_APART, Scope};
pub use prompt::{Frame, Prompt};
pub use recall::Recall;
pub use record::{CONTEXT_TOKENS, Record};
pub use templates::{Slots, Templates};
pub use verdict::{check_prompts, results, seesaw};
