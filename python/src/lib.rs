//! The native part of the Python module. `ldede_patch/_native.pyi` has its types.

/// The engine frees and takes large buffers at every step; this allocator keeps them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::time::Duration;

    use ldede_patch::cli;
    use pyo3::prelude::*;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn run(python: Python, words: Vec<OsString>, relaunch: Vec<OsString>) -> u8 {
        python.detach(|| cli::run(words, relaunch))
    }

    #[pyfunction]
    fn stand_in_for_cuda(cause: String) {
        cli::CUDA_FAILURE.get_or_init(|| cause);
    }

    #[pyclass(frozen)]
    struct Job(cli::Job);

    #[pymethods]
    impl Job {
        #[new]
        fn new(words: Vec<OsString>) -> PyResult<Self> {
            Ok(Self(cli::Job::start(words)?))
        }

        fn events(&self, python: Python, milliseconds: u64) -> String {
            python.detach(|| self.0.events(Duration::from_millis(milliseconds)))
        }

        fn is_running(&self) -> bool {
            self.0.is_running()
        }

        fn stop(&self) {
            self.0.stop();
        }
    }
}
