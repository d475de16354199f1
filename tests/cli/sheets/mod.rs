//! The commands of `src/cli/sheets`.

mod cards;
