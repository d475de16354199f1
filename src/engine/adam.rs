//! The Adam optimiser, for one tensor.

use candle_core::Tensor;

use crate::Result;

/// Which running square divides an element's step.
pub enum Scaling {
    /// Its own, as Adam is published.
    ByElement,
    /// The geometric mean of its row's and the whole matrix's. Each row then moves along its gradient, and those
    /// whose gradient is mostly noise move less.
    ByRow,
}

pub struct Adam {
    scaling: Scaling,
    /// How much of the running mean, and of the running square, each step keeps.
    decays: [f64; 2],
    mean: Tensor,
    square: Tensor,
    steps: i32,
}

impl Adam {
    pub fn new(like: &Tensor, decays: [f64; 2], scaling: Scaling) -> Result<Self> {
        Ok(Self { scaling, decays, mean: like.zeros_like()?, square: like.zeros_like()?, steps: 0 })
    }

    /// Takes up the `state` that it had after so many steps.
    pub fn resume(&mut self, state: &[Tensor], steps: usize) {
        (self.mean, self.square, self.steps) = (state[0].clone(), state[1].clone(), steps as i32);
    }

    pub fn state(&self) -> [Tensor; 2] {
        [self.mean.clone(), self.square.clone()]
    }

    /// What to subtract from the tensor, at a rate of 1.
    pub fn step(&mut self, gradient: &Tensor) -> Result<Tensor> {
        let [first, second] = self.decays;
        self.steps += 1;
        self.mean = ((&self.mean * first)? + (gradient * (1.0 - first))?)?;
        self.square = ((&self.square * second)? + (gradient.sqr()? * (1.0 - second))?)?;
        let square = match self.scaling {
            Scaling::ByElement => self.square.clone(),
            Scaling::ByRow => {
                self.square.mean_keepdim(1)?.sqrt()?.broadcast_mul(&self.square.mean_all()?.sqrt()?)?
            }
        };
        let spread = ((&square / (1.0 - second.powi(self.steps)))?.sqrt()? + 1e-8)?;
        Ok((&self.mean / (1.0 - first.powi(self.steps)))?.broadcast_div(&spread)?)
    }
}
