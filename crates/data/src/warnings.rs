//! Keeps the warnings, for a test to read.

use ldede_core::Progress;

#[derive(Default)]
pub(crate) struct Warnings(pub std::sync::Mutex<Vec<String>>);

impl Warnings {
    pub fn text(&self) -> String {
        self.0.lock().unwrap().join("\n")
    }
}

impl Progress for Warnings {
    fn warn(&self, message: &str) {
        self.0.lock().unwrap().push(message.to_owned());
    }
}
