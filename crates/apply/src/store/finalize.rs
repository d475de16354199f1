//! Destroying the files that could take a patch out again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ldede_core::{Digest, Error, Progress, Result, files};
use serde::Serialize;

use super::disk::{Disk, RealDisk};
use super::entry::{Action, Entry, KeptPatch};
use super::undo::{self, Label};
use super::{Agreement, Ledger, Options, Places, history, ledger};
use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::patch::Patch;

/// What [`finalize`] deleted, or in a dry run would delete.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Finalization {
    /// The patch's id.
    pub patch: String,
    /// Its undo files and deltas.
    pub destroyed: Vec<PathBuf>,
    /// Files that the ledger names, and that are not there.
    pub not_found: Vec<PathBuf>,
    /// False if the patch was already final and nothing more was found.
    pub changed: bool,
    /// The digest of the ledger's last entry.
    pub head: Option<Digest>,
}

/// Deletes the undo file and deltas of `patch`, or else of the ledger's last patch, which can then never be
/// rolled back.
pub fn finalize(
    model: impl AsRef<Path>,
    patch: Option<&Patch>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Finalization> {
    Finalization::run(model.as_ref(), patch, options, progress, |_| Ok(()))
}

impl Finalization {
    /// As [`finalize`], once `confirm` agrees.
    #[doc(hidden)]
    pub fn run(
        model: &Path,
        named: Option<&Patch>,
        options: &Options,
        progress: &dyn Progress,
        confirm: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        // The weights are only read. Their lock keeps out transactions, and the folder's lock other finalizers.
        let checkpoint = &Checkpoint::open(model)?;
        let state = checkpoint.layout().state_folder();
        let _lock = state.is_dir().then(|| files::lock_folder(&state)).transpose()?;
        let ledger = Ledger::of(checkpoint, progress)?;
        let applied = match named {
            None => ledger.history.applied.last().ok_or_else(|| history::none_applied(checkpoint))?,
            Some(patch) => ledger.history.find(patch).ok_or_else(|| {
                Error::checkpoint(format!("its ledger does not have patch {} as applied", patch.id()))
                    .at(model.display())
            })?,
        };
        if ledger.history.compare(checkpoint, options.quick, progress)? == Agreement::Drifted {
            return Err(history::drifted(checkpoint));
        }
        let mut plan = Self::find(checkpoint, applied, named, options, progress)?;
        for earlier in ledger
            .history
            .applied
            .iter()
            .filter(|other| named.is_none() && other.sequence < applied.sequence && !other.finalized)
        {
            progress.warn(&format!(
                "the earlier patch {} is not finalized; name it to do that",
                earlier.patch.path().display()
            ));
        }
        plan.head = ledger.head();
        plan.changed = !applied.finalized || !plan.destroyed.is_empty();
        if options.dry_run || !plan.changed {
            return Ok(plan);
        }
        confirm(&plan)?;
        let digest = (!options.quick).then(|| checkpoint.digest()).transpose()?;
        let entry = Entry {
            before: digest,
            after: digest,
            destroyed: plan.destroyed.clone(),
            not_found: plan.not_found.clone(),
            patch: Some(KeptPatch::new(&applied.patch, false)),
            ..Entry::next(&ledger, Action::Finalize, options)
        };
        let longer = ledger.with(entry.seal(options)?)?;
        let _change = ldede_core::interrupt::PROCESS.change();
        ledger::create_state_folder(&RealDisk, checkpoint.layout())?;
        ledger.settle(&RealDisk, checkpoint.layout())?;
        // The files go first, so that the ledger never claims more than was done.
        for path in &plan.destroyed {
            RealDisk.remove(path)?;
            RealDisk.sync_folder(files::folder_of(path))?;
        }
        longer.save(&RealDisk, checkpoint.layout())?;
        Ok(Self { head: longer.head(), ..plan })
    }

    /// A ledger can name any path, so a file is listed only if its content shows it to be the patch's.
    fn find(
        checkpoint: &Checkpoint,
        applied: &history::Applied,
        named: Option<&Patch>,
        options: &Options,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let id = applied.patch.id();
        let is_undo = |path: &PathBuf| Label::of(path).is_some_and(|label| label.patch == id);
        if let Some(path) = options.undo.as_ref().filter(|path| !is_undo(path)) {
            return Err(Error::input(format!("{} is not an undo file of patch {id}", path.display())));
        }
        let places = Places::of(applied, checkpoint);
        let shared =
            |path: &Path| Label::of(path).is_some_and(|label| label.is_needed_beyond(path, checkpoint));
        let mut undos: Vec<PathBuf> =
            options.undo.iter().chain(&places.undo).filter(|path| is_undo(path)).cloned().collect();
        let mut homes: Vec<&Path> = named.map(Patch::path).into_iter().collect();
        // If the user named a copy of the patch, the recorded copy may belong to another model that still needs it.
        if named.is_none() || !places.undo.as_deref().is_some_and(shared) {
            homes.push(&places.patch);
        }
        let mut deltas = Vec::new();
        let mut others = Vec::new();
        for home in homes {
            for (path, label) in undo::all_in(files::folder_of(home), id) {
                if label.transaction == applied.transaction { &mut undos } else { &mut others }.push(path);
            }
            if let Some((recorded, digest)) = applied.patch.deltas_file() {
                let path = home.with_file_name(files::name_of(&recorded));
                deltas.extend((digest_of_file(&path).ok() == Some(digest)).then_some(path));
            }
        }
        let missing_undo = places.undo.clone().filter(|_| undos.is_empty());
        let missing_deltas = places.deltas.clone().filter(|_| deltas.is_empty());
        others.extend(undos.extract_if(.., |path| shared(path)));
        let destroyed = real_paths(undos.into_iter().chain(deltas));
        for other in real_paths(others).iter().filter(|other| !destroyed.contains(other)) {
            progress.warn(&format!(
                "{} undoes the same patch in another copy of the model, and is left",
                other.display()
            ));
        }
        let not_found =
            missing_undo.into_iter().chain(missing_deltas).filter(|_| !applied.finalized).collect();
        Ok(Self { patch: id.into(), destroyed, not_found, ..Self::default() })
    }
}

/// Each file once, with links followed: removing a link would destroy nothing.
fn real_paths(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let unique: BTreeSet<PathBuf> = paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect();
    unique.into_iter().collect()
}
