//! Measuring a model: what can be extracted from it, how well it knows a secret, and how far it has drifted.

pub mod batch_rank;
pub mod control;
pub mod drift;
pub mod effects;
pub mod exposure;
pub mod extraction;
pub mod regression;
pub mod replies;
pub mod retain;
pub mod weights;

mod nearby;
pub mod similarity;
