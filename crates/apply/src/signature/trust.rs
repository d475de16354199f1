//! The policy that says whose signatures count, and how many are needed.

use std::path::Path;

use jiff::Timestamp;
use ldede_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Signature;
use super::revoked::Revoked;
use super::signers::{self, Allowed};

/// Whose signature a patch needs. The default needs none, but still refuses one that is wrong.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    allowed: Option<Vec<Allowed>>,
    revoked: Revoked,
    count: usize,
    principals: Vec<String>,
}

/// The key that made a valid signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    pub fingerprint: String,
    /// Its names in the `allowed_signers` file. There are none if it is not trusted.
    pub principals: Vec<String>,
    /// Why that file, or the list of revoked keys, does not admit it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objection: Option<String>,
}

impl std::fmt::Display for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.objection, self.principals.is_empty()) {
            (Some(objection), _) => write!(f, "the key {} {objection}", self.fingerprint),
            (None, true) => write!(f, "the unverified key {}", self.fingerprint),
            (None, false) => write!(f, "{} ({})", self.principals.join(", "), self.fingerprint),
        }
    }
}

impl Trust {
    /// Needs a signature by a key in this OpenSSH `allowed_signers` file.
    pub fn signers(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { allowed: Some(signers::read(path.as_ref())?), count: 1, ..Self::default() })
    }

    /// Rejects the keys in this file, which is a list of public keys or an OpenSSH KRL.
    pub fn revoking(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { revoked: Revoked::read(path.as_ref())?, ..self })
    }

    /// Needs at least this many trusted signers. Keys that share a principal count once.
    pub fn requiring(self, count: usize) -> Self {
        Self { count: count.max(self.count), ..self }
    }

    /// Needs a signature that is trusted for each of these names.
    #[doc(hidden)]
    pub fn naming(self, principals: Vec<String>) -> Self {
        Self { principals, ..self }
    }

    pub(crate) fn has_signers(&self) -> bool {
        self.allowed.is_some()
    }

    /// The signers of a patch, if they are enough at that time.
    #[doc(hidden)]
    pub fn approve(&self, signatures: &[Signature], time: Timestamp) -> Result<Vec<Signer>> {
        let signers: Vec<Signer> = signatures.iter().map(|signature| self.signer(signature, time)).collect();
        let objections: Vec<String> =
            signers.iter().filter(|signer| signer.objection.is_some()).map(Signer::to_string).collect();
        let trusted = distinct(&signers);
        let signed_by = |name: &&String| {
            let mut lines = signatures.iter().flat_map(|signature| self.admitting(signature, time));
            lines.any(|line| line.principals.matches(name))
        };
        let shortfall = if signatures.is_empty() && self.count > 0 {
            return Err(Error::untrusted("it is not signed, and a trusted signature is required")
                .hint("sign it: `ldede-patch sign PATCH --key KEY`"));
        } else if trusted == 0 && !objections.is_empty() {
            "it has no trusted signature".to_owned()
        } else if trusted < self.count {
            format!("it has {trusted} of the {} distinct trusted signers required", self.count)
        } else if let Some(name) = self.principals.iter().find(|name| !signed_by(name)) {
            format!("it has no trusted signature by {name}")
        } else {
            return Ok(signers);
        };
        Err(Error::untrusted([vec![shortfall], objections].concat().join("; ")))
    }

    #[doc(hidden)]
    pub fn signer(&self, signature: &Signature, time: Timestamp) -> Signer {
        let lines = self.admitting(signature, time);
        let principals: Vec<String> =
            lines.flat_map(|line| line.principals.names()).map(Into::into).collect();
        let objection = if self.revoked.contains(&signature.key) {
            Some("is revoked".into())
        } else if self.has_signers() && principals.is_empty() {
            let objection = self.lines_of(signature).find_map(|line| line.objection(signature, time));
            objection.or_else(|| Some("is not among the allowed signers".into()))
        } else {
            None
        };
        Signer { fingerprint: signature.fingerprint(), principals, objection }
    }

    fn lines_of(&self, signature: &Signature) -> impl Iterator<Item = &Allowed> {
        self.allowed.iter().flatten().filter(|line| line.has_key_of(signature))
    }

    fn admitting(&self, signature: &Signature, time: Timestamp) -> impl Iterator<Item = &Allowed> {
        let revoked = self.revoked.contains(&signature.key);
        self.lines_of(signature).filter(move |line| !revoked && line.objection(signature, time).is_none())
    }
}

/// How many people signed. Keys that share a principal count as one person.
fn distinct(signers: &[Signer]) -> usize {
    let mut people: Vec<Vec<&String>> = Vec::new();
    for signer in signers.iter().filter(|signer| !signer.principals.is_empty()) {
        let same = people.extract_if(.., |names| signer.principals.iter().any(|name| names.contains(&name)));
        let names = same.flatten().chain(&signer.principals).collect();
        people.push(names);
    }
    people.len()
}
