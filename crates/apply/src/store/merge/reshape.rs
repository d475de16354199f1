//! Writes shards again, for tensors that no longer fit where they were or were not there at all.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use ldede_core::{Error, Progress, Result};
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use super::settings::amend_json;
use crate::checkpoint::{Checkpoint, Header, Intent, Layout, Mapped, TensorInfo, unwritable};
use crate::patch::Fold;

/// Puts `folds` into `copy`, a copy of `base`. A new tensor goes into the last shard.
pub(super) fn write(
    base: &Checkpoint,
    copy: &Layout,
    folds: &[&Fold],
    progress: &dyn Progress,
) -> Result<()> {
    let mut by_shard = BTreeMap::<&Path, Vec<&Fold>>::new();
    for fold in folds {
        let shard = base.locate(&fold.tensor).map_or(copy.shards.len() - 1, |(_, shard)| shard);
        by_shard.entry(&copy.shards[shard]).or_default().push(fold);
    }
    for (shard, folds) in &by_shard {
        write_shard(&copy.folder.join(shard), folds, progress)?;
    }
    if copy.indexed.is_empty() || folds.is_empty() {
        return Ok(());
    }
    let sizes = folds.iter().map(|fold| Ok((&fold.tensor, fold.info()?.range.len() as u64)));
    let sizes: BTreeMap<&String, u64> = sizes.collect::<Result<_>>()?;
    amend_json(&copy.path(), |index| {
        for (shard, folds) in &by_shard {
            for fold in folds {
                index["weight_map"][&fold.tensor] = shard.to_string_lossy().into();
                let old_size = base.tensor(&fold.tensor).map_or(0, |old| old.range.len() as u64);
                if let Some(total) = index["metadata"]["total_size"].as_u64() {
                    let others = total.saturating_sub(old_size);
                    index["metadata"]["total_size"] = others.saturating_add(sizes[&fold.tensor]).into();
                }
            }
        }
    })
}

fn write_shard(path: &Path, folds: &[&Fold], progress: &dyn Progress) -> Result<()> {
    let mut computed = Vec::new();
    for fold in folds {
        let info = fold.info()?;
        let mut bytes = Vec::with_capacity(info.range.len());
        fold.stream(|_, rows| {
            bytes.extend(rows);
            progress.advance(rows.len() as u64);
            Ok(())
        })?;
        computed.push((fold.tensor.as_str(), info, bytes));
    }
    replace_tensors(path, &computed)
}

/// Writes a safetensors file again, with these tensors added or in place of their namesakes.
pub(super) fn replace_tensors(path: &Path, new: &[(&str, TensorInfo, Vec<u8>)]) -> Result<()> {
    let failed = |cause| Error::io("write", path, cause);
    let refused = |cause| unwritable(cause).at(path.display());
    let old = Mapped::open(path, Intent::Read)?;
    let kept = SafeTensors::deserialize(old.bytes()).map_err(refused)?;
    let mut tensors: BTreeMap<&str, TensorView> = kept.iter().collect();
    for (name, info, bytes) in new {
        tensors
            .insert(name, TensorView::new(info.known_dtype()?, info.shape.clone(), bytes).map_err(refused)?);
    }
    let metadata = Header::metadata_of(old.bytes()).filter(|metadata| !metadata.is_empty());
    let permissions = old.file().metadata().map_err(failed)?.permissions();
    safetensors::serialize_to_file(tensors, metadata.map(FromIterator::from_iter), path).map_err(refused)?;
    fs::set_permissions(path, permissions).and_then(|()| File::open(path)?.sync_all()).map_err(failed)
}
