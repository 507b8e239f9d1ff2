//! A view or a buffer as a DLPack capsule.

use cupria::dlpack::{DeviceId, ManagedTensor, RawTensor, VERSION};
use cupria::{DataType, Placement, StridedLayout, StridedView};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use super::ConsumerStream;
use super::abi::{UNVERSIONED, VERSIONED};
use super::import::unclaimed;
use super::refusal;
use crate::error::{OrRaise, detached};
use crate::foreign::owner_of_stream;
use crate::interpreter::PythonOwner;

pub fn device_of(placement: Placement) -> (i32, i32) {
    let DeviceId { kind, index } = placement.into();
    (kind, index)
}

/// # Safety
/// Only Python may call this, as the destructor of a capsule from [`Request::capsule`].
unsafe extern "C" fn delete_if_unclaimed(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer that takes over the tensor renames the capsule, so an unclaimed one still owns it.
    drop(unsafe { unclaimed(capsule).map(|raw| ManagedTensor::from_raw(raw)) });
}

/// Refuses an export that would need a copy of the memory, which is on `device`.
pub fn check_is_in_place(
    device: (i32, i32),
    dl_device: Option<&Bound<'_, PyAny>>,
    copy: Option<bool>,
) -> PyResult<()> {
    if copy == Some(true) {
        return Err(PyBufferError::new_err(
            "copy=True is not supported: memory is only exported where it is",
        ));
    }
    match dl_device.filter(|wanted| wanted.extract().ok() != Some(device)) {
        Some(wanted) => Err(PyBufferError::new_err(format!(
            "dl_device must be None or ({}, {}), got {}: memory is only exported where it is",
            device.0,
            device.1,
            wanted.repr()?
        ))),
        None => Ok(()),
    }
}

/// What a consumer asks of `__dlpack__`.
pub struct Request {
    pub consumer: Option<ConsumerStream>,
    names_stream: bool,
    is_versioned: bool,
}

impl Request {
    pub fn new(stream: Option<&Bound<'_, PyAny>>, max_version: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let read_version = |version: &Bound<'_, PyAny>| {
            let malformed =
                |_| PyBufferError::new_err(format!("max_version must be a pair of ints, got {version}"));
            version.extract::<(u32, u32)>().map_err(malformed)
        };
        let (major, _) = max_version.map_or(Ok((0, 0)), read_version)?;
        let consumer = super::consumer("stream", stream)
            .map_err(|_| PyBufferError::new_err("stream must be None, -1 or a stream's handle"))?;
        let names_stream = stream.is_some_and(|stream| !stream.is_none());
        Ok(Self { consumer, names_stream, is_versioned: major >= VERSION[0] })
    }

    /// The stream on which the consumer will use memory on `device`. With none named, it reads pinned memory on the host.
    pub fn stream_for(&self, device: DeviceId) -> Option<ConsumerStream> {
        self.consumer.filter(|_| device.has_streams() || (self.names_stream && device.is_device_accessible()))
    }

    /// A capsule that keeps alive whatever `view` does.
    pub fn capsule<'py>(&self, py: Python<'py>, view: &StridedView) -> PyResult<Bound<'py, PyAny>> {
        let managed = if self.is_versioned { view.to_dlpack() } else { view.to_unversioned_dlpack() }
            .map_err(refusal)?;
        let (pointer, [name, _]) = match managed.as_raw() {
            RawTensor::Versioned(raw) => (raw.as_ptr().cast(), VERSIONED),
            RawTensor::Unversioned(raw) => (raw.as_ptr().cast(), UNVERSIONED),
        };
        // SAFETY: the name lives for ever, and the capsule owns the tensor once it exists.
        let capsule = unsafe {
            Bound::from_owned_ptr_or_err(
                py,
                ffi::PyCapsule_New(pointer, name.as_ptr(), Some(delete_if_unclaimed)),
            )
        };
        capsule.inspect(|_| _ = managed.into_raw())
    }
}

/// The view to export to a consumer that works on this stream.
pub fn used_on(py: Python<'_>, view: &StridedView, consumer: ConsumerStream) -> PyResult<StridedView> {
    let device =
        || view.device().ordinal().or_else(|| Some(cupria::Device::current_or_first().ok()?.ordinal()));
    let owner = (!consumer.wrap(None).is_default())
        .then(device)
        .flatten()
        .and_then(|device| owner_of_stream(py, consumer.raw(), device));
    let consumer = consumer.wrap(owner.map(|owner| Box::new(PythonOwner::new(&owner)) as _));
    detached(py, || view.used_on(&consumer))
}

/// A buffer as a vector of int8.
pub fn export<'py>(
    py: Python<'py>,
    buffer: &cupria::Buffer,
    placement: Placement,
    request: &Request,
) -> PyResult<Bound<'py, PyAny>> {
    let layout = StridedLayout::row_major(&[buffer.size() as i64], 1).or_raise()?;
    // SAFETY: the placement is the buffer's.
    let view = unsafe { StridedView::from_buffer_in(placement, buffer.clone(), layout, Some(DataType::I8)) }
        .or_raise()?;
    let Some(consumer) = request.stream_for(view.device()) else { return request.capsule(py, &view) };
    order_after_buffer(py, &view, consumer)?;
    request.capsule(py, &used_on(py, &view, consumer)?)
}

/// Orders later work on `consumer` after the work on the streams of the view's buffer.
pub fn order_after_buffer(py: Python<'_>, view: &StridedView, consumer: ConsumerStream) -> PyResult<()> {
    // SAFETY: there is no producer.
    detached(py, || unsafe { view.hand_over(None, &consumer.wrap(None)) })
}
