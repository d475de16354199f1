//! A copy of an adapter with a higher rank, which computes the same and leaves a patch more room.
//!
//! The new rows of each A are zeros. The new columns of each B are random, so that fitting those rows has an effect.

use std::collections::BTreeMap;
use std::path::Path;

use ldede_core::{Digest, Error, Progress, Result};
use serde_json::Value;

use super::reshape::replace_tensors;
use super::settings::amend_json;
use crate::checkpoint::{ADAPTER_CONFIG, TensorInfo};
use crate::patch::{Adapter, Float};
use crate::store::Ledger;
use crate::store::copy::{self, Aside};
use crate::tensors::values::Values;

const HIGHEST_RANK: usize = 1024;

/// `rank` must be a multiple of the adapter's, since modules with ranks of their own grow by the same factor.
pub fn widen(adapter: &Adapter, rank: usize, out: &Path, progress: &dyn Progress) -> Result<()> {
    let (file, old) = (&adapter.file, adapter.rank());
    let base =
        file.base()?.ok_or_else(|| Error::input("it is not an adapter").at(file.folder().display()))?;
    if rank <= old || rank > HIGHEST_RANK || !rank.is_multiple_of(old) {
        return Err(Error::input(format!(
            "the new rank must be a higher multiple of the adapter's, which is {old}, and at most {HIGHEST_RANK}"
        )));
    }
    if !Ledger::of(file, progress)?.records.is_empty() {
        return Err(Error::input("it has a ledger, whose patches would not fit the copy")
            .at(file.folder().display())
            .hint(
                "widen the adapter as it was trained, plan all the cards on that, and apply with --supersede",
            ));
    }
    copy::check_destination(file, out, std::iter::empty(), false)?;
    let (factor, folds) = (rank / old, adapter.folds(base, &[])?);
    let loras: BTreeMap<_, _> =
        folds.tensors.iter().filter_map(|fold| fold.lora.as_ref()).map(|lora| (&lora.a.name, lora)).collect();
    let mut tensors = Vec::new();
    for lora in loras.into_values() {
        let (a, b) = (lora.a.all(), lora.b.all());
        let typical = (b.iter().map(|value| value * value).sum::<f32>() / b.len() as f32).sqrt();
        let mut signs = signs(&lora.b.name);
        let a = grown(&a, a.len() / lora.share.experts, factor, || 0.0);
        let b = grown(&b, lora.b.shape[1], factor, || typical * signs.next().unwrap_or(1.0));
        tensors.extend([stored(&lora.a, (0, factor), &a)?, stored(&lora.b, (1, factor), &b)?]);
    }
    let aside = Aside::copy(file, out, progress)?;
    replace_tensors(&aside.target.layout.path(), &tensors)?;
    amend_json(&aside.target.layout.folder.join(ADAPTER_CONFIG), |config| {
        let factor = factor as f64;
        let of_alpha = if config["use_rslora"] == true { factor.sqrt() } else { factor };
        for (name, factor) in
            [("r", factor), ("rank_pattern", factor), ("lora_alpha", of_alpha), ("alpha_pattern", of_alpha)]
        {
            config.get_mut(name).into_iter().for_each(|setting| multiply(setting, factor));
        }
    })?;
    aside.publish()
}

/// Makes each run of `length` values `factor` times as long.
fn grown(values: &[f32], length: usize, factor: usize, mut new: impl FnMut() -> f32) -> Vec<f32> {
    let mut grown = Vec::with_capacity(factor * values.len());
    for run in values.chunks(length.max(1)) {
        grown.extend(run.iter().copied().chain(std::iter::repeat_with(&mut new)).take(factor * length));
    }
    grown
}

/// Endless ±1, which depend on the `seed` alone.
fn signs(seed: &str) -> impl Iterator<Item = f32> {
    let digits =
        (0_u64..).flat_map(move |block| Digest::of(format!("{seed} {block}").as_bytes()).hex().into_bytes());
    digits.map(|digit| if digit < b'8' { -1.0 } else { 1.0 })
}

/// The `values` in the type of the `old` tensor, which has grown by a factor along an axis.
fn stored<'a>(
    old: &'a Values,
    (axis, factor): (usize, usize),
    values: &[f32],
) -> Result<(&'a str, TensorInfo, Vec<u8>)> {
    let (float, mut shape) = (old.float().unwrap_or(Float::F32), old.shape.clone());
    let mut bytes = vec![0; values.len() * float.size()];
    shape[axis] *= factor;
    if !float.encode(values, &mut bytes) {
        return Err(Error::input(format!("tensor {} holds a value that is not finite", old.name)));
    }
    Ok((&old.name, TensorInfo { dtype: float.name().into(), shape, range: 0..bytes.len() }, bytes))
}

/// A number, or each number of a pattern. Whole numbers stay whole, since PEFT needs its ranks so.
fn multiply(setting: &mut Value, factor: f64) {
    if let Some(patterns) = setting.as_object_mut() {
        patterns.values_mut().for_each(|value| multiply(value, factor));
    } else if let Some(product) = setting.as_f64().map(|number| number * factor) {
        *setting = if product.fract() == 0.0 { (product as i64).into() } else { product.into() };
    }
}
