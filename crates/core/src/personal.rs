//! A wrapper that keeps personal data out of messages, logs and files.

use std::fmt;

/// A personal value. It has no `Display` or `Serialize`, and its `Debug` is redacted,
/// so printing one by accident does not compile.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Personal<T>(T);

impl<T> Personal<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    /// The value itself: for computing on, and for output only under `--reveal`.
    pub fn reveal(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Personal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<personal>")
    }
}
