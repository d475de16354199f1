//! The edit of a model that is a PEFT adapter, which has to fit in that adapter's rank.
//!
//! A fine-tune leaves much of a LoRA's rank nearly unused. Those spare directions are emptied in A, and turned in B to
//! where the forget set has most of its gradient. The fit then changes A alone, in the old directions and the new.

use candle_core::Tensor;
use faer::Side;
use ldede_apply::patch::Change;
use ldede_core::{Error, ErrorKind, Result};
use ldede_model::matmul::Matmul;
use ldede_model::random::Random;
use ldede_model::transformer::{LowRank, Trained};

use crate::linalg::{Cholesky, Matrix, columns_of, leading_directions, orthonormal, to_tensor};

/// The weakest directions of a LoRA are spare if together they give at most such a share of its squared output. The
/// first share is taken that costs the retain set no more KL than [`SPARE_KL`].
pub const SPARE: [f64; 3] = [0.02, 0.005, 0.001];
pub const SPARE_KL: f32 = 0.01;
/// Shrinks the directions in which B is weak, since A would have to change very much for them.
const RIDGE: f64 = 1e-3;

/// The LoRAs of one site.
pub struct Refit {
    parts: Vec<Part>,
    /// `[rank, rank]`: the edit's B is this times the LoRAs' own, side by side.
    mix: Tensor,
}

/// One LoRA, with its spare directions freed.
struct Part {
    trained: Trained,
    /// `[outputs, rank]`, after `to_b`.
    b: Matrix,
    /// What is added to its A and to its B to free them.
    to_a: Tensor,
    to_b: Option<LowRank>,
}

/// `[rank, rank]`: the second moment of what a LoRA's A makes of these `inputs`. Each counts alike, since a few are huge.
pub fn usage(Trained { lora, .. }: &Trained, inputs: &Tensor) -> Result<Matrix> {
    let hidden = inputs.mm(&lora.lora_a)?;
    let gram = lora.lora_b.mm(&lora.lora_b.t()?)?;
    let lengths = (hidden.mm(&gram)? * &hidden)?.sum_keepdim(1)?.abs()?.sqrt()?;
    let hidden = columns_of(&hidden.broadcast_div(&(lengths + 1e-12)?)?)?;
    Ok(&hidden * hidden.transpose())
}

impl Refit {
    /// Takes each LoRA with its [`usage`], and the `gradient` at the site's outputs, a column for each token. Gives the
    /// edit's B too.
    pub fn new(
        loras: Vec<(Trained, Matrix)>,
        spare: f64,
        gradient: &Matrix,
        random: &mut Random,
    ) -> Result<(Self, Tensor)> {
        let device = loras[0].0.lora.lora_a.device().clone();
        let part = |(trained, usage)| Part::new(trained, usage, spare, gradient, random);
        let parts = loras.into_iter().map(part).collect::<Result<Vec<_>>>()?;
        let rank = parts.iter().map(|part| part.b.ncols()).sum();
        let (mut own, mut first) = (Matrix::zeros(gradient.nrows(), rank), 0);
        for Part { trained, b, .. } in &parts {
            for (&output, row) in trained.outputs.iter().zip(b.row_iter()) {
                own.as_mut().row_mut(output as usize).subcols_mut(first, b.ncols()).copy_from(row);
            }
            first += b.ncols();
        }
        let mix = Cholesky::of(own.transpose() * &own, RIDGE)?.whiten(Matrix::identity(rank, rank));
        let lora_b = to_tensor(&(&mix * own.transpose()), &device)?;
        Ok((Self { parts, mix: to_tensor(&mix, &device)? }, lora_b))
    }

    /// The changes to the adapter's own tensors that add `lora_a` times the edit's B.
    pub fn changes(&self, lora_a: &Tensor) -> Result<Vec<Change>> {
        let (fitted, mut first, mut changes) = (lora_a.mm(&self.mix)?, 0, Vec::new());
        for Part { trained, to_a, to_b, .. } in &self.parts {
            changes.push(trained.adding_to_a(&(fitted.narrow(1, first, trained.rank())? + to_a)?)?);
            changes.extend(to_b.as_ref().map(|to_b| trained.adding_to_b(to_b)).transpose()?);
            first += trained.rank();
        }
        Ok(changes)
    }
}

impl Part {
    fn new(
        trained: Trained,
        mut usage: Matrix,
        spare: f64,
        gradient: &Matrix,
        random: &mut Random,
    ) -> Result<Self> {
        let (b, rank) = (columns_of(&trained.lora.lora_b)?, trained.rank());
        // A widened adapter has directions that are never used.
        usage += Matrix::identity(rank, rank)
            * (1e-6 * usage.diagonal().column_vector().sum() / rank as f64 + 1e-30);
        let root = Cholesky::of(usage.clone(), 0.0)?;
        // B in a basis in which the hidden values are uncorrelated, and then its directions from the weakest up.
        let white = root.whiten(&usage * b.transpose());
        let failed = |_| Error::new(ErrorKind::Io, "a LoRA's directions could not be told apart");
        let eigen = (&white * white.transpose()).self_adjoint_eigen(Side::Lower).map_err(failed)?;
        let shares = eigen.S().column_vector();
        let is_spare = |&count: &usize| shares.subrows(0, count).sum() < spare * shares.sum();
        let count = (1..rank).take_while(is_spare).count();
        if count == 0 || spare == 0.0 {
            return Ok(Self { to_a: trained.lora.lora_a.zeros_like()?, to_b: None, trained, b });
        }
        let device = trained.lora.lora_a.device();
        let (weak, strong) = eigen.U().split_at_col(count);
        // These read the spare directions from the hidden values. Once A is changed they read 0, so B is free there.
        let readers = root.unwhiten(weak.to_owned());
        let emptying = to_tensor(&-(&readers * readers.transpose() * &usage), device)?;
        let readers = orthonormal(&readers)?;

        let kept = orthonormal(&(white.transpose() * strong))?;
        let own = Matrix::from_fn(b.nrows(), gradient.ncols(), |at, token| {
            gradient[(trained.outputs[at] as usize, token)]
        });
        let mut wanted = leading_directions(&(&own - &kept * (kept.transpose() * &own)), count, random)?;
        wanted.resize_with(b.nrows(), count, |_, _| 0.0);
        let turn = wanted * (b.norm_l2() / (rank as f64).sqrt()) - &b * &readers;
        let to_b = LowRank {
            lora_a: to_tensor(&readers, device)?,
            lora_b: to_tensor(&turn.transpose().to_owned(), device)?,
        };
        Ok(Self {
            to_a: trained.lora.lora_a.mm(&emptying)?,
            to_b: Some(to_b),
            trained,
            b: b + turn * readers.transpose(),
        })
    }
}
