//! A file read through a read-only map, whose pages are dropped once they have been used.

use std::fs::{File, TryLockError};
use std::ops::Range;
use std::path::{Path, PathBuf};

use ldede_core::digest::{Digest, Hasher};
use ldede_core::{Error, Result};
use memmap2::{Mmap, UncheckedAdvice};

/// How much of a file one reader keeps resident. The kernel maps up to this much at a fault.
const WINDOW: usize = 2 << 20;

/// What a command means to do with a file, and so which lock it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Read,
    Write,
}

#[derive(Debug)]
pub struct Mapped {
    path: PathBuf,
    file: File,
    map: Mmap,
}

impl Mapped {
    /// Opens and locks the file. The lock is on the file itself, so every name for it shares one.
    pub fn open(path: &Path, intent: Intent) -> Result<Self> {
        // Opening a named pipe would wait for ever.
        if !path.metadata().map_err(|cause| Error::reading(path, cause))?.is_file() {
            return Err(Error::input(format!("{} is not a file", path.display())));
        }
        let file = File::options().read(true).write(intent == Intent::Write).open(path);
        let file = file.map_err(|cause| Error::io("open", path, cause))?;
        match if intent == Intent::Write { file.try_lock() } else { file.try_lock_shared() } {
            Err(TryLockError::WouldBlock) => {
                return Err(Error::checkpoint(format!("{} is locked by another process", path.display()))
                    .hint("try again when that command has finished"));
            }
            Err(TryLockError::Error(cause)) if intent == Intent::Write => {
                return Err(Error::io("lock", path, cause));
            }
            // A file system with no locks can still be read.
            _ => {}
        }
        // SAFETY: the map is read-only, and the lock keeps other runs of this tool from writing under
        // it. A transaction writes through `file` only while it holds no slice of the map.
        #[allow(unsafe_code)]
        let map = unsafe { Mmap::map(&file) }.map_err(|cause| Error::io("map", path, cause))?;
        Ok(Self { path: path.into(), file, map })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Takes the pages around `range` out of this process's memory. They can still be read.
    pub fn release(&self, range: Range<usize>) {
        let start = range.start / WINDOW * WINDOW;
        let end = range.end.next_multiple_of(WINDOW).min(self.map.len());
        // SAFETY: on a shared, read-only file map this only drops page-table entries, and the next
        // read finds the same bytes. If it fails, more stays resident and nothing else changes.
        #[allow(unsafe_code)]
        let _ = unsafe { self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) };
    }

    /// Gives `range` to `visit` in pieces, each with its offset in the range.
    pub fn stream(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut start = range.start;
        while start < range.end {
            let end = (start + 1).next_multiple_of(WINDOW).min(range.end);
            visit(start - range.start, &self.map[start..end])?;
            self.release(start..end);
            start = end;
        }
        Ok(())
    }

    pub fn digest(&self, range: Range<usize>) -> Result<Digest> {
        let mut hasher = Hasher::default();
        self.stream(range, |_, piece| {
            hasher.update(piece);
            Ok(())
        })?;
        Ok(hasher.finish())
    }
}

/// The SHA-256 of a whole file, as `sha256sum` gives it.
pub fn digest_of_file(path: &Path) -> Result<Digest> {
    let mapped = Mapped::open(path, Intent::Read)?;
    mapped.digest(0..mapped.bytes().len())
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is starting shares the lock until it execs.
        let _ = self.file.unlock();
    }
}
