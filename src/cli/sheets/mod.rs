//! Commands that make cards.

mod cards;
mod columns;
mod summary;

pub(super) use columns::Columns;

use super::console::Console;
use super::outcome::Outcome;
use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Cards(cards::Args),
}

impl Command {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            Self::Cards(args) => args.run(console),
        }
    }
}
