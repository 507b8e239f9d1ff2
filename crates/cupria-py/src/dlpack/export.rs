//! A buffer as a DLPack capsule.

use cupria::Placement;
use cupria_sys::driver::CUstream;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use super::abi::{self, Managed, Tensor, Unversioned, Versioned};
use crate::error::detached;

/// What a consumer passes as its stream to say that it needs no ordering.
const NO_STREAM: i64 = -1;

pub fn device_of(placement: Placement) -> (i32, i32) {
    match placement {
        Placement::Device(device) => (abi::DEVICE_CUDA, device.ordinal() as i32),
        Placement::PinnedHost => (abi::DEVICE_CUDA_HOST, 0),
        Placement::Managed(_) => (abi::DEVICE_CUDA_MANAGED, 0),
        _ => (abi::DEVICE_CPU, 0),
    }
}

/// The managed tensor comes first, so that a pointer to it is a pointer to all of this.
#[repr(C)]
struct Exported<M> {
    managed: M,
    shape_and_stride: [i64; 2],
    buffer: cupria::Buffer,
}

/// # Safety
/// `managed` must come from [`capsule`], and not be used again.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: the caller vouches for it.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

/// # Safety
/// Only Python may call this, as the destructor of a capsule from [`capsule`].
unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer that takes over the tensor renames the capsule, so one with this name still owns it.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::CAPSULE.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::CAPSULE.as_ptr()).cast());
        }
    }
}

fn capsule<'py, M: Managed>(
    py: Python<'py>,
    buffer: &cupria::Buffer,
    placement: Placement,
) -> PyResult<Bound<'py, PyAny>> {
    let (device_type, device_id) = device_of(placement);
    let exported = Box::into_raw(Box::<Exported<M>>::new_uninit()).cast::<Exported<M>>();
    // SAFETY: `exported` is a fresh allocation that is written before use, and that the capsule then owns.
    unsafe {
        let shape = (&raw const (*exported).shape_and_stride).cast::<i64>();
        let tensor = Tensor {
            data: buffer.address() as _,
            device_type,
            device_id,
            ndim: 1,
            type_code: abi::TYPE_INT,
            bits: 8,
            lanes: 1,
            shape,
            strides: shape.add(1),
            byte_offset: 0,
        };
        let managed = M::new(tensor, Some(delete::<M>));
        exported.write(Exported {
            managed,
            shape_and_stride: [buffer.size() as i64, 1],
            buffer: buffer.clone(),
        });
        let capsule = ffi::PyCapsule_New(exported.cast(), M::CAPSULE.as_ptr(), Some(delete_if_unused::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete::<M>(exported.cast()))
    }
}

pub fn export<'py>(
    py: Python<'py>,
    buffer: &cupria::Buffer,
    placement: Placement,
    consumer: Option<i64>,
    max_version: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let read_version = |version: &Bound<'_, PyAny>| {
        let malformed =
            |_| PyBufferError::new_err(format!("max_version must be a pair of ints, got {version}"));
        version.extract::<(u32, u32)>().map_err(malformed)
    };
    let (major, _) = max_version.map_or(Ok((0, 0)), read_version)?;
    // DLPack numbers the default streams as the driver does, and means the legacy one by `None`.
    let consumer = match consumer.unwrap_or(1) {
        NO_STREAM => None,
        ..0 => return Err(PyBufferError::new_err("stream must be None, -1 or a stream's handle")),
        handle => Some(CUstream(handle as _)),
    };
    if let (Placement::Device(device), Some(consumer)) = (placement, consumer) {
        detached(py, || {
            let is_current = cupria::Device::current()? == Some(device);
            let _scope = if is_current { None } else { Some(device.primary_context()?.enter()?) };
            // SAFETY: the protocol promises a live stream.
            buffer.hand_over_to(&unsafe { cupria::Stream::from_raw(consumer, None) })
        })?;
    }
    if major >= abi::MAJOR_VERSION {
        capsule::<Versioned>(py, buffer, placement)
    } else {
        capsule::<Unversioned>(py, buffer, placement)
    }
}
