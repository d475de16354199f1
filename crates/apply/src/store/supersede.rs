//! Replacing a patched model with a fresh copy that continues its ledger, and withdrawing cards.

use std::collections::BTreeSet;
use std::path::Path;

use ldede_core::evidence::CardRecord;
use ldede_core::{Error, Progress, Result};

use super::{Entry, Ledger, Options, destination};
use crate::checkpoint::{Checkpoint, Layout};
use crate::patch::Patch;

/// The ledger of the model that this apply replaces, if the copy should continue it instead of `own`.
pub(super) fn ledger_to_continue(
    own: &Ledger,
    patch: &Patch,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Option<Ledger>> {
    match (&options.supersede, &options.out) {
        (None, None) => Ok(None),
        (Some(_), None) => Err(Error::input("superseding a model makes a copy, so it needs an `out` folder")),
        (Some(model), Some(_)) => named(own, model, progress).map(Some),
        (None, Some(out)) => Ok(overwritten(own, patch, out, progress)),
    }
}

/// Makes `entry` the next of `ledger`, in which the patches that `checkpoint` lacks are then superseded.
pub(super) fn continue_with(entry: &mut Entry, ledger: &Ledger, checkpoint: &Checkpoint, patch: &Patch) {
    let mut lost = ledger.history.lost(checkpoint);
    lost.extend(ledger.history.find(patch).map(|same| same.digest).filter(|same| !lost.contains(same)));
    let superseded = ledger.history.applied.iter().filter(|applied| lost.contains(&applied.digest));
    let ids = superseded.map(|applied| applied.patch.id().to_owned()).filter(|id| id != patch.id());
    entry.supersedes = Some(ids.collect());
    entry.lost = Some(lost);
    entry.sequence = ledger.records.len() + 1;
    entry.previous = ledger.head();
}

fn named(own: &Ledger, model: &Path, progress: &dyn Progress) -> Result<Ledger> {
    let ledger = Ledger::of(&Checkpoint::open(model)?, progress)?;
    if ledger.records.is_empty() {
        return Err(Error::input("it has no ledger, so there is nothing to supersede").at(model.display()));
    }
    if !loses_nothing(own, &ledger) {
        return Err(Error::checkpoint(
            "its ledger lacks patches or cards that the model being patched has had",
        )
        .at(model.display())
        .hint("plan on the unpatched model, and apply to that"));
    }
    Ok(ledger)
}

/// `--force` deletes the ledger in `out`, which may be the only record of earlier requests. It is kept if it
/// began from these same weights.
fn overwritten(own: &Ledger, patch: &Patch, out: &Path, progress: &dyn Progress) -> Option<Ledger> {
    let layout = Layout::find(&destination::previous(out)?).ok()?;
    let ledger = Ledger::read(&layout.ledger()).ok()?;
    let known = |other: &Patch| other.is(patch) || own.patches().any(|ours| ours.is(other));
    if ledger.patches().all(known) {
        return None;
    }
    let before = patch.document().model.before;
    if loses_nothing(own, &ledger) && ledger.patches().any(|other| other.document().model.before == before) {
        return Some(ledger);
    }
    progress.warn(&format!(
        "the ledger in {0} is another model's, and goes with it; `--supersede {0}` would have kept it",
        out.display()
    ));
    None
}

/// Whether continuing `other` keeps every patch and card of `own`.
fn loses_nothing(own: &Ledger, other: &Ledger) -> bool {
    let identity = |card: CardRecord| (card.id, card.hmac);
    let theirs: BTreeSet<_> = other.cards().into_iter().map(identity).collect();
    own.patches().next().is_none() && own.cards().into_iter().all(|card| theirs.contains(&identity(card)))
        || other.records.iter().any(|record| Some(record.line.digest) == own.head())
}

/// Checks the ids of the cards that an entry is to withdraw.
pub(super) fn withdrawn(
    ledger: &Ledger,
    patch: &Patch,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<String>> {
    let ids: BTreeSet<&String> = options.withdraw.iter().collect();
    if !ids.is_empty() && options.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
        return Err(Error::input("withdrawing a card needs a reason").hint("add --reason TEXT"));
    }
    for id in &ids {
        let earlier: BTreeSet<_> = ledger.patches().flat_map(|patch| hmacs_of(patch, id)).collect();
        let still: BTreeSet<_> = hmacs_of(patch, id).collect();
        if !still.is_empty() && earlier.is_subset(&still) {
            return Err(Error::input(format!("card {id} cannot be withdrawn, since this patch has it"))
                .hint("take it out of the cards, and plan again"));
        }
        if earlier.is_empty() {
            progress.warn(&format!("no patch in the ledger has a card {id}"));
        }
    }
    Ok(ids.into_iter().cloned().collect())
}

/// The HMAC, or its absence, of each card with this id that the patch was planned for or tested again.
fn hmacs_of<'a>(patch: &'a Patch, id: &'a str) -> impl Iterator<Item = Option<&'a str>> {
    let planned = patch.document().cards.iter().map(|card| (&card.id, &card.hmac));
    let tested = patch.evidence().into_iter().flat_map(|evidence| &evidence.cards);
    let past = tested.filter(|card| card.past).map(|card| (&card.id, &card.hmac));
    planned.chain(past).filter(move |(own, _)| *own == id).map(|(_, hmac)| hmac.as_deref())
}
