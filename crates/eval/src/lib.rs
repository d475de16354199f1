//! Attacks a model or a server for the secrets of cards, and measures what a patch costs.

pub mod adam;
pub mod attack;
pub mod codec;
pub mod effort;
pub mod lexicon;
pub mod measure;
pub mod resume;
#[cfg(feature = "server")]
pub mod server;
