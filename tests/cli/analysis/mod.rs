//! The commands of `src/cli/analysis`.
