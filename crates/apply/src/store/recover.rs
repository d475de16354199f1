//! Finishing a transaction that was interrupted after its commit.

use std::collections::BTreeMap;
use std::path::Path;

use ldede_core::{Error, Progress, Result, files};

use super::disk::{Disk, RealDisk};
use super::journal::{self, Journal, Plan, Target};
use super::{Ledger, Receipt};
use crate::checkpoint::{Checkpoint, Header, Intent, Layout};

/// Finishes an interrupted [`apply`](crate::store::apply) or [`rollback`](crate::store::rollback), if there is one.
///
/// It needs only the checkpoint's folder, and writes only to the files that the work began on.
pub fn recover(model: impl AsRef<Path>, progress: &dyn Progress) -> Result<Option<Receipt>> {
    recover_on(&RealDisk, model.as_ref(), progress)
}

pub(super) fn recover_on(disk: &dyn Disk, model: &Path, progress: &dyn Progress) -> Result<Option<Receipt>> {
    let layout = Layout::find(model)?;
    // With nothing to do, a read-only or linked checkpoint is no error.
    let unfinished = files::exists(&layout.journal()) || files::exists(&journal::draft_path(&layout));
    let locked = Checkpoint::lock(&layout, if unfinished { Intent::Write } else { Intent::Read })?;
    if !unfinished || !files::exists(&layout.journal()) {
        let checkpoint = Checkpoint::assemble(layout, locked, |_, file| Header::parse(file))?;
        return if unfinished { journal::sweep(disk, checkpoint.layout()).map(|()| None) } else { Ok(None) };
    }
    let journal = Journal::open(&layout.journal())?;
    let (line, mut ledger) = (&journal.line, Ledger::read(&layout.ledger())?);
    if ledger.records.iter().rev().skip(1).any(|record| record.line.digest == line.digest) {
        // The ledger has moved on, so this journal was finished and has come back from a backup.
        return journal::remove(disk, &layout).map(|()| None);
    }
    if ledger.head() != Some(line.digest) {
        ledger = ledger.with(line.clone())?;
    }
    let stranger = || {
        Error::checkpoint("these are not the files that the interrupted change began on")
            .at(layout.path().display())
            .hint(format!(
                "put those back; or, to keep these as they are, delete {}",
                layout.journal().display()
            ))
    };
    let lengths = &journal.plan.headers;
    let checkpoint = Checkpoint::assemble(layout.clone(), locked, |shard, file| {
        Header::parse_with_length(file, lengths.get(shard).map_or(0, |&(length, _)| length))
    });
    let checkpoint = checkpoint.map_err(|_| stranger())?;
    if !was_made_for(&journal, &checkpoint, progress)? {
        return Err(stranger());
    }
    for (name, new) in &journal.header.tensors {
        if checkpoint.locate(name)?.0.range.len() != new.range.len()
            || journal.mapped.digest(new.range.clone())? != journal.plan.tensors[name].1
        {
            return Err(journal::damaged(&layout.journal()));
        }
    }
    // A process that was killed may have renamed the journal and never synced that.
    disk.sync_folder(&layout.state_folder())?;
    let _change = ldede_core::interrupt::PROCESS.change();
    journal.roll_forward(disk, &checkpoint, &Target::in_place(&checkpoint)?, &ledger, progress)?;
    Ok(Some(Receipt {
        changed: true,
        patch: line.entry.patch.as_ref().map(|patch| patch.id.clone()).unwrap_or_default(),
        checkpoint: layout.path(),
        digest: line.entry.after,
        undo: line.entry.undo.clone(),
        head: Some(line.digest),
        tensors: journal.header.tensors.len(),
        bytes: journal.header.tensors.values().map(|tensor| tensor.range.len() as u64).sum(),
        withdrawn: line.entry.withdrawn.clone(),
        ..Receipt::default()
    }))
}

/// Whether the journal belongs to this checkpoint. Another fine-tune of the same base has the same headers, so tensor
/// bytes are compared too.
fn was_made_for(journal: &Journal, checkpoint: &Checkpoint, progress: &dyn Progress) -> Result<bool> {
    let plan = &journal.plan;
    let found = Plan::new(checkpoint, plan.tensors.clone(), None)?;
    if (&found.headers, found.sample) != (&plan.headers, plan.sample) {
        return Ok(false);
    }
    for (name, &(old, new)) in &plan.tensors {
        let Ok((_, shard)) = checkpoint.locate(name) else { return Ok(false) };
        let shard = &checkpoint.shards()[shard];
        // In a shard that loads, no tensor is half written.
        if shard.mapped.bytes().starts_with(&shard.header_length.to_le_bytes())
            && ![old, new].contains(&checkpoint.tensor_digest(name)?)
        {
            return Ok(false);
        }
    }
    let Some(after) = journal.line.entry.after else { return Ok(true) };
    let new: BTreeMap<&str, _> = plan.tensors.iter().map(|(name, &(_, new))| (name.as_str(), new)).collect();
    checkpoint.measure(checkpoint.names().filter(|name| !new.contains_key(name)), progress)?;
    Ok(checkpoint.digest_with(&new)? == after)
}
