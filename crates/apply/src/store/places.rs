//! Where an applied patch's files are now. The ledger has absolute paths, and a work folder gets copied or moved.

use std::path::{Path, PathBuf};

use ldede_core::files;

use super::Applied;
use super::undo::Label;
use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::patch::Patch;

#[derive(Debug)]
pub struct Places {
    pub patch: PathBuf,
    pub deltas: Option<PathBuf>,
    pub undo: Option<PathBuf>,
}

impl Places {
    /// The copies that travelled with the checkpoint, known by their content; or else the recorded paths.
    pub fn of(applied: &Applied, checkpoint: &Checkpoint) -> Self {
        let here = files::resolved(&checkpoint.layout().path());
        let own_label =
            |path: &Path| Label::of(path).filter(|label| label.transaction == applied.transaction);
        let label = applied.undo.as_deref().and_then(own_label);
        let never_moved = label.is_some_and(|label| Path::new(&label.checkpoint) == here);
        let find = |recorded: &Path, is_it: &dyn Fn(&Path) -> bool| {
            let travelled = if never_moved { None } else { nearest(&here, recorded, is_it) };
            travelled.unwrap_or_else(|| recorded.into())
        };

        let deltas = applied.patch.deltas_file();
        let deltas_beside = |patch: &Path| Some(patch.with_file_name(deltas.as_ref()?.0.file_name()?));
        let has_deltas = |patch: &Path| {
            let found = deltas_beside(patch).and_then(|path| digest_of_file(&path).ok());
            found.is_some() && found == deltas.as_ref().map(|&(_, digest)| digest)
        };
        let is_patch = |path: &Path| {
            path.is_file()
                && Patch::read_bytes(path).is_ok_and(|bytes| bytes == applied.patch.text().as_bytes())
        };
        let patch = find(applied.patch.path(), &|path| is_patch(path) || has_deltas(path));
        Self {
            deltas: deltas_beside(&patch),
            undo: applied.undo.as_deref().map(|undo| find(undo, &|path| own_label(path).is_some())),
            patch,
        }
    }
}

/// Tries each tail of `recorded`, longest first, under each folder above `checkpoint`, nearest first.
fn nearest(checkpoint: &Path, recorded: &Path, is_it: &dyn Fn(&Path) -> bool) -> Option<PathBuf> {
    let mut tails: Vec<&Path> =
        recorded.ancestors().skip(1).filter_map(|head| recorded.strip_prefix(head).ok()).collect();
    tails.reverse();
    let folders = checkpoint.ancestors().skip(1);
    folders.flat_map(|folder| tails.iter().map(|tail| folder.join(tail))).find(|path| is_it(path))
}
