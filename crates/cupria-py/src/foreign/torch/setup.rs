//! Finds PyTorch's C functions, and the two fields that the reader takes from memory. Their places differ
//! between versions, so each is searched for in a tensor, by the value that PyTorch reports for it.

use std::sync::OnceLock;

use cupria_py_interpreter::cell::cached;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::unusual::without_overrides;
use super::{Getters, PyTorch};
use crate::foreign::Library;

/// PyTorch asserts that a `TensorImpl` is no larger.
const MOST_WORDS: usize = 26;

/// Each of the others stands for a layout, a device, a wrapper or a pending operation.
const ORDINARY_KEYS: [&str; 7] =
    ["CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView"];

/// # Safety
/// `start` must lead to `limit` words, or to fewer of which one is `wanted`.
unsafe fn position(start: *const u64, limit: usize, wanted: u64) -> PyResult<usize> {
    // SAFETY: the contract makes every word readable up to the first that matches.
    let found = (0..limit).find(|&index| unsafe { start.add(index).read_volatile() } == wanted);
    found.ok_or_else(|| PyRuntimeError::new_err("this PyTorch lays out its tensors in an unknown way"))
}

static LIBRARY: PyOnceLock<Option<Library>> = PyOnceLock::new();

impl PyTorch {
    /// `None` until a tensor has been met.
    pub fn known(py: Python<'_>) -> Option<&'static Self> {
        if let Some(Library::PyTorch(torch)) = LIBRARY.get(py)? { Some(torch) } else { None }
    }

    /// `None` for a PyTorch that is built otherwise, or for ROCm. The protocols still serve that one.
    ///
    /// # Safety
    /// The object must be a tensor.
    pub unsafe fn library(example: &Bound<'_, PyAny>) -> Option<&'static Library> {
        let py = example.py();
        // SAFETY: the contract is the same.
        let learn = || without_overrides(py, || unsafe { Self::learn(example) });
        cached(py, &LIBRARY, || Ok(learn().ok().flatten().map(Library::PyTorch))).ok()?.as_ref()
    }

    /// # Safety
    /// The object must be a tensor.
    unsafe fn learn(example: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let py = example.py();
        if !py.import("torch.version")?.getattr("hip")?.is_none() {
            return Ok(None);
        }
        let native = py.import("torch._C")?;
        let ctypes = py.import("ctypes")?;
        let bits = |keys: Bound<'_, PyAny>| keys.call_method0("raw_repr")?.extract::<u64>();
        let mut ordinary_keys = 0;
        for name in ORDINARY_KEYS {
            let key = native.call_method1("_dispatch_key_parse", (name,))?;
            ordinary_keys |= bits(native.call_method1("DispatchKeySet", (key,))?)?;
        }
        let implementation: u64 = example.getattr("_cdata")?.extract()?;
        let keys = bits(native.call_method1("_dispatch_keys", (example,))?)?;
        // SAFETY: an object is as large as its class says. It holds the `TensorImpl`, which holds the keys.
        let (handle_offset, keys_offset) = unsafe {
            let words = (*example.get_type_ptr()).tp_basicsize as usize / size_of::<u64>();
            let handle_offset = position(example.as_ptr().cast(), words, implementation)?;
            (handle_offset, position(implementation as _, MOST_WORDS, keys)?)
        };

        // Linux searches a library's dependencies too, and Windows does not.
        let module: std::path::PathBuf = native.getattr("__file__")?.extract()?;
        let symbol = |dll: &str, name: &str| -> PyResult<usize> {
            let file = if cfg!(windows) { dll.as_ref() } else { module.as_os_str() };
            let function = ctypes.call_method1("CDLL", (file,))?.getattr(name)?;
            ctypes.call_method1("cast", (function, ctypes.getattr("c_void_p")?))?.getattr("value")?.extract()
        };
        let address = |dll: &str, name: &str| symbol(dll, &format!("aoti_torch_get_{name}"));
        macro_rules! getters {
            ($($name:ident),*) => {
                // SAFETY: each function has that signature, and its library is never unloaded.
                unsafe { Getters { $($name: std::mem::transmute::<usize, super::Getter>(address("torch_cpu.dll", stringify!($name))?)),* } }
            };
        }
        let get_current_stream = address("torch_cuda.dll", "current_cuda_stream").unwrap_or(0);
        Ok(Some(Self {
            getters: getters!(
                dtype,
                device_index,
                data_ptr,
                dim,
                sizes,
                strides,
                storage_offset,
                storage_size
            ),
            // SAFETY: as for the getters, and 0 stands for `None`.
            get_current_stream: unsafe {
                std::mem::transmute::<usize, Option<super::StreamGetter>>(get_current_stream)
            },
            tracing: super::tracing::Functions::find(&native, symbol)?,
            handle_offset,
            keys_offset,
            ordinary_keys,
            data_types: Box::new([const { OnceLock::new() }; _]),
        }))
    }
}
