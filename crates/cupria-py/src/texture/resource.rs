//! `ResourceDescriptor`.

use cupria::texture::{Texel, TextureResource};
use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{PyTraverseError, PyVisit};

use super::options::{FORMAT, count, read_texel};
use super::{MipmappedArray, OpaqueArray};
use crate::error::{OrRaise, no_constructor};
use crate::memory::Buffer;

#[derive(Clone, Copy)]
enum Kind {
    Array,
    Mipmap,
    Linear(Texel, usize),
    /// The width, the height and the pitch.
    Pitched(Texel, [usize; 3]),
}

/// The memory for a texture or a surface. Make one with a class method.
#[pyclass(frozen, weakref, module = "cupria.core.texture")]
pub struct ResourceDescriptor {
    /// The array or the buffer. Only textures and surfaces keep its memory past its `close()`.
    #[pyo3(get)]
    source: Py<PyAny>,
    kind: Kind,
}

impl ResourceDescriptor {
    fn checked(source: &Bound<'_, PyAny>, kind: Kind) -> PyResult<Self> {
        let descriptor = Self { source: source.clone().unbind(), kind };
        descriptor.resolve(source.py()).map(|_| descriptor)
    }

    pub(super) fn resolve(&self, py: Python<'_>) -> PyResult<TextureResource> {
        let source = self.source.bind(py);
        let buffer = || PyResult::Ok(source.cast::<Buffer>()?.get().open(py)?.buffer.clone());
        match self.kind {
            Kind::Array => source.cast::<OpaqueArray>()?.get().shared(py).map(Into::into),
            Kind::Mipmap => source.cast::<MipmappedArray>()?.get().shared(py).map(Into::into),
            Kind::Linear(texel, size) => TextureResource::linear(&buffer()?, texel, size).or_raise(),
            Kind::Pitched(texel, [width, height, pitch]) => {
                TextureResource::pitched(&buffer()?, texel, width, height, pitch).or_raise()
            }
        }
    }

    fn texel(&self) -> Option<Texel> {
        if let Kind::Linear(texel, _) | Kind::Pitched(texel, _) = self.kind { Some(texel) } else { None }
    }

    fn image(&self, index: usize) -> Option<usize> {
        if let Kind::Pitched(_, sizes) = self.kind { Some(sizes[index]) } else { None }
    }
}

#[crate::pymethods]
impl ResourceDescriptor {
    #[new]
    fn new() -> PyResult<Self> {
        no_constructor("ResourceDescriptor", "one of its from_ methods")
    }

    /// An array, for a texture or a surface.
    #[classmethod]
    fn from_opaque_array(_class: &Bound<'_, PyType>, array: &Bound<'_, OpaqueArray>) -> PyResult<Self> {
        Self::checked(array, Kind::Array)
    }

    /// A mipmap, for a texture.
    #[classmethod]
    fn from_mipmapped_array(
        _class: &Bound<'_, PyType>,
        mipmapped_array: &Bound<'_, MipmappedArray>,
    ) -> PyResult<Self> {
        Self::checked(mipmapped_array, Kind::Mipmap)
    }

    /// A buffer, or its first `size_bytes`, for `tex1Dfetch`, which neither filters nor wraps.
    #[classmethod]
    #[pyo3(signature = (buffer, *, format, num_channels, size_bytes=None))]
    fn from_linear(
        _class: &Bound<'_, PyType>,
        buffer: &Bound<'_, Buffer>,
        format: &Bound<'_, PyAny>,
        num_channels: &Bound<'_, PyAny>,
        size_bytes: Option<i128>,
    ) -> PyResult<Self> {
        let whole = buffer.get().open(buffer.py())?.buffer.size();
        let size = size_bytes.map_or(Ok(whole), |size| count("size_bytes", size, 0))?;
        Self::checked(buffer, Kind::Linear(read_texel(format, num_channels)?, size))
    }

    /// An image in a buffer, with rows that are `pitch_bytes` apart, for a texture.
    #[classmethod]
    #[pyo3(signature = (buffer, *, format, num_channels, width, height, pitch_bytes))]
    fn from_pitch2d(
        _class: &Bound<'_, PyType>,
        buffer: &Bound<'_, Buffer>,
        format: &Bound<'_, PyAny>,
        num_channels: &Bound<'_, PyAny>,
        width: i128,
        height: i128,
        pitch_bytes: i128,
    ) -> PyResult<Self> {
        let sizes =
            [count("width", width, 1)?, count("height", height, 1)?, count("pitch_bytes", pitch_bytes, 0)?];
        Self::checked(buffer, Kind::Pitched(read_texel(format, num_channels)?, sizes))
    }

    /// "array", "mipmapped_array", "linear" or "pitch2d".
    #[getter]
    fn kind(&self) -> &'static str {
        match self.kind {
            Kind::Array => "array",
            Kind::Mipmap => "mipmapped_array",
            Kind::Linear(..) => "linear",
            Kind::Pitched(..) => "pitch2d",
        }
    }

    /// The type of each channel, for a buffer.
    #[getter]
    fn format<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.texel().map(|texel| FORMAT.member(py, texel.format())).transpose()
    }

    /// The channels of an element, for a buffer.
    #[getter]
    fn num_channels(&self) -> Option<u32> {
        self.texel().map(Texel::channels)
    }

    /// The bytes that are read, for the linear kind.
    #[getter]
    fn size_bytes(&self) -> Option<usize> {
        if let Kind::Linear(_, size) = self.kind { Some(size) } else { None }
    }

    /// The elements in a row, for the pitched kind.
    #[getter]
    fn width(&self) -> Option<usize> {
        self.image(0)
    }

    /// The rows, for the pitched kind.
    #[getter]
    fn height(&self) -> Option<usize> {
        self.image(1)
    }

    /// The distance between rows, for the pitched kind.
    #[getter]
    fn pitch_bytes(&self) -> Option<usize> {
        self.image(2)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let mut fields = vec![format!("kind='{}'", self.kind())];
        if let (Some(format), Some(channels)) = (self.format(py)?, self.num_channels()) {
            fields.push(format!("format={}, num_channels={channels}", format.getattr("name")?));
        }
        let sizes = [
            ("size_bytes", self.size_bytes()),
            ("width", self.width()),
            ("height", self.height()),
            ("pitch_bytes", self.pitch_bytes()),
        ];
        fields.extend(sizes.into_iter().filter_map(|(name, size)| Some(format!("{name}={}", size?))));
        Ok(format!("ResourceDescriptor({})", fields.join(", ")))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.source)
    }
}
