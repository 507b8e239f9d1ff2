//! Tab completion. `rlcompleter` reads every attribute that is not a `property`, and gives up if one raises.

use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

/// Turns the native getters of an object's classes into properties, which are slower, once a tool lists them.
#[crate::pyfunction]
#[pyo3(signature = (this, /))]
fn __dir__<'py>(this: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = this.py();
    let getter = py.import("types")?.getattr("GetSetDescriptorType")?;
    let property = py.import("builtins")?.getattr("property")?;
    for class in this.get_type().mro() {
        let members = class.getattr("__dict__")?.call_method0("copy")?.call_method0("items")?;
        for member in members.try_iter()? {
            let (name, member): (String, Bound<'_, PyAny>) = member?.extract()?;
            if !name.starts_with('_') && member.is_instance(&getter)? {
                let parts = ["__get__", "__set__", "__delete__", "__doc__"].map(|part| member.getattr(part));
                let parts = PyTuple::new(py, parts.into_iter().collect::<PyResult<Vec<_>>>()?)?;
                // A user's class may have a base that is neither ours nor mutable.
                let _ = class.setattr(name, property.call1(parts)?);
            }
        }
    }
    py.get_type::<PyAny>().call_method1("__dir__", (this,))
}

pub fn support(class: &Bound<'_, PyType>) -> PyResult<()> {
    crate::options::add_method(class, wrap_pyfunction!(__dir__, class.py())?)
}
