//! The Adam optimiser, for one tensor.

use candle_core::Tensor;
use ldede_core::Result;

pub struct Adam {
    /// β₁ and β₂.
    decays: [f64; 2],
    mean: Tensor,
    square: Tensor,
    steps: i32,
}

impl Adam {
    pub fn new(like: &Tensor, decays: [f64; 2]) -> Result<Self> {
        Ok(Self { decays, mean: like.zeros_like()?, square: like.zeros_like()?, steps: 0 })
    }

    /// The update to subtract from the parameter, at a learning rate of 1.
    pub fn step(&mut self, gradient: &Tensor) -> Result<Tensor> {
        let [first, second] = self.decays;
        self.steps += 1;
        self.mean = ((&self.mean * first)? + (gradient * (1.0 - first))?)?;
        self.square = ((&self.square * second)? + (gradient.sqr()? * (1.0 - second))?)?;
        let spread = ((&self.square / (1.0 - second.powi(self.steps)))?.sqrt()? + 1e-8)?;
        Ok((&self.mean / (1.0 - first.powi(self.steps)))?.div(&spread)?)
    }
}
