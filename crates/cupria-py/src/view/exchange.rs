//! The C exchange API that `StridedMemoryView` offers. Its work stream is the legacy default one.

use std::ffi::{CString, c_int, c_void};
use std::ptr::NonNull;

use cupria::dlpack::{ManagedTensor, RawTensor, Tensor, VERSION, Versioned};
use cupria::{ErrorKind, StridedView};
use cupria_py_interpreter::gil::attach;
use pyo3::prelude::*;
use pyo3::{Borrowed, ffi};

use super::StridedMemoryView;
use crate::dlpack::{self, ExchangeApi, SetError, refusal};

static TABLE: ExchangeApi = ExchangeApi {
    version: VERSION,
    previous: 0,
    allocate: Some(allocate),
    export: Some(export),
    import: Some(import),
    borrow_tensor: Some(borrow_tensor),
    current_stream: Some(current_stream),
};

pub fn capsule(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let table = (&raw const TABLE).cast_mut().cast();
    // SAFETY: the table and the name live for ever.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(table, ExchangeApi::CAPSULE.as_ptr(), None))
    }
}

/// Runs `make` in Python, and gives its result or its exception to the consumer.
///
/// # Safety
/// `out` must be a valid place.
unsafe fn answer<T>(out: *mut T, make: impl FnOnce(Python<'_>) -> PyResult<T>) -> c_int {
    let made = attach(|py| make(py).map_err(|error| error.restore(py)).ok()).flatten();
    // SAFETY: the contract gives a valid place.
    made.map_or(-1, |made| unsafe {
        out.write(made);
        0
    })
}

/// The view that a consumer passed, ready for the work stream.
///
/// # Safety
/// `object` must be alive.
unsafe fn ready(py: Python<'_>, object: *mut ffi::PyObject) -> PyResult<Bound<'_, StridedMemoryView>> {
    // SAFETY: the contract gives a live object.
    let view = unsafe { Borrowed::from_ptr(py, object) }.cast::<StridedMemoryView>()?.to_owned();
    view.get().hand_over(py, dlpack::ConsumerStream::LEGACY)?;
    Ok(view)
}

fn release(managed: ManagedTensor) -> *mut Versioned {
    match managed.into_raw() {
        RawTensor::Versioned(raw) => raw.as_ptr(),
        RawTensor::Unversioned(_) => std::ptr::null_mut(),
    }
}

/// # Safety
/// The arguments must be as DLPack's exchange protocol asks.
unsafe extern "C" fn allocate(
    prototype: *mut Tensor,
    out: *mut *mut Versioned,
    context: *mut c_void,
    set_error: Option<SetError>,
) -> c_int {
    let Some(set_error) = set_error.filter(|_| !prototype.is_null() && !out.is_null()) else {
        let problem =
            "an allocation without a prototype, a place for the result or an error callback is not supported";
        attach(|py| pyo3::exceptions::PyNotImplementedError::new_err(problem).restore(py));
        return -1;
    };
    // SAFETY: the protocol promises a valid prototype and a valid place, and a function that takes two strings.
    unsafe {
        let axes = (*prototype).axes();
        let &Tensor { data_type, device, .. } = &*prototype;
        let make = || StridedView::allocate(axes.clone()?.0, data_type, device)?.to_dlpack();
        match attach(|py| py.detach(make)).unwrap_or_else(make) {
            Ok(managed) => out.write(release(managed)),
            Err(error) => {
                let class =
                    if error.kind() == ErrorKind::InvalidValue { c"ValueError" } else { c"RuntimeError" };
                set_error(
                    context,
                    class.as_ptr(),
                    CString::new(error.to_string()).unwrap_or_default().as_ptr(),
                );
                return -1;
            }
        }
    }
    0
}

/// # Safety
/// The arguments must be as DLPack's exchange protocol asks.
unsafe extern "C" fn export(object: *mut ffi::PyObject, out: *mut *mut Versioned) -> c_int {
    // SAFETY: the protocol promises a live object and a valid place.
    unsafe {
        answer(out, |py| {
            let mut view = StridedMemoryView::held(&ready(py, object)?)?;
            if view.device().has_streams() {
                view = dlpack::used_on(py, &view, dlpack::ConsumerStream::LEGACY)?;
            }
            view.to_dlpack().map(release).map_err(refusal)
        })
    }
}

/// # Safety
/// The arguments must be as DLPack's exchange protocol asks.
unsafe extern "C" fn borrow_tensor(object: *mut ffi::PyObject, out: *mut Tensor) -> c_int {
    // SAFETY: the protocol promises a live object, in which the tensor's axes lie, and a valid place.
    unsafe { answer(out, |py| ready(py, object)?.get().view.as_tensor().map_err(refusal)) }
}

/// # Safety
/// The arguments must be as DLPack's exchange protocol asks.
unsafe extern "C" fn import(managed: *mut Versioned, out: *mut *mut ffi::PyObject) -> c_int {
    let null = || pyo3::exceptions::PyBufferError::new_err("the DLPack tensor is a null pointer");
    // SAFETY: the protocol hands the tensor over, and promises a valid place.
    unsafe {
        answer(out, |py| {
            let view = dlpack::adopt(RawTensor::Versioned(NonNull::new(managed).ok_or_else(null)?))?;
            Ok(Bound::new(py, StridedMemoryView::assemble(view, py.None().bind(py)))?.into_ptr())
        })
    }
}

/// # Safety
/// The arguments must be as DLPack's exchange protocol asks.
unsafe extern "C" fn current_stream(_kind: i32, _index: i32, out: *mut *mut c_void) -> c_int {
    // SAFETY: the protocol promises a valid place.
    unsafe { out.write(std::ptr::null_mut()) };
    0
}
