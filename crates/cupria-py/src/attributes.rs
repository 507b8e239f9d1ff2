//! Classes whose properties are the rows of one of the core's lists of attributes.

use cupria::Property;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCFunction;
use pyo3::{IntoPyObjectExt, PyClass};

use crate::cell::cached;
use crate::device::Device;
use crate::error::{OrRaise, detached};

/// Creates an instance. The class gets its properties with its first one, so that importing stays quick.
fn instantiate<'py, C, A>(
    py: Python<'py>,
    instance: C,
    has_properties: &PyOnceLock<()>,
    rows: &'static [Property<A>],
    read: fn(&Bound<'_, C>, A) -> PyResult<i32>,
) -> PyResult<Bound<'py, C>>
where
    C: PyClass + Into<PyClassInitializer<C>>,
    A: Copy + Sync,
{
    cached(py, has_properties, || {
        let property = py.import("builtins")?.getattr("property")?;
        rows.iter().try_for_each(|row| {
            let getter = PyCFunction::new_closure(py, None, None, move |arguments, _| {
                let value = read(arguments.get_item(0)?.cast()?, row.attribute)?;
                if row.is_flag {
                    (value != 0).into_py_any(arguments.py())
                } else {
                    value.into_py_any(arguments.py())
                }
            })?;
            py.get_type::<C>().setattr(row.name, property.call1((getter,))?)
        })
    })?;
    Bound::new(py, instance)
}

/// A device's limits and features. Each property reads the driver's attribute of the same name.
#[pyclass(frozen, module = "cupria.core")]
pub struct DeviceProperties(cupria::Properties);

impl DeviceProperties {
    pub fn of(py: Python<'_>, device: cupria::Device) -> PyResult<Bound<'_, Self>> {
        static HAS_PROPERTIES: PyOnceLock<()> = PyOnceLock::new();
        instantiate(
            py,
            Self(device.properties()),
            &HAS_PROPERTIES,
            cupria::Properties::ALL,
            |this, attribute| this.get().0.get(attribute).or_raise(),
        )
    }
}

/// A kernel's needs and limits on the current device or, after `[device]`, on that one.
#[pyclass(frozen, module = "cupria.core")]
pub struct KernelAttributes {
    kernel: cupria::Kernel,
    device: Option<cupria::Device>,
}

impl KernelAttributes {
    pub fn of<'py>(
        py: Python<'py>,
        kernel: &cupria::Kernel,
        device: Option<cupria::Device>,
    ) -> PyResult<Bound<'py, Self>> {
        static HAS_PROPERTIES: PyOnceLock<()> = PyOnceLock::new();
        let attributes = Self { kernel: kernel.clone(), device };
        instantiate(py, attributes, &HAS_PROPERTIES, cupria::KernelAttributes::ALL, |this, attribute| {
            let Self { kernel, device } = this.get();
            detached(this.py(), || {
                kernel.attributes(device.map_or_else(cupria::Device::current_or_first, Ok)?).get(attribute)
            })
        })
    }
}

#[pymethods]
impl KernelAttributes {
    fn __getitem__<'py>(&self, device: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        Self::of(device.py(), &self.kernel, Some(Device::accept(device)?))
    }
}
