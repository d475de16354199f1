//! Undo files: the old bytes of every tensor that an apply replaced, as safetensors.

use std::path::{Path, PathBuf};

use ldede_core::{Error, Result, files};
use rayon::prelude::*;

use super::{Applied, Ledger};
use crate::checkpoint::{Checkpoint, Header, Intent, Layout, Mapped};
use crate::patch::Patch;

const FORMAT: &str = "ldede-undo/1";
const EXTENSION: &str = "undo";

/// What an undo file says of itself.
#[derive(Clone, Debug)]
pub struct Label {
    pub patch: String,
    pub transaction: String,
    /// The file or index that it was made for.
    pub checkpoint: String,
}

impl Label {
    pub(super) fn metadata(&self) -> [(&str, &str); 4] {
        let Self { patch, transaction, checkpoint } = self;
        [("format", FORMAT), ("patch", patch), ("transaction", transaction), ("checkpoint", checkpoint)]
    }

    /// `None` unless `path` is an undo file, whole or not.
    pub fn of(path: &Path) -> Option<Self> {
        Self::read(Mapped::open(path, Intent::Read).ok()?.bytes())
    }

    /// Whether another checkpoint, such as this one's original, would roll the patch back with the file at `path`.
    pub(super) fn is_needed_beyond(&self, path: &Path, checkpoint: &Checkpoint) -> bool {
        let other = Path::new(&self.checkpoint);
        let has_its_own = |applied: &Applied| {
            let recorded = applied.undo.as_ref().and_then(|undo| undo.canonicalize().ok());
            recorded.is_some() && recorded != path.canonicalize().ok()
        };
        let needs = |applied: &Applied| {
            applied.transaction == self.transaction && !applied.finalized && !has_its_own(applied)
        };
        other != files::resolved(&checkpoint.layout().path())
            && (Layout::find(other).and_then(|layout| Ledger::read(&layout.ledger())))
                .is_ok_and(|ledger| ledger.history.applied.iter().any(needs))
    }

    fn read(file: &[u8]) -> Option<Self> {
        let mut metadata = Header::metadata_of(file)?;
        let mut take = |key| metadata.remove(key);
        take("format").filter(|format| format == FORMAT)?;
        Some(Self {
            patch: take("patch")?,
            transaction: take("transaction")?,
            checkpoint: take("checkpoint")?,
        })
    }
}

/// Beside the patch, and named for the transaction.
pub(super) fn default_path(patch: &Patch, transaction: &str) -> PathBuf {
    patch.path().with_extension(format!("{transaction}.{EXTENSION}"))
}

pub(super) fn is_named_for(path: &Path, transaction: &str) -> bool {
    files::name_of(path).ends_with(&format!(".{transaction}.{EXTENSION}"))
}

/// The undo files in `folder` that belong to the patch with this id.
pub(super) fn all_in(folder: &Path, patch: &str) -> Vec<(PathBuf, Label)> {
    every_in(folder).filter(|(_, label)| label.patch == patch).collect()
}

/// The undo files in `folder`, of any patch.
pub(crate) fn every_in(folder: &Path) -> impl Iterator<Item = (PathBuf, Label)> + use<> {
    (files::list(folder).into_iter())
        .filter(|path| path.extension().is_some_and(|extension| extension == EXTENSION))
        .filter_map(|path| Label::of(&path).map(|label| (path, label)))
}

/// An undo file whose tensors have the before digests of its patch.
#[derive(Debug)]
pub struct Undo {
    pub mapped: Mapped,
    pub header: Header,
    pub label: Label,
}

impl Undo {
    pub fn open(path: &Path, patch: &Patch) -> Result<Self> {
        let mapped = Mapped::open(path, Intent::Read)?;
        let place = |error: Error| error.at(path.display());
        let label = Label::read(mapped.bytes())
            .ok_or_else(|| place(Error::input(format!("not an undo file of format {FORMAT}"))))?;
        if label.patch != patch.id() {
            return Err(place(Error::input(format!("it undoes patch {}, not {}", label.patch, patch.id()))));
        }
        let damaged = |cause: String| place(Error::untrusted(format!("the undo file is damaged: {cause}")));
        let header = Header::parse(mapped.bytes()).map_err(|error| damaged(error.to_string()))?;
        patch.edits().par_iter().try_for_each(|edit| match header.tensors.get(&edit.tensor) {
            Some(saved)
                if (&saved.dtype, &saved.shape) == (&edit.dtype, &edit.shape)
                    && mapped.digest(saved.range.clone())? == edit.before =>
            {
                Ok(())
            }
            _ => Err(damaged(format!("it does not hold the old bytes of tensor {}", edit.tensor))),
        })?;
        Ok(Self { mapped, header, label })
    }
}
