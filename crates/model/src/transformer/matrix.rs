//! A weight matrix: held on the device, or decoded to F32 from the memory-mapped file at each use.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use ldede_apply::patch::Float;
use ldede_core::{Error, Result};
use rayon::prelude::*;

use super::Quantize;
use super::architecture::Layout;
use super::held::{Held, Holding};
use super::ops::Precision;
use super::stored::{Stored, StoredTensor};
use crate::matmul::Matmul;

/// Elements that one parallel task decodes to F32.
const RUN: usize = 1 << 17;
/// Elements in a strip, the rows of a mapped matrix that are decoded at once: few enough to stay in the CPU's cache.
const STRIP: usize = 1 << 20;
/// With fewer rows, a strip's product is slow. Tests take two, so that their tiny matrices have several strips.
const STRIP_ROWS: usize = if cfg!(test) { 2 } else { 128 };
/// The most parallel tasks that one matmul's strips are divided among.
const TASKS: usize = 16;

/// One tensor of the file.
#[derive(Clone)]
pub(super) struct Part {
    pub tensor: StoredTensor,
    /// Leading rows to skip, such as earlier experts' rows in a fused tensor.
    pub skipped: usize,
    pub rows: usize,
}

/// `[rows, columns]`, as stored. A clone shares the weights.
#[derive(Clone)]
pub struct Matrix {
    /// For errors.
    place: Arc<Path>,
    device: Device,
    /// The tensors that make up the matrix, concatenated along the rows.
    parts: Vec<Part>,
    columns: usize,
    /// Which of the stored rows each row is.
    order: Option<Arc<Vec<usize>>>,
    rounding: Option<(Quantize, Layout)>,
    held: Option<Held>,
}

impl Matrix {
    pub(super) fn mapped(stored: &Stored, parts: Vec<Part>, columns: usize, device: &Device) -> Self {
        let (place, device) = (stored.place().into(), device.clone());
        Self { place, device, parts, columns, order: None, rounding: None, held: None }
    }

    pub fn ordered(self, order: Option<Vec<usize>>) -> Self {
        Self { order: order.map(Arc::new), ..self }
    }

    pub fn rounded(&self, quantize: Quantize, layout: Layout) -> Self {
        Self { rounding: Some((quantize, layout)), held: None, ..self.clone() }
    }

    pub fn held(self, holding: Holding) -> Result<Self> {
        let all = |float| self.parts.iter().all(|part| part.tensor.float() == Some(float));
        let dtype = match holding {
            Holding::Mapped => return Ok(self),
            Holding::Narrow if all(Float::Bf16) => DType::BF16,
            Holding::Narrow if all(Float::F16) => DType::F16,
            _ => DType::F32,
        };
        // Cast on the CPU: casting on the device would leave behind an F32 buffer of twice the matrix's size.
        let held =
            Self { device: Device::Cpu, ..self.clone() }.whole()?.to_dtype(dtype)?.to_device(&self.device)?;
        Ok(Self { held: Some(Held::new(held, holding)), ..self })
    }

    /// The whole matrix as F32. Releases the mapped file's pages.
    pub fn whole(&self) -> Result<Tensor> {
        let elements = self.widen(&(0..self.height()).collect::<Vec<_>>())?;
        self.parts.iter().for_each(|part| part.tensor.release());
        let broken = |row: &[f32]| !row.iter().fold(true, |all, x| all & x.is_finite());
        if let Some(row) = elements.par_chunks(self.columns).with_min_len(self.run()).position_first(broken) {
            let name = self.parts[self.locate(row).0].tensor.name();
            let error = Error::input(format!("tensor {name} holds a value that is not finite"));
            return Err(error.at(self.place.display()));
        }
        self.tensor(elements)
    }

    pub fn rows(&self, rows: &[u32]) -> Result<Tensor> {
        match &self.held {
            Some(held) => {
                Ok(held.tensor.index_select(&Tensor::new(rows, &self.device)?, 0)?.to_dtype(DType::F32)?)
            }
            None => self.tensor(self.widen(&rows.iter().map(|&row| row as usize).collect::<Vec<_>>())?),
        }
    }

    /// `x · M`.
    pub fn times(&self, x: &Tensor, precision: Precision) -> Result<Tensor> {
        if let Some(held) = &self.held {
            return held.times(x, precision);
        }
        let sum = |strips: &[Range<usize>]| {
            let zero = Tensor::zeros((x.dim(0)?, self.columns), DType::F32, &self.device)?;
            strips.iter().try_fold(zero, |total, rows| {
                let part = x.narrow(1, rows.start, rows.len())?;
                Ok((total + part.mm(&self.strip(rows)?)?)?)
            })
        };
        let sums = self.share_out(sum)?;
        Ok(sums[1..].iter().try_fold(sums[0].clone(), |total, more| total + more)?)
    }

    /// `x · Mᵀ`.
    pub fn times_transposed(&self, x: &Tensor, precision: Precision) -> Result<Tensor> {
        if let Some(held) = &self.held {
            return held.times_transposed(x, precision);
        }
        let products = |strips: &[Range<usize>]| {
            strips.iter().map(|rows| Ok(x.mm(&self.strip(rows)?.t()?)?)).collect::<Result<Vec<_>>>()
        };
        Ok(Tensor::cat(&self.share_out(products)?.concat(), 1)?)
    }

    fn height(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }

    fn run(&self) -> usize {
        RUN.div_ceil(self.columns)
    }

    /// Runs `task` in parallel on one or more groups of row strips. The grouping does not depend on the core count.
    fn share_out<T: Send>(
        &self,
        task: impl Fn(&[Range<usize>]) -> Result<T> + Sync + Send,
    ) -> Result<Vec<T>> {
        let height = self.height();
        // Quantisation needs all of an output's weights at once, and a GPU gains nothing from small strips.
        if matches!(self.rounding, Some((_, Layout::InputsByOutputs))) || !self.device.is_cpu() {
            return Ok(vec![task(std::slice::from_ref(&(0..height)))?]);
        }
        let step = (STRIP / self.columns).clamp(STRIP_ROWS, 16 * STRIP_ROWS);
        let strips: Vec<_> = (0..height).step_by(step).map(|start| start..height.min(start + step)).collect();
        strips.par_chunks(strips.len().div_ceil(TASKS)).map(task).collect()
    }

    fn strip(&self, rows: &Range<usize>) -> Result<Tensor> {
        self.tensor(self.widen(&rows.clone().collect::<Vec<_>>())?)
    }

    /// The part that holds a row, and its place there.
    fn locate(&self, row: usize) -> (usize, usize) {
        let (mut part, mut row) = (0, self.order.as_ref().map_or(row, |order| order[row]));
        while row >= self.parts[part].rows {
            (part, row) = (part + 1, row - self.parts[part].rows);
        }
        (part, row)
    }

    fn widen(&self, rows: &[usize]) -> Result<Vec<f32>> {
        let mut elements = vec![0.0; rows.len() * self.columns];
        let places: Vec<(usize, usize)> = rows.iter().map(|&row| self.locate(row)).collect();
        // Rows that follow each other in the file are read together.
        let runs = places.chunk_by(|a, b| (a.0, a.1 + 1) == *b).flat_map(|run| run.chunks(self.run()));
        let mut rest = &mut elements[..];
        let runs: Vec<_> =
            runs.filter_map(|run| Some((run[0], rest.split_off_mut(..run.len() * self.columns)?))).collect();
        runs.into_par_iter().try_for_each(|((part, row), values)| {
            let Part { tensor, skipped, .. } = &self.parts[part];
            tensor.read(skipped + row, self.columns, values)
        })?;
        Ok(elements)
    }

    fn tensor(&self, elements: Vec<f32>) -> Result<Tensor> {
        let shape = (elements.len() / self.columns, self.columns);
        let stored = match self.rounding {
            None => return Ok(Tensor::from_vec(elements, shape, &self.device)?),
            Some((quantize, Layout::OutputsByInputs)) => quantize.round(elements, shape)?,
            Some((quantize, Layout::InputsByOutputs)) => {
                let outputs =
                    Tensor::from_vec(elements, shape, &Device::Cpu)?.t()?.flatten_all()?.to_vec1()?;
                quantize.round(outputs, (shape.1, shape.0))?.t()?.contiguous()?
            }
        };
        Ok(stored.to_device(&self.device)?)
    }
}
