//! `HOST_COPY_FN`, a host function that copies bytes without the GIL, and the record that it is passed.

use cupria::HostCopy;
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyInt};

use crate::error::{OrRaise, expected};
use crate::host_view::HostView;
use crate::memory::Buffer;

/// The address of the C function, which Python wraps as a ctypes function on first use.
#[crate::pyfunction]
pub fn _host_copy_address() -> usize {
    HostCopy::run_packed as *const () as usize
}

fn address(name: &str, side: &Bound<'_, PyAny>, size: usize) -> PyResult<usize> {
    let refusal = || expected(&format!("an address, a Buffer or an array as {name}"), side);
    let (address, room) = if side.is_instance_of::<PyBool>() {
        return Err(refusal());
    } else if side.is_instance_of::<PyInt>() {
        (crate::argument::read(name, side)?, usize::MAX)
    } else if let Ok(buffer) = side.cast::<Buffer>() {
        let buffer = buffer.get().open(side.py())?.buffer.clone();
        let resource = side.getattr("memory_resource")?;
        if !resource.is_none() && !resource.getattr("is_host_accessible")?.is_truthy()? {
            return Err(PyValueError::new_err(format!("{name} is not host-accessible")));
        }
        (buffer.address() as usize, buffer.size())
    } else {
        // A number would give the address of its own value.
        let view = HostView::of(side)
            .ok()
            .filter(|view| !view.is_scalar() || view.format().starts_with(b"T{"))
            .ok_or_else(refusal)?;
        if name == "dst" && view.is_read_only() {
            return Err(PyBufferError::new_err("dst is read-only"));
        }
        (view.address(), view.bytes()?.len())
    };
    if size > room {
        return Err(PyValueError::new_err(format!("nbytes ({size}) exceeds the size of {name} ({room})")));
    }
    Ok(address)
}

/// The `user_data` with which HOST_COPY_FN copies `nbytes` bytes. Keep both sides alive until it has.
#[crate::pyfunction]
pub fn pack_host_copy_args<'py>(
    dst: &Bound<'py, PyAny>,
    src: &Bound<'py, PyAny>,
    nbytes: usize,
) -> PyResult<Bound<'py, PyBytes>> {
    let destination = address("dst", dst, nbytes)?;
    let source = address("src", src, nbytes)?;
    // SAFETY: these are raw addresses, which the Python program must keep valid, as with ctypes.
    let copy = unsafe { HostCopy::new(destination as _, source as _, nbytes) }.or_raise()?;
    Ok(PyBytes::new(dst.py(), &copy.pack()))
}
