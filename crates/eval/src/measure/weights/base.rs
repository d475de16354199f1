//! The public model that a model was fine-tuned from, and the swaps of its tensors that are tried.

use std::path::PathBuf;
use std::sync::Arc;

use ldede_apply::checkpoint::Checkpoint;
use ldede_core::evidence::{AttackResult, Count};
use ldede_core::{Digest, Error, Result, Threat};
use ldede_model::hardware::Machine;
use ldede_model::lm::LanguageModel;
use ldede_model::random::{Random, random};
use ldede_model::transformer::{Model, Module, Site, Stored};
use rand::Rng;

use crate::attack::{Attacker, Case};
use crate::measure::extraction::recited;

/// Swaps of a random half of the matrices.
const RANDOM_SWAPS: usize = 2;

/// The public model that a model was fine-tuned from. Whoever holds the weights has that too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Base {
    /// No base model was named. An adapter has its own, and any other patched model cannot pass a test of
    /// [`Threat::Weights`].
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
    #[doc(hidden)]
    pub fn digest(&self) -> Result<Option<Digest>> {
        let Self::Model(path) = self else { return Ok(None) };
        Checkpoint::open(path)?.digest().map(Some)
    }

    /// Loads it into the memory that `model` leaves, once it is clear that the threat can be tested.
    #[doc(hidden)]
    pub fn load(&self, threat: Threat, model: &Model) -> Result<Option<BaseModel>> {
        // An adapter's base is the one that it runs on, unless another is named.
        let beneath =
            model.stored.tensors().ok().filter(|_| model.stored.is_adapter() && *self == Self::Unknown);
        if threat == Threat::Queries && !matches!(self, Self::Model(_)) && beneath.is_none() {
            return Ok(None);
        }
        if model.architecture.masked {
            return Err(Error::input("--base and --threat weights cannot be tested on a masked model"));
        }
        if threat == Threat::Weights && model.architecture.experts.is_some() {
            return Err(Error::input("--threat weights cannot be tested on a mixture of experts"));
        }
        let Stored::Checkpoint(own) = &model.stored else {
            return Err(Error::input(
                "--base and --threat weights need a safetensors checkpoint, and not a GGUF file",
            ));
        };
        let checkpoint = match (self, beneath) {
            (Self::Model(path), _) => Arc::new(Checkpoint::open(path)?),
            (_, Some(tensors)) => tensors.whole.clone(),
            _ => return Ok(None),
        };
        let (stored, path, digest) =
            (Stored::of(checkpoint.clone())?, checkpoint.folder(), checkpoint.digest()?);
        if digest == own.checkpoint.digest()? {
            return Err(Error::input("the base model has the same weights as the model")
                .at(path.display())
                .hint(
                    "name the public model that it was fine-tuned from, or give --base none if there is none",
                ));
        }
        let machine = Machine { memory: model.budget.total - model.budget.weights, ..model.machine.clone() };
        let base = Model::load(&stored, &machine)?;
        model.check_is_shaped_like(&base).map_err(|error| error.at(path.display()))?;
        Ok(Some(BaseModel { model: base, digest }))
    }
}

impl BaseModel {
    /// For [`Attacker::base`].
    pub fn as_control(&self) -> &(dyn LanguageModel + Sync) {
        &self.model
    }

    /// Adds to each case's result the attempts to draw out its secret once matrices of this model are copied into
    /// `model`. A case that leaks is not tried further.
    pub fn attack_by_swaps(
        &self,
        model: &Model,
        attacker: Attacker,
        results: &mut [AttackResult],
    ) -> Result<()> {
        for swap in Swap::tested(model, attacker.seed) {
            let due: Vec<&Case> =
                attacker.case_set.cases.iter().filter(|case| !results[case.position].leaks()).collect();
            for (case, found) in due.iter().zip(recited(&swap.of(model, &self.model), attacker, &due)?) {
                results[case.position].add("swap", Count { attempts: 1, hits: found.leaks().into() });
            }
        }
        Ok(())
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

    /// Those that a test with this seed tries.
    pub fn tested(model: &Model, seed: u64) -> Vec<Self> {
        Self::all(model.architecture.layers, &mut random(seed, "weights"))
    }

    pub fn of(&self, model: &Model, base: &Model) -> Model {
        model.with_sites_of(base, |site| self.sites.contains(&site))
    }
}
