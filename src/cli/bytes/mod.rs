//! Commands that work on bytes alone, and so exist in every build.

use super::{Console, Outcome};
use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

impl Command {
    pub(super) fn run(self, _console: &Console) -> Result<Outcome> {
        match self {}
    }
}
