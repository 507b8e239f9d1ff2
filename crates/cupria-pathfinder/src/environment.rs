//! The places where this process may have CUDA installed.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{env, fmt};

use parking_lot::RwLock;

use crate::catalog::{Entry, Platform, RUNTIME};
use crate::versions::{self, join};
use crate::{libraries, platform};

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
    /// A product's own variable, such as `CUDNN_PATH`.
    Variable(&'static str),
    /// `$CUDA_PATH` or `$CUDA_HOME`.
    CudaPath,
    /// A library's folder in Windows' Program Files.
    ProgramFiles,
    /// The folder where a product's installer puts its headers or programs.
    InstallDir,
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
            Self::Variable(name) => name,
            Self::CudaPath => "CUDA_PATH",
            Self::ProgramFiles => "ProgramFiles",
            Self::InstallDir => "supported_install_dir",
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
    *SITE_PACKAGES.write() = Some(dirs);
}

/// The value of `CUDA_PATH`, or else of `CUDA_HOME`. An empty variable counts as unset.
pub fn cuda_path() -> Option<OsString> {
    variable("CUDA_PATH").or_else(|| variable("CUDA_HOME"))
}

/// The value of `CUDA_HOME`, if it goes unused because `CUDA_PATH` names another folder.
pub fn overridden_cuda_home() -> Option<OsString> {
    let path = variable("CUDA_PATH")?;
    let home = variable("CUDA_HOME")?;
    (resolved(path.as_ref()) != resolved(home.as_ref())).then_some(home)
}

/// A path made absolute, with its links followed if it exists.
pub fn resolved(path: &Path) -> PathBuf {
    platform::resolve(path).unwrap_or_else(|| {
        let mut plain = PathBuf::new();
        for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
            if part == Component::ParentDir {
                plain.pop();
            } else {
                plain.push(part);
            }
        }
        plain
    })
}

type Lookup<T> = Box<dyn Fn(&str) -> T>;

/// The inputs of a search, apart from the files themselves.
pub(crate) struct Environment {
    pub(crate) platform: Platform,
    pub(crate) site_packages: Vec<PathBuf>,
    /// What the catalog's `install_dirs` start from: `/`, or Program Files.
    pub(crate) install_base: Option<PathBuf>,
    pub(crate) variable: Lookup<Option<OsString>>,
    /// The folders where the system's loader may find a file whose name starts so, in its order.
    pub(crate) loader_dirs: Lookup<Vec<PathBuf>>,
    pub(crate) nsight_root: Lookup<Option<PathBuf>>,
    /// The newest major version of CUDA that the driver runs. Asking loads the driver.
    pub(crate) driver_major: fn() -> Option<u32>,
}

impl Environment {
    pub(crate) fn current() -> Self {
        let mut environment = Self {
            platform: Platform::CURRENT,
            site_packages: Vec::new(),
            install_base: platform::install_base(),
            variable: Box::new(variable),
            loader_dirs: Box::new(platform::loader_dirs),
            nsight_root: Box::new(platform::nsight_root),
            driver_major: libraries::driver_major,
        };
        let given = SITE_PACKAGES.read().clone();
        environment.site_packages = given.unwrap_or_else(|| {
            let prefixes =
                ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|name| environment.dir(name));
            prefixes.flat_map(|prefix| versions::matches(&prefix, platform::SITE_PACKAGES)).collect()
        });
        environment
    }

    /// The folder that a variable names.
    fn dir(&self, name: &str) -> Option<PathBuf> {
        std::path::absolute((self.variable)(name)?).ok()
    }

    /// The folders of wheels, then those that the wheels of a later CUDA have in their place.
    ///
    /// CUDA 13's come last if CUDA 12's are there too, and the driver runs no code of CUDA 13.
    pub(crate) fn wheel_dirs<'a>(&'a self, dirs: &'a [&str]) -> impl Iterator<Item = PathBuf> {
        const NEWEST: &str = "cu13";
        let in_sites = |dir: &'a str| self.site_packages.iter().map(move |site| join(site, dir));
        let has_wheel = |is_newest: bool| {
            let mut alike = dirs.iter().filter(|dir| dir.contains(NEWEST) == is_newest);
            alike.any(|dir| in_sites(dir).any(|dir| dir.is_dir()))
        };
        let mut ordered = dirs.to_vec();
        if has_wheel(true) && has_wheel(false) && (self.driver_major)().is_some_and(|major| major < 13) {
            ordered.sort_by_key(|dir| dir.contains(NEWEST));
        }
        let known = ordered.into_iter().flat_map(in_sites);
        let later = dirs.iter().filter_map(|dir| dir.split_once(NEWEST)).flat_map(move |(before, after)| {
            self.site_packages.iter().flat_map(move |site| {
                let parent = join(site, before);
                let names = versions::names_in(&parent, |name| versions::is_newer(name, &[NEWEST]));
                names.into_iter().map(move |name| join(&parent.join(name), after))
            })
        });
        known.chain(later)
    }

    /// The folders where one step of the search looks for an entry.
    pub(crate) fn dirs<'a>(
        &'a self,
        entry: &'a Entry,
        step: FoundVia,
    ) -> Box<dyn Iterator<Item = PathBuf> + 'a> {
        let layout = entry.layout(self.platform);
        let own = |root: PathBuf| layout.own_dirs.iter().map(move |dir| join(&root, dir));
        match step {
            FoundVia::AlreadyLoaded => Box::new(std::iter::empty()),
            FoundVia::SitePackages => Box::new(self.wheel_dirs(layout.wheel_dirs)),
            FoundVia::SystemSearch => Box::new(self.loader_dirs_for(layout.names).into_iter()),
            FoundVia::Variable(name) => Box::new(self.dir(name).into_iter().flat_map(own)),
            FoundVia::ProgramFiles | FoundVia::InstallDir => {
                let base = self.install_base.iter();
                let usual = base
                    .flat_map(|base| layout.install_dirs.iter().flat_map(|dir| versions::matches(base, dir)));
                Box::new(
                    usual.chain(entry.nsight_product.and_then(&self.nsight_root).into_iter().flat_map(own)),
                )
            }
            FoundVia::Conda | FoundVia::CudaPath | FoundVia::SystemToolkit => {
                Box::new(self.roots(step).into_iter().flat_map(|root| self.under(entry, &root)))
            }
        }
    }

    /// An entry's folders in a toolkit or a conda environment.
    pub(crate) fn under(&self, entry: &Entry, root: &Path) -> Vec<PathBuf> {
        let dirs = entry.layout(self.platform).root_dirs;
        // Conda keeps the toolkit's headers, and some libraries, only in the part that serves this machine.
        let targets = TARGETS.iter().map(|target| join(root, target)).filter(|target| target.is_dir());
        let roots = std::iter::once(root.to_owned()).chain(targets);
        roots.flat_map(|root| dirs.iter().map(move |dir| join(&root, dir))).collect()
    }

    fn loader_dirs_for(&self, names: &[&str]) -> Vec<PathBuf> {
        let stem = names.iter().map(|name| versions::stem(name)).min_by_key(|stem| stem.len());
        // Empty and relative entries would mean the working directory.
        unique(stem.into_iter().flat_map(&self.loader_dirs).filter(|dir| dir.is_absolute()))
    }

    fn roots(&self, step: FoundVia) -> Vec<PathBuf> {
        let root = match step {
            FoundVia::Conda if self.platform == Platform::Linux => self.dir("CONDA_PREFIX"),
            FoundVia::Conda => self.dir("CONDA_PREFIX").map(|prefix| prefix.join("Library")),
            FoundVia::CudaPath => self.dir("CUDA_PATH").or_else(|| self.dir("CUDA_HOME")),
            _ => return self.system_toolkits(),
        };
        root.into_iter().collect()
    }

    /// The toolkits of the runtime that the loader would find, of an `nvcc` on `PATH`, and in the usual places.
    fn system_toolkits(&self) -> Vec<PathBuf> {
        let (nvcc, usual): (_, &[&str]) = match self.platform {
            Platform::Linux => ("nvcc", &["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"]),
            _ => ("nvcc.exe", &["NVIDIA GPU Computing Toolkit/CUDA/v*"]),
        };
        let names = RUNTIME.layout(self.platform).names;
        let loader_dirs = self.loader_dirs_for(names);
        let runtimes = names.iter().flat_map(|name| loader_dirs.iter().map(move |dir| dir.join(name)));
        let path = (self.variable)("PATH").unwrap_or_default();
        let compilers = env::split_paths(&path).filter(|dir| dir.is_absolute()).map(|dir| dir.join(nvcc));
        let usual = self
            .install_base
            .iter()
            .flat_map(|base| usual.iter().flat_map(|dir| versions::matches(base, dir)));
        unique(
            runtimes
                .chain(compilers)
                .filter_map(|file| root_of(&file))
                .chain(usual.map(|root| resolved(&root))),
        )
    }
}

pub(crate) const TARGETS: &[&str] = match cfg!(target_arch = "aarch64") {
    true => &["targets/sbsa-linux", "targets/aarch64-linux"],
    false => &["targets/x86_64-linux"],
};

/// The root of the installation that holds `file` in its `bin` or `lib`, following links.
pub(crate) fn root_of(file: &Path) -> Option<PathBuf> {
    let file = platform::resolve(file)?;
    let is_named = |dir: &Path| ["bin", "lib", "lib64"].iter().any(|name| dir.ends_with(name));
    let root = file.ancestors().skip(1).take(2).find(|dir| is_named(dir))?.parent()?;
    let above_targets = root.parent().filter(|dir| dir.ends_with("targets")).and_then(Path::parent);
    Some(above_targets.unwrap_or(root).to_owned())
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn unique<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
