//! What PyTorch must be told of a launch: that it has changed a tensor, or belongs in a graph that is being traced.

use std::ffi::c_void;
use std::mem::transmute;

use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::PyTorch;
use crate::foreign::scalars::small_int;

/// A thread has one of these while a mode or a tracer sees its operations.
const WATCHING_KEYS: [&str; 3] = ["Python", "PreDispatch", "Tracer"];

/// `c10::impl::tls_is_dispatch_key_included`, `torch::autograd::impl::bump_version`,
/// `c10::TensorImpl::requires_grad` and `c10::GradMode::is_enabled`.
#[cfg(not(windows))]
const SYMBOLS: [&str; 4] = [
    "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
    "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
    "_ZNK3c1010TensorImpl13requires_gradEv",
    "_ZN3c108GradMode10is_enabledEv",
];
#[cfg(windows)]
const SYMBOLS: [&str; 4] = [
    "?tls_is_dispatch_key_included@impl@c10@@YA_NW4DispatchKey@2@@Z",
    "?bump_version@impl@autograd@torch@@YAXAEBVTensor@at@@@Z",
    "?requires_grad@TensorImpl@c10@@QEBA_NXZ",
    "?is_enabled@GradMode@c10@@SA_NXZ",
];

type IsIncluded = unsafe extern "C" fn(u16) -> bool;
type BumpVersion = unsafe extern "C" fn(*const c_void);
type RequiresGrad = unsafe extern "C" fn(*const c_void) -> bool;
type IsGradEnabled = unsafe extern "C" fn() -> bool;

pub(super) struct Functions {
    is_included: IsIncluded,
    watching_keys: [u16; 3],
    bump_version: BumpVersion,
    requires_grad: RequiresGrad,
    is_grad_enabled: IsGradEnabled,
    /// The key that a tensor has unless it was made in inference mode, and so has no version.
    versioned: u64,
    /// The globals of `torch.autograd.forward_ad`.
    forward_mode: Py<PyDict>,
}

impl Functions {
    /// `native` is `torch._C`, and `symbol` finds an address by a DLL's name and its own.
    pub(super) fn find(
        native: &Bound<'_, PyModule>,
        symbol: impl Fn(&str, &str) -> PyResult<usize>,
    ) -> PyResult<Self> {
        let key = |name| native.call_method1("_dispatch_key_parse", (name,));
        let mut watching_keys = [0; 3];
        for (number, name) in watching_keys.iter_mut().zip(WATCHING_KEYS) {
            *number = key(name)?.getattr("value")?.extract()?;
        }
        let versioned = native.call_method1("DispatchKeySet", (key("ADInplaceOrView")?,))?;
        let versioned = versioned.call_method0("raw_repr")?.extract()?;
        let forward_mode = native.py().import("torch.autograd.forward_ad")?.dict().unbind();
        // SAFETY: a mangled name fixes the function's signature, and its library is never unloaded.
        Ok(unsafe {
            Self {
                is_included: transmute::<usize, IsIncluded>(symbol("c10.dll", SYMBOLS[0])?),
                bump_version: transmute::<usize, BumpVersion>(symbol("torch_cpu.dll", SYMBOLS[1])?),
                requires_grad: transmute::<usize, RequiresGrad>(symbol("c10.dll", SYMBOLS[2])?),
                is_grad_enabled: transmute::<usize, IsGradEnabled>(symbol("c10.dll", SYMBOLS[3])?),
                watching_keys,
                versioned,
                forward_mode,
            }
        })
    }
}

/// The Python module that puts calls in PyTorch's graphs.
pub fn module(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("cupria._pytorch.tracing")
}

impl PyTorch {
    /// A launch that runs while PyTorch traces would be missing from the graph.
    #[inline(always)]
    pub fn refuse_while_tracing(&self, py: Python<'_>) -> PyResult<()> {
        #[cold]
        fn ask(py: Python<'_>) -> PyResult<()> {
            match module(py)?.call_method0("is_tracing")?.is_truthy()? {
                true => Err(PyRuntimeError::new_err(
                    "PyTorch is tracing, and would leave this launch out of its graph; call a kernel from cupria.jit",
                )),
                false => Ok(()),
            }
        }
        // SAFETY: each number is that of a key.
        let is_watched =
            self.tracing.watching_keys.iter().any(|&key| unsafe { (self.tracing.is_included)(key) });
        if is_watched { ask(py) } else { Ok(()) }
    }

    /// Has autograd refuse a gradient that needs the tensor's earlier values.
    ///
    /// # Safety
    /// The object must be a tensor.
    #[inline(always)]
    pub unsafe fn mark_changed(&self, tensor: &Bound<'_, PyAny>) {
        // SAFETY: the contract gives a tensor. The function throws only for one with no version.
        unsafe {
            if self.keys(tensor) & self.tracing.versioned != 0 {
                (self.tracing.bump_version)(self.unchecked_handle(tensor).cast());
            }
        }
    }

    /// Whether any tensor may have a tangent.
    #[inline(always)]
    pub fn is_in_forward_mode(&self, py: Python<'_>) -> bool {
        let level = self.tracing.forward_mode.bind(py).get_item(intern!(py, "_current_level"));
        level.ok().flatten().and_then(|level| small_int(&level)).is_some_and(|level| level >= 0)
    }

    /// # Safety
    /// The object must be a tensor.
    #[inline(always)]
    pub unsafe fn requires_grad(&self, tensor: &Bound<'_, PyAny>) -> bool {
        // SAFETY: the contract gives a tensor, whose handle leads to its `TensorImpl`.
        unsafe { (self.tracing.requires_grad)(self.unchecked_handle(tensor).read().cast()) }
    }

    #[inline(always)]
    pub fn is_grad_enabled(&self) -> bool {
        // SAFETY: it reads a flag of this thread's.
        unsafe { (self.tracing.is_grad_enabled)() }
    }
}
