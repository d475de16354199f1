//! Clean-up when the process or a job is interrupted: checkpoint changes finish, and unfinished files are deleted.
//!
//! Nothing here is needed for safety, since a kill or a power cut skips it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

pub static PROCESS: Duties = Duties::new();

/// A request that one job end early, in a process that goes on. Its clones are the same request.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// If a stop was requested, unwinds the job, unless a checkpoint is being changed. It unwinds because a caller
    /// could mistake a returned error for another and ignore it.
    pub fn heed(&self) {
        if self.0.load(Ordering::Relaxed) && !PROCESS.is_changing() && !std::thread::panicking() {
            std::panic::resume_unwind(Box::new(()));
        }
    }
}

pub struct Duties {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct State {
    drafts: Vec<PathBuf>,
    changes: usize,
}

/// A guard that keeps a draft or a change registered until it is dropped.
#[must_use]
pub struct Duty<'a>(&'a Duties, Option<PathBuf>);

impl Duties {
    const fn new() -> Self {
        Self { state: Mutex::new(State { drafts: Vec::new(), changes: 0 }), changed: Condvar::new() }
    }

    /// Registers an unfinished file or folder, to be deleted on an interrupt.
    pub fn draft(&self, path: &Path) -> Duty<'_> {
        self.lock().drafts.push(path.to_owned());
        Duty(self, Some(path.to_owned()))
    }

    /// Registers a change to a checkpoint, which an interrupt waits for.
    pub fn change(&self) -> Duty<'_> {
        self.lock().changes += 1;
        Duty(self, None)
    }

    pub fn is_changing(&self) -> bool {
        self.lock().changes > 0
    }

    /// Waits for the changes, then deletes the drafts. Neither can begin while the result is held.
    pub fn settle(&self) -> MutexGuard<'_, State> {
        let state = self.changed.wait_while(self.lock(), |state| state.changes > 0);
        let state = state.unwrap_or_else(PoisonError::into_inner);
        for path in &state.drafts {
            // The process is ending, and what stays is hidden or swept up by the next run.
            let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
        }
        state
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Duty<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        match &self.1 {
            Some(path) => state.drafts.retain(|draft| draft != path),
            None => state.changes -= 1,
        }
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_finish_and_then_drafts_are_deleted() {
        let (duties, folder) = (Duties::new(), tempfile::tempdir().unwrap());
        let [done, draft, copy] = ["done", "draft", "copy"].map(|name| folder.path().join(name));
        std::fs::create_dir_all(copy.join("shards")).unwrap();
        let (_drafts, change) = ([duties.draft(&draft), duties.draft(&copy)], duties.change());
        std::thread::scope(|scope| {
            scope.spawn(|| drop(duties.settle()));
            let finished = duties.draft(&done);
            [&done, &draft].into_iter().for_each(|path| std::fs::write(path, "").unwrap());
            drop((finished, change));
        });
        assert_eq!(crate::files::list(folder.path()), [done]);
    }
}
