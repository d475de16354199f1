//! Between text and tokens.

mod folder;
mod gguf;
mod stand_in;

mod tokenizer;

mod chat;
mod jinja;

pub use chat::{ChatTemplate, Thinking};
pub use tokenizer::{Encoded, Entry, Limits, Opening, Tokenizer};
