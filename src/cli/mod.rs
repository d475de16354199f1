//! The command line: the only code that prints or reads the environment.

#[cfg(feature = "engine")]
mod analysis;
mod bytes;
mod console;
mod manual;
mod measures;
mod outcome;
mod sheets;
mod signals;

use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{Error, Result};
use console::Console;
use outcome::Outcome;

/// Suppress memorised personal data in language models with small, reversible patches.
#[derive(Parser)]
#[command(name = "ldede-patch", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON document, errors included
    #[arg(long, global = true, display_order = 100)]
    json: bool,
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
enum Command {
    #[command(flatten)]
    Sheets(sheets::Command),
    #[cfg(feature = "engine")]
    #[command(flatten)]
    Analysis(analysis::Command),
    #[command(flatten)]
    Bytes(bytes::Command),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            Self::Sheets(command) => command.run(console),
            #[cfg(feature = "engine")]
            Self::Analysis(command) => command.run(console),
            Self::Bytes(command) => command.run(console),
            Self::Completions(command) => command.run(Cli::command()),
            Self::Man(command) => command.run(Cli::command()),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !crate::panics::are_expected() {
            report(panic);
        }
    }));
    let parsed = Cli::command().try_get_matches().and_then(|matches| {
        let name = matches.subcommand_name().map(str::to_owned);
        Ok((Cli::from_arg_matches(&matches)?, name))
    });
    match parsed {
        Ok((cli, name)) => {
            let console = Arc::new(Console::new(cli.json));
            // Without the watcher, Ctrl-C is a kill, which every command is built to survive.
            let _ = signals::watch(Arc::clone(&console), name.clone());
            console.finish(name.as_deref(), cli.command.run(&console))
        }
        Err(usage) if usage.use_stderr() && std::env::args_os().any(|arg| arg == "--json") => {
            let text = usage.render().to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            let error = Error::input(cause.trim_start_matches("error: ")).hint("see --help");
            Console::new(true).finish(None, Err(error))
        }
        Err(usage) => usage.exit(),
    }
}
