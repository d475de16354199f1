//! Files that can still bring suppressed data back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::files;
use crate::store::{self, Applied, Ledger, undo};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Remnant {
    pub what: &'static str,
    /// An extract has no paths, since a file may be named for another request.
    pub path: Option<String>,
    /// Otherwise it is not at that path now, and nothing records that it was destroyed.
    pub found: bool,
}

const UNDO: &str = "an undo file, which holds the old weights";
const DELTAS: &str = "a deltas file, which can be subtracted again";

pub(super) fn find(checkpoint: &Checkpoint, ledger: &Ledger, with_paths: bool) -> Vec<Remnant> {
    let layout = checkpoint.layout();
    let mut places: Vec<(&str, PathBuf, bool)> = Vec::new();
    places.extend(
        layout.other_weights().into_iter().map(|path| ("other weights in the model's folder", path, true)),
    );
    let history = [
        ("a Git repository, whose history may hold the old weights", layout.folder.join(".git")),
        ("an unfinished journal, which may hold the old weights", store::draft_path(layout)),
    ];
    places
        .extend(history.into_iter().filter(|(_, path)| path.exists()).map(|(what, path)| (what, path, true)));
    for entry in ledger.records.iter().map(|record| &record.line.entry) {
        let source = if entry.adapter.is_some() {
            "the base model of a merge"
        } else {
            "the checkpoint that this was copied from"
        };
        let adapter = entry
            .adapter
            .iter()
            .map(|adapter| ("a merged adapter, which holds what it learnt", &adapter.path));
        for (what, path) in entry.copied_from.iter().map(|path| (source, path)).chain(adapter) {
            // A copy that has been moved over its original leaves nothing behind.
            if *path != files::resolved(&layout.path()) {
                places.push((what, path.clone(), path.exists()));
            }
        }
    }
    for applied in &ledger.history.applied {
        places.extend(of_patch(applied, ledger, checkpoint.folder()));
    }
    let remnants = places.into_iter().map(|(what, path, found)| Remnant {
        what,
        path: with_paths.then(|| files::resolved(&path).display().to_string()),
        found,
    });
    BTreeSet::from_iter(remnants).into_iter().collect()
}

fn of_patch(applied: &Applied, ledger: &Ledger, model_folder: &Path) -> Vec<(&'static str, PathBuf, bool)> {
    let patch = &applied.patch;
    let mut later = ledger.records[applied.sequence..].iter().map(|record| &record.line.entry);
    let finalizing =
        later.rfind(|entry| entry.patch.as_ref().is_some_and(|kept| kept.sha256 == applied.digest));
    let missed: Vec<&PathBuf> = finalizing.iter().flat_map(|entry| &entry.not_found).collect();
    let unaccounted = |path: &PathBuf| !applied.finalized || missed.contains(&path);

    let mut places = Vec::new();
    let folders = [files::folder_of(patch.path()), model_folder, Path::new(".")];
    let mut undos: Vec<_> = folders.iter().flat_map(|folder| undo::all_in(folder, patch.id())).collect();
    undos.extend(applied.undo.iter().filter_map(|path| Some((path.clone(), undo::Label::of(path)?))));
    let own_found = undos.iter().any(|(_, label)| label.transaction == applied.transaction);
    places.extend(
        applied.undo.clone().filter(|path| !own_found && unaccounted(path)).map(|path| (UNDO, path, false)),
    );
    places.extend(undos.into_iter().map(|(path, _)| (UNDO, path, true)));
    if let Some((path, digest)) = patch.deltas_file() {
        let copies = folders.map(|folder| folder.join(files::name_of(&path)));
        let copies: Vec<_> =
            copies.into_iter().filter(|copy| digest_of_file(copy).ok() == Some(digest)).collect();
        places.extend((copies.is_empty() && unaccounted(&path)).then_some((DELTAS, path, false)));
        places.extend(copies.into_iter().map(|copy| (DELTAS, copy, true)));
    }
    let mut neurons = patch.edits().iter().flat_map(|edit| &edit.scale).flat_map(|scale| &scale.neurons);
    if neurons.any(|neuron| neuron.factor != 0.0) {
        places.push((
            "the ledger, whose scale factors other than zero can be divided out",
            ledger.path.clone(),
            true,
        ));
    }
    places
}
