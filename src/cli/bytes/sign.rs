use std::path::PathBuf;

use serde_json::json;

use super::{DEFAULT_PATCH, keys};
use crate::cli::console::printable;
use crate::cli::{Console, Outcome};
use crate::files::{self, Access};
use crate::signature::{Namespace, Signature};
use crate::wording::counted;
use crate::{Patch, Progress, Result, patch};

/// Sign a patch with an OpenSSH key, adding to any signatures in PATCH.sig
///
/// A key's passphrase is read from LDEDE_PATCH_PASSPHRASE, or else asked for.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch sign patch.yaml --key ~/.ssh/id_ed25519")]
pub(in crate::cli) struct Sign {
    /// The patch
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
        let patch = Patch::read(&self.patch)?;
        patch.deltas()?;
        let (path, bytes) = (patch::signature_path(&self.patch), patch.text().as_bytes());
        let signature = keys::unlock(&self.key, console)?.sign(Namespace::Patch, bytes)?;
        let mut signatures = if self.force {
            Vec::new()
        } else {
            patch::read_signatures(&self.patch, bytes)
                .map_err(|error| error.hint("pass --force to replace it"))?
        };
        let fingerprint = signature.fingerprint();
        let changed = !signatures.iter().any(|earlier| earlier.fingerprint() == fingerprint);
        if changed {
            signatures.push(signature);
            let text: String = signatures.iter().map(Signature::armour).collect();
            files::write_output(&path, text.as_bytes(), Access::Everyone, true)?;
        }
        if patch.evidence().is_some_and(|evidence| !evidence.passed) {
            console.warn("the patch did not pass its own tests; `ldede-patch show` says why");
        }
        let (id, path) = (patch.id(), path.display().to_string());
        let done =
            if changed { format!("Signed patch {id}") } else { format!("Patch {id} is already signed") };
        let text = format!(
            "{done} with {fingerprint}\n{} has {}",
            printable(&path),
            counted(signatures.len(), "signature")
        );
        let document = json!({
            "patch": id, "file": path, "fingerprint": fingerprint, "signatures": signatures.len(), "changed": changed,
        });
        Outcome::new(text, document)
    }
}
