//! Checkpoints and patches, made from docs/formats.md with none of the crate's code.
//!
//! The arithmetic here is the plain scalar definition, against which the crate's is checked.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const UP: &str = "h.0.mlp.c_fc.weight";
pub const DOWN: &str = "h.2.mlp.c_proj.weight";
pub const ATTENTION: &str = "h.1.attn.c_proj.weight";

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Repeatable values between -1 and 1.
pub fn noise(seed: usize, count: usize) -> Vec<f32> {
    (0..count).map(|i| ((seed * 7919 + i * i * 31 + i * 101) % 2001) as f32 / 1000.5 - 1.0).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Tensor {
    pub fn new(dtype: &'static str, shape: &[usize], values: &[f32]) -> Self {
        let bytes = values.iter().flat_map(|&value| encode(dtype, value)).collect();
        Self { dtype, shape: shape.into(), bytes }
    }

    pub fn noisy(dtype: &'static str, shape: &[usize], seed: usize) -> Self {
        Self::new(dtype, shape, &noise(seed, shape.iter().product()))
    }

    pub fn edited(&self, edit: &Edit) -> Self {
        let (size, columns) = (encode(self.dtype, 0.0).len(), *self.shape.last().unwrap());
        let mut bytes = self.bytes.clone();
        for (element, stored) in bytes.chunks_mut(size).enumerate() {
            let place = [element / columns, element % columns];
            let listed = edit.neurons.iter().find(|(index, _)| *index == place[edit.axis]);
            if listed.is_none() && edit.rank == 0 {
                continue;
            }
            let mut s = 0.0;
            for k in 0..edit.rank {
                s += f64::from(edit.left[place[0] * edit.rank + k])
                    * f64::from(edit.right[k * columns + place[1]]);
            }
            let factor = listed.map_or(1.0, |&(_, factor)| f64::from(factor as f32));
            stored.copy_from_slice(&encode(
                self.dtype,
                (f64::from(decode(self.dtype, stored)) * factor + s) as f32,
            ));
        }
        Self { bytes, ..self.clone() }
    }
}

fn encode(dtype: &str, value: f32) -> Vec<u8> {
    match dtype {
        "F16" => f16::from_f32(value).to_le_bytes().into(),
        "BF16" => bf16::from_f32(value).to_le_bytes().into(),
        _ => value.to_le_bytes().into(),
    }
}

fn decode(dtype: &str, bytes: &[u8]) -> f32 {
    match dtype {
        "F16" => f16::from_le_bytes(bytes.try_into().unwrap()).into(),
        "BF16" => bf16::from_le_bytes(bytes.try_into().unwrap()).into(),
        _ => f32::from_le_bytes(bytes.try_into().unwrap()),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Edit {
    pub tensor: String,
    pub axis: usize,
    pub neurons: Vec<(usize, f64)>,
    /// 0 for no low-rank term.
    pub rank: usize,
    pub left: Vec<f32>,
    pub right: Vec<f32>,
}

impl Edit {
    pub fn scale(tensor: &str, axis: usize, neurons: &[(usize, f64)]) -> Self {
        Self { tensor: tensor.into(), axis, neurons: neurons.into(), ..Self::default() }
    }

    pub fn low_rank(tensor: &str, [rows, columns]: [usize; 2], rank: usize) -> Self {
        let (left, right) = (noise(11, rows * rank), noise(12, rank * columns));
        Self { tensor: tensor.into(), rank, left, right, ..Self::default() }
    }

    /// One of each kind, on [`Model::sample`]. With two shards, they fall in both.
    pub fn sample() -> Vec<Self> {
        vec![Self::scale(DOWN, 0, &[(1, 0.0), (4, 0.5)]), Self::low_rank(UP, [4, 6], 2)]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model(pub BTreeMap<String, Tensor>);

impl Model {
    pub fn sample() -> Self {
        Self::of([
            (UP, Tensor::noisy("BF16", &[4, 6], 1)),
            (ATTENTION, Tensor::noisy("F16", &[4, 4], 2)),
            (DOWN, Tensor::noisy("F32", &[6, 4], 3)),
            ("wte.weight", Tensor::noisy("F32", &[10, 4], 4)),
        ])
    }

    pub fn of<'a>(tensors: impl IntoIterator<Item = (&'a str, Tensor)>) -> Self {
        Self(tensors.into_iter().map(|(name, tensor)| (name.into(), tensor)).collect())
    }

    pub fn with(&self, name: &str, tensor: Tensor) -> Self {
        let mut other = self.clone();
        other.0.insert(name.into(), tensor);
        other
    }

    /// A fine-tune that differs only where the sample edits do not reach.
    pub fn sibling(&self) -> Self {
        self.with(ATTENTION, Tensor::noisy("F16", &[4, 4], 99))
    }

    pub fn digest(&self) -> String {
        let line = |(name, tensor): (&String, &Tensor)| {
            let shape: Vec<String> = tensor.shape.iter().map(usize::to_string).collect();
            format!("{name}\t{}\t{}\t{}\n", tensor.dtype, shape.join(","), &sha256(&tensor.bytes)[7..])
        };
        sha256(self.0.iter().map(line).collect::<String>().as_bytes())
    }

    /// As one file. Its data starts at an odd offset, as in the real GPT-2.
    pub fn file(&self) -> Vec<u8> {
        let (mut header, mut data) = (json!({"__metadata__": {"format": "pt"}}), Vec::new());
        for (name, Tensor { dtype, shape, bytes }) in &self.0 {
            header[name] = json!({"dtype": dtype, "shape": shape, "data_offsets": [data.len(), data.len() + bytes.len()]});
            data.extend(bytes);
        }
        let mut text = header.to_string().into_bytes();
        text.resize(text.len() | 1, b' ');
        [(text.len() as u64).to_le_bytes().into(), text, data].concat()
    }

    /// As that many shards and their index, by file name.
    pub fn shards(&self, count: usize) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut index) = (BTreeMap::new(), json!({}));
        let tensors: Vec<_> = self.0.clone().into_iter().collect();
        for (shard, tensors) in tensors.chunks(tensors.len().div_ceil(count)).enumerate() {
            let name = format!("model-{:05}-of-{count:05}.safetensors", shard + 1);
            tensors.iter().for_each(|(tensor, _)| index[tensor] = json!(name));
            files.insert(name.into(), Self(tensors.iter().cloned().collect()).file());
        }
        files.insert("model.safetensors.index.json".into(), json!({"weight_map": index}).to_string().into());
        files
    }

    pub fn write_shards(&self, folder: &Path, count: usize) {
        fs::create_dir_all(folder).unwrap();
        self.shards(count).iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    }

    /// Writes a patch with these edits, and its deltas. Returns the model that it should give.
    pub fn write_patch(&self, path: &Path, edits: &[Edit]) -> Self {
        let (mut after, mut deltas, mut entries) = (self.clone(), Self::of([]), Vec::new());
        for edit in edits {
            let (name, old) = (&edit.tensor, &self.0[&edit.tensor]);
            let new = old.edited(edit);
            let mut entry = json!({
                "tensor": name, "dtype": old.dtype, "shape": old.shape,
                "before": sha256(&old.bytes), "after": sha256(&new.bytes),
            });
            if !edit.neurons.is_empty() {
                let neurons =
                    edit.neurons.iter().map(|(index, factor)| json!({"index": index, "factor": factor}));
                entry["scale"] = json!({"axis": edit.axis, "neurons": neurons.collect::<Value>()});
            }
            if let Some(rows) = edit.left.len().checked_div(edit.rank) {
                let (left, right) = (format!("{name}.left"), format!("{name}.right"));
                entry["low_rank"] = json!({"left": left, "right": right});
                deltas.0.insert(left, Tensor::new("F32", &[rows, edit.rank], &edit.left));
                deltas.0.insert(
                    right,
                    Tensor::new("F32", &[edit.rank, edit.right.len() / edit.rank], &edit.right),
                );
            }
            after.0.insert(name.clone(), new);
            entries.push(entry);
        }
        let id = &sha256((self.digest() + &after.digest()).as_bytes())[7..39];
        let model = json!({"name": "sample", "before": self.digest(), "after": after.digest()});
        let mut patch = json!({"format": "ldede-patch/1", "id": id, "model": model, "edits": entries});
        if !deltas.0.is_empty() {
            let file = path.with_extension("deltas");
            patch["deltas"] =
                json!({"file": file.file_name().unwrap().to_str(), "sha256": sha256(&deltas.file())});
            fs::write(file, deltas.file()).unwrap();
        }
        // JSON is YAML.
        fs::write(path, format!("{patch:#}\n")).unwrap();
        after
    }
}

/// Everything under `root`, by relative path. A folder has no bytes.
pub fn snapshot(root: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut found = BTreeMap::new();
    let mut due = vec![root.to_owned()];
    while let Some(folder) = due.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            found.insert(path.strip_prefix(root).unwrap().into(), fs::read(&path).ok());
            due.extend(path.is_dir().then_some(path));
        }
    }
    found
}
