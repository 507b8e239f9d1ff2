//! `TextureObject` and `SurfaceObject`.

use cupria::texture::{Surface, Texture};
use cupria_py_interpreter::cell::Closable;
use pyo3::prelude::*;

use super::closable_methods;
use super::options::{TEXTURE_OPTIONS, read_texture};
use super::resource::ResourceDescriptor;
use crate::cycles::{Core, Wrapper};
use crate::device::Device;
use crate::error::expected;

/// A launch argument for a `cudaTextureObject_t`, from `Device.create_texture_object`. It holds its memory,
/// and may be closed while its launches run.
#[pyclass(frozen, weakref, module = "cupria.core.texture")]
pub struct TextureObject {
    pub inner: Closable<Texture>,
    raw: u64,
    device: cupria::Device,
    /// The descriptor that it was made of.
    #[pyo3(get)]
    resource: Py<ResourceDescriptor>,
    /// The options that it was made with.
    #[pyo3(get)]
    options: Py<PyAny>,
}

/// A launch argument for a `cudaSurfaceObject_t`, from `Device.create_surface_object`. It holds its array,
/// and may be closed while its launches run.
#[pyclass(frozen, weakref, module = "cupria.core.texture")]
pub struct SurfaceObject {
    pub inner: Closable<Surface>,
    raw: u64,
    device: cupria::Device,
    /// The descriptor that it was made of.
    #[pyo3(get)]
    resource: Py<ResourceDescriptor>,
}

fn descriptor(resource: &Bound<'_, PyAny>) -> PyResult<Py<ResourceDescriptor>> {
    resource.extract().map_err(|_| expected("a ResourceDescriptor", resource))
}

impl TextureObject {
    pub fn create(
        device: &Device,
        resource: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let py = resource.py();
        let resource = descriptor(resource)?;
        let options = TEXTURE_OPTIONS.coerce(options.unwrap_or(&pyo3::types::PyDict::new(py)))?;
        let memory = resource.get().resolve(py)?;
        let read = read_texture(&options)?;
        let made = device.in_context(py, |context| context.create_texture(memory, &read))?;
        let options = options.into_object().unbind();
        Ok(Self { raw: made.raw(), device: made.device(), inner: Closable::new(made), resource, options })
    }
}

impl Wrapper for TextureObject {
    fn with_core(&self, py: Python<'_>, look: &mut dyn FnMut(&dyn Core)) {
        self.inner.try_open(py).iter().for_each(|texture| look(&**texture));
    }
}

impl SurfaceObject {
    pub fn create(device: &Device, resource: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = resource.py();
        let resource = descriptor(resource)?;
        let memory = resource.get().resolve(py)?;
        let made = device.in_context(py, |context| context.create_surface(memory))?;
        Ok(Self { raw: made.raw(), device: made.device(), inner: Closable::new(made), resource })
    }
}

closable_methods!(TextureObject from "Device.create_texture_object" {
    fn __repr__(&self) -> String {
        format!("TextureObject(handle={:#x})", self.handle())
    }

    fn __traverse__(&self, visit: pyo3::PyVisit<'_>) -> Result<(), pyo3::PyTraverseError> {
        visit.call(&self.resource)?;
        visit.call(&self.options)?;
        self.report(&visit)
    }
});

closable_methods!(SurfaceObject from "Device.create_surface_object" {
    fn __repr__(&self) -> String {
        format!("SurfaceObject(handle={:#x})", self.handle())
    }
});
