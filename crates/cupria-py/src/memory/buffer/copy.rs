//! A buffer's copies, to and from another buffer or any array.

use cupria_py_interpreter::parameters::{Given, Nothing, present, required};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PySlice;

use super::Buffer;
use crate::error::detached;
use crate::foreign::torch::copy::{CheckedCopy, may_concern_buffers};
use crate::memory::MemoryResource;
use crate::memory::batch::read_options;
use crate::stream;
use crate::tuning::watch;

impl Buffer {
    #[inline(always)]
    pub(super) fn copy_to<'py>(
        this: &Bound<'py, Self>,
        [dst, stream, options]: Given<'_, 'py, 3>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let source = this;
        let this = this.get();
        let stream = required(stream, "stream")?;
        let no_resource = || PyValueError::new_err("dst is needed, since this buffer has no memory resource");
        let destination = match present(dst) {
            Some(destination) => destination.clone(),
            None => {
                let resource = this.open(py)?.resource.as_ref().ok_or_else(no_resource)?.bind(py).clone();
                let new = MemoryResource::dispatch_allocate(resource, this.range.1, stream)?;
                // A resource may round the size up.
                let is_larger = new.cast::<Self>()?.get().range.1 > this.range.1;
                if is_larger { new.get_item(PySlice::new(py, 0, this.range.1 as isize, 1))? } else { new }
            }
        };
        match destination.cast::<Self>() {
            Ok(destination) => {
                watch::before_write(destination)?;
                Self::copy(source, destination, stream, options)
            }
            Err(_) => {
                let checked = CheckedCopy::new(source, &destination)?;
                this.copy_with_array("dst", &destination, stream, options, checked, |buffer, view, stream| {
                    watch::before_write_to(view).and_then(|()| buffer.copy_to_view(view, stream))
                })
            }
        }?;
        Ok(destination)
    }

    #[inline(always)]
    pub(super) fn copy_from(
        this: &Bound<'_, Self>,
        [src, stream, options]: Given<'_, '_, 3>,
    ) -> PyResult<Nothing> {
        watch::before_write(this)?;
        let source = required(src, "src")?;
        let stream = required(stream, "stream")?;
        match source.cast::<Self>() {
            Ok(source) => Self::copy(source, this, stream, options),
            Err(_) => {
                let checked = CheckedCopy::new(source, this)?;
                this.get().copy_with_array(
                    "src",
                    source,
                    stream,
                    options,
                    checked,
                    cupria::Buffer::copy_from_view,
                )
            }
        }?;
        Ok(None)
    }

    #[inline(never)]
    fn copy_with_array(
        &self,
        name: &str,
        array: &Bound<'_, PyAny>,
        stream: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
        checked: CheckedCopy<'_>,
        copy: fn(&cupria::Buffer, &cupria::StridedView, &cupria::Stream) -> cupria::Result<()>,
    ) -> PyResult<()> {
        if present(options).is_some() {
            return Err(crate::argument::wrong(name, "a Buffer, since options were given", array));
        }
        let buffer = &self.open(array.py())?.buffer;
        let stream = &*stream::accept(stream)?;
        crate::view::with_array(name, array, stream, |view| copy(buffer, view, stream))?;
        checked.note_enqueued(stream)
    }

    #[inline(always)]
    fn copy<'py>(
        source: &Bound<'py, Self>,
        destination: &Bound<'py, Self>,
        stream: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let checked = may_concern_buffers().then(|| CheckedCopy::new(source, destination)).transpose()?;
        Self::enqueue_copy(source.get(), destination.get(), stream, options)?;
        checked.map_or(Ok(()), |checked| checked.note_enqueued(&*stream::accept(stream)?))
    }

    #[inline(always)]
    fn enqueue_copy(
        source: &Self,
        destination: &Self,
        stream: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        if let Some(options) = present(options) {
            return copy_with_options(source, destination, stream, options);
        }
        let py = stream.py();
        let source = &source.open(py)?.buffer;
        let destination = &destination.open(py)?.buffer;
        let stream = &*stream::accept(stream)?;
        detached(py, || destination.copy_from(source, stream))
    }
}

#[inline(never)]
fn copy_with_options(
    source: &Buffer,
    destination: &Buffer,
    stream: &Bound<'_, PyAny>,
    options: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let py = stream.py();
    let options = read_options(options)?;
    let source = &source.open(py)?.buffer;
    let destination = &destination.open(py)?.buffer;
    let stream = &*stream::accept(stream)?;
    detached(py, || destination.copy_from_with(source, options, stream))
}
