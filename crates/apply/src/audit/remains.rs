//! Files that can still bring suppressed data back.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use ldede_core::{Digest, files};
use serde::Serialize;

use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::store::{self, Action, Applied, Entry, Ledger, Places, destination, undo};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Remnant {
    pub what: &'static str,
    /// An extract has no paths, since a file may be named for another request.
    pub path: Option<String>,
    /// False if the file is not at that path now, though nothing records that it was destroyed.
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
    let folder = layout.folder.canonicalize().unwrap_or_else(|_| layout.folder.clone());
    let history = [
        ("a Git repository, whose history may hold the old weights", layout.folder.join(".git")),
        ("an unfinished journal, which may hold the old weights", store::draft_path(layout)),
        ("the model that this replaced, left by a run that was killed", destination::replaced(&folder)),
        ("an unfinished copy, left by a run that was killed", destination::partial(&folder)),
    ];
    places
        .extend(history.into_iter().filter(|(_, path)| path.exists()).map(|(what, path)| (what, path, true)));
    for entry in ledger.records.iter().map(|record| &record.line.entry) {
        // A base holds nothing that the adapter learnt, so it is listed only if it had cards of its own.
        let source =
            entry.copied_from.iter().filter(|_| entry.adapter.is_none() || !entry.base_cards.is_empty());
        let adapter = entry
            .adapter
            .iter()
            .map(|adapter| ("a merged adapter, which holds what it learnt", &adapter.path));
        for (what, path) in
            source.map(|path| ("the checkpoint that this was copied from", path)).chain(adapter)
        {
            // A copy that has been moved over its original leaves nothing behind.
            if *path != files::resolved(&layout.path()) {
                places.push((what, path.clone(), path.exists()));
            }
        }
    }
    let mut undo_files = UndoFiles::default();
    let entries = ledger.records.iter().map(|record| &record.line.entry);
    let finalizings: HashMap<Digest, &Entry> = (entries.filter(|entry| entry.action == Action::Finalize))
        .filter_map(|entry| Some((entry.patch.as_ref()?.sha256, entry)))
        .collect();
    for applied in &ledger.history.applied {
        let missed = finalizings.get(&applied.digest).map_or(&[][..], |entry| &entry.not_found);
        places.extend(of_patch(applied, missed, checkpoint, &mut undo_files));
    }
    // A patch that was superseded or lost is no longer applied, but its undo file still has the old weights.
    for entry in ledger.records.iter().map(|record| &record.line.entry) {
        let Some(patch) = entry.patch.as_ref().filter(|_| entry.action == Action::Apply) else { continue };
        let folders =
            [Some(patch.path.as_path()), entry.undo.as_deref()].into_iter().flatten().map(files::folder_of);
        let found = undo_files.of(&patch.id, folders.chain([Path::new(".")]));
        places.extend(found.into_iter().map(|(path, _)| (UNDO, path, true)));
    }
    let edits = ledger.history.applied.iter().flat_map(|applied| applied.patch.edits());
    if edits.flat_map(|edit| &edit.scale).flat_map(|scale| &scale.neurons).any(|neuron| neuron.factor != 0.0)
    {
        let what = "the ledger, whose scale factors other than zero can be divided out";
        places.push((what, ledger.path.clone(), true));
    }
    let remnants = places.into_iter().map(|(what, path, found)| Remnant {
        what,
        path: with_paths.then(|| files::resolved(&path).display().to_string()),
        found,
    });
    BTreeSet::from_iter(remnants).into_iter().collect()
}

/// The undo files in each folder, by patch. Many patches share a folder, which is read once.
#[derive(Default)]
struct UndoFiles(HashMap<PathBuf, HashMap<String, Vec<(PathBuf, undo::Label)>>>);

impl UndoFiles {
    fn of<'a>(
        &mut self,
        patch: &str,
        folders: impl IntoIterator<Item = &'a Path>,
    ) -> Vec<(PathBuf, undo::Label)> {
        let mut found = Vec::new();
        for folder in folders {
            let by_patch = self.0.entry(folder.into()).or_insert_with(|| {
                let mut by_patch = HashMap::<String, Vec<_>>::new();
                for (path, label) in undo::every_in(folder) {
                    by_patch.entry(label.patch.clone()).or_default().push((path, label));
                }
                by_patch
            });
            found.extend(by_patch.get(patch).into_iter().flatten().cloned());
        }
        found
    }
}

/// The undo and deltas files of an applied patch. `missed` are the files that `finalize` did not find.
fn of_patch(
    applied: &Applied,
    missed: &[PathBuf],
    checkpoint: &Checkpoint,
    undo_files: &mut UndoFiles,
) -> Vec<(&'static str, PathBuf, bool)> {
    let patch = &applied.patch;
    let now = Places::of(applied, checkpoint);
    let unaccounted = |path: &PathBuf| {
        !applied.finalized || missed.iter().any(|missed| missed.file_name() == path.file_name())
    };
    let folders =
        [files::folder_of(&now.patch), files::folder_of(patch.path()), checkpoint.folder(), Path::new(".")];

    let mut places = Vec::new();
    let mut undos = undo_files.of(patch.id(), folders);
    undos.extend(now.undo.iter().filter_map(|path| Some((path.clone(), undo::Label::of(path)?))));
    let own_found = undos.iter().any(|(_, label)| label.transaction == applied.transaction);
    places.extend(
        now.undo.clone().filter(|path| !own_found && unaccounted(path)).map(|path| (UNDO, path, false)),
    );
    places.extend(undos.into_iter().map(|(path, _)| (UNDO, path, true)));
    if let Some((path, (_, digest))) = now.deltas.clone().zip(patch.deltas_file()) {
        let copies: BTreeSet<PathBuf> =
            folders.iter().map(|folder| files::resolved(&folder.join(files::name_of(&path)))).collect();
        let copies: Vec<_> =
            copies.into_iter().filter(|copy| digest_of_file(copy).ok() == Some(digest)).collect();
        places.extend((copies.is_empty() && unaccounted(&path)).then_some((DELTAS, path, false)));
        places.extend(copies.into_iter().map(|copy| (DELTAS, copy, true)));
    }
    places
}
