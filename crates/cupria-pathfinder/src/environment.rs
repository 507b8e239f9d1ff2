//! The places where this process may have CUDA installed.

use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};
use std::{env, fmt};

use crate::catalog::Wheel;
use crate::platform;

/// The step of the search that gave a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FoundVia {
    /// Something else in the process had loaded it.
    AlreadyLoaded,
    /// One of NVIDIA's wheels.
    SitePackages,
    /// The active conda environment.
    Conda,
    /// The system's loader.
    SystemSearch,
    /// `$CUDA_PATH` or `$CUDA_HOME`.
    CudaPath,
    /// A toolkit that no variable names.
    SystemToolkit,
}

impl FoundVia {
    /// The label that `cuda.pathfinder` uses. Its clients compare against these.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AlreadyLoaded => "was-already-loaded-from-elsewhere",
            Self::SitePackages => "site-packages",
            Self::Conda => "conda",
            Self::SystemSearch => "system-search",
            Self::CudaPath => "CUDA_PATH",
            Self::SystemToolkit => "system-ctk-root",
        }
    }
}

impl fmt::Display for FoundVia {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

static SITE_PACKAGES: RwLock<Option<Vec<PathBuf>>> = RwLock::new(None);

/// Names the folders that hold wheels, in the order to search them. Relative paths are left out.
///
/// Until this is called, they are the `site-packages` of `$VIRTUAL_ENV` and `$CONDA_PREFIX`.
/// Libraries that are loaded by then stay as they are.
pub fn set_site_packages(dirs: impl IntoIterator<Item = impl Into<PathBuf>>) {
    let dirs = dirs.into_iter().map(Into::into).filter(|dir| dir.is_absolute()).collect();
    *SITE_PACKAGES.write().unwrap_or_else(PoisonError::into_inner) = Some(dirs);
}

/// The inputs of a search, apart from the files themselves.
pub(crate) struct Environment {
    pub(crate) site_packages: Vec<PathBuf>,
    pub(crate) conda_prefix: Option<PathBuf>,
    pub(crate) cuda_path: Option<PathBuf>,
    pub(crate) library_path: Vec<PathBuf>,
    pub(crate) program_path: Vec<PathBuf>,
    pub(crate) usual_toolkit_roots: fn() -> Vec<PathBuf>,
}

impl Environment {
    pub(crate) fn current() -> Self {
        let conda_prefix = dir_variable("CONDA_PREFIX");
        let given = SITE_PACKAGES.read().unwrap_or_else(PoisonError::into_inner).clone();
        let site_packages = given.unwrap_or_else(|| {
            let prefixes = dir_variable("VIRTUAL_ENV").into_iter().chain(conda_prefix.clone());
            prefixes.flat_map(|prefix| platform::site_packages_under(&prefix)).collect()
        });
        Self {
            site_packages,
            conda_prefix,
            cuda_path: dir_variable("CUDA_PATH").or_else(|| dir_variable("CUDA_HOME")),
            library_path: list_variable(platform::LIBRARY_PATH_VARIABLE),
            program_path: list_variable("PATH"),
            usual_toolkit_roots: platform::usual_toolkit_roots,
        }
    }

    /// Where each of `wheels` would be, newest CUDA first.
    pub(crate) fn wheel_dirs<'a>(
        &'a self,
        wheels: &'a [Wheel],
    ) -> impl Iterator<Item = (PathBuf, &'a Wheel)> {
        wheels
            .iter()
            .flat_map(|wheel| self.site_packages.iter().map(move |site| (site.join(wheel.dir), wheel)))
    }

    /// The roots of the toolkits, or conda environments, that one step of the search covers.
    pub(crate) fn roots(&self, step: FoundVia) -> Vec<PathBuf> {
        match step {
            FoundVia::Conda => self.conda_prefix.iter().cloned().collect(),
            FoundVia::CudaPath => self.cuda_path.iter().cloned().collect(),
            FoundVia::SystemToolkit => self.system_toolkits(),
            FoundVia::AlreadyLoaded | FoundVia::SitePackages | FoundVia::SystemSearch => Vec::new(),
        }
    }

    fn system_toolkits(&self) -> Vec<PathBuf> {
        let has_runtime = |dir: &&PathBuf| !platform::children(dir, platform::RUNTIME_PREFIX).is_empty();
        let by_runtime = self.library_path.iter().filter(has_runtime).filter_map(|dir| root_above(dir));
        let by_compiler = self.program_path.iter().filter_map(|dir| root_of(&dir.join(platform::NVCC)));
        let mut roots = Vec::new();
        for root in by_runtime.chain(by_compiler).chain((self.usual_toolkit_roots)()) {
            let root = root.canonicalize().unwrap_or(root);
            if !roots.contains(&root) {
                roots.push(root);
            }
        }
        roots
    }
}

/// The root of the installation that holds `file` in its `bin` or `lib`, following links.
pub(crate) fn root_of(file: &Path) -> Option<PathBuf> {
    root_above(file.canonicalize().ok()?.parent()?)
}

fn root_above(dir: &Path) -> Option<PathBuf> {
    dir.parent().map(Path::to_owned)
}

/// An empty variable counts as unset.
fn dir_variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

/// Empty and relative entries would mean the working directory.
fn list_variable(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default()).filter(|dir| dir.is_absolute()).collect()
}
