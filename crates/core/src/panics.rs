//! Calling libraries that panic on some damaged files.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static EXPECTED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread is about to be turned into an error, and so need not be printed.
pub fn are_expected() -> bool {
    EXPECTED.get()
}

/// What `decode` gives, or None if it panics.
pub fn caught<T>(decode: impl FnOnce() -> T) -> Option<T> {
    let outer = EXPECTED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(decode));
    EXPECTED.set(outer);
    result.ok()
}
