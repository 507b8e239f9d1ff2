//! Finding and loading shared libraries.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::catalog::{LIBDEVICE, LIBRARIES, Library, LibraryFiles};
use crate::environment::Environment;
use crate::platform::{self, Handle};
use crate::{Error, FoundVia};

/// A library that stays loaded until the process ends.
#[derive(Debug)]
pub struct LoadedLibrary {
    handle: Handle,
    path: PathBuf,
    found_via: FoundVia,
}

impl LoadedLibrary {
    /// The address of an exported symbol, or `None` if this version of the library lacks it.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        self.handle.symbol(name)
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The step of the search that found it.
    pub fn found_via(&self) -> FoundVia {
        self.found_via
    }

    /// The loader's own handle. It is shared, so do not close it.
    pub fn raw_handle(&self) -> NonNull<c_void> {
        self.handle.as_ptr()
    }

    fn chosen_by_loader(handle: Handle, name: &str, found_via: FoundVia) -> Self {
        Self { path: handle.path().unwrap_or_else(|| name.into()), handle, found_via }
    }
}

static LOADED: [OnceLock<LoadedLibrary>; LIBRARIES.len()] = [const { OnceLock::new() }; LIBRARIES.len()];

/// Loads a library of the [catalog](crate::catalog::LIBRARIES), such as `"cuda"` (the driver) or `"nvrtc"`.
///
/// A success is remembered. A failure is not, so a call after installing the library finds it.
///
/// # Errors
///
/// If the name is unknown, the library is nowhere to be found, or its file does not load.
pub fn load_library(name: &str) -> Result<&'static LoadedLibrary, Error> {
    // Without this, the loser of a race would report the winner's load as somebody else's.
    static SEARCHING: Mutex<()> = Mutex::new(());

    let (library, slot) = entry(name).ok_or_else(|| {
        Error::unknown_name("library", name, LIBRARIES.iter().map(|library| library.name).collect())
    })?;
    if let Some(loaded) = slot.get() {
        return Ok(loaded);
    }
    let _searching = SEARCHING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(loaded) = slot.get() {
        return Ok(loaded);
    }
    let loaded = search(library, &Environment::current())?;
    preload_companions(platform::files(library), &loaded.path);
    Ok(slot.get_or_init(|| loaded))
}

/// The file of libdevice, the bitcode of CUDA's maths functions. The one beside the loaded NVVM comes first.
///
/// # Errors
///
/// If it is nowhere to be found.
pub fn find_libdevice() -> Result<PathBuf, Error> {
    use FoundVia::{Conda, CudaPath, SitePackages, SystemToolkit};

    let environment = Environment::current();
    let nvvm = path_if_loaded("nvvm");
    let beside = nvvm.iter().flat_map(|file| file.ancestors().skip(2).take(2));
    let steps = [SitePackages, Conda, CudaPath, SystemToolkit];
    let dirs: Vec<PathBuf> = beside
        .map(|root| root.join("nvvm/libdevice"))
        .chain(steps.into_iter().flat_map(|step| candidate_dirs(&LIBDEVICE, &environment, step)))
        .collect();
    dirs.iter().find_map(|dir| file_in(dir, &LIBDEVICE, CudaPath)).ok_or_else(|| Error::NotFound {
        name: "device",
        files: LIBDEVICE.names,
        searched: dirs.iter().map(|dir| dir.display().to_string()).collect(),
        advice: entry("nvvm").map(|(library, _)| advice(library)).unwrap_or_default(),
    })
}

/// The file of a library that is in the process, whoever loaded it.
pub(crate) fn path_if_loaded(name: &str) -> Option<PathBuf> {
    let (library, slot) = entry(name)?;
    match slot.get() {
        Some(loaded) => Some(loaded.path.clone()),
        None => already_loaded(platform::files(library)).map(|loaded| loaded.path),
    }
}

fn entry(name: &str) -> Option<(&'static Library, &'static OnceLock<LoadedLibrary>)> {
    LIBRARIES.iter().zip(&LOADED).find(|(library, _)| library.name == name)
}

fn already_loaded(files: &LibraryFiles) -> Option<LoadedLibrary> {
    files.names.iter().find_map(|name| {
        Some(LoadedLibrary::chosen_by_loader(Handle::already_loaded(name)?, name, FoundVia::AlreadyLoaded))
    })
}

fn search(library: &Library, environment: &Environment) -> Result<LoadedLibrary, Error> {
    use FoundVia::{Conda, CudaPath, SitePackages, SystemSearch, SystemToolkit};

    let files = platform::files(library);
    if let Some(loaded) = already_loaded(files) {
        return Ok(loaded);
    }
    let steps: &[FoundVia] = match library.in_driver {
        true => &[SystemSearch],
        false => &[SitePackages, Conda, SystemSearch, CudaPath, SystemToolkit],
    };
    let mut searched = Vec::new();
    for &step in steps {
        if step == SystemSearch {
            for name in files.names {
                match Handle::open(Path::new(name)) {
                    Ok(handle) => return Ok(LoadedLibrary::chosen_by_loader(handle, name, step)),
                    Err(reason) => searched.push(format!("{step}: {reason}")),
                }
            }
            continue;
        }
        let dirs = candidate_dirs(files, environment, step);
        if let Some(path) = dirs.iter().find_map(|dir| file_in(dir, files, step)) {
            return match Handle::open(&path) {
                Ok(handle) => Ok(LoadedLibrary { handle, path, found_via: step }),
                Err(reason) => Err(Error::Unloadable { path, reason }),
            };
        }
        searched.extend(dirs.iter().map(|dir| format!("{step}: {}", dir.display())));
        if dirs.is_empty() {
            searched.push(format!("{step}: {}", why_skipped(step)));
        }
    }
    Err(Error::NotFound { name: library.name, files: files.names, searched, advice: advice(library) })
}

fn candidate_dirs(files: &LibraryFiles, environment: &Environment, step: FoundVia) -> Vec<PathBuf> {
    if step == FoundVia::SitePackages {
        return environment.wheel_dirs(files.wheels).map(|(dir, _)| dir).collect();
    }
    environment.roots(step).iter().flat_map(|root| files.root_dirs.iter().map(|dir| root.join(dir))).collect()
}

fn file_in(dir: &Path, files: &LibraryFiles, step: FoundVia) -> Option<PathBuf> {
    let name = files.names.iter().find(|name| dir.join(name).is_file())?;
    // Like `cuda.pathfinder`, report a wheel's folder as Python spells it, and resolve any other.
    let resolved = if step == FoundVia::SitePackages { None } else { dir.canonicalize().ok() };
    Some(resolved.as_deref().unwrap_or(dir).join(name))
}

fn why_skipped(step: FoundVia) -> &'static str {
    match step {
        FoundVia::SitePackages => "no Python environment is known (is VIRTUAL_ENV set?)",
        FoundVia::Conda => "CONDA_PREFIX is not set",
        FoundVia::CudaPath => "neither CUDA_PATH nor CUDA_HOME is set",
        _ => "there is none",
    }
}

fn advice(library: &Library) -> String {
    if library.in_driver {
        return "It is part of NVIDIA's GPU driver: install that or, in a container, pass the GPU through."
            .to_owned();
    }
    let wheels = platform::files(library).wheels.iter();
    let commands: String = wheels
        .map(|wheel| format!("`pip install {}` (CUDA {}), ", wheel.package, wheel.cuda_major))
        .collect();
    format!("To get it: {commands}or install the CUDA Toolkit and set CUDA_PATH to its root.")
}

/// NVRTC opens its builtins by bare name, and not every build of it looks in its own folder.
fn preload_companions(files: &LibraryFiles, library: &Path) {
    let (Some(prefix), Ok(library)) = (files.companion_prefix, library.canonicalize()) else { return };
    for companion in library.parent().into_iter().flat_map(|dir| platform::children(dir, prefix)) {
        // The library may still find a good copy, and names the file itself if it does not.
        let _ = Handle::preload(&companion);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Wheel;
    use crate::test_tree::Tree;

    /// Names that no real installation has. The files are never libraries, so a hit is `Unloadable`.
    const MADE_UP: Library = Library {
        name: "madeup",
        in_driver: false,
        linux: LibraryFiles {
            names: &["libmadeup.so.13", "libmadeup.so.12"],
            wheels: &[
                Wheel { cuda_major: 13, package: "madeup", dir: "nvidia/cu13/lib" },
                Wheel { cuda_major: 12, package: "madeup-cu12", dir: "nvidia/madeup/lib" },
            ],
            root_dirs: &["lib64", "lib"],
            companion_prefix: None,
        },
    };

    #[test]
    fn each_place_wins_over_those_after_it() {
        let tree = Tree::new();
        tree.file("toolkit/bin/nvcc", "");
        for place in [
            "toolkit/lib64/libmadeup.so.13",
            "cuda-path/lib/libmadeup.so.13",
            "cuda-path/lib64/libmadeup.so.12",
            "conda/lib/libmadeup.so.12",
            "conda/lib/libmadeup.so.13",
            "site/nvidia/madeup/lib/libmadeup.so.12",
            "site/nvidia/cu13/lib/libmadeup.so.13",
        ] {
            let file = tree.file(place, "not a library");
            let Err(Error::Unloadable { path, reason }) = search(&MADE_UP, &tree.environment()) else {
                panic!("{place} was not tried");
            };
            assert_eq!(path, file);
            assert!(reason.contains("too short"), "{reason}");
        }
    }

    #[test]
    fn a_miss_lists_every_place_and_what_to_install() {
        let tree = Tree::new();
        let environment = Environment { conda_prefix: None, ..tree.environment() };
        let message = search(&MADE_UP, &environment).unwrap_err().to_string();
        for part in [
            "cannot find madeup (libmadeup.so.13 or libmadeup.so.12)",
            "site/nvidia/madeup/lib",
            "CONDA_PREFIX is not set",
            "system-search: libmadeup.so.12: cannot open",
            "cuda-path/lib64",
            "`pip install madeup-cu12` (CUDA 12)",
        ] {
            assert!(message.contains(part), "{part} is not in: {message}");
        }
    }

    #[test]
    fn a_driver_library_is_sought_by_the_loader_alone() {
        let tree = Tree::new();
        tree.file("conda/lib/libmadeup.so.13", "");
        let error = search(&Library { in_driver: true, ..MADE_UP }, &tree.environment()).unwrap_err();
        assert!(matches!(&error, Error::NotFound { searched, .. } if searched.len() == 2), "{error}");
        assert!(error.to_string().contains("GPU driver"));
    }

    #[test]
    fn a_library_that_is_already_loaded_wins() {
        let tree = Tree::new();
        tree.file("site/nvidia/cu13/lib/libc.so.6", "");
        let libc = Library { linux: LibraryFiles { names: &["libc.so.6"], ..MADE_UP.linux }, ..MADE_UP };
        let loaded = search(&libc, &tree.environment()).unwrap();
        assert_eq!(loaded.found_via(), FoundVia::AlreadyLoaded);
        assert!(loaded.path().is_absolute() && loaded.path().is_file());
        assert!(loaded.symbol(c"getpid").is_some());
        assert!(loaded.symbol(c"no_such_function").is_none());
    }
}
