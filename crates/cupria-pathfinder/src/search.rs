//! A search for one file, which remembers where it has been.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::catalog::{Entry, Family, Platform};
use crate::environment::{Environment, unique};
use crate::{Error, FoundVia};

/// A file that was found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Located {
    /// Its absolute path.
    pub path: PathBuf,
    /// The name that it was found under. That of `path` differs where a link was followed.
    pub filename: OsString,
    /// The step of the search that found it.
    pub found_via: FoundVia,
}

impl Located {
    pub(crate) fn new(path: PathBuf, found_via: FoundVia) -> Self {
        Self { filename: path.file_name().unwrap_or_default().to_owned(), path, found_via }
    }
}

pub(crate) struct Search<'a> {
    entry: &'a Entry,
    environment: &'a Environment,
    searched: Vec<String>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(entry: &'a Entry, environment: &'a Environment) -> Result<Self, Error> {
        match entry.exists_on(environment.platform) {
            true => Ok(Self { entry, environment, searched: Vec::new() }),
            false => Err(Error::NotAvailable { name: entry.name, platform: environment.platform }),
        }
    }

    pub(crate) fn platform(&self) -> Platform {
        self.environment.platform
    }

    pub(crate) fn names(&self) -> &'static [&'static str] {
        self.entry.layout(self.platform()).names
    }

    /// The first file of one of these names in the folders of a step, unless `fault` objects to it.
    pub(crate) fn file(
        &mut self,
        step: FoundVia,
        names: &[&str],
        fault: impl Fn(&Path) -> Option<&'static str>,
    ) -> Option<PathBuf> {
        let noted = self.searched.len();
        for dir in self.environment.dirs(self.entry, step) {
            for path in names.iter().map(|name| dir.join(name)).filter(|path| path.is_file()) {
                let Some(fault) = fault(&path) else { return Some(path) };
                self.note(step, format_args!("{} {fault}", path.display()));
            }
            self.note(step, dir.display());
        }
        if let Some(reason) = self.why_empty(step).filter(|_| self.searched.len() == noted) {
            self.note(step, reason);
        }
        None
    }

    pub(crate) fn note(&mut self, step: FoundVia, what: impl Display) {
        self.searched.push(format!("{step}: {what}"));
    }

    pub(crate) fn miss(self) -> Error {
        let name = self.entry.name;
        let files = self.names();
        let advice = advice(self.entry);
        Error::NotFound { name, files, searched: unique(self.searched.into_iter()), advice }
    }

    fn why_empty(&self, step: FoundVia) -> Option<&'static str> {
        let layout = self.entry.layout(self.platform());
        match step {
            FoundVia::SitePackages if !layout.wheel_dirs.is_empty() => {
                Some("no Python environment is known (is VIRTUAL_ENV set?)")
            }
            FoundVia::Variable(_) => Some("it is not set"),
            _ if layout.root_dirs.is_empty() => None,
            FoundVia::Conda => Some("CONDA_PREFIX is not set"),
            FoundVia::CudaPath => Some("neither CUDA_PATH nor CUDA_HOME is set"),
            _ => None,
        }
    }
}

/// What to install.
pub(crate) fn advice(entry: &Entry) -> String {
    let otherwise = match (entry.family, entry.root_variable) {
        (Family::Driver, _) => {
            return "It is part of NVIDIA's GPU driver: install that or, in a container, pass the GPU through."
                .to_owned();
        }
        (Family::Toolkit, _) => "install the CUDA Toolkit and set CUDA_PATH to its root".to_owned(),
        (Family::Separate, Some(variable)) => format!("set {variable} to the root of an installation"),
        (Family::Separate, None) => "install it in one of those places".to_owned(),
    };
    match entry.packages {
        [] => format!("To get it: {otherwise}."),
        [only] => format!("To get it: `pip install {only}`, or {otherwise}."),
        [new, old, ..] => {
            format!(
                "To get it: `pip install {new}` (CUDA 13), `pip install {old}` (CUDA 12), or {otherwise}."
            )
        }
    }
}
