//! What every entry point does around its work: checks, test hooks, and turning failures into statuses.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria_sys::driver::CUresult;
use parking_lot::Mutex;

use super::{system, testing};
use crate::driver::device::context::NULL_IS_PER_THREAD;
use crate::driver::device::settings;
use crate::driver::work::{findings, reports};

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: CUresult,
    pub detail: String,
}

macro_rules! fail {
    ($status:ident, $($detail:tt)*) => {
        $crate::driver::call::Failure { status: cupria_sys::driver::CUresult::$status, detail: format!($($detail)*) }
    };
}
pub(crate) use fail;

/// Returns a failure unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)*) => {
        if !$condition {
            return Err($crate::driver::call::fail!($($failure)*));
        }
    };
}
pub(crate) use ensure;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub fn initialise() -> Result {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    settings::get().inspect_err(|failure| reports::record_or_say(&failure.detail))?;
    if !IS_INITIALISED.swap(true, Ordering::AcqRel) {
        reports::report_at_exit();
        system::on_fork(in_child);
    }
    Ok(())
}

/// Whether this process was forked from one that used the device, and so has none of the device's threads.
pub fn is_forked() -> bool {
    IS_FORKED.load(Ordering::Relaxed)
}

thread_local! {
    pub static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
    static LATEST_FAILURE: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

/// How an entry point is treated.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Works before `cuInit`.
    Early,
    Work,
    /// Gives something back. It takes effect even when a test makes it fail, since no caller could
    /// do anything about such a leak.
    Undo,
}

/// Whether a status is that of work which failed while it ran.
fn is_fault(status: CUresult) -> bool {
    use CUresult as R;
    [
        R::CUDA_ERROR_ILLEGAL_ADDRESS,
        R::CUDA_ERROR_LAUNCH_TIMEOUT,
        R::CUDA_ERROR_ASSERT,
        R::CUDA_ERROR_MISALIGNED_ADDRESS,
        R::CUDA_ERROR_LAUNCH_FAILED,
    ]
    .contains(&status)
}

pub fn enter(role: Role, name: &'static str, work: impl FnOnce() -> Result) -> CUresult {
    let work = || {
        work().inspect_err(|_| {
            if role == Role::Undo {
                testing::count_refused_release();
            }
        })
    };
    conclude(name, || {
        ensure!(
            role == Role::Early || IS_INITIALISED.load(Ordering::Acquire),
            CUDA_ERROR_NOT_INITIALIZED,
            "cuInit has not been called"
        );
        match testing::count_call(name) {
            None => work(),
            Some(status) => {
                if role == Role::Undo {
                    work()?;
                }
                Err(Failure { status, detail: "a test made this call fail".to_owned() })
            }
        }
    })
}

/// Does the work of any call of the driver or the runtime, and turns its outcome into a status.
pub fn conclude(name: &str, work: impl FnOnce() -> Result) -> CUresult {
    let permitted = || {
        ensure!(!IN_HOST_FUNCTION.get(), CUDA_ERROR_NOT_PERMITTED, "a host function may not call CUDA");
        ensure!(
            !is_forked(),
            CUDA_ERROR_NOT_INITIALIZED,
            "CUDA was initialised before this process was forked"
        );
        work()
    };
    let outcome = catch_unwind(AssertUnwindSafe(permitted));
    findings::deliver();
    let Err(failure) =
        outcome.unwrap_or_else(|_| Err(fail!(CUDA_ERROR_UNKNOWN, "the CPU device panicked in {name}")))
    else {
        return CUresult::CUDA_SUCCESS;
    };
    // Lent host arrays must not outlast a launch that was refused.
    crate::driver::work::kernel_call::take_lent();
    let status = failure.status;
    reports::HAS_GIVEN_FAULT.fetch_or(is_fault(status), Ordering::Relaxed);
    let _ = LATEST_FAILURE.try_with(|latest| latest.replace(Some(failure)));
    status
}

/// All that is known of this thread's latest failure, if that had this status.
pub fn detail_of(status: CUresult) -> Option<String> {
    let detail = |latest: &RefCell<Option<Failure>>| {
        latest
            .borrow()
            .as_ref()
            .filter(|failure| failure.status == status)
            .map(|failure| failure.detail.clone())
    };
    LATEST_FAILURE.try_with(detail).ok().flatten()
}

/// The outcome of an entry point that another has just called.
pub fn checked(status: CUresult) -> Result {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    Err(Failure { status, detail: detail_of(status).unwrap_or_default() })
}

/// The text for `cuGetErrorString`, through which callers get the details of a failure, once.
pub fn describe(status: CUresult) -> Option<&'static CStr> {
    let detail = detail_of(status).map(|detail| cupria_ptx::symbol::demangle_all(&detail));
    let _ = LATEST_FAILURE.try_with(RefCell::take);
    let words = |name: &str| name.trim_start_matches("CUDA_").trim_start_matches("ERROR_").replace('_', " ");
    Some(lasting(&detail.or_else(|| Some(words(status.name()?).to_lowercase()))?))
}

/// A C string whose pointer callers may keep for ever.
pub fn lasting(text: &str) -> &'static CStr {
    static TEXTS: Mutex<BTreeSet<&'static CStr>> = Mutex::new(BTreeSet::new());
    let text = CString::new(text.replace('\0', " ")).unwrap_or_default();
    let mut texts = TEXTS.lock();
    let kept = texts.get(&*text).copied().unwrap_or_else(|| Box::leak(text.into_boxed_c_str()));
    texts.insert(kept);
    kept
}

/// Makes a call in its variant for the per-thread default stream.
pub fn per_thread<T>(call: impl FnOnce() -> T) -> T {
    let outer = NULL_IS_PER_THREAD.replace(true);
    let status = call();
    NULL_IS_PER_THREAD.set(outer);
    status
}

/// A parameter of an entry point, as its body sees it.
pub trait Parameter {
    type Raw;

    /// # Safety
    /// A pointer must be null or valid, as the driver's API requires.
    unsafe fn from_raw(raw: Self::Raw) -> Self;
}

/// Where a result goes.
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Makes the result only if there is somewhere to put it, so that nothing leaks.
    pub fn make(self, make: impl FnOnce() -> Result<T>) -> Result {
        ensure!(!self.0.is_null(), CUDA_ERROR_INVALID_VALUE, "the pointer for a result is null");
        let value = make()?;
        // SAFETY: it is not null, so it is valid.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    pub fn set(self, value: T) -> Result {
        self.make(|| Ok(value))
    }

    pub fn is_wanted(&self) -> bool {
        !self.0.is_null()
    }

    pub fn set_if_wanted(self, value: T) {
        let _ = self.set(value);
    }
}

impl<T> Parameter for Out<T> {
    type Raw = *mut T;

    unsafe fn from_raw(raw: *mut T) -> Self {
        Self(raw)
    }
}

/// A structure that the caller filled.
pub struct In<T>(*const T);

impl<T> In<T> {
    pub fn get(&self) -> Result<&T> {
        // SAFETY: it is null or valid.
        unsafe { self.0.as_ref() }
            .ok_or_else(|| fail!(CUDA_ERROR_INVALID_VALUE, "a required pointer is null"))
    }
}

impl In<c_char> {
    fn bytes(&self) -> Result<&[u8]> {
        self.get()?;
        // SAFETY: it is not null, so it is a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn path(&self) -> Result<PathBuf> {
        Ok(super::system::path_from_bytes(self.bytes()?))
    }

    /// The contents of the file that it names.
    pub fn read_file(&self) -> Result<Vec<u8>> {
        let path = self.path()?;
        std::fs::read(&path).map_err(|error| fail!(CUDA_ERROR_FILE_NOT_FOUND, "{}: {error}", path.display()))
    }
}

impl<T> Parameter for In<T> {
    type Raw = *const T;

    unsafe fn from_raw(raw: *const T) -> Self {
        Self(raw)
    }
}

/// A caller's array.
///
/// # Safety
/// `start` must be null, or valid for `count` elements during `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!start.is_null(), CUDA_ERROR_INVALID_VALUE, "a required array is null");
    // SAFETY: it is not null, so the contract gives `count` elements.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// A structure that the caller filled, though the driver's signature does not promise to leave it alone.
///
/// # Safety
/// `place` must be null or valid.
pub unsafe fn read<T: Copy>(place: *mut T) -> Result<T> {
    In(place).get().copied()
}

/// Writes the low `size` bytes of a number, for calls whose result's type depends on what is asked.
///
/// # Safety
/// `place` must be null, or have room for `size` bytes, which is at most 8.
pub unsafe fn write_number(place: *mut std::ffi::c_void, value: u64, size: usize) -> Result {
    ensure!(!place.is_null(), CUDA_ERROR_INVALID_VALUE, "the pointer for a result is null");
    // SAFETY: it is not null, so the contract gives `size` bytes, which the number has too.
    unsafe { place.cast::<u8>().copy_from_nonoverlapping(value.to_le_bytes().as_ptr(), size) };
    Ok(())
}

/// Defines C entry points, and a `resolve` function that offers them.
macro_rules! entry_points {
    ($($role:ident fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {
        $(
            #[allow(non_snake_case, reason = "the driver's name")]
            pub unsafe extern "C" fn $name(
                $($parameter: <$type as $crate::driver::call::Parameter>::Raw),*
            ) -> cupria_sys::driver::CUresult {
                // SAFETY: the driver's API requires its callers to pass pointers that are null or valid.
                $(let $parameter = unsafe { <$type as $crate::driver::call::Parameter>::from_raw($parameter) };)*
                $crate::driver::call::enter($crate::driver::call::Role::$role, stringify!($name), move || $body)
            }
        )*

        pub(super) fn resolve(
            name: &std::ffi::CStr,
            version: i32,
            is_per_thread: bool,
        ) -> Option<std::ptr::NonNull<std::ffi::c_void>> {
            None$(.or_else(|| {
                unsafe extern "C" fn per_thread(
                    $($parameter: <$type as $crate::driver::call::Parameter>::Raw),*
                ) -> cupria_sys::driver::CUresult {
                    // SAFETY: both variants require the same of their callers.
                    $crate::driver::call::per_thread(|| unsafe { $name($($parameter),*) })
                }
                cupria_sys::driver::entry::$name.provide(name, version, if is_per_thread { per_thread } else { $name })
            }))*
        }
    };
}
pub(crate) use entry_points;

mod plain {
    use cupria_sys::driver::*;
    use cupria_sys::runtime::{
        cudaArray_t, cudaExtent, cudaFuncAttribute, cudaFuncCache, cudaMemcpyKind, cudaMipmappedArray_t,
        cudaPitchedPtr, cudaSharedMemConfig, dim3,
    };

    use super::Parameter;

    macro_rules! passed_as_they_are {
        ($($(<$generic:ident>)? as $type:ty),*) => {$(
            impl$(<$generic>)? Parameter for $type {
                type Raw = Self;

                unsafe fn from_raw(raw: Self) -> Self {
                    raw
                }
            }
        )*};
    }

    passed_as_they_are!(
        as u8, as u16, as i32, as u32, as u64, as usize, <T> as *const T, <T> as *mut T,
        as CUcontext, as CUevent, as CUfunction, as CUkernel, as CUlibrary, as CUmemoryPool, as CUmodule, as CUstream,
        as CUdevice_attribute, as CUfunction_attribute, as CUmemPool_attribute, as CUpointer_attribute,
        as CUmem_advise, as CUmem_range_attribute, as CUmemAllocationGranularity_flags, as CUmemAllocationHandleType,
        as CUmemAllocationType, as CUmemLocation, as CUipcEventHandle,
        as CUlimit, as CUfunc_cache, as CUdevice_P2PAttribute, as CUjitInputType, as CUlinkState,
        as CUgraph, as CUgraphExec, as CUgraphNode, as CUuserObject, as CUgraphMem_attribute, as CUlaunchAttributeID,
        as CUarray, as CUmipmappedArray, as CUarray_format, as CUgreenCtx, as CUdevResourceDesc, as CUdevResourceType,
        as CUtensorMapDataType, as CUtensorMapInterleave, as CUtensorMapSwizzle, as CUtensorMapL2promotion,
        as CUtensorMapFloatOOBfill,
        as CUstreamCaptureMode, as CUstreamCallback, as CUhostFn, as CUoccupancyB2DSize,
        as cudaArray_t, as cudaExtent, as cudaFuncAttribute, as cudaFuncCache, as cudaMemcpyKind, as cudaPitchedPtr,
        as cudaMipmappedArray_t, as cudaSharedMemConfig, as dim3
    );
}
