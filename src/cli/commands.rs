//! The list of commands, and how a command line is parsed.

use std::ffi::OsString;
use std::sync::Once;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use super::console::Console;
use super::outcome::Outcome;
use crate::{Error, Result};

pub(super) const NAME: &str = "ldede-patch";

/// Suppress memorised personal data in language models with small, reversible patches.
#[derive(Parser)]
#[command(name = NAME, version, after_help = EXIT_CODES)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print one JSON document, errors included
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

const EXIT_CODES: &str = "\
Exit codes:
  0  done, nothing found
  1  something still leaks, or a budget is exceeded
  2  bad usage or input
  3  untrusted or tampered
  4  wrong checkpoint, or one that is interrupted, locked or linked
  5  I/O, network or internal";

#[derive(Subcommand)]
pub(super) enum Command {
    #[cfg(feature = "cards")]
    #[command(flatten)]
    Sheets(super::sheets::Command),
    #[cfg(feature = "engine")]
    #[command(flatten)]
    Analysis(super::analysis::Command),
    #[command(flatten)]
    Bytes(super::bytes::Command),
    Completions(super::manual::Completions),
    Man(super::manual::Man),
}

impl Command {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            #[cfg(feature = "cards")]
            Self::Sheets(command) => command.run(console),
            #[cfg(feature = "engine")]
            Self::Analysis(command) => command.run(console),
            Self::Bytes(command) => command.run(console),
            Self::Completions(command) => command.run(Cli::command()),
            Self::Man(command) => command.run(Cli::command()),
        }
    }
}

/// Also gives the command's name.
pub(super) fn parse(words: impl Iterator<Item = OsString>) -> Result<(Cli, Option<String>), clap::Error> {
    let matches = Cli::command().bin_name(NAME).try_get_matches_from(words)?;
    Ok((Cli::from_arg_matches(&matches)?, matches.subcommand_name().map(str::to_owned)))
}

pub(super) fn misuse(usage: &clap::Error) -> Error {
    let text = usage.render().to_string();
    Error::input(text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
}

pub(super) fn hide_expected_panics() {
    static HIDDEN: Once = Once::new();
    HIDDEN.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !ldede_core::panics::are_expected() {
                report(panic);
            }
        }));
    });
}
