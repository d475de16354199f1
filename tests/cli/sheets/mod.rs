//! The commands of `src/cli/sheets`.
