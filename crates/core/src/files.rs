//! Reading small inputs within a limit, and writing outputs whole or not at all.

use std::collections::BTreeSet;
use std::fs::{File, Permissions, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::NamedTempFile;

use crate::{Error, Result, interrupt};

pub const MIB: u64 = 1 << 20;

/// Who may read a file that the tool creates.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// The file can bring suppressed data back.
    Owner,
    /// Whoever the umask allows.
    Everyone,
}

impl Access {
    pub fn mode(self) -> u32 {
        match self {
            Self::Owner => 0o600,
            Self::Everyone => 0o666,
        }
    }
}

/// All of a file, which is `what` ("a patch") and may not exceed `limit` bytes.
pub fn read(path: &Path, what: &str, limit: u64) -> Result<Vec<u8>> {
    let failed = |cause| Error::reading(path, cause);
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    let mut bytes = Vec::new();
    if size <= limit {
        bytes.reserve_exact(size as usize);
        // A pipe has no size to ask for.
        file.take(limit + 1).read_to_end(&mut bytes).map_err(failed)?;
    }
    if size.max(bytes.len() as u64) > limit {
        let message = format!("larger than the {} that {what} may be", size_in_words(limit));
        return Err(Error::input(message).at(path.display()));
    }
    Ok(bytes)
}

/// As [`read`], for UTF-8 text. A byte-order mark is kept, since signatures cover it.
pub fn read_text(path: &Path, what: &str, limit: u64) -> Result<String> {
    text(read(path, what, limit)?, path, what)
}

/// The bytes that were read from `path`, as UTF-8 text.
pub fn text(bytes: Vec<u8>, path: &Path, what: &str) -> Result<String> {
    String::from_utf8(bytes).map_err(|cause| {
        let utf16 = matches!(cause.as_bytes(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        let found = if utf16 { "UTF-16" } else { "not" };
        Error::input(format!("{what} is UTF-8 text, and this file is {found}")).at(path.display())
    })
}

pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The folder that holds `path`, which is never the empty path.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// `path` with `suffix` after its whole name.
pub fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The absolute spelling of `path`, with links in its folder resolved. It need not exist.
pub fn resolved(path: &Path) -> PathBuf {
    match (folder_of(path).canonicalize(), path.file_name()) {
        (Ok(folder), Some(name)) => folder.join(name),
        _ => path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into()),
    }
}

/// The entries of a folder in order, or none if it cannot be read.
pub fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Whether anything has this name, a dangling link included.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Fails now if writing `path` would fail later.
pub fn check_output(path: &Path, force: bool) -> Result<()> {
    draft(path, Access::Owner, force).map(drop)
}

/// Writes `path` under another name, then renames it.
pub fn write_output(path: &Path, bytes: &[u8], access: Access, force: bool) -> Result<()> {
    stream_output(path, access, force, |file| file.write_all(bytes).map_err(|e| Error::io("write", path, e)))
}

/// As [`write_output`], for contents that `fill` makes as it goes.
pub fn stream_output(
    path: &Path,
    access: Access,
    force: bool,
    fill: impl FnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    let failed = |cause| Error::io("write", path, cause);
    let mut file = draft(path, access, force)?;
    let _draft = interrupt::PROCESS.draft(file.path());
    fill(file.as_file_mut())?;
    file.as_file().sync_all().map_err(failed)?;
    let renamed = if force { file.persist(path) } else { file.persist_noclobber(path) };
    renamed.map_err(|cause| failed(cause.error))?;
    File::open(folder_of(path)).and_then(|folder| folder.sync_all()).map_err(failed)
}

fn draft(path: &Path, access: Access, force: bool) -> Result<NamedTempFile> {
    let folder = folder_of(path);
    if path.exists() && !path.is_file() {
        return Err(Error::input(format!("{} is not a file", path.display())).hint("name a file to write"));
    }
    if exists(path) && !force {
        return Err(already_exists(path));
    }
    if !folder.is_dir() {
        return Err(Error::input(format!("the folder {} does not exist", folder.display())));
    }
    scratch_in(folder, "", access).map_err(|cause| Error::io("write", path, cause))
}

/// A temporary file whose name ends in `suffix`. It is locked while it is open, so one that is not locked was left by
/// a run that was killed. Those are removed when a process first writes in their folder.
pub fn scratch_in(folder: &Path, suffix: &str, access: Access) -> std::io::Result<NamedTempFile> {
    const PREFIX: &str = ".ldede-draft-";
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if SWEPT.lock().is_ok_and(|mut swept| swept.insert(resolved(folder))) {
        // An empty one may be about to be locked.
        let is_left =
            |file: File| file.metadata().is_ok_and(|file| file.len() > 0) && file.try_lock().is_ok();
        for path in list(folder).iter().filter(|path| name_of(path).starts_with(PREFIX) && path.is_file()) {
            if File::open(path).is_ok_and(is_left) {
                std::fs::remove_file(path).ok();
            }
        }
    }
    let permissions = Permissions::from_mode(access.mode());
    let file = tempfile::Builder::new()
        .prefix(PREFIX)
        .suffix(suffix)
        .permissions(permissions)
        .tempfile_in(folder)?;
    // Where nothing can be locked, nothing is removed either.
    file.as_file().lock_shared().ok();
    Ok(file)
}

pub fn already_exists(path: &Path) -> Error {
    Error::input(format!("{} already exists", path.display())).hint("pass --force to replace it")
}

/// Takes an exclusive lock on a folder, which lasts as long as the result.
pub fn lock_folder(path: &Path) -> Result<File> {
    let folder = File::open(path).map_err(|cause| Error::io("open", path, cause))?;
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(Error::checkpoint(format!("{} is locked by another process", path.display())))
        }
        // NFS cannot lock a folder.
        _ => Ok(folder),
    }
}

/// A number of bytes, for people.
pub fn size_in_words(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string().replace(".00", "")
}
