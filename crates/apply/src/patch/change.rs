//! What an edit does to one tensor, with its numbers in memory.

use std::collections::{BTreeMap, BTreeSet};

use ldede_core::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The name on disk.
    pub tensor: String,
    pub scale: Option<Scale>,
    pub low_rank: Option<Factors>,
}

/// Multiplies whole rows (axis 0) or columns (axis 1). A 1-D tensor counts as one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    pub axis: usize,
    pub neurons: Vec<Neuron>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Neuron {
    pub index: usize,
    pub factor: f64,
    /// What the neuron does to secrets of each kind. It explains the edit and does not affect it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub polarity: BTreeMap<String, Polarity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Polarity {
    Promotes,
    Inhibits,
}

/// Adds `left`, `[rows, rank]`, times `right`, `[rank, columns]`. Both are row-major.
#[derive(Clone, Debug, PartialEq)]
pub struct Factors {
    pub left: Vec<f32>,
    pub right: Vec<f32>,
    pub rank: usize,
}

impl Change {
    /// Combines `changes` into one per tensor, with the same effect. Only a tensor's first change may scale it.
    pub fn merged(changes: Vec<Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for change in changes {
            let Some(earlier) = merged.iter_mut().find(|earlier| earlier.tensor == change.tensor) else {
                merged.push(change);
                continue;
            };
            earlier.low_rank = earlier.low_rank.take().into_iter().chain(change.low_rank).reduce(|a, b| {
                let rows = a.left.chunks(a.rank).zip(b.left.chunks(b.rank));
                let left = rows.flat_map(|(a, b)| a.iter().chain(b)).copied().collect();
                Factors { left, right: [a.right, b.right].concat(), rank: a.rank + b.rank }
            });
        }
        merged
    }

    /// Checks that the change fits a tensor of this shape, and gives its rows and columns.
    pub(super) fn check(&self, shape: &[usize]) -> Result<[usize; 2]> {
        let [rows, columns] = matrix(shape)?;
        if let Some(scale) = &self.scale {
            scale.check([rows, columns])?;
        }
        if let Some(Factors { left, right, rank }) = &self.low_rank {
            let fits = |values: &[f32], extent: usize| extent.checked_mul(*rank) == Some(values.len());
            if *rank == 0 || !fits(left, rows) || !fits(right, columns) {
                return Err(Error::input(format!("its factors are not [{rows}, r] and [r, {columns}]")));
            }
        }
        Ok([rows, columns])
    }
}

impl Scale {
    pub(super) fn check(&self, extents: [usize; 2]) -> Result<()> {
        let extent = *extents.get(self.axis).ok_or_else(|| Error::input("the axis must be 0 or 1"))?;
        let mut seen = BTreeSet::new();
        for &Neuron { index, factor, .. } in &self.neurons {
            let fault = if index >= extent {
                format!("is out of range: axis {} has {extent}", self.axis)
            } else if !seen.insert(index) {
                "is listed twice".into()
            } else if !(factor as f32).is_finite() {
                "has a factor that is not finite".into()
            } else {
                continue;
            };
            return Err(Error::input(format!("neuron {index} {fault}")));
        }
        Ok(())
    }
}

/// The rows and columns of a shape that can be edited.
pub(super) fn matrix(shape: &[usize]) -> Result<[usize; 2]> {
    match *shape {
        _ if shape.contains(&0) => Err(Error::input("an empty tensor cannot be edited")),
        [columns] => Ok([1, columns]),
        [rows, columns] => Ok([rows, columns]),
        _ => Err(Error::input(format!("only one or two dimensions can be edited, not {}", shape.len()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_to_one_tensor_have_their_factors_put_side_by_side() {
        let adding = |tensor: &str, left: &[f32], right: &[f32], rank| Change {
            tensor: tensor.into(),
            scale: None,
            low_rank: Some(Factors { left: left.into(), right: right.into(), rank }),
        };
        let other = adding("b", &[1.0], &[1.0], 1);
        let first = adding("a", &[1.0, 2.0], &[3.0], 1);
        let merged = Change::merged(vec![first, other, adding("a", &[4.0, 5.0, 6.0, 7.0], &[8.0, 9.0], 2)]);
        let Factors { left, right, rank } = merged[0].low_rank.as_ref().unwrap();
        assert_eq!(
            (&left[..], &right[..], *rank),
            (&[1.0, 4.0, 5.0, 2.0, 6.0, 7.0][..], &[3.0, 8.0, 9.0][..], 3)
        );
        assert_eq!((merged.len(), &*merged[1].tensor), (2, "b"));
    }
}
