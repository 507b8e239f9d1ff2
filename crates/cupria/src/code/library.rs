//! Object code as the driver holds it.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cupria_sys::driver::{self, CUjit_option, CUlibrary, CUresult};
use parking_lot::Mutex;

use super::left_loaded::Key;
use super::variable::variables_in;
use super::{architecture, image};
use crate::error::fetch;
use crate::track::{self, Postponed};
use crate::{Annotation, Error, Result};

const LOG_SIZE: usize = 8192;

/// Where the driver's PTX compiler writes its errors. A library is compiled for each context on first
/// use, so this lives as long as the library does.
struct JitLog {
    options: [CUjit_option; 2],
    values: [usize; 2],
    text: [u8; LOG_SIZE],
}

/// A [`JitLog`] that the driver may write to at any time.
pub(super) struct SharedLog(*mut JitLog);

// SAFETY: after set-up, only the driver writes the log, and `text` only copies bytes out of it.
unsafe impl Send for SharedLog {}
// SAFETY: as above.
unsafe impl Sync for SharedLog {}

impl SharedLog {
    fn new() -> Self {
        let options =
            [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let log = Box::into_raw(Box::new(JitLog { options, values: [0; 2], text: [0; LOG_SIZE] }));
        // SAFETY: `log` was just allocated. Its last byte is kept from the driver, to end the text.
        unsafe { (*log).values = [(&raw mut (*log).text) as usize, LOG_SIZE - 1] };
        Self(log)
    }

    /// Adds the compiler's own words, or the cure, to a failure to load code.
    fn explain(&self, error: Error, architectures: &[usize]) -> Error {
        let may_be_foreign = match error.status() {
            Some(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU) => true,
            Some(CUresult::CUDA_ERROR_INVALID_PTX | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) => {
                !architectures.is_empty() && !crate::backend::expects_cpu()
            }
            _ => false,
        };
        let mismatch = may_be_foreign.then(|| architecture::mismatch(architectures)).flatten();
        let error = mismatch.into_iter().fold(error, Error::explained);
        match error.status() {
            Some(CUresult::CUDA_ERROR_INVALID_PTX) => {
                // SAFETY: the log is allocated, and any bytes are valid.
                let text = unsafe { (&raw const (*self.0).text).read_volatile() };
                let text = crate::text::from_c(&text);
                if text.is_empty() { error } else { error.explained(text) }
            }
            Some(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) => error
                .explained("the compiler is newer than the driver; compile to a cubin, or update the driver"),
            _ => error,
        }
    }
}

impl Drop for SharedLog {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::into_raw`, and the library that wrote to it is unloaded.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

/// Loaded code. It serves every context, present and future.
pub(super) struct Library {
    raw: CUlibrary,
    /// Of the code.
    pub(super) digest: u64,
    log: Option<SharedLog>,
    is_left_loaded: AtomicBool,
    /// `None` for code that no later load could take over.
    key: Option<Key>,
    /// Whether a client may unload it, or a kernel's attribute has been set. No later load takes it over then.
    is_private: AtomicBool,
    /// Whether it was left loaded before, so that earlier clients may still hold its kernels.
    is_taken_over: bool,
    /// Those of the machine code, even if its PTX was loaded in its place.
    architectures: Vec<usize>,
    /// The symbols of the variables that may change, as far as they are known.
    pub(super) variables: Vec<String>,
    /// The variables that are another library's, by symbol.
    pub(super) shared: OnceLock<HashMap<String, Arc<Library>>>,
    /// By the variable's symbol.
    pub(super) annotations: Mutex<HashMap<String, Annotation>>,
}

impl Library {
    /// Loads `code`, or the PTX that `stand_in` gives for it.
    pub(super) fn load(
        code: &[u8],
        stand_in: impl FnOnce() -> Result<Option<String>>,
        may_take_over: bool,
    ) -> Result<Self> {
        image::check(code).map_err(|problem| Error::driver(CUresult::CUDA_ERROR_INVALID_IMAGE, problem))?;
        let architectures = architecture::all_of(code);
        let stand_in = stand_in()?;
        let machine_code = code;
        let code = stand_in.as_ref().map_or(code, String::as_bytes);
        crate::device::initialise()?;
        track::before_loading();
        // A fatbin may be compressed.
        if memchr::memmem::find(code, b"vprintf").is_some()
            || image::kind_of(code) == Some(crate::CodeKind::Fatbin)
        {
            crate::waiting::note_work_that_reaches_the_host();
        }
        let variables = variables_in(code).or_else(|| variables_in(machine_code));
        let key = if may_take_over { Key::of(code, variables.as_deref()) } else { None };
        let assemble = |raw, log, is_taken_over: bool| {
            let is_left_loaded = is_taken_over.into();
            let is_private = false.into();
            let architectures = architectures.clone();
            let shared = OnceLock::new();
            Self {
                raw,
                digest: xxhash_rust::xxh3::xxh3_64(code),
                log: Some(log),
                is_left_loaded,
                key,
                is_private,
                is_taken_over,
                architectures,
                variables: variables.clone().unwrap_or_default(),
                shared,
                annotations: Mutex::default(),
            }
        };
        if let Some((raw, log)) = key.and_then(Key::take) {
            return Ok(assemble(raw, log, true));
        }
        let terminated = match &stand_in {
            // The CPU device runs the PTX, within the limits that the machine code sets.
            Some(ptx) if crate::backend::is_cpu() => cupria_ptx::fatbin::with_ptx(ptx, machine_code),
            // The driver takes no length: it reads whatever is not a binary as text, up to a NUL.
            _ => [code, &[0]].concat(),
        };
        let log = SharedLog::new();
        // SAFETY: the driver copies the image, whose bounds are checked, and the log outlives the library.
        let raw = fetch(|raw| unsafe {
            let (options, values) = (&raw mut (*log.0).options, &raw mut (*log.0).values);
            let no_options = std::ptr::null_mut();
            let no_values = std::ptr::null_mut();
            let image = terminated.as_ptr().cast::<c_void>();
            driver::cuLibraryLoadData(raw, image, options.cast(), values.cast(), 2, no_options, no_values, 0)
        });
        Ok(assemble(raw.map_err(|error| log.explain(error, &architectures))?, log, false))
    }

    pub(super) fn raw(&self) -> CUlibrary {
        self.raw
    }

    pub(super) fn leave_loaded(&self) {
        self.is_left_loaded.store(true, Ordering::Relaxed);
    }

    pub(super) fn keep_private(&self) {
        self.is_private.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_taken_over(&self) -> bool {
        self.is_taken_over
    }

    /// Adds what is known of the cause to an error from a call that may have compiled the library.
    pub(super) fn explain(&self, error: Error) -> Error {
        match &self.log {
            Some(log) => log.explain(error, &self.architectures),
            None => error,
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        let raw = self.raw;
        let log = self.log.take();
        if *self.is_left_loaded.get_mut() {
            return match (self.key, log) {
                (Some(key), Some(log)) if !*self.is_private.get_mut() => key.offer(raw, log),
                (_, log) => std::mem::forget(log),
            };
        }
        // The driver waits for the whole device, and so for any launch of this code.
        let unload = Postponed::new("object code", Postponed::CODE_BYTES, move || {
            let _kept_until_unloaded = &log;
            // SAFETY: every kernel holds its library, so none is left.
            crate::context::outside_capture(|| Ok(unsafe { driver::cuLibraryUnload(raw) }?))
        });
        unload.enqueue();
    }
}
