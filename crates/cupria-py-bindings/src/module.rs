//! Serves a module's names on first use, through its `__getattr__`.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyAttributeError, PyImportError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::generated::MODULES;
use crate::tables::Module;
use crate::{enums, handle};

/// Makes `namespace` that of the module `name`, such as `cupria.bindings.driver`.
pub fn export(name: &str, namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    let Some(module) = MODULES.iter().find(|module| module.name == name) else {
        return Err(PyImportError::new_err(format!("cupria has no native module {name:?}")));
    };
    let names = Bound::new(namespace.py(), LazyNames { module, namespace: namespace.clone().unbind() })?;
    namespace.set_item("__getattr__", names.getattr("get")?)?;
    namespace.set_item("__dir__", names.getattr("list")?)
}

#[pyclass(frozen, module = "cupria.bindings")]
struct LazyNames {
    module: &'static Module,
    namespace: Py<PyDict>,
}

#[pymethods]
impl LazyNames {
    fn get<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let module = self.module;
        let value = if let Some(kind) = module.handles.iter().find(|kind| kind.name() == name) {
            handle::class(py, *kind)?.clone().into_any()
        } else if let Some(table) = module.enums.iter().find(|table| table.name == name) {
            enums::built(py, module, table)?.class.bind(py).clone()
        } else if let Some((_, value)) = module.constants.iter().find(|(constant, _)| *constant == name) {
            value.into_bound_py_any(py)?
        } else if name == "__all__" {
            let keys: Vec<String> = self.namespace.bind(py).keys().extract()?;
            let errors =
                keys.iter().map(String::as_str).filter(|key| key.ends_with("Error") && !key.starts_with('_'));
            let mut names: Vec<_> = public_names(module).collect();
            names.extend(errors);
            names.into_bound_py_any(py)?
        } else {
            return Err(PyAttributeError::new_err(format!(
                "module '{}' has no attribute '{name}'",
                module.name
            )));
        };
        self.namespace.bind(py).set_item(name, &value)?;
        Ok(value)
    }

    fn list(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let mut names: Vec<String> = self.namespace.bind(py).keys().extract()?;
        names.extend(public_names(self.module).map(String::from));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }
}

fn public_names(module: &Module) -> impl Iterator<Item = &'static str> {
    let handles = module.handles.iter().map(|kind| kind.name());
    let enums = module.enums.iter().map(|table| table.name);
    handles.chain(enums).chain(module.constants.iter().map(|(name, _)| *name))
}
