//! Reads a file's tensors into a model, with or without a patch's changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::{Device, Tensor};

use super::architecture::{Architecture, Layout, Wiring};
use super::budget::Budget;
use super::family;
use super::matrix::{Holding, Matrix, Part};
use super::ops::{Kernels, Norm};
use super::rounding::Quantize;
use super::site::{Module, Site};
use super::stored::Stored;
use super::weights::{Block, Head, Linear, Model};
use crate::engine::config::Config;
use crate::engine::hardware::Machine;
use crate::gguf::Format;
use crate::patch::Change;
use crate::{Error, Result};

impl Model {
    pub fn load(stored: &Stored, machine: &Machine) -> Result<Self> {
        let holding = if machine.device.is_cpu() { Holding::Widened } else { Holding::Narrow };
        Self::load_as(stored, machine, holding)
    }

    pub(super) fn load_as(stored: &Stored, machine: &Machine, holding: Holding) -> Result<Self> {
        let architecture = Arc::new(describe(stored)?);
        let (names, prefix) = (stored.names(), architecture.names.prefix);
        let prefix = if names.iter().any(|name| name.starts_with(prefix)) { prefix } else { "" };
        let blocks = format!("{prefix}{}.", architecture.names.blocks);
        let held_bytes = |name: &&str| {
            // Stored attention masks have four dimensions, and are never read.
            let shape = stored.shape(name).filter(|shape| shape.len() <= 2)?;
            Some(match stored.tensor(name) {
                Ok((Format::Float(_), bytes)) if holding == Holding::Narrow && name.starts_with(&blocks) => {
                    bytes.len()
                }
                _ => 4 * shape.iter().product::<usize>(),
            })
        };
        let weights = names.iter().filter_map(held_bytes).sum::<usize>() as u64;
        let budget =
            Budget::new(machine.memory, if holding == Holding::Mapped { 0 } else { weights }, holding);
        Source { stored, changes: &[], architecture: &architecture, prefix, budget, device: &machine.device }
            .model()
    }

    /// The model that `apply` would make of the checkpoint: the same bytes, rounding included.
    pub fn patched(&self, changes: &[Change]) -> Result<Self> {
        let Self { stored, architecture, device, .. } = self;
        let source =
            Source { stored, changes, architecture, prefix: self.prefix, budget: self.budget, device };
        let blocks = format!("{}{}.", self.prefix, architecture.names.blocks);
        let layer_of = |change: &Change| {
            let (layer, module) = change.tensor.strip_prefix(&blocks)?.split_once('.')?;
            let next_layers =
                architecture.wiring == Wiring::PostNorm && module.starts_with(architecture.names.mlp_norm);
            layer.parse().ok().filter(|&layer| layer < architecture.layers && !next_layers)
        };
        let Some(layers) = changes.iter().map(layer_of).collect::<Option<Vec<usize>>>() else {
            return Ok(Self { kernels: self.kernels, masking: self.masking, ..source.model()? });
        };
        let mut model = self.clone();
        for layer in layers.iter().copied().collect::<BTreeSet<_>>() {
            let mut own = changes.iter().zip(&layers).filter(|(_, other)| **other == layer);
            if own.all(|(change, _)| {
                change.tensor == self.tensor_name(layer, architecture.names.mlp_out, "weight")
            }) {
                model.blocks[layer][Module::MlpOut] = source.site(Site::mlp_out(layer))?;
            } else {
                model.blocks[layer] = source.block(layer)?;
            }
        }
        Ok(model)
    }

    /// The model with every block's matrices rounded.
    pub fn quantized(&self, quantize: Quantize) -> Result<Self> {
        let (mut model, holding) = (self.clone(), self.budget.holding_of_a_copy());
        for linear in model.blocks.iter_mut().flat_map(|block| &mut block.linears) {
            linear.matrix = linear.matrix.rounded(quantize, linear.layout).held(holding)?;
        }
        Ok(model)
    }
}

fn describe(stored: &Stored) -> Result<Architecture> {
    match stored {
        Stored::Gguf(gguf) => family::gguf::describe(gguf).map_err(|error| error.at(gguf.path().display())),
        Stored::Checkpoint(checkpoint) => {
            let path = checkpoint.folder().join("config.json");
            let config = Config::read(&path).map_err(|error| {
                error.hint("analysis needs the model's config.json and tokenizer.json beside it")
            })?;
            family::describe(&config).map_err(|error| error.at(path.display()))
        }
    }
}

struct Source<'a> {
    stored: &'a Stored,
    changes: &'a [Change],
    architecture: &'a Arc<Architecture>,
    prefix: &'static str,
    budget: Budget,
    device: &'a Device,
}

impl Source<'_> {
    fn model(&self) -> Result<Model> {
        let Architecture { names, vocabulary, layers, .. } = **self.architecture;
        let extra = self.module(layers, "");
        if self.stored.names().iter().any(|name| name.starts_with(&extra)) {
            return Err(Error::input(format!(
                "it has more layers than the {layers} that {} gives",
                self.stored.settings()
            )));
        }
        let embedding = self.table(&self.outer_weight(names.embedding), vocabulary)?;
        Ok(Model {
            architecture: self.architecture.clone(),
            kernels: if self.device.is_cpu() { Kernels::Fused } else { Kernels::Plain },
            masking: None,
            budget: self.budget,
            stored: self.stored.clone(),
            device: self.device.clone(),
            prefix: self.prefix,
            positions: self.architecture.rotary.is_none().then(|| self.positions()).transpose()?,
            soft_prompt: None,
            blocks: (0..layers).map(|layer| self.block(layer)).collect::<Result<_>>()?,
            head: self.head(&embedding)?,
            embedding,
        })
    }

    fn outer_weight(&self, name: &str) -> String {
        format!("{}{name}.weight", self.prefix)
    }

    fn module(&self, layer: usize, name: &str) -> String {
        format!("{}{}.{layer}.{name}", self.prefix, self.architecture.names.blocks)
    }

    /// The first of the spellings that the checkpoint has.
    fn spelt<'n, S: AsRef<str>>(&self, spellings: &'n [S]) -> Option<&'n str> {
        spellings.iter().map(AsRef::as_ref).find(|name| self.stored.shape(name).is_some())
    }

    /// A matrix with a row for each token. Logits need more digits than BF16 has, so it is never narrow.
    fn table(&self, name: &str, rows: usize) -> Result<Matrix> {
        let holding = if self.budget.is_mapped() { Holding::Mapped } else { Holding::Widened };
        self.matrix(&[(name.to_owned(), [rows, self.architecture.hidden_size])])?.held(holding)
    }

    fn positions(&self) -> Result<Tensor> {
        let Architecture { names, max_positions, hidden_size, .. } = **self.architecture;
        let positions =
            self.matrix(&[(self.outer_weight(names.positions), [max_positions, hidden_size])])?.whole()?;
        let Some(name) = names.segments.map(|name| self.outer_weight(name)) else { return Ok(positions) };
        let kinds = self.stored.shape(&name).and_then(|shape| shape.first().copied()).unwrap_or(1);
        Ok(positions.broadcast_add(&self.matrix(&[(name, [kinds.max(1), hidden_size])])?.rows(&[0])?)?)
    }

    fn head(&self, embedding: &Matrix) -> Result<Head> {
        let Architecture { names, vocabulary, hidden_size, layers, tied, .. } = **self.architecture;
        let transform = names.transform.map(|[linear, norm]| {
            Ok::<_, Error>((
                self.linear(&[(linear.to_owned(), hidden_size)], hidden_size, true, false)?,
                self.norm(norm, hidden_size)?,
            ))
        });
        let bias = self.spelt(names.head_bias).or(names.head_bias.last().copied());
        Ok(Head {
            norm: self.stream_norm(2 * layers)?,
            transform: transform.transpose()?,
            matrix: match self.spelt(names.head) {
                None if tied => embedding.clone(),
                own => self.table(own.unwrap_or(names.head[0]), vocabulary)?,
            },
            bias: bias.map(|name| self.vector(name, vocabulary)).transpose()?,
            sampled: None,
        })
    }

    fn block(&self, layer: usize) -> Result<Block> {
        let Architecture { names, heads, .. } = **self.architecture;
        let head_norm = |name| self.norm(&self.module(layer, name), heads.size);
        let attention_norm = self.stream_norm(2 * layer)?;
        let [projection, attention_out, mlp_in, mlp_out] =
            Module::ALL.map(|module| self.site(Site { layer, module }));
        Ok(Block {
            attention_norm,
            linears: [projection?, attention_out?, mlp_in?, mlp_out?],
            head_norms: names
                .head_norms
                .map(|[a, b]| Ok::<_, Error>([head_norm(a)?, head_norm(b)?]))
                .transpose()?,
            mlp_norm: self.stream_norm(2 * layer + 1)?,
        })
    }

    fn site(&self, Site { layer, module }: Site) -> Result<Linear> {
        let shape = self.architecture;
        let stored = shape.stored_as(module).into_iter();
        let modules: Vec<_> = stored.map(|(name, outputs)| (self.module(layer, name), outputs)).collect();
        let bias = match module {
            Module::Projection => shape.biases.projections,
            Module::AttentionOut => shape.biases.attention_out,
            Module::MlpIn | Module::MlpOut => shape.biases.mlp,
        };
        self.linear(&modules, shape.inputs_of(module), bias, module == Module::Projection)
    }

    /// The norms in the order that a token meets them: two for each layer, and one more.
    fn stream_norm(&self, position: usize) -> Result<Norm> {
        let Architecture { names, layers, hidden_size, wiring, .. } = **self.architecture;
        let inner =
            position.checked_sub(usize::from(wiring == Wiring::PostNorm)).filter(|&at| at < 2 * layers);
        let module = match inner {
            Some(at) => self.module(at / 2, [names.attention_norm, names.mlp_norm][at % 2]),
            None => format!("{}{}", self.prefix, names.outer_norm),
        };
        self.norm(&module, hidden_size)
    }

    fn norm(&self, module: &str, hidden_size: usize) -> Result<Norm> {
        let Architecture { centred_norm: centred, norm_epsilon: epsilon, .. } = **self.architecture;
        let part = |words: [&str; 2]| {
            let spellings = words.map(|word| format!("{module}.{word}"));
            self.vector(self.spelt(&spellings).unwrap_or(&spellings[0]), hidden_size)
        };
        let weight = part(["weight", "gamma"])?;
        Ok(Norm { centred, epsilon, weight, bias: centred.then(|| part(["bias", "beta"])).transpose()? })
    }

    /// Modules with so many outputs each, as one, so that a single product gives them all.
    fn linear(
        &self,
        modules: &[(String, usize)],
        inputs: usize,
        bias: bool,
        projects: bool,
    ) -> Result<Linear> {
        let layout = self.architecture.layout;
        let weight = |(module, outputs): &(String, usize)| {
            let shape =
                if layout == Layout::InputsByOutputs { [inputs, *outputs] } else { [*outputs, inputs] };
            (format!("{module}.weight"), shape)
        };
        let matrix = self.matrix(&modules.iter().map(weight).collect::<Vec<_>>())?;
        let order = projects.then(|| self.architecture.projection_order()).flatten();
        let bias =
            bias.then(|| {
                let parts =
                    modules.iter().map(|(module, outputs)| self.vector(&format!("{module}.bias"), *outputs));
                let joined = Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?;
                order.iter().try_fold(joined, |bias, order| {
                    Ok::<_, Error>(bias.index_select(
                        &Tensor::from_iter(order.iter().map(|&at| at as u32), self.device)?,
                        0,
                    )?)
                })
            });
        Ok(Linear {
            bias: bias.transpose()?,
            matrix: matrix.ordered(order).held(self.budget.holding)?,
            layout,
            pending: None,
        })
    }

    fn vector(&self, name: &str, length: usize) -> Result<Tensor> {
        let matrix = Matrix::mapped(self.stored, vec![self.part(name, &[length])?], length, self.device);
        Ok(matrix.whole()?.squeeze(0)?)
    }

    /// Tensors of these shapes, one below the other.
    fn matrix(&self, tensors: &[(String, [usize; 2])]) -> Result<Matrix> {
        let parts = tensors.iter().map(|(name, shape)| self.part(name, shape)).collect::<Result<_>>()?;
        Ok(Matrix::mapped(self.stored, parts, tensors[0].1[1], self.device))
    }

    fn part(&self, name: &str, shape: &[usize]) -> Result<Part> {
        let (format, _) = self.stored.tensor(name)?;
        if let Some(found) = self.stored.shape(name).filter(|&found| found != shape) {
            let settings = self.stored.settings();
            return Err(Error::input(format!(
                "tensor {name} has the shape {found:?}, where {settings} implies {shape:?}"
            ))
            .at(self.stored.place().display()));
        }
        let change = self.changes.iter().find(|change| change.tensor == name);
        let edited =
            change.map(|change| change.edited(self.stored.checkpoint()?).map(Arc::new)).transpose()?;
        Ok(Part {
            name: name.to_owned(),
            format,
            rows: if let [rows, _] = shape { *rows } else { 1 },
            edited,
        })
    }
}
