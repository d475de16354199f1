//! The command line: the only code that prints or reads the environment.

#[cfg(feature = "engine")]
mod allocator;
#[cfg(feature = "engine")]
mod analysis;
mod bytes;
mod console;
mod job;
mod manual;
mod measures;
mod outcome;
mod sheets;
mod signals;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::sync::{Arc, Once};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{Error, Result};
use console::Console;
pub use job::Job;
use outcome::Outcome;

const NAME: &str = "ldede-patch";

/// Suppress memorised personal data in language models with small, reversible patches.
#[derive(Parser)]
#[command(name = NAME, version, after_help = EXIT_CODES)]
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
    run(std::env::args_os().collect(), Vec::from_iter(std::env::current_exe().map(Into::into))).into()
}

/// Runs a command line, from the program's name on, and gives its exit code. `relaunch` are the words that start this program again.
pub fn run(words: Vec<OsString>, relaunch: Vec<OsString>) -> u8 {
    hide_expected_panics();
    #[cfg(feature = "engine")]
    allocator::keep_freed_memory();
    let exit = match parse(words.iter().cloned()) {
        Ok((cli, name)) => {
            let console = Arc::new(Console::new(cli.json, relaunch));
            // Without the watcher, Ctrl-C is a kill, which every command is built to survive.
            let _ = signals::watch(Arc::clone(&console), name.clone());
            console.finish(name.as_deref(), cli.command.run(&console))
        }
        Err(usage) if usage.use_stderr() && words.iter().any(|word| word == "--json") => {
            Console::new(true, relaunch).finish(None, Err(misuse(&usage).hint("see --help")))
        }
        Err(usage) => usage.exit(),
    };
    // A host that is not written in Rust would not.
    let _ = std::io::stdout().flush();
    exit
}

/// Also gives the command's name.
fn parse(words: impl Iterator<Item = OsString>) -> Result<(Cli, Option<String>), clap::Error> {
    let matches = Cli::command().bin_name(NAME).try_get_matches_from(words)?;
    Ok((Cli::from_arg_matches(&matches)?, matches.subcommand_name().map(str::to_owned)))
}

fn misuse(usage: &clap::Error) -> Error {
    let text = usage.render().to_string();
    Error::input(text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
}

fn hide_expected_panics() {
    static HIDDEN: Once = Once::new();
    HIDDEN.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !crate::panics::are_expected() {
                report(panic);
            }
        }));
    });
}
