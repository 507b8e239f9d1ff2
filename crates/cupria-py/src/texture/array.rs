//! `OpaqueArray` and `MipmappedArray`.

use cupria::texture::{self, ArrayOptions};
use cupria_py_interpreter::cell::Closable;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::closable_methods;
use super::options::{ARRAY_OPTIONS, FORMAT, MIPMAP_OPTIONS, count, read_array, read_mipmap};
use crate::device::Device;
use crate::error::detached;
use crate::foreign::torch::copy::CheckedCopy;
use crate::host_view::HostView;
use crate::interpreter::PythonOwner;
use crate::memory::Buffer;
use crate::stream;
use crate::tuning::watch;

/// Memory with no address, laid out for textures and surfaces. Get one from `Device.create_opaque_array`.
#[pyclass(frozen, weakref, module = "cupria.core.texture")]
pub struct OpaqueArray {
    /// With what ends an OpenGL mapping, if the array is of one.
    inner: Closable<(texture::OpaqueArray, Option<PythonOwner>)>,
    raw: u64,
    device: cupria::Device,
    options: ArrayOptions,
}

/// Arrays that halve from one level to the next. Get one from `Device.create_mipmapped_array`.
#[pyclass(frozen, weakref, module = "cupria.core.texture")]
pub struct MipmappedArray {
    inner: Closable<texture::MipmappedArray>,
    raw: u64,
    device: cupria::Device,
    options: ArrayOptions,
    levels: u32,
}

impl OpaqueArray {
    pub fn create(device: &Device, options: &Bound<'_, PyAny>) -> PyResult<Self> {
        let read = read_array(&ARRAY_OPTIONS.coerce(options)?)?;
        Ok(Self::wrap(device.in_context(options.py(), |context| context.create_array(read))?, None))
    }

    pub(super) fn wrap(array: texture::OpaqueArray, unmap_on_close: Option<PythonOwner>) -> Self {
        let raw = array.raw().0 as u64;
        let device = array.context().device();
        let options = array.options();
        Self { inner: Closable::new((array, unmap_on_close)), raw, device, options }
    }

    pub fn shared(&self, py: Python<'_>) -> PyResult<texture::OpaqueArray> {
        Ok(self.inner.open(py, "OpaqueArray")?.0.clone())
    }

    fn copy<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
        stream: &Bound<'_, PyAny>,
        is_inward: bool,
    ) -> PyResult<()> {
        let stream = &*stream::accept(stream)?;
        let checked = if is_inward { CheckedCopy::new(other, this) } else { CheckedCopy::new(this, other) }?;
        this.get().enqueue_copy(other, stream, is_inward)?;
        checked.note_enqueued(stream)
    }

    fn enqueue_copy(
        &self,
        other: &Bound<'_, PyAny>,
        stream: &cupria::Stream,
        is_inward: bool,
    ) -> PyResult<()> {
        let py = other.py();
        let array = &self.inner.open(py, "OpaqueArray")?.0;
        if is_inward {
            watch::before_work(py, |journal| journal.save_opaque(array).map(|()| Vec::new()))?;
        }
        if let Ok(buffer) = other.cast::<Buffer>() {
            if !is_inward {
                watch::before_write(buffer)?;
            }
            let buffer = &buffer.get().open(py)?.buffer;
            return detached(py, || {
                if is_inward { array.copy_from(buffer, stream) } else { array.copy_to(buffer, stream) }
            });
        }
        if !is_inward && HostView::of(other).is_ok_and(|view| view.is_read_only()) {
            return Err(PyBufferError::new_err("dst is read-only"));
        }
        let copy = |view: &cupria::StridedView| {
            if is_inward {
                array.copy_from_view(view, stream)?;
            } else {
                watch::before_write_to(view)?;
                array.copy_to_view(view, stream)?;
            }
            if stream.is_capturing()? { Ok(()) } else { stream.sync() }
        };
        crate::view::with_array(if is_inward { "src" } else { "dst" }, other, stream, copy)
    }
}

impl MipmappedArray {
    pub fn create(device: &Device, options: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = options.py();
        let (options, levels) = read_mipmap(&MIPMAP_OPTIONS.coerce(options)?)?;
        let array = device.in_context(py, |context| context.create_mipmapped_array(options, levels))?;
        let raw = array.raw().0 as u64;
        let device = array.context().device();
        Ok(Self { inner: Closable::new(array), raw, device, options, levels })
    }

    pub(super) fn shared(&self, py: Python<'_>) -> PyResult<texture::MipmappedArray> {
        Ok(self.inner.open(py, "MipmappedArray")?.clone())
    }
}

macro_rules! array_methods {
    ($class:ident from $source:literal { $($methods:tt)* }) => {
        closable_methods!($class from $source {
            /// The width, and then the height and the depth if there are any.
            #[getter]
            fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
                PyTuple::new(py, self.options.shape())
            }

            /// The type of each channel.
            #[getter]
            fn format<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
                FORMAT.member(py, self.options.texel().format())
            }

            /// The channels of an element.
            #[getter]
            fn num_channels(&self) -> u32 {
                self.options.texel().channels()
            }

            /// Whether surfaces may use it.
            #[getter]
            fn is_surface_load_store(&self) -> bool {
                self.options.allows_surfaces()
            }

            fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
                let shape = this.getattr("shape")?;
                let format = this.getattr("format")?.getattr("name")?;
                let levels = this.getattr_opt("num_levels")?.map_or(String::new(), |count| format!(", num_levels={count}"));
                let class = stringify!($class);
                let channels = this.get().num_channels();
                Ok(format!("{class}(shape={shape}, format={format}, num_channels={channels}{levels})"))
            }

            $($methods)*
        });
    };
}

array_methods!(OpaqueArray from "Device.create_opaque_array" {
    /// The bytes of an element.
    #[getter]
    fn element_bytes(&self) -> usize {
        self.options.texel().size()
    }

    /// The bytes of all elements, packed.
    #[getter]
    fn size_bytes(&self) -> usize {
        self.options.size()
    }

    /// Enqueues the filling of the array from the first `size_bytes` of `src`. Unless that is a `Buffer`,
    /// the copy has finished when this returns.
    #[pyo3(signature = (src, *, stream))]
    fn copy_from<'py>(this: &Bound<'py, Self>, src: &Bound<'py, PyAny>, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        Self::copy(this, src, stream, true)
    }

    /// Enqueues a copy of the array to the start of `dst`, and returns that. Unless it is a `Buffer`, the
    /// copy has finished when this returns.
    #[pyo3(signature = (dst, *, stream))]
    fn copy_to<'py>(this: &Bound<'py, Self>, dst: Bound<'py, PyAny>, stream: &Bound<'_, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        Self::copy(this, &dst, stream, false).map(|()| dst)
    }
});

array_methods!(MipmappedArray from "Device.create_mipmapped_array" {
    /// The number of levels that was asked for. None is made past the one that has a single element.
    #[getter]
    fn num_levels(&self) -> u32 {
        self.levels
    }

    /// One level, which keeps the whole mipmap alive.
    fn get_level(&self, py: Python<'_>, level: i128) -> PyResult<OpaqueArray> {
        let array = self.shared(py)?;
        let level = count("level", level, 0)?;
        Ok(OpaqueArray::wrap(detached(py, || array.level(level))?, None))
    }
});
