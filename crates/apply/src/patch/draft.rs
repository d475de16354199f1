//! Writing a new patch.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ldede_core::digest::{self, Digest, Hasher};
use ldede_core::evidence::{CardRecord, Evidence, MethodRecord};
use ldede_core::files::{self, Access};
use ldede_core::{Error, Progress, Result, yaml};
use rayon::prelude::*;

use super::change::{Change, Factors};
use super::deltas;
use super::file::{MAX_PATCH, Patch, TOOL, now, signature_path, warn_if_beside};
use super::format::{DeltasFile, Document, Edit, FORMAT, FactorNames, Model};
use crate::checkpoint::Checkpoint;

/// A patch before it has digests or an id.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// The model's name.
    pub name: String,
    pub changes: Vec<Change>,
    pub method: MethodRecord,
    pub cards: Vec<CardRecord>,
    pub evidence: Evidence,
}

impl Draft {
    /// Fails now, before long work, if [`Self::save`] could not write to `path`.
    pub fn check_destination(
        checkpoint: &Checkpoint,
        path: &Path,
        force: bool,
        progress: &dyn Progress,
    ) -> Result<()> {
        check_outputs(path, force)?;
        warn_if_beside(checkpoint.folder(), path, progress);
        Ok(())
    }

    /// Writes the patch, and its deltas if it has any.
    pub fn save(&self, checkpoint: &Checkpoint, path: &Path, force: bool) -> Result<Patch> {
        check_outputs(path, force)?;
        let edits: Vec<Edit> =
            self.changes.par_iter().map(|change| describe(change, checkpoint)).collect::<Result<_>>()?;
        let after: BTreeMap<&str, Digest> = edits.iter().map(|edit| (&*edit.tensor, edit.after)).collect();
        let model = Model {
            name: self.name.clone(),
            before: checkpoint.digest()?,
            after: checkpoint.digest_with(&after)?,
        };
        let deltas = self.deltas()?;
        let deltas_path = deltas_path(path);
        let text = yaml::to_string(&Document {
            format: FORMAT.into(),
            id: digest::random_id(),
            created: Some(now().to_string()),
            tool: Some(TOOL.into()),
            model,
            method: Some(self.method.clone()),
            cards: self.cards.clone(),
            evidence: Some(self.evidence.clone()),
            deltas: (deltas.as_deref())
                .map(|bytes| DeltasFile { file: files::name_of(&deltas_path), sha256: Digest::of(bytes) }),
            edits,
        })?;
        if text.len() as u64 > MAX_PATCH {
            let limit = files::size_in_words(MAX_PATCH);
            return Err(Error::input(format!("the patch would be larger than the {limit} that one may be"))
                .hint("plan for fewer cards at a time, and stack the patches"));
        }
        // Reading it back first means that no file is written which the reader would refuse.
        let patch = Patch::parse(text, path)?;
        match &deltas {
            Some(bytes) => files::write_output(&deltas_path, bytes, Access::Owner, force)?,
            None => remove_replaced(&deltas_path)?,
        }
        files::write_output(path, patch.text().as_bytes(), Access::Owner, force)?;
        remove_replaced(&signature_path(path))?;
        Ok(patch)
    }

    fn deltas(&self) -> Result<Option<Vec<u8>>> {
        let mut matrices = Vec::new();
        for change in &self.changes {
            if let Some(Factors { left, right, rank }) = &change.low_rank {
                let names = factor_names(change);
                matrices
                    .extend([(names.left, left.len() / rank, &left[..]), (names.right, *rank, &right[..])]);
            }
        }
        (!matrices.is_empty()).then(|| deltas::encode(&matrices)).transpose()
    }
}

fn describe(change: &Change, checkpoint: &Checkpoint) -> Result<Edit> {
    let mut after = Hasher::default();
    change.stream(checkpoint, |_, _, new| {
        after.update(new);
        Ok(())
    })?;
    let (tensor, _) = checkpoint.locate(&change.tensor)?;
    Ok(Edit {
        tensor: change.tensor.clone(),
        dtype: tensor.dtype.clone(),
        shape: tensor.shape.clone(),
        before: checkpoint.tensor_digest(&change.tensor)?,
        after: after.finish(),
        scale: change.scale.clone(),
        low_rank: change.low_rank.as_ref().map(|_| factor_names(change)),
    })
}

fn factor_names(change: &Change) -> FactorNames {
    FactorNames { left: format!("{}.left", change.tensor), right: format!("{}.right", change.tensor) }
}

fn deltas_path(patch: &Path) -> PathBuf {
    patch.with_extension("deltas")
}

fn check_outputs(path: &Path, force: bool) -> Result<()> {
    if path.extension().is_some_and(|extension| extension == "deltas" || extension == "safetensors") {
        return Err(
            Error::input(format!("a patch cannot be named {}", path.display())).hint("end it in .yaml")
        );
    }
    [path, &deltas_path(path), &signature_path(path)]
        .iter()
        .try_for_each(|path| files::check_output(path, force))?;
    // A damaged patch may be replaced too, so only the line that names the format is looked for.
    let names_format = |line: &str| line.contains("format") && line.contains(FORMAT);
    let is_replaceable = |text: String| text.is_empty() || text.lines().any(names_format);
    if path.exists() && !files::read_text(path, "a patch", MAX_PATCH).is_ok_and(is_replaceable) {
        return Err(Error::input(format!("{} is not a patch, so it is not replaced", path.display()))
            .hint("give the patch another name"));
    }
    Ok(())
}

/// Removes what belonged to the patch that `--force` replaces: it would not match the new one.
fn remove_replaced(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::io("remove", path, cause)),
        _ => Ok(()),
    }
}
