//! Arguments about keys: whose signatures count, and which key signs.

use std::path::{Path, PathBuf};

use ldede_apply::signature::SigningKey;

use crate::cli::console::Console;
use crate::{Error, Result, Trust};

const PASSPHRASE: &str = "LDEDE_PATCH_PASSPHRASE";

#[derive(clap::Args)]
#[command(next_help_heading = "Trust")]
pub(in crate::cli) struct TrustArgs {
    /// Require a signature by a key in this OpenSSH allowed_signers file
    #[arg(long, value_name = "FILE", env = "LDEDE_PATCH_SIGNERS")]
    pub signers: Option<PathBuf>,

    /// Reject the keys in this file: a list of public keys, or a KRL
    #[arg(long, value_name = "FILE")]
    revoked: Option<PathBuf>,

    /// Require this many distinct signers
    #[arg(long, value_name = "N", requires = "signers", value_parser = clap::value_parser!(u8).range(1..))]
    min_signers: Option<u8>,

    /// Require a signature by this principal; may be repeated
    #[arg(long, value_name = "NAME", requires = "signers")]
    principal: Vec<String>,
}

impl TrustArgs {
    pub fn read(&self) -> Result<Trust> {
        let mut trust = self.signers.as_deref().map_or_else(|| Ok(Trust::default()), Trust::signers)?;
        if let Some(revoked) = &self.revoked {
            trust = trust.revoking(revoked)?;
        }
        Ok(trust.requiring(self.min_signers.unwrap_or(0).into()).naming(self.principal.clone()))
    }
}

pub(super) fn missing() -> Error {
    Error::input("there is no key to sign with")
        .hint("name one with --key; `ssh-keygen -t ed25519 -f KEY` makes one")
}

/// Reads a private key, with its passphrase from the environment or the terminal.
pub(super) fn unlock(path: &Path, console: &Console) -> Result<SigningKey> {
    SigningKey::read(path, || match std::env::var(PASSPHRASE) {
        Ok(passphrase) => Ok(passphrase),
        Err(_) if console.interactive() => rpassword::prompt_password("Passphrase for the key: ")
            .map_err(|cause| Error::io("read the passphrase of", path, cause)),
        Err(_) => Err(Error::input(format!(
            "{} has a passphrase, and there is no terminal to ask on",
            path.display()
        ))
        .hint(format!("set {PASSPHRASE}"))),
    })
}
