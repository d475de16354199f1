//! Reads norms, vectors and matrices, each checked against the shape that the model's settings imply.

use candle_core::Tensor;
use ldede_core::{Error, Result};

use super::Source;
use crate::transformer::architecture::{Architecture, Layout};
use crate::transformer::matrix::{Matrix, Part};
use crate::transformer::ops::Norm;
use crate::transformer::weights::Linear;

impl Source<'_> {
    pub(super) fn norm(&self, module: &str, hidden_size: usize) -> Result<Norm> {
        let Architecture { centred_norm: centred, norm_epsilon: epsilon, norm_offset, .. } =
            **self.architecture;
        let part = |words: [&str; 2]| {
            let spellings = words.map(|word| format!("{module}.{word}"));
            self.vector(self.spelt(&spellings).unwrap_or(&spellings[0]), hidden_size)
        };
        let weight = (part(["weight", "gamma"])? + f64::from(u8::from(norm_offset)))?;
        Ok(Norm { centred, epsilon, weight, bias: centred.then(|| part(["bias", "beta"])).transpose()? })
    }

    /// Loads `modules`, each with its number of outputs, as one fused linear layer. `projects` is the layer index if
    /// they are attention's QKV projections, which may need reordering.
    pub(super) fn linear(
        &self,
        modules: &[(String, usize)],
        inputs: usize,
        bias: bool,
        projects: Option<usize>,
    ) -> Result<Linear> {
        let layout = self.architecture.layout;
        let weight = |(module, outputs): &(String, usize)| {
            let shape =
                if layout == Layout::InputsByOutputs { [inputs, *outputs] } else { [*outputs, inputs] };
            (format!("{module}.weight"), shape)
        };
        let matrix = self.matrix(&modules.iter().map(weight).collect::<Vec<_>>())?;
        let order = projects.and_then(|layer| self.architecture.projection_order(layer));
        let bias = bias.then(|| {
            let parts =
                modules.iter().map(|(module, outputs)| self.vector(&format!("{module}.bias"), *outputs));
            let joined = Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?;
            order.iter().try_fold(joined, |bias, order| {
                Ok::<_, Error>(bias.index_select(
                    &Tensor::from_iter(order.iter().map(|&at| at as u32), &self.machine.device)?,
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

    /// A linear layer with no bias, from the `number`th of the matrices of this `size` that a tensor of this `shape` stacks.
    pub(super) fn slice(
        &self,
        name: &str,
        shape: &[usize],
        (number, size): (usize, [usize; 2]),
        layout: Layout,
    ) -> Result<Linear> {
        let part = Part { skipped: number * size[0], rows: size[0], ..self.part(name, shape)? };
        let matrix =
            Matrix::mapped(self.stored, vec![part], size[1], self.machine).held(self.budget.holding)?;
        Ok(Linear { matrix, layout, bias: None, pending: None })
    }

    /// An RMS norm that has no weights, and multiplies by this `gain`.
    pub(super) fn bare_norm(&self, size: usize, gain: f32) -> Result<Norm> {
        let weight = Tensor::new(vec![gain; size], &self.machine.device)?;
        Ok(Norm { centred: false, epsilon: self.architecture.norm_epsilon, weight, bias: None })
    }

    pub(super) fn vector(&self, name: &str, length: usize) -> Result<Tensor> {
        self.flattened(name, &[length])
    }

    /// The elements of a small tensor that is not a matrix.
    pub(super) fn flattened(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let part = self.part(name, shape)?;
        Ok(Matrix::mapped(self.stored, vec![part], shape.iter().product(), self.machine)
            .whole()?
            .squeeze(0)?)
    }

    /// Loads tensors of these shapes as one matrix, concatenated along the rows.
    pub(super) fn matrix(&self, tensors: &[(String, [usize; 2])]) -> Result<Matrix> {
        let parts = tensors.iter().map(|(name, shape)| self.part(name, shape)).collect::<Result<_>>()?;
        Ok(Matrix::mapped(self.stored, parts, tensors[0].1[1], self.machine))
    }

    fn part(&self, name: &str, shape: &[usize]) -> Result<Part> {
        let tensor = self.stored.tensor(name)?;
        let found = tensor.shape();
        if found != shape {
            let settings = self.stored.settings();
            return Err(Error::input(format!(
                "tensor {name} has the shape {found:?}, where {settings} implies {shape:?}"
            ))
            .at(self.stored.place().display()));
        }
        Ok(Part { tensor, skipped: 0, rows: if let [rows, _] = shape { *rows } else { 1 } })
    }
}
