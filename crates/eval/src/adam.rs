//! The Adam optimiser, for one tensor.

use candle_core::Tensor;
use ldede_core::Result;

pub struct Adam {
    /// How much of the running mean, and of the running square, each step keeps.
    decays: [f64; 2],
    mean: Tensor,
    square: Tensor,
    steps: i32,
}

impl Adam {
    pub fn new(like: &Tensor, decays: [f64; 2]) -> Result<Self> {
        Ok(Self { decays, mean: like.zeros_like()?, square: like.zeros_like()?, steps: 0 })
    }

    /// What to subtract from the tensor, at a rate of 1.
    pub fn step(&mut self, gradient: &Tensor) -> Result<Tensor> {
        let [first, second] = self.decays;
        self.steps += 1;
        self.mean = ((&self.mean * first)? + (gradient * (1.0 - first))?)?;
        self.square = ((&self.square * second)? + (gradient.sqr()? * (1.0 - second))?)?;
        let spread = ((&self.square / (1.0 - second.powi(self.steps)))?.sqrt()? + 1e-8)?;
        Ok((&self.mean / (1.0 - first.powi(self.steps)))?.div(&spread)?)
    }
}
