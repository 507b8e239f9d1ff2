//! `GraphicsResource`.

use std::sync::{Arc, Weak};

use cupria::texture::{self, GraphicsMapping, GraphicsUse};
use cupria_py_interpreter::cell::{Closable, Guarded};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use super::OpaqueArray;
use crate::error::{detached, no_constructor};
use crate::interpreter::PythonOwner;
use crate::memory::Buffer;
use crate::stream;

/// Ends a mapping when the buffer or the array that holds this is closed. Views of them must not prolong
/// it, since programs draw with OpenGL while such a variable is still in scope.
#[pyclass(frozen, module = "cupria.core")]
struct UnmapOnClose(Arc<GraphicsMapping>);

impl Drop for UnmapOnClose {
    fn drop(&mut self) {
        GraphicsMapping::clone(&self.0).end_or_warn();
    }
}

/// An OpenGL buffer or image that is registered with CUDA. Make one with `from_gl_buffer` or `from_gl_image`,
/// and use it on a thread where its OpenGL context is current.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct GraphicsResource {
    inner: Closable<texture::GraphicsResource>,
    /// The stream on which a `with` block maps it.
    stream: Option<cupria::Stream>,
    /// The latest mapping, and the buffer or array that it was given as.
    latest: Guarded<Option<(Weak<GraphicsMapping>, Arc<PythonOwner>)>>,
}

fn uses(flags: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<GraphicsUse>> {
    let names: Vec<String> = match flags {
        None => Vec::new(),
        Some(flag) if flag.is_instance_of::<PyString>() => vec![flag.extract()?],
        Some(flags) => crate::argument::items("flags", flags)?.iter().map(ToString::to_string).collect(),
    };
    let read = |name: &String| match name.as_str() {
        "read_only" => Ok(GraphicsUse::ReadOnly),
        "write_discard" => Ok(GraphicsUse::WriteDiscard),
        "surface_load_store" => Ok(GraphicsUse::Surfaces),
        "texture_gather" => Ok(GraphicsUse::TextureGather),
        _ => Err(PyValueError::new_err(format!(
            "Unknown register flag {name:?}; the flags are none, read_only, write_discard, surface_load_store and texture_gather"
        ))),
    };
    names.iter().filter(|name| *name != "none").map(read).collect()
}

impl GraphicsResource {
    fn register(
        py: Python<'_>,
        stream: Option<cupria::Stream>,
        register: impl FnOnce(&cupria::Context) -> cupria::Result<texture::GraphicsResource> + Send,
    ) -> PyResult<Self> {
        let resource = detached(py, || register(&cupria::Context::current_or_first()?))?;
        Ok(Self { inner: Closable::new(resource), stream, latest: Guarded::default() })
    }

    /// Maps the resource, and gives what `take` makes of the mapping to `wrap`, with the owner that unmaps it.
    fn lend<'py, T: Send>(
        &self,
        py: Python<'py>,
        stream: &cupria::Stream,
        take: impl FnOnce(&GraphicsMapping) -> cupria::Result<T> + Send,
        wrap: impl FnOnce(T, Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let resource = &*self.inner.open(py, "GraphicsResource")?;
        let (taken, mapping) = detached(py, || {
            resource.map(stream).and_then(|mapping| Ok((take(&mapping)?, Arc::new(mapping))))
        })?;
        let weak = Arc::downgrade(&mapping);
        let object = wrap(taken, Bound::new(py, UnmapOnClose(mapping))?.into_any())?;
        drop(self.latest.replace(py, Some((weak, Arc::new(PythonOwner::new(&object))))));
        Ok(object)
    }

    fn lend_buffer<'py>(&self, py: Python<'py>, stream: &cupria::Stream) -> PyResult<Bound<'py, PyAny>> {
        self.lend(py, stream, GraphicsMapping::buffer, |buffer, unmap_on_close| {
            Bound::new(py, Buffer::assemble(buffer, None, Some(unmap_on_close))).map(Bound::into_any)
        })
    }

    fn end_mapping(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let Some((mapping, object)) = self.latest.get(py) else { return Ok(()) };
        if let Some(mapping) = mapping.upgrade() {
            let stream = stream.map(stream::accept).transpose()?;
            let stream = stream.as_deref();
            detached(py, || mapping.end(stream))?;
        }
        drop(self.latest.replace(py, None));
        object.bind(py).call_method0("close").map(drop)
    }
}

#[crate::pymethods]
impl GraphicsResource {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("GraphicsResource", "from_gl_buffer or from_gl_image")
    }

    /// Registers a buffer object. `flags` are one or more of "none", "read_only" and "write_discard". With a
    /// `stream`, a `with` block maps it and gives the `Buffer`; without, it gives the resource and closes it.
    #[classmethod]
    #[pyo3(signature = (gl_buffer, *, flags=None, stream=None))]
    fn from_gl_buffer(
        class: &Bound<'_, PyType>,
        gl_buffer: u32,
        flags: Option<&Bound<'_, PyAny>>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let uses = uses(flags)?;
        let stream = stream.map(stream::accept).transpose()?.as_deref().cloned();
        Self::register(class.py(), stream, |context| {
            texture::GraphicsResource::from_gl_buffer(context, gl_buffer, &uses)
        })
    }

    /// Registers a texture or a renderbuffer. `flags` may also be "surface_load_store" and "texture_gather".
    #[classmethod]
    #[pyo3(signature = (image, target, *, flags=None))]
    fn from_gl_image(
        class: &Bound<'_, PyType>,
        image: u32,
        target: u32,
        flags: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let uses = uses(flags)?;
        Self::register(class.py(), None, |context| {
            texture::GraphicsResource::from_gl_image(context, image, target, &uses)
        })
    }

    /// Takes a buffer object from OpenGL, until the `Buffer` is closed.
    #[pyo3(signature = (*, stream))]
    fn map<'py>(&self, stream: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.lend_buffer(stream.py(), &*stream::accept(stream)?)
    }

    /// Takes an image from OpenGL, until the `OpaqueArray` of one level and one layer or face is closed.
    #[pyo3(signature = (*, stream, level=0, layer=0))]
    fn map_array<'py>(
        &self,
        stream: &Bound<'py, PyAny>,
        level: u32,
        layer: u32,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = stream.py();
        let wrap = |array, unmap_on_close| {
            Bound::new(py, OpaqueArray::wrap(array, Some(PythonOwner::new(&unmap_on_close))))
                .map(Bound::into_any)
        };
        self.lend(py, &*stream::accept(stream)?, |mapping| mapping.array(level, layer), wrap)
    }

    /// Gives the resource back to OpenGL, after the work that used it, and closes what it was mapped as.
    #[pyo3(signature = (*, stream=None))]
    fn unmap(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        if !self.inner.open(py, "GraphicsResource")?.is_mapped() {
            return Err(PyRuntimeError::new_err("the GraphicsResource is not mapped"));
        }
        self.end_mapping(py, stream)
    }

    /// Unmaps the resource, on `stream` if one is given, and unregisters it.
    #[pyo3(signature = (stream=None))]
    fn close(&self, py: Python<'_>, stream: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        self.end_mapping(py, stream).map(|()| self.inner.close(py))
    }

    fn __enter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        match &this.get().stream {
            Some(stream) => this.get().lend_buffer(this.py(), stream),
            None => Ok(this.clone().into_any()),
        }
    }

    #[allow(unused_variables, reason = "the names are part of the signature")]
    fn __exit__(
        &self,
        exc_type: &Bound<'_, PyAny>,
        exc_val: &Bound<'_, PyAny>,
        exc_tb: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        let py = exc_type.py();
        if self.stream.is_some() { self.end_mapping(py, None) } else { self.close(py, None) }.map(|()| false)
    }

    /// Whether CUDA has it at present.
    #[getter]
    fn is_mapped(&self, py: Python<'_>) -> bool {
        self.inner.try_open(py).is_some_and(|resource| resource.is_mapped())
    }

    /// Whether `close` has been called.
    #[getter]
    fn is_closed(&self) -> bool {
        self.inner.is_closed()
    }

    /// The driver's handle; 0 once closed.
    #[getter]
    fn handle(&self, py: Python<'_>) -> usize {
        self.inner.try_open(py).map_or(0, |resource| resource.raw().0 as usize)
    }

    /// Another name for `handle`.
    #[getter]
    fn resource_handle(&self, py: Python<'_>) -> usize {
        self.handle(py)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let state = match (self.is_closed(), self.is_mapped(py)) {
            (true, _) => " closed",
            (_, true) => " mapped",
            _ => "",
        };
        format!("<GraphicsResource handle={:#x}{state}>", self.handle(py))
    }
}
