//! The files that one run writes. None of them is an input or another output, even under `--force`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use ldede_core::search_record::SearchRecord;
use ldede_core::{Error, Progress, Result, files};

use super::options::CardsOptions;
use super::report::Role;
use crate::card::{self, Output};
use crate::corpus::Corpus;

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| files::resolved(path))
}

fn card_files(options: &CardsOptions) -> impl Iterator<Item = (Role, &PathBuf)> {
    let paths = [Some(&options.output), options.review.as_ref(), options.keep.as_ref()];
    [Role::Cards, Role::Review, Role::Keep]
        .into_iter()
        .zip(paths)
        .filter_map(|(role, path)| Some((role, path?)))
}

fn named(options: &CardsOptions) -> impl Iterator<Item = &PathBuf> {
    card_files(options).map(|(_, path)| path).chain(&options.search_record)
}

/// Fails before the search if writing would destroy anything.
pub(super) fn check(options: &CardsOptions, corpus: &Corpus, progress: &dyn Progress) -> Result<()> {
    // Under --add, a file of cards may be its own sheet, which rebuilds its contexts.
    let sheets = options.sheets.iter().filter(|sheet| !options.add || real(sheet) != real(&options.output));
    let inputs = corpus.paths().chain(sheets.chain(&options.past).map(PathBuf::as_path));
    let mut used: HashSet<PathBuf> = inputs.map(real).collect();
    if let Some(path) = named(options).find(|path| !used.insert(real(path))) {
        return Err(Error::input(format!("{} is also an input or another output", path.display()))
            .hint("write it to a file of its own, outside the corpus"));
    }
    if let Some(path) = &options.search_record {
        SearchRecord::check_output(path, true)?;
    }
    let Some(scrubbing) = options.scrubbing() else { return Ok(()) };
    if used.contains(&real(scrubbing.folder)) {
        return Err(Error::input(format!(
            "{} is also an input or another output",
            scrubbing.folder.display()
        ))
        .hint("write the scrubbed copy to a folder of its own"));
    }
    for copy in corpus.check_scrub(scrubbing, progress)? {
        if used.contains(&real(&copy)) || card::is_own_output(&copy) {
            let message =
                format!("the scrubbed corpus would replace {}, which is not part of it", copy.display());
            return Err(Error::input(message).hint("write the scrubbed copy to a folder of its own"));
        }
    }
    Ok(())
}

/// The files of cards, as they are now.
pub(super) fn open(options: &CardsOptions) -> Result<BTreeMap<Role, Output>> {
    card_files(options).map(|(role, path)| Ok((role, Output::open(path, options.existing())?))).collect()
}

/// Waits for any other run that is writing in these folders, and holds them while the result lasts.
///
/// Without it, two runs that add to one file would each write the file without the other's cards.
pub(super) fn lock(options: &CardsOptions) -> Vec<File> {
    let folders: BTreeSet<PathBuf> = named(options).map(|path| real(files::folder_of(path))).collect();
    let opened = folders.into_iter().filter_map(|folder| File::open(folder).ok());
    // NFS cannot lock a folder.
    opened.filter(|folder| folder.lock().is_ok()).collect()
}
