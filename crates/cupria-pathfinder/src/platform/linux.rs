//! Linux, with glibc's loader.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};

use libloading::os::unix;

pub(crate) const SITE_PACKAGES: &str = "lib/python*/site-packages";

pub(crate) fn install_base() -> Option<PathBuf> {
    Some("/".into())
}

/// Only Windows' installers record one.
pub(crate) fn nsight_root(_product: &str) -> Option<PathBuf> {
    None
}

pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0)
}

/// Whether the loader can be given a bare name. An empty entry in `LD_LIBRARY_PATH`, which a stray colon
/// leaves, sends it to the working directory.
pub(crate) fn loader_avoids_working_dir() -> bool {
    search_path().iter().all(|dir| dir.is_absolute())
}

/// Where the loader looks for names that start with `stem`. Its cache comes before its built-in folders.
pub(crate) fn loader_dirs(stem: &str) -> Vec<PathBuf> {
    // The loader reports an empty entry as `.`. Any other relative one was asked for by name.
    let named = search_path().into_iter().filter(|dir| dir != Path::new("."));
    let mut dirs: Vec<_> = named.filter_map(|dir| std::path::absolute(dir).ok()).collect();
    let is_built_in = |dir: &PathBuf| {
        let dir = dir.to_string_lossy();
        ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].contains(&&*dir) || dir.ends_with("-linux-gnu")
    };
    let built_in = dirs.iter().rposition(|dir| !is_built_in(dir)).map_or(0, |last| last + 1);
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    dirs.splice(built_in..built_in, cached_dirs(&cache, stem).unwrap_or_default());
    dirs
}

/// Reads `ldconfig`'s cache: a header of 48 bytes, then entries of 24 that give a name and a path as offsets.
fn cached_dirs(cache: &[u8], stem: &str) -> Option<Vec<PathBuf>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    // Before glibc 2.32, a table in an older format comes first.
    let cache = &cache[cache.windows(MAGIC.len()).position(|window| window == MAGIC)?..];
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let entries = cache.get(48..)?.chunks_exact(24).take(number(cache, MAGIC.len())?);
    let dirs = entries.filter_map(|entry| {
        cache.get(number(entry, 4)?..)?.strip_prefix(stem.as_bytes())?;
        let path = CStr::from_bytes_until_nul(cache.get(number(entry, 8)?..)?).ok()?;
        Some(as_path(path).parent()?.to_owned())
    });
    Some(dirs.collect())
}

/// The loader's folders for a request from this code: run paths, `LD_LIBRARY_PATH` as it was at the start
/// of the process, and the built-in ones.
fn search_path() -> Vec<PathBuf> {
    /// `Dl_serpath` of `<dlfcn.h>`.
    #[repr(C)]
    struct Dir {
        name: *const c_char,
        flags: c_uint,
    }
    /// The head of `Dl_serinfo`, which the folders and then their names follow.
    #[repr(C)]
    #[derive(Clone, Copy, Default)]
    struct Head {
        size: usize,
        count: c_uint,
    }
    const RTLD_DL_LINKMAP: c_int = 2;

    let mut object = ptr::null_mut();
    let mut info = MaybeUninit::uninit();
    let mut head = Head::default();
    // SAFETY: both outputs are writable. A link map is what glibc uses for a handle, and this one is that of
    // the running code.
    let sized = unsafe {
        libc::dladdr1(search_path as *const c_void, info.as_mut_ptr(), &raw mut object, RTLD_DL_LINKMAP) != 0
            && libc::dlinfo(object, libc::RTLD_DI_SERINFOSIZE, (&raw mut head).cast()) == 0
    };
    let mut buffer = vec![head; head.size.div_ceil(size_of::<Head>()) + 1];
    // SAFETY: the buffer has the size that the loader asked for, and starts with the head that it filled in.
    if !sized || unsafe { libc::dlinfo(object, libc::RTLD_DI_SERINFO, buffer.as_mut_ptr().cast()) } != 0 {
        return Vec::new();
    }
    // SAFETY: the loader wrote `count` folders after the head.
    let dirs =
        unsafe { std::slice::from_raw_parts(buffer.as_ptr().add(1).cast::<Dir>(), head.count as usize) };
    // SAFETY: each name is a C string within the buffer.
    dirs.iter().map(|dir| as_path(unsafe { CStr::from_ptr(dir.name) }).to_owned()).collect()
}

/// The names that the process's libraries may go by: `liba.so.1.2` is also `liba.so.1`.
pub(crate) fn loaded_names() -> Vec<String> {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| Some(line.rsplit_once('/')?.1));
    let names = files.flat_map(|file| file.match_indices('.').map(|(dot, _)| &file[..dot]).chain([file]));
    names.map(str::to_owned).collect()
}

fn as_path(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

/// An open library. Nothing ever closes it, since its function pointers are kept everywhere.
#[derive(Debug)]
pub(crate) struct Handle(NonNull<c_void>);

// SAFETY: the loader's handles belong to the process, and its functions are thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    /// Loads a file, or has the loader search for a bare name. Libraries loaded later see its symbols.
    pub(crate) fn open(file: &Path, binds_deeply: bool) -> Result<Self, String> {
        let binding = if binds_deeply { libc::RTLD_DEEPBIND } else { 0 };
        Self::open_with(file, libc::RTLD_NOW | libc::RTLD_GLOBAL | binding)
    }

    /// Loads a file only so that a later request for its bare name succeeds.
    pub(crate) fn preload(file: &Path) -> Result<Self, String> {
        Self::open_with(file, libc::RTLD_LAZY | libc::RTLD_LOCAL)
    }

    pub(crate) fn already_loaded(name: &str) -> Option<Self> {
        Self::open_with(Path::new(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    fn open_with(file: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: loading runs the library's initialisers. Only the catalog's libraries come here, and
        // NVIDIA's set no conditions on who loads them. `into_raw` keeps finalisers from running.
        let library = unsafe { unix::Library::open(Some(file), flags) }
            .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
        NonNull::new(library.into_raw()).map(Self).ok_or_else(|| "the loader gave no handle".to_owned())
    }

    pub(crate) fn as_ptr(&self) -> NonNull<c_void> {
        self.0
    }

    pub(crate) fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open for good, and the name ends in a NUL.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// The file that the loader chose.
    pub(crate) fn path(&self) -> Option<PathBuf> {
        /// The first fields of `struct link_map`, which `<link.h>` makes public.
        #[repr(C)]
        struct LinkMap {
            load_address: usize,
            file: *const c_char,
        }
        let mut map: *const LinkMap = ptr::null();
        // SAFETY: the handle is open, and this request writes one pointer.
        let status = unsafe { libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) };
        // SAFETY: the pointer is null or the loader's record, which lives as long as the library.
        let map = unsafe { map.as_ref() }.filter(|map| status == 0 && !map.file.is_null())?;
        // SAFETY: the record's file name is a C string that lives as long as the record.
        let file = unsafe { CStr::from_ptr(map.file) };
        std::path::absolute(as_path(file)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_folders_hold_the_library_that_it_chose() {
        let chosen = Handle::already_loaded("libc.so.6").unwrap().path().unwrap();
        let found = loader_dirs("libc.so.").iter().find_map(|dir| resolve(&dir.join("libc.so.6")));
        assert_eq!(found, resolve(&chosen));
    }

    #[test]
    fn a_cache_gives_its_folders_and_a_damaged_one_does_no_harm() {
        let mut cache = b"glibc-ld.so.cache1.1".to_vec();
        for number in [1_u32, 0, 0, 0, 0, 0, 0, 0x303, 79, 72, 0, 0, 0] {
            cache.extend(number.to_ne_bytes());
        }
        cache.extend(b"/x/lib/liba.so.1\0");
        assert_eq!(cached_dirs(&cache, "liba.so.").unwrap(), [Path::new("/x/lib")]);
        assert!(cached_dirs(&cache, "libb.so.").unwrap().is_empty());
        for length in 0..cache.len() {
            assert!(cached_dirs(&cache[..length], "liba.so.").unwrap_or_default().is_empty());
        }
    }
}
