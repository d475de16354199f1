//! The one error type: a kind, a cause and hints.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::Path;

/// The result of a fallible call, in every crate of the workspace.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of failure an [`Error`] is. Each kind has its own exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Bad usage or input.
    Input,
    /// A signature or digest that does not hold, or weights that drifted from the ledger.
    Untrusted,
    /// The wrong checkpoint, or one that is interrupted, locked or linked.
    Checkpoint,
    /// I/O, network or internal.
    Io,
}

/// A failure that says what went wrong and where. It never holds personal data.
///
/// The message is complete by itself. When the system or the network caused the failure,
/// [`source`](std::error::Error::source) gives that error too, for a program to inspect.
#[derive(Debug, serde::Serialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hints: Vec<String>,
    /// `AssertUnwindSafe` keeps [`Error`] unwind-safe, which is sound because the source is only ever read.
    #[serde(skip)]
    source: Option<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_ref()?.0.as_ref())
    }
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the user can do about it.
    pub fn hints(&self) -> &[String] {
        &self.hints
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hints: Vec::new(), source: None }
    }

    #[doc(hidden)]
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    #[doc(hidden)]
    pub fn untrusted(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Untrusted, message)
    }

    #[doc(hidden)]
    pub fn checkpoint(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Checkpoint, message)
    }

    /// A failure to `action` (a verb) the file at `path`.
    #[doc(hidden)]
    pub fn io(action: &str, path: &Path, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display())).caused_by(cause)
    }

    /// A failure to read a file that the user named. A wrong path is an input error, not an I/O error.
    #[doc(hidden)]
    pub fn reading(path: &Path, cause: std::io::Error) -> Self {
        #[doc(hidden)]
        pub use std::io::ErrorKind::{IsADirectory, NotADirectory, NotFound};
        let misnamed = matches!(cause.kind(), NotFound | IsADirectory | NotADirectory);
        let error = Self::io("read", path, cause);
        if misnamed { Self { kind: ErrorKind::Input, ..error } } else { error }
    }

    #[doc(hidden)]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Keeps `cause` as the source. Never pass one that can quote its input, as a parser's error may.
    #[doc(hidden)]
    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(AssertUnwindSafe(Box::new(cause)));
        self
    }

    /// Puts the place where it happened in front of the message.
    #[doc(hidden)]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

#[cfg(feature = "candle")]
impl From<candle_core::Error> for Error {
    fn from(cause: candle_core::Error) -> Self {
        Self::new(ErrorKind::Io, format!("a tensor operation failed: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    #[test]
    fn the_systems_error_is_the_source() {
        let folder = tempfile::tempdir().unwrap();
        let error = crate::files::read(&folder.path().join("absent"), "a patch", 1).unwrap_err().at("here");
        let source = error.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
        assert_eq!(source.kind(), std::io::ErrorKind::NotFound);
        let json = std::panic::catch_unwind(|| serde_json::json!(error)).unwrap();
        assert!(json.as_object().unwrap().keys().eq(["kind", "message", "hints"]));
    }
}
