//! Serves a module's names on first use, through its `__getattr__`.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyAttributeError, PyImportError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::function::{ENTER_PYTHON, EnterPython, Function};
use crate::generated::MODULES;
use crate::tables::{Module, module_path};
use crate::{handle, utils};

/// Makes `namespace` that of the module `name`, such as `cupria.bindings.driver`.
pub fn export(name: &str, namespace: &Bound<'_, PyDict>, enter_python: EnterPython) -> PyResult<()> {
    ENTER_PYTHON.get_or_init(|| enter_python);
    let library = name.trim_start_matches("cupria.bindings.");
    if library == "utils" {
        return utils::export(namespace);
    }
    let Some(module) = MODULES.iter().find(|module| module_path(module.library) == library) else {
        return Err(PyImportError::new_err(format!("cupria has no native module {name:?}")));
    };
    if module.error.is_none() {
        namespace.set_item("sizeof", wrap_pyfunction!(utils::sizeof, namespace.py())?)?;
    }
    crate::irregular::export(namespace.py(), module)?;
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
        let value = if let Some(kind) = module.handle(name) {
            handle::class(py, kind)?.clone().into_any()
        } else if let Some(table) = module.enums.iter().find(|table| table.name == name) {
            table.built(py)?.class.bind(py).clone()
        } else if let Some((name, columns)) = module.lines("function").find(|(known, _)| *known == name) {
            Function::new(py, module, name, columns)?.builtin(py)?
        } else if let Some(class) = module.record(name) {
            class.python(py)?.clone().into_any()
        } else if let Some(class) = module.records().iter().find(|class| class.dtype_name() == Some(name)) {
            class.dtype(py)?
        } else if let Some((_, value)) = module.constants.iter().find(|(constant, _)| *constant == name) {
            value.into_bound_py_any(py)?
        } else if (module.library, name) == ("cufile", "pyCUresult") {
            crate::enum_class(py, "CUresult")?
        } else if name == "__all__" {
            let mut names = self.list(py)?;
            names.retain(|name| name.starts_with(char::is_alphabetic));
            names.into_bound_py_any(py)?
        } else {
            return Err(PyAttributeError::new_err(format!(
                "module '{}' has no attribute '{name}'",
                module.python_name()
            )));
        };
        // Another thread may have made its own meanwhile.
        self.namespace.bind(py).call_method1("setdefault", (name, value))
    }

    fn list(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let mut names: Vec<String> = self.namespace.bind(py).keys().extract()?;
        names.extend(public_names(self.module).map(String::from));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }
}

fn public_names(module: &'static Module) -> impl Iterator<Item = &'static str> {
    let handles = module.handles.iter().map(|kind| kind.name());
    let enums = module.enums.iter().map(|table| table.name);
    let declared = module.lines("record").chain(module.lines("function")).map(|(name, _)| name);
    let dtypes = module.records().iter().filter_map(|class| class.dtype_name());
    handles.chain(enums).chain(module.constants.iter().map(|(name, _)| *name)).chain(declared).chain(dtypes)
}
