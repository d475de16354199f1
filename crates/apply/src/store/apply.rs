//! Applying a patch, in place or into a copy.

use std::path::{Path, PathBuf};

use ldede_core::{Error, Progress, Result, files};

use super::copy::{self, Aside};
use super::disk::{Disk, RealDisk};
use super::entry::{Action, Entry, KeptPatch, TrustLevel};
use super::fit::{check_consistent, first_unlike, measure, open_in_place, unchanged};
use super::journal::Target;
use super::transaction::{Source, Transaction};
use super::undo::{self, Label};
use super::{Ledger, Options, Receipt, history, supersede};
use crate::checkpoint::Checkpoint;
use crate::patch::{self, CheckedPatch, Edit, Patch};

pub const FAILED_ITS_TESTS: &str = "the patch did not pass its own tests; `ldede-patch show` says why";

/// Applies `patch` to the safetensors file, index or folder at `model`. Applying it again changes nothing.
///
/// If the process or the machine stops part way, the checkpoint is old, new or unloadable, never a
/// mixture that loads, and [`recover`](crate::store::recover) finishes the work.
pub fn apply(
    model: impl AsRef<Path>,
    patch: &CheckedPatch,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Receipt> {
    apply_on(&RealDisk, model.as_ref(), patch, options, progress)
}

pub(super) fn apply_on(
    disk: &dyn Disk,
    model: &Path,
    checked: &CheckedPatch,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Receipt> {
    let patch = &checked.patch;
    if options.require_passed {
        check_passed(patch)?;
    }
    if patch.passed() == Some(false) && !options.allow_failed {
        return Err(Error::untrusted("it did not pass its own tests").at(patch.path().display()).hint(
            "`ldede-patch show PATCH` gives its verdicts, and --allow-failed applies it all the same",
        ));
    }
    let checkpoint =
        &if options.out.is_some() { Checkpoint::open(model)? } else { open_in_place(model, options)? };
    let mut result = checkpoint.layout().path();
    if let Some(out) = &options.out {
        let needed = [Some(patch.path()), options.undo.as_deref()];
        copy::check_destination(checkpoint, out, needed.into_iter().flatten(), options.force)?;
        result = files::resolved(out).join(&checkpoint.layout().entry);
    }
    let own = &Ledger::of(checkpoint, progress)?;
    let continued = match (&options.out, options.supersede.as_deref()) {
        (Some(out), supersede) => supersede::ledger_to_continue(own, out, supersede, progress)?,
        (None, Some(_)) => {
            return Err(Error::input("superseding a model makes a copy, so it needs --out"));
        }
        (None, None) => None,
    };
    let Some(mut entry) = next_entry(checkpoint, own, checked, options, progress)? else {
        if options.supersede.is_some() || continued.is_some() || !options.withdraw.is_empty() {
            let cause =
                format!("patch {} is already applied, so nothing is superseded or withdrawn", patch.id());
            return Err(Error::checkpoint(cause).at(checkpoint.layout().path().display()));
        }
        if let Some(out) = options.out.as_ref().filter(|_| !options.dry_run) {
            let aside = Aside::copy(checkpoint, out, progress)?;
            aside.inherit(own)?;
            aside.publish()?;
        }
        return unchanged(checkpoint, own, patch, options).map(|same| Receipt { checkpoint: result, ..same });
    };
    checked.deltas()?;
    if let Some(continued) = &continued {
        let mut lost = continued.history.lost(checkpoint);
        lost.extend(
            continued.history.find(patch).map(|same| same.digest).filter(|same| !lost.contains(same)),
        );
        supersede::continue_with(&mut entry, continued, lost);
    }
    let ledger = continued.as_ref().unwrap_or(own);
    entry.withdrawn = supersede::withdrawn(ledger, patch, options)?;
    let undo = place_undo(patch, &entry, options)?;
    entry.undo = Some(undo.clone());
    let label = Label {
        patch: patch.id().into(),
        transaction: entry.transaction.clone(),
        checkpoint: files::resolved(&result).display().to_string(),
    };
    let source = Source::Edits { checked, undo: undo.clone(), label };
    let transaction =
        Transaction { disk, checkpoint, ledger, patch, source, line: entry.seal(options)?, progress };
    let receipt = Receipt { checkpoint: result, ..transaction.receipt() };
    warn(checkpoint, checked, &undo, options, progress);
    if options.dry_run {
        transaction.dry_run(options.out.as_deref().map_or(checkpoint.folder(), files::folder_of))?;
        return Ok(Receipt { head: ledger.head(), undo: None, ..receipt });
    }
    if options.force && files::exists(&undo) {
        // What --force replaces is lost, so the patch must be known to be sound first.
        transaction.dry_run(checkpoint.folder())?;
        disk.remove(&undo)?;
    }
    match &options.out {
        None => transaction.run(&Target::in_place(checkpoint)?)?,
        Some(out) => {
            let aside = Aside::copy(checkpoint, out, progress)?;
            let _change = ldede_core::interrupt::PROCESS.change();
            transaction.run(&aside.target).inspect_err(|_| drop(disk.remove(&undo)))?;
            aside.publish()?;
        }
    }
    Ok(receipt)
}

/// Fails unless the patch records that it passed its tests.
pub fn check_passed(patch: &Patch) -> Result<()> {
    let cause = match patch.passed() {
        Some(true) => return Ok(()),
        Some(false) => "it did not pass its own tests, and a pass is required",
        None => "it records no tests, and a pass is required",
    };
    Err(Error::untrusted(cause)
        .at(patch.path().display())
        .hint("`ldede-patch show PATCH` gives its verdicts"))
}

/// The entry for applying the patch to these bytes, or `None` if they already have it.
fn next_entry(
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    checked: &CheckedPatch,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Option<Entry>> {
    let (patch, history) = (&checked.patch, &ledger.history);
    let model = &patch.document().model;
    let found = measure(checkpoint, patch, options, progress)?;
    let drifted = history.has_drifted(checkpoint, patch, options.quick)?;
    let lost = drifted.then(|| history.lost(checkpoint));
    let unlike = first_unlike(checkpoint, patch, |edit| edit.before);
    let at_before = found.map_or(unlike.is_none(), |found| found == model.before);
    let at_after = found.map_or_else(
        || first_unlike(checkpoint, patch, |edit| edit.after).is_none(),
        |found| found == model.after,
    );
    if drifted && !at_before && !at_after {
        return Err(history::drifted(checkpoint));
    }
    if drifted {
        progress.warn("the weights were changed outside this tool since the ledger's last entry");
    }
    let recorded =
        history.find(patch).is_some_and(|applied| !lost.iter().flatten().any(|&lost| lost == applied.digest));
    if recorded || at_after && !at_before {
        return Ok(None);
    }
    match (found, unlike) {
        (Some(found), _) if !at_before => return Err(patch.wrong_checkpoint(checkpoint, found)),
        (None, Some(Edit { tensor, .. })) => {
            let cause = format!(
                "wrong checkpoint: tensor {tensor} is not what {} was made for",
                patch.path().display()
            );
            return Err(Error::checkpoint(cause).at(checkpoint.layout().path().display()));
        }
        (Some(_), _) => check_consistent(checkpoint, patch)?,
        _ => {}
    }
    let signatures = checked.signatures.iter().map(|signature| signature.armour().into()).collect();
    Ok(Some(Entry {
        before: found,
        after: found.map(|_| model.after),
        lost,
        trust: Some(if checked.trusted { TrustLevel::Trusted } else { TrustLevel::Unverified }),
        signers: checked.signers.clone(),
        passed: patch.evidence().map(|evidence| evidence.passed),
        copied_from: options.out.as_ref().map(|_| files::resolved(&checkpoint.layout().path())),
        patch: Some(KeptPatch { signatures, ..KeptPatch::new(patch, true) }),
        ..Entry::next(ledger, Action::Apply, options)
    }))
}

fn place_undo(patch: &Patch, entry: &Entry, options: &Options) -> Result<PathBuf> {
    let usual = undo::default_path(patch, &entry.transaction);
    let path = match &options.undo {
        Some(folder) if folder.is_dir() => folder.join(files::name_of(&usual)),
        Some(path) => path.clone(),
        None => usual,
    };
    if files::exists(&path) && Label::of(&path).is_none() {
        return Err(Error::input(format!("{} already exists, and is not an undo file", path.display())));
    }
    if files::exists(&path) && !options.force {
        return Err(files::already_exists(&path));
    }
    let folder = files::folder_of(&path);
    if let Err(cause) = rustix::fs::access(folder, rustix::fs::Access::WRITE_OK) {
        return Err(Error::input(format!("cannot write the undo file in {}: {cause}", folder.display()))
            .hint("choose its place with --undo FILE"));
    }
    Ok(files::resolved(&path))
}

fn warn(
    checkpoint: &Checkpoint,
    checked: &CheckedPatch,
    undo: &Path,
    options: &Options,
    progress: &dyn Progress,
) {
    let patch = &checked.patch;
    if !checked.trusted {
        let state = if checked.signatures.is_empty() {
            "is not signed"
        } else {
            "is signed, but no --signers file says by whom"
        };
        progress.warn(&format!("the patch {state}; the ledger records it as unverified"));
    }
    for signer in checked.signers.iter().filter(|signer| signer.objection.is_some()) {
        progress.warn(&format!("one signature does not count: {signer}"));
    }
    if patch.passed() == Some(false) {
        progress.warn(FAILED_ITS_TESTS);
    }
    for Edit { tensor, dtype, .. } in patch.edits().iter().filter(|edit| edit.before == edit.after) {
        progress.warn(&format!("the edit to {tensor} changes nothing once it is rounded to {dtype}"));
    }
    if options.out.is_none() {
        patch::warn_if_beside(checkpoint.folder(), undo, progress);
        for other in checkpoint.layout().other_weights() {
            progress.warn(&format!(
                "{} is not patched: it may still hold the old weights, and a loader may prefer it",
                other.display()
            ));
        }
    }
}
