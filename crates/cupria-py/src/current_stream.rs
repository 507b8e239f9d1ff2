//! The stream of the innermost `with` block of a stream or a graph builder.
//!
//! The blocks are a chain of `(object, thread, outer chain)` in a context variable, so that each asyncio task has its own.

use cupria_py_interpreter::cell::cached;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use pyo3::{ffi, intern};

use crate::error::OrRaise;
use crate::interrupt::this_thread;

static BLOCKS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

#[inline]
fn chain<'py>(variable: &Bound<'py, PyAny>) -> Option<Bound<'py, PyTuple>> {
    let mut value = std::ptr::null_mut();
    // SAFETY: the object is a context variable, and the result is null or a new reference.
    unsafe {
        ffi::PyContextVar_Get(variable.as_ptr(), std::ptr::null_mut(), &mut value);
        Bound::from_owned_ptr_or_opt(variable.py(), value)?.cast_into().ok()
    }
}

/// The stream or the builder, if this thread is inside such a block.
#[inline(always)]
pub fn innermost(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    let chain = chain(BLOCKS.get(py)?.bind(py))?;
    let [object, thread, _] = chain.as_slice() else { return None };
    // A thread may start with a copy of another's context, and must not join that one's capture.
    (thread.extract().ok() == Some(this_thread())).then(|| object.clone())
}

pub fn enter(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = object.py();
    let make =
        || Ok(py.import("contextvars")?.call_method1("ContextVar", ("cupria's current stream",))?.unbind());
    let variable = cached(py, &BLOCKS, make)?.bind(py);
    variable.call_method1(intern!(py, "set"), ((object, this_thread(), chain(variable)),)).map(drop)
}

/// Generators may end their blocks in any order, so this one need not be the innermost.
pub fn exit(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = object.py();
    let Some(variable) = BLOCKS.get(py).map(|variable| variable.bind(py)) else { return Ok(()) };
    let mut inner = Vec::new();
    let mut rest = chain(variable);
    while let Some(link) = rest.take() {
        rest = link.get_item(2)?.cast_into().ok();
        if link.get_item(0)?.is(object) {
            break;
        }
        inner.push(link);
    }
    for link in inner.into_iter().rev() {
        rest = Some((link.get_item(0)?, link.get_item(1)?, rest).into_pyobject(py)?);
    }
    variable.call_method1(intern!(py, "set"), (rest,)).map(drop)
}

/// The stream for work on `device`, or else on the current one: the innermost block's if that is there, and otherwise
/// the default stream.
pub fn on(py: Python<'_>, device: Option<usize>) -> PyResult<cupria::Stream> {
    let innermost = innermost(py);
    let given = innermost.as_ref().map(crate::stream::accept).transpose()?.map(|stream| stream.clone());
    let find = || {
        let device = device.map(cupria::Device::new).transpose()?;
        let stream = given.as_ref().unwrap_or(cupria::Stream::default_stream());
        let stream = stream.bind_to(device.map_or_else(cupria::Device::current_or_first, Ok)?)?;
        match device {
            Some(device) if stream.device()? != device => cupria::Stream::default_stream().bind_to(device),
            _ => Ok(stream),
        }
    };
    py.detach(find).or_raise()
}
