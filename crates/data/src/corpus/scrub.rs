//! A copy of a corpus in which some text is replaced, or some records are left out.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use ldede_core::{Error, Progress, Result, files};

use super::batch::Batch;
use super::document::Document;
use super::files::{Corpus, in_order};
use super::format::Format;
use super::manifest::{self, Manifest, Replaced};
use super::reader::{Packing, Reader};
use super::rows::{Changes, Sink};
use super::splice::Redaction;
use super::splice::{self, Redact};
use super::{arrow, mail, parquet};

#[derive(Clone, Copy)]
pub struct ScrubOptions<'a> {
    pub folder: &'a Path,
    /// Parquet is copied as Parquet, and not as JSON Lines.
    pub keep_parquet: bool,
    pub force: bool,
}

#[derive(Default)]
pub struct Scrubbed {
    pub copies: Vec<PathBuf>,
    pub replacements: u64,
    pub dropped: u64,
}

impl Corpus {
    /// The files that [`Self::scrub`] would write. Fails now if it would fail for its folder.
    pub fn check_scrub(&self, options: ScrubOptions, progress: &dyn Progress) -> Result<Vec<PathBuf>> {
        let mut names = HashSet::new();
        let inputs: HashSet<PathBuf> = self.paths().filter_map(|path| path.canonicalize().ok()).collect();
        if files::exists(options.folder) && !options.folder.is_dir() {
            return Err(Error::input(format!("{} is not a folder", options.folder.display())));
        }
        let copies = (0..self.files.len()).map(|file| {
            let copy = options.folder.join(self.name_of_copy(file, &self.reader(file, progress)?, options));
            if copy.canonicalize().is_ok_and(|copy| inputs.contains(&copy)) {
                return Err(Error::input(format!("{} is part of the corpus", copy.display()))
                    .hint("write the scrubbed copy to a folder outside it"));
            }
            if files::exists(&copy) && !options.force {
                return Err(files::already_exists(&copy));
            }
            if !names.insert(copy.clone()) {
                return Err(Error::input(format!("two files would be scrubbed to {}", copy.display()))
                    .hint("name the folder that holds them both, or scrub them one at a time"));
            }
            Ok(copy)
        });
        copies.collect()
    }

    /// Writes each file under its scrubbed name in the folder. With `force`, it deletes the other copies of earlier runs.
    pub fn scrub(&self, options: ScrubOptions, redact: Redact, progress: &dyn Progress) -> Result<Scrubbed> {
        progress.stage("Writing the scrubbed corpus", self.bytes());
        let mut scrubbed = Scrubbed::default();
        let (earlier, mut manifest) = (Manifest::read(options.folder)?, Manifest::read(options.folder)?);
        let inputs: HashSet<PathBuf> = self.paths().map(files::resolved).collect();
        let (mut written, mut names) = (HashSet::new(), Vec::new());
        for file in 0..self.files.len() {
            let name = self.name_of_copy(file, &self.reader(file, progress)?, options);
            names.push(scrubbed_name(&name.to_string_lossy(), redact, &mut written));
            let copy = options.folder.join(&names[file]);
            let is_anothers = Path::new(&names[file]) != name
                && files::exists(&copy)
                && !earlier.files.contains_key(&names[file]);
            if is_anothers || inputs.contains(&files::resolved(&copy)) {
                return Err(Error::input(format!("{} is in the way of a copy", copy.display()))
                    .hint("scrub into a new folder"));
            }
        }
        // A name with a placeholder that is not written again may be coming back as it was.
        let is_left = |name: &&String| options.force && !written.contains(*name);
        if let Some(name) = earlier.files.keys().filter(is_left).find(|name| name.contains('[')) {
            return Err(restores(&options.folder.join(name)));
        }
        for (file, (member, name)) in self.files.iter().zip(names).enumerate() {
            let reader = self.reader(file, progress)?;
            let (copy, mut replaced) = (options.folder.join(&name), Replaced::new());
            // All of a file that is named after someone is about them.
            let is_theirs = redact(&Document::plain(manifest::stem(&member.name.to_string_lossy()))).drop;
            let drop_all = |document: &Document| Redaction { drop: true, ..redact(document) };
            let redact: Redact = if is_theirs { &drop_all } else { redact };
            let failed = |cause| Error::io("write", &copy, cause);
            std::fs::create_dir_all(files::folder_of(&copy)).map_err(failed)?;
            files::stream_output(&copy, files::Access::Owner, options.force, |output| {
                let format = reader.format.clone();
                let copy_rows: Option<CopyRows> = match &format {
                    Format::Parquet if options.keep_parquet => Some(Box::new(parquet::copy)),
                    Format::Arrow => Some(Box::new(arrow::copy)),
                    Format::Tokens(packed) => {
                        Some(Box::new(|path, changes, sink| packed.copy(path, changes, sink)))
                    }
                    _ => None,
                };
                let mut text = TextCopy::new(&reader, output).map_err(failed)?;
                let (storage, is_list) = (text.storage, text.is_list);
                let work = |_: &(), batch: Batch| {
                    let mut spliced = splice::batch(&batch, redact);
                    let bytes = std::mem::take(&mut spliced.bytes);
                    // A JSON array is compressed later, in order, since its commas depend on the batches before.
                    let bytes =
                        if is_list || copy_rows.is_some() { Ok(bytes) } else { storage.stored(bytes) };
                    (bytes, spliced, batch.stored)
                };
                let mut changes = Changes::new();
                in_order(reader, &mut (), work, |(), (bytes, spliced, stored)| {
                    scrubbed.replacements += spliced.replacements;
                    scrubbed.dropped += spliced.dropped;
                    replaced.extend(spliced.replaced);
                    progress.advance(stored);
                    if copy_rows.is_some() {
                        changes.extend(spliced.changes);
                        return Ok(());
                    }
                    bytes.and_then(|bytes| text.write(bytes)).map_err(failed)
                })?;
                if earlier.is_undone_by(&name, &replaced) {
                    return Err(restores(&copy));
                }
                let mut sink = Sink { file: output, failure: None };
                let copied = copy_rows.map_or(Ok(()), |copy| copy(&member.path, &changes, &mut sink));
                sink.failure.map_or(copied, |cause| Err(failed(cause)))
            })?;
            scrubbed.copies.push(copy);
            manifest.files.insert(name, replaced);
        }
        for name in earlier.files.keys().filter(is_left) {
            let old = options.folder.join(name);
            if !inputs.contains(&files::resolved(&old)) {
                std::fs::remove_file(&old).map_err(|cause| Error::io("delete", &old, cause))?;
                progress.warn(&format!("{} is deleted: it was an earlier run's copy", old.display()));
                manifest.files.remove(name);
            }
        }
        manifest.write(options.folder)?;
        Ok(scrubbed)
    }

    fn name_of_copy(&self, file: usize, reader: &Reader, options: ScrubOptions) -> PathBuf {
        match (&reader.format, &self.files[file].name) {
            (Format::Parquet, name) if !options.keep_parquet => name.with_extension("jsonl"),
            (_, name) => name.clone(),
        }
    }
}

fn restores(copy: &Path) -> Error {
    Error::input("the new copy would bring back what an earlier run scrubbed")
        .at(copy.display())
        .hint(
            "name each earlier sheet and file of cards with --past, and give --drop-records if that run did",
        )
        .hint("if the corpus has changed or a card was withdrawn, scrub into a new folder")
}

/// The path with placeholders in its names, and a number if that is among those `taken`, which it joins.
fn scrubbed_name(path: &str, redact: Redact, taken: &mut HashSet<String>) -> String {
    let (stem, extension) = path.split_at(manifest::stem(path).len());
    let stem = stem.split('/').map(|name| splice::name(name, redact)).collect::<Vec<_>>().join("/");
    let numbered =
        |count| if count == 1 { format!("{stem}{extension}") } else { format!("{stem} {count}{extension}") };
    (1..).map(numbered).find(|name| taken.insert(name.clone())).unwrap_or_default()
}

type CopyRows<'a> = Box<dyn Fn(&Path, &Changes, &mut Sink) -> Result<()> + Sync + 'a>;

/// The copy of a text file, as it is written.
struct TextCopy<'a> {
    output: &'a mut File,
    storage: Storage,
    /// It is a JSON array.
    is_list: bool,
    /// The last byte written that is not white space.
    last: u8,
}

#[derive(Clone, Copy)]
struct Storage {
    encoding: &'static Encoding,
    packing: Packing,
}

impl<'a> TextCopy<'a> {
    fn new(reader: &Reader, output: &'a mut File) -> io::Result<Self> {
        let storage = Storage { encoding: reader.encoding, packing: reader.packing };
        if reader.has_bom || storage.packing != Packing::None {
            output.write_all(&storage.stored(if reader.has_bom { "\u{feff}" } else { "" }.into())?)?;
        }
        Ok(Self { output, storage, is_list: matches!(reader.format, Format::Json { listed: true }), last: 0 })
    }

    fn write(&mut self, mut bytes: Vec<u8>) -> io::Result<()> {
        if self.is_list {
            bytes = self.storage.stored(super::json::without_opening_commas(&bytes, &mut self.last))?;
        }
        self.output.write_all(&bytes)
    }
}

impl Storage {
    /// Encodes and compresses a batch. gzip and zstd allow concatenated streams, so each batch is compressed alone.
    fn stored(self, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        if self.encoding != UTF_8 {
            bytes = mail::encoded(&String::from_utf8_lossy(&bytes), self.encoding).into_owned();
        }
        match self.packing {
            Packing::None => Ok(bytes),
            Packing::Zstandard => zstd::encode_all(bytes.as_slice(), 0),
            Packing::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&bytes)?;
                encoder.finish()
            }
        }
    }
}
