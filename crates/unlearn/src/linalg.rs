//! Linear algebra in f64, for the few steps where f32 would lose the answer.

use candle_core::{Device, Tensor};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltRegularization, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Mat, Par, Spec};
use ldede_core::{Error, ErrorKind, Result};
use ldede_model::random::Random;
use rand::Rng;

/// Rounds of subspace iteration. The leading directions matter, not their exact order.
const ITERATIONS: usize = 3;

pub type Matrix = Mat<f64>;

/// A matrix whose columns are the tensor's rows.
pub fn columns_of(tensor: &Tensor) -> Result<Matrix> {
    let ((count, length), elements) = (tensor.dims2()?, tensor.flatten_all()?.to_vec1::<f32>()?);
    Ok(Mat::from_fn(length, count, |i, j| f64::from(elements[j * length + i])))
}

pub fn to_tensor(matrix: &Matrix, device: &Device) -> Result<Tensor> {
    let elements = matrix.row_iter().flat_map(|row| row.iter().map(|&x| x as f32));
    Ok(Tensor::from_iter(elements, device)?.reshape(matrix.shape())?)
}

/// `L` in `S = L·Lᵀ`, for a symmetric positive definite `S`. Only lower triangles are read.
pub struct Cholesky(Matrix);

impl Cholesky {
    /// Factors `matrix` with `ridge` times its mean diagonal added to the diagonal.
    pub fn of(mut matrix: Matrix, ridge: f64) -> Result<Self> {
        let size = matrix.nrows();
        let added = ridge * (0..size).map(|at| matrix[(at, at)]).sum::<f64>() / size as f64;
        (0..size).for_each(|at| matrix[(at, at)] += added + f64::MIN_POSITIVE);
        let singular = |_| Error::new(ErrorKind::Io, "a covariance matrix is not positive definite");
        let mut scratch =
            MemBuffer::new(cholesky_in_place_scratch::<f64>(size, Par::rayon(0), Spec::default()));
        let (scratch, exact) = (MemStack::new(&mut scratch), LltRegularization::default());
        cholesky_in_place(matrix.as_mut(), exact, Par::rayon(0), scratch, Spec::default())
            .map_err(singular)?;
        Ok(Self(matrix))
    }

    /// `L⁻¹·x`.
    pub fn whiten(&self, mut x: Matrix) -> Matrix {
        solve_lower_triangular_in_place(self.0.as_ref(), x.as_mut(), Par::rayon(0));
        x
    }

    /// `L⁻ᵀ·x`: the directions that read, from plain activations, what `x` reads from whitened ones.
    pub fn unwhiten(&self, mut x: Matrix) -> Matrix {
        solve_upper_triangular_in_place(self.0.transpose(), x.as_mut(), Par::rayon(0));
        x
    }

    /// `S⁻¹·x`.
    pub fn solve(&self, x: Matrix) -> Matrix {
        self.unwhiten(self.whiten(x))
    }
}

/// Orthonormal columns that span about what the `rank` leading left singular vectors of `x` do.
pub fn leading_directions(x: &Matrix, rank: usize, random: &mut Random) -> Result<Matrix> {
    let rank = rank.min(x.nrows()).min(x.ncols());
    let mut mix = Mat::from_fn(x.ncols(), rank, |_, _| random.random_range(-1.0..1.0));
    for _ in 0..ITERATIONS {
        mix = orthonormal(&(x.transpose() * orthonormal(&(x * &mix))?))?;
    }
    orthonormal(&(x * &mix))
}

/// Cholesky QR. The ridge makes columns that add nothing new vanish, where it would otherwise fail.
pub fn orthonormal(x: &Matrix) -> Result<Matrix> {
    Ok(Cholesky::of(x.transpose() * x, 1e-12)?.whiten(x.transpose().to_owned()).transpose().to_owned())
}
