//! The `cupria` command. It is a library so that the Python package can offer the same command.
//!
//! ```
//! use cupria_cli::Request;
//!
//! let exit_code = match cupria_cli::parse(["--version".into()]) {
//!     Request::Job(job) => job.run(),
//!     Request::Python(program) => program.hand_over(),
//! };
//! assert_eq!(exit_code, 0);
//! ```

mod bench;
mod cache;
mod compile;
mod doctor;
mod find;
mod output;
mod run;
#[cfg(target_os = "linux")]
mod run_on_cpu;

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use self::output::{Failure, Result};
pub use self::run::PythonProgram;

/// CUDA for Python and Rust
#[derive(Parser)]
#[command(name = "cupria", bin_name = "cupria", version, no_binary_name = true)]
#[command(after_help = "With no GPU, set CUPRIA_DEVICE=cpu.")]
enum CommandLine {
    #[command(flatten)]
    Job(Command),
    /// Run a Python program with cupria in place of cuda-python or, with --cpu, any CUDA program with no GPU
    Run(run::Run),
}

#[derive(Subcommand)]
enum Command {
    /// Check the driver, the devices and NVIDIA's libraries, then run a kernel
    Doctor(doctor::Doctor),
    /// Print the path of one of NVIDIA's libraries, header folders or programs
    Find(find::Find),
    /// Compile a source file to PTX, a cubin or LTO IR
    Compile(Box<compile::Compile>),
    /// List or clear the cache of compiled programs
    #[command(subcommand)]
    Cache(cache::Cache),
    /// Time launches, events, allocations and copies, beside the bare driver calls
    Bench(bench::Bench),
}

/// What a command line asks for.
pub enum Request {
    /// Anything that needs no Python.
    Job(Job),
    /// `cupria run`.
    Python(PythonProgram),
}

/// A command, or a request for help, or a mistake to report.
pub struct Job(clap::error::Result<Command>);

/// Reads a command line, given without the program's name.
pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Request {
    match CommandLine::try_parse_from(run::separate_module_name(arguments.into_iter().collect())) {
        Ok(CommandLine::Run(run)) => Request::Python(run.into()),
        Ok(CommandLine::Job(command)) => Request::Job(Job(Ok(command))),
        Err(error) => Request::Job(Job(Err(error))),
    }
}

impl Job {
    /// Carries it out, and returns the exit code: 0, 1 for a failure, or 2 for a mistake in the command line.
    pub fn run(self) -> u8 {
        output::exit_code(match self.0 {
            Ok(command) => command.run(),
            Err(help) if !help.use_stderr() => output::print(help.to_string()),
            Err(mistake) => {
                output::remark(mistake);
                return output::USAGE;
            }
        })
    }
}

impl Command {
    fn run(self) -> Result {
        match self {
            Self::Doctor(doctor) => doctor.run(),
            Self::Find(find) => find.run(),
            Self::Compile(compile) => compile.run(),
            Self::Cache(cache) => cache.run(),
            Self::Bench(bench) => bench.run(),
        }
    }
}
