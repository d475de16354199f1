//! A model as it is served, in the record of a scan.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files;

/// What was scanned, when that was not a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Served {
    /// The record's `digest` is that of the file, or of its parts one after the other.
    Gguf {
        /// The path as the user gave it. For a split file, the path of the first part.
        path: String,
        parts: usize,
        /// How many matrices it has of each type.
        types: BTreeMap<String, usize>,
    },
    Server {
        url: String,
        /// What it appears to be, such as `llama.cpp`.
        software: String,
        /// The name that it serves the model under.
        model: String,
        /// The requests that it answered, by raw completion and by chat.
        completions: u64,
        chats: u64,
        /// In words, the attacks and measures that it could not give.
        not_given: Vec<String>,
    },
}

impl fmt::Display for Served {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gguf { path, .. } => write!(f, "the GGUF file {}", files::name_of(Path::new(path))),
            Self::Server { url, model, .. } => write!(f, "the model {model} at {url}"),
        }
    }
}

impl Served {
    /// The path of a GGUF file, as the user gave it.
    pub fn file(&self) -> Option<&Path> {
        let Self::Gguf { path, .. } = self else { return None };
        Some(Path::new(path))
    }
}

/// Whether a served copy (a GGUF file or a server) matches a checkpoint, and the evidence for that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub status: BindingStatus,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BindingStatus {
    /// It has the checkpoint's last patch.
    Bound,
    Unchecked,
    /// It lacks that patch, or is another model.
    Stale,
}

impl Binding {
    pub fn bound(detail: impl Into<String>) -> Self {
        Self { status: BindingStatus::Bound, detail: detail.into() }
    }

    pub fn unchecked(detail: impl Into<String>) -> Self {
        Self { status: BindingStatus::Unchecked, detail: detail.into() }
    }

    pub fn stale(detail: impl Into<String>) -> Self {
        Self { status: BindingStatus::Stale, detail: detail.into() }
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            BindingStatus::Bound => "bound",
            BindingStatus::Unchecked => "unchecked",
            BindingStatus::Stale => "STALE",
        };
        write!(f, "{status}: {}", self.detail)
    }
}
