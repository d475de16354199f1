use std::path::PathBuf;

use ldede_apply::scan_file::ScanFile;
use ldede_apply::store;
use ldede_core::wording::counted;

use super::common::DEFAULT_PATCH;
use super::keys;
use crate::cli::console::{Console, printable};
use crate::cli::outcome::Outcome;
use crate::{Patch, Progress, Result, Signed, SignedScan};

/// Sign a patch or a scan with an OpenSSH key, adding to any signatures in the .sig file beside it
///
/// A key's passphrase is read from LDEDE_PATCH_PASSPHRASE, or else asked for.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch sign patch.yaml --key ~/.ssh/id_ed25519")]
pub(in crate::cli) struct Sign {
    /// The patch, or what `scan -o` wrote
    #[arg(default_value = DEFAULT_PATCH)]
    patch: PathBuf,

    /// An Ed25519, ECDSA or RSA private key
    #[arg(long)]
    key: PathBuf,

    /// Replace the signatures that are there
    #[arg(long)]
    force: bool,
}

impl Sign {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let patch = match Patch::read(&self.patch) {
            Ok(patch) => patch,
            Err(error) => return self.sign_scan(&ScanFile::read(&self.patch).map_err(|_| error)?, console),
        };
        let signed = store::sign_or_replace(&patch, &keys::unlock(&self.key, console)?, self.force)?;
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

    fn sign_scan(&self, scan: &ScanFile, console: &Console) -> Result<Outcome> {
        let signed = store::sign_scan_or_replace(scan, &keys::unlock(&self.key, console)?, self.force)?;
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
