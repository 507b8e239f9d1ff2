//! A safe owner of NVRTC's program handle.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cupria_sys::nvrtc::{self as sys, nvrtcProgram, nvrtcResult};

use crate::{Error, Result};

type Status<T = ()> = std::result::Result<T, sys::Error>;

/// What became of the precompiled header that a compile was asked to create.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PchStatus {
    /// It was written.
    Created,
    /// The compiler saw no need for it, as when it reused one.
    NotAttempted,
    /// It could not be written; the log says why.
    Failed,
}

/// The major and minor version of NVRTC, which this loads.
pub fn nvrtc_version() -> Result<(u32, u32)> {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both pointers are to live integers.
    unsafe { sys::nvrtcVersion(&raw mut major, &raw mut minor)? };
    Ok((major.unsigned_abs(), minor.unsigned_abs()))
}

/// The numbers that may follow `sm_` and `compute_`.
pub(super) fn supported_architectures() -> Status<Vec<c_int>> {
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::nvrtcGetNumSupportedArchs(&raw mut count)? };
    let mut numbers = vec![0; count.unsigned_abs() as usize];
    // SAFETY: the array has the length that NVRTC just gave.
    unsafe { sys::nvrtcGetSupportedArchs(numbers.as_mut_ptr())? };
    Ok(numbers)
}

/// The default has no program, and NVRTC refuses every call on it.
#[derive(Debug, Default)]
pub(super) struct Unit {
    handle: nvrtcProgram,
    /// Once set, NVRTC 12.8 and later end the compile at the start of its next phase.
    is_cancelled: Arc<AtomicBool>,
}

unsafe extern "C" fn is_cancelled(flag: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: the payload is a unit's flag, which outlives its program.
    unsafe { &*flag.cast::<AtomicBool>() }.load(Ordering::Relaxed).into()
}

// SAFETY: a program belongs to no thread, and every call that changes it takes `&mut self`.
unsafe impl Send for Unit {}
// SAFETY: as above.
unsafe impl Sync for Unit {}

impl Unit {
    /// Each header is a name and its text.
    pub fn new(source: &CStr, name: &CStr, headers: &[[CString; 2]]) -> Result<Self> {
        let mut handle = nvrtcProgram(ptr::null_mut());
        let [names, texts] =
            [0, 1].map(|part| Vec::from_iter(headers.iter().map(|header| header[part].as_ptr())));
        // SAFETY: all the strings end in a NUL and are copied, and both lists have that length.
        unsafe {
            sys::nvrtcCreateProgram(
                &raw mut handle,
                source.as_ptr(),
                name.as_ptr(),
                headers.len() as c_int,
                texts.as_ptr(),
                names.as_ptr(),
            )?;
        }
        let mut unit = Self { handle, is_cancelled: Arc::default() };
        unit.watch_flag()?;
        Ok(unit)
    }

    fn watch_flag(&mut self) -> Result<()> {
        let flag = Arc::as_ptr(&self.is_cancelled).cast_mut().cast();
        // SAFETY: the handle is live, and the flag outlives it or is replaced before any compile.
        match unsafe { sys::nvrtcSetFlowCallback(self.handle, Some(is_cancelled), flag) } {
            Err(error) if error.kind() != sys::ErrorKind::MissingFunction => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Goes on with another program, which the same [`canceller`](Self::canceller) cancels.
    pub fn replace(&mut self, mut next: Self) -> Result<()> {
        next.is_cancelled = self.is_cancelled.clone();
        next.watch_flag()?;
        *self = next;
        Ok(())
    }

    /// A function that cancels this unit's compiles for good, from any thread.
    pub fn canceller(&self) -> impl Fn() + use<> {
        let flag = self.is_cancelled.clone();
        move || flag.store(true, Ordering::Relaxed)
    }

    pub fn handle(&self) -> nvrtcProgram {
        self.handle
    }

    pub fn add_name_expression(&mut self, expression: &CStr) -> Status {
        // SAFETY: the handle is live, and the string ends in a NUL and is copied.
        unsafe { sys::nvrtcAddNameExpression(self.handle, expression.as_ptr()) }
    }

    pub fn lowered_name(&mut self, expression: &CStr) -> Result<String> {
        let mut name = ptr::null();
        // SAFETY: the handle is live, the string ends in a NUL, and `name` is a live pointer.
        unsafe { sys::nvrtcGetLoweredName(self.handle, expression.as_ptr(), &raw mut name)? };
        if name.is_null() {
            return Err(Error::state(format!("NVRTC gave no symbol for {expression:?}")));
        }
        // SAFETY: NVRTC's string ends in a NUL, and lives as long as the program.
        Ok(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned())
    }

    pub fn compile(&mut self, flags: &[CString]) -> Status {
        let pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let count = c_int::try_from(pointers.len()).unwrap_or(c_int::MAX);
        // SAFETY: the handle is live, and `pointers` holds `count` strings that end in a NUL.
        unsafe { sys::nvrtcCompileProgram(self.handle, count, pointers.as_ptr()) }
    }

    pub fn log(&mut self) -> Result<String> {
        self.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog).map(text)
    }

    pub fn ptx(&mut self) -> Result<String> {
        self.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX).map(text)
    }

    pub fn cubin(&mut self) -> Result<Vec<u8>> {
        self.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
    }

    pub fn lto_ir(&mut self) -> Result<Vec<u8>> {
        self.output(sys::nvrtcGetLTOIRSize, sys::nvrtcGetLTOIR)
    }

    fn output(
        &mut self,
        measure: unsafe fn(nvrtcProgram, *mut usize) -> Status,
        fetch: unsafe fn(nvrtcProgram, *mut c_char) -> Status,
    ) -> Result<Vec<u8>> {
        // SAFETY: the handle is live, and callers pass a matching pair.
        unsafe { super::output::read(self.handle, measure, fetch) }
    }

    pub fn pch_status(&mut self) -> PchStatus {
        match self.pch_failure() {
            None => PchStatus::Created,
            Some(Some(nvrtcResult::NVRTC_ERROR_NO_PCH_CREATE_ATTEMPTED)) => PchStatus::NotAttempted,
            Some(_) => PchStatus::Failed,
        }
    }

    /// Grows the process's heap for precompiled headers if the last compile ran out of it, and says whether.
    /// No other compile may be using that heap.
    pub fn grow_pch_heap(&mut self) -> Result<bool> {
        if self.pch_failure() != Some(Some(nvrtcResult::NVRTC_ERROR_PCH_CREATE_HEAP_EXHAUSTED)) {
            return Ok(false);
        }
        let mut size = 0;
        // SAFETY: the handle is live, and `size` is a live integer.
        unsafe {
            sys::nvrtcGetPCHHeapSizeRequired(self.handle, &raw mut size)?;
            sys::nvrtcSetPCHHeapSize(size)?;
        }
        Ok(true)
    }

    fn pch_failure(&mut self) -> Option<Option<nvrtcResult>> {
        // SAFETY: the handle is live.
        unsafe { sys::nvrtcGetPCHCreateStatus(self.handle) }.err().map(|error| error.status())
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        if self.handle.is_null() {
            return;
        }
        // SAFETY: the handle is live, and is not used again.
        if let Err(error) = unsafe { sys::nvrtcDestroyProgram(&raw mut self.handle) } {
            crate::warn(&format!("could not destroy a program: {error}"));
        }
    }
}

/// NVRTC counts the NUL that ends a text.
fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned()
}
