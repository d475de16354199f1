//! A LoRA on a mixture's experts. transformers stacks them into one parameter, and PEFT gives that one pair of factors,
//! while a checkpoint may store them stacked or one by one.

use std::sync::Arc;

use ldede_core::Result;

use super::config::{Config, wrong_base};
use super::fold::{Fold, Lora, Share};
use super::names::Stored;
use crate::checkpoint::Checkpoint;
use crate::tensors::values::Values;

/// Each stacked parameter, and the matrices of one expert that make up its rows, by each of their names.
const PARAMETERS: [(&str, &[[&str; 2]]); 2] =
    [("gate_up_proj", &[["gate_proj", "w1"], ["up_proj", "w3"]]), ("down_proj", &[["down_proj", "w2"]])];

/// The module of experts that `module` is, if it is one. PEFT nests a layer for each parameter that it targets there.
pub(super) fn module_of(module: &str) -> Option<&str> {
    Some(module.trim_end_matches(".base_layer")).filter(|module| module.ends_with(".experts"))
}

/// The tensors that `a` and `b` change. Their names do not say which parameter they are for, but their shapes do.
pub(super) fn folds(
    module: &str,
    (a, b): (Values, Values),
    config: &Config,
    (base, stored): (&Arc<Checkpoint>, &Stored),
) -> Result<Vec<Fold>> {
    let misfit = || {
        wrong_base(format!(
            "{module} has factors {:?} and {:?}, which fit none of its experts",
            a.shape, b.shape
        ))
    };
    let (&[ranks, inputs], &[outputs, other_ranks]) = (&a.shape[..], &b.shape[..]) else {
        return Err(misfit());
    };
    for (parameter, parts) in PARAMETERS {
        let name = format!("{module}.{parameter}");
        let of_expert = |expert: usize| -> Option<Vec<_>> {
            let find = |names: &[&str; 2]| {
                names.iter().find_map(|part| stored.find(&format!("{module}.{expert}.{part}.weight")))
            };
            parts.iter().zip(0..).map(|(names, part)| Some((find(names)?, Some((expert, part))))).collect()
        };
        let tensors: Vec<(&str, Option<(usize, usize)>)> = match stored.find(&name) {
            Some(stacked) => vec![(stacked, None)],
            None => (0..).map_while(of_expert).flatten().collect(),
        };
        let first = tensors.first().map(|(tensor, _)| Values::of(base, tensor, &[])).transpose()?;
        let shape = first.as_ref().map_or(&[][..], |values| &values.shape);
        let (experts, rows, columns) = match (shape, tensors.as_slice()) {
            (&[experts, rows, columns], [(_, None)]) => (experts, rows, columns),
            (&[rows, columns], [(_, Some(_)), ..]) => {
                (tensors.len() / parts.len(), rows * parts.len(), columns)
            }
            _ => continue,
        };
        let (plain, transposed) =
            ([rows, columns] == [outputs, inputs], [rows, columns] == [inputs, outputs]);
        if !(plain || transposed) || ranks != other_ranks || ranks == 0 || !ranks.is_multiple_of(experts) {
            continue;
        }
        let (scale, transposed) =
            (config.scale(&name, ranks / experts)?, (plain != transposed).then_some(transposed));
        let fold = |(tensor, place): (&str, Option<(usize, usize)>)| {
            let start = Some(Values::of(base, tensor, &[])?)
                .filter(|start| start.shape == shape)
                .ok_or_else(misfit)?;
            let share =
                Share { experts, only: place.map(|(expert, part)| (expert, part * rows / parts.len())) };
            let lora = Lora { a: a.clone(), b: b.clone(), scale, transposed, magnitude: None, share };
            Ok(Fold { lora: Some(lora), ..start.into() })
        };
        return tensors.into_iter().map(fold).collect();
    }
    Err(misfit())
}
