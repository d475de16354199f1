use std::path::PathBuf;

use ldede_apply::scan_file::ScanFile;
use ldede_apply::store;
use ldede_core::wording::counted;

use super::common::DEFAULT_PATCH;
use super::keys;
use crate::cli::console::{Console, printable};
use crate::cli::outcome::Outcome;
use crate::{Patch, Progress, Result, Signed, SignedScan, SigningKey};

/// Sign a patch or a scan with an OpenSSH key, adding to any signatures in the .sig file beside it
///
/// A key's passphrase is read from LDEDE_PATCH_PASSPHRASE, or else asked for.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch sign patch.yaml --key ~/.ssh/id_ed25519")]
pub(in crate::cli) struct Sign {
    /// The patch, or what `scan -o` wrote [default: the project's newest patch, or patch.yaml]
    pub patch: Option<PathBuf>,

    /// An Ed25519, ECDSA or RSA private key [default in a project: yours among its signers]
    #[arg(long)]
    pub key: Option<PathBuf>,

    /// Replace the signatures that are there
    #[arg(long)]
    force: bool,
}

impl Sign {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let path = self.patch.as_deref().unwrap_or(DEFAULT_PATCH.as_ref());
        let patch = match Patch::read(path) {
            Ok(patch) => patch,
            Err(error) => return self.sign_scan(&ScanFile::read(path).map_err(|_| error)?, console),
        };
        let signed = store::sign_or_replace(&patch, &self.key(console)?, self.force)?;
        let Signed { patch: id, file, fingerprint, signatures, changed, passed, .. } = &signed;
        if *passed == Some(false) {
            console.warn(store::FAILED_ITS_TESTS);
        }
        let done =
            if *changed { format!("Signed patch {id}") } else { format!("Patch {id} is already signed") };
        let file = printable(&file.display().to_string());
        Outcome::new(
            format!("{done} with {fingerprint}\n{file} has {}", counted(*signatures, "signature")),
            &signed,
        )
    }

    fn key(&self, console: &Console) -> Result<SigningKey> {
        keys::unlock(self.key.as_deref().ok_or_else(keys::missing)?, console)
    }

    fn sign_scan(&self, scan: &ScanFile, console: &Console) -> Result<Outcome> {
        let signed = store::sign_scan_or_replace(scan, &self.key(console)?, self.force)?;
        let SignedScan { file, fingerprint, signatures, changed, .. } = &signed;
        if scan.record.is_finding() {
            console.warn("this scan has a finding");
        }
        let done = if *changed { "Signed the scan" } else { "The scan is already signed" };
        let file = printable(&file.display().to_string());
        Outcome::new(
            format!("{done} with {fingerprint}\n{file} has {}", counted(*signatures, "signature")),
            &signed,
        )
    }
}
