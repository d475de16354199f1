//! Seeded random numbers.

use ldede_core::digest::Digest;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub type Random = ChaCha8Rng;

/// A stream of random numbers that depends on nothing but the seed and what it is for.
pub fn random(seed: u64, purpose: &str) -> Random {
    let digest = Digest::of(format!("{seed} {purpose}").as_bytes()).hex();
    Random::from_seed(std::array::from_fn(|at| digest.as_bytes()[at]))
}
