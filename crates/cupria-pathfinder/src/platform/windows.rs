//! Windows.

use std::env;
use std::ffi::{CStr, OsString, c_char, c_void};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};

use libloading::os::windows::{LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, Library};

#[link(name = "kernel32")]
unsafe extern "system" {
    fn AddDllDirectory(dir: *const u16) -> *mut c_void;
    safe fn GetCurrentProcess() -> *mut c_void;
    fn GetModuleFileNameW(module: *mut c_void, file: *mut u16, length: u32) -> u32;
    fn GetProcAddress(module: *mut c_void, name: *const c_char) -> *mut c_void;
    fn K32EnumProcessModules(
        process: *mut c_void,
        modules: *mut *mut c_void,
        size: u32,
        needed: *mut u32,
    ) -> i32;
}

#[link(name = "advapi32")]
unsafe extern "system" {
    fn RegGetValueW(
        key: isize,
        subkey: *const u16,
        value: *const u16,
        flags: u32,
        kind: *mut u32,
        data: *mut c_void,
        size: *mut u32,
    ) -> u32;
}

/// In UTF-16 units, with its NUL.
const LONGEST_PATH: usize = 32768;

pub(crate) const SITE_PACKAGES: &str = "Lib/site-packages";

pub(crate) fn install_base() -> Option<PathBuf> {
    let dirs = ["ProgramW6432", "ProgramFiles"].into_iter().filter_map(env::var_os);
    dirs.map(PathBuf::from).find(|dir| dir.is_absolute())
}

pub(crate) fn nsight_root(product: &str) -> Option<PathBuf> {
    let key = Path::new(r"SOFTWARE\NVIDIA Corporation\Installed Products\Nsight").join(product);
    let root = PathBuf::from(registry_text(&key.join(registry_text(&key, "CurrentVersion")?), "")?);
    root.is_absolute().then_some(root)
}

fn registry_text(key: &Path, value: &str) -> Option<OsString> {
    const HKEY_LOCAL_MACHINE: isize = 0x8000_0002_u32 as i32 as isize;
    const RRF_RT_REG_SZ: u32 = 2;
    let key = wide(key);
    let value = wide(value.as_ref());
    let mut text = vec![0_u16; LONGEST_PATH];
    let mut size = size_of_val(text.as_slice()) as u32;
    let data = text.as_mut_ptr().cast();
    // SAFETY: both names end in a NUL, and `size` is the buffer's.
    let status = unsafe {
        RegGetValueW(
            HKEY_LOCAL_MACHINE,
            key.as_ptr(),
            value.as_ptr(),
            RRF_RT_REG_SZ,
            ptr::null_mut(),
            data,
            &raw mut size,
        )
    };
    text.split(|&unit| unit == 0).next().filter(|_| status == 0).map(OsString::from_wide)
}

/// Leaves out the `\\?\` before a drive, which compilers do not understand.
pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    let plain = path.to_str().and_then(|text| text.strip_prefix(r"\\?\")).map(PathBuf::from);
    Some(plain.filter(|plain| plain.is_absolute()).unwrap_or(path))
}

pub(crate) fn is_executable(_path: &Path) -> bool {
    true
}

/// Windows tries the working directory before `PATH`, so it is never given a bare name.
pub(crate) fn loader_avoids_working_dir() -> bool {
    false
}

pub(crate) fn loader_dirs(_stem: &str) -> Vec<PathBuf> {
    let program = env::current_exe().ok().and_then(|file| Some(file.parent()?.to_owned()));
    let system = env::var_os("SystemRoot")
        .map(PathBuf::from)
        .into_iter()
        .flat_map(|root| [root.join("System32"), root]);
    let path = env::var_os("PATH").unwrap_or_default();
    program.into_iter().chain(system).chain(env::split_paths(&path)).collect()
}

/// The names of the process's libraries.
pub(crate) fn loaded_names() -> Vec<String> {
    let (mut modules, mut needed) = (vec![ptr::null_mut(); 4096], 0);
    let size = size_of_val(modules.as_slice()) as u32;
    // SAFETY: `size` is the buffer's. Slots that are not filled stay null.
    unsafe { K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), size, &raw mut needed) };
    let files = modules.into_iter().filter_map(|module| file_of(NonNull::new(module)?));
    files.filter_map(|file| Some(file.file_name()?.to_str()?.to_owned())).collect()
}

fn file_of(module: NonNull<c_void>) -> Option<PathBuf> {
    let mut file = vec![0; LONGEST_PATH];
    // SAFETY: the length is the buffer's, and a module that has gone only makes the call fail.
    let length = unsafe { GetModuleFileNameW(module.as_ptr(), file.as_mut_ptr(), LONGEST_PATH as u32) };
    file.get(..length as usize).filter(|file| !file.is_empty()).map(|file| OsString::from_wide(file).into())
}

fn wide(path: &Path) -> Vec<u16> {
    path.as_os_str().encode_wide().chain([0]).collect()
}

/// An open library. Nothing ever closes it, since its function pointers are kept everywhere.
#[derive(Debug)]
pub(crate) struct Handle(NonNull<c_void>);

// SAFETY: the loader's handles belong to the process, and its functions are thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    /// Loads a file. Its folder joins the search, for the parts that cuDNN and cuFFT open later.
    pub(crate) fn open(file: &Path, _binds_deeply: bool) -> Result<Self, String> {
        if let Some(dir) = file.parent() {
            // SAFETY: the name ends in a NUL.
            unsafe { AddDllDirectory(wide(dir).as_ptr()) };
        }
        Self::preload(file)
    }

    /// Loads a file only so that a later request for its bare name succeeds.
    pub(crate) fn preload(file: &Path) -> Result<Self, String> {
        let flags = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
        // SAFETY: loading runs the library's initialisers. Only the catalog's libraries come here, and
        // NVIDIA's set no conditions on who loads them.
        let library = unsafe { Library::load_with_flags(file, flags) }
            .map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())?;
        Self::keep(library).ok_or_else(|| "the loader gave no handle".to_owned())
    }

    pub(crate) fn already_loaded(name: &str) -> Option<Self> {
        Self::keep(Library::open_already_loaded(name).ok()?)
    }

    fn keep(library: Library) -> Option<Self> {
        NonNull::new(library.into_raw() as *mut c_void).map(Self)
    }

    pub(crate) fn as_ptr(&self) -> NonNull<c_void> {
        self.0
    }

    pub(crate) fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the handle is open for good, and the name ends in a NUL.
        NonNull::new(unsafe { GetProcAddress(self.0.as_ptr(), name.as_ptr()) })
    }

    /// The file that the loader chose.
    pub(crate) fn path(&self) -> Option<PathBuf> {
        file_of(self.0)
    }
}
