//! The safetensors header, which checkpoints, deltas, undo files and journals all have.
//!
//! The `safetensors` crate writes them. It cannot read them for us: it refuses a file with a dtype that it does
//! not know, lets a repeated name win silently, and cannot read a file whose length we have marked as in
//! progress, or whose tensors a crash left unwritten.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use ldede_core::files::{MIB, size_in_words};
use ldede_core::{Error, ErrorKind, Result};
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensorError};
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The header's length comes first, in this many little-endian bytes.
pub(crate) const LENGTH_BYTES: usize = 8;
/// Stands in for that length while a file is being changed. No loader accepts it.
pub(crate) const IN_PROGRESS: [u8; LENGTH_BYTES] = *b"LDEDE\xff\xff\xff";
const MAX_HEADER: u64 = 64 * MIB;
const MAX_TENSORS: usize = 500_000;
const MAX_DIMENSIONS: usize = 32;
const METADATA: &str = "__metadata__";

/// One tensor as its file describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    pub dtype: String,
    pub shape: Vec<usize>,
    /// Where its bytes are, from the start of the file.
    pub range: Range<usize>,
}

impl TensorInfo {
    /// The dtype, for writing.
    pub fn known_dtype(&self) -> Result<Dtype> {
        let unknown = |_| Error::input(format!("a tensor of dtype {} cannot be written", self.dtype));
        serde_json::from_value(self.dtype.as_str().into()).map_err(unknown)
    }
}

#[derive(Debug, Default)]
pub struct Header {
    pub tensors: BTreeMap<String, TensorInfo>,
    pub metadata: BTreeMap<String, String>,
    /// The length of the header's JSON text, in bytes.
    pub length: u64,
}

impl Header {
    /// Reads the header of a whole file, and checks that the tensors exactly fill the rest.
    pub fn parse(file: &[u8]) -> Result<Self> {
        if file.starts_with(b"version https://git-lfs") {
            return Err(Error::input("this is a Git LFS pointer, not the weights")
                .hint("run `git lfs pull` in its repository"));
        }
        if file.starts_with(b"GGUF") {
            return Err(Error::input("this is a GGUF file, which only `scan` reads")
                .hint("name the safetensors checkpoint that it was converted from; `audit` takes the scan as --retest"));
        }
        if file.starts_with(b"PK\x03\x04") {
            return Err(Error::input("this is a PyTorch file, and only safetensors can be read")
                .hint("load the model in transformers and call save_pretrained()"));
        }
        match file.first_chunk() {
            None => Err(truncated(file.len(), LENGTH_BYTES)),
            Some(&IN_PROGRESS) => Err(Error::checkpoint("an apply or rollback of this file was interrupted")
                .hint("run `ldede-patch recover MODEL` where it happened: the journal is in .ldede there")),
            Some(&length) => Self::parse_with_length(file, u64::from_le_bytes(length)),
        }
    }

    /// As [`Self::parse`], but passes over the length that the file states.
    pub fn parse_with_length(file: &[u8], length: u64) -> Result<Self> {
        let mut header = Self::parse_start(file, length)?;
        let mut tensors: Vec<_> = header.tensors.iter_mut().collect();
        tensors.sort_by_key(|(_, tensor)| (tensor.range.start, tensor.range.end));
        let start = LENGTH_BYTES + length as usize;
        let mut end = start;
        for (name, tensor) in tensors {
            if tensor.range.start != end - start {
                return Err(Error::input(format!("tensor {name} overlaps another, or follows a gap")));
            }
            tensor.range = end..end.saturating_add(tensor.range.len());
            end = tensor.range.end;
        }
        match file.len().checked_sub(end) {
            Some(0) => Ok(header),
            Some(extra) => Err(Error::input(format!("{extra} bytes follow the last tensor"))),
            None => Err(truncated(file.len(), end)),
        }
    }

    /// The metadata of a file whose tensors may never have been written.
    pub fn metadata_of(file: &[u8]) -> Option<BTreeMap<String, String>> {
        let length = u64::from_le_bytes(*file.first_chunk()?);
        Self::parse_start(file, length).ok().map(|header| header.metadata)
    }

    fn parse_start(file: &[u8], length: u64) -> Result<Self> {
        if file.get(LENGTH_BYTES).is_some_and(|&byte| byte != b'{' && !byte.is_ascii_whitespace()) {
            return Err(Error::input("not a safetensors file"));
        }
        if length > MAX_HEADER {
            let limit = size_in_words(MAX_HEADER);
            return Err(Error::input(format!("its header is larger than the {limit} that one may be")));
        }
        let end = LENGTH_BYTES + length as usize;
        let text = file.get(LENGTH_BYTES..end).ok_or_else(|| truncated(file.len(), end))?;
        let header = serde_json::from_slice(text)
            .map_err(|cause| Error::input(format!("its safetensors header is not valid: {cause}")))?;
        Ok(Self { length, ..header })
    }

    /// Lays out a new file with `tensors` in the order given, and returns all that precedes their data,
    /// which the caller streams. Only the length of each one's `range` is read.
    pub fn encode<'a>(
        tensors: impl IntoIterator<Item = (&'a str, &'a TensorInfo)>,
        metadata: &[(&str, &str)],
    ) -> Result<Vec<u8>> {
        let mut described = Vec::new();
        let mut end = 0;
        for (name, tensor) in tensors {
            let data_offsets = (end, end + tensor.range.len());
            let shape = tensor.shape.clone();
            let info = safetensors::tensor::TensorInfo { dtype: tensor.known_dtype()?, shape, data_offsets };
            described.push((name.to_owned(), info));
            end = data_offsets.1;
        }
        let metadata = metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
        let header = Metadata::new(Some(metadata), described).map_err(unwritable)?;
        let mut text = serde_json::to_vec(&header).map_err(|cause| unwritable(cause.into()))?;
        text.resize(text.len().next_multiple_of(8), b' ');
        Ok([&(text.len() as u64).to_le_bytes(), text.as_slice()].concat())
    }
}

pub(crate) fn unwritable(cause: SafeTensorError) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write safetensors: {cause}")).caused_by(cause)
}

fn truncated(size: usize, expected: usize) -> Error {
    Error::input(format!("the file is truncated: it has {size} bytes, and needs at least {expected}"))
        .hint("download or copy it again")
}

#[derive(Deserialize)]
struct Described {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

impl Described {
    fn check(self, name: &str) -> Result<TensorInfo, &'static str> {
        let Self { dtype, shape, data_offsets: (start, end) } = self;
        // A tab or line break would let two checkpoints share the text that is digested.
        if name.contains(['\t', '\n']) || dtype.contains(['\t', '\n']) {
            return Err("has a tab or line break in its name or dtype");
        }
        if shape.len() > MAX_DIMENSIONS {
            return Err("has more than 32 dimensions");
        }
        let size = end.checked_sub(start).ok_or("ends before it starts")?;
        if let Some(width) = element_size(&dtype)
            && shape.iter().try_fold(width, |bytes, &extent| bytes.checked_mul(extent)) != Some(size)
        {
            return Err("does not have the size that its shape and dtype give");
        }
        Ok(TensorInfo { dtype, shape, range: start..end })
    }
}

fn element_size(dtype: &str) -> Option<usize> {
    match dtype {
        "BOOL" | "U8" | "I8" | "F8_E4M3" | "F8_E5M2" => Some(1),
        "U16" | "I16" | "F16" | "BF16" => Some(2),
        "U32" | "I32" | "F32" => Some(4),
        "U64" | "I64" | "F64" => Some(8),
        _ => None,
    }
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA {
                self.metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
                continue;
            }
            let refuse = |cause| A::Error::custom(format!("tensor {name} {cause}"));
            let tensor = map.next_value::<Described>()?.check(&name).map_err(refuse)?;
            if self.tensors.contains_key(&name) {
                return Err(refuse("is listed twice"));
            }
            if self.tensors.len() == MAX_TENSORS {
                return Err(A::Error::custom(format!("it lists more than {MAX_TENSORS} tensors")));
            }
            self.tensors.insert(name, tensor);
        }
        Ok(self)
    }
}
