//! Commands that work on bytes alone, and so exist in every build.

pub(super) mod apply;
pub(super) mod audit;
mod change;
mod common;
mod finalize;
pub(super) mod keys;
mod log;
mod merge;
mod model;
pub(super) mod overrides;
mod record;
mod recover;
pub(super) mod rollback;
mod show;
pub(super) mod sign;
pub(super) mod status;
mod verify;
mod widen;

#[cfg(feature = "cards")]
pub(super) use model::tokenizer_of;
#[cfg(feature = "engine")]
pub(super) use model::{BaseArgs, is_url, named, open_model, open_with_base};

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
    Override(overrides::Override),
    Finalize(finalize::Finalize),
    Status(status::Status),
    Log(log::Log),
    Audit(audit::Audit),
    Merge(merge::Merge),
    Widen(widen::Widen),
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
            Self::Override(command) => command.run(console),
            Self::Finalize(command) => command.run(console),
            Self::Status(command) => command.run(console),
            Self::Log(command) => command.run(console),
            Self::Audit(command) => command.run(console),
            Self::Merge(command) => command.run(console),
            Self::Widen(command) => command.run(console),
        }
    }
}
