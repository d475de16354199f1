//! Restoring the bytes that a patch replaced.

use std::path::{Path, PathBuf};

use ldede_core::{Error, Progress, Result, Verdict, files};

use super::disk::{Disk, RealDisk};
use super::entry::{Action, Entry, KeptPatch};
use super::fit::{digest_at, first_unlike, measure, open_in_place, unchanged};
use super::history::{self, Applied, History};
use super::journal::Target;
use super::transaction::{Source, Transaction};
use super::undo::{self, Label, Undo};
use super::{Ledger, Options, Places, Receipt};
use crate::patch::Patch;

/// Restores the exact bytes that `patch` replaced, or else the ledger's last patch, and deletes its undo file.
///
/// It is as safe to interrupt as [`apply`](crate::store::apply).
pub fn rollback(
    model: impl AsRef<Path>,
    patch: Option<&Patch>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Receipt> {
    rollback_on(&RealDisk, model.as_ref(), patch, options, progress)
}

pub(super) fn rollback_on(
    disk: &dyn Disk,
    model: &Path,
    named: Option<&Patch>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Receipt> {
    if options.out.is_some() {
        return Err(Error::input("a rollback works in place, so it takes no `out` folder"));
    }
    let checkpoint = &open_in_place(model, options)?;
    let ledger = &Ledger::of(checkpoint, progress)?;
    let history = &ledger.history;
    let applied = named.map_or(history.applied.last(), |patch| history.find(patch));
    let patch = applied.map(|applied| &*applied.patch).or(named).ok_or_else(|| {
        history::none_applied(checkpoint)
            .hint("for a copy that was made without its .ldede folder, name the PATCH to roll back")
    })?;
    applied.map_or(Ok(()), |applied| check_on_top(history, applied))?;
    let found = measure(checkpoint, patch, options, progress)?;
    let drifted = history.has_drifted(checkpoint, patch, options.quick)?;
    if drifted && (applied.is_some() || found != Some(patch.document().model.after)) {
        return Err(
            history::drifted(checkpoint).hint("if the patch's own tensors are intact, --quick restores them")
        );
    }
    if applied.is_none() && first_unlike(checkpoint, patch, |edit| edit.before).is_none() {
        return unchanged(checkpoint, ledger, patch, options);
    }
    // With no ledger to vouch for later patches, only the state that the patch names will do.
    let stray = applied.is_none() && found.is_some_and(|found| found != patch.document().model.after);
    if stray || first_unlike(checkpoint, patch, |edit| edit.after).is_some() {
        let cause = format!("wrong checkpoint: it is not at the state that patch {} leaves", patch.id());
        return Err(Error::checkpoint(cause).at(checkpoint.layout().path().display()));
    }
    let places = applied.map(|applied| Places::of(applied, checkpoint));
    let undo = &Undo::open(&find_undo(patch, named, applied, places.as_ref(), options)?, patch)?;
    let keep = undo.label.is_needed_beyond(undo.mapped.path(), checkpoint);
    let entry = Entry {
        before: found,
        after: found.map(|_| digest_at(checkpoint, patch, |edit| edit.before)).transpose()?,
        lost: drifted.then(|| history.lost(checkpoint)),
        // Links are followed, since deleting one would leave the old bytes.
        undo: undo.mapped.path().canonicalize().ok(),
        patch: Some(KeptPatch::new(patch, applied.is_none())),
        ..Entry::next(ledger, Action::Rollback, options)
    };
    let source = Source::Undo { undo, keep };
    let transaction =
        Transaction { disk, checkpoint, ledger, patch, source, line: entry.seal(options)?, progress };
    let receipt = Receipt { exposed: suppressed_by(patch), ..transaction.receipt() };
    if options.dry_run {
        transaction.dry_run(checkpoint.folder())?;
        return Ok(Receipt { head: ledger.head(), ..receipt });
    }
    transaction.run(&Target::in_place(checkpoint)?)?;
    if keep {
        progress.warn(&format!("the undo file is kept, because {} needs it too", undo.label.checkpoint));
    }
    Ok(receipt)
}

fn check_on_top(history: &History, applied: &Applied) -> Result<()> {
    let id = applied.patch.id();
    if applied.finalized {
        return Err(Error::checkpoint(format!("patch {id} was finalized, so it cannot be rolled back")));
    }
    let touches = |name: &String| applied.patch.edits().iter().any(|edit| edit.tensor == *name);
    for Applied { patch, .. } in
        history.applied.iter().rev().take_while(|later| later.sequence > applied.sequence)
    {
        if let Some(edit) = patch.edits().iter().find(|edit| touches(&edit.tensor)) {
            let later = format!("{} ({})", patch.id(), files::name_of(patch.path()));
            return Err(Error::checkpoint(format!(
                "patch {id} lies beneath the later patch {later}, which also edits {}",
                edit.tensor
            ))
            .hint("roll that one back first"));
        }
    }
    Ok(())
}

/// The transaction's own undo file if it can be found, or else any of that patch: they hold the same bytes.
fn find_undo(
    patch: &Patch,
    named: Option<&Patch>,
    applied: Option<&Applied>,
    places: Option<&Places>,
    options: &Options,
) -> Result<PathBuf> {
    let recorded = places.and_then(|places| places.undo.as_ref());
    let folders = match (&options.undo, recorded) {
        (Some(folder), _) if folder.is_dir() => vec![folder.as_path()],
        (Some(path), _) => return Ok(path.clone()),
        (None, Some(path)) if path.is_file() && !belongs_to_another(path, applied) => return Ok(path.clone()),
        _ => named
            .into_iter()
            .map(Patch::path)
            .chain(places.map(|places| places.patch.as_path()))
            .map(files::folder_of)
            .chain([Path::new(".")])
            .collect(),
    };
    let found = folders.into_iter().flat_map(|folder| undo::all_in(folder, patch.id()));
    let own = |label: &Label| applied.is_some_and(|applied| applied.transaction == label.transaction);
    found.min_by_key(|(_, label)| !own(label)).map(|(path, _)| path).ok_or_else(|| {
        let place = recorded.map_or("beside the patch".into(), |path| format!("at {}", path.display()));
        Error::input(format!("the undo file of patch {} is not {place}", patch.id()))
            .hint("if it has moved, pass --undo FILE")
    })
}

fn belongs_to_another(path: &Path, applied: Option<&Applied>) -> bool {
    Label::of(path).zip(applied).is_some_and(|(label, applied)| label.patch != applied.patch.id())
}

/// The cards that the patch suppressed, or all of its cards if it has no verdicts.
fn suppressed_by(patch: &Patch) -> Vec<String> {
    match patch.evidence().filter(|evidence| !evidence.cards.is_empty()) {
        Some(evidence) => (evidence.cards.iter())
            .filter(|card| card.verdict == Verdict::Suppressed)
            .map(|card| card.id.clone())
            .collect(),
        None => patch.document().cards.iter().map(|card| card.id.clone()).collect(),
    }
}
