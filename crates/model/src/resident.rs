//! Holds the memory that this process really takes to a limit. No estimate can, since the allocator keeps what is freed.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// Makes the program's allocator give freed memory back to the system.
pub static RELEASE_FREED: OnceLock<fn()> = OnceLock::new();

const PERIOD: Duration = Duration::from_millis(20);

pub fn release_freed() {
    RELEASE_FREED.get().into_iter().for_each(|release| release());
}

pub struct Limit {
    /// The resident bytes at which to act, which leaves room for what is allocated between two looks.
    mark: u64,
    /// How far below the mark to go then, so as not to act again at once.
    slack: u64,
    next_look: Instant,
    system: System,
}

impl Limit {
    /// At most this many `bytes` more than the process takes now, which in Python includes the caller's own.
    pub fn of(bytes: u64) -> Self {
        let mut limit = Self { mark: 0, slack: bytes / 32, next_look: Instant::now(), system: System::new() };
        limit.mark = limit.resident().saturating_add(bytes - bytes / 16);
        limit
    }

    /// Near the limit, gives freed memory back. If that is not enough, asks to `shed` so many bytes.
    pub fn hold(&mut self, shed: impl FnOnce(u64)) {
        if Instant::now() < self.next_look {
            return;
        }
        if self.resident() > self.mark {
            release_freed();
            let excess = (self.resident() + self.slack).saturating_sub(self.mark);
            if excess > 0 {
                shed(excess);
                release_freed();
            }
        }
        self.next_look = Instant::now() + PERIOD;
    }

    fn resident(&mut self) -> u64 {
        let own = Pid::from_u32(std::process::id());
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
        self.system.process(own).map_or(0, Process::memory)
    }
}

#[cfg(test)]
impl Limit {
    /// One that any process is over, whatever other tests allocate.
    pub fn passed() -> Self {
        Self { mark: 0, ..Self::of(0) }
    }
}
