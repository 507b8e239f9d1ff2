//! The `cupria` command, as pip installs it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cupria_cli::Request;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

/// The package's folder of the CPU device's libraries.
static LIBRARIES: OnceLock<PathBuf> = OnceLock::new();

#[pyfunction]
pub fn set_package_folder(folder: PathBuf) {
    cupria::set_cpu_library(LIBRARIES.get_or_init(|| folder.join("_cpu")));
}

/// Carries out a command line, and returns the exit code that the process is to end with.
///
/// For a plain `cupria run` it returns what to run instead: whether it is a module, and its name and arguments.
/// `python` is the command that starts another interpreter like this one.
#[pyfunction]
pub fn command(
    py: Python<'_>,
    arguments: Vec<OsString>,
    python: Vec<OsString>,
) -> PyResult<Bound<'_, PyAny>> {
    match cupria_cli::parse(arguments) {
        Request::Python(program) if program.is_on_cpu => {
            crate::pathfinder::share_import_path(py)?;
            let libraries = LIBRARIES.get().map_or(Path::new(""), PathBuf::as_path);
            py.detach(|| program.run_on_cpu_device(libraries, &python)).into_bound_py_any(py)
        }
        Request::Python(program) => (program.is_module, program.arguments).into_bound_py_any(py),
        Request::Job(job) => {
            crate::pathfinder::share_import_path(py)?;
            stop_at_interrupt();
            py.detach(|| job.run()).into_bound_py_any(py)
        }
    }
}

/// Python's handler would only take note of a Ctrl-C, until the job is over.
fn stop_at_interrupt() {
    // SAFETY: neither disposition runs any code. A process that was started ignoring the signal still does.
    unsafe {
        if libc::signal(libc::SIGINT, libc::SIG_DFL) == libc::SIG_IGN {
            libc::signal(libc::SIGINT, libc::SIG_IGN);
        }
    }
}
