//! The `ldede-patch` command.

/// The engine frees and takes large buffers at every step; this allocator keeps them.
#[cfg(feature = "engine")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ldede_patch::cli::main()
}
