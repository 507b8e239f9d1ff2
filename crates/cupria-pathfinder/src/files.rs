//! Finding static libraries, bitcode libraries and programs.

use std::path::{Path, PathBuf};

use crate::catalog::{self, BITCODE_LIBRARIES, Entry, LIBDEVICE, PROGRAMS, Platform, STATIC_LIBRARIES};
use crate::environment::{Environment, resolved};
use crate::search::{Located, Search};
use crate::{Error, FoundVia, libraries, platform};

/// Finds a static library of the [catalog](crate::catalog::STATIC_LIBRARIES), such as `"cudadevrt"`.
///
/// # Errors
///
/// If the name is unknown, or the file is nowhere to be found.
pub fn find_static_library(name: &str) -> Result<Located, Error> {
    let index = catalog::position(STATIC_LIBRARIES, "static library", name)?;
    library(&STATIC_LIBRARIES[index], &Environment::current())
}

/// Finds a bitcode library of the [catalog](crate::catalog::BITCODE_LIBRARIES), such as `"device"`.
///
/// # Errors
///
/// If the name is unknown, or the file is nowhere to be found.
pub fn find_bitcode_library(name: &str) -> Result<Located, Error> {
    let index = catalog::position(BITCODE_LIBRARIES, "bitcode library", name)?;
    library(&BITCODE_LIBRARIES[index], &Environment::current())
}

/// Finds a program of the [catalog](crate::catalog::PROGRAMS), such as `"nvdisasm"`.
///
/// # Errors
///
/// If the name is unknown, or the program is nowhere to be found.
pub fn find_program(name: &str) -> Result<Located, Error> {
    program(&PROGRAMS[catalog::position(PROGRAMS, "program", name)?], &Environment::current())
}

/// The file of libdevice, the bitcode of CUDA's maths functions. The one beside the loaded NVVM comes first.
///
/// # Errors
///
/// If it is nowhere to be found.
pub fn find_libdevice() -> Result<PathBuf, Error> {
    libdevice(libraries::path_if_loaded("nvvm").as_deref(), &Environment::current())
}

pub(crate) fn libdevice(nvvm: Option<&Path>, environment: &Environment) -> Result<PathBuf, Error> {
    let names = LIBDEVICE.layout(environment.platform).names;
    let nvvm = nvvm.map(resolved);
    // NVVM lies in `lib`, `nvvm/lib64` or `nvvm/bin/x64`.
    let roots = nvvm.iter().flat_map(|file| file.ancestors().skip(2).take(3));
    let dirs = roots.flat_map(|root| environment.under(&LIBDEVICE, root));
    match dirs.flat_map(|dir| names.iter().map(move |name| dir.join(name))).find(|file| file.is_file()) {
        Some(file) => Ok(resolved(&file)),
        None => Ok(library(&LIBDEVICE, environment)?.path),
    }
}

pub(crate) fn library(entry: &Entry, environment: &Environment) -> Result<Located, Error> {
    locate(entry, environment, |_| None)
}

pub(crate) fn program(entry: &Entry, environment: &Environment) -> Result<Located, Error> {
    let runs = |path: &Path| environment.platform != Platform::Linux || platform::is_executable(path);
    locate(entry, environment, |path| (!runs(path)).then_some("is not executable"))
}

fn locate(
    entry: &Entry,
    environment: &Environment,
    fault: impl Fn(&Path) -> Option<&'static str>,
) -> Result<Located, Error> {
    use FoundVia::{Conda, CudaPath, InstallDir, SitePackages, SystemToolkit};

    let mut search = Search::new(entry, environment)?;
    for step in [SitePackages, Conda, InstallDir, CudaPath, SystemToolkit] {
        if let Some(path) = search.file(step, search.names(), &fault) {
            return Ok(Located { path: resolved(&path), ..Located::new(path, step) });
        }
    }
    Err(search.miss())
}
