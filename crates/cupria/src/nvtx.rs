//! Ranges and marks that profilers such as Nsight show by name.
//!
//! NVTX has no library to call. A tool names its own in `NVTX_INJECTION64_PATH`, and that fills in tables
//! which each client offers. With no tool, a range costs a load and a branch.
//!
//! ```
//! let _range = cupria::nvtx::range("load the weights");
//! cupria::nvtx::mark("halfway");
//! ```

use std::ffi::{CString, OsStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

/// How many functions each of NVTX's modules has, by the module's number. Tools fill in all of them.
const MODULE_SIZES: [u32; 7] = [0, 16, 9, 15, 7, 16, 7];
const CORE_MODULE: usize = 1;
const MARK: usize = 2;
const PUSH: usize = 9;
const POP: usize = 11;

/// Each has room for the null that ends a table.
type Tables<T> = [[AtomicPtr<T>; 17]; MODULE_SIZES.len()];

static FUNCTIONS: Tables<c_void> = [const { [const { AtomicPtr::new(null_mut()) }; 17] }; MODULE_SIZES.len()];
/// Where a tool is to write each function.
static PLACES: Tables<*mut c_void> =
    [const { [const { AtomicPtr::new(null_mut()) }; 17] }; MODULE_SIZES.len()];

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(u32, *mut *const c_void, *mut u32) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "C" fn(u32),
}

/// # Safety
/// Each pointer must be null or valid.
unsafe extern "C" fn module_table(module: u32, table: *mut *const c_void, size: *mut u32) -> c_int {
    let module = module as usize;
    let Some(&count) = MODULE_SIZES.get(module).filter(|&&count| count > 0) else { return 0 };
    for (place, function) in PLACES[module].iter().zip(&FUNCTIONS[module]).take(count as usize).skip(1) {
        place.store(function.as_ptr(), Ordering::Relaxed);
    }
    // SAFETY: the contract gives pointers that are null or valid.
    unsafe {
        table.as_mut().into_iter().for_each(|table| *table = PLACES[module].as_ptr().cast());
        size.as_mut().into_iter().for_each(|size| *size = count);
    }
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn set_tool_version(_version: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSION: VersionInfo =
        VersionInfo { size: size_of::<VersionInfo>(), version: 3, reserved: 0, set_tool_version };
    match id {
        1 => (&raw const CALLBACKS).cast(),
        3 => (&raw const VERSION).cast(),
        _ => ptr::null(),
    }
}

struct Tool {
    mark: Option<unsafe extern "C" fn(*const c_char)>,
    push: Option<unsafe extern "C" fn(*const c_char) -> c_int>,
    pop: Option<unsafe extern "C" fn() -> c_int>,
}

/// `None` if the tool declines.
fn inject(path: &OsStr) -> Result<Option<Tool>, libloading::Error> {
    type Initialise = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    let core = |index: usize| FUNCTIONS[CORE_MODULE][index].as_ptr();
    // SAFETY: the variable names an NVTX tool, which is never unloaded, and whose functions have NVTX's types.
    unsafe {
        let library = std::mem::ManuallyDrop::new(libloading::Library::new(path)?);
        let is_attached = library.get::<Initialise>(c"InitializeInjectionNvtx2")?(export_table) != 0;
        Ok(is_attached.then(|| Tool {
            mark: ptr::read(core(MARK).cast()),
            push: ptr::read(core(PUSH).cast()),
            pop: ptr::read(core(POP).cast()),
        }))
    }
}

static TOOL: OnceLock<Option<Tool>> = OnceLock::new();

#[inline]
fn tool() -> Option<&'static Tool> {
    TOOL.get().unwrap_or_else(find_tool).as_ref()
}

#[cold]
fn find_tool() -> &'static Option<Tool> {
    let mut failure = None;
    let tool = TOOL.get_or_init(|| {
        let path = std::env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())?;
        let describe =
            |error| format!("could not use {}, which NVTX_INJECTION64_PATH names: {error}", path.display());
        inject(&path).map_err(|error| failure = Some(describe(error))).ok()?
    });
    failure.iter().for_each(|failure| crate::warn(failure));
    tool
}

fn terminated(name: &str) -> CString {
    CString::new(name.replace('\0', " ")).unwrap_or_default()
}

/// Marks an instant on this thread's timeline.
#[inline]
pub fn mark(name: &str) {
    if let Some(mark) = tool().and_then(|tool| tool.mark) {
        // SAFETY: the name is terminated, and the tool copies it.
        unsafe { mark(terminated(name).as_ptr()) };
    }
}

/// Opens a range inside this thread's latest, until a [`pop`]. Prefer [`range`].
#[inline]
pub fn push(name: &str) {
    if let Some(push) = tool().and_then(|tool| tool.push) {
        // SAFETY: the name is terminated, and the tool copies it.
        unsafe { push(terminated(name).as_ptr()) };
    }
}

/// Closes this thread's latest range, if it has one.
#[inline]
pub fn pop() {
    if let Some(pop) = tool().and_then(|tool| tool.pop) {
        // SAFETY: it takes nothing, and NVTX allows a pop with no range open.
        unsafe { pop() };
    }
}

/// A range that is open until this is dropped, on the same thread.
#[must_use = "the range closes as soon as this is dropped"]
pub struct Range(PhantomData<*const ()>);

/// Opens a range inside this thread's latest.
#[inline]
pub fn range(name: &str) -> Range {
    push(name);
    Range(PhantomData)
}

impl Drop for Range {
    #[inline]
    fn drop(&mut self) {
        pop();
    }
}
