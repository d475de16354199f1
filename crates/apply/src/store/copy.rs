//! A loadable copy of a checkpoint, built under another name and renamed once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind::NotFound;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ldede_core::files::{self, MIB, name_of};
use ldede_core::interrupt::{self, Duty};
use ldede_core::wording::listed;
use ldede_core::{Error, Progress, Result};

pub(super) use super::destination::check_destination;
use super::destination::{self, check_only_models, is_companion};
use super::disk::{self, Disk, Handle, RealDisk};
use super::journal::Target;
use super::ledger::{self, Ledger};
use crate::checkpoint::{Checkpoint, Layout, behaviour};

/// The unfinished copy. It is removed when dropped, or by the next run if this one is killed.
pub(super) struct Aside {
    pub target: Target,
    source: Layout,
    out: PathBuf,
    _lock: File,
    _draft: Duty<'static>,
}

impl Aside {
    pub fn copy(checkpoint: &Checkpoint, out: &Path, progress: &dyn Progress) -> Result<Self> {
        let (source, out) = (checkpoint.layout(), files::resolved(out));
        let folder = destination::partial(&out);
        if folder.is_symlink() {
            return Err(Error::input(format!("{} is in the way", folder.display())));
        }
        RealDisk.create_folder(&folder)?;
        let _lock = files::lock_folder(&folder)?;
        let target =
            Target { layout: Layout { folder: folder.clone(), ..source.clone() }, shards: Vec::new() };
        let _draft = interrupt::PROCESS.draft(&folder);
        let mut aside = Self { target, source: source.clone(), out, _lock, _draft };
        for left in files::list(&folder) {
            let removed = if left.is_dir() { fs::remove_dir_all(&left) } else { fs::remove_file(&left) };
            removed.map_err(|cause| Error::io("remove", &left, cause))?;
        }
        let size = checkpoint.shards().iter().map(|shard| shard.mapped.bytes().len() as u64).sum();
        progress.stage("Copying the model", size);
        let mut due = size;
        for shard in &source.shards {
            aside.target.shards.push(copy_file(
                &source.folder.join(shard),
                &folder.join(shard),
                &mut due,
                progress,
            )?);
        }
        let settings = checkpoint.settings();
        for name in &settings {
            copy_file(&source.folder.join(name), &folder.join(name), &mut 0, &ldede_core::Silent)?;
        }
        let mut left_out = Vec::new();
        for path in files::list(&source.folder) {
            let name = name_of(&path);
            let mut copied = source.shards.iter().map(PathBuf::as_path).chain(settings.iter().map(Path::new));
            if name.starts_with('.') || copied.any(|path| path.starts_with(&name)) {
                continue;
            }
            if path.is_file() && (name == source.entry || is_companion(&name)) {
                copy_file(&path, &folder.join(&name), &mut 0, &ldede_core::Silent)?;
            } else {
                left_out.push(name);
            }
        }
        if !left_out.is_empty() {
            progress.note(&format!("left out of the copy: {}", listed(&left_out)));
        }
        Ok(aside)
    }

    /// Gives the copy this ledger.
    pub fn inherit(&self, ledger: &Ledger) -> Result<()> {
        if ledger.records.is_empty() {
            return Ok(());
        }
        ledger::create_state_folder(&RealDisk, &self.target.layout)?;
        ledger.save(&RealDisk, &self.target.layout)
    }

    /// Moves the copy to its name, in place of what [`check_destination`] allowed to be there.
    pub fn publish(self) -> Result<()> {
        let layout = &self.target.layout;
        let settings = behaviour::settings_in(&layout.folder);
        let copied = layout.shards.iter().map(PathBuf::as_path).chain(settings.iter().map(Path::new));
        let folders: BTreeSet<&Path> = copied.flat_map(|path| path.ancestors().skip(1)).collect();
        folders.into_iter().try_for_each(|folder| RealDisk.sync_folder(&layout.folder.join(folder)))?;
        // A large model takes minutes to copy, in which a file may have been saved there.
        check_only_models(&self.out, &self.source)?;
        let replaced = destination::replaced(&self.out);
        let remove_replaced = || match fs::remove_dir_all(&replaced) {
            Err(cause) if cause.kind() != NotFound => Err(Error::io("remove", &replaced, cause)),
            _ => Ok(()),
        };
        if !files::list(&self.out).is_empty() {
            // What is there now was left by a run that was killed after its last rename.
            remove_replaced()?;
            RealDisk.rename(&self.out, &replaced)?;
        }
        RealDisk
            .rename(&layout.folder, &self.out)
            .inspect_err(|_| drop(RealDisk.rename(&replaced, &self.out)))?;
        RealDisk.sync_folder(files::folder_of(&self.out))?;
        remove_replaced()
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        // Once it is published there is nothing of that name.
        let _ = fs::remove_dir_all(&self.target.layout.folder);
    }
}

/// Copies by reflink where the file system can. Otherwise it first checks that `due` more bytes fit.
fn copy_file(from: &Path, to: &Path, due: &mut u64, progress: &dyn Progress) -> Result<Handle> {
    let failed = |cause| Error::io("write", to, cause);
    let source = File::open(from).map_err(|cause| Error::reading(from, cause))?;
    let metadata = source.metadata().map_err(|cause| Error::reading(from, cause))?;
    fs::create_dir_all(files::folder_of(to)).map_err(failed)?;
    let mode = metadata.permissions().mode() & 0o666 | 0o600;
    let mut file = File::options().write(true).create_new(true).mode(mode).open(to).map_err(failed)?;
    if reflink_copy::reflink_file(&source, &file).is_ok() {
        progress.advance(metadata.len());
    } else {
        disk::check_space(&[(files::folder_of(to), *due)])?;
        while let copied @ 1.. = std::io::copy(&mut (&source).take(64 * MIB), &mut file).map_err(failed)? {
            progress.advance(copied);
        }
    }
    *due = due.saturating_sub(metadata.len());
    let handle = Handle { path: to.into(), file };
    RealDisk.sync(&handle)?;
    Ok(handle)
}
