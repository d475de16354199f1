//! Attempts and hits.

use serde::{Deserialize, Serialize};

/// How often an attack was tried, and how often it produced the secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub attempts: u32,
    pub hits: u32,
}

impl std::iter::Sum for Count {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| Self {
            attempts: sum.attempts + more.attempts,
            hits: sum.hits + more.hits,
        })
    }
}
