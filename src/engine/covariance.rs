//! The second moment of MLP keys, and its cache.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use candle_core::Tensor;

use super::Engine;
use super::model::{BATCH_TOKENS, Model, Sequence, Tree, batches};
use super::ordinary::Ordinary;
use crate::digest::Digest;
use crate::files::{self, Access};
use crate::{Error, Progress, Result, store};

/// Tokens read for each neuron of a layer. MEMIT's own code reads thousands, to little gain.
const TOKENS_PER_NEURON: usize = 8;
/// The user's text alone will do if it has this many.
const FEWEST_PER_NEURON: usize = 4;
/// `kᵀk` is symmetric, so of these strips only the part up to the diagonal is computed.
const STRIPS: usize = 6;
const DIGEST_BYTES: usize = 64;

/// Calls `take` with the position in `layers` and the keys `[rows, neurons]` of every row of `tree`.
pub fn each_keys(
    model: &Model,
    tree: &Tree,
    layers: &[usize],
    mut take: impl FnMut(usize, &Tensor) -> Result<()>,
) -> Result<()> {
    let (rows, end) = (model.rows(tree)?, layers.iter().max().map_or(0, |last| last + 1));
    model.run(&rows, model.embed(&rows)?, 0..end, |trace| {
        layers.iter().position(|&layer| layer == trace.layer).map_or(Ok(()), |at| take(at, &trace.keys))
    })?;
    Ok(())
}

/// The mean of `k·kᵀ` in each of `layers`, over every position. The first one counts too: its keys
/// are huge, and an edit that is not told of them wrecks the model.
pub fn moments(
    model: &Model,
    sequences: &[Sequence],
    layers: &[usize],
    progress: &dyn Progress,
) -> Result<Vec<Tensor>> {
    let neurons = model.architecture.neurons;
    let strip = neurons.div_ceil(STRIPS);
    let strips: Vec<(usize, usize)> =
        (0..neurons).step_by(strip).map(|start| (start, strip.min(neurons - start))).collect();
    let mut totals: Vec<Vec<Option<Tensor>>> = vec![vec![None; strips.len()]; layers.len()];
    let mut count = 0;
    for batch in batches(sequences, 2 * BATCH_TOKENS, |sequence| sequence.tokens.len()) {
        let mut tree = Tree::default();
        batch.iter().for_each(|sequence| drop(tree.add_apart(sequence.inputs())));
        each_keys(model, &tree, layers, |at, keys| {
            for (total, &(start, length)) in totals[at].iter_mut().zip(&strips) {
                let product =
                    keys.narrow(1, start, length)?.t()?.matmul(&keys.narrow(1, 0, start + length)?)?;
                *total =
                    Some(total.iter().try_fold(product, |product, total| model.kernels.add(product, total))?);
            }
            Ok(())
        })?;
        count += tree.len();
        progress.advance(batch.len() as u64);
    }
    let whole = |strips: Vec<Option<Tensor>>| {
        let mut elements = Vec::with_capacity(neurons * neurons);
        for strip in strips.into_iter().flatten() {
            for row in (strip / count as f64)?.to_vec2::<f32>()? {
                elements.extend(row.into_iter().chain(std::iter::repeat(0.0)).take(neurons));
            }
        }
        for i in 0..neurons {
            (0..i).for_each(|j| elements[j * neurons + i] = elements[i * neurons + j]);
        }
        Ok(Tensor::from_vec(elements, (neurons, neurons), model.device())?)
    };
    totals.into_iter().map(whole).collect()
}

/// [`moments`] over ordinary text. They are cached by the digest at the root of the checkpoint's
/// ledger, since patches hardly move them.
pub fn ordinary_moments(
    engine: &Engine,
    ordinary: &Ordinary,
    layers: &[usize],
    cache: Option<&Path>,
    progress: &dyn Progress,
) -> Result<Vec<Tensor>> {
    let (model, neurons) = (&engine.model, engine.model.architecture.neurons);
    let root = store::root_digest(&engine.checkpoint)?.hex();
    let text = ordinary.source.map_or("samples".into(), |digest| digest.hex()[..16].to_owned());
    let file =
        |layer: usize| cache.map(|cache| cache.join("covariance-1").join(format!("{root}-{text}-{layer}")));
    let mut found: Vec<Option<Tensor>> = layers.iter().map(|&layer| read(&file(layer)?, model)).collect();
    let missing: Vec<usize> =
        layers.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(&layer, _)| layer).collect();
    if missing.is_empty() {
        progress.note("the covariance comes from the cache");
    } else {
        let wanted = ordinary.supplied().clamp(FEWEST_PER_NEURON * neurons, TOKENS_PER_NEURON * neurons);
        let passages = ordinary.take(wanted, progress)?;
        progress.stage("Measuring the covariance of ordinary text", passages.len() as u64);
        let computed = missing.iter().zip(moments(model, &passages, &missing, progress)?);
        for (slot, (&layer, moment)) in found.iter_mut().filter(|slot| slot.is_none()).zip(computed) {
            if let Some(Err(error)) = file(layer).map(|path| write(path, &moment)) {
                progress.warn(&format!("the covariance is not cached: {error}"));
            }
            *slot = Some(moment);
        }
    }
    Ok(found.into_iter().flatten().collect())
}

/// A file is the matrix in F32 and then its digest. Anything else is as good as absent.
fn read(path: &Path, model: &Model) -> Option<Tensor> {
    let neurons = model.architecture.neurons;
    let bytes = files::read(path, "a covariance", (4 * neurons * neurons + DIGEST_BYTES) as u64).ok()?;
    let (matrix, digest) = bytes.split_at_checked(4 * neurons * neurons)?;
    let elements = matrix.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    (Digest::of(matrix).hex().as_bytes() == digest).then_some(())?;
    Tensor::from_vec(elements.collect(), (neurons, neurons), model.device()).ok()
}

fn write(path: PathBuf, moment: &Tensor) -> Result<()> {
    let mut bytes: Vec<u8> =
        moment.flatten_all()?.to_vec1::<f32>()?.into_iter().flat_map(f32::to_le_bytes).collect();
    bytes.extend(Digest::of(&bytes).hex().bytes());
    let folder = files::folder_of(&path);
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.map_err(|cause| Error::io("create", folder, cause))?;
    files::write_output(&path, &bytes, Access::Owner, true)
}
