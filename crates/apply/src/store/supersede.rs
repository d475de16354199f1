//! Which ledger a copy of a model goes on with, and withdrawing cards. No ledger that records a test is ever dropped.

use std::collections::BTreeSet;
use std::path::Path;

use ldede_core::{Digest, Error, Progress, Result};

use super::{Entry, Ledger, Options, destination};
use crate::checkpoint::{Checkpoint, Layout};
use crate::patch::Patch;

/// The ledger that a copy to `out` must go on with in place of `own`: that of the model which it overwrites, or which
/// `supersede` names. Fails unless one of the three has everything that the others record.
pub(super) fn ledger_to_continue(
    own: &Ledger,
    out: &Path,
    supersede: Option<&Path>,
    progress: &dyn Progress,
) -> Result<Option<Ledger>> {
    let overwritten = destination::previous(out).and_then(|folder| Layout::find(&folder).ok());
    let overwritten = overwritten.map(|layout| Ledger::read(&layout.ledger())).transpose()?;
    let named = supersede.map(|model| named(model, progress)).transpose()?;
    let covers = |one: &Ledger, other: &Ledger| {
        one.extends(other) || other.patches().next().is_none() && other.card_ids().is_empty()
    };
    let mut continued: Option<Ledger> = None;
    for other in named.into_iter().chain(overwritten) {
        let so_far = continued.as_ref().unwrap_or(own);
        if covers(so_far, &other) {
            continue;
        }
        if !covers(&other, so_far) {
            let [ours, theirs] = [so_far, &other].map(|ledger| ledger.path.display());
            return Err(Error::checkpoint(format!(
                "{ours} and {theirs} are different ledgers, and a copy can keep only one"
            ))
            .hint("name a new folder, or start from a model that has no ledger"));
        }
        continued = Some(other);
    }
    Ok(continued)
}

/// Makes `entry` the next of `ledger`, whose patches with the `lost` digests are then superseded.
pub(super) fn continue_with(entry: &mut Entry, ledger: &Ledger, lost: Vec<Digest>) {
    let superseded = ledger.history.applied.iter().filter(|applied| lost.contains(&applied.digest));
    let ids = superseded.map(|applied| applied.patch.id().to_owned());
    entry.supersedes = Some(ids.filter(|id| entry.patch.as_ref().is_none_or(|own| own.id != *id)).collect());
    entry.lost = Some(lost);
    entry.sequence = ledger.records.len() + 1;
    entry.previous = ledger.head();
}

/// `model` may also be a ledger's own file.
fn named(model: &Path, progress: &dyn Progress) -> Result<Ledger> {
    let ledger = match model.extension().is_none() && model.is_file() {
        true => Ledger::read(model)?,
        false => Ledger::of(
            &Checkpoint::open(destination::previous(model).as_deref().unwrap_or(model))?,
            progress,
        )?,
    };
    if ledger.records.is_empty() {
        return Err(Error::input("it has no ledger, so there is nothing to supersede").at(model.display()));
    }
    Ok(ledger)
}

/// Checks the ids of the cards that an entry is to withdraw.
pub(super) fn withdrawn(ledger: &Ledger, patch: &Patch, options: &Options) -> Result<Vec<String>> {
    let ids: BTreeSet<&String> = options.withdraw.iter().collect();
    if !ids.is_empty() && options.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
        return Err(Error::input("withdrawing a card needs a reason").hint("add --reason TEXT"));
    }
    let known = ledger.card_ids();
    for id in &ids {
        let earlier: BTreeSet<_> = ledger.patches().flat_map(|patch| hmacs_of(patch, id)).collect();
        let still: BTreeSet<_> = hmacs_of(patch, id).collect();
        if !still.is_empty() && earlier.is_subset(&still) {
            return Err(Error::input(format!("card {id} cannot be withdrawn, since this patch has it"))
                .hint("take it out of the cards, and plan again"));
        }
        if !known.contains(id) {
            return Err(Error::input(format!("the ledger has no card {id}, so it cannot be withdrawn"))
                .hint("`ldede-patch audit MODEL` lists the cards"));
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
