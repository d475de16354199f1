//! A copy of a corpus in which some text is replaced, and records without it stay as they are.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::batch::Batch;
use super::format::Format;
use super::reader::{Packing, Reader};
use super::{Corpus, in_order, json, mail};
use crate::{Error, Progress, Result, encoding, files};

/// Ranges of a text, in order of their starts, each with what is to stand there.
pub(crate) type Edits<'a> = Vec<(Range<usize>, &'a str)>;

type Find<'a> = &'a (dyn Fn(&str) -> Edits<'a> + Sync);

impl Corpus {
    /// Fails now if [`Self::scrub`] would fail for its folder.
    pub fn check_scrub(&self, folder: &Path, force: bool, progress: &dyn Progress) -> Result<()> {
        let mut names = HashSet::new();
        let inputs: HashSet<PathBuf> = self.paths().filter_map(|path| path.canonicalize().ok()).collect();
        if files::exists(folder) && !folder.is_dir() {
            return Err(Error::input(format!("{} is not a folder", folder.display())));
        }
        for file in 0..self.files.len() {
            let copy = self.copy_of(file, &self.reader(file, progress)?, folder);
            if copy.canonicalize().is_ok_and(|copy| inputs.contains(&copy)) {
                return Err(Error::input(format!("{} is part of the corpus", copy.display()))
                    .hint("write the scrubbed copy to a folder outside it"));
            }
            if files::exists(&copy) && !force {
                return Err(files::already_exists(&copy));
            }
            if let Some(twice) = names.replace(copy) {
                return Err(Error::input(format!("two files would be scrubbed to {}", twice.display()))
                    .hint("name the folder that holds them both, or scrub them one at a time"));
            }
        }
        Ok(())
    }

    /// Writes each file under its name in `folder`, and gives the number of replacements.
    pub fn scrub(&self, folder: &Path, find: Find, force: bool, progress: &dyn Progress) -> Result<u64> {
        progress.stage("Writing the scrubbed corpus", self.bytes());
        let mut replaced = 0;
        for file in 0..self.files.len() {
            let reader = self.reader(file, progress)?;
            let copy = self.copy_of(file, &reader, folder);
            let failed = |cause| Error::io("write", &copy, cause);
            std::fs::create_dir_all(files::folder_of(&copy)).map_err(failed)?;
            files::stream_output(&copy, files::Access::Owner, force, |output| {
                let packing = reader.packing;
                let work = |_: &(), batch: Batch| {
                    let mut scrubber = Scrubber { find, replaced: 0 };
                    (packed(scrubber.batch(&batch), packing), scrubber.replaced, batch.stored)
                };
                in_order(reader, &mut (), work, |_, (bytes, count, stored)| {
                    replaced += count;
                    progress.advance(stored);
                    bytes.and_then(|bytes| File::write_all(output, &bytes)).map_err(failed)
                })
            })?;
        }
        Ok(replaced)
    }

    fn copy_of(&self, file: usize, reader: &Reader, folder: &Path) -> PathBuf {
        let copy = folder.join(&self.files[file].name);
        if let Format::Parquet = reader.format { copy.with_extension("jsonl") } else { copy }
    }
}

/// Both formats allow a file to be several streams in a row, so batches are packed in parallel.
fn packed(bytes: Vec<u8>, packing: Packing) -> io::Result<Vec<u8>> {
    match packing {
        Packing::None => Ok(bytes),
        Packing::Zstandard => zstd::encode_all(bytes.as_slice(), 0),
        Packing::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(&bytes)?;
            encoder.finish()
        }
    }
}

struct Scrubber<'a> {
    find: Find<'a>,
    replaced: u64,
}

impl Scrubber<'_> {
    fn batch(&mut self, batch: &Batch) -> Vec<u8> {
        let bytes = &batch.bytes;
        match &batch.format {
            Format::Plain => self.text(&encoding::mended(bytes)).map_or_else(|| bytes.clone(), Into::into),
            Format::Json | Format::JsonLines | Format::Parquet => spliced(
                bytes,
                tokens(bytes).filter_map(|range| Some((self.token(&bytes[range.clone()])?, range))),
            ),
            Format::Table(table) => {
                let rows = table.rows(bytes).filter_map(|(range, row)| {
                    let cells: Vec<_> = row.iter().map(|cell| self.text(&encoding::mended(cell))).collect();
                    cells.iter().any(Option::is_some).then_some(())?;
                    let cells =
                        cells.iter().zip(&row).map(|(new, old)| new.as_deref().map_or(old, str::as_bytes));
                    let mut writer =
                        csv::WriterBuilder::new().delimiter(table.separator).from_writer(Vec::new());
                    writer.write_record(cells).expect("writing one row to memory");
                    let mut line = writer.into_inner().expect("writing one row to memory");
                    // The row keeps its own line end.
                    line.pop();
                    let ending = usize::from(matches!(bytes[range.end - 1], b'\r' | b'\n'));
                    Some((line, range.start..range.end - ending))
                });
                spliced(bytes, rows)
            }
            Format::Mail => {
                let messages = mail::messages(bytes)
                    .filter_map(|range| Some((self.mail(&bytes[range.clone()])?, range)));
                spliced(bytes, messages)
            }
        }
    }

    /// `text` with its replacements, if it has any.
    fn text(&mut self, text: &str) -> Option<String> {
        let edits = (self.find)(text);
        let (mut scrubbed, mut from) = (String::new(), 0);
        for (range, placeholder) in &edits {
            if range.start >= from {
                scrubbed.extend([&text[from..range.start], placeholder]);
                self.replaced += 1;
            }
            from = from.max(range.end);
        }
        (!edits.is_empty()).then(|| scrubbed + &text[from..])
    }

    /// A JSON string is searched with its escapes undone, and a number is replaced by a string.
    fn token(&mut self, token: &[u8]) -> Option<Vec<u8>> {
        let token = encoding::mended(token);
        let scrubbed = match serde_json::from_str::<String>(&token) {
            Ok(text) => self.text(&text)?,
            Err(_) if token.parse::<f64>().is_ok_and(|number| number.fract() != 0.0) => return None,
            Err(_) if token.parse::<f64>().is_ok() => self.text(token.trim_end_matches(".0"))?,
            Err(_) => return self.text(&token).map(Into::into),
        };
        Some(serde_json::Value::String(scrubbed).to_string().into())
    }

    /// A message is written afresh if its text, or any part that the text leaves out, has a match.
    fn mail(&mut self, raw: &[u8]) -> Option<Vec<u8>> {
        let source = encoding::mended(raw);
        let Some(text) = mail::text(raw) else { return self.text(&source).map(Into::into) };
        let scrubbed = self.text(&text).or_else(|| (!(self.find)(&source).is_empty()).then_some(text))?;
        Some(mail::composed(&scrubbed).into())
    }
}

/// The strings of JSON text, and what stands between its punctuation.
fn tokens(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let punctuation = |b: &u8| b"{}[],:\r\n\t".contains(b);
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|b| !punctuation(b) && *b != b' ')?;
        let bare = || bytes[start..].iter().take_while(|b| !punctuation(b) && **b != b'"').count();
        at = if bytes[start] == b'"' { json::string_end(bytes, start + 1) } else { start + bare() };
        Some(start..start + bytes[start..at].trim_ascii_end().len())
    })
}

fn spliced(bytes: &[u8], changes: impl Iterator<Item = (Vec<u8>, Range<usize>)>) -> Vec<u8> {
    let (mut spliced, mut from) = (Vec::with_capacity(bytes.len()), 0);
    for (new, range) in changes {
        spliced.extend_from_slice(&bytes[from..range.start]);
        spliced.extend(new);
        from = range.end;
    }
    spliced.extend_from_slice(&bytes[from..]);
    spliced
}
