//! The command line: the only code that prints or reads the environment.

#[cfg(feature = "engine")]
mod allocator;
#[cfg(feature = "engine")]
mod analysis;
mod bytes;
mod commands;
mod console;
mod job;
mod manual;
mod measures;
mod outcome;
#[cfg(feature = "engine")]
mod project;
#[cfg(feature = "cards")]
mod sheets;
mod signals;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use commands::{hide_expected_panics, parse};
use console::Console;
pub use job::Job;
#[cfg(feature = "engine")]
pub use ldede_model::hardware::CUDA_FAILURE;
#[cfg(feature = "engine")]
use outcome::Outcome;
use outcome::misuse;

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
            console.finish(name.as_deref(), cli.run(&console))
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
