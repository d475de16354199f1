//! The redo journal: the new bytes of every touched tensor, and all else that finishing needs.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ldede_core::digest::{Digest, Hasher};
use ldede_core::{Error, Progress, Result, files};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::disk::{Disk, Handle};
use super::entry::{Action, Line};
use super::ledger::Ledger;
use super::undo::{self, Label};
use crate::checkpoint::{Checkpoint, Header, IN_PROGRESS, Intent, LENGTH_BYTES, Layout, Mapped};

const FORMAT: &str = "ldede-journal/1";
/// A quick transaction identifies its files by hashing this many bytes from each of this many untouched tensors.
const SAMPLE_BYTES: usize = 4096;
const SAMPLE_TENSORS: usize = 256;

/// How recovery tells the files that a journal was made for from all others.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Plan {
    /// Each shard's header: its length and its digest.
    pub headers: Vec<(u64, Digest)>,
    /// Each touched tensor's old and new digest.
    pub tensors: BTreeMap<String, (Digest, Digest)>,
    /// The digest of a sample of the untouched bytes. The entry's `after`, if it has one, covers all of them.
    pub sample: Digest,
    /// The undo file that an apply creates, or that a rollback deletes.
    pub undo: Option<PathBuf>,
}

impl Plan {
    pub fn new(
        checkpoint: &Checkpoint,
        tensors: BTreeMap<String, (Digest, Digest)>,
        undo: Option<PathBuf>,
    ) -> Result<Self> {
        let headers = checkpoint.shards().iter().map(|shard| {
            let text = LENGTH_BYTES..LENGTH_BYTES + shard.header_length as usize;
            Ok((shard.header_length, shard.mapped.digest(text)?))
        });
        // Ordering by digest spreads the choice over layers and kinds of tensor alike.
        let mut untouched: Vec<&str> =
            checkpoint.names().filter(|name| !tensors.contains_key(*name)).collect();
        untouched.sort_by_cached_key(|name| Digest::of(name.as_bytes()));
        let mut sample = Hasher::default();
        for name in untouched.into_iter().take(SAMPLE_TENSORS) {
            let (tensor, shard) = checkpoint.locate(name)?;
            let mapped = &checkpoint.shards()[shard].mapped;
            let mut bytes = vec![0; tensor.range.len().min(SAMPLE_BYTES)];
            let middle = tensor.range.start + (tensor.range.len() - bytes.len()) / 2;
            // Read from the file, not the memory map, where each page fault would trigger read-ahead.
            let read = mapped.file().read_exact_at(&mut bytes, middle as u64);
            read.map_err(|cause| Error::io("read", mapped.path(), cause))?;
            sample.update(&bytes);
        }
        Ok(Self { headers: headers.collect::<Result<_>>()?, tensors, sample: sample.finish(), undo })
    }

    /// The header of a file that holds the touched tensors, in order of name.
    pub fn header(&self, checkpoint: &Checkpoint, metadata: &[(&str, &str)]) -> Result<Vec<u8>> {
        let tensors = self.tensors.keys().filter_map(|name| Some((name.as_str(), checkpoint.tensor(name)?)));
        Header::encode(tensors, metadata)
    }

    pub fn journal_header(&self, checkpoint: &Checkpoint, line: &Line) -> Result<Vec<u8>> {
        let plan = serde_json::to_string(self).map_err(|cause| Error::input(cause.to_string()))?;
        self.header(checkpoint, &[("format", FORMAT), ("plan", &plan), ("entry", &line.text)])
    }

    fn read(metadata: &BTreeMap<String, String>) -> Option<(Self, Line)> {
        metadata.get("format").filter(|format| *format == FORMAT)?;
        Some((serde_json::from_str(metadata.get("plan")?).ok()?, Line::parse(metadata.get("entry")?).ok()?))
    }
}

/// Where a journal is written. Renaming it commits the transaction.
pub(crate) fn draft_path(layout: &Layout) -> PathBuf {
    files::suffixed(&layout.journal(), ".draft")
}

/// Removes what a transaction left when it stopped before its commit.
pub(super) fn sweep(disk: &dyn Disk, layout: &Layout) -> Result<()> {
    let draft = draft_path(layout);
    if !files::exists(&draft) {
        return Ok(());
    }
    let metadata = Mapped::open(&draft, Intent::Read).ok().and_then(|file| Header::metadata_of(file.bytes()));
    if let Some((Plan { undo: Some(undo), .. }, Line { entry, .. })) = metadata.as_ref().and_then(Plan::read)
        && entry.action == Action::Apply
    {
        let ours = undo::is_named_for(&undo, &entry.transaction)
            || Label::of(&undo).is_some_and(|label| label.transaction == entry.transaction);
        delete_undo(disk, &undo, ours)?;
    }
    disk.remove(&draft)
}

/// The files that a transaction changes: a checkpoint's own, or copies of them.
pub(super) struct Target {
    pub layout: Layout,
    pub shards: Vec<Handle>,
}

impl Target {
    pub fn in_place(checkpoint: &Checkpoint) -> Result<Self> {
        let shards = checkpoint.shards().iter().map(|shard| {
            let path = shard.mapped.path();
            let file = shard.mapped.file().try_clone().map_err(|cause| Error::io("open", path, cause))?;
            Ok(Handle { path: path.into(), file })
        });
        Ok(Self { layout: checkpoint.layout().clone(), shards: shards.collect::<Result<_>>()? })
    }
}

pub(super) struct Journal {
    pub mapped: Mapped,
    pub header: Header,
    pub plan: Plan,
    pub line: Line,
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self> {
        let mapped = Mapped::open(path, Intent::Read)?;
        let header = Header::parse(mapped.bytes()).map_err(|_| damaged(path))?;
        let (plan, line) = Plan::read(&header.metadata).ok_or_else(|| damaged(path))?;
        if !plan.tensors.keys().eq(header.tensors.keys()) {
            return Err(damaged(path));
        }
        Ok(Self { mapped, header, plan, line })
    }

    /// Does all that follows the commit. It can be stopped anywhere and run again from the start.
    ///
    /// `checkpoint` says where the tensors lie, and `ledger` already ends with the journal's entry.
    pub fn roll_forward(
        &self,
        disk: &dyn Disk,
        checkpoint: &Checkpoint,
        target: &Target,
        ledger: &Ledger,
        progress: &dyn Progress,
    ) -> Result<()> {
        let (mut touched, mut copies) = (BTreeMap::new(), Vec::new());
        for (name, new) in &self.header.tensors {
            let (tensor, shard) = checkpoint.locate(name)?;
            touched.insert(shard, (&target.shards[shard], checkpoint.shards()[shard].header_length));
            copies.push((new.range.clone(), &target.shards[shard], tensor.range.start));
        }
        progress.stage("Writing the new bytes", copies.iter().map(|(new, ..)| new.len() as u64).sum());
        // Mark every touched shard as unloadable before changing any. The marks stay until all are written.
        for (shard, _) in touched.values() {
            disk.write(shard, 0, &IN_PROGRESS)?;
            disk.sync(shard)?;
        }
        copies.into_par_iter().try_for_each(|(new, shard, start)| {
            self.mapped.stream(new, |offset, piece| {
                progress.advance(piece.len() as u64);
                disk.write(shard, start + offset, piece)
            })
        })?;
        for (shard, _) in touched.values() {
            disk.sync(shard)?;
        }
        for (shard, length) in touched.values() {
            disk.write(shard, 0, &length.to_le_bytes())?;
            disk.sync(shard)?;
        }
        ledger.save(disk, &target.layout)?;
        if let Err(error) = self.delete_spent_undo(disk) {
            progress.warn(&format!("{error}; delete the undo file by hand"));
        }
        remove(disk, &target.layout)
    }

    fn delete_spent_undo(&self, disk: &dyn Disk) -> Result<()> {
        let entry = &self.line.entry;
        if let (Action::Rollback, Some(undo), Some(patch)) = (entry.action, &self.plan.undo, &entry.patch) {
            delete_undo(disk, undo, Label::of(undo).is_some_and(|label| label.patch == patch.id))?;
        }
        Ok(())
    }
}

/// Deletes an undo file, but only if it is clearly `ours`, since its path was read from a journal.
fn delete_undo(disk: &dyn Disk, path: &Path, ours: bool) -> Result<()> {
    if ours {
        disk.remove(path)?;
    }
    // Sync even if the file was already gone: a killed run may have removed it without syncing the folder.
    let folder = files::folder_of(path);
    if folder.is_dir() { disk.sync_folder(folder) } else { Ok(()) }
}

pub(super) fn remove(disk: &dyn Disk, layout: &Layout) -> Result<()> {
    disk.remove(&layout.journal())?;
    disk.sync_folder(&layout.state_folder())
}

pub(super) fn damaged(path: &Path) -> Error {
    Error::untrusted("the journal is damaged, or from a later version")
        .at(path.display())
        .hint("restore the checkpoint from a copy, then delete the journal")
}
