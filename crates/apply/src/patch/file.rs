//! A patch file that has been read, and the files that go with it.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use ldede_core::digest::Digest;
use ldede_core::evidence::Evidence;
use ldede_core::files::{self, MIB};
use ldede_core::{Error, Progress, Result};

use super::change::Change;
use super::deltas::Deltas;
use super::float;
use super::format::{Document, Edit};
use crate::checkpoint::Checkpoint;

/// How patches, ledgers and reports name their writer.
pub const TOOL: &str = concat!("ldede-patch ", env!("CARGO_PKG_VERSION"));
pub(super) const MAX_PATCH: u64 = 16 * MIB;

/// A well-formed patch file. Reading one says nothing about who wrote it.
#[derive(Clone, Debug)]
pub struct Patch {
    path: PathBuf,
    /// The file's exact bytes, which signatures cover and the ledger keeps.
    text: String,
    document: Document,
}

impl Patch {
    /// Reads the YAML file at `path`. Its deltas are not needed until it is applied.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::parse(files::text(Self::read_bytes(path)?, path, "a patch")?, path)
    }

    /// Its 32 hex digits.
    pub fn id(&self) -> &str {
        &self.document.id
    }

    /// Whether its planner found every card suppressed within the budget. None if it has no evidence.
    pub fn passed(&self) -> Option<bool> {
        self.evidence().map(|evidence| evidence.passed)
    }

    #[doc(hidden)]
    pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
        files::read(path, "a patch", MAX_PATCH)
    }

    /// `path` is where the text came from, and so where its deltas are.
    #[doc(hidden)]
    pub fn parse(text: String, path: &Path) -> Result<Self> {
        let document = Document::parse(&text).map_err(|error| error.at(path.display()))?;
        Ok(Self { path: path.into(), text, document })
    }

    #[doc(hidden)]
    pub fn path(&self) -> &Path {
        &self.path
    }

    #[doc(hidden)]
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The digest of the YAML file.
    #[doc(hidden)]
    pub fn digest(&self) -> Digest {
        Digest::of(self.text.as_bytes())
    }

    #[doc(hidden)]
    pub fn document(&self) -> &Document {
        &self.document
    }

    #[doc(hidden)]
    pub fn edits(&self) -> &[Edit] {
        &self.document.edits
    }

    #[doc(hidden)]
    pub fn evidence(&self) -> Option<&Evidence> {
        self.document.evidence.as_ref()
    }

    /// How far the patch moved the model on retain text, as its planner measured it.
    #[doc(hidden)]
    pub fn kl(&self) -> Option<f64> {
        Some(self.evidence()?.utility.as_ref()?.kl)
    }

    /// Whether both are one patch, however their files were saved.
    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        let states = |patch: &Self| (patch.document.model.before, patch.document.model.after);
        self.id() == other.id() && states(self) == states(other)
    }

    /// Where the deltas file should be and its digest, if the patch has one.
    #[doc(hidden)]
    pub fn deltas_file(&self) -> Option<(PathBuf, Digest)> {
        self.document.deltas.as_ref().map(|deltas| (self.path.with_file_name(&deltas.file), deltas.sha256))
    }

    /// Reads the deltas, and checks their digest and shapes.
    #[doc(hidden)]
    pub fn deltas(&self) -> Result<Deltas> {
        match self.deltas_file() {
            Some((path, digest)) => Deltas::read(&path, digest, self.edits()),
            None => Ok(Deltas::default()),
        }
    }

    /// The edits with their numbers, for a checkpoint that is at the patch's before state.
    #[doc(hidden)]
    pub fn changes(&self, checkpoint: &Checkpoint) -> Result<Vec<Change>> {
        let deltas = self.deltas()?;
        self.check_fit(checkpoint)?;
        let found = checkpoint.digest()?;
        if found != self.document.model.before {
            return Err(self.wrong_checkpoint(checkpoint, found));
        }
        self.edits().iter().map(|edit| deltas.change(edit)).collect()
    }

    /// Checks that every edited tensor is there, with the dtype and shape that the patch expects.
    pub(crate) fn check_fit(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.edits().iter().try_for_each(|edit| {
            check_target(checkpoint, edit).map_err(|error| error.at(checkpoint.layout().path().display()))
        })
    }

    /// The error for a checkpoint whose digest, `found`, is not the patch's before state.
    pub(crate) fn wrong_checkpoint(&self, checkpoint: &Checkpoint, found: Digest) -> Error {
        let (patch, model) = (self.path.display(), &self.document.model);
        let error = if found == model.after {
            Error::checkpoint(format!("{patch} is already applied to it")).hint("leave out --patch")
        } else {
            let expected = model.before;
            Error::checkpoint(format!(
                "wrong checkpoint: {patch} was made for {expected}, and this is {found}"
            ))
            .hint("stacked patches go on in the order they were planned; for other weights, plan again")
        };
        error.at(checkpoint.layout().path().display())
    }
}

fn check_target(checkpoint: &Checkpoint, Edit { tensor: name, dtype, shape, .. }: &Edit) -> Result<()> {
    let quantised = |form: &str| {
        Error::checkpoint(format!("tensor {name} is quantised (stored as {form})")).hint(float::QUANTISED)
    };
    let Some(tensor) = checkpoint.tensor(name) else {
        // GPTQ and AWQ, then compressed-tensors.
        let stem = name.strip_suffix("weight").unwrap_or(name);
        let packed = [format!("{stem}qweight"), format!("{stem}weight_packed")];
        if let Some(packed) = packed.iter().find(|packed| checkpoint.tensor(packed).is_some()) {
            return Err(quantised(packed));
        }
        let error = Error::checkpoint(format!("it has no tensor {name}, which the patch edits"));
        return Err(match checkpoint.names().min_by_key(|other| strsim::levenshtein(name, other)) {
            Some(nearest) => error.hint(format!("the nearest name is {nearest}")),
            None => error,
        });
    };
    if ["I", "U", "F8", "F6", "F4"].iter().any(|family| tensor.dtype.starts_with(family)) {
        return Err(quantised(&tensor.dtype));
    }
    if (&tensor.dtype, &tensor.shape) != (dtype, shape) {
        let found = format!("{} {:?}", tensor.dtype, tensor.shape);
        return Err(Error::checkpoint(format!(
            "tensor {name} is {found}, and the patch expects {dtype} {shape:?}"
        )));
    }
    Ok(())
}

pub fn signature_path(patch: &Path) -> PathBuf {
    files::suffixed(patch, ".sig")
}

/// The time, to the second.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_second(now.as_second()).unwrap_or(now)
}

/// Warns if `file`, which can bring suppressed data back, would be shipped with the model in `folder`.
pub fn warn_if_beside(folder: &Path, file: &Path, progress: &dyn Progress) {
    if folder.canonicalize().is_ok_and(|folder| files::resolved(file).starts_with(folder)) {
        progress.warn(&format!(
            "{} is in the model's folder; it can bring the suppressed data back, so do not ship it with the model",
            file.display()
        ));
    }
}
