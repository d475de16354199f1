//! When the allocator, which the command and the Python module both install, gives freed memory back to the system.

#![allow(unsafe_code)]

use std::ffi::c_long;

use libmimalloc_sys::{
    mi_collect, mi_option_arena_purge_immediate_size, mi_option_purge_delay, mi_option_set,
};

const KEPT_MILLISECONDS: c_long = 30_000;

/// Or a step's buffers would go back before the next step wants them, to be cleared page by page.
pub(super) fn keep_freed_memory() {
    // SAFETY: each call stores an integer, before any other thread of ours has started.
    unsafe {
        mi_option_set(mi_option_purge_delay, KEPT_MILLISECONDS);
        // Buffers over this size would go back without the delay.
        mi_option_set(mi_option_arena_purge_immediate_size, c_long::MAX);
    }
}

/// Near the memory limit, and for a host that goes on with an allocator of its own.
pub(super) fn release_freed_memory() {
    // SAFETY: any thread may call it at any time.
    unsafe { mi_collect(true) }
}
