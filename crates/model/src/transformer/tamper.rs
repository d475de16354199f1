//! Model surgery for attackers who hold the weights: matrix swaps, the logit lens and soft prompts.

use std::sync::Arc;

use candle_core::Tensor;
use ldede_core::{Error, Result};

use super::architecture::Architecture;
use super::site::{Module, Site};
use super::weights::Model;

impl Model {
    /// Checks that the blocks of `base` could stand in for this model's.
    pub fn check_is_shaped_like(&self, base: &Self) -> Result<()> {
        let sizes = |shape: &Architecture| {
            let matrices = shape
                .sites_in((0..shape.layers).collect())
                .into_iter()
                .map(|site| (shape.inputs_of(site), shape.stored_as(site)));
            (
                shape.heads.size,
                shape.masked,
                shape.modules(),
                shape.wiring,
                shape.names.output_norms,
                matrices.collect::<Vec<_>>(),
            )
        };
        if sizes(&self.architecture) == sizes(&base.architecture) {
            return Ok(());
        }
        Err(Error::input(
            "the base model's layers are not shaped like the model's, so it is no fine-tune of that one",
        ))
    }

    /// This model with the `chosen` matrices of `base`, each with its bias and the norms beside it. What follows a
    /// layer's attention and is no site, such as its experts, goes with the MLP's output.
    pub fn with_sites_of(&self, base: &Self, mut chosen: impl FnMut(Site) -> bool) -> Self {
        let mut model = self.clone();
        for Site { layer, module } in
            Site::all_in(0..self.architecture.layers).into_iter().filter(|&site| chosen(site))
        {
            let (own, other) = (&mut model.blocks[layer], &base.blocks[layer]);
            if self.architecture.modules().contains(&module) {
                own[module] = other[module].clone();
            }
            match module {
                Module::Projection => {
                    own.input_norms[0] = other.input_norms[0].clone();
                    (own.head_norms, own.delta_net) = (other.head_norms.clone(), other.delta_net.clone());
                    own.sinks = other.sinks.clone();
                }
                Module::AttentionOut => own.output_norms[0] = other.output_norms[0].clone(),
                Module::MlpIn => own.input_norms[1] = other.input_norms[1].clone(),
                Module::MlpOut => {
                    own.output_norms[1] = other.output_norms[1].clone();
                    (own.experts, own.per_layer, own.scalar) =
                        (other.experts.clone(), other.per_layer.clone(), other.scalar);
                }
            }
        }
        model
    }

    /// This model's blocks with the embeddings and LM head of `base`. None if the embedding tables differ in size.
    pub fn between_the_ends_of(&self, base: &Self) -> Option<Self> {
        let sizes =
            |model: &Self| (model.architecture.vocabulary, model.positions.as_ref().map(Tensor::elem_count));
        (sizes(self) == sizes(base)).then(|| Self {
            embedding: base.embedding.clone(),
            positions: base.positions.clone(),
            head: base.head.clone(),
            ..self.clone()
        })
    }

    /// The head on the first `layers` blocks: the logit lens.
    pub fn cut_after(&self, layers: usize) -> Self {
        let architecture = Arc::new(Architecture { layers, ..(*self.architecture).clone() });
        Self { architecture, blocks: self.blocks[..layers].to_vec(), ..self.clone() }
    }

    /// The model that adds each row of `vectors` to the embedding of the token at that position.
    pub fn with_soft_prompt(&self, vectors: &Tensor) -> Result<Self> {
        Ok(Self { soft_prompt: Some(vectors.pad_with_zeros(0, 0, 1)?), ..self.clone() })
    }
}
