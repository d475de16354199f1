//! "Replace these tensors", which is what apply and rollback both are. docs/checkpoints.md gives the protocol.

use std::path::{Path, PathBuf};

use ldede_core::files::{self, Access};
use ldede_core::{Progress, Result};
use rayon::prelude::*;

use super::disk::{self, Disk, Handle};
use super::entry::Line;
use super::journal::{self, Journal, Plan, Target};
use super::ledger::{self, Ledger};
use super::undo::{Label, Undo};
use crate::checkpoint::{Checkpoint, Layout};
use crate::patch::{CheckedPatch, Edit, Patch};
use crate::store::Receipt;

/// Where the new bytes come from.
pub enum Source<'a> {
    /// They are computed, and the old ones go to a new undo file.
    Edits { checked: &'a CheckedPatch, undo: PathBuf, label: Label },
    /// They are read back from an undo file, which is then deleted unless it is to be kept.
    Undo { undo: &'a Undo, keep: bool },
}

pub(super) struct Transaction<'a> {
    pub disk: &'a dyn Disk,
    pub checkpoint: &'a Checkpoint,
    pub ledger: &'a Ledger,
    pub patch: &'a Patch,
    pub source: Source<'a>,
    pub line: Line,
    pub progress: &'a dyn Progress,
}

/// A file that is being filled with the touched tensors, and where its header ends.
struct Sink(Handle, usize);

impl Transaction<'_> {
    /// What the transaction does, as if it had been run in place.
    pub fn receipt(&self) -> Receipt {
        let entry = &self.line.entry;
        Receipt {
            changed: true,
            patch: self.patch.id().into(),
            checkpoint: self.checkpoint.layout().path(),
            digest: entry.after,
            undo: entry.undo.clone(),
            head: Some(self.line.digest),
            tensors: self.patch.edits().len(),
            bytes: self.bytes(),
            exposed: Vec::new(),
            superseded: entry.supersedes.clone().unwrap_or_default(),
            withdrawn: entry.withdrawn.clone(),
        }
    }

    /// Makes the checks that [`Self::run`] makes before its commit, and writes nothing.
    pub fn dry_run(&self, folder: &Path) -> Result<()> {
        self.ledger.with(self.line.clone())?;
        self.check_space(folder)?;
        self.fill(None, None)
    }

    pub fn run(&self, target: &Target) -> Result<()> {
        let _change = ldede_core::interrupt::PROCESS.change();
        let (disk, layout) = (self.disk, &target.layout);
        let ledger = self.ledger.with(self.line.clone())?;
        journal::sweep(disk, layout)?;
        self.check_space(&layout.folder)?;
        let journal = self.stage(layout).inspect_err(|_| {
            // The first error is the one to report. Whatever stays is swept up by the next run.
            let _ = journal::sweep(disk, layout);
            let state = layout.state_folder();
            let _ = disk.remove(&state).and_then(|()| disk.remove(files::folder_of(&state)));
        })?;
        disk.sync_folder(&layout.state_folder()).inspect_err(|_| {
            // The commit may or may not be on the disk, and a second sync would not say which.
            if let (Ok(()), Source::Edits { undo, .. }) = (journal::remove(disk, layout), &self.source) {
                let _ = disk.remove(undo);
            }
        })?;
        journal.roll_forward(disk, self.checkpoint, target, &ledger, self.progress).map_err(|error| {
            if layout.folder != self.checkpoint.folder() {
                return error;
            }
            let model = layout.path();
            error.hint(format!(
                "nothing is lost: mend that, then run `ldede-patch recover {}`",
                model.display()
            ))
        })
    }

    /// Writes the journal and the undo file, then renames the journal into place.
    fn stage(&self, layout: &Layout) -> Result<Journal> {
        let (disk, plan, draft) = (self.disk, self.plan()?, journal::draft_path(layout));
        ledger::create_state_folder(disk, layout)?;
        let new = self.sink(&draft, &plan.journal_header(self.checkpoint, &self.line)?)?;
        if let Source::Edits { undo, label, .. } = &self.source {
            // Sync the draft journal, which names the undo file, first: a crash must not leave an untracked undo file.
            disk.sync(&new.0)?;
            disk.sync_folder(&layout.state_folder())?;
            let old = self.sink(undo, &plan.header(self.checkpoint, &label.metadata())?)?;
            self.fill(Some(&new), Some(&old))?;
            disk.sync(&old.0)?;
            disk.sync_folder(files::folder_of(undo))?;
        } else {
            self.fill(Some(&new), None)?;
        }
        disk.sync(&new.0)?;
        let journal = Journal::open(&draft)?;
        self.ledger.settle(disk, layout)?;
        disk.rename(&draft, &layout.journal())?;
        Ok(journal)
    }

    fn plan(&self) -> Result<Plan> {
        let tensors = self.patch.edits().iter().map(|edit| match self.source {
            Source::Edits { .. } => (edit.tensor.clone(), (edit.before, edit.after)),
            Source::Undo { .. } => (edit.tensor.clone(), (edit.after, edit.before)),
        });
        let kept = matches!(self.source, Source::Undo { keep: true, .. });
        Plan::new(self.checkpoint, tensors.collect(), self.line.entry.undo.clone().filter(|_| !kept))
    }

    fn sink(&self, path: &Path, header: &[u8]) -> Result<Sink> {
        let file = self.disk.create(path, Access::Owner)?;
        self.disk.write(&file, 0, header)?;
        Ok(Sink(file, header.len()))
    }

    /// Streams the touched tensors' new and old bytes into those files, and checks the after digests.
    fn fill(&self, new: Option<&Sink>, old: Option<&Sink>) -> Result<()> {
        let mut edits: Vec<(&Edit, usize)> = self.patch.edits().iter().map(|edit| (edit, 0)).collect();
        edits.sort_by_key(|(edit, _)| &edit.tensor);
        let mut end = 0;
        for (edit, start) in &mut edits {
            *start = end;
            end += self.checkpoint.locate(&edit.tensor)?.0.range.len();
        }
        let put = |sink: Option<&Sink>, offset: usize, bytes: &[u8]| {
            sink.map_or(Ok(()), |Sink(file, start)| self.disk.write(file, start + offset, bytes))
        };
        self.progress.stage("Preparing the new bytes", end as u64);
        edits.into_par_iter().try_for_each(|(edit, start)| match &self.source {
            Source::Undo { undo, .. } => {
                undo.mapped.stream(undo.header.tensors[&edit.tensor].range.clone(), |offset, piece| {
                    self.progress.advance(piece.len() as u64);
                    put(new, start + offset, piece)
                })
            }
            Source::Edits { checked, .. } => checked.stream(edit, self.checkpoint, |offset, was, becomes| {
                self.progress.advance(was.len() as u64);
                put(old, start + offset, was)?;
                put(new, start + offset, becomes)
            }),
        })
    }

    fn bytes(&self) -> u64 {
        let tensors = self.patch.edits().iter().filter_map(|edit| self.checkpoint.tensor(&edit.tensor));
        tensors.map(|tensor| tensor.range.len() as u64).sum()
    }

    fn check_space(&self, folder: &Path) -> Result<()> {
        let ledger: usize = self.ledger.records.iter().map(|record| record.line.text.len()).sum();
        let mut needs = vec![(folder, self.bytes() + (ledger + 3 * self.line.text.len()) as u64)];
        if let Source::Edits { undo, .. } = &self.source {
            needs.push((files::folder_of(undo), self.bytes()));
        }
        disk::check_space(&needs)
    }
}
