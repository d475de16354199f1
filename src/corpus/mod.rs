//! Training text.

use std::io::Read;
use std::path::Path;

use crate::{Error, Progress, Result};

/// The first documents of a corpus, up to `limit_bytes` of text. There is at least one.
#[cfg_attr(not(feature = "engine"), allow(dead_code))]
pub(crate) fn texts(path: &Path, limit_bytes: usize, _progress: &dyn Progress) -> Result<Vec<String>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit_bytes as u64).read_to_end(&mut bytes))
        .map_err(|cause| Error::reading(path, cause))?;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    let separator = if text.trim().contains("\n\n") { "\n\n" } else { "\n" };
    let texts: Vec<_> =
        text.split(separator).map(str::trim).filter(|t| !t.is_empty()).map(Into::into).collect();
    if texts.is_empty() {
        return Err(Error::input("there is no text in it").at(path.display()));
    }
    Ok(texts)
}
