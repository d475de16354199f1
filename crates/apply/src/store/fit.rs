//! Whether a checkpoint is in a patch's before state or its after state.

use std::collections::BTreeMap;
use std::path::Path;

use ldede_core::{Digest, Error, Progress, Result, Silent};
use rayon::prelude::*;

use super::{Agreement, Ledger, Options, Receipt, history};
use crate::checkpoint::{Checkpoint, Intent};
use crate::patch::{CheckedPatch, Edit, Patch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Before,
    /// Later patches may lie on top, if the ledger accounts for them.
    After,
}

/// Whether the checkpoint is before or after the patch. If before, the edits are also computed and checked.
pub fn state_of(checkpoint: &Checkpoint, checked: &CheckedPatch, progress: &dyn Progress) -> Result<State> {
    let patch = &checked.patch;
    measure(checkpoint, patch, &Options::default(), progress)?;
    let (found, model) = (checkpoint.digest()?, &patch.document().model);
    if found == model.after {
        return Ok(State::After);
    }
    if found == model.before {
        check_consistent(checkpoint, patch)?;
        patch.edits().par_iter().try_for_each(|edit| checked.stream(edit, checkpoint, |_, _, _| Ok(())))?;
        return Ok(State::Before);
    }
    let history = Ledger::of(checkpoint, progress)?.history;
    match history.compare(checkpoint, false, progress)? {
        Agreement::Agrees if history.find(patch).is_some() => Ok(State::After),
        Agreement::Drifted => Err(history::drifted(checkpoint)),
        _ => Err(patch.wrong_checkpoint(checkpoint, found)),
    }
}

/// On a checkpoint that has the patch's before digest, checks the patch's other digests against that.
pub(super) fn check_consistent(checkpoint: &Checkpoint, patch: &Patch) -> Result<()> {
    if first_unlike(checkpoint, patch, |edit| edit.before).is_some()
        || digest_at(checkpoint, patch, |edit| edit.after)? != patch.document().model.after
    {
        let cause = "its digests of the tensors and of the whole checkpoint contradict each other";
        return Err(Error::untrusted(cause).at(patch.path().display()));
    }
    Ok(())
}

/// Opens a checkpoint in order to change it. A dry run makes the same refusals with no write access.
pub(super) fn open_in_place(model: &Path, options: &Options) -> Result<Checkpoint> {
    let checkpoint = Checkpoint::open_to(model, if options.dry_run { Intent::Read } else { Intent::Write })?;
    checkpoint.layout().check_unshared()?;
    Ok(checkpoint)
}

/// Checks that the patch fits, and hashes the tensors. Returns the checkpoint's digest, or `None` with `quick`, which
/// hashes only the edited tensors.
pub(super) fn measure(
    checkpoint: &Checkpoint,
    patch: &Patch,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Option<Digest>> {
    patch.check_fit(checkpoint)?;
    if options.quick {
        checkpoint.measure(patch.edits().iter().map(|edit| edit.tensor.as_str()), progress)?;
        return Ok(None);
    }
    checkpoint.measure(checkpoint.names(), progress)?;
    checkpoint.digest().map(Some)
}

/// The first edit whose tensor does not have the digest that `state` picks.
pub(super) fn first_unlike<'a>(
    checkpoint: &Checkpoint,
    patch: &'a Patch,
    state: fn(&Edit) -> Digest,
) -> Option<&'a Edit> {
    patch.edits().iter().find(|edit| checkpoint.tensor_digest(&edit.tensor).ok() != Some(state(edit)))
}

/// The digest that the checkpoint would have with its edited tensors at the state that `state` picks.
pub(super) fn digest_at(
    checkpoint: &Checkpoint,
    patch: &Patch,
    state: fn(&Edit) -> Digest,
) -> Result<Digest> {
    let replaced: BTreeMap<&str, Digest> =
        patch.edits().iter().map(|edit| (&*edit.tensor, state(edit))).collect();
    checkpoint.digest_with(&replaced)
}

pub(super) fn unchanged(
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    patch: &Patch,
    options: &Options,
) -> Result<Receipt> {
    Ok(Receipt {
        patch: patch.id().into(),
        checkpoint: checkpoint.layout().path(),
        digest: (!options.quick).then(|| checkpoint.digest()).transpose()?,
        head: ledger.head(),
        ..Receipt::default()
    })
}

/// The digest that the checkpoint had before its ledger's patches. That is its own digest if it has
/// no ledger, or one that does not account for its bytes.
pub fn root_digest(checkpoint: &Checkpoint) -> Result<Digest> {
    let history = Ledger::of(checkpoint, &Silent)?.history;
    match history.root() {
        Some(root) if history.compare(checkpoint, false, &Silent)? == Agreement::Agrees => Ok(root),
        _ => checkpoint.digest(),
    }
}
