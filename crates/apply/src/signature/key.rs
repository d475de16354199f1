//! Private keys.

use std::path::{Path, PathBuf};

use ldede_core::files::{self, Access, MIB};
use ldede_core::{Error, Result};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::{Namespace, Signature};

/// An OpenSSH private key, unlocked.
#[derive(Clone)]
pub struct SigningKey(PrivateKey);

impl std::fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SigningKey({})", self.0.fingerprint(HashAlg::Sha256))
    }
}

impl SigningKey {
    /// Reads an Ed25519, ECDSA or RSA private key in OpenSSH's format.
    pub fn open(path: impl AsRef<Path>, passphrase: Option<&str>) -> Result<Self> {
        let path = path.as_ref();
        let needed = || Error::input("it has a passphrase, and none was given").at(path.display());
        Self::read(path, || passphrase.map(Into::into).ok_or_else(needed))
    }

    /// `passphrase` is called only if the key has one.
    #[doc(hidden)]
    pub fn read(path: &Path, passphrase: impl FnOnce() -> Result<String>) -> Result<Self> {
        let refuse = |cause: &str| Error::input(cause).at(path.display());
        let text = files::read_text(path, "a key", MIB)?;
        let key = PrivateKey::from_openssh(files::without_bom(&text).trim()).map_err(|_| {
            if super::public_key(&text).is_some() {
                refuse("this is a public key").hint(
                    "name the private key; for one in an agent, use `ssh-keygen -Y sign -n ldede-patch`",
                )
            } else {
                refuse("not a private key in OpenSSH's format").hint(
                    "make one with `ssh-keygen -t ed25519`, or convert this one with `ssh-keygen -p -f KEY`",
                )
            }
        })?;
        if !key.is_encrypted() {
            return Ok(Self(key));
        }
        key.decrypt(passphrase()?).map(Self).map_err(|_| refuse("the passphrase is wrong"))
    }

    #[doc(hidden)]
    pub fn sign(&self, namespace: Namespace, message: &[u8]) -> Result<Signature> {
        let signed = self.0.sign(namespace.name(), HashAlg::Sha512, message);
        let armour = signed.and_then(|signature| signature.to_pem(LineEnding::LF)).map_err(|_| {
            Error::input(format!("cannot sign with this {} key", self.0.algorithm())).hint(
                "use Ed25519, ECDSA or RSA; for a hardware key, use `ssh-keygen -Y sign -n ldede-patch`",
            )
        })?;
        Signature::verify(&armour, namespace, message)
    }
}

/// Writes a new Ed25519 key with no passphrase into `folder`, and an `allowed_signers` file that
/// trusts it as `demo@example.com`. Returns those two paths.
pub fn throwaway_key(folder: &Path) -> Result<(PathBuf, PathBuf)> {
    let failed = |cause| Error::new(ldede_core::ErrorKind::Io, format!("cannot make a key: {cause}"));
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&rand::random()));
    let private = key.to_openssh(LineEnding::LF).map_err(failed)?;
    let line = format!("demo@example.com {}\n", key.public_key().to_openssh().map_err(failed)?);
    let (key_path, signers_path) = (folder.join("demo-key"), folder.join("allowed_signers"));
    files::write_output(&key_path, private.as_bytes(), Access::Owner, false)?;
    files::write_output(&signers_path, line.as_bytes(), Access::Everyone, false)?;
    Ok((key_path, signers_path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signature::Trust;

    #[test]
    fn a_throwaway_key_is_trusted_by_its_own_signers_file() {
        let folder = tempfile::tempdir().unwrap();
        let (key, signers) = throwaway_key(folder.path()).unwrap();
        let key = SigningKey::read(&key, || unreachable!("it has no passphrase")).unwrap();
        let signatures = [key.sign(Namespace::Patch, b"a patch").unwrap()];
        let approved =
            Trust::signers(&signers).unwrap().approve(&signatures, jiff::Timestamp::now()).unwrap();
        assert_eq!(approved[0].principals, ["demo@example.com"]);
    }
}
