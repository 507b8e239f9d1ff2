//! C enums as `IntEnum` classes.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyLookupError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyInt};

use crate::generated::MODULES;
use crate::tables::{Enum, python_name};

pub(crate) struct EnumClass {
    pub class: Py<PyAny>,
    /// Sorted by value, since calling an `IntEnum` runs Python code.
    members: Vec<(i64, Py<PyAny>)>,
}

impl EnumClass {
    #[inline]
    fn member<'py>(&self, py: Python<'py>, value: i64) -> PyResult<Bound<'py, PyAny>> {
        match self.members.binary_search_by_key(&value, |(value, _)| *value) {
            Ok(index) => Ok(self.members[index].1.bind(py).clone()),
            Err(_) => value.into_bound_py_any(py),
        }
    }
}

/// The class of the C enum `name`.
pub fn enum_class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    Ok(named(py, name)?.class.bind(py).clone())
}

/// The member of the C enum `name` that has `value`, or a plain `int` if only a newer library knows that value.
pub fn enum_member<'py>(py: Python<'py>, name: &str, value: i64) -> PyResult<Bound<'py, PyAny>> {
    named(py, name)?.member(py, value)
}

fn named(py: Python<'_>, name: &str) -> PyResult<&'static EnumClass> {
    let found = MODULES.iter().flat_map(|module| module.enums).find(|table| table.c_name == name);
    found.ok_or_else(|| PyLookupError::new_err(format!("CUDA has no enum {name}")))?.built(py)
}

impl Enum {
    pub(crate) fn built(&'static self, py: Python<'_>) -> PyResult<&'static EnumClass> {
        if let Some(class) = self.class.get(py) {
            return Ok(class);
        }
        // Building runs Python, so it stays outside the initialiser. Of racing threads, the first to finish wins.
        drop(self.class.set(py, build(py, self)?));
        self.built(py)
    }

    /// Like [`enum_member`], from the bits of a C value.
    #[inline]
    pub(crate) fn member<'py>(&'static self, py: Python<'py>, bits: u32) -> PyResult<Bound<'py, PyAny>> {
        let class = self.built(py)?;
        let is_signed = class.members.first().is_some_and(|(least, _)| *least < 0);
        class.member(py, if is_signed { (bits as i32).into() } else { bits.into() })
    }
}

fn build(py: Python<'_>, table: &Enum) -> PyResult<EnumClass> {
    let mut members = (table.members)();
    members.iter_mut().for_each(|(name, _)| *name = &name[table.prefix.len()..]);
    members.sort_by_key(|(_, value)| *value);
    let options = [("module", python_name(table.library))].into_py_dict(py)?;
    // The masks of NVML's RUSD use all 64 bits.
    let shown = |value: i64| if table.name == "RUSD" { i128::from(value as u64) } else { value.into() };
    let shown = Vec::from_iter(members.iter().map(|&(name, value)| (name, shown(value))));
    let base = py.import("cupria.bindings._extras._enum")?.getattr("CEnum")?;
    let class = base.call((table.name, shown), Some(&options))?;
    class.setattr("__doc__", format!("The C enum {}.", table.c_name))?;
    // Upstream's members show their names when printed, on every Python.
    class.setattr("__str__", class.getattr("__repr__")?)?;
    class.setattr("__format__", py.get_type::<PyInt>().getattr("__format__")?)?;
    // Upstream's classes have these as plain properties, which `enum` hides from the class.
    for (public, stored) in [("name", "_name_"), ("value", "_value_")] {
        let getter = py.import("operator")?.call_method1("attrgetter", (stored,))?;
        class.setattr(public, py.import("builtins")?.call_method1("property", (getter,))?)?;
    }

    let members = members.into_iter().map(|(name, value)| Ok((value, class.get_item(name)?.unbind())));
    Ok(EnumClass { members: members.collect::<PyResult<_>>()?, class: class.unbind() })
}
