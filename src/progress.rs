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

/// Keeps the warnings, for a test to read.
#[cfg(test)]
#[derive(Default)]
pub(crate) struct Warnings(pub std::sync::Mutex<Vec<String>>);

#[cfg(test)]
impl Warnings {
    pub fn text(&self) -> String {
        self.0.lock().unwrap().join("\n")
    }
}

#[cfg(test)]
impl Progress for Warnings {
    fn warn(&self, message: &str) {
        self.0.lock().unwrap().push(message.to_owned());
    }
}
