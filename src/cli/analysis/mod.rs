//! Commands that run the model.

pub(super) mod attacks;
mod compare;
mod demo;
pub(super) mod plan;
mod resources;
pub(super) mod scan;
mod serving;
mod verdicts;

use super::{Console, Outcome};
use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Demo(demo::Demo),
    Scan(Box<scan::Scan>),
    Plan(Box<plan::Plan>),
    Compare(Box<compare::Compare>),
}

impl Command {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            Self::Demo(command) => command.run(console),
            Self::Scan(command) => command.run(console),
            Self::Plan(command) => command.run(console),
            Self::Compare(command) => command.run(console),
        }
    }
}
