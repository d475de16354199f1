//! A model's tokenizer, as the reader of a corpus of token ids needs it.

use std::path::Path;
use std::sync::Arc;

use ldede_core::Result;
use ldede_data::corpus::Codec;
use ldede_model::text::{Limits, Tokenizer};

struct Tokens(Tokenizer);

/// `None` for the stand-in for a server's tokenizer.
pub fn of(tokenizer: &Tokenizer) -> Option<Arc<dyn Codec>> {
    (!tokenizer.is_stand_in).then(|| Arc::new(Tokens(tokenizer.without_template())) as _)
}

/// From a model's folder or GGUF file.
pub fn named(path: &Path) -> Result<Arc<dyn Codec>> {
    Ok(Arc::new(Tokens(Tokenizer::named(
        path,
        Limits { vocabulary: usize::MAX, window: usize::MAX, masked: false },
    )?)))
}

impl Codec for Tokens {
    fn decode(&self, ids: &[u32]) -> Option<String> {
        self.0.has_all(ids).then(|| self.0.decode_all(ids).ok())?
    }

    fn encode(&self, text: &str) -> Option<Vec<u32>> {
        self.0.ids(text).ok()
    }

    fn is_special(&self, id: u32) -> bool {
        self.0.is_special(id)
    }

    fn ends_a_document(&self, id: u32) -> bool {
        self.0.stops.contains(&id)
    }
}
