//! Adding a signature to a patch or a scan.

use std::fs::File;
use std::path::{Path, PathBuf};

use ldede_core::files::{self, Access};
use ldede_core::{Error, Result};
use serde::{Serialize, Serializer};

use crate::patch::{self, Patch};
use crate::scan_file::ScanFile;
use crate::signature::{Namespace, Signature, SigningKey};

/// What [`sign`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Signed {
    /// The patch's id.
    pub patch: String,
    /// The file that holds the signatures.
    #[serde(serialize_with = "lossy")]
    pub file: PathBuf,
    /// The key's fingerprint, as `ssh-keygen -l` prints it.
    pub fingerprint: String,
    /// How many the file now holds.
    pub signatures: usize,
    /// False if this key had signed already.
    pub changed: bool,
    /// As [`Patch::passed`]. A patch that failed its tests can be signed.
    pub passed: Option<bool>,
}

/// What [`sign_scan`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SignedScan {
    /// The file that holds the signatures.
    #[serde(serialize_with = "lossy")]
    pub file: PathBuf,
    /// The key's fingerprint, as `ssh-keygen -l` prints it.
    pub fingerprint: String,
    /// How many the file now holds.
    pub signatures: usize,
    /// False if this key had signed already.
    pub changed: bool,
}

fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// Signs `patch` with `key`, and adds the signature to those in the `.sig` file beside it.
pub fn sign(patch: &Patch, key: &SigningKey) -> Result<Signed> {
    sign_or_replace(patch, key, false)
}

/// As [`sign`]; with `replace`, the signatures that are there are dropped.
pub fn sign_or_replace(patch: &Patch, key: &SigningKey, replace: bool) -> Result<Signed> {
    patch.deltas()?;
    let SignedScan { file, fingerprint, signatures, changed } =
        add_signature(patch.path(), patch.text(), Namespace::Patch, key, replace)?;
    Ok(Signed { patch: patch.id().into(), file, fingerprint, signatures, changed, passed: patch.passed() })
}

/// Signs the result of a scan, as `scan -o` writes it, and adds the signature to those in the `.sig` file beside it.
pub fn sign_scan(path: impl AsRef<Path>, key: &SigningKey) -> Result<SignedScan> {
    sign_scan_or_replace(&ScanFile::read(path.as_ref())?, key, false)
}

pub fn sign_scan_or_replace(scan: &ScanFile, key: &SigningKey, replace: bool) -> Result<SignedScan> {
    scan.check_shareable()?;
    add_signature(&scan.path, &scan.text, Namespace::Scan, key, replace)
}

fn add_signature(
    path: &Path,
    text: &str,
    namespace: Namespace,
    key: &SigningKey,
    replace: bool,
) -> Result<SignedScan> {
    let signature = key.sign(namespace, text.as_bytes())?;
    let _lock = wait_for_other_signers(path)?;
    let mut signatures = if replace {
        Vec::new()
    } else {
        Signature::beside(path, namespace, text.as_bytes())
            .map_err(|error| error.hint("pass --force to replace it"))?
    };
    let file = patch::signature_path(path);
    let fingerprint = signature.fingerprint();
    let changed = !signatures.iter().any(|earlier| earlier.fingerprint() == fingerprint);
    if changed {
        signatures.push(signature);
        let text: String = signatures.iter().map(Signature::armour).collect();
        files::write_output(&file, text.as_bytes(), Access::Everyone, true)?;
    }
    Ok(SignedScan { file, fingerprint, signatures: signatures.len(), changed })
}

/// The signature file is replaced by a rename, so the lock is on the signed file, which stays.
fn wait_for_other_signers(path: &Path) -> Result<File> {
    // NFS locks only a file that is open for writing.
    let file = File::options().read(true).write(true).open(path).or_else(|_| File::open(path));
    let file = file.map_err(|cause| Error::reading(path, cause))?;
    // A file system with no locks can still be signed on.
    let _ = file.lock();
    Ok(file)
}
