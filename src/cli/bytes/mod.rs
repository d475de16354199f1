//! Commands that work on bytes alone, and so exist in every build.

mod apply;
mod audit;
mod change;
mod common;
mod finalize;
mod keys;
mod log;
mod merge;
mod model;
mod record;
mod recover;
mod rollback;
mod show;
mod sign;
mod status;
mod verify;

#[cfg(feature = "cards")]
pub(super) use model::tokenizer_of;
pub(super) use model::{is_url, open_model};

use super::console::Console;
use super::outcome::Outcome;
use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Show(show::Show),
    Sign(sign::Sign),
    Verify(verify::Verify),
    Apply(apply::Apply),
    Rollback(rollback::Rollback),
    Recover(recover::Recover),
    Record(record::Record),
    Finalize(finalize::Finalize),
    Status(status::Status),
    Log(log::Log),
    Audit(audit::Audit),
    Merge(merge::Merge),
}

impl Command {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            Self::Show(command) => command.run(),
            Self::Sign(command) => command.run(console),
            Self::Verify(command) => command.run(console),
            Self::Apply(command) => command.run(console),
            Self::Rollback(command) => command.run(console),
            Self::Recover(command) => command.run(console),
            Self::Record(command) => command.run(console),
            Self::Finalize(command) => command.run(console),
            Self::Status(command) => command.run(console),
            Self::Log(command) => command.run(console),
            Self::Audit(command) => command.run(console),
            Self::Merge(command) => command.run(console),
        }
    }
}
