//! Other libraries' arrays, read through DLPack.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use cupria::dlpack::{DeviceId, ManagedTensor, READ_ONLY, RawTensor, Tensor, VERSION};
use cupria::{ForeignArray, Producer, SharedOwner, StridedView};
use cupria_py_interpreter::gil::{attach, keeping_exception};
use cupria_sys::driver::{CU_STREAM_LEGACY, CUstream};
use pyo3::exceptions::{PyBufferError, PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyType};
use pyo3::{ffi, intern};

use super::abi::{ExchangeApi, NO_STREAM, UNVERSIONED, VERSIONED};
use super::refusal;
use crate::error::{OrRaise, detached, type_name};
use crate::foreign::interface::ask_array;

impl ExchangeApi {
    pub fn of(class: &Bound<'_, PyType>) -> Option<&'static Self> {
        let capsule = class.getattr_opt(intern!(class.py(), "__dlpack_c_exchange_api__")).ok()??;
        let table = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(Self::CAPSULE)).ok()?;
        // SAFETY: every version of the table starts with its number, and the protocol keeps it alive.
        let table =
            unsafe { (table.cast::<u32>().read() == VERSION[0]).then(|| table.cast::<Self>().as_ref()) };
        table.filter(|table| table.current_stream.is_some())
    }

    /// The stream on which the library is now working.
    #[inline]
    pub fn stream_on(&self, py: Python<'_>, device: DeviceId) -> PyResult<CUstream> {
        let mut stream = std::ptr::null_mut();
        // SAFETY: the thread is attached, and `stream` is a valid place for the result.
        match self.current_stream.map(|ask| unsafe { ask(device.kind, device.index, &mut stream) }) {
            Some(0) => Ok(CUstream(stream)),
            _ => Err(PyErr::fetch(py)),
        }
    }

    /// Shows `read` a tensor that is valid until Python runs again. `None` if the library lends none.
    ///
    /// # Safety
    /// `object` must be of the class that this table came from.
    #[inline]
    pub unsafe fn borrow<T>(
        &self,
        object: &Bound<'_, PyAny>,
        read: impl FnOnce(&Tensor) -> PyResult<T>,
    ) -> PyResult<Option<T>> {
        let Some(borrow_tensor) = self.borrow_tensor else { return Ok(None) };
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the contract gives the table's class, and a call that returns 0 has filled its result.
        unsafe {
            if borrow_tensor(object.as_ptr(), tensor.as_mut_ptr()) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            read(tensor.assume_init_ref()).map(Some)
        }
    }

    /// The array as a view that keeps its memory alive.
    ///
    /// # Safety
    /// As for [`borrow`](Self::borrow).
    pub unsafe fn own(&self, object: &Bound<'_, PyAny>) -> PyResult<Option<StridedView>> {
        let (Some(export), mut raw) = (self.export, std::ptr::null_mut()) else { return Ok(None) };
        // SAFETY: the contract gives the table's class, and a call that returns 0 hands over a tensor.
        unsafe {
            if export(object.as_ptr(), &mut raw) != 0 {
                return Err(PyErr::fetch(object.py()));
            }
            NonNull::new(raw).map(|raw| adopt(RawTensor::Versioned(raw))).transpose()
        }
    }
}

/// A tensor whose deleter may run Python without expecting another thread, an exception or the interpreter's end.
struct Imported(Option<ManagedTensor>);

impl Drop for Imported {
    fn drop(&mut self) {
        attach(|py| keeping_exception(py, || drop(self.0.take())));
        std::mem::forget(self.0.take());
    }
}

/// Takes over a tensor, whose deleter runs once even if it is refused.
///
/// # Safety
/// As for [`ManagedTensor::from_raw`].
pub unsafe fn adopt(raw: RawTensor) -> PyResult<StridedView> {
    // SAFETY: the contract hands over a valid tensor, which the view goes on to own.
    unsafe {
        let owner = Imported(Some(ManagedTensor::from_raw(raw)));
        let view = raw.read().and_then(|(tensor, flags)| tensor.borrow(flags)).map_err(refusal)?;
        Ok(view.with_owner(Box::new(owner)))
    }
}

/// The tensor in a capsule that no consumer has taken yet.
///
/// # Safety
/// The thread must be attached, and `capsule` an object.
pub(super) unsafe fn unclaimed(capsule: *mut ffi::PyObject) -> Option<RawTensor> {
    // SAFETY: the contract gives an object and an attached thread, and neither call fails for a valid capsule.
    let pointer = |name: *const _| unsafe {
        (ffi::PyCapsule_IsValid(capsule, name) != 0)
            .then(|| NonNull::new(ffi::PyCapsule_GetPointer(capsule, name)))?
    };
    let versioned = pointer(VERSIONED[0].as_ptr()).map(|raw| RawTensor::Versioned(raw.cast()));
    versioned.or_else(|| pointer(UNVERSIONED[0].as_ptr()).map(|raw| RawTensor::Unversioned(raw.cast())))
}

fn contents(capsule: &Bound<'_, PyAny>) -> PyResult<RawTensor> {
    // SAFETY: the object is alive.
    unsafe { unclaimed(capsule.as_ptr()) }.ok_or_else(|| {
        PyBufferError::new_err(format!(
            "__dlpack__ gave a {}, not an unused DLPack capsule",
            type_name(capsule)
        ))
    })
}

/// Takes the tensor out of a capsule from [`request`].
pub fn take(capsule: &Bound<'_, PyAny>) -> PyResult<StridedView> {
    let raw = contents(capsule)?;
    let [_, used] = if matches!(raw, RawTensor::Versioned(_)) { VERSIONED } else { UNVERSIONED };
    // SAFETY: the name lives for ever, and tells the capsule that the tensor is no longer its own.
    unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr());
        adopt(raw)
    }
}

/// Calls `__dlpack__`, which orders `consumer`, if there is one, after the array's own stream.
pub fn request<'py>(object: &Bound<'py, PyAny>, consumer: Option<CUstream>) -> PyResult<Bound<'py, PyAny>> {
    let py = object.py();
    let (kind, index) = object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let stream = consumer.map_or(NO_STREAM, |consumer| consumer.0.addr().max(1) as i64);
    let stream = DeviceId { kind, index }.has_streams().then_some(stream);
    let export_for = |stream: Option<i64>| {
        let keywords = [(intern!(py, "stream"), stream)].into_py_dict(py)?;
        keywords.set_item(intern!(py, "max_version"), (VERSION[0], VERSION[1]))?;
        let export = || object.call_method(intern!(py, "__dlpack__"), (), Some(&keywords));
        match export() {
            // Producers from before DLPack 1.0 do not know the keyword.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                keywords.del_item("max_version").and_then(|()| export())
            }
            outcome => outcome,
        }
    };
    match export_for(stream) {
        // JAX refuses to leave the ordering out.
        Err(error) if stream == Some(NO_STREAM) && error.is_instance_of::<PyException>(py) => {
            export_for(None)
        }
        outcome => outcome,
    }
}

/// Calls `__dlpack__` for work on `stream`. Returns the capsule and, for a default stream, that of the array's
/// device, which is the one that the library has ordered.
pub fn request_for<'py>(
    object: &Bound<'py, PyAny>,
    stream: &cupria::Stream,
) -> PyResult<(Bound<'py, PyAny>, Option<Producer>)> {
    // A capture cannot wait for work outside it.
    let is_capturing = !stream.is_default()
        && detached(object.py(), || {
            // The library has the stream wait for its own work.
            stream.prepare_for_hold_up();
            stream.is_capturing()
        })?;
    let capsule = request(object, (!is_capturing).then_some(stream.raw_for_call()))?;
    // SAFETY: the capsule keeps its tensor valid.
    let (tensor, _) = unsafe { contents(&capsule)?.read() }.or_raise()?;
    let producer = match tensor.device.ordinal() {
        device @ Some(_) if is_capturing => Some(
            Producer::new(CU_STREAM_LEGACY, device).asking(tensor.data.addr() as u64, order_legacy_stream),
        ),
        device @ Some(_) if stream.is_default() => Some(Producer::new(stream.raw_for_call(), device)),
        _ => None,
    };
    Ok((capsule, producer))
}

/// Has the library do, for a launch of the graph, the ordering that the capture could not take.
fn order_legacy_stream(array: &SharedOwner) -> cupria::Result<Option<CUstream>> {
    ask_array(array, |array| request(array, Some(CU_STREAM_LEGACY)).map(|_| Some(CU_STREAM_LEGACY)))
}

/// An array as a kernel's argument, which is valid for as long as the returned capsule lives.
pub fn from_capsule<'py>(
    object: &Bound<'py, PyAny>,
    stream: &cupria::Stream,
) -> PyResult<(ForeignArray, Bound<'py, PyAny>)> {
    let (capsule, producer) = request_for(object, stream)?;
    // SAFETY: the capsule keeps its tensor valid.
    let (tensor, flags) = unsafe { contents(&capsule)?.read() }.or_raise()?;
    // SAFETY: as above.
    let mut array = unsafe { tensor.to_foreign_array() }.or_raise()?;
    (array.is_read_only, array.producer) = (flags & READ_ONLY != 0, producer);
    Ok((array, capsule))
}

/// JAX's capsules do not say that its arrays are read-only.
pub fn is_immutable(array: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(array.get_type().module()?.to_cow()?.starts_with("jaxlib."))
}
