//! One entry of the ledger, and the line that holds it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::Timestamp;
use ldede_core::digest::{self, Digest};
use ldede_core::evidence::{Binding, CardRecord};
use ldede_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Options;
use crate::patch::{self, Patch};
use crate::signature::{Namespace, Signature, Signer};

/// An entry has the oldest format that can hold it, so that older versions open every ledger that they can understand.
const FORMATS: [&str; 3] = ["ldede-ledger/1", "ldede-ledger/2", "ldede-ledger/3"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Apply,
    Rollback,
    Finalize,
    Merge,
    Retest,
    Override,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Rollback => "rollback",
            Self::Finalize => "finalize",
            Self::Merge => "merge",
            Self::Retest => "retest",
            Self::Override => "override",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrustLevel {
    /// The signatures met an `allowed_signers` file.
    Trusted,
    Unverified,
}

/// What happened. docs/formats.md describes each field.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub format: String,
    pub sequence: usize,
    pub previous: Option<Digest>,
    pub transaction: String,
    pub action: Action,
    pub time: String,
    pub tool: String,
    pub who: Option<String>,
    pub reason: Option<String>,
    /// The checkpoint's digests, where they were measured.
    pub before: Option<Digest>,
    pub after: Option<Digest>,
    pub quick: bool,
    /// Present if the weights were replaced, by the tool or outside it: the digests of the patches that they lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<Vec<Digest>>,
    /// Present if the tool itself replaced the weights, with a fresh copy: the ids of the patches in `lost`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supersedes: Option<Vec<String>>,
    /// The ids of earlier cards that were mistakes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trust: Option<TrustLevel>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signers: Vec<Signer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied_from: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<Adapter>,
    /// The cards in a merge's base, as earlier versions listed them in place of continuing its ledger.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub base_cards: Vec<CardRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroyed: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_found: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<KeptPatch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scan: Option<KeptScan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Override>,
}

/// A decision that the hits so far on one card are false.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Override {
    pub card: String,
    /// The attacks that had the hits. Their later hits on the same weights are false too.
    pub attacks: BTreeSet<String>,
    /// Of [`Entry::statement`]. They are in the namespace of patches, since this approves what a test would not.
    pub signatures: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptScan {
    pub sha256: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<String>,
    /// For a scan of a GGUF file or a server: whether that copy matched the checkpoint when the entry was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binding: Option<Binding>,
    /// Where a scanned GGUF file was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adapter {
    pub path: PathBuf,
    pub sha256: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptPatch {
    pub id: String,
    pub sha256: Digest,
    pub path: PathBuf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<String>,
    /// Left out when the ledger already has the patch as applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl KeptPatch {
    pub fn new(patch: &Patch, with_text: bool) -> Self {
        Self {
            id: patch.id().into(),
            sha256: patch.digest(),
            path: ldede_core::files::resolved(patch.path()),
            signatures: Vec::new(),
            text: with_text.then(|| patch.text().into()),
        }
    }
}

impl Entry {
    /// A blank first entry of a ledger, for the caller to fill in.
    pub(super) fn first(action: Action, options: &Options) -> Self {
        Self {
            format: String::new(),
            sequence: 1,
            previous: None,
            transaction: digest::random_id(),
            action,
            time: patch::now().to_string(),
            tool: patch::TOOL.into(),
            who: options.who.clone(),
            reason: options.reason.clone(),
            before: None,
            after: None,
            quick: options.quick,
            lost: None,
            supersedes: None,
            withdrawn: Vec::new(),
            trust: None,
            signers: Vec::new(),
            passed: None,
            undo: None,
            copied_from: None,
            adapter: None,
            base_cards: Vec::new(),
            destroyed: Vec::new(),
            not_found: Vec::new(),
            patch: None,
            scan: None,
            overrides: None,
        }
    }

    /// What the signers of an override sign. It names the entry before, so it cannot be used again.
    pub fn statement(&self, card: &str, attacks: &BTreeSet<String>) -> String {
        serde_json::json!(["ldede-override/1", self.previous, card, attacks, self.reason]).to_string()
    }

    pub fn follows_outside_change(&self) -> bool {
        self.lost.is_some() && self.supersedes.is_none()
    }

    /// Signs the entry, if the options have a key, and gives its line.
    pub(super) fn seal(mut self, options: &Options) -> Result<Line> {
        let version = match self.action {
            Action::Override => 3,
            Action::Merge if self.sequence > 1 => 3,
            Action::Retest => 2,
            _ => 1,
        };
        self.format = FORMATS[version - 1].into();
        let unwritable = |cause| Error::input(format!("the ledger entry cannot be written: {cause}"));
        let body = serde_json::to_string(&self).map_err(unwritable)?;
        let signature =
            options.key.as_ref().map(|key| key.sign(Namespace::Ledger, body.as_bytes())).transpose()?;
        let armour = serde_json::to_string(&signature.as_ref().map(Signature::armour)).map_err(unwritable)?;
        let rest = format!("{body}\t{armour}");
        Line::parse(&format!("{}\t{rest}\n", Digest::of(rest.as_bytes())))
    }
}

/// `digest TAB entry TAB signature LF`. The digest covers what lies between the first tab and the LF.
#[derive(Clone, Debug)]
pub struct Line {
    pub text: String,
    pub digest: Digest,
    pub entry: Entry,
    pub time: Timestamp,
    pub signature: Option<Signature>,
}

impl Line {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let altered = || Error::untrusted("it does not match its digest, so it was altered or damaged");
        let (stated, rest) =
            text.strip_suffix('\n').and_then(|line| line.split_once('\t')).ok_or_else(altered)?;
        let digest = Digest::of(rest.as_bytes());
        if stated != digest.to_string() {
            return Err(if rest.ends_with('\r') {
                altered().hint("its line ends became CRLF; convert them back")
            } else {
                altered()
            });
        }
        let (body, armour) = rest.split_once('\t').ok_or_else(altered)?;
        let malformed = |cause| Error::untrusted(format!("it is not a ledger entry: {cause}"));
        #[derive(Deserialize)]
        struct Versioned {
            format: String,
        }
        let Versioned { format } = serde_json::from_str(body).map_err(malformed)?;
        if !FORMATS.contains(&format.as_str()) {
            let cause = format!("its format is {format}, and this version reads {}", FORMATS.join(", "));
            return Err(Error::input(cause).hint("upgrade ldede-patch"));
        }
        let entry: Entry = serde_json::from_str(body).map_err(malformed)?;
        if !digest::is_id(&entry.transaction) {
            return Err(Error::untrusted("its transaction is not 32 hex digits"));
        }
        let time = entry.time.parse().map_err(|_| Error::untrusted("its time is not RFC 3339"))?;
        let armour: Option<String> = serde_json::from_str(armour).map_err(malformed)?;
        let signature = armour.map(|armour| Signature::verify(&armour, Namespace::Ledger, body.as_bytes()));
        Ok(Self { text: text.into(), digest, entry, time, signature: signature.transpose()? })
    }
}
