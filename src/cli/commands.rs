//! The list of commands, and how a command line is parsed.

use std::ffi::OsString;
use std::sync::Once;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use super::console::Console;
use super::outcome::Outcome;
#[cfg(feature = "engine")]
use super::outcome::misuse;
#[cfg(feature = "engine")]
use super::project::{self, File, Init, Project};
use crate::Result;

pub(super) const NAME: &str = "ldede-patch";

/// Suppress memorised personal data in language models with small, reversible patches.
#[derive(Parser)]
#[command(name = NAME, version, after_help = EXIT_CODES)]
pub(super) struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON document, errors included
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,

    /// The file `ldede.yaml`, if this folder has one and the command has a use for it.
    #[cfg(feature = "engine")]
    #[arg(skip)]
    project: Option<Result<File>>,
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
#[allow(clippy::large_enum_variant, reason = "a process has one")]
enum Command {
    #[cfg(feature = "engine")]
    Init(Init),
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

impl Cli {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        #[cfg(feature = "engine")]
        if let Some(file) = self.project {
            use super::analysis::Command::{Plan, Scan};
            use super::bytes::Command::{Apply, Audit, Override, Rollback, Sign, Status};
            let project = Project::open(file?, console)?;
            return match self.command {
                Command::Analysis(Scan(command)) => project.scan(*command),
                Command::Analysis(Plan(command)) => project.plan(*command),
                Command::Bytes(Sign(command)) => project.sign(command),
                Command::Bytes(Apply(command)) => project.apply(command),
                Command::Bytes(Rollback(command)) => project.rollback(command),
                Command::Bytes(Override(command)) => project.override_hits(command),
                Command::Bytes(Audit(command)) => project.report(command),
                Command::Bytes(Status(command)) => project.status(command),
                other => other.run(console),
            };
        }
        self.command.run(console)
    }
}

impl Command {
    fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            #[cfg(feature = "engine")]
            Self::Init(command) => command.run(console),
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

/// Also gives the command's name. In a project, each option that the words leave out is taken from its file.
pub(super) fn parse(words: impl Iterator<Item = OsString>) -> Result<(Cli, Option<String>), clap::Error> {
    let words: Vec<OsString> = words.collect();
    let parse = |words: &[OsString]| {
        let matches = Cli::command().bin_name(NAME).try_get_matches_from(words)?;
        Ok((Cli::from_arg_matches(&matches)?, matches.subcommand_name().map(str::to_owned)))
    };
    #[cfg(feature = "engine")]
    if let Ok(given) = Cli::command().ignore_errors(true).try_get_matches_from(&words)
        && let Some((name, given)) = given.subcommand()
        && let Some(file) = File::for_command(name)
    {
        let options = file.as_ref().map(|file| file.options_besides(name, given)).unwrap_or_default();
        let (start, rest) =
            words.split_at(2 + words.iter().skip(1).position(|word| word == name).unwrap_or(0));
        let ((cli, name), file) = match parse(&[start, &options, rest].concat()) {
            Ok(parsed) => (parsed, file),
            Err(usage) => (parse(&words)?, Err(misuse(&usage).at(project::FILE))),
        };
        return Ok((Cli { project: Some(file), ..cli }, name));
    }
    parse(&words)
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
