//! What an earlier run wrote into a scrubbed folder. It holds places, and nothing of anyone's data.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use ldede_core::files::{self, Access, MIB};
use ldede_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::format::EXTENSIONS;

pub(super) const NAME: &str = ".ldede-scrubbed";

/// The ranges that were replaced in each document, by its offset in the original.
pub(super) type Replaced = BTreeMap<u64, Vec<Range<usize>>>;
/// Stands for a document that was left out.
pub(super) const WHOLE: Range<usize> = 0..u32::MAX as usize;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// By each copy's path in the folder.
    pub files: BTreeMap<String, Replaced>,
}

impl Manifest {
    /// Empty if the folder has none.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        if !files::exists(&path) {
            return Ok(Self::default());
        }
        let mut manifest: Self =
            serde_json::from_slice(&files::read(&path, "a scrubbed folder's list", 1024 * MIB)?).map_err(
                |_| Error::input("it is damaged").at(path.display()).hint("scrub into a new folder"),
            )?;
        // Its names decide what is deleted, so none may lead out of the folder.
        let is_inside =
            |name: &String| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        manifest.files.retain(|name, _| is_inside(name) && folder.join(name).is_file());
        Ok(manifest)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::write_output(
            &folder.join(NAME),
            serde_json::json!(self).to_string().as_bytes(),
            Access::Owner,
            true,
        )
    }

    /// Whether the copy called `name` would keep something that its earlier copy lost.
    pub fn is_undone_by(&self, name: &str, now: &Replaced) -> bool {
        let is_same = |earlier: &String| {
            earlier == name || !self.files.contains_key(name) && stem(earlier) == stem(name)
        };
        let mut earlier = self.files.iter().filter(|(earlier, _)| is_same(earlier)).flat_map(|(_, all)| all);
        earlier.any(|(offset, ranges)| {
            let now = now.get(offset).map_or(&[][..], Vec::as_slice);
            let is_gone = |range: &Range<usize>| {
                let next = now.get(now.partition_point(|gone| gone.end <= range.start));
                next.is_some_and(|gone| gone.start < range.end && (*range != WHOLE || *gone == WHOLE))
            };
            !ranges.iter().all(is_gone)
        })
    }
}

/// A path without the extensions that say how the file is stored.
pub(super) fn stem(name: &str) -> &str {
    let unpacked = name.trim_end_matches(".gz").trim_end_matches(".zst");
    let is_known = |extension: &str| {
        EXTENSIONS.contains(&&*extension.to_lowercase())
            || ["eml", "md", "html", "bin", "feather"].contains(&extension)
    };
    unpacked.rsplit_once('.').filter(|(_, extension)| is_known(extension)).map_or(unpacked, |(stem, _)| stem)
}

/// Those of the `paths` that a run wrote as scrubbed copies, and changed.
pub(super) fn copies_among<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<&'a Path> {
    let mut by_folder = HashMap::<PathBuf, HashSet<PathBuf>>::new();
    let changed_in = |folder: &PathBuf| {
        let files = Manifest::read(folder).unwrap_or_default().files.into_iter();
        files.filter(|(_, replaced)| !replaced.is_empty()).map(|(name, _)| folder.join(name)).collect()
    };
    let mut is_copy = |path: &Path| {
        let real = files::resolved(path);
        real.ancestors()
            .skip(1)
            .any(|folder| by_folder.entry(folder.into()).or_insert_with_key(changed_in).contains(&real))
    };
    paths.filter(|path| is_copy(path)).collect()
}
