//! The commands of `src/cli/bytes`.
