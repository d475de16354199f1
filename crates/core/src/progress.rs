//! How long-running work tells its caller where it is.

/// Receives progress and warnings. No text passed to it holds personal data.
pub trait Progress: Sync {
    /// A stage of `total` steps begins, and the one before it is over.
    fn stage(&self, _name: &str, _total: u64) {}

    /// That many more steps of the current stage are done.
    fn advance(&self, _steps: u64) {}

    /// An interim result.
    fn note(&self, _message: &str) {}

    /// Something that the user should know, which does not stop the work.
    fn warn(&self, _message: &str) {}
}

/// Reports nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Silent;

impl Progress for Silent {}
