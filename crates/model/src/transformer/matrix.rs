//! A weight matrix: held on a GPU, or read from the memory-mapped file and packed for the CPU as it is needed.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::{DType, Device, Tensor};
use ldede_apply::patch::Float;
use ldede_core::{Error, Result};
use rayon::prelude::*;

use super::Quantize;
use super::architecture::Layout;
use super::held::{Held, Holding};
use super::ops::{Packed, Precision, Slabs};
use super::stored::{Stored, StoredTensor};
use crate::cache::Share;
use crate::hardware::Machine;
use crate::matmul::Matmul;

/// Elements that one parallel task decodes to F32.
const RUN: usize = 1 << 17;
/// The most elements that are packed as one.
const STRIP: usize = 1 << 25;
/// In tests even a tiny matrix has several strips.
const FEWEST_STRIPS: usize = if cfg!(test) { 3 } else { 1 };

/// FLOPs of all matmuls with weights so far, for benchmarks to compare with the hardware's peak.
pub static OPERATIONS: AtomicU64 = AtomicU64::new(0);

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
    /// A form of each strip for each transposition and precision that it is multiplied in, or with no kernel just one.
    packed: Arc<Share>,
}

impl Matrix {
    pub(super) fn mapped(stored: &Stored, parts: Vec<Part>, columns: usize, machine: &Machine) -> Self {
        let (place, device) = (stored.place().into(), machine.device.clone());
        let packed = Arc::new(machine.cache.share());
        Self { place, device, parts, columns, order: None, rounding: None, held: None, packed }
    }

    pub fn ordered(self, order: Option<Vec<usize>>) -> Self {
        Self { order: order.map(Arc::new), ..self }
    }

    pub fn rounded(&self, quantize: Quantize, layout: Layout) -> Self {
        let packed = Arc::new(self.packed.sibling());
        Self { rounding: Some((quantize, layout)), held: None, packed, ..self.clone() }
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
        let tensor =
            Self { device: Device::Cpu, ..self.clone() }.whole()?.to_dtype(dtype)?.to_device(&self.device)?;
        Ok(Self { held: Some(Held { tensor, holding }), ..self })
    }

    /// The bytes that each weight takes in a patched copy. An adapter's matrices are computed as they are read.
    pub fn patched_bytes(&self) -> usize {
        let stored = || self.parts[0].tensor.float().map_or(0, Float::size);
        self.held.as_ref().map_or_else(stored, |held| held.tensor.dtype().size_in_bytes())
    }

    /// The whole matrix as F32.
    pub fn whole(&self) -> Result<Tensor> {
        self.strip(0..self.height())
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
        let part =
            |rows: Range<usize>| self.product(&x.narrow(1, rows.start, rows.len())?, rows, false, precision);
        let total = self.strips().map(part).reduce(|total, more| Ok((total? + more?)?));
        total.unwrap_or_else(|| part(0..0))
    }

    /// `x · Mᵀ`.
    pub fn times_transposed(&self, x: &Tensor, precision: Precision) -> Result<Tensor> {
        let parts = self.strips().map(|rows| self.product(x, rows, true, precision));
        Ok(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 1)?)
    }

    /// `x` times one of the [`Self::strips`]. What the cache has changes no bit of it.
    fn product(
        &self,
        x: &Tensor,
        rows: Range<usize>,
        transposed: bool,
        precision: Precision,
    ) -> Result<Tensor> {
        OPERATIONS.fetch_add(2 * (x.dim(0)? * rows.len() * self.columns) as u64, Ordering::Relaxed);
        if let Some(held) = &self.held {
            return held.product(x, transposed);
        }
        let turned = |strip: &Tensor| strip.transpose(0, usize::from(transposed));
        if !self.device.is_cpu() {
            return Ok(x.mm(&turned(&self.strip(rows)?)?)?);
        }
        let key = 4 * rows.start;
        if !Packed::has_kernel() {
            let bytes = (4 * rows.len() * self.columns) as u64;
            return Ok(x.mm(&turned(&*self.packed.get(key, || Ok((self.strip(rows)?, bytes)))?)?)?);
        }
        let pack = || {
            let read = &|first, slab: &mut [f32]| self.read(rows.start + first.., slab);
            let slabs = Slabs { rows: rows.len(), columns: self.columns, read };
            let streamed =
                if self.rounding.is_none() { Packed::read(&slabs, transposed, precision)? } else { None };
            let packed = match streamed.inspect(|_| self.release()) {
                Some(packed) => packed,
                None => Packed::of(&turned(&self.strip(rows.clone())?)?, precision)?,
            };
            let bytes = packed.bytes();
            Ok((packed, bytes))
        };
        Ok(self.packed.get(key + 2 * usize::from(transposed) + precision as usize, pack)?.after(x)?)
    }

    fn height(&self) -> usize {
        self.parts.iter().map(|part| part.rows).sum()
    }

    /// The ranges of rows that are multiplied at once.
    fn strips(&self) -> impl Iterator<Item = Range<usize>> {
        // Quantisation needs all of an output's weights at once, and a GPU gains nothing from strips.
        let is_whole = self.held.is_some()
            || !self.device.is_cpu()
            || matches!(self.rounding, Some((_, Layout::InputsByOutputs)));
        let height = self.height();
        let step = height.div_ceil(if is_whole {
            1
        } else {
            (height * self.columns).div_ceil(STRIP).max(FEWEST_STRIPS)
        });
        (0..height).step_by(step.max(1)).map(move |start| start..height.min(start + step))
    }

    /// These `rows` as F32. Releases the mapped file's pages.
    fn strip(&self, rows: Range<usize>) -> Result<Tensor> {
        self.tensor(self.widen(&Vec::from_iter(rows)).inspect(|_| self.release())?)
    }

    fn release(&self) {
        self.parts.iter().for_each(|part| part.tensor.release());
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
        let (mut elements, run) = (vec![0.0; rows.len() * self.columns], RUN.div_ceil(self.columns));
        let runs = rows.par_chunks(run).zip(elements.par_chunks_mut(run * self.columns));
        runs.try_for_each(|(rows, values)| self.read(rows.iter().copied(), values))?;
        Ok(elements)
    }

    /// Fills `values` with as many of these `rows` as it holds.
    fn read(&self, rows: impl Iterator<Item = usize>, mut values: &mut [f32]) -> Result<()> {
        let places: Vec<_> = rows.take(values.len() / self.columns).map(|row| self.locate(row)).collect();
        // Rows that follow each other in the file are read together.
        for run in places.chunk_by(|a, b| (a.0, a.1 + 1) == *b) {
            let own;
            (own, values) = values.split_at_mut(run.len() * self.columns);
            let Part { tensor, skipped, .. } = &self.parts[run[0].0];
            tensor.read(skipped + run[0].1, self.columns, own)?;
            let is_finite = ldede_core::simd::widest(
                #[inline(always)]
                || own.iter().fold(true, |all, x| all & x.is_finite()),
            );
            if !is_finite {
                let error =
                    Error::input(format!("tensor {} holds a value that is not finite", tensor.name()));
                return Err(error.at(self.place.display()));
            }
        }
        Ok(())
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
