//! A command that runs inside another program, as the Python module's do.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use ldede_core::interrupt::Stop;
use rayon::{ThreadBuilder, ThreadPoolBuilder};
use serde_json::{Value, json};

use super::commands::{Cli, NAME, hide_expected_panics, parse};
use super::console::Console;
use super::outcome::{Outcome, misuse};
use crate::{Error, ErrorKind, Result};

/// As much as a process's first thread usually has.
const STACK_BYTES: usize = 8 << 20;

/// A command on a thread of its own. It prints nothing, and leaves signals alone.
pub struct Job {
    events: Mutex<Receiver<Value>>,
    stop: Stop,
    thread: JoinHandle<()>,
}

impl Job {
    /// `words` are those that would follow the program's name.
    pub fn start(words: Vec<OsString>) -> std::io::Result<Self> {
        hide_expected_panics();
        let ((sender, events), stop) = (channel(), Stop::default());
        let console = Console::of_job(sender, stop.clone());
        let work = move || {
            let (name, result) = match parse([OsString::from(NAME)].into_iter().chain(words)) {
                Ok((cli, name)) => (name, run(cli, &console)),
                Err(usage) => (None, Err(misuse(&usage))),
            };
            #[cfg(feature = "engine")]
            super::allocator::release_freed_memory();
            console.hand_over(name.as_deref(), result);
        };
        let thread = std::thread::Builder::new().spawn(work)?;
        Ok(Self { events: Mutex::new(events), stop, thread })
    }

    /// What has happened, as a JSON list, once anything has or the time is up. Each item is a list too: the name of a method of
    /// [`crate::Progress`] and its arguments, or last of all `finish`, the document of `--json` and the text for people.
    pub fn events(&self, wait: Duration) -> String {
        let events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        json!(Vec::from_iter(events.recv_timeout(wait).into_iter().chain(events.try_iter()))).to_string()
    }

    /// Whether it may still write files.
    pub fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Makes it finish soon, with an error. A change to a checkpoint is completed first.
    pub fn stop(&self) {
        self.stop.request();
    }
}

/// On a pool of its own, since the threads of the process's pool would be missing from a child that the host forks.
fn run(command: Cli, console: &Console) -> Result<Outcome> {
    let failed = |cause: String| Error::new(ErrorKind::Io, cause);
    let caught = || catch_unwind(AssertUnwindSafe(|| command.run(console)));
    ThreadPoolBuilder::new()
        .stack_size(STACK_BYTES)
        .build_scoped(ThreadBuilder::run, |pool| pool.install(caught))
        .map_err(|cause| failed(format!("cannot start threads: {cause}")))?
        .map_err(|_| failed("the command ended before it had a result".into()))?
}
