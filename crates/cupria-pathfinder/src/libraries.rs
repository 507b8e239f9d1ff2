//! Finding and loading shared libraries.

use std::ffi::{CStr, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::catalog::{self, Entry, Family, LIBRARIES};
use crate::environment::{Environment, resolved, unique};
use crate::platform::{self, Handle};
use crate::search::{Located, Search, advice};
use crate::{Error, FoundVia, machine, versions};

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

    fn chosen_by_loader(handle: Handle, name: &Path, found_via: FoundVia) -> Self {
        Self { path: handle.path().unwrap_or_else(|| name.into()), handle, found_via }
    }

    fn located(&self) -> Located {
        Located::new(self.path.clone(), self.found_via)
    }
}

static LOADED: [OnceLock<LoadedLibrary>; LIBRARIES.len()] = [const { OnceLock::new() }; LIBRARIES.len()];

/// Loads a library of the [catalog](crate::catalog::LIBRARIES), such as `"cuda"` (the driver) or `"nvrtc"`,
/// after those that it depends on.
///
/// A success is remembered. A failure is not, so a call after installing the library finds it.
///
/// # Errors
///
/// If the name is unknown, or the library or one that it needs is nowhere to be found or does not load.
pub fn load_library(name: &str) -> Result<&'static LoadedLibrary, Error> {
    // Without this, the loser of a race would report the winner's load as somebody else's.
    static SEARCHING: Mutex<()> = Mutex::new(());

    if let Some(loaded) = LOADED[position(name)?].get() {
        return Ok(loaded);
    }
    let _searching = SEARCHING.lock();
    load(name, &Environment::current())
}

/// Finds the file that [`load_library`] would load, or has loaded.
///
/// It loads nothing but the driver, and that only to choose between the wheels of CUDA 12 and 13.
///
/// # Errors
///
/// If the name is unknown, or the library is nowhere to be found.
pub fn find_library(name: &str) -> Result<Located, Error> {
    let index = position(name)?;
    match LOADED[index].get() {
        Some(loaded) => Ok(loaded.located()),
        None => locate(&LIBRARIES[index], &Environment::current()),
    }
}

/// The file of a library that is in the process, whoever loaded it.
pub(crate) fn path_if_loaded(name: &str) -> Option<PathBuf> {
    let index = position(name).ok()?;
    match LOADED[index].get() {
        Some(loaded) => Some(loaded.path.clone()),
        None => already_loaded(LIBRARIES[index].layout(catalog::Platform::CURRENT).names)
            .map(|loaded| loaded.path),
    }
}

/// The newest major version of CUDA that the installed driver runs. This does not initialise the driver.
pub(crate) fn driver_major() -> Option<u32> {
    // Not `load_library`, whose lock the caller may hold.
    let function = load("cuda", &Environment::current()).ok()?.symbol(c"cuDriverGetVersion")?;
    let mut version = 0;
    // SAFETY: this is the signature of the symbol, and the result has a valid place.
    let status = unsafe {
        std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn(*mut c_int) -> c_int>(function)(
            &mut version,
        )
    };
    (status == 0 && version > 0).then_some(version.unsigned_abs() / 1000)
}

fn position(name: &str) -> Result<usize, Error> {
    catalog::position(LIBRARIES, "library", name)
}

fn already_loaded(names: &[&str]) -> Option<LoadedLibrary> {
    names.iter().find_map(|name| {
        Some(LoadedLibrary::chosen_by_loader(
            Handle::already_loaded(name)?,
            name.as_ref(),
            FoundVia::AlreadyLoaded,
        ))
    })
}

/// Takes one step of the search, for a library under one of these names.
type Attempt<'a, T> = &'a dyn Fn(&mut Search<'_>, FoundVia, &[&str]) -> Result<Option<T>, Error>;

/// Takes every step with the catalog's names, and only then with those of later major versions.
fn search<T>(library: &Entry, environment: &Environment, attempt: Attempt<'_, T>) -> Result<T, Error> {
    use FoundVia::*;

    let steps = match library.family {
        Family::Driver => vec![AlreadyLoaded, SystemSearch],
        _ => {
            let early = [AlreadyLoaded, SitePackages, Conda, SystemSearch].into_iter();
            early
                .chain(library.root_variable.map(Variable))
                .chain([CudaPath, ProgramFiles, SystemToolkit])
                .collect()
        }
    };
    let mut known_majors = Search::new(library, environment)?;
    let known = known_majors.names();
    for &step in &steps {
        if let Some(found) = attempt(&mut known_majors, step, known)? {
            return Ok(found);
        }
    }
    let is_newer = |name: &str| versions::is_newer(name, known);
    for step in steps {
        let mut names = match step {
            AlreadyLoaded => unique(platform::loaded_names().into_iter().filter(|name| is_newer(name))),
            _ => unique(environment.dirs(library, step).flat_map(|dir| versions::names_in(&dir, is_newer))),
        };
        versions::sort_newest_first(&mut names);
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        if let Some(found) = attempt(&mut Search::new(library, environment)?, step, &names)? {
            return Ok(found);
        }
    }
    Err(known_majors.miss())
}

pub(crate) fn locate(library: &Entry, environment: &Environment) -> Result<Located, Error> {
    search(library, environment, &|search, step, names| {
        Ok(match step {
            FoundVia::AlreadyLoaded => already_loaded(names).map(|loaded| loaded.located()),
            // The loader tries every folder for one name before it is given the next.
            FoundVia::SystemSearch => names.iter().find_map(|name| file(search, step, &[name])),
            _ => file(search, step, names),
        })
    })
}

fn file(search: &mut Search<'_>, step: FoundVia, names: &[&str]) -> Option<Located> {
    let platform = search.platform();
    let fault = |path: &Path| machine::is_foreign(path, platform).then_some("is for another processor");
    let path = search.file(step, names, fault)?;
    // Like `cuda.pathfinder`, report a folder as Python or the loader spells it, and resolve any other.
    let path = match step {
        FoundVia::SitePackages | FoundVia::SystemSearch => path,
        _ => resolved(path.parent()?).join(path.file_name()?),
    };
    Some(Located::new(path, step))
}

fn load(name: &str, environment: &Environment) -> Result<&'static LoadedLibrary, Error> {
    let index = position(name)?;
    let (library, slot) = (&LIBRARIES[index], &LOADED[index]);
    if let Some(loaded) = slot.get() {
        return Ok(loaded);
    }
    let loaded = search(library, environment, &|search, step, names| match step {
        FoundVia::AlreadyLoaded => Ok(already_loaded(names).inspect(|_| {
            // Whoever loaded it met its needs. These are for what it opens later by name.
            let _ = load_dependencies(library, environment);
        })),
        FoundVia::SystemSearch => open_by_loader(library, environment, search, names),
        _ => file(search, step, names).map(|found| open(library, environment, found)).transpose(),
    })?;
    preload_companions(library, &loaded.path);
    Ok(slot.get_or_init(|| loaded))
}

/// Returns the libraries that `library` may do without, and that are not installed.
fn load_dependencies(library: &Entry, environment: &Environment) -> Result<Vec<&'static Entry>, Error> {
    let mut absent = Vec::new();
    for name in library.needs.iter().chain(library.wants) {
        match load(name, environment) {
            Ok(_) => {}
            Err(error) if error.is_missing() && library.wants.contains(name) => {
                absent.push(&LIBRARIES[position(name)?])
            }
            Err(error) => return Err(Error::Dependency { name: library.name, cause: Box::new(error) }),
        }
    }
    Ok(absent)
}

fn open(library: &Entry, environment: &Environment, found: Located) -> Result<LoadedLibrary, Error> {
    let Located { path, found_via, .. } = found;
    let absent = load_dependencies(library, environment)?;
    match Handle::open(&path, library.binds_deeply) {
        Ok(handle) => Ok(LoadedLibrary { handle, path, found_via }),
        Err(reason) => {
            let hint = |other: &&Entry| {
                format!("\nIt may need {}, which was not found. {}", other.name, advice(other))
            };
            Err(Error::Unloadable { path, reason: reason + &absent.iter().map(hint).collect::<String>() })
        }
    }
}

/// A file that the loader refuses does not end the search, since the user never pointed at it.
fn open_by_loader(
    library: &Entry,
    environment: &Environment,
    search: &mut Search<'_>,
    names: &[&str],
) -> Result<Option<LoadedLibrary>, Error> {
    const STEP: FoundVia = FoundVia::SystemSearch;
    for name in names {
        let expected = file(search, STEP, &[name]).map(|found| found.path);
        if expected.is_some() {
            load_dependencies(library, environment)?;
        }
        // The loader has the last word where it can, since it knows places that it does not report.
        let request = if platform::loader_avoids_working_dir() { Some(name.into()) } else { expected };
        let Some(request) = request else { continue };
        match Handle::open(&request, library.binds_deeply) {
            Ok(handle) => return Ok(Some(LoadedLibrary::chosen_by_loader(handle, &request, STEP))),
            Err(reason) => search.note(STEP, reason),
        }
    }
    Ok(None)
}

/// NVRTC opens its builtins by bare name, and not every build of it looks in its own folder.
fn preload_companions(library: &Entry, path: &Path) {
    let Some(prefix) = library.companion_prefix else { return };
    let path = resolved(path);
    let Some(dir) = path.parent() else { return };
    for name in versions::names_in(dir, |name| name.starts_with(prefix)) {
        // The library may still find a good copy, and names the file itself if it does not.
        let _ = Handle::preload(&dir.join(name));
    }
}
