//! Training text, streamed as documents: paragraphs, records, rows or mail messages.

mod batch;
mod document;
mod format;
mod json;
mod mail;
mod parquet;
mod plain;
mod reader;
mod record;
mod scrub;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use crate::{Error, Progress, Result, files};
use batch::{Batch, Flaws};
pub(crate) use document::Document;
pub(crate) use parquet::expects_panic;
use reader::Reader;
pub(crate) use record::Speaker;
pub(crate) use scrub::Edits;

/// Where a document is. [`Corpus::describe`] puts it into words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    file: usize,
    number: u64,
    unit: &'static str,
}

/// Files of training text, which can be read any number of times.
pub(crate) struct Corpus {
    files: Vec<Member>,
    /// The warnings given so far, which a second reading does not repeat.
    warned: Mutex<HashSet<String>>,
}

struct Member {
    path: PathBuf,
    /// Its path from the folder that was named, or else its own name.
    name: PathBuf,
    /// `None` for a pipe.
    size: Option<u64>,
}

/// The first documents of a corpus, up to `limit_bytes` of text. There is at least one.
pub(crate) fn texts(path: &Path, limit_bytes: usize, progress: &dyn Progress) -> Result<Vec<String>> {
    let corpus = Corpus::list(&[path.to_owned()], progress)?;
    let (mut texts, mut left) = (Vec::new(), limit_bytes);
    let mut batches = corpus.batches(progress);
    while left > 0
        && let Some(batch) = batches.next().transpose()?
    {
        let flaws = batch.documents(&mut |document| {
            let body = document.text[..document.body].trim();
            let fits = &body[..body.floor_char_boundary(left)];
            texts.extend((!fits.is_empty()).then(|| fits.to_owned()));
            left = left.saturating_sub(body.len());
        });
        corpus.report(&flaws, progress);
    }
    if texts.is_empty() {
        return Err(Error::input("there is no text in it").at(path.display()));
    }
    Ok(texts)
}

impl Corpus {
    /// The files named, and those in the folders named. Each is checked now, so that the last of
    /// many does not fail after the rest have been searched.
    pub fn open(paths: &[PathBuf], progress: &dyn Progress) -> Result<Self> {
        let corpus = Self::list(paths, progress)?;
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

    fn list(paths: &[PathBuf], progress: &dyn Progress) -> Result<Self> {
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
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
                    let visible = |path: &PathBuf| !files::name_of(path).starts_with('.');
                    pending.extend(files::list(&path).into_iter().rev().filter(visible));
                    continue;
                }
                let size = found.is_file().then_some(found.len());
                let name = match path.strip_prefix(root) {
                    Ok(name) if path != *root => name.to_owned(),
                    _ => files::name_of(&path).into(),
                };
                if path != *root && (size.is_none() || reader::is_foreign(&path)) {
                    progress.warn(&format!("{}: skipped: it is not in a known format", path.display()));
                    continue;
                }
                members.push(Member { path, name, size });
            }
        }
        Ok(Self { files: members, warned: Mutex::default() })
    }

    /// The size of the files as stored.
    pub fn bytes(&self) -> u64 {
        self.files.iter().filter_map(|member| member.size).sum()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|member| member.path.as_path())
    }

    /// As in `train.jsonl, line 12`.
    pub fn describe(&self, place: Place) -> String {
        format!("{}, {} {}", self.files[place.file].path.display(), place.unit, place.number)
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
        let mut documents = 0;
        let work = |state: &S, batch: Batch| {
            let (mut part, mut count) = (T::default(), 0);
            let flaws = batch.documents(&mut |document| {
                visit(state, &mut part, document);
                count += 1;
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

    fn reader(&self, file: usize, progress: &dyn Progress) -> Result<Reader> {
        Reader::open(&self.files[file].path, file, &|message| self.warn(file, message, "", progress))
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
        for &(place, flaw) in flaws {
            self.warn(place.file, flaw, &format!(" (from {} {})", place.unit, place.number), progress);
        }
    }

    fn warn(&self, file: usize, message: &str, detail: &str, progress: &dyn Progress) {
        let message = format!("{}: {message}", self.files[file].path.display());
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone()) {
            progress.warn(&(message + detail));
        }
    }
}

/// Runs `work` on one wave of batches while the next is read, and merges the results in order.
fn in_order<S: Sync, T: Send>(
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
