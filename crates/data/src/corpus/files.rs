//! The files of a corpus, and the reading of them on all cores.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ldede_core::{Error, Progress, Result, Silent, files};
use rayon::prelude::*;

use super::batch::{Batch, Flaws};
use super::document::Document;
use super::manifest;
use super::place::{Flaw, Place};
use super::reader::{self, Reader};
use super::tokens::Codec;
use crate::encoding;

/// Files of training text, which can be read any number of times.
pub struct Corpus {
    pub(super) files: Vec<Member>,
    pub(crate) codec: Option<Arc<dyn Codec>>,
    /// How many files were left out, by flaw.
    left_out: BTreeMap<Flaw, u64>,
    /// How many documents had each flaw, at the latest reading.
    flaws: Mutex<BTreeMap<Flaw, u64>>,
    /// The warnings given so far, which a second reading does not repeat.
    warned: Mutex<HashSet<String>>,
}

pub(super) struct Member {
    /// The file or folder that was named.
    root: PathBuf,
    pub path: PathBuf,
    /// Its path from the folder that was named, or else its own name.
    pub name: PathBuf,
    /// `None` for a pipe.
    size: Option<u64>,
}

/// The first documents of a corpus, up to `limit_bytes` of text. There is at least one.
pub fn texts(path: &Path, limit_bytes: usize, progress: &dyn Progress) -> Result<Vec<String>> {
    let corpus = Corpus::list(&[path.to_owned()], None, progress)?;
    let (mut texts, mut left) = (Vec::new(), limit_bytes);
    corpus.head(Some(progress), |document| {
        let body = encoding::with_lf(document.text[..document.body].trim().to_owned());
        let fits = &body[..body.floor_char_boundary(left)];
        texts.extend((!fits.is_empty()).then(|| fits.to_owned()));
        left = left.saturating_sub(body.len());
        left > 0
    })?;
    if texts.is_empty() {
        return Err(Error::input("there is no text in it").at(path.display()));
    }
    Ok(texts)
}

impl Corpus {
    /// The files named, and those in the folders named. Each is checked now, so that the last of
    /// many does not fail after the rest have been searched.
    pub fn open(paths: &[PathBuf], progress: &dyn Progress) -> Result<Self> {
        Self::with_tokens(paths, None, progress)
    }

    /// As [`Self::open`], with the tokenizer that decodes any token ids.
    pub fn with_tokens(
        paths: &[PathBuf],
        codec: Option<Arc<dyn Codec>>,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let corpus = Self::list(paths, codec, progress)?;
        for (file, member) in corpus.files.iter().enumerate() {
            if member.size.is_none() {
                return Err(Error::input("a corpus is read more than once, so it cannot be a pipe")
                    .at(member.path.display())
                    .hint("name the file itself; gzip and Zstandard are unpacked as they are read"));
            }
            corpus.reader(file, progress)?;
        }
        Ok(corpus)
    }

    fn list(paths: &[PathBuf], codec: Option<Arc<dyn Codec>>, progress: &dyn Progress) -> Result<Self> {
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        let (mut left_out, mut hidden) = (BTreeMap::new(), Vec::new());
        for root in paths {
            let mut pending = vec![root.clone()];
            while let Some(path) = pending.pop() {
                let failed = |cause| Error::reading(&path, cause);
                let found = path.metadata().map_err(failed)?;
                // A link can lead back to its own folder, and a file can be named twice.
                if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                    continue;
                }
                if found.is_dir() {
                    path.read_dir().map_err(failed)?;
                    for inner in files::list(&path).into_iter().rev() {
                        if files::name_of(&inner).starts_with('.') { &mut hidden } else { &mut pending }
                            .push(inner);
                    }
                    continue;
                }
                let size = found.is_file().then_some(found.len());
                let name = match path.strip_prefix(root) {
                    Ok(name) if path != *root => name.to_owned(),
                    _ => files::name_of(&path).into(),
                };
                let is_media = reader::is_media(&path);
                if path != *root && (size.is_none() || is_media || reader::is_foreign(&path, codec.as_ref()))
                {
                    let flaw = if is_media { Flaw::MediaFile } else { Flaw::UnknownFile };
                    let count = left_out.entry(flaw).and_modify(|count| *count += 1).or_insert(1);
                    // A folder of images would bury every other message.
                    if !is_media || *count == 1 {
                        progress.warn(&format!("{}: {}", path.display(), flaw.warning()));
                    }
                    continue;
                }
                members.push(Member { root: root.clone(), path, name, size });
            }
        }
        hidden.retain(|path| {
            !is_bookkeeping(path) && path.canonicalize().is_ok_and(|real| !seen.contains(&real))
        });
        for path in hidden {
            *left_out.entry(Flaw::HiddenFile).or_default() += 1;
            progress.warn(&format!("{}: {}", path.display(), Flaw::HiddenFile.warning()));
        }
        Ok(Self { files: members, codec, left_out, flaws: Mutex::default(), warned: Mutex::default() })
    }

    /// Counts it as a flaw that some of the files are scrubbed copies, in which nobody who was scrubbed can be found.
    pub fn note_scrubbed_files(&mut self, progress: &dyn Progress) {
        let copies = manifest::copies_among(self.paths());
        copies
            .first()
            .inspect(|path| progress.warn(&format!("{}: {}", path.display(), Flaw::ScrubbedFile.warning())));
        let count = copies.len() as u64;
        self.left_out.extend((count > 0).then_some((Flaw::ScrubbedFile, count)));
    }

    /// The size of the files as stored.
    pub fn bytes(&self) -> u64 {
        self.files.iter().filter_map(|member| member.size).sum()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|member| member.path.as_path())
    }

    /// Each file's path from the folder that was named.
    pub fn names(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|member| member.name.as_path())
    }

    /// The files that were read for one of the paths named.
    pub fn paths_under(&self, root: &Path) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(move |member| member.root == root).map(|member| member.path.as_path())
    }

    /// How many files and documents had each flaw, once the corpus has been read.
    pub fn flaws(&self) -> BTreeMap<Flaw, u64> {
        let flaws = self.flaws.lock().unwrap_or_else(PoisonError::into_inner);
        self.left_out.iter().chain(&*flaws).map(|(&flaw, &count)| (flaw, count)).collect()
    }

    /// The file that has this place.
    pub fn path(&self, place: Place) -> &Path {
        &self.files[place.file].path
    }

    /// Shows every document to `visit`, on all cores, and gives the number of documents.
    ///
    /// Each run of documents fills a `T`, and those reach `merge` in the corpus's order. `visit`
    /// sees `state` as it was a few megabytes earlier.
    pub fn fold<S: Sync, T: Default + Send>(
        &self,
        stage: &str,
        progress: &dyn Progress,
        state: &mut S,
        visit: impl Fn(&S, &mut T, &Document) + Sync,
        mut merge: impl FnMut(&mut S, T) -> Result<()>,
    ) -> Result<u64> {
        progress.stage(stage, self.bytes());
        self.flaws.lock().unwrap_or_else(PoisonError::into_inner).clear();
        let mut documents = 0;
        let work = |state: &S, batch: Batch| {
            let (mut part, mut count) = (T::default(), 0);
            let flaws = batch.documents(&mut |document| {
                visit(state, &mut part, document);
                count += u64::from(document.is_record);
            });
            (part, count, flaws, batch.stored)
        };
        in_order(self.batches(progress), state, work, |state, (part, count, flaws, stored)| {
            self.report(&flaws, progress);
            progress.advance(stored);
            documents += count;
            merge(state, part)
        })?;
        Ok(documents)
    }

    /// Shows the first documents to `visit`, in order, until it returns false. Their flaws are reported to `progress`.
    pub fn head(
        &self,
        progress: Option<&dyn Progress>,
        mut visit: impl FnMut(&Document) -> bool,
    ) -> Result<()> {
        let (mut batches, mut goes_on) = (self.batches(progress.unwrap_or(&Silent)), true);
        while goes_on && let Some(batch) = batches.next().transpose()? {
            let flaws = batch.documents(&mut |document| goes_on = goes_on && visit(document));
            progress.inspect(|progress| self.report(&flaws, *progress));
        }
        Ok(())
    }

    pub(super) fn reader(&self, file: usize, progress: &dyn Progress) -> Result<Reader> {
        Reader::open(&self.files[file].path, file, self.codec.as_ref(), &|message| {
            self.warn(file, message, "", progress)
        })
    }

    fn batches(&self, progress: &dyn Progress) -> impl Iterator<Item = Result<Batch>> {
        (0..self.files.len()).flat_map(|file| -> Box<dyn Iterator<Item = Result<Batch>>> {
            match self.reader(file, progress) {
                Ok(reader) => Box::new(reader),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        })
    }

    fn report(&self, flaws: &Flaws, progress: &dyn Progress) {
        for (&flaw, &(place, count)) in flaws {
            *self.flaws.lock().unwrap_or_else(PoisonError::into_inner).entry(flaw).or_default() += count;
            self.warn(place.file, flaw.warning(), &format!(" (from {place})"), progress);
        }
    }

    fn warn(&self, file: usize, message: &str, detail: &str, progress: &dyn Progress) {
        let message = format!("{}: {message}", self.files[file].path.display());
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone()) {
            progress.warn(&(message + detail));
        }
    }
}

/// Whether a hidden file or folder is one that a tool keeps for itself, and that no trainer reads.
fn is_bookkeeping(path: &Path) -> bool {
    let name = files::name_of(path);
    [".git", ".gitattributes", ".gitignore", ".gitkeep", ".cache", ".DS_Store", manifest::NAME]
        .contains(&&*name)
        || name.starts_with("._")
}

/// Runs `work` on one wave of batches while the next is read, and merges the results in order.
pub(super) fn in_order<S: Sync, T: Send>(
    mut batches: impl Iterator<Item = Result<Batch>>,
    state: &mut S,
    work: impl Fn(&S, Batch) -> T + Sync,
    mut merge: impl FnMut(&mut S, T) -> Result<()>,
) -> Result<()> {
    let wave_bytes = reader::BATCH_BYTES * (8 * rayon::current_num_threads()).min(96);
    let mut read_wave = || -> Result<Vec<Batch>> {
        let (mut wave, mut bytes) = (Vec::new(), 0);
        while bytes < wave_bytes
            && let Some(batch) = batches.next().transpose()?
        {
            bytes += batch.bytes.capacity();
            wave.push(batch);
        }
        Ok(wave)
    };
    let mut wave = read_wave()?;
    while !wave.is_empty() {
        let (mut parts, seen) = (Vec::new(), &*state);
        wave = rayon::in_place_scope(|scope| {
            scope.spawn(|_| parts = wave.into_par_iter().map(|batch| work(seen, batch)).collect());
            read_wave()
        })?;
        parts.into_iter().try_for_each(|part| merge(state, part))?;
    }
    Ok(())
}
