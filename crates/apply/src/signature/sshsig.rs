//! A signature, in the form that `ssh-keygen -Y sign` writes.

use std::path::Path;

use ldede_core::files::{self, MIB};
use ldede_core::{Error, Result};
use ssh_key::{HashAlg, LineEnding, PublicKey, SshSig};

const BEGIN: &str = "-----BEGIN SSH SIGNATURE-----";
const END: &str = "-----END SSH SIGNATURE-----";
const MAX_SIGNATURES: usize = 64;

/// What a signature is for. Separate namespaces let a key sign ledger entries without being able to approve patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namespace {
    Patch,
    Ledger,
    Scan,
}

impl Namespace {
    pub fn name(self) -> &'static str {
        match self {
            Self::Patch => "ldede-patch",
            Self::Ledger => "ldede-patch-ledger",
            Self::Scan => "ldede-patch-scan",
        }
    }
}

/// A signature that has been verified against its message. [`Trust`] decides whether its key is trusted.
#[derive(Clone, Debug)]
pub struct Signature {
    pub key: PublicKey,
    pub namespace: Namespace,
    armour: String,
}

impl Signature {
    /// Reads one armoured signature, and checks it against `message`.
    pub fn verify(armour: &str, namespace: Namespace, message: &[u8]) -> Result<Self> {
        let unreadable = |cause| Error::untrusted(format!("the signature cannot be read: {cause}"));
        let lines: Vec<&str> = armour.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let parsed = SshSig::from_pem(lines.join("\n")).map_err(unreadable)?;
        let key = PublicKey::from(parsed.public_key().clone());
        let signature = Self { key, namespace, armour: parsed.to_pem(LineEnding::LF).map_err(unreadable)? };
        let refuse =
            |cause: &str| Error::untrusted(format!("the signature by {} {cause}", signature.fingerprint()));
        if parsed.namespace() != namespace.name() {
            let (found, wanted) = (parsed.namespace(), namespace.name());
            return Err(refuse(&format!("was made for the namespace `{found}`, not `{wanted}`")));
        }
        let holds = |bytes: &[u8]| signature.key.verify(namespace.name(), bytes, &parsed).is_ok();
        if holds(message) {
            return Ok(signature);
        }
        if holds(String::from_utf8_lossy(message).replace("\r\n", "\n").as_bytes()) {
            return Err(refuse("does not match: the line ends became CRLF after signing")
                .hint("convert them back to LF; in Git, give the file `-text` in .gitattributes"));
        }
        Err(refuse("does not match: the signed bytes have changed"))
    }

    /// As [`Self::verify`], for a file of one or more signatures, one after another.
    pub fn verify_all(file: &[u8], namespace: Namespace, message: &[u8]) -> Result<Vec<Self>> {
        let text = String::from_utf8_lossy(file);
        let blocks: Vec<&str> = files::without_bom(&text).trim().split_inclusive(END).collect();
        if blocks.is_empty() || !blocks.iter().all(|block| block.trim_start().starts_with(BEGIN)) {
            return Err(Error::untrusted("it holds something other than OpenSSH signatures"));
        }
        if blocks.len() > MAX_SIGNATURES {
            return Err(Error::untrusted(format!("it holds more than {MAX_SIGNATURES} signatures")));
        }
        blocks.into_iter().map(|block| Self::verify(block, namespace, message)).collect()
    }

    /// Verifies the signatures in the `.sig` file beside `path`, whose bytes are `message`. Empty if there is no file.
    pub fn beside(path: &Path, namespace: Namespace, message: &[u8]) -> Result<Vec<Self>> {
        let path = files::suffixed(path, ".sig");
        if !files::exists(&path) {
            return Ok(Vec::new());
        }
        let file = files::read(&path, "a signature file", MIB)?;
        Self::verify_all(&file, namespace, message).map_err(|error| error.at(path.display()))
    }

    /// As `ssh-keygen -Y sign` writes it.
    pub fn armour(&self) -> &str {
        &self.armour
    }

    /// The key's fingerprint, as `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.key.fingerprint(HashAlg::Sha256).to_string()
    }
}

/// Reads `TYPE BASE64`, and passes over a comment.
pub(super) fn public_key(text: &str) -> Option<PublicKey> {
    let words: Vec<&str> = text.split_whitespace().take(2).collect();
    PublicKey::from_openssh(&words.join(" ")).ok()
}

/// The lines of a key list that are neither blank nor comments, each with its number.
pub(super) fn listed_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(files::without_bom(text).lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}
