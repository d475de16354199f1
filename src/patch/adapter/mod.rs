//! A PEFT LoRA adapter, read as low-rank edits to its base model.

mod config;

use std::collections::BTreeSet;
use std::path::Path;

use super::{Change, Factors, Float};
use crate::checkpoint::{Checkpoint, Header, Intent, Mapped, TensorInfo};
use crate::files::{self, MIB};
use crate::{Digest, Error, Result};
use config::{Config, unfoldable};

const CONFIG_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";
/// How the names of `A` and `B` end, for a linear layer and for an embedding.
const LINEAR: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
const EMBEDDING: [&str; 2] = [".lora_embedding_A", ".lora_embedding_B"];

#[derive(Debug)]
pub(crate) struct Adapter {
    config: Config,
    mapped: Mapped,
    header: Header,
}

/// One module's share of the adapter: `scale * B A`, with `A` `[rank, in]` and `B` `[out, rank]`.
pub(crate) struct Fold<'a> {
    /// The base model's name for it.
    pub tensor: &'a str,
    file: &'a Mapped,
    factors: [(&'a TensorInfo, Float); 2],
    scale: f64,
    /// The weight is stored `[in, out]`. A square one does not show that.
    transposed: Option<bool>,
}

impl Adapter {
    /// `path` is the adapter's folder, or one of its two files.
    pub fn read(path: &Path) -> Result<Self> {
        let is_folder = path.metadata().map_err(|cause| Error::reading(path, cause))?.is_dir();
        let folder = if is_folder { path } else { files::folder_of(path) };
        let named = path.extension().is_some_and(|extension| extension == "safetensors") && !is_folder;
        let (config, weights) =
            (folder.join(CONFIG_FILE), if named { path.into() } else { folder.join(WEIGHTS_FILE) });
        if !weights.exists() && folder.join("adapter_model.bin").exists() {
            return Err(Error::input(
                "its weights are only in adapter_model.bin, and only safetensors can be read",
            )
            .at(folder.display())
            .hint("load it in PEFT and call save_pretrained() to convert it"));
        }
        let text = files::read_text(&config, "an adapter's config", 16 * MIB)?;
        let config = Config::parse(&text).map_err(|error| error.at(config.display()))?;
        let mapped = Mapped::open(&weights, Intent::Read)?;
        let header = Header::parse(mapped.bytes()).map_err(|error| error.at(weights.display()))?;
        Ok(Self { config, mapped, header })
    }

    pub fn weights(&self) -> &Path {
        self.mapped.path()
    }

    pub fn digest(&self) -> Result<Digest> {
        self.mapped.digest(0..self.mapped.bytes().len())
    }

    /// Every module, matched with its tensor in `base`. Anything else in the file is refused by name.
    pub fn folds<'a>(&'a self, base: &'a Checkpoint) -> Result<Vec<Fold<'a>>> {
        let place = |error: Error| error.at(self.weights().display());
        let mut folds = Vec::new();
        for name in self.header.tensors.keys() {
            folds.extend(self.fold(name, base).map_err(place)?);
        }
        if folds.is_empty() || BTreeSet::from_iter(folds.iter().map(|fold| fold.tensor)).len() < folds.len() {
            return Err(place(Error::input("it has no LoRA matrices, or two pairs for one tensor")));
        }
        // PEFT overrides the flag by the type of each layer, which the other shapes give away.
        let inner =
            folds.iter().filter(|fold| fold.tensor.split('.').any(|part| part.parse::<usize>().is_ok()));
        let usual = inner.filter_map(|fold| fold.transposed).next().unwrap_or(self.config.fan_in_fan_out);
        folds.iter_mut().for_each(|fold| fold.transposed = fold.transposed.or(Some(usual)));
        Ok(folds)
    }

    /// The fold whose `A` has this name. Other names give `None`, if they are harmless.
    fn fold<'a>(&'a self, name: &str, base: &'a Checkpoint) -> Result<Option<Fold<'a>>> {
        let tensors = &self.header.tensors;
        let split =
            |ends: [&'static str; 2]| Some((ends.iter().find_map(|end| name.strip_suffix(end))?, ends));
        let Some((stem, ends)) = split(LINEAR).or_else(|| split(EMBEDDING)) else {
            // Beside an embedding's adapter, PEFT saves the embedding itself.
            let original =
                name.strip_suffix(".base_layer.weight").and_then(|stem| target(base, module(stem)).ok());
            let saved = &self.mapped.bytes()[tensors[name].range.clone()];
            let same =
                original.is_some_and(|original| base.bytes(original).is_ok_and(|bytes| bytes == saved));
            return if same { Ok(None) } else { Err(unfoldable(&format!("tensor {name}"))) };
        };
        let [a, b] = ends.map(|end| {
            let found = tensors.get(&format!("{stem}{end}"));
            found.ok_or_else(|| Error::input(format!("tensor {name} lacks its other half")))
        });
        let (a, b, module) = (a?, b?, module(stem));
        if name.ends_with(ends[1]) {
            return Ok(None);
        }
        let (&[rank @ (1..), inputs], &[outputs, other_rank]) = (&a.shape[..], &b.shape[..]) else {
            return Err(unfoldable(&format!("{module}, whose factors are not matrices,")));
        };
        let tensor = target(base, module)?;
        let stored = base.locate(tensor)?.0;
        Float::named(&stored.dtype).map_err(|error| error.at(format!("tensor {tensor}")))?;
        if ends == EMBEDDING
            && !base
                .names()
                .any(|name| name.ends_with("lm_head.weight") || name.ends_with("embed_out.weight"))
        {
            return Err(unfoldable(&format!("{module}, whose weights the output layer shares,")));
        }
        let transposed = match (stored.shape == [outputs, inputs], stored.shape == [inputs, outputs]) {
            (plain, transposed) if rank != other_rank || !(plain || transposed) => {
                let shapes = format!(
                    "{module} has factors {:?} and {:?}, and {tensor} is {:?}",
                    a.shape, b.shape, stored.shape
                );
                return Err(Error::checkpoint(format!("wrong base model: {shapes}")));
            }
            (true, true) => (ends == EMBEDDING).then_some(true),
            (_, transposed) => Some(transposed),
        };
        let factors = [(a, Float::named(&a.dtype)?), (b, Float::named(&b.dtype)?)];
        Ok(Some(Fold {
            tensor,
            file: &self.mapped,
            factors,
            scale: self.config.scale(module, rank)?,
            transposed,
        }))
    }
}

fn module(stem: &str) -> &str {
    stem.strip_prefix("base_model.model.").unwrap_or(stem)
}

/// The module's weight, which the checkpoint may name with or without a first part such as `transformer`.
fn target<'a>(base: &'a Checkpoint, module: &str) -> Result<&'a str> {
    let wanted = format!("{module}.weight");
    let inner = |name: &'_ str| name.split_once('.').map(|(_, rest)| rest.to_owned());
    let shorter = inner(&wanted).filter(|shorter| shorter.contains('.'));
    let found = (base.names().find(|name| *name == wanted)).or_else(|| {
        base.names().find(|name| Some(*name) == shorter.as_deref() || inner(name).as_ref() == Some(&wanted))
    });
    found.ok_or_else(|| match module {
        _ if module.ends_with("lm_head") => unfoldable("lm_head, whose weights the embedding shares,"),
        _ => Error::checkpoint(format!("wrong base model: it has no tensor {wanted}"))
            .hint("name the model that the adapter was trained on, unquantised"),
    })
}

impl Fold<'_> {
    pub fn change(&self) -> Change {
        let [a, mut b] = self.factors.map(|(tensor, float)| {
            let mut values = vec![0.0; tensor.range.len() / float.size()];
            float.decode(&self.file.bytes()[tensor.range.clone()], &mut values);
            self.file.release(tensor.range.clone());
            values
        });
        b.iter_mut().for_each(|value| *value = (f64::from(*value) * self.scale) as f32);
        let rank = self.factors[0].0.shape[0];
        let (left, right) = if self.transposed == Some(true) {
            (transpose(&a, rank), transpose(&b, b.len() / rank))
        } else {
            (b, a)
        };
        Change { tensor: self.tensor.into(), scale: None, low_rank: Some(Factors { left, right, rank }) }
    }
}

fn transpose(values: &[f32], rows: usize) -> Vec<f32> {
    let columns = values.len().checked_div(rows).unwrap_or(0);
    (0..values.len()).map(|at| values[at % rows * columns + at / rows]).collect()
}
