//! Revoked keys, in either form that `ssh-keygen -r` reads: a list of public keys, or a KRL.

use std::collections::BTreeSet;
use std::path::Path;

use ldede_core::files::{self, MIB};
use ldede_core::{Error, Result};
use sha2::{Digest as _, Sha256};
use ssh_key::{HashAlg, PublicKey};

/// The magic number and format version of OpenSSH's PROTOCOL.krl.
const KRL: &[u8] = b"SSHKRL\n\0\0\0\0\x01";
const CERTIFICATES: u8 = 1;
const KEYS: u8 = 2;
const SHA256_FINGERPRINTS: u8 = 5;

/// The keys' SHA-256 fingerprints.
#[derive(Clone, Debug, Default)]
pub(super) struct Revoked(BTreeSet<Vec<u8>>);

impl Revoked {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::read(path, "a list of revoked keys", 16 * MIB)?;
        let revoked = match bytes.strip_prefix(KRL) {
            Some(rest) => Self::from_krl(rest),
            None => Self::from_list(&String::from_utf8_lossy(&bytes)),
        };
        revoked.map_err(|error| error.at(path.display()))
    }

    pub fn contains(&self, key: &PublicKey) -> bool {
        self.0.contains(&fingerprint(key))
    }

    fn from_list(text: &str) -> Result<Self> {
        let read = |(number, line)| {
            let key = super::public_key(line);
            key.map(|key| fingerprint(&key))
                .ok_or_else(|| Error::input(format!("line {number}: not a public key")))
        };
        super::listed_lines(text).map(read).collect::<Result<_>>().map(Self)
    }

    fn from_krl(bytes: &[u8]) -> Result<Self> {
        // The list's own version, date and flags come first, then a reserved string and a comment.
        let mut rest = bytes.get(24..).ok_or_else(truncated)?;
        string(&mut rest)?;
        string(&mut rest)?;
        let mut revoked = BTreeSet::new();
        while let Some(&kind) = rest.split_off_first() {
            let mut section = string(&mut rest)?;
            while !section.is_empty() {
                match kind {
                    // No certificate is ever trusted, so none needs revoking.
                    CERTIFICATES => break,
                    KEYS => revoked.insert(Sha256::digest(string(&mut section)?).to_vec()),
                    SHA256_FINGERPRINTS => revoked.insert(string(&mut section)?.to_vec()),
                    _ => {
                        return Err(Error::input(format!("KRL sections of type {kind} are not supported"))
                            .hint("revoke by key or by SHA-256 fingerprint"));
                    }
                };
            }
        }
        Ok(Self(revoked))
    }
}

fn fingerprint(key: &PublicKey) -> Vec<u8> {
    key.fingerprint(HashAlg::Sha256).as_bytes().to_vec()
}

/// Takes one length-prefixed string from the front of `rest`.
fn string<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let (length, after) = rest.split_first_chunk().ok_or_else(truncated)?;
    let (string, after) =
        after.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(truncated)?;
    *rest = after;
    Ok(string)
}

fn truncated() -> Error {
    Error::input("the KRL is truncated")
}
