//! Folding a LoRA adapter into a copy of its base model.

mod reshape;
mod settings;
mod widen;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use ldede_core::digest::Hasher;
use ldede_core::interrupt::{self, Duty};
use ldede_core::{Digest, Error, Progress, Result, files};
use rayon::prelude::*;
use tempfile::TempDir;
pub use widen::widen;

use super::copy::{self, Aside};
use super::disk::{Disk, RealDisk};
use super::entry::{self, Action, Entry};
use super::{Ledger, Options, Receipt, supersede};
use crate::checkpoint::Checkpoint;
use crate::patch::{Adapter, Fold, Folds};

/// The copy goes on with the ledger of the base, of the adapter or of the model that it replaces, in which no patch then
/// counts as applied.
pub fn merge(
    base: &Arc<Checkpoint>,
    adapter: &Adapter,
    out: &Path,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Receipt> {
    copy::check_destination(base, out, [adapter.weights()].into_iter(), options.force)?;
    let (folds, bytes) = to_merge(base, adapter)?;
    let base_ledger = Ledger::of(base, progress)?;
    if !base_ledger.history.applied.is_empty() {
        progress
            .warn("the base model's patches were tested without this adapter; scan the merged model again");
    }
    let patched = adapter.file.layout().ledger().exists().then(|| adapter.weights());
    let earlier = supersede::ledger_to_continue(&base_ledger, out, patched, progress)?.unwrap_or(base_ledger);
    base.measure(base.names(), progress)?;
    let aside = Aside::copy(base, out, progress)?;
    let digest = match fold_into(&aside, base, adapter, (&folds, bytes), progress)? {
        Some(changed) => base.digest_with(&changed)?,
        None => Checkpoint::open(&aside.target.layout.path())?.digest()?,
    };
    let mut entry = Entry {
        before: Some(base.digest()?),
        after: Some(digest),
        copied_from: Some(files::resolved(&base.layout().path())),
        adapter: Some(entry::Adapter { path: files::resolved(adapter.weights()), sha256: adapter.digest()? }),

        ..Entry::first(Action::Merge, options)
    };
    if !earlier.records.is_empty() {
        supersede::continue_with(
            &mut entry,
            &earlier,
            earlier.history.applied.iter().map(|applied| applied.digest).collect(),
        );
    }
    let ledger = earlier.with(entry.seal(options)?)?;
    aside.inherit(&ledger)?;
    aside.publish()?;
    Ok(Receipt {
        changed: true,
        checkpoint: files::resolved(out).join(&base.layout().entry),
        digest: Some(digest),
        head: ledger.head(),
        tensors: folds.tensors.len(),
        bytes,
        ..Receipt::default()
    })
}

/// A base model with an adapter folded in, in a folder that only this user can read.
/// The folder is removed when this is dropped, and on Ctrl-C. It has no ledger.
pub struct Folded {
    pub checkpoint: Checkpoint,
    /// The digest of the adapter's weights file.
    pub adapter: Digest,
    _folder: TempDir,
    _draft: Duty<'static>,
}

/// Gives the weights, config and tokenizer that [`merge`] would write, for a test of base and adapter together.
pub fn fold_privately(base: &Arc<Checkpoint>, adapter: &Path, progress: &dyn Progress) -> Result<Folded> {
    let adapter = Adapter::read(adapter)?;
    base.check_is_what_loads_with(Some(adapter.weights()))?;
    let (folds, bytes) = to_merge(base, &adapter)?;
    let hint = "the adapter is folded into a temporary copy of the model; TMPDIR says where";
    let created =
        tempfile::Builder::new().prefix("ldede-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = created.map_err(|cause| Error::io("write to", &std::env::temp_dir(), cause).hint(hint))?;
    let draft = interrupt::PROCESS.draft(folder.path());
    // The copy keeps the base model's name, since results give it.
    let out = folder.path().join(files::resolved(base.folder()).file_name().unwrap_or("model".as_ref()));
    let aside = Aside::copy(base, &out, &StagesOnly(progress)).map_err(|error| error.hint(hint))?;
    fold_into(&aside, base, &adapter, (&folds, bytes), progress)?;
    aside.publish()?;
    let checkpoint = Checkpoint::open(&out.join(&base.layout().entry))?;
    Ok(Folded { checkpoint, adapter: adapter.digest()?, _folder: folder, _draft: draft })
}

/// Forwards progress but drops notes and warnings, which do not matter for a temporary copy.
struct StagesOnly<'a>(&'a dyn Progress);

impl Progress for StagesOnly<'_> {
    fn stage(&self, name: &str, total: u64) {
        self.0.stage(name, total);
    }

    fn advance(&self, steps: u64) {
        self.0.advance(steps);
    }
}

/// Turns a copy of `base` into the merged model. Gives the digests of the changed tensors, unless any has a new
/// name or shape.
fn fold_into<'a>(
    copy: &Aside,
    base: &Checkpoint,
    adapter: &Adapter,
    (folds, bytes): (&'a Folds, u64),
    progress: &dyn Progress,
) -> Result<Option<BTreeMap<&'a str, Digest>>> {
    let layout = &copy.target.layout;
    settings::update_config(&layout.folder, folds)?;
    settings::adopt_tokenizer(&layout.folder, files::folder_of(adapter.weights()), progress)?;
    progress.stage("Folding the adapter in", bytes);
    let fits = |fold: &&Fold| base.tensor(&fold.tensor).is_some_and(|old| old.shape == fold.shape());
    let (in_place, reshaped): (Vec<&Fold>, Vec<&Fold>) = folds.tensors.iter().partition(fits);
    let written = in_place.into_par_iter().map(|fold| {
        let (tensor, shard) = base.locate(&fold.tensor)?;
        let mut digest = Hasher::default();
        fold.stream(|offset, new| {
            digest.update(new);
            progress.advance(new.len() as u64);
            RealDisk.write(&copy.target.shards[shard], tensor.range.start + offset, new)
        })?;
        Ok((fold.tensor.as_str(), digest.finish()))
    });
    let digests = written.collect::<Result<_>>()?;
    copy.target.shards.iter().try_for_each(|shard| RealDisk.sync(shard))?;
    reshape::write(base, layout, &reshaped, progress)?;
    Ok(reshaped.is_empty().then_some(digests))
}

/// With the bytes that they take once merged.
fn to_merge(base: &Arc<Checkpoint>, adapter: &Adapter) -> Result<(Folds, u64)> {
    base.base()?;
    let folds = adapter.folds(base, &[])?;
    let bytes = folds.tensors.iter().map(|fold| Ok(fold.info()?.range.len() as u64)).sum::<Result<_>>()?;
    Ok((folds, bytes))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use ldede_core::Silent;

    use super::*;
    use crate::checkpoint::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, digest_of_file};

    #[test]
    fn a_private_fold_is_the_merged_model_and_leaves_nothing() {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/lora/tied-saved");
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("model");
        fs::create_dir(&folder).unwrap();
        fs::copy(fixture.join("base.safetensors"), folder.join("model.safetensors")).unwrap();
        for name in ["config.json", ADAPTER_CONFIG, ADAPTER_WEIGHTS] {
            fs::copy(fixture.join(name), folder.join(name)).unwrap();
        }
        let base = Arc::new(Checkpoint::open(&folder).unwrap());
        assert!(fold_privately(&base, &fixture, &Silent).is_err(), "another adapter is beside the weights");

        let folded = fold_privately(&base, &folder, &Silent).unwrap();
        let out = scratch.path().join("merged");
        let merged =
            merge(&base, &Adapter::read(&folder).unwrap(), &out, &Options::default(), &Silent).unwrap();
        assert_eq!(folded.checkpoint.digest().ok(), merged.digest);
        assert_eq!(folded.checkpoint.config().unwrap()["vocab_size"], 10);
        assert_eq!(folded.adapter, digest_of_file(&folder.join(ADAPTER_WEIGHTS)).unwrap());
        folded.checkpoint.check_is_what_loads().unwrap();

        let private = files::folder_of(folded.checkpoint.folder()).to_owned();
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        drop(folded);
        assert!(!private.exists());
    }
}
