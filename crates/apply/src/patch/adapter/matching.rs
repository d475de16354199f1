//! Matches an adapter's tensors with those of its base model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ldede_core::{Error, Result};
use rayon::prelude::*;
use serde_json::Value;

use super::config::{Config, unfoldable, wrong_base};
use super::experts;
use super::fold::{Fold, Lora, Share, TokenRows};
use super::names::{self, Role, Stored, has_a_row_per_token, is_embedding, is_head, module_of};
use crate::checkpoint::Checkpoint;
use crate::patch::change::Change;
use crate::tensors::values::Values;

/// Everything that an adapter changes in its base model.
pub struct Folds {
    pub tensors: Vec<Fold>,
    /// The number of tokens, if it is no longer the base model's.
    vocabulary: Option<usize>,
    /// The embedding and the output layer were one matrix, and now differ.
    unties: bool,
}

impl Folds {
    pub fn changes_the_config(&self) -> bool {
        self.vocabulary.is_some() || self.unties
    }

    /// Makes the base's `config` describe the model with its adapter.
    pub fn amend(&self, config: &mut Value) {
        if !config.is_object() {
            return;
        }
        if self.unties {
            config["tie_word_embeddings"] = false.into();
        }
        // A multimodal model describes its language model apart.
        let text = if config["text_config"].is_object() { &mut config["text_config"] } else { config };
        if self.unties {
            text["tie_word_embeddings"] = false.into();
        }
        if let Some(size) = self.vocabulary {
            text["vocab_size"] = size.into();
        }
    }
}

/// What the adapter holds for one parameter.
#[derive(Default)]
struct Saved {
    /// As the adapter's config names it.
    module: String,
    parts: BTreeMap<Role, Values>,
}

impl Saved {
    fn first_of(&self, roles: &[Role]) -> Option<Values> {
        roles.iter().find_map(|role| self.parts.get(role).cloned())
    }
}

/// An embedding and an output layer that are one matrix. The base model need store only one of the names.
struct Tie {
    embedding: String,
    head: String,
}

impl Tie {
    fn partner(&self, tensor: &str) -> Option<&str> {
        let pairs = [(&self.embedding, &self.head), (&self.head, &self.embedding)];
        pairs.into_iter().find(|&(one, _)| one == tensor).map(|(_, other)| other.as_str())
    }
}

pub(super) struct Matching<'a> {
    config: &'a Config,
    base: &'a Arc<Checkpoint>,
    /// By the parameter's name in the merged model.
    saved: BTreeMap<String, Saved>,
    tie: Option<Tie>,
    stored: Stored<'a>,
}

impl<'a> Matching<'a> {
    pub fn new(
        config: &'a Config,
        (file, changes): (&Arc<Checkpoint>, &[Change]),
        base: &'a Arc<Checkpoint>,
    ) -> Result<Self> {
        let (mut saved, stored) = (BTreeMap::<String, Saved>::new(), Stored::of(base));
        for name in file.names() {
            let (parameter, role) =
                names::parse(name).ok_or_else(|| unfoldable(&format!("tensor {name}")))?;
            let values = Values::of(file, name, changes)?;
            let entry = saved.entry(stored.find(&parameter).unwrap_or(&parameter).into()).or_default();
            entry.module = module_of(&parameter).into();
            if entry.parts.insert(role, values).is_some() {
                return Err(Error::input(format!("it holds tensor {name} under two names")));
            }
        }
        if saved.is_empty() {
            return Err(Error::input("it has no LoRA matrices"));
        }
        let tie = find_tie(base, &saved)?;
        Ok(Self { config, base, saved, tie, stored })
    }

    pub fn folds(&self) -> Result<Folds> {
        let mut tensors = Vec::new();
        let is_tied = |tensor: &str| self.tie.as_ref().is_some_and(|tie| tie.partner(tensor).is_some());
        for (tensor, saved) in self.saved.iter().filter(|(tensor, _)| !is_tied(tensor)) {
            let factors = saved.first_of(&[Role::LoraA]).zip(saved.first_of(&[Role::LoraB]));
            match experts::module_of(&saved.module).zip(factors) {
                Some((module, factors)) => {
                    tensors.extend(experts::folds(module, factors, self.config, (self.base, &self.stored))?)
                }
                None => tensors.push(self.fold(tensor)?),
            }
        }
        let mut unties = false;
        if let Some(tie) = &self.tie {
            let pair = [self.fold(&tie.embedding)?, self.fold(&tie.head)?];
            unties = !pair[0].gives_the_same_as(&pair[1]);
            tensors
                .extend(pair.into_iter().filter(|fold| unties || self.base.tensor(&fold.tensor).is_some()));
        }
        self.settle_square_weights(&mut tensors);
        tensors.par_iter_mut().try_for_each(Fold::normalise)?;
        Ok(Folds { vocabulary: self.new_vocabulary(&tensors)?, tensors, unties })
    }

    fn fold(&self, tensor: &str) -> Result<Fold> {
        let nothing = Saved::default();
        let own = self.saved.get(tensor).unwrap_or(&nothing);
        let partner_name = self.tie.as_ref().and_then(|tie| tie.partner(tensor));
        let partner = partner_name.and_then(|name| self.saved.get(name));
        let original = self.original(tensor, partner_name)?;
        // A trained copy belongs to one layer. Anything else that is saved for a tied layer is its partner's too.
        let shared = partner.and_then(|partner| {
            let is_copy = self.config.saves_a_copy_of(&partner.module);
            partner.first_of(if is_copy { &[Role::Beneath] } else { &[Role::Whole, Role::Beneath] })
        });
        let start =
            own.first_of(&[Role::Whole, Role::Copy, Role::Beneath]).or(shared).unwrap_or(original.clone());
        let fixed_from = usize::from(has_a_row_per_token(tensor));
        if start.shape.is_empty() != original.shape.is_empty()
            || start.shape.get(fixed_from..) != original.shape.get(fixed_from..)
        {
            let shapes = format!("{:?} in the adapter, and {:?} in it", start.shape, original.shape);
            return Err(wrong_base(format!("{tensor} is {shapes}")));
        }

        let lora = self.lora(own, tensor, &start)?;
        let partner = partner.filter(|_| !self.config.saves_a_copy_of(&own.module));
        let token_rows = self.token_rows(own, partner, &start)?;
        Ok(Fold { tensor: tensor.into(), stored_as: original.float(), token_rows, lora, ..start.into() })
    }

    /// The base model's values, which may be stored under the name of the layer that shares them.
    fn original(&self, tensor: &str, partner: Option<&str>) -> Result<Values> {
        let stored = [tensor].into_iter().chain(partner).find(|name| self.base.tensor(name).is_some());
        let stored = stored.ok_or_else(|| wrong_base(format!("it has no tensor {tensor}")))?;
        let values = Values::of(self.base, stored, &[])?;
        // In a family whose output layer has a name that is not known here, it may be this same matrix.
        let may_be_shared =
            self.tie.is_none() && !self.base.names().any(|name| is_head(name) || is_embedding(name));
        if may_be_shared && values.shape.len() == 2 && (tensor.contains("embed") || tensor == "shared.weight")
        {
            return Err(unfoldable(&format!("{tensor}, which the output layer may share,")));
        }
        Ok(values)
    }

    fn lora(&self, saved: &Saved, tensor: &str, stored: &Values) -> Result<Option<Lora>> {
        let module = &saved.module;
        let a = saved.first_of(&[Role::LoraA, Role::EmbeddingA]);
        let b = saved.first_of(&[Role::LoraB, Role::EmbeddingB]);
        let (a, b) = match (a, b) {
            (None, None) if !saved.parts.contains_key(&Role::Magnitude) => return Ok(None),
            (Some(a), Some(b)) => (a, b),
            _ => return Err(Error::input(format!("a LoRA matrix of {module} lacks its other half"))),
        };
        if self.config.leaves_out(module) {
            return Err(Error::input(format!(
                "it has a LoRA on {module}, which its config does not target, so PEFT would drop it"
            )));
        }
        let (&[rank @ (1..), inputs], &[outputs, other_rank]) = (&a.shape[..], &b.shape[..]) else {
            return Err(unfoldable(&format!("{module}, whose factors are not matrices,")));
        };
        let transposed = match (stored.shape == [outputs, inputs], stored.shape == [inputs, outputs]) {
            (plain, transposed) if rank != other_rank || !(plain || transposed) => {
                let factors = format!("{module} has factors {:?} and {:?}", a.shape, b.shape);
                return Err(wrong_base(format!("{factors}, and {tensor} is {:?}", stored.shape)));
            }
            (true, true) if is_head(tensor) => Some(false),
            (true, true) => saved.parts.contains_key(&Role::EmbeddingA).then_some(true),
            (_, transposed) => Some(transposed),
        };
        let magnitude = saved.first_of(&[Role::Magnitude]);
        if magnitude.as_ref().map(|lengths| &lengths.shape[..])
            != self.config.use_dora.then_some(&[outputs][..])
        {
            return Err(Error::input(format!(
                "the magnitudes of {module} do not agree with use_dora and its shape"
            )));
        }
        Ok(Some(Lora {
            a,
            b,
            scale: self.config.scale(module, rank)?,
            transposed,
            magnitude,
            share: Share::ALL,
        }))
    }

    /// Decides whether square weights are transposed. PEFT overrides `fan_in_fan_out` by layer type, so the layout is
    /// inferred from the non-square weights where possible.
    fn settle_square_weights(&self, folds: &mut [Fold]) {
        let is_in_a_block = |fold: &&Fold| fold.tensor.split('.').any(|part| part.parse::<usize>().is_ok());
        // Stacked experts have a layout of their own.
        for is_stacked in [false, true] {
            let is_alike = |lora: &Lora| (lora.share.experts > 1) == is_stacked;
            let shown = folds
                .iter()
                .filter(is_in_a_block)
                .find_map(|fold| fold.lora.as_ref().filter(|lora| is_alike(lora))?.transposed);
            for lora in folds.iter_mut().filter_map(|fold| fold.lora.as_mut()).filter(|lora| is_alike(lora)) {
                lora.transposed.get_or_insert(shown.unwrap_or(self.config.fan_in_fan_out));
            }
        }
    }

    fn token_rows(&self, own: &Saved, partner: Option<&Saved>, stored: &Values) -> Result<Option<TokenRows>> {
        let layers = || [own].into_iter().chain(partner);
        let Some(rows) = layers().find_map(|saved| saved.first_of(&[Role::TokenRows])) else {
            return Ok(None);
        };
        let tokens = layers().find_map(|saved| self.config.trained_tokens(&saved.module)).unwrap_or_default();
        match stored.shape[..] {
            [count, _] if tokens.iter().any(|&token| token >= count) => {
                Err(wrong_base(format!("the adapter trains tokens beyond the {count} that it has"))
                    .hint("if tokens were added, save the adapter with save_embedding_layers=True"))
            }
            [_, columns] if rows.shape == [tokens.len(), columns] => {
                Ok(Some(TokenRows { tokens: tokens.to_vec(), rows }))
            }
            _ => Err(Error::input(format!(
                "its config lists {} trainable tokens, and their saved rows are {:?}",
                tokens.len(),
                rows.shape
            ))),
        }
    }

    /// Refuses a merged model whose layers would disagree on the number of tokens.
    fn new_vocabulary(&self, folds: &[Fold]) -> Result<Option<usize>> {
        let is_resized = |fold: &Fold| {
            has_a_row_per_token(&fold.tensor)
                && self.base.tensor(&fold.tensor).is_some_and(|old| old.shape != fold.shape())
                && fold.stored_as.is_some()
        };
        if !folds.iter().any(is_resized) {
            return Ok(None);
        }
        let folded = |name: &str| folds.iter().find(|fold| fold.tensor == name).map(Fold::shape);
        let names = self.base.names().chain(folds.iter().map(|fold| fold.tensor.as_str()));
        let sizes: BTreeSet<usize> = (names.filter(|name| has_a_row_per_token(name)))
            .filter_map(|name| {
                folded(name).or(self.base.tensor(name).map(|old| &old.shape[..]))?.first().copied()
            })
            .collect();
        if sizes.len() > 1 {
            return Err(Error::input(format!(
                "the embedding and the output layer would have {sizes:?} tokens"
            ))
            .hint("save the adapter with save_embedding_layers=True, so that it holds both"));
        }
        Ok(sizes.first().copied())
    }
}

/// The base model's tie, if it has one and the adapter changes either side.
fn find_tie(base: &Checkpoint, saved: &BTreeMap<String, Saved>) -> Result<Option<Tie>> {
    let saved_name =
        |is_wanted: fn(&str) -> bool| saved.keys().map(String::as_str).find(|name| is_wanted(name));
    if saved_name(is_embedding).or(saved_name(is_head)).is_none() {
        return Ok(None);
    }
    let stored_name = |is_wanted: fn(&str) -> bool| base.names().find(|name| is_wanted(name));
    let names = match (stored_name(is_embedding), stored_name(is_head)) {
        // transformers ties two stored matrices only if they are equal.
        (Some(embedding), Some(head)) => {
            let is_tied = base.config()?["tie_word_embeddings"] != false
                && base.bytes(embedding)? == base.bytes(head)?;
            is_tied.then_some((embedding, head))
        }
        (Some(embedding), None) => {
            let usual =
                if embedding.ends_with("embed_in.weight") { "embed_out.weight" } else { "lm_head.weight" };
            Some((embedding, saved_name(is_head).unwrap_or(usual)))
        }
        (None, Some(head)) => match saved_name(is_embedding) {
            None if base.config()?["tie_word_embeddings"] != false => {
                return Err(unfoldable(&format!("{head}, which the embedding may share,")));
            }
            embedding => embedding.map(|embedding| (embedding, head)),
        },
        (None, None) => None,
    };
    Ok(names.map(|(embedding, head)| Tie { embedding: embedding.into(), head: head.into() }))
}
