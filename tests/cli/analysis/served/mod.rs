//! A model as it is served: GGUF files and servers, and their scans as evidence.

mod evidence;
mod gguf;
#[cfg(feature = "hub")]
mod llama_cpp;
#[cfg(feature = "hub")]
mod mock;
#[cfg(feature = "hub")]
mod servers;

use super::Desk;
use super::chat::help_desk;
use crate::run::source;

/// The first of the three parts that the tiny chat model is in, as Q8_0.
const GGUF: &str = "chat-q8_0-00001-of-00003.gguf";

fn part(number: usize) -> String {
    GGUF.replacen("00001", &format!("{number:05}"), 1)
}

/// As [`help_desk`], with that model's GGUF file.
fn help_desk_with_gguf() -> Desk {
    let desk = help_desk();
    for name in (1..=3).map(part) {
        std::fs::copy(source("tests/fixtures/gguf").join(&name), desk.path(&name)).unwrap();
    }
    desk
}

impl Desk {
    /// Replaces the first `old` in a file's bytes with `new`, which is as long.
    fn overwrite(&self, name: &str, old: &[u8], new: &[u8]) {
        let mut bytes = std::fs::read(self.path(name)).unwrap();
        let at = memchr::memmem::find(&bytes, old).unwrap();
        bytes[at..at + old.len()].copy_from_slice(new);
        std::fs::write(self.path(name), bytes).unwrap();
    }
}
