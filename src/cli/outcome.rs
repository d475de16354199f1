//! What a command hands back to be printed.

use serde::Serialize;

use crate::{Error, ErrorKind, Result};

/// A command's result, in both forms, and its exit code.
pub(super) struct Outcome {
    pub text: String,
    pub fields: serde_json::Map<String, serde_json::Value>,
    pub exit: u8,
}

impl Outcome {
    /// `text` is for people, and the fields of `document` for `--json`.
    pub fn new(text: impl Into<String>, document: impl Serialize) -> Result<Self> {
        match serde_json::to_value(document) {
            Ok(serde_json::Value::Object(fields)) => Ok(Self { text: text.into(), fields, exit: 0 }),
            _ => Err(Error::new(ErrorKind::Io, "the result cannot be written as a JSON object")),
        }
    }

    /// Exits with 1 when something leaks or a budget is exceeded.
    pub fn finding(self, found: bool) -> Self {
        Self { exit: found.into(), ..self }
    }

    /// Prints the result, and exits as an error of this kind would.
    pub fn failing(self, kind: ErrorKind) -> Self {
        Self { exit: exit_code(kind), ..self }
    }
}

pub(super) fn exit_code(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Input => 2,
        ErrorKind::Untrusted => 3,
        ErrorKind::Checkpoint => 4,
        _ => 5,
    }
}

pub(super) fn misuse(usage: &clap::Error) -> Error {
    let text = usage.render().to_string();
    let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    Error::input(Vec::from_iter(cause.lines().map(str::trim)).join(" "))
}
