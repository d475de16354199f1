//! Ctrl-C, and the request to terminate.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ldede_core::interrupt::PROCESS;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

use super::console::Console;
use crate::Progress;

/// The time that a command gets to print its result, once its change is complete.
const GRACE: Duration = Duration::from_secs(1);

/// From now on the first signal ends the process tidily, and the second at once.
pub(super) fn watch(console: Arc<Console>, command: Option<String>) -> std::io::Result<()> {
    let stopping = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&stopping))?;
        flag::register(signal, Arc::clone(&stopping))?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let watcher = move || {
        let Some(signal) = signals.forever().next() else { return };
        if PROCESS.is_changing() {
            console.note("finishing the change first; a second Ctrl-C leaves it to `ldede-patch recover`");
            while PROCESS.is_changing() {
                std::thread::sleep(GRACE / 20);
            }
            std::thread::sleep(GRACE);
        }
        let _settled = PROCESS.settle();
        console.interrupted(command.as_deref(), 128 + signal);
        // Dying of the signal, rather than exiting, also stops the shell script that ran this.
        let _ = low_level::emulate_default_handler(signal);
    };
    std::thread::Builder::new().spawn(watcher).map(drop)
}
