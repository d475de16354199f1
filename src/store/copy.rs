//! A loadable copy of a checkpoint, built under another name and renamed once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::disk::{self, Disk, Handle, RealDisk};
use super::journal::Target;
use super::ledger::{self, Ledger};
use crate::checkpoint::{Checkpoint, Layout};
use crate::files::{self, MIB, name_of};
use crate::interrupt::{self, Duty};
use crate::{Error, Progress, Result};

/// Fails unless `out` can become a copy without harm to the checkpoint or to the `needed` files.
pub(super) fn check_destination<'a>(
    checkpoint: &'a Checkpoint,
    out: &Path,
    needed: impl Iterator<Item = &'a Path>,
    force: bool,
) -> Result<()> {
    let refuse = |cause: String| Error::input(cause).at(out.display()).hint("name a new folder");
    if !files::folder_of(out).is_dir() {
        return Err(Error::input(format!("the folder {} does not exist", files::folder_of(out).display())));
    }
    if !files::exists(out) {
        return Ok(());
    }
    let real = out.canonicalize().map_err(|cause| Error::reading(out, cause))?;
    let inside = |path: &Path| {
        files::resolved(path).starts_with(&real)
            || path.canonicalize().is_ok_and(|path| path.starts_with(&real))
    };
    if checkpoint.shards().iter().any(|shard| inside(shard.mapped.path())) {
        return Err(refuse("it is, or holds, the model that is being copied".into()));
    }
    if let Some(path) = needed.chain([Path::new(".")]).find(|path| inside(path)) {
        return Err(refuse(format!("it holds {}, which is in use", files::resolved(path).display())));
    }
    if out.is_symlink() || !out.is_dir() {
        return Err(refuse("it is a file or a link".into()));
    }
    match (files::list(out).is_empty(), force) {
        (true, _) => Ok(()),
        (false, false) => Err(files::already_exists(out)),
        // --force deletes the folder, so a slip of the keyboard must not reach one that is not a model.
        (false, true) => {
            Layout::find(out).map(drop).map_err(|_| refuse("it holds no model, so it is not replaced".into()))
        }
    }
}

/// The unfinished copy. It is removed when dropped, or by the next run if this one is killed.
pub(super) struct Aside {
    pub target: Target,
    out: PathBuf,
    _lock: File,
    _draft: Duty<'static>,
}

impl Aside {
    pub fn copy(checkpoint: &Checkpoint, out: &Path, progress: &dyn Progress) -> Result<Self> {
        let (source, out) = (checkpoint.layout(), files::resolved(out));
        let folder = out.with_file_name(format!(".{}.ldede-partial", name_of(&out)));
        if folder.is_symlink() {
            return Err(Error::input(format!("{} is in the way", folder.display())));
        }
        RealDisk.create_folder(&folder)?;
        let _lock = files::lock_folder(&folder)?;
        let target =
            Target { layout: Layout { folder: folder.clone(), ..source.clone() }, shards: Vec::new() };
        let mut aside = Self { target, out, _lock, _draft: interrupt::PROCESS.draft(&folder) };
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
        let mut left_out = Vec::new();
        for path in files::list(&source.folder) {
            let name = name_of(&path);
            if name.starts_with('.') || source.shards.iter().any(|shard| shard.starts_with(&name)) {
                continue;
            }
            if path.is_file() && (name == source.entry || is_companion(&name)) {
                copy_file(&path, &folder.join(&name), &mut 0, &crate::Silent)?;
            } else {
                left_out.push(name);
            }
        }
        if !left_out.is_empty() {
            let more =
                if left_out.len() > 8 { format!(" and {} more", left_out.len() - 8) } else { String::new() };
            left_out.truncate(8);
            progress.note(&format!("left out of the copy: {}{more}", left_out.join(", ")));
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
        let folders: BTreeSet<&Path> =
            layout.shards.iter().flat_map(|shard| shard.ancestors().skip(1)).collect();
        folders.into_iter().try_for_each(|folder| RealDisk.sync_folder(&layout.folder.join(folder)))?;
        let replaced = files::suffixed(&layout.folder, "-replaced");
        let replacing = !files::list(&self.out).is_empty();
        if replacing {
            RealDisk.rename(&self.out, &replaced)?;
        }
        RealDisk
            .rename(&layout.folder, &self.out)
            .inspect_err(|_| drop(RealDisk.rename(&replaced, &self.out)))?;
        RealDisk.sync_folder(files::folder_of(&self.out))?;
        if replacing {
            fs::remove_dir_all(&replaced).map_err(|cause| Error::io("remove", &replaced, cause))?;
        }
        Ok(())
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        // Once it is published there is nothing of that name.
        let _ = fs::remove_dir_all(&self.target.layout.folder);
    }
}

/// Whether loaders or licences want the file. Nothing else is copied, since cards, corpora and
/// patches are often kept beside a model.
fn is_companion(name: &str) -> bool {
    const STARTS: [&str; 12] = [
        "added_tokens",
        "chat_template",
        "licence",
        "license",
        "merges.txt",
        "notice",
        "params.json",
        "readme",
        "special_tokens",
        "tokenizer",
        "use_policy",
        "vocab",
    ];
    const ENDS: [&str; 6] = ["config.json", ".jinja", ".model", ".py", ".tiktoken", "tekken.json"];
    let name = name.to_ascii_lowercase();
    // With an adapter's config in the folder, transformers would load the adapter's base model instead.
    !name.starts_with("adapter_")
        && (STARTS.iter().any(|start| name.starts_with(start)) || ENDS.iter().any(|end| name.ends_with(end)))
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
