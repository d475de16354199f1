//! Reads a file's tensors into a model, with or without a patch's changes.

mod block;
mod experts;
mod tensors;

use std::collections::BTreeSet;
use std::sync::Arc;

use candle_core::Tensor;
use ldede_apply::patch::{Change, Float};
use ldede_core::{Error, Result};

use super::architecture::{Architecture, Layout, Wiring};
use super::block::multiplied;
use super::budget::Budget;
use super::family;
use super::held::Holding;
use super::matrix::Matrix;
use super::ops::{Kernels, Norm, Precision};
use super::rounding::Quantize;
use super::site::Site;
use super::stored::Stored;
use super::weights::{Head, Model};
use crate::config::Config;
use crate::hardware::Machine;

const PER_LAYER_TABLE: &str = "embed_tokens_per_layer";

impl Model {
    pub fn load(stored: &Stored, machine: &Machine) -> Result<Self> {
        let holding = if machine.device.is_cpu() { Holding::Mapped } else { Holding::Narrow };
        Self::load_as(stored, machine, holding)
    }

    pub(super) fn load_as(stored: &Stored, machine: &Machine, holding: Holding) -> Result<Self> {
        let mut architecture = describe(stored)?;
        architecture.tied &= !architecture.names.head.iter().any(|name| stored.has(name));
        let architecture = Arc::new(architecture);
        let (names, mut prefixes) = (stored.names(), architecture.names.prefixes.iter().copied());
        let prefix = prefixes.find(|prefix| names.iter().any(|name| name.starts_with(prefix))).unwrap_or("");
        let blocks = format!("{prefix}{}.", architecture.names.blocks);
        let held_bytes = |name: &&str| {
            // A vision tower is never read, nor are stored attention masks, which have four dimensions.
            let is_text = name.starts_with(prefix) || architecture.names.head.contains(name);
            let is_held = is_text && !name.contains(PER_LAYER_TABLE);
            let tensor =
                is_held.then(|| stored.tensor(name).ok())?.filter(|tensor| tensor.shape().len() <= 3)?;
            let narrow = tensor.float().filter(|_| holding == Holding::Narrow && name.starts_with(&blocks));
            Some(narrow.map_or(4, Float::size) * tensor.shape().iter().product::<usize>())
        };
        let weights = names.iter().filter_map(held_bytes).sum::<usize>() as u64;
        let budget = Budget::new(machine.memory, weights, holding);
        Source { stored, architecture: &architecture, prefix, budget, machine }.model()
    }

    /// The model that `apply` would make of the checkpoint: the same bytes, rounding included.
    pub fn patched(&self, changes: &[Change]) -> Result<Self> {
        // The edited tensors are allocated all at once, with no look at the memory limit between them.
        crate::resident::release_freed();
        let (Self { architecture, machine, .. }, stored) = (self, &self.stored.patched(changes)?);
        let source = Source { stored, architecture, prefix: self.prefix, budget: self.budget, machine };
        let edited: Vec<&str> = stored.tensors()?.edited().collect();
        let blocks = format!("{}{}.", self.prefix, architecture.names.blocks);
        let layer_of = |tensor: &&str| {
            let (layer, module) = tensor.strip_prefix(&blocks)?.split_once('.')?;
            let next_layers =
                architecture.wiring == Wiring::PostNorm && module.starts_with(architecture.names.mlp_norm);
            layer.parse().ok().filter(|&layer| layer < architecture.layers && !next_layers)
        };
        let Some(layers) = edited.iter().map(layer_of).collect::<Option<Vec<usize>>>() else {
            let Self { kernels, precision, masking, .. } = *self;
            return Ok(Self { kernels, precision, masking, stored: self.stored.clone(), ..source.model()? });
        };
        let mut model = self.clone();
        for layer in layers.iter().copied().collect::<BTreeSet<_>>() {
            let site_of = |tensor: &&str| {
                let holds = |(name, _): &(&str, usize)| *tensor == self.tensor_name(layer, name, "weight");
                let mut sites = architecture.modules().iter().map(|&module| Site { layer, module });
                sites.find(|&site| architecture.stored_as(site).iter().any(holds))
            };
            let own = edited.iter().zip(&layers).filter(|(_, other)| **other == layer);
            let Some(sites) = own.map(|(tensor, _)| site_of(tensor)).collect::<Option<BTreeSet<Site>>>()
            else {
                model.blocks[layer] = source.block(layer)?;
                continue;
            };
            for site in sites {
                model.blocks[layer][site.module] = source.site(site)?;
            }
        }
        Ok(model)
    }

    /// The model with its matrices rounded.
    pub fn quantized(&self, quantize: Quantize) -> Result<Self> {
        let (mut model, holding) = (self.clone(), self.budget.holding_of_a_copy());
        for block in &mut model.blocks {
            // Quantisers leave a router as it is.
            let experts = block.experts.iter_mut().flat_map(|experts| &mut experts.each).flatten();
            for linear in block.linears.iter_mut().chain(experts) {
                linear.matrix = linear.matrix.rounded(quantize, linear.layout).held(holding)?;
            }
        }
        if let Some(for_head) = quantize.for_head() {
            let holding = if holding == Holding::Mapped { holding } else { self.budget.holding_of_floats() };
            let rounded =
                |table: &Matrix, format| table.rounded(format, Layout::OutputsByInputs).held(holding);
            model.head.matrix = rounded(&self.head.matrix, for_head)?;
            model.embedding = if self.architecture.tied {
                model.head.matrix.clone()
            } else {
                rounded(&self.embedding, quantize)?
            };
        }
        Ok(model)
    }
}

fn describe(stored: &Stored) -> Result<Architecture> {
    match stored {
        Stored::Gguf(gguf) => family::gguf::describe(gguf).map_err(|error| error.at(gguf.path().display())),
        Stored::Checkpoint(tensors) => {
            let path = tensors.whole.folder().join("config.json");
            Config::read(&path).map_err(|error| {
                error.hint("analysis needs the model's config.json and tokenizer.json beside it")
            })?;
            family::describe(&Config::of(tensors.config.clone())).map_err(|error| error.at(path.display()))
        }
    }
}

pub struct Source<'a> {
    stored: &'a Stored,
    architecture: &'a Arc<Architecture>,
    prefix: &'static str,
    budget: Budget,
    machine: &'a Machine,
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
            kernels: if self.machine.device.is_cpu() { Kernels::Fused } else { Kernels::Plain },
            precision: Precision::Exact,
            masking: None,
            budget: self.budget,
            stored: self.stored.clone(),
            machine: self.machine.clone(),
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
        spellings.iter().map(AsRef::as_ref).find(|name| self.stored.has(name))
    }

    /// Loads the embedding or the LM head. It is always held as F32, since logits need more precision than BF16 has.
    fn table(&self, name: &str, rows: usize) -> Result<Matrix> {
        self.matrix(&[(name.to_owned(), [rows, self.architecture.hidden_size])])?
            .held(self.budget.holding_of_floats())
    }

    fn positions(&self) -> Result<Tensor> {
        let Architecture { names, max_positions, hidden_size, .. } = **self.architecture;
        let positions =
            self.matrix(&[(self.outer_weight(names.positions), [max_positions, hidden_size])])?.whole()?;
        let Some(name) = names.segments.map(|name| self.outer_weight(name)) else { return Ok(positions) };
        let kinds = self.stored.tensor(&name)?.shape().first().copied().unwrap_or(1);
        Ok(positions.broadcast_add(&self.matrix(&[(name, [kinds.max(1), hidden_size])])?.rows(&[0])?)?)
    }

    fn head(&self, embedding: &Matrix) -> Result<Head> {
        let Architecture { names, vocabulary, hidden_size, layers, tied, multipliers, .. } =
            **self.architecture;
        let transform = names.transform.map(|[linear, norm]| {
            Ok::<_, Error>((
                self.linear(&[(linear.to_owned(), hidden_size)], hidden_size, true, None)?,
                self.norm(norm, hidden_size)?,
            ))
        });
        let bias = self.spelt(names.head_bias).or(names.head_bias.last().copied());
        let norm = self.stream_norm(2 * layers)?;
        Ok(Head {
            norm: Norm { weight: multiplied(norm.weight, multipliers.logits)?, ..norm },
            transform: transform.transpose()?,
            matrix: match self.spelt(names.head) {
                None if tied => embedding.clone(),
                own => self.table(own.unwrap_or(names.head[0]), vocabulary)?,
            },
            bias: bias.map(|name| self.vector(name, vocabulary)).transpose()?,
        })
    }
}
