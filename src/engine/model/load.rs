//! Reads a checkpoint's tensors into a model, with or without a patch's changes.

use std::sync::Arc;

use candle_core::{Device, Tensor};
use rayon::prelude::*;

use super::architecture::Layout;
use super::{Architecture, Block, Config, Linear, Model};
use crate::checkpoint::Checkpoint;
use crate::engine::ops::{Kernels, Norm};
use crate::patch::{Change, Float};
use crate::{Error, Result};

/// Elements that one task widens.
const RUN: usize = 1 << 14;

impl Model {
    pub fn load(checkpoint: &Checkpoint, device: &Device) -> Result<Self> {
        let path = checkpoint.folder().join("config.json");
        let config = Config::read(&path).map_err(|error| {
            error.hint("analysis needs the model's config.json and tokenizer.json beside it")
        })?;
        let architecture = Architecture::describe(&config).map_err(|error| error.at(path.display()))?;
        let prefix = architecture.names.prefix;
        let prefix = if checkpoint.names().any(|name| name.starts_with(prefix)) { prefix } else { "" };
        Source { checkpoint, changes: &[], architecture: &Arc::new(architecture), prefix, device }.model()
    }

    /// The model that `apply` would make of `checkpoint`: the same bytes, rounding included.
    pub fn patched(&self, checkpoint: &Checkpoint, changes: &[Change]) -> Result<Self> {
        let (architecture, prefix) = (&self.architecture, self.prefix);
        let source = Source { checkpoint, changes, architecture, prefix, device: self.device() };
        let blocks = format!("{prefix}{}.", architecture.names.blocks);
        let layer_of = |change: &Change| {
            let layer = change.tensor.strip_prefix(&blocks)?.split('.').next()?.parse().ok();
            layer.filter(|&layer| layer < architecture.layers)
        };
        let Some(layers) = changes.iter().map(layer_of).collect::<Option<Vec<usize>>>() else {
            return Ok(Self { kernels: self.kernels, ..source.model()? });
        };
        let mut model = self.clone();
        for (change, layer) in changes.iter().zip(layers) {
            if change.tensor == self.mlp_out_name(layer) {
                model.blocks[layer].mlp_out = source.mlp_out(layer)?;
            } else {
                model.blocks[layer] = source.block(layer)?;
            }
        }
        Ok(model)
    }
}

struct Source<'a> {
    checkpoint: &'a Checkpoint,
    changes: &'a [Change],
    architecture: &'a Arc<Architecture>,
    prefix: &'static str,
    device: &'a Device,
}

impl Source<'_> {
    fn model(&self) -> Result<Model> {
        let Architecture { names, vocabulary, width, window, layers, tied, .. } = **self.architecture;
        let table = |name: &str, rows| self.tensor(&format!("{}{name}.weight", self.prefix), &[rows, width]);
        let embedding = table(names.embedding, vocabulary)?;
        let head = format!("{}.weight", names.head);
        let own_head = !tied || self.checkpoint.tensor(&head).is_some();
        let learned = self.architecture.frequencies.is_none();
        let extra = format!("{}{}.{layers}.", self.prefix, names.blocks);
        if self.checkpoint.names().any(|name| name.starts_with(&extra)) {
            return Err(Error::input(format!(
                "the checkpoint has more layers than the {layers} of its config.json"
            )));
        }
        Ok(Model {
            architecture: self.architecture.clone(),
            kernels: if self.device.is_cpu() { Kernels::Fused } else { Kernels::Plain },
            prefix: self.prefix,
            positions: learned.then(|| table(names.positions, window)).transpose()?,
            blocks: (0..layers).map(|layer| self.block(layer)).collect::<Result<_>>()?,
            final_norm: self.norm(&format!("{}{}", self.prefix, names.final_norm))?,
            head: if own_head { self.tensor(&head, &[vocabulary, width])? } else { embedding.clone() },
            embedding,
        })
    }

    fn module(&self, layer: usize, name: &str) -> String {
        format!("{}{}.{layer}.{name}", self.prefix, self.architecture.names.blocks)
    }

    fn block(&self, layer: usize) -> Result<Block> {
        let Architecture { names, heads, width, neurons, attention_bias, mlp_bias, .. } = **self.architecture;
        let projected = match names.projections {
            [_] => vec![heads.projected_width()],
            _ => vec![heads.query_width(), heads.key_width(), heads.key_width()],
        };
        Ok(Block {
            attention_norm: self.norm(&self.module(layer, names.attention_norm))?,
            projection: self.linear(layer, names.projections, width, &projected, attention_bias)?,
            attention_out: self.linear(
                layer,
                &[names.attention_out],
                heads.query_width(),
                &[width],
                attention_bias,
            )?,
            mlp_norm: self.norm(&self.module(layer, names.mlp_norm))?,
            mlp_in: self.linear(layer, names.mlp_in, width, &[neurons; 2], mlp_bias)?,
            mlp_out: self.mlp_out(layer)?,
            pending: None,
        })
    }

    fn mlp_out(&self, layer: usize) -> Result<Linear> {
        let Architecture { names, width, neurons, mlp_bias, .. } = **self.architecture;
        self.linear(layer, &[names.mlp_out], neurons, &[width], mlp_bias)
    }

    fn norm(&self, module: &str) -> Result<Norm> {
        let Architecture { centred_norm: centred, norm_epsilon: epsilon, width, .. } = **self.architecture;
        let part = |part| self.tensor(&format!("{module}.{part}"), &[width]);
        Ok(Norm {
            centred,
            epsilon,
            weight: part("weight")?,
            bias: centred.then(|| part("bias")).transpose()?,
        })
    }

    /// The named layers as one, so that a single product gives all their outputs.
    fn linear(
        &self,
        layer: usize,
        names: &[&str],
        inputs: usize,
        outputs: &[usize],
        bias: bool,
    ) -> Result<Linear> {
        let joined = |part: &str, axis: usize, shape: &dyn Fn(usize) -> Vec<usize>| {
            let read = |(name, &outputs): (&&str, &usize)| {
                self.tensor(&format!("{}.{part}", self.module(layer, name)), &shape(outputs))
            };
            let parts = names.iter().zip(outputs).map(read).collect::<Result<Vec<_>>>()?;
            Ok::<_, Error>(Tensor::cat(&parts, axis)?)
        };
        let weight = match self.architecture.layout {
            Layout::InputsByOutputs => joined("weight", 1, &|outputs| vec![inputs, outputs])?,
            Layout::OutputsByInputs => joined("weight", 0, &|outputs| vec![outputs, inputs])?.t()?,
        };
        Ok(Linear { weight, bias: bias.then(|| joined("bias", 0, &|outputs| vec![outputs])).transpose()? })
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let refuse = |cause: String| {
            Error::input(format!("tensor {name} {cause}")).at(self.checkpoint.folder().display())
        };
        let info = self.checkpoint.tensor(name).ok_or_else(|| refuse("is missing".into()))?;
        let float = Float::named(&info.dtype).map_err(|error| error.at(format_args!("tensor {name}")))?;
        if info.shape != shape {
            return Err(refuse(format!(
                "has the shape {:?}, where config.json implies {shape:?}",
                info.shape
            )));
        }
        let elements = match self.changes.iter().find(|change| change.tensor == name) {
            Some(change) => widen(&change.edited(self.checkpoint)?, float),
            None => widen(self.checkpoint.bytes(name)?, float),
        };
        self.checkpoint.release(name);
        if !elements.par_chunks(RUN).all(|chunk| chunk.iter().fold(true, |all, x| all & x.is_finite())) {
            return Err(refuse("holds a value that is not finite".into()));
        }
        Ok(Tensor::from_vec(elements, shape, self.device)?)
    }
}

/// Stored bytes, which need not be aligned, as F32.
fn widen(bytes: &[u8], float: Float) -> Vec<f32> {
    let mut elements = vec![0.0; bytes.len() / float.size()];
    let runs = elements.par_chunks_mut(RUN).zip(bytes.par_chunks(RUN * float.size()));
    runs.for_each(|(elements, bytes)| float.decode(bytes, elements));
    elements
}
