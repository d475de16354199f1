//! Token ids, in a record's columns or packed in a file.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ldede_core::{Error, Result};
use serde_json::{Value, json};

use super::fields::DECODED;
use super::rows::{self, Changes, Rows, Sink};

/// The most tokens in one row of a packed file, if none of them ends a document.
const ROW_TOKENS: usize = 1 << 20;
/// The share of pairs of tokens that must come back when their text is encoded again. Ids of another vocabulary decode to
/// nonsense, which splits differently: GPT-2's and SmolLM2's keep about 0.8 under each other.
const SAME_PAIRS: f64 = 0.95;
/// The fewest pairs that tell, and as many as are needed.
const TELLING_PAIRS: Range<usize> = 64..1024;

/// The tokenizer that a corpus's ids came from.
pub trait Codec: Send + Sync {
    /// With special tokens. `None` if an id is not in the vocabulary.
    fn decode(&self, ids: &[u32]) -> Option<String>;
    fn encode(&self, text: &str) -> Option<Vec<u32>>;
    fn is_special(&self, id: u32) -> bool;
    fn ends_a_document(&self, id: u32) -> bool;
}

/// The ids in a field, if its name or its numbers say that it holds some. Masks, tags and positions have few values, small
/// ones or rising ones.
fn ids_in(name: &str, field: &Value) -> Option<Vec<Vec<u32>>> {
    let runs = runs(field)?;
    let distinct = HashSet::<&u32>::from_iter(runs.iter().flatten().take(256));
    let are_varied = distinct.len() >= 6
        && distinct.iter().max().is_some_and(|&&most| (100..1_000_000).contains(&most))
        && !runs.iter().all(|run| run.chunk_by(|_, next| *next != 0).all(|rising| rising.is_sorted()));
    (are_varied || name.ends_with("input_ids")).then_some(runs).filter(|runs| !runs.is_empty())
}

pub(super) fn is_in_cell(cell: &[u8]) -> bool {
    cell.starts_with(b"[") && ids_in("", &String::from_utf8_lossy(cell).into()).is_some()
}

/// False if this JSON has no list of numbers.
pub(super) fn may_be_in(json: &str) -> bool {
    let starts_numbers =
        |at: usize| matches!(json[at + 1..].trim_ascii_start().as_bytes(), [b'0'..=b'9' | b'-', ..]);
    memchr::memchr_iter(b'[', json.as_bytes()).any(starts_numbers)
}

/// A record that has token ids.
pub(super) struct Tokenised {
    /// The record without them.
    rest: Value,
    sequences: Vec<Vec<u32>>,
}

impl Tokenised {
    pub fn of(json: &str) -> Option<Self> {
        let mut rest: Value = may_be_in(json).then(|| serde_json::from_str(json).ok())??;
        let mut record = Self { rest: Value::Null, sequences: Vec::new() };
        if !rest.is_object() {
            rest = json!({"items": rest});
        }
        record.take_from(&mut rest);
        (!record.sequences.is_empty()).then_some(Self { rest, ..record })
    }

    fn take_from(&mut self, value: &mut Value) {
        let Value::Object(fields) = value else {
            return value.as_array_mut().into_iter().flatten().for_each(|item| self.take_from(item));
        };
        let prompt = fields
            .iter()
            .filter(|(name, _)| name.starts_with("prompt"))
            .find_map(|(name, ids)| name.ends_with("_ids").then(|| runs(ids))?);
        fields.retain(|name, field| {
            let is_reply =
                ["completion", "response", "chosen", "rejected"].iter().any(|reply| name.starts_with(reply));
            // A reply was read after its prompt.
            let Some(runs) = (match prompt.as_ref().filter(|_| is_reply && name.ends_with("_ids")) {
                Some(prompt) => runs(field).map(|runs| vec![[prompt.concat(), runs.concat()].concat()]),
                None => ids_in(name, field),
            }) else {
                self.take_from(field);
                return true;
            };
            self.sequences.extend(runs);
            false
        });
    }

    /// The record as JSON, with text in place of its ids.
    pub fn decoded(mut self, codec: &dyn Codec) -> Option<String> {
        // Labels mostly repeat a part of the input.
        self.sequences.sort_by_key(|ids| std::cmp::Reverse(ids.len()));
        let mut texts = Vec::<String>::new();
        for ids in &self.sequences {
            let text = codec.decode(ids)?;
            texts.extend((!texts.iter().take(4).any(|whole| whole.contains(&text))).then_some(text));
        }
        self.rest[DECODED] = texts.into();
        Some(self.rest.to_string())
    }
}

/// Tests whether ids are of a codec's vocabulary.
#[derive(Default)]
pub(super) struct RoundTrip {
    pairs: usize,
    same: usize,
}

impl RoundTrip {
    /// Special tokens are left out, since a space may be added or lost beside them.
    pub fn add(&mut self, record: &Tokenised, codec: &dyn Codec) {
        for ids in record.sequences.iter().flat_map(|ids| ids.split(|&id| codec.is_special(id))) {
            if self.pairs >= TELLING_PAIRS.end {
                return;
            }
            let ids = &ids[..ids.len().min(TELLING_PAIRS.end)];
            let again = codec.decode(ids).and_then(|text| codec.encode(&text)).unwrap_or_default();
            let again: HashSet<&[u32]> = again.windows(2).collect();
            self.pairs += ids.windows(2).skip(1).count();
            self.same += ids.windows(2).skip(1).filter(|pair| again.contains(pair)).count();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.pairs >= TELLING_PAIRS.start && (self.same as f64) < SAME_PAIRS * self.pairs as f64
    }
}

/// The ids in a list, a list of lists or the text of one, split at negative ones. `None` if it holds anything else.
fn runs(value: &Value) -> Option<Vec<Vec<u32>>> {
    let ids: Vec<i64> = match value {
        Value::Array(items) if items.first()?.is_array() => {
            return Some(items.iter().map(runs).collect::<Option<Vec<_>>>()?.concat());
        }
        Value::Array(items) => {
            items.iter().map(|id| id.as_i64().or(id.is_null().then_some(-1))).collect::<Option<_>>()?
        }
        Value::String(text) => {
            let ids = text
                .strip_prefix('[')?
                .strip_suffix(']')?
                .split([',', ' ', '\n'])
                .filter(|id| !id.is_empty());
            ids.map(|id| id.parse().ok()).collect::<Option<_>>()?
        }
        _ => return None,
    };
    let run = |run: &[i64]| run.iter().map(|&id| u32::try_from(id).ok()).collect();
    ids.split(|&id| id < 0).filter(|run| !run.is_empty()).map(run).collect()
}

/// A file of little-endian ids with no header, as nanoGPT and Megatron write them.
#[derive(Clone)]
pub(super) struct Packed {
    codec: Arc<dyn Codec>,
    /// The bytes of an id.
    width: usize,
    /// The bytes that every document starts with. If there are none, a document ends at a stop token, which in a
    /// conversation would be every turn.
    opening: Vec<u8>,
}

impl Packed {
    /// `None` unless the `sample` is all ids of this vocabulary, of 32 bits or of 16.
    pub fn of(sample: &[u8], codec: &Arc<dyn Codec>) -> Option<Self> {
        let fits = |&width: &usize| {
            sample.len().is_multiple_of(width)
                && codec.decode(&Vec::from_iter(sample.chunks(width).map(id))).is_some()
        };
        let width = [4, 2].into_iter().find(fits)?;
        let ids = Vec::from_iter(sample.chunks(width).map(id));
        let first = ids.first().filter(|&&first| codec.is_special(first));
        let followers: HashSet<u32> =
            ids.windows(2).filter(|pair| Some(&pair[0]) == first).map(|pair| pair[1]).collect();
        // A token such as `<|im_start|>` opens every turn, and is followed by a role. BOS is followed by anything.
        let length = match followers.len() {
            0 => 0,
            1..=4 => 2,
            _ => 1,
        };
        Some(Self { width, opening: sample[..length * width].to_vec(), codec: Arc::clone(codec) })
    }

    /// The bytes of the next document. Empty at the end of the file.
    fn next(&self, file: &mut BufReader<File>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < ROW_TOKENS * self.width
            && file.take(self.width as u64).read_to_end(&mut bytes)? == self.width
        {
            if self.opening.is_empty() {
                if self.codec.ends_a_document(id(&bytes[bytes.len() - self.width..])) {
                    break;
                }
            } else if bytes.len() > self.opening.len() && bytes.ends_with(&self.opening) {
                file.seek_relative(-(self.opening.len() as i64))?;
                bytes.truncate(bytes.len() - self.opening.len());
                break;
            }
        }
        Ok(bytes)
    }

    pub fn rows(self, path: &Path) -> Result<Rows> {
        let (mut file, path) = (BufReader::new(rows::open(path)?.0), path.to_owned());
        Ok(Rows::new(move |_| {
            let bytes = self.next(&mut file).map_err(|cause| Error::reading(&path, cause))?;
            let row = json!({"input_ids": Vec::from_iter(bytes.chunks(self.width).map(id))});
            Ok((!bytes.is_empty()).then_some((row, bytes.len() as u64)))
        }))
    }

    /// Writes the file again without the documents that change.
    pub fn copy(&self, path: &Path, changes: &Changes, output: &mut Sink) -> Result<()> {
        let (mut file, mut output) = (BufReader::new(rows::open(path)?.0), BufWriter::new(output));
        let mut copy = || {
            for row in 1.. {
                match self.next(&mut file)? {
                    bytes if bytes.is_empty() => break,
                    bytes if !changes.contains_key(&row) => output.write_all(&bytes)?,
                    _ => {}
                }
            }
            output.flush()
        };
        copy().map_err(|cause| Error::reading(path, cause))
    }
}

fn id(bytes: &[u8]) -> u32 {
    bytes.iter().rev().fold(0, |id, &byte| id << 8 | u32::from(byte))
}
