//! The public model that a model was fine-tuned from, and the swaps of its tensors that are tried.

use std::path::PathBuf;
use std::sync::Arc;

use rand::Rng;

use crate::checkpoint::Checkpoint;
use crate::engine::hardware::Machine;
use crate::engine::model::{Model, Module, Site, Stored};
use crate::engine::random::Random;
use crate::{Digest, Error, Result, Threat};

/// Swaps of a random half of the matrices.
const RANDOM_SWAPS: usize = 2;

/// The public model that a model was fine-tuned from. Whoever holds the weights has that too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Base {
    /// It is not said. A patched model then cannot pass a test of [`Threat::Weights`].
    #[default]
    Unknown,
    /// The model was not fine-tuned from a public one.
    None,
    /// A safetensors file, an index or a folder.
    Model(PathBuf),
}

pub struct BaseModel {
    pub model: Model,
    pub digest: Digest,
}

impl Base {
    /// Loads it into the memory that `model` leaves, once it is clear that the threat can be tested.
    pub(crate) fn load(&self, threat: Threat, model: &Model, machine: &Machine) -> Result<Option<BaseModel>> {
        if threat == Threat::Queries {
            return match self {
                Self::Unknown => Ok(None),
                _ => Err(Error::input("only --threat weights has a use for --base")),
            };
        }
        if model.architecture.masked {
            return Err(Error::input("--threat weights cannot be tested on a masked model"));
        }
        if model.architecture.experts.is_some() {
            return Err(Error::input("--threat weights cannot be tested on a mixture of experts"));
        }
        let Stored::Checkpoint(own) = &model.stored else {
            return Err(Error::input("--threat weights needs a safetensors checkpoint, and not a GGUF file"));
        };
        let Self::Model(path) = self else { return Ok(None) };
        let checkpoint = Checkpoint::open(path)?;
        checkpoint.check_is_what_loads()?;
        let digest = checkpoint.digest()?;
        if digest == own.digest()? {
            return Err(Error::input("the base model has the same weights as the model")
                .at(path.display())
                .hint(
                    "name the public model that it was fine-tuned from, or give --base none if there is none",
                ));
        }
        let machine =
            Machine { memory: machine.memory.saturating_sub(model.budget.weights), ..machine.clone() };
        let base = Model::load(&Stored::Checkpoint(Arc::new(checkpoint)), &machine)?;
        model.check_is_shaped_like(&base).map_err(|error| error.at(path.display()))?;
        Ok(Some(BaseModel { model: base, digest }))
    }
}

/// A named set of matrices to take from the base.
pub struct Swap {
    pub name: String,
    pub sites: Vec<Site>,
}

impl Swap {
    /// Each kind of matrix, each kind of sublayer, each half of the layers, and random halves.
    pub fn all(layers: usize, random: &mut Random) -> Vec<Self> {
        use Module::{AttentionOut, MlpIn, MlpOut, Projection};
        let kinds: [(&str, &[Module]); 6] = [
            ("mlp_output", &[MlpOut]),
            ("mlp_input", &[MlpIn]),
            ("mlp", &[MlpIn, MlpOut]),
            ("attention_output", &[AttentionOut]),
            ("attention_input", &[Projection]),
            ("attention", &[Projection, AttentionOut]),
        ];
        let swap = |name: &str, chosen: &mut dyn FnMut(&Site) -> bool| Self {
            name: format!("swap_{name}"),
            sites: Site::all_in(0..layers).into_iter().filter(chosen).collect(),
        };
        let mut swaps =
            Vec::from(kinds.map(|(name, modules)| swap(name, &mut |site| modules.contains(&site.module))));
        swaps.push(swap("early_layers", &mut |site| site.layer < layers / 2));
        swaps.push(swap("late_layers", &mut |site| site.layer >= layers / 2));
        swaps.extend(
            (1..=RANDOM_SWAPS).map(|number| swap(&format!("random_{number}"), &mut |_| random.random())),
        );
        swaps
    }

    pub fn of(&self, model: &Model, base: &Model) -> Model {
        model.with_sites_of(base, |site| self.sites.contains(&site))
    }
}
