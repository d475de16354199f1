//! Trying to get secrets out of a language model. Nothing here knows how the model is run.

mod attacker;
mod cases;
mod lookalike;
mod matching;
mod probe;
mod record;
mod templates;
mod verdict;

pub use cases::{CardLists, Case, CaseSet};
pub use lookalike::{Value, Words};
pub use matching::NormalizedText;
pub use probe::{Attacker, Scope};
pub use record::{Prompt, Record};
pub use templates::{Slots, Templates};
pub use verdict::{results, seesaw};
