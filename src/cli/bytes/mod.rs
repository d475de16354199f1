//! Commands that work on bytes alone, and so exist in every build.

mod model;

use super::{Console, Outcome};
use crate::Result;
#[cfg_attr(not(feature = "engine"), allow(unused_imports))]
pub(super) use model::open_model;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

impl Command {
    pub(super) fn run(self, _console: &Console) -> Result<Outcome> {
        match self {}
    }
}
