//! Work that outlives a process: steps that are cached as they finish, and shards that share a job.

mod cache;
mod shards;
mod step;

pub use cache::{CHUNK, StepCache};
pub use shards::Shard;
pub use step::CachedStep;
