//! Commands that make cards.

mod columns;

use super::{Console, Outcome};
use crate::Result;
pub(super) use columns::Columns;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

impl Command {
    pub(super) fn run(self, _console: &Console) -> Result<Outcome> {
        match self {}
    }
}
