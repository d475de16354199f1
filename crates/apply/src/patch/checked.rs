//! A patch that may be applied.

use std::path::Path;

use ldede_core::digest::Hasher;
use ldede_core::{Error, Result, files};

use super::{Deltas, Edit, Patch, deltas, now};
use crate::checkpoint::Checkpoint;
use crate::signature::{Namespace, Signature, Signer, Trust};

/// A patch whose signatures and deltas have been checked.
///
/// It holds both files in memory, so the bytes that were checked are the bytes that are applied.
#[derive(Debug)]
pub struct CheckedPatch {
    #[doc(hidden)]
    pub patch: Patch,
    /// `None` if the file was not there.
    deltas: Option<Deltas>,
    pub(crate) signatures: Vec<Signature>,
    #[doc(hidden)]
    pub signers: Vec<Signer>,
    /// It was checked against an `allowed_signers` file.
    #[doc(hidden)]
    pub trusted: bool,
}

impl CheckedPatch {
    /// Reads the patch at `path`, with its deltas and any signatures beside it, if `trust` admits it.
    pub fn read(path: impl AsRef<Path>, trust: &Trust) -> Result<Self> {
        let checked = Self::read_even_if_finalized(path.as_ref(), trust)?;
        checked.deltas()?;
        Ok(checked)
    }

    /// As [`Self::read`], but missing deltas are an error only once they are needed.
    #[doc(hidden)]
    pub fn read_even_if_finalized(path: &Path, trust: &Trust) -> Result<Self> {
        let bytes = Patch::read_bytes(path)?;
        // Signatures come first, so that a damaged patch is called tampered with, not malformed.
        let signatures = read_signatures(path, &bytes)?;
        let signers = trust.approve(&signatures, now()).map_err(|error| error.at(path.display()))?;
        let patch = Patch::parse(files::text(bytes, path, "a patch")?, path)?;
        let gone = patch.deltas_file().is_some_and(|(path, _)| !files::exists(&path));
        let deltas = (!gone).then(|| patch.deltas()).transpose()?;
        Ok(Self { deltas, patch, signatures, signers, trusted: trust.has_signers() })
    }

    #[doc(hidden)]
    pub fn deltas(&self) -> Result<&Deltas> {
        self.deltas.as_ref().ok_or_else(|| {
            let (path, _) = self.patch.deltas_file().unzip();
            Error::input(format!("{} is missing", path.unwrap_or_default().display())).hint(deltas::BESIDE)
        })
    }

    /// As [`Change::stream`](super::Change::stream), and fails at the end if the after digest is not met.
    pub(crate) fn stream(
        &self,
        edit: &Edit,
        checkpoint: &Checkpoint,
        mut visit: impl FnMut(usize, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut after = Hasher::default();
        self.deltas()?.change(edit)?.stream(checkpoint, |offset, old, new| {
            after.update(new);
            visit(offset, old, new)
        })?;
        if after.finish() == edit.after {
            return Ok(());
        }
        let cause =
            format!("its edit to tensor {} does not give the after digest that it states", edit.tensor);
        Err(Error::untrusted(cause).at(self.patch.path().display()))
    }
}

/// The signatures beside the patch at `path`, all of which hold for `bytes`.
pub(crate) fn read_signatures(path: &Path, bytes: &[u8]) -> Result<Vec<Signature>> {
    Signature::beside(path, Namespace::Patch, bytes)
}
