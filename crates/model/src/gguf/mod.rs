//! GGUF files, as llama.cpp loads them: one file, or the parts of a split one. They are only ever read.

mod format;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use candle_core::quantized::gguf_file::{self, Content};
pub(crate) use format::Format;
use ldede_apply::checkpoint::{Intent, Mapped};
use ldede_core::digest::Hasher;
use ldede_core::{Digest, Error, Result, files, panics};
use serde_json::{Map, Value, json};

/// Required alignment of tensor data, in bytes. No dtype needs more, and the GGUF specification guarantees 8.
const ALIGNMENT: usize = 4;

pub struct Gguf {
    parts: Vec<Mapped>,
    /// Read from the first part of a split file, which holds all the metadata.
    pub metadata: Map<String, Value>,
    tensors: BTreeMap<String, Tensor>,
    digest: OnceLock<Digest>,
}

pub struct Tensor {
    /// In PyTorch's order, with the row length last.
    pub shape: Vec<usize>,
    pub format: Format,
    part: usize,
    range: Range<usize>,
}

/// Whether `path` is a GGUF file, by its name or else its first bytes: Ollama's have no suffix.
pub fn is_gguf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && (path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("gguf"))
            || File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"GGUF")
}

impl Gguf {
    /// `path` may be any part of a split file.
    pub fn open(path: &Path) -> Result<Self> {
        let mut gguf = Self {
            parts: Vec::new(),
            metadata: Map::new(),
            tensors: BTreeMap::new(),
            digest: OnceLock::new(),
        };
        let (named, content) = read_part(path)?;
        match count(&content, "split.count") {
            None | Some(0 | 1) => gguf.add(named, content)?,
            Some(parts) => {
                let tensors = count(&content, "split.tensors.count");
                for number in 1..=parts {
                    let (part, content) = read_part(&sibling(path, number, parts)?)?;
                    if count(&content, "split.no") != Some(number - 1) {
                        return Err(Error::input(format!("it is not part {number} of {parts}"))
                            .at(part.path().display()));
                    }
                    gguf.add(part, content)?;
                }
                if tensors != Some(gguf.tensors.len() as u64) {
                    return Err(Error::input("its parts are not of one model").at(path.display()));
                }
            }
        }
        Ok(gguf)
    }

    fn add(&mut self, part: Mapped, content: Content) -> Result<()> {
        for (name, info) in BTreeMap::from_iter(content.tensor_infos) {
            let refuse =
                |cause: &str| Error::input(format!("tensor {name} {cause}")).at(part.path().display());
            let format = Format::of(info.ggml_dtype).map_err(|error| error.at(part.path().display()))?;
            let shape = info.shape.dims().to_vec();
            let size = format.size(&shape).ok_or_else(|| refuse("has an impossible shape"))?;
            let start = content.tensor_data_offset.saturating_add(info.offset) as usize;
            let range = start..start.saturating_add(size);
            if range.end > part.bytes().len() {
                return Err(
                    refuse("lies past the end: the file is cut short").hint("copy or convert it again")
                );
            }
            if !start.is_multiple_of(ALIGNMENT) || self.tensors.contains_key(&name) {
                return Err(refuse("is out of place: the file is damaged"));
            }
            self.tensors.insert(name, Tensor { shape, format, part: self.parts.len(), range });
        }
        if self.parts.is_empty() {
            self.metadata = content.metadata.into_iter().map(|(key, value)| (key, as_json(value))).collect();
        }
        self.parts.push(part);
        Ok(())
    }

    /// The path of the first part, which is the one that a server is given.
    pub fn path(&self) -> &Path {
        self.parts[0].path()
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// The hash of the file, or of its parts concatenated.
    pub fn digest(&self) -> Result<Digest> {
        if let Some(&known) = self.digest.get() {
            return Ok(known);
        }
        let mut hasher = Hasher::default();
        for part in &self.parts {
            part.stream(0..part.bytes().len(), |_, piece| {
                hasher.update(piece);
                Ok(())
            })?;
        }
        Ok(*self.digest.get_or_init(|| hasher.finish()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// How many matrices it has of each type.
    pub fn types(&self) -> BTreeMap<String, usize> {
        let mut types = BTreeMap::new();
        for tensor in self.tensors.values().filter(|tensor| tensor.shape.len() > 1) {
            *types.entry(tensor.format.name()).or_default() += 1;
        }
        types
    }

    pub fn bytes(&self, tensor: &Tensor) -> &[u8] {
        &self.parts[tensor.part].bytes()[tensor.range.clone()]
    }

    /// Takes the tensor's pages out of this process's memory. It can still be read.
    pub fn release(&self, tensor: &Tensor) {
        self.parts[tensor.part].release(tensor.range.clone());
    }
}

fn read_part(path: &Path) -> Result<(Mapped, Content)> {
    let part = Mapped::open(path, Intent::Read)?;
    let refusal = match panics::caught(|| Content::read(&mut Cursor::new(part.bytes()))) {
        Some(Ok(content)) => return Ok((part, content)),
        _ if part.bytes().starts_with(b"version https://git-lfs") => {
            Error::input("this is a Git LFS pointer, not the weights")
                .hint("run `git lfs pull` in its repository")
        }
        _ if !part.bytes().starts_with(b"GGUF") => Error::input("it is not a GGUF file"),
        failed => failed.and_then(|result| format::unknown_type_in(&result.err()?)).unwrap_or_else(|| {
            Error::input("its header is damaged, cut short, or of a later version of GGUF")
                .hint("copy or convert it again")
        }),
    };
    Err(refusal.at(path.display()))
}

fn count(content: &Content, key: &str) -> Option<u64> {
    as_json(content.metadata.get(key)?.clone()).as_u64()
}

/// llama.cpp finds the parts by their names, which end as `-00002-of-00003.gguf` does.
fn sibling(path: &Path, number: u64, parts: u64) -> Result<PathBuf> {
    let (name, ending) = (files::name_of(path), format!("-of-{parts:05}.gguf"));
    let Some((stem, _)) = name.strip_suffix(&ending).and_then(|start| start.rsplit_once('-')) else {
        return Err(Error::input(format!("it is one of {parts} parts, and its name does not say which"))
            .at(path.display())
            .hint("keep the names that llama-gguf-split gave them"));
    };
    let sibling = path.with_file_name(format!("{stem}-{number:05}{ending}"));
    if !sibling.exists() {
        return Err(
            Error::input(format!("its part {} is missing", files::name_of(&sibling))).at(path.display())
        );
    }
    Ok(sibling)
}

fn as_json(value: gguf_file::Value) -> Value {
    use gguf_file::Value::{Array, Bool, F32, F64, I8, I16, I32, I64, String, U8, U16, U32, U64};
    match value {
        U8(number) => json!(number),
        I8(number) => json!(number),
        U16(number) => json!(number),
        I16(number) => json!(number),
        U32(number) => json!(number),
        I32(number) => json!(number),
        U64(number) => json!(number),
        I64(number) => json!(number),
        F32(number) => json!(number),
        F64(number) => json!(number),
        Bool(flag) => flag.into(),
        String(text) => text.into(),
        Array(items) => items.into_iter().map(as_json).collect(),
    }
}
