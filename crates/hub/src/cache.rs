//! One model's part of the cache that transformers shares.
//!
//! ```text
//! models--ORG--NAME/blobs/ETAG                 a file's bytes; ETAG.incomplete while they arrive
//! models--ORG--NAME/snapshots/COMMIT/FILE      a link to its blob
//! models--ORG--NAME/.no_exist/COMMIT/FILE      empty: the commit has no such file
//! models--ORG--NAME/refs/BRANCH                the commit that the branch was last seen at
//! .locks/models--ORG--NAME/ETAG.lock           held by whoever is writing the blob
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use ldede_apply::checkpoint::{HubId, digest_of_file};
use ldede_core::files::{self, Access};
use ldede_core::{Error, ErrorKind, Progress, Result};
use sha1::{Digest as _, Sha1};

use super::remote::{RemoteFile, is_commit, is_hex, unwritable};

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn of(id: &HubId, root: &Path) -> Self {
        let name = format!("models--{}--{}", id.owner, id.name);
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    /// The commit that `revision` is, or was when it was last fetched.
    pub fn commit(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_owned());
        }
        let recorded = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(recorded.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        make_folder_for(&path).map_err(unwritable)?;
        files::write_output(&path, commit.as_bytes(), Access::Everyone, true)
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn has(&self, commit: &str, name: &str) -> bool {
        self.snapshot(commit).join(name).is_file()
    }

    pub fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence(commit, name).exists()
    }

    /// Records that the commit has no such file. This only saves a request, so a failure to write is ignored.
    pub fn note_absent(&self, commit: &str, name: &str) {
        let marker = self.absence(commit, name);
        let _ = make_folder_for(&marker).and_then(|()| fs::write(&marker, ""));
    }

    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    /// Puts `file` in its snapshot. Unless the blob is there already, `download` must complete the file that it
    /// is given, which may hold the start from an earlier run. Other programs see nothing until it is verified.
    pub fn store(
        &self,
        file: &RemoteFile,
        progress: &dyn Progress,
        download: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let blob = self.folder.join("blobs").join(&file.etag);
        let _lock = self.lock(file, progress).map_err(unwritable)?;
        if !blob.is_file() {
            let partial = files::suffixed(&blob, ".incomplete");
            make_folder_for(&partial).map_err(unwritable)?;
            let mut output = File::options().append(true).create(true).open(&partial).map_err(unwritable)?;
            download(&mut output)?;
            if !is_intact(&partial, file)? {
                fs::remove_file(&partial).map_err(unwritable)?;
                let message = format!("the download of {} does not match the hub's checksum", file.name);
                return Err(Error::new(ErrorKind::Io, message)
                    .hint("try again; if it recurs, a proxy or mirror is changing the file"));
            }
            output.sync_all().and_then(|()| fs::rename(&partial, &blob)).map_err(unwritable)?;
        }
        self.link(file, &blob).map_err(unwritable)
    }

    /// Locks the file's blob, waiting for any other download of it. The lock is released if its holder dies.
    fn lock(&self, file: &RemoteFile, progress: &dyn Progress) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let path = self.locks.join(format!("{}.lock", file.etag));
        let lock = File::options().append(true).create(true).open(path)?;
        // On a file system with no locks, the checksum still catches two downloads that mix.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            progress.note(&format!("waiting for another process that is downloading {}", file.name));
            lock.lock()?;
        }
        Ok(lock)
    }

    fn link(&self, file: &RemoteFile, blob: &Path) -> io::Result<()> {
        let link = self.snapshot(&file.commit).join(&file.name);
        if link.is_file() {
            return Ok(());
        }
        make_folder_for(&link)?;
        if files::exists(&link) {
            fs::remove_file(&link)?;
        }
        let up = "../".repeat(Path::new(&file.name).components().count() + 1);
        // A file system with no links gets a copy, as it does from transformers.
        std::os::unix::fs::symlink(format!("{up}blobs/{}", file.etag), &link).or_else(|_| {
            let copy = files::suffixed(&link, ".incomplete");
            fs::copy(blob, &copy).and_then(|_| fs::rename(&copy, &link))
        })
    }
}

/// The hub's ETag is the SHA-256 of a large file, and Git's hash of a small one. A mirror's may be neither,
/// which leaves only the size to check.
fn is_intact(path: &Path, file: &RemoteFile) -> Result<bool> {
    let failed = |cause| Error::io("read", path, cause);
    let size = path.metadata().map_err(failed)?.len();
    if file.size.is_some_and(|expected| expected != size) {
        Ok(false)
    } else if is_hex(&file.etag, 64) {
        Ok(digest_of_file(path)?.hex() == file.etag)
    } else if is_hex(&file.etag, 40) {
        let header = Sha1::new_with_prefix(format!("blob {size}\0"));
        Ok(hex::encode(header.chain_update(fs::read(path).map_err(failed)?).finalize()) == file.etag)
    } else {
        Ok(true)
    }
}

fn make_folder_for(path: &Path) -> io::Result<()> {
    fs::create_dir_all(files::folder_of(path))
}
