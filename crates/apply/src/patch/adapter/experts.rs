//! A LoRA on a mixture's experts. transformers stacks them into one parameter, and PEFT gives that one pair of factors,
//! while a checkpoint may store them stacked or one by one.

use ldede_core::Result;

use super::config::{Config, wrong_base};
use super::fold::{Fold, Lora, Share, Values};
use super::names::Stored;
use crate::checkpoint::{Checkpoint, TensorInfo};

/// Each stacked parameter, and the matrices of one expert that make up its rows, by each of their names.
const PARAMETERS: [(&str, &[[&str; 2]]); 2] =
    [("gate_up_proj", &[["gate_proj", "w1"], ["up_proj", "w3"]]), ("down_proj", &[["down_proj", "w2"]])];

/// The module of experts that `module` is, if it is one. PEFT nests a layer for each parameter that it targets there.
pub(super) fn module_of(module: &str) -> Option<&str> {
    Some(module.trim_end_matches(".base_layer")).filter(|module| module.ends_with(".experts"))
}

/// The tensors that `a` and `b` change. Their names do not say which parameter they are for, but their shapes do.
pub(super) fn folds<'a>(
    module: &str,
    (a, b): (Values<'a>, Values<'a>),
    config: &Config,
    (base, stored): (&'a Checkpoint, &Stored<'a>),
) -> Result<Vec<Fold<'a>>> {
    let misfit = || {
        wrong_base(format!(
            "{module} has factors {:?} and {:?}, which fit none of its experts",
            a.info.shape, b.info.shape
        ))
    };
    let (&[ranks, inputs], &[outputs, other_ranks]) = (&a.info.shape[..], &b.info.shape[..]) else {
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
        let shape =
            tensors.first().and_then(|(tensor, _)| base.tensor(tensor)).map_or(&[][..], |info| &info.shape);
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
            let (info, shard) =
                base.locate(tensor).ok().filter(|(info, _)| info.shape == shape).ok_or_else(misfit)?;
            let share =
                Share { experts, only: place.map(|(expert, part)| (expert, part * rows / parts.len())) };
            Ok(Fold {
                tensor: tensor.into(),
                info: TensorInfo { range: 0..info.range.len(), ..info.clone() },
                start: Values::new(&base.shards()[shard].mapped, info)?,
                token_rows: None,
                lora: Some(Lora { a, b, scale, transposed, magnitude: None, share }),
            })
        };
        return tensors.into_iter().map(fold).collect();
    }
    Err(misfit())
}
