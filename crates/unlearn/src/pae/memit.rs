//! MEMIT's second step: spreading the goals over the layers' weights.

use candle_core::Tensor;
use faer::Mat;
use ldede_core::Result;
use ldede_model::transformer::{LowRank, Model, Site, Tree, batches};

use crate::covariance::Moment;
use crate::linalg::{Cholesky, Matrix, columns_of, to_tensor};

/// Added to the covariance's diagonal, as a fraction of its mean, since dead neurons make it singular.
const RIDGE: f64 = 1e-4;

pub struct Memit<'a> {
    model: &'a Model,
    layers: &'a [usize],
    /// The Cholesky factor of each layer's covariance, `C`.
    roots: Vec<Cholesky>,
    /// For each subject, its prompts cut after the subject's last token, the unprefixed one first.
    subjects: Vec<Vec<Vec<u32>>>,
    /// For each subject, `[1, hidden_size]`.
    goals: Vec<Tensor>,
}

impl<'a> Memit<'a> {
    /// `goals` are `[subjects, hidden_size]`, in any number of parts.
    pub fn new(
        model: &'a Model,
        layers: &'a [usize],
        moments: Vec<Moment>,
        subjects: Vec<Vec<Vec<u32>>>,
        goals: Vec<Tensor>,
    ) -> Result<Self> {
        let roots =
            moments.into_iter().map(|moment| Cholesky::of(moment.lower()?, RIDGE)).collect::<Result<_>>()?;
        let goals =
            goals.iter().map(|part| part.chunk(part.dim(0)?, 0)).collect::<Result<Vec<_>, _>>()?.concat();
        Ok(Self { model, layers, roots, subjects, goals })
    }

    /// Each layer's edit, made for `batch_size` subjects at a time.
    ///
    /// A batch adds `(λC + K′K′ᵀ)⁻¹·K·R`, where `K′` has the earlier batches' activations too, so that they
    /// stay as they are. By Woodbury's identity that is `C⁻¹K′(λI + K′ᵀC⁻¹K′)⁻¹` times `R` padded
    /// with zeros, which leaves only a small matrix to factor for each λ.
    pub fn edits(&self, lambda: f64, batch_size: usize) -> Result<Vec<LowRank>> {
        let (mut model, neurons) = (self.model.clone(), self.model.architecture.intermediate_size);
        let mut whitened: Vec<Matrix> = vec![Mat::zeros(neurons, 0); self.layers.len()];
        let mut edits: Vec<Option<LowRank>> = vec![None; self.layers.len()];
        for (subjects, goals) in self.subjects.chunks(batch_size).zip(self.goals.chunks(batch_size)) {
            for (at, (&layer, root)) in self.layers.iter().zip(&self.roots).enumerate() {
                let [activations, outputs, leverage] = self.observe(&model, subjects, layer)?;
                let mut lora_b =
                    (((Tensor::cat(goals, 0)? - outputs)? * leverage)? / (self.layers.len() - at) as f64)?;
                let (earlier, new) = (whitened[at].ncols(), root.whiten(columns_of(&activations)?));
                whitened[at].resize_with(neurons, earlier + new.ncols(), |i, j| new[(i, j - earlier)]);
                let all = &whitened[at];
                let mut small = all.transpose() * all;
                (0..all.ncols()).for_each(|i| small[(i, i)] += lambda);
                let own = Mat::from_fn(all.ncols(), new.ncols(), |i, j| f64::from(i == earlier + j));
                let mut lora_a =
                    to_tensor(&root.unwhiten(all * Cholesky::of(small, 0.0)?.solve(own)), model.device())?;
                if let Some(before) = &edits[at] {
                    (lora_a, lora_b) = (
                        Tensor::cat(&[&before.lora_a, &lora_a], 1)?,
                        Tensor::cat(&[&before.lora_b, &lora_b], 0)?,
                    );
                }
                model.try_out(Site::mlp_out(layer), edits[at].insert(LowRank { lora_a, lora_b }).clone());
            }
        }
        Ok(edits.into_iter().flatten().collect())
    }

    /// For each subject: its key in `layer` (half from the bare prompt, half from the prefixed ones), and on the bare
    /// prompt the last edited layer's output and the [`Model::leverage`] of `layer`.
    fn observe(&self, model: &Model, subjects: &[Vec<Vec<u32>>], layer: usize) -> Result<[Tensor; 3]> {
        let (mut activations, mut outputs, mut leverages) = (Vec::new(), Vec::new(), Vec::new());
        for batch in batches(subjects, model.batch_rows(), |prompts| prompts.iter().map(Vec::len).sum()) {
            let mut tree = Tree::default();
            let sites: Vec<Vec<u32>> = batch
                .iter()
                .map(|prompts| prompts.iter().filter_map(|prompt| tree.add(prompt).pop()).collect())
                .collect();
            let (rows, bare) =
                (model.rows(&tree)?, model.index(&sites.iter().map(|sites| sites[0]).collect::<Vec<_>>())?);
            let end = self.layers[self.layers.len() - 1] + 1;
            let output = model.run(&rows, model.embed(&rows)?, 0..end, |trace| {
                if trace.layer != layer {
                    return Ok(());
                }
                leverages.push(model.leverage(&trace)?.index_select(&bare, 0)?);
                for sites in &sites {
                    let mean = |rows: &[u32]| -> Result<Tensor> {
                        Ok(trace.mlp()?.activations.index_select(&model.index(rows)?, 0)?.mean(0)?)
                    };
                    activations
                        .push(((mean(&sites[..1])? + mean(&sites[sites.len().min(2) - 1..])?)? / 2.0)?);
                }
                Ok(())
            })?;
            outputs.push(output.index_select(&bare, 0)?);
        }
        Ok([Tensor::stack(&activations, 0)?, Tensor::cat(&outputs, 0)?, Tensor::cat(&leverages, 0)?])
    }
}

#[cfg(test)]
mod tests {
    use ldede_core::Silent;
    use ldede_model::lm::Sequence;

    use super::*;
    use crate::covariance::{add_sequences, share, zeros};
    use crate::fixtures::{Reference, assert_close, fixture};
    use ldede_model::matmul::Matmul;

    #[test]
    fn sequential_updates_agree_with_an_f64_computation_in_pytorch() {
        // The tiny GPT-2's covariance is so near singular that summing it in f32 shows.
        for (name, tolerance) in [("gpt2", 1e-2), ("llama", 1e-3)] {
            let (engine, reference) = (fixture(name), Reference::read(name));
            let text: Vec<Vec<u32>> = reference.fact("/memit/text");
            let text: Vec<Sequence> = text.iter().map(|tokens| Sequence::new(tokens, &[0])).collect();
            let sites = &Site::mlp_outs(&[0, 1]);
            let mut moments = zeros(&engine.model, sites).unwrap();
            add_sequences(&engine.model, &text, share(&text), (sites, &mut moments), &Silent).unwrap();
            let goals = vec![reference.tensor("goals")];
            let memit = Memit::new(&engine.model, &[0, 1], moments, reference.fact("/memit/subjects"), goals)
                .unwrap();
            for (layer, edit) in memit.edits(reference.fact("/memit/lambda"), 1).unwrap().iter().enumerate() {
                let expected = reference.tensor("updates").get(layer).unwrap();
                assert_close(&edit.lora_a.mm(&edit.lora_b).unwrap(), &expected, tolerance);
            }
        }
    }
}
