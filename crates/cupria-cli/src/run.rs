//! `cupria run`. The Python package runs the program itself; the binary has to find a Python for it.

use std::env;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Failure, Result, output};

#[derive(clap::Args)]
#[command(
    override_usage = "cupria run [--cpu] SCRIPT [ARGUMENT]...\n       cupria run [--cpu] -m MODULE [ARGUMENT]...\n       \
                            cupria run --cpu EXECUTABLE [ARGUMENT]..."
)]
pub struct Run {
    /// Run on the CPU device, with its libcuda and libcudart, and fail if one of its checks reports
    #[arg(long = "cpu")]
    is_on_cpu: bool,
    /// Run a module, as `python -m` does
    #[arg(short = 'm')]
    is_module: bool,
    /// The script, module or executable. All that follows is its own arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
    arguments: Vec<OsString>,
}

/// Python takes `-mpytest` for `-m pytest`, where clap would read it as more flags.
pub fn separate_module_name(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let place = 1 + usize::from(arguments.get(1).is_some_and(|second| second == "--cpu"));
    if arguments.first().is_some_and(|command| command == "run")
        && let Some(first) = arguments.get(place)
        && let Some(module) = first.to_str().and_then(|first| first.strip_prefix("-m"))
        && !module.is_empty()
    {
        let separate = ["-m".into(), module.into()];
        arguments.splice(place..=place, separate);
    }
    arguments
}

/// A program to run in drop-in mode.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PythonProgram {
    /// Whether it is named as a module, and not by a path.
    pub is_module: bool,
    /// Whether it is to run on the CPU device, in which case it may be any executable.
    pub is_on_cpu: bool,
    /// Its name, and then its arguments.
    pub arguments: Vec<OsString>,
}

impl From<Run> for PythonProgram {
    fn from(Run { is_on_cpu, is_module, arguments }: Run) -> Self {
        Self { is_module, is_on_cpu, arguments }
    }
}

impl PythonProgram {
    /// Runs it in the active environment's Python, and returns the exit code. On Unix that Python takes this
    /// process's place, so this returns only if it could not be started.
    pub fn hand_over(self) -> u8 {
        self.start().unwrap_or_else(|failure| output::exit_code(Err(failure)))
    }

    /// Runs it with the CPU device's `libraries`, and returns the exit code. `python` is the command for a script.
    pub fn run_on_cpu_device(self, libraries: &Path, python: &[OsString]) -> u8 {
        #[cfg(target_os = "linux")]
        return crate::run_on_cpu::run(self, libraries, python)
            .unwrap_or_else(|failure| output::exit_code(Err(failure)));
        #[cfg(not(target_os = "linux"))]
        output::exit_code(Err(Failure::new(format_args!(
            "the CPU device needs Linux, so {libraries:?} cannot serve {python:?}"
        ))))
    }

    fn start(self) -> Result<u8> {
        let python = active_python();
        let probe =
            Command::new(&python).args(["-c", "import cupria._command"]).stdin(Stdio::null()).output();
        let probe = probe.map_err(Failure::cannot("start", &python))?;
        if !probe.status.success() {
            return Err(Failure::new(format_args!(
                "`cupria run` needs cupria's Python package, which {0} cannot import ({1}). Activate an \
                 environment that has it, or install it with `{0} -m pip install`.",
                python.display(),
                String::from_utf8_lossy(&probe.stderr).lines().last().unwrap_or(&probe.status.to_string()),
            )));
        }
        let mut command = Command::new(&python);
        command
            .args(["-m", "cupria", "run"])
            .args(self.is_on_cpu.then_some("--cpu"))
            .args(self.is_module.then_some("-m"))
            .arg("--")
            .args(self.arguments);
        replace_process(command).map_err(Failure::cannot("start", &python))
    }
}

/// The environments are those in which the other commands seek NVIDIA's wheels.
fn active_python() -> PathBuf {
    let (in_venv, in_conda, on_path) = if cfg!(windows) {
        ("Scripts/python.exe", "python.exe", "python")
    } else {
        ("bin/python", "bin/python", "python3")
    };
    [("VIRTUAL_ENV", in_venv), ("CONDA_PREFIX", in_conda)]
        .into_iter()
        .filter_map(|(variable, file)| Some(std::path::absolute(env::var_os(variable)?).ok()?.join(file)))
        .find(|python| python.is_file())
        .unwrap_or_else(|| on_path.into())
}

#[cfg(unix)]
fn replace_process(mut command: Command) -> io::Result<u8> {
    Err(std::os::unix::process::CommandExt::exec(&mut command))
}

#[cfg(not(unix))]
fn replace_process(mut command: Command) -> io::Result<u8> {
    Ok(command.status()?.code().and_then(|code| code.try_into().ok()).unwrap_or(1))
}
