//! Folding a LoRA adapter into a copy of its base model.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;

use super::copy::{self, Aside};
use super::disk::{Disk, RealDisk};
use super::entry::{self, Action, Entry};
use super::{Ledger, Options, Receipt};
use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::digest::Hasher;
use crate::patch::Adapter;
use crate::{Digest, Progress, Result, files};

/// The copy is a new model, so it begins a new ledger, whose first entry names its sources.
pub(crate) fn merge(
    base: &Checkpoint,
    adapter: &Adapter,
    out: &Path,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Receipt> {
    copy::check_destination(base, out, [adapter.weights()].into_iter(), options.force)?;
    let folds = adapter.folds(base)?;
    if !Ledger::of(base, progress)?.history.applied.is_empty() {
        progress
            .warn("the base model's patches were tested without this adapter; scan the merged model again");
    }
    for theirs in files::list(files::folder_of(adapter.weights())) {
        let name = files::name_of(&theirs);
        let differs = || digest_of_file(&theirs).ok() != digest_of_file(&base.folder().join(&name)).ok();
        if (name.starts_with("tokenizer") || name.starts_with("chat_template")) && differs() {
            progress.warn(&format!(
                "the adapter has its own {name}; copy it into the merged model if it was trained with that"
            ));
        }
    }
    base.measure(base.names(), progress)?;
    let aside = Aside::copy(base, out, progress)?;
    let bytes = folds
        .iter()
        .filter_map(|fold| base.tensor(fold.tensor))
        .map(|tensor| tensor.range.len() as u64)
        .sum();
    progress.stage("Folding the adapter in", bytes);
    let merged = folds.par_iter().map(|fold| {
        let (tensor, shard) = base.locate(fold.tensor)?;
        let mut digest = Hasher::default();
        fold.change().stream(base, |offset, _, new| {
            digest.update(new);
            progress.advance(new.len() as u64);
            RealDisk.write(&aside.target.shards[shard], tensor.range.start + offset, new)
        })?;
        Ok((fold.tensor, digest.finish()))
    });
    let digest = base.digest_with(&merged.collect::<Result<BTreeMap<&str, Digest>>>()?)?;
    aside.target.shards.iter().try_for_each(|shard| RealDisk.sync(shard))?;
    let entry = Entry {
        before: Some(base.digest()?),
        after: Some(digest),
        copied_from: Some(files::resolved(&base.layout().path())),
        adapter: Some(entry::Adapter { path: files::resolved(adapter.weights()), sha256: adapter.digest()? }),
        ..Entry::next(&Ledger::default(), Action::Merge, options)
    };
    let ledger = Ledger::default().with(entry.seal(options)?)?;
    aside.inherit(&ledger)?;
    aside.publish()?;
    Ok(Receipt {
        changed: true,
        checkpoint: files::resolved(out).join(&base.layout().entry),
        digest: Some(digest),
        head: ledger.head(),
        tensors: folds.len(),
        bytes,
        ..Receipt::default()
    })
}
