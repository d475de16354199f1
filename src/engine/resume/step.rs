//! The result of a step, in a file: a line of JSON, F32 tensors, and the digest of both.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use candle_core::{Device, Tensor};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::digest::Hasher;
use crate::files::{self, Access, MIB};
use crate::{Error, Result};

const MAX_HEADER: u64 = 64 * MIB;
const DIGEST_BYTES: usize = 64;

/// It holds no text from a card or from the model.
pub struct CachedStep<F = ()> {
    pub value: F,
    pub tensors: Vec<Tensor>,
}

#[derive(Serialize, Deserialize)]
struct Header<F> {
    /// What it was made for and from.
    label: String,
    shapes: Vec<[usize; 2]>,
    value: F,
}

/// Why a note cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing,
    Damaged,
    Foreign,
}

impl<F> CachedStep<F> {
    pub fn of(value: F) -> Self {
        Self { value, tensors: Vec::new() }
    }
}

impl CachedStep {
    pub fn holding(tensors: Vec<Tensor>) -> Self {
        Self { value: (), tensors }
    }
}

impl<F: Serialize + DeserializeOwned> CachedStep<F> {
    /// Writes it whole or not at all, for its owner's eyes, and makes the folder if need be.
    pub fn write(&self, path: &Path, label: &str) -> Result<()> {
        let shapes = self.tensors.iter().map(|tensor| tensor.dims2().map(<[usize; 2]>::from));
        let header =
            Header { label: label.to_owned(), shapes: shapes.collect::<Result<_, _>>()?, value: &self.value };
        let line = serde_json::to_string(&header).map_err(|cause| Error::io("write", path, cause.into()))?;
        write(path, &(line + "\n"), &self.tensors)
    }

    pub fn read(path: &Path, label: &str, device: &Device) -> Result<Self, Fault> {
        let file = File::open(path).map_err(|_| Fault::Missing)?;
        let (header, tensors) = read(file, device).ok_or(Fault::Damaged)?;
        if header.label != label {
            return Err(Fault::Foreign);
        }
        Ok(Self { value: F::deserialize(header.value).map_err(|_| Fault::Damaged)?, tensors })
    }
}

fn write(path: &Path, line: &str, tensors: &[Tensor]) -> Result<()> {
    let folder = files::folder_of(path);
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|cause| Error::io("create", folder, cause))?;
    files::stream_output(path, Access::Owner, true, |file| {
        let (mut hasher, failed) = (Hasher::default(), |cause| Error::io("write", path, cause));
        let mut put = |bytes: &[u8]| {
            hasher.update(bytes);
            file.write_all(bytes).map_err(failed)
        };
        put(line.as_bytes())?;
        for tensor in tensors {
            put(&tensor
                .flatten_all()?
                .to_vec1()?
                .into_iter()
                .flat_map(f32::to_le_bytes)
                .collect::<Vec<u8>>())?;
        }
        file.write_all(hasher.finish().hex().as_bytes()).map_err(failed)
    })
}

fn read(file: File, device: &Device) -> Option<(Header<serde_json::Value>, Vec<Tensor>)> {
    let (size, mut hasher, mut line) = (file.metadata().ok()?.len(), Hasher::default(), Vec::new());
    let mut file = BufReader::new(file);
    file.by_ref().take(MAX_HEADER).read_until(b'\n', &mut line).ok()?;
    hasher.update(&line);
    let header: Header<_> = serde_json::from_slice(&line).ok()?;
    let mut tensors = Vec::new();
    for &[rows, columns] in &header.shapes {
        let mut bytes =
            vec![0; rows.checked_mul(columns)?.checked_mul(4).filter(|&length| length as u64 <= size)?];
        file.read_exact(&mut bytes).ok()?;
        hasher.update(&bytes);
        let elements = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        tensors.push(Tensor::from_vec(elements.collect(), (rows, columns), device).ok()?);
    }
    let mut digest = [0; DIGEST_BYTES];
    file.read_exact(&mut digest).ok()?;
    (hasher.finish().hex().as_bytes() == digest).then_some((header, tensors))
}
