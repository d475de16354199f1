//! What a loader would run now, and how that differs from what a test was made with.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ldede_core::evidence::Evidence;
use ldede_core::{Digest, Result};

use crate::checkpoint::behaviour::FIRST_SETTINGS;
use crate::checkpoint::{Checkpoint, digest_of_file};

pub(super) struct OnDisk {
    pub weights: Digest,
    /// An adapter, or weights that a loader would prefer. No test of the checkpoint covers those.
    pub overriding: BTreeSet<String>,
    folder: PathBuf,
    settings: BTreeMap<String, String>,
}

/// The names of the config and tokenizer files, grouped by how each compares with the digest that a test recorded.
#[derive(Debug, Default)]
pub(super) struct Comparison {
    pub same: Vec<String>,
    pub changed: Vec<String>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
    /// The folder has no settings at all, as when weights are archived alone, so nothing can load it.
    pub not_found: Vec<String>,
    /// The test's version did not record such files, so they may have been there all along.
    pub unrecorded: Vec<String>,
}

impl Comparison {
    pub fn differs(&self) -> bool {
        !(self.changed.is_empty() && self.added.is_empty() && self.removed.is_empty())
    }
}

impl OnDisk {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        Ok(Self {
            weights: checkpoint.digest()?,
            overriding: checkpoint.overriding_files(),
            folder: checkpoint.folder().to_owned(),
            settings: checkpoint.setting_digests()?,
        })
    }

    pub fn compare_patch(&self, evidence: Option<&Evidence>) -> Comparison {
        evidence
            .map_or_else(Comparison::default, |evidence| self.compare(&evidence.files, evidence.all_files))
    }

    /// Compares the files on disk with the digests that a test `stated`. Unless `all_files`, the test could only have
    /// recorded [`FIRST_SETTINGS`].
    pub fn compare(&self, stated: &BTreeMap<String, String>, all_files: bool) -> Comparison {
        let mut found = Comparison::default();
        if stated.is_empty() && !all_files {
            return found;
        }
        for (name, digest) in
            stated.iter().filter(|(name, _)| !is_weights(name) || self.settings.contains_key(*name))
        {
            let list = match self.digest_of(name) {
                Some(now) if now == *digest => &mut found.same,
                Some(_) => &mut found.changed,
                None if self.settings.is_empty() => &mut found.not_found,
                None => &mut found.removed,
            };
            list.push(name.clone());
        }
        for name in self.settings.keys().filter(|name| !stated.contains_key(*name)) {
            let recordable = all_files || FIRST_SETTINGS.contains(&name.as_str());
            if recordable { &mut found.added } else { &mut found.unrecorded }.push(name.clone());
        }
        found.added.extend(self.overriding.iter().filter(|name| !stated.contains_key(*name)).cloned());
        found
    }

    fn digest_of(&self, name: &str) -> Option<String> {
        if let Some(known) = self.settings.get(name) {
            return Some(known.clone());
        }
        // A patch cannot send the audit to read outside the model's folder.
        let plain = Path::new(name).file_name().is_some_and(|file| file == name);
        plain.then(|| digest_of_file(&self.folder.join(name)).ok())?.map(|digest| digest.to_string())
    }
}

/// Whether a test recorded this as an overriding file. Taking one away leaves the weights that were tested.
fn is_weights(name: &str) -> bool {
    name.starts_with("adapter_") || name.contains(".safetensors")
}
