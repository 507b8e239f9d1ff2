//! Python functions in place of the C ones that a stream, or a user object, calls.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

use cupria_sys::driver::{
    self, CUgraph, CUstream, CUstreamCaptureStatus, CUuserObject_flags, CUuserObjectRetain_flags,
};
use pyo3::prelude::*;

use crate::generated::HandleKind;
use crate::to_c::{self, Object};
use crate::types::Type;

/// Runs its argument attached, on one of the driver's threads, unless the interpreter is ending.
pub type EnterPython = fn(&mut dyn FnMut(Python<'_>));

pub(crate) static ENTER_PYTHON: OnceLock<EnterPython> = OnceLock::new();

struct Pending {
    function: Py<PyAny>,
    data: Py<PyAny>,
    /// The types of the stream and the status, for a function that takes those first.
    leading: Option<[Type; 2]>,
    /// A graph may run what it captured any number of times, so the graph frees that, through a user object.
    is_captured: bool,
}

/// Frees the function when dropped, so forget it once the driver has taken it.
pub(super) struct PythonCallback {
    pub code: u64,
    /// Not a box, since the driver's thread may free it before the call that gave it has returned.
    pending: NonNull<Pending>,
    is_captured: bool,
}

impl Drop for PythonCallback {
    fn drop(&mut self) {
        // SAFETY: it came from a box. The driver has not taken it, and no graph owns it unless it was captured.
        unsafe {
            if !self.is_captured {
                drop(Box::from_raw(self.pending.as_ptr()));
            }
        }
    }
}

impl PythonCallback {
    /// `None` if `function` is not a plain Python callable.
    pub fn wrap(
        ty: Type,
        function: &Object<'_>,
        data: &Object<'_>,
        stream: Option<u64>,
    ) -> PyResult<Option<Self>> {
        if !function.is_callable() || to_c::function_pointer(function)?.is_some() {
            return Ok(None);
        }
        let types = |module, stream, status| {
            let parse = |name| Type::parse(crate::tables::Module::named(module)?, name);
            Some([parse(stream)?, parse(status)?])
        };
        let leading = match ty {
            Type::Handle(HandleKind::CUstreamCallback) => types("driver", "CUstream", "CUresult"),
            Type::Handle(kind) if kind.name() == "cudaStreamCallback_t" => {
                types("runtime", "cudaStream_t", "cudaError_t")
            }
            _ => None,
        };
        let code = if leading.is_some() { after_stream as *const () } else { alone as *const () } as u64;
        let py = function.py();
        let function = function.clone().unbind();
        let data = data.clone().unbind();
        let graph = stream.and_then(|stream| py.detach(|| capturing_graph(stream)));
        let is_captured = graph.is_some();
        let pending = NonNull::from(Box::leak(Box::new(Pending { function, data, leading, is_captured })));
        if let Some(graph) = graph {
            let address = pending.as_ptr().expose_provenance();
            // SAFETY: the graph is being captured, and nothing else frees a captured `Pending`.
            py.detach(|| unsafe { free_with_graph(graph, address) });
        }
        Ok(Some(Self { code, pending, is_captured }))
    }

    pub fn data(&self) -> u64 {
        self.pending.as_ptr() as u64
    }
}

fn capturing_graph(stream: u64) -> Option<CUgraph> {
    let stream = if stream == 0 && super::is_per_thread() {
        driver::CU_STREAM_PER_THREAD
    } else {
        CUstream(stream as _)
    };
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut graph = CUgraph::default();
    // SAFETY: the places are valid or null, and a raw stream from Python is taken on trust, as ctypes does.
    let _ = unsafe {
        driver::cuStreamGetCaptureInfo_v2(stream, &mut status, null_mut(), &mut graph, null_mut(), null_mut())
    };
    (status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some(graph)
}

/// # Safety
/// The graph must be alive, and `pending` the address of a boxed `Pending` that nothing else frees.
unsafe fn free_with_graph(graph: CUgraph, pending: usize) {
    unsafe extern "C" fn free(pending: *mut c_void) {
        if let Some(enter) = ENTER_PYTHON.get() {
            // SAFETY: the driver calls this once, when no graph has the function any more.
            enter(&mut |_| drop(unsafe { Box::from_raw(pending.cast::<Pending>()) }));
        }
    }
    let mut object = Default::default();
    let no_sync = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
    let moved = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
    // SAFETY: the contract gives the graph and the box. After a failure the box leaks, since the graph may still call it.
    let _ = unsafe {
        driver::cuUserObjectCreate(&mut object, pending as _, Some(free), 1, no_sync)
            .and_then(|()| driver::cuGraphRetainUserObject(graph, object, 1, moved))
    };
}

/// # Safety
/// `pending` must be the `data` of a forgotten [`PythonCallback`] that has not been freed.
unsafe extern "C" fn alone(pending: *mut c_void) {
    // SAFETY: the contract is that of this call.
    unsafe { after_stream(0, 0, pending) }
}

/// # Safety
/// As for [`alone`].
unsafe extern "C" fn after_stream(stream: usize, status: u32, pending: *mut c_void) {
    let Some(enter) = ENTER_PYTHON.get() else { return };
    enter(&mut |py| {
        // SAFETY: the contract gives a `Pending` that has not been freed.
        let &Pending { ref function, ref data, leading, is_captured } =
            unsafe { &*pending.cast::<Pending>() };
        let outcome = match leading {
            None => function.call1(py, (data,)),
            // SAFETY: neither is a string.
            Some([stream_type, status_type]) => unsafe {
                (stream_type.object_of(py, stream as u64)).and_then(|stream| {
                    function.call1(py, (stream, status_type.object_of(py, status.into())?, data))
                })
            },
        };
        if let Err(error) = outcome {
            error.write_unraisable(py, Some(function.bind(py)));
        }
        if !is_captured {
            // SAFETY: it came from a box, and the driver calls it once.
            drop(unsafe { Box::from_raw(pending.cast::<Pending>()) });
        }
    });
}
