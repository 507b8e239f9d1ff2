//! Classes whose properties are the rows of one of the core's lists of attributes.

use cupria::Property;
use cupria_py_interpreter::cell::cached;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCFunction;
use pyo3::{IntoPyObjectExt, PyClass};

use crate::device::Device;
use crate::error::{OrRaise, detached, expected, no_constructor};

type Write<C, A> = fn(&Bound<'_, C>, A, i32) -> PyResult<()>;

/// Creates an instance. The class gets its properties with its first one, so that importing stays quick.
fn instantiate<'py, C, A>(
    py: Python<'py>,
    instance: C,
    has_properties: &PyOnceLock<()>,
    rows: &'static [Property<A>],
    read: fn(&Bound<'_, C>, A) -> PyResult<i32>,
    writer: fn(A) -> Option<Write<C, A>>,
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
            let setter = writer(row.attribute).map(|write| {
                PyCFunction::new_closure(py, None, None, move |arguments, _| {
                    write(
                        arguments.get_item(0)?.cast()?,
                        row.attribute,
                        number_for(row, &arguments.get_item(1)?)?,
                    )
                })
            });
            let descriptor = property.call1((getter, setter.transpose()?))?;
            // This puts the name in the error for assigning to a property with no setter.
            descriptor.call_method1("__set_name__", (py.get_type::<C>(), row.name))?;
            py.get_type::<C>().setattr(row.name, descriptor)
        })
    })?;
    Bound::new(py, instance)
}

fn number_for<A>(row: &Property<A>, value: &Bound<'_, PyAny>) -> PyResult<i32> {
    match value.extract::<bool>().map(i32::from).or_else(|_| value.extract::<i32>()) {
        Ok(number) if !row.is_flag || matches!(number, 0 | 1) => Ok(number),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(PyOverflowError::new_err(format!("{value} is out of range for {}", row.name)))
        }
        _ => Err(expected(
            &format!("{} for {}", if row.is_flag { "a bool" } else { "an integer" }, row.name),
            value,
        )),
    }
}

/// Shows those properties that people look up most.
fn repr_with(object: &Bound<'_, PyAny>, class: &str, names: &[&str]) -> PyResult<String> {
    let fields = names.iter().map(|&name| Ok(format!("{name}={}, ", object.getattr(name)?)));
    Ok(format!("{class}({}...)", fields.collect::<PyResult<String>>()?))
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
            |_| None,
        )
    }
}

#[crate::pymethods]
impl DeviceProperties {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("DeviceProperties", "Device.properties")
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let shown = [
            "compute_capability_major",
            "compute_capability_minor",
            "multiprocessor_count",
            "max_threads_per_multiprocessor",
            "max_shared_memory_per_block_optin",
            "l2_cache_size",
        ];
        repr_with(this, "DeviceProperties", &shown)
    }
}

/// A kernel's needs and limits on the current device or, after `[device]`, on that one. Some can be assigned to.
#[pyclass(frozen, weakref, module = "cupria.core")]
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
        instantiate(
            py,
            attributes,
            &HAS_PROPERTIES,
            cupria::KernelAttributes::ALL,
            |this, attribute| Self::ask(this, |attributes| attributes.get(attribute)),
            |attribute| {
                cupria::KernelAttributes::WRITABLE.contains(&attribute).then_some(|this, attribute, value| {
                    Self::ask(this, |attributes| attributes.set(attribute, value))
                })
            },
        )
    }

    fn ask<T: Send>(
        this: &Bound<'_, Self>,
        ask: impl FnOnce(cupria::KernelAttributes) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        let Self { kernel, device } = this.get();
        detached(this.py(), || {
            ask(kernel.attributes(device.map_or_else(cupria::Device::current_or_first, Ok)?))
        })
    }
}

#[crate::pymethods]
impl KernelAttributes {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyAny>, _kwargs: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        no_constructor("KernelAttributes", "Kernel.attributes")
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        repr_with(
            this,
            "KernelAttributes",
            &["num_regs", "shared_size_bytes", "local_size_bytes", "max_threads_per_block"],
        )
    }

    fn __getitem__<'py>(&self, device: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        Self::of(device.py(), &self.kernel, Some(Device::accept("device", device)?))
    }
}
