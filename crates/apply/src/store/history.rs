//! The state that a ledger's entries add up to, and how a checkpoint's bytes compare with it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ldede_core::{Digest, Error, Progress, Result};
use serde::Serialize;

use super::entry::{Action, Entry, KeptPatch};
use crate::checkpoint::Checkpoint;
use crate::patch::Patch;

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Oldest first.
    pub applied: Vec<Applied>,
    /// The expected digest of each tensor that an entry touched.
    tensors: BTreeMap<String, Digest>,
    /// The first digest measured since the weights were last replaced. The checkpoint is compared with this as well as
    /// `anchor`, so that a later entry cannot vouch for a change that no patch made.
    root: Option<Anchor>,
    /// The last digest known.
    anchor: Option<Anchor>,
}

#[derive(Clone, Debug)]
pub struct Applied {
    pub patch: Arc<Patch>,
    /// The digest of the patch's file.
    pub digest: Digest,
    /// The sequence number of the entry that applied it.
    pub sequence: usize,
    pub transaction: String,
    pub undo: Option<PathBuf>,
    pub finalized: bool,
}

/// The whole checkpoint's digest at some entry. To compare it, tensors changed since then count with their old digests.
#[derive(Clone, Debug)]
struct Anchor {
    digest: Digest,
    /// False if `digest` is only what a patch expected, and was never computed from the files.
    measured: bool,
    /// The digests, at that entry, of the tensors that have changed since.
    tensors: BTreeMap<String, Digest>,
}

impl Anchor {
    fn measured(digest: Digest) -> Self {
        Self { digest, measured: true, tensors: BTreeMap::new() }
    }

    fn holds(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let then = self.tensors.iter().map(|(name, &digest)| (name.as_str(), digest)).collect();
        Ok(checkpoint.digest_with(&then)? == self.digest)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    NoLedger,
    Agrees,
    /// The edited tensors agree. The others were never measured, and are not those the patch was made for.
    Unmeasured,
    Drifted,
}

/// What the bytes show of a patch that the ledger has as applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Applied,
    /// Its tensors are as they were before it.
    Absent,
    Altered,
}

impl History {
    /// Takes in one more entry, and gives the patch that it concerns.
    pub(super) fn replay(&mut self, entry: &Entry) -> Result<Option<Arc<Patch>>> {
        if let Some(lost) = &entry.lost {
            let mut applied = std::mem::take(&mut self.applied);
            applied.retain(|applied| !lost.contains(&applied.digest));
            *self = Self { applied, ..Self::default() };
        }
        if let Some(Anchor { digest, measured: true, tensors }) = &self.anchor
            && tensors.is_empty()
            && entry.before.is_some_and(|before| before != *digest)
        {
            return Err(Error::untrusted("it does not begin where the entry before it ended"));
        }
        if entry.action == Action::Apply && self.root.is_none() {
            self.root = entry.before.map(Anchor::measured);
        }
        let patch = match (entry.action, &entry.patch) {
            (Action::Merge, None) if entry.sequence == 1 || entry.lost.is_some() => None,
            (Action::Override, None)
                if entry.overrides.as_ref().is_some_and(|decision| !decision.signatures.is_empty())
                    && entry.before == entry.after =>
            {
                None
            }
            (Action::Retest, None) if entry.scan.is_some() && entry.before == entry.after => None,
            (Action::Merge | Action::Retest | Action::Override, _) | (_, None) => {
                return Err(Error::untrusted("it makes no sense at that place"));
            }
            (_, Some(kept)) => Some(self.replay_patch(entry, kept)?),
        };
        if let Some(digest) = entry.after {
            self.root.get_or_insert(Anchor::measured(digest));
            self.anchor = Some(Anchor::measured(digest));
        }
        Ok(patch)
    }

    fn replay_patch(&mut self, entry: &Entry, kept: &KeptPatch) -> Result<Arc<Patch>> {
        let position = self.applied.iter().position(|applied| applied.digest == kept.sha256);
        let patch = match (position, &kept.text) {
            (Some(position), None) if entry.action != Action::Apply => self.applied[position].patch.clone(),
            (None, Some(text))
                if entry.action != Action::Finalize && Digest::of(text.as_bytes()) == kept.sha256 =>
            {
                let parsed = Patch::parse(text.clone(), &kept.path);
                Arc::new(parsed.map_err(|error| Error::untrusted(error.to_string()))?)
            }
            _ => return Err(Error::untrusted("its patch is altered, applied twice or not applied")),
        };
        let model = &patch.document().model;
        let named = |measured: Option<Digest>, stated| measured.is_none_or(|measured| measured == stated);
        if patch.id() != kept.id
            || entry.action == Action::Apply
                && !(named(entry.before, model.before) && named(entry.after, model.after))
        {
            return Err(Error::untrusted("it disagrees with its own patch"));
        }
        match (entry.action, position) {
            (Action::Apply, _) => {
                self.replace(
                    model.before,
                    patch.edits().iter().map(|edit| (&edit.tensor, edit.before, edit.after)),
                );
                self.applied.push(Applied {
                    patch: patch.clone(),
                    digest: kept.sha256,
                    sequence: entry.sequence,
                    transaction: entry.transaction.clone(),
                    undo: entry.undo.clone(),
                    finalized: false,
                });
            }
            (Action::Finalize, Some(position)) => self.applied[position].finalized = true,
            _ => {
                self.replace(
                    model.after,
                    patch.edits().iter().map(|edit| (&edit.tensor, edit.after, edit.before)),
                );
                self.applied.retain(|applied| applied.digest != kept.sha256);
            }
        }
        Ok(patch)
    }

    /// Notes that tensors went from one digest to another, in a checkpoint that should have been `expected`.
    fn replace<'a>(&mut self, expected: Digest, changes: impl Iterator<Item = (&'a String, Digest, Digest)>) {
        self.anchor.get_or_insert(Anchor { measured: false, ..Anchor::measured(expected) });
        for (name, old, new) in changes {
            for anchor in self.root.iter_mut().chain(&mut self.anchor) {
                anchor.tensors.entry(name.clone()).or_insert(old);
            }
            self.tensors.insert(name.clone(), new);
        }
    }

    /// The digest that the checkpoint had before its patches.
    pub fn root(&self) -> Option<Digest> {
        self.root.as_ref().map(|root| root.digest)
    }

    pub fn find(&self, patch: &Patch) -> Option<&Applied> {
        self.applied.iter().rfind(|applied| applied.patch.is(patch))
    }

    /// The sum of the KL divergences that the applied patches report.
    pub fn kl(&self) -> f64 {
        self.applied.iter().filter_map(|applied| applied.patch.kl()).fold(0.0, |sum, kl| sum + kl)
    }

    /// Compares the bytes with the ledger: all of them, or if `quick` the tensors that it has touched.
    pub fn compare(
        &self,
        checkpoint: &Checkpoint,
        quick: bool,
        progress: &dyn Progress,
    ) -> Result<Agreement> {
        let Some(anchor) = &self.anchor else { return Ok(Agreement::NoLedger) };
        checkpoint.measure(
            checkpoint.names().filter(|name| !quick || self.tensors.contains_key(*name)),
            progress,
        )?;
        if !self.tensors.keys().all(|name| self.expects(checkpoint, name)) {
            return Ok(Agreement::Drifted);
        }
        let root = self.root.as_ref().unwrap_or(anchor);
        Ok(if quick || anchor.holds(checkpoint)? && root.holds(checkpoint)? {
            Agreement::Agrees
        } else if anchor.measured {
            Agreement::Drifted
        } else {
            Agreement::Unmeasured
        })
    }

    /// Whether the weights differ from what the ledger expects. If `quick`, only the tensors of `patch` are read.
    pub(super) fn has_drifted(&self, checkpoint: &Checkpoint, patch: &Patch, quick: bool) -> Result<bool> {
        if quick {
            return Ok(!patch.edits().iter().all(|edit| self.expects(checkpoint, &edit.tensor)));
        }
        Ok(self.compare(checkpoint, false, &ldede_core::Silent)? == Agreement::Drifted)
    }

    fn expects(&self, checkpoint: &Checkpoint, name: &str) -> bool {
        self.tensors.get(name).is_none_or(|&expected| checkpoint.tensor_digest(name).ok() == Some(expected))
    }

    /// Whether each of [`Self::applied`] is still in the weights, found by undoing their digests from the last back.
    pub fn presence(&self, checkpoint: &Checkpoint) -> Vec<Presence> {
        let mut beneath = BTreeMap::<&str, Digest>::new();
        let mut found = Vec::new();
        for Applied { patch, .. } in self.applied.iter().rev() {
            let digest =
                |name: &str| beneath.get(name).copied().or_else(|| checkpoint.tensor_digest(name).ok());
            found.push(if patch.edits().iter().all(|edit| digest(&edit.tensor) == Some(edit.after)) {
                beneath.extend(patch.edits().iter().map(|edit| (edit.tensor.as_str(), edit.before)));
                Presence::Applied
            } else if patch.edits().iter().all(|edit| digest(&edit.tensor) == Some(edit.before)) {
                Presence::Absent
            } else {
                Presence::Altered
            });
        }
        found.reverse();
        found
    }

    /// The digests of the applied patches that the bytes no longer show.
    pub(super) fn lost(&self, checkpoint: &Checkpoint) -> Vec<Digest> {
        let shown = self.applied.iter().zip(self.presence(checkpoint));
        shown
            .filter(|(_, presence)| *presence != Presence::Applied)
            .map(|(applied, _)| applied.digest)
            .collect()
    }
}

pub(super) fn drifted(checkpoint: &Checkpoint) -> Error {
    let path = checkpoint.layout().path();
    Error::untrusted("the weights have drifted from the ledger: something else changed them")
        .at(path.display())
        .hint(format!("`ldede-patch status {}` shows which patches are still there", path.display()))
}

pub(super) fn none_applied(checkpoint: &Checkpoint) -> Error {
    Error::input("its ledger has no applied patch").at(checkpoint.layout().path().display())
}
