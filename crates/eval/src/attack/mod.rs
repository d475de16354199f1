//! Trying to get secrets out of a language model. Nothing here knows how the model is run.
//!
//! A card becomes a [`Record`] and then a [`Case`]. `probe` lists the attempts on it, `scoring` and `knowledge` add
//! those that need log-probabilities, and `judge` runs them all. `attempt` finds the matches, `guesses` and `copying`
//! dismiss those that show no memorisation, and `verdict` compares the hits before and after a patch.

mod judge;
mod recall;
mod refusals;
mod verdict;

mod knowledge;
mod scoring;

mod copying;
mod guesses;

mod attempt;
mod probe;

mod attacker;

mod cases;

mod everyday;
mod known;
mod lookalike;
mod namesakes;
mod pieces;
mod spacing;

mod record;

mod chat;
mod matching;
mod prompt;
mod templates;
#[cfg(test)]
mod tests;
mod thoughts;

pub use attacker::Attacker;
pub use cases::{CardLists, Case, CaseSet, Listed};
pub use chat::Chat;
pub use guesses::renumbered;
pub use judge::{Exchange, Hit};
pub use lookalike::{Form, Words};
pub use matching::NormalizedText;
pub use namesakes::Namesakes;
pub use pieces::Value;
pub use probe::{HELD_APART, Scope};
pub use prompt::{Frame, Prompt};
pub use recall::Recall;
pub use record::{CONTEXT_TOKENS, Record};
pub use templates::{Slots, Templates};
pub use verdict::{results, seesaw};
