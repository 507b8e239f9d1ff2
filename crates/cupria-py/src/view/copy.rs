//! Copies between views, and any array as one end of a copy.

use cupria::StridedView;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::construct::Protocol;
use super::{StridedMemoryView, in_place};
use crate::error::{OrRaise, detached, expected};
use crate::foreign::numpy;
use crate::host_view::HostView;
use crate::stream;

/// Runs `work` without the GIL on any array or bytes-like object, whose contents are ready for `stream`.
/// The view keeps nothing alive.
pub fn with_array(
    object: &Bound<'_, PyAny>,
    stream: &cupria::Stream,
    work: impl FnOnce(&StridedView) -> cupria::Result<()> + Send,
) -> PyResult<()> {
    let py = object.py();
    let has = |protocol| object.hasattr(protocol);
    if has("__array_interface__")? || has("__dlpack__")? || has("__cuda_array_interface__")? {
        // A copy needs no import of `cupria.core.utils`.
        in_place::install(py)?;
        match StridedMemoryView::of(object, Protocol::Any, Some(stream.raw())) {
            Ok(view) => {
                let view = &view.get().view;
                return detached(py, || work(view));
            }
            // A view's strides count elements, but a copy needs only the bytes.
            Err(_) if numpy::is_plain_data(object)? => {}
            Err(error) => return Err(error),
        }
    }
    if !HostView::is_offered_by(object) {
        return Err(expected("a Buffer, an array or a bytes-like object", object));
    }
    let exported = HostView::of(object)?;
    // SAFETY: `exported` outlives the call, and `work` keeps the view no longer.
    let view = unsafe { exported.strided() }?;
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
        let (from, to) = (Self::held(source)?, Self::held(destination)?);
        let (source, destination) = (source.get(), destination.get());
        to.check_copy_from(&from).or_raise()?;
        if let (None, Some(from), Some(to)) = (to.data_type(), &source.dtype, &destination.dtype)
            && from.bind(py).ne(to)?
        {
            return Err(PyValueError::new_err(format!("the source holds {from} and the destination {to}")));
        }
        let stream = match stream {
            Some(stream) => cupria::Stream::clone(&*stream::accept(stream)?),
            None => detached(py, || to.default_copy_stream(&from))?,
        };
        source.order(py, stream.raw())?;
        destination.order(py, stream.raw())?;
        let is_blocking = blocking.unwrap_or(!(from.device().has_streams() && to.device().has_streams()));
        detached(py, || {
            to.copy_from(&from, &stream).and_then(|()| if is_blocking { stream.sync() } else { Ok(()) })
        })
    }
}
