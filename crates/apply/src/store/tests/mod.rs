//! Tests that need the crate's insides: the disk seam, the thread pool and the readers.

mod arithmetic;
mod crashes;
#[allow(dead_code)]
#[path = "../../../../../tests/cli/bytes/fixture.rs"]
mod fixture;
mod fuzz;
mod root;
mod simulated;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
