//! Copies between views, and any array as one end of a copy.

use cupria::StridedView;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

use super::StridedMemoryView;
use crate::error::{OrRaise, detached};
use crate::foreign::numpy;
use crate::host_view::HostView;
use crate::interpreter::PythonOwner;
use crate::stream;

/// Once a blocking copy is enqueued, its wait cannot be given up: the array must outlive it.
fn wait_before_copy(stream: &cupria::Stream) -> cupria::Result<()> {
    if stream.is_capturing()? { Ok(()) } else { stream.wait_interruptibly() }
}

/// Runs `work` without the GIL on any array or bytes-like object, as a view for a blocking copy on `stream`.
pub fn with_array(
    name: &str,
    object: &Bound<'_, PyAny>,
    stream: &cupria::Stream,
    work: impl FnOnce(&StridedView) -> cupria::Result<()> + Send,
) -> PyResult<()> {
    let py = object.py();
    let work = |view: &StridedView| wait_before_copy(stream).and_then(|()| work(view));
    let has = |protocol| object.hasattr(protocol);
    if has("__array_interface__")? || has("__dlpack__")? || has("__cuda_array_interface__")? {
        match StridedMemoryView::for_later_use(object) {
            Ok(view) => {
                let view = StridedMemoryView::for_copy(&view, stream)?;
                return detached(py, || work(&view));
            }
            // A view's strides count elements, but a copy needs only the bytes.
            Err(_) if numpy::is_plain_data(object)? => {}
            Err(error) => return Err(error),
        }
    }
    if !HostView::is_offered_by(object) {
        return Err(crate::argument::wrong(name, "a Buffer, an array or a bytes-like object", object));
    }
    // A graph outlasts the call, and a bytearray may be resized unless something goes on viewing it.
    let viewing = PyMemoryView::from(object).map_or_else(|_| object.clone(), Bound::into_any);
    // SAFETY: the view goes on to hold the object, in a form that keeps its memory in place.
    let view = unsafe { HostView::of(object)?.strided() }?.with_owner(Box::new(PythonOwner::new(&viewing)));
    detached(py, || work(&view))
}

impl StridedMemoryView {
    pub(super) fn copy(
        source: &Bound<'_, Self>,
        destination: &Bound<'_, Self>,
        stream: Option<&Bound<'_, PyAny>>,
        blocking: Option<bool>,
    ) -> PyResult<()> {
        let py = source.py();
        let from = &source.get().view;
        let to = &destination.get().view;
        to.check_copy_from(from).or_raise()?;
        if let (None, Some(from), Some(to)) = (to.data_type(), &source.get().dtype, &destination.get().dtype)
            && from.bind(py).ne(to)?
        {
            return Err(PyValueError::new_err(format!("the source holds {from} and the destination {to}")));
        }
        let stream = match stream {
            Some(stream) => cupria::Stream::clone(&*stream::accept(stream)?),
            None => detached(py, || to.default_copy_stream(from))?,
        };
        crate::tuning::watch::before_write(destination)?;
        let from = Self::for_copy(source, &stream)?;
        let to = Self::for_copy(destination, &stream)?;
        let is_blocking = blocking.unwrap_or(!(from.device().has_streams() && to.device().has_streams()));
        let copy = || {
            if is_blocking {
                wait_before_copy(&stream)?;
            }
            to.copy_from(&from, &stream).and_then(|()| if is_blocking { stream.sync() } else { Ok(()) })
        };
        let checked = crate::foreign::torch::copy::CheckedCopy::new(source, destination)?;
        detached(py, copy)?;
        checked.note_enqueued(&stream)
    }
}
