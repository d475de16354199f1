//! Every change that a transaction makes to the file system, so that tests can fail each one.

use std::fs::{self, File};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ldede_core::files::{Access, size_in_words};
use ldede_core::{Error, ErrorKind, Result};

/// A file that is open for writing.
#[derive(Debug)]
pub(super) struct Handle {
    pub path: PathBuf,
    pub file: File,
}

/// File operations. A write is durable only once its file is synced, and a name only once its folder is.
pub(super) trait Disk: Sync {
    /// Fails if the name is taken.
    fn create(&self, path: &Path, access: Access) -> Result<Handle>;
    /// Succeeds if it is already there.
    fn create_folder(&self, path: &Path) -> Result<()>;
    fn write(&self, to: &Handle, offset: usize, bytes: &[u8]) -> Result<()>;
    /// After a failure the kernel may have dropped the data, so it must be written again.
    #[track_caller]
    fn sync(&self, file: &Handle) -> Result<()>;
    #[track_caller]
    fn sync_folder(&self, path: &Path) -> Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// A file or an empty folder. Succeeds if it is already gone.
    fn remove(&self, path: &Path) -> Result<()>;
}

pub(super) struct RealDisk;

impl Disk for RealDisk {
    fn create(&self, path: &Path, access: Access) -> Result<Handle> {
        let file = File::options().write(true).create_new(true).mode(access.mode()).open(path);
        Ok(Handle { path: path.into(), file: file.map_err(|cause| Error::io("create", path, cause))? })
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        match fs::create_dir(path) {
            Err(cause) if cause.kind() != AlreadyExists => Err(Error::io("create", path, cause)),
            _ => Ok(()),
        }
    }

    fn write(&self, to: &Handle, offset: usize, bytes: &[u8]) -> Result<()> {
        to.file.write_all_at(bytes, offset as u64).map_err(|cause| Error::io("write", &to.path, cause))?;
        // Linux takes this advice on dirty pages as a cue to start writing them, so the disk works
        // while the next piece is computed and the sync has little left to wait for.
        #[cfg(target_os = "linux")]
        if bytes.len() >= 1 << 18 {
            let length = std::num::NonZeroU64::new(bytes.len() as u64);
            let _ = rustix::fs::fadvise(&to.file, offset as u64, length, rustix::fs::Advice::DontNeed);
        }
        Ok(())
    }

    fn sync(&self, file: &Handle) -> Result<()> {
        file.file.sync_all().map_err(|cause| Error::io("sync", &file.path, cause))
    }

    fn sync_folder(&self, path: &Path) -> Result<()> {
        File::open(path).and_then(|folder| folder.sync_all()).map_err(|cause| Error::io("sync", path, cause))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(|cause| Error::io("write", to, cause))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        match if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) } {
            Err(cause) if cause.kind() != NotFound => Err(Error::io("remove", path, cause)),
            _ => Ok(()),
        }
    }
}

/// Fails if the folders cannot take that many more bytes each. Those on one device share its space.
pub(super) fn check_space(needs: &[(&Path, u64)]) -> Result<()> {
    let device = |folder: &Path| folder.metadata().map(|metadata| metadata.dev()).ok();
    for &(folder, _) in needs {
        let sharing = needs.iter().filter(|(other, _)| device(other) == device(folder));
        let needed: u64 = sharing.map(|(_, bytes)| bytes).sum();
        // Some network file systems report no size at all.
        let Some(volume) = rustix::fs::statvfs(folder).ok().filter(|volume| volume.f_blocks > 0) else {
            continue;
        };
        let free = volume.f_bavail.saturating_mul(volume.f_frsize);
        if free < needed {
            let (needed, free) = (size_in_words(needed), size_in_words(free));
            return Err(Error::new(
                ErrorKind::Io,
                format!("{needed} of space is needed, and {free} is free"),
            )
            .at(folder.display())
            .hint("free some space; --undo FILE puts the undo file on another disk"));
        }
    }
    Ok(())
}
