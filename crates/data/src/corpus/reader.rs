//! One file, unpacked, decoded and cut into batches of whole records.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ldede_core::{Error, Result, files};

use super::batch::Batch;
use super::format::{EXTENSIONS, Format};
use super::place::Place;
use super::plain::{self, SAMPLE_BYTES};
use super::rows::Rows;
use super::tokens::{Codec, Packed};
use super::{arrow, mail, parquet};
use crate::encoding;

pub(super) const BATCH_BYTES: usize = 512 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    None,
    Gzip,
    Zstandard,
}

pub(super) struct Reader {
    pub format: Format,
    pub packing: Packing,
    pub encoding: &'static Encoding,
    pub has_bom: bool,
    /// It describes a data set, and is not part of it.
    is_description: bool,
    path: PathBuf,
    stream: Box<dyn Read>,
    /// Stored bytes that no batch has accounted for yet.
    stored: Rc<Cell<u64>>,
    /// Values of an unknown type that no batch has accounted for yet.
    unread: Rc<Cell<u64>>,
    codec: Option<Arc<dyn Codec>>,
    pending: Vec<u8>,
    /// How much of `pending` is a header.
    header: usize,
    lead: Vec<u8>,
    next: Place,
    offset: u64,
}

/// Whether a file that was found in a folder is something other than a corpus.
pub(super) fn is_foreign(path: &Path, codec: Option<&Arc<dyn Codec>>) -> bool {
    let named = EXTENSIONS.contains(&extension(path).as_str());
    !named
        && Reader::open(path, 0, codec, &|_| ())
            .is_err_and(|error| error.kind() == ldede_core::ErrorKind::Input)
}

pub(super) fn is_media(path: &Path) -> bool {
    const SUFFIXES: &str =
        "png jpg jpeg gif webp bmp tif tiff ico heic wav mp3 flac ogg m4a mp4 mov webm avi mkv";
    SUFFIXES.split(' ').any(|suffix| suffix == extension(path))
}

/// In lower case, and before any `.gz` or `.zst`.
fn extension(path: &Path) -> String {
    let name = files::name_of(path).to_lowercase();
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_owned()
}

impl Reader {
    pub fn open(
        path: &Path,
        file: usize,
        codec: Option<&Arc<dyn Codec>>,
        warn: &dyn Fn(&str),
    ) -> Result<Self> {
        let opened = File::open(path).map_err(|cause| Error::reading(path, cause))?;
        let stored = Rc::new(Cell::new(0));
        let mut reader = Self {
            format: Format::Plain,
            packing: Packing::None,
            encoding: UTF_8,
            has_bom: false,
            is_description: arrow::is_description(path),
            path: path.to_owned(),
            stream: Box::new(Counted(opened, Rc::clone(&stored))),
            stored,
            unread: Rc::default(),
            codec: codec.cloned(),
            pending: Vec::new(),
            header: 0,
            offset: 0,
            lead: Vec::new(),
            next: Place { file, number: 1, unit: "" },
        };
        reader.fill(SAMPLE_BYTES)?;
        reader.recognise(warn)?;
        reader.next.unit = reader.format.unit();
        Ok(reader)
    }

    fn recognise(&mut self, warn: &dyn Fn(&str)) -> Result<()> {
        let path = self.path.clone();
        if files::name_of(&path).ends_with(".bin")
            && (str::from_utf8(&self.pending).is_err() || self.pending.contains(&0))
        {
            let packed =
                self.codec.as_ref().and_then(|codec| Packed::of(&self.pending, codec)).ok_or_else(|| {
                    Error::input("it is not text")
                        .at(path.display())
                        .hint("if it holds token ids, name their model with --tokenizer")
                })?;
            self.read_rows(Format::Tokens(packed.clone()), packed.rows(&path)?);
            return Ok(());
        }
        match self.pending.as_slice() {
            [b'P', b'A', b'R', b'1', 0 | 0x15 | 0x19, ..] => {
                self.read_rows(Format::Parquet, parquet::rows(&path)?);
                return Ok(());
            }
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
                self.read_rows(Format::Arrow, arrow::rows(&path)?);
                return Ok(());
            }
            [0x1f, 0x8b, ..] => {
                self.packing = Packing::Gzip;
                self.wrap(|stream| Ok(flate2::read::MultiGzDecoder::new(stream)))?;
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                self.packing = Packing::Zstandard;
                self.wrap(zstd::Decoder::new)?;
            }
            _ => {}
        }
        check_known(&self.pending).map_err(|error| error.at(path.display()))?;
        let extension = extension(&path);
        // Each message states its own encoding.
        if matches!(extension.as_str(), "mbox" | "eml") || mail::is_start(&self.pending) {
            self.format = Format::Mail;
            return Ok(());
        }
        // The sample may stop in the middle of a character.
        let is_cut = self.pending.len() >= SAMPLE_BYTES;
        let whole = self
            .pending
            .iter()
            .rposition(u8::is_ascii)
            .filter(|_| is_cut)
            .map_or(self.pending.len(), |at| at + 1);
        let encoding =
            encoding::of(&self.pending[..whole], &extension, warn).map_err(|e| e.at(path.display()))?;
        self.encoding = encoding;
        self.has_bom = Encoding::for_bom(&self.pending).is_some();
        if encoding != UTF_8 {
            self.wrap(|stream| {
                Ok(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(stream))
            })?;
        }
        if self.pending.starts_with(b"\xef\xbb\xbf") {
            self.pending.drain(..3);
        }
        (self.format, self.header) = Format::of(&extension, &self.pending);
        Ok(())
    }

    fn read_rows(&mut self, format: Format, mut rows: Rows) {
        self.stored.set(0);
        rows.stored = Rc::clone(&self.stored);
        rows.unread = Rc::clone(&self.unread);
        self.stream = Box::new(rows);
        self.format = format;
        self.pending = Vec::new();
    }

    /// Reads on through a decoder, from the start.
    fn wrap<R: Read + 'static>(
        &mut self,
        decoder: impl FnOnce(Box<dyn Read>) -> io::Result<R>,
    ) -> Result<()> {
        let rest = std::mem::replace(&mut self.stream, Box::new(io::empty()));
        let whole = Cursor::new(std::mem::take(&mut self.pending)).chain(rest);
        self.stream = Box::new(decoder(Box::new(whole)).map_err(|cause| self.failed(cause))?);
        self.fill(SAMPLE_BYTES).map(drop)
    }

    /// Reads until `size` bytes are pending. False if the file ends first.
    fn fill(&mut self, size: usize) -> Result<bool> {
        let wanted = size.saturating_sub(self.pending.len());
        self.pending.reserve_exact(wanted);
        let read = self.stream.by_ref().take(wanted as u64).read_to_end(&mut self.pending);
        Ok(read.map_err(|cause| self.failed(cause))? == wanted)
    }

    fn failed(&self, cause: io::Error) -> Error {
        match cause.downcast::<Error>() {
            Ok(error) => error.at(self.path.display()),
            Err(cause) if cause.raw_os_error().is_some() => Error::reading(&self.path, cause),
            Err(_) => Error::input("the compressed data is damaged or cut short").at(self.path.display()),
        }
    }

    /// How many pending bytes make the next batch.
    fn next_length(&mut self) -> Result<usize> {
        let mut size = BATCH_BYTES;
        while self.fill(size)? {
            if let Some(end) = self.format.cut(&self.pending) {
                return Ok(end);
            }
            if size >= MAX_RECORD_BYTES {
                let Place { unit, number, .. } = self.next;
                return Err(Error::input(format!("a record is longer than {} MiB", MAX_RECORD_BYTES >> 20))
                    .at(format_args!("{}, {unit} {number}", self.path.display()))
                    .hint("look for a quote or a bracket that is not closed, or split the record"));
            }
            size *= 2;
        }
        Ok(self.pending.len())
    }
}

impl Iterator for Reader {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let header = std::mem::take(&mut self.header);
        let length = match if header > 0 { Ok(header) } else { self.next_length() } {
            Ok(0) => return None,
            Ok(length) => length,
            Err(error) => return Some(Err(error)),
        };
        let valid = &self.pending[..Encoding::utf8_valid_up_to(&self.pending[..length])];
        if valid.len() < length && !matches!(self.format, Format::Mail) {
            let line = self.next.number + memchr::memchr_iter(b'\n', valid).count() as u64;
            return Some(Err(
                encoding::damaged(UTF_8).at(format_args!("{}, line {line}", self.path.display()))
            ));
        }
        if encoding::has_unmarked_utf16(&self.pending[..length]) && !matches!(self.format, Format::Mail) {
            return Some(Err(encoding::not_text().at(self.path.display())));
        }
        let rest = self.pending.split_off(length);
        let mut bytes = std::mem::replace(&mut self.pending, rest);
        if length < BATCH_BYTES / 2 {
            bytes.shrink_to_fit();
        }
        let lead = std::mem::replace(&mut self.lead, plain::ending(&bytes).to_vec());
        let first = self.next;
        self.offset += length as u64;
        self.next.number += memchr::memchr_iter(b'\n', &bytes).count() as u64;
        Some(Ok(Batch {
            format: self.format.clone(),
            bytes,
            is_header: header > 0,
            is_description: self.is_description,
            lead,
            trail: self.pending[..self.pending.len().min(plain::EDGE_BYTES)].to_vec(),
            first,
            offset: self.offset - length as u64,
            stored: self.stored.take(),
            unread: self.unread.take(),
            codec: self.codec.clone(),
        }))
    }
}

/// Refuses what is often mistaken for a corpus.
fn check_known(sample: &[u8]) -> Result<()> {
    const OTHERS: [(&[u8], &str, &str); 8] = [
        (b"version https://git-lfs", "a Git LFS pointer", "fetch the data with `git lfs pull`"),
        (b"PK\x03\x04", "a zip archive or an Office file", "unpack it, or save it as CSV or text"),
        (b"BZh91AY", "compressed with bzip2", "unpack it"),
        (b"\xfd7zXZ", "compressed with xz", "unpack it"),
        (b"%PDF-", "a PDF", "name the text that was taken from it for training"),
        (b"ARROW1", "a compressed Arrow file", "unpack it"),
        (b"\xff\xff\xff\xff", "a compressed Arrow file", "unpack it"),
        (b"PAR1\x15", "a compressed Parquet file", "unpack it"),
    ];
    let tar = sample.get(257..262) == Some(b"ustar") && sample[..257].contains(&0);
    let other =
        OTHERS.iter().find(|(magic, ..)| sample.starts_with(magic)).map(|&(_, what, hint)| (what, hint));
    match other.or(tar.then_some(("a tar archive", "unpack it, and name the folder"))) {
        Some((what, hint)) => Err(Error::input(format!("it is {what}, not a corpus")).hint(hint)),
        None => Ok(()),
    }
}

struct Counted(File, Rc<Cell<u64>>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.update(|total| total + count as u64))
    }
}
