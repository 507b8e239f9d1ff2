//! The extension module of the cupria Python package.

mod argument;
mod attributes;
mod awaiting;
mod batch;
mod checkpoint;
mod code;
mod command;
mod completion;
mod context;
mod core_module;
mod current_stream;
mod cycles;
mod device;
mod dlpack;
mod error;
mod event;
mod foreign;
mod graph;
mod hooks;
mod host_view;
mod identity;
mod interpreter;
mod interrupt;
mod kernel;
mod launch;
mod linker;
mod memory;
mod options;
mod pathfinder;
mod pickling;
mod profiling;
mod program;
mod program_cache;
mod resources;
mod stream;
mod system;
mod tensor_map;
mod testing;
mod texture;
mod tuning;
mod utils_module;
mod view;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use cupria_py_macros::{pyfunction, pymethods};
use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

/// Fills the namespace of one of cupria's modules, so that an import pays only for its own classes.
#[pyfunction]
fn export(module: &str, namespace: &Bound<'_, PyDict>) -> PyResult<()> {
    pathfinder::share_import_path(namespace.py())?;
    match module {
        "cupria" => view::export_array(namespace),
        "cupria._tuning" => tuning::export(namespace),
        "cupria.core" => core_module::export(namespace),
        "cupria.core._ipc" => core_module::export_ipc(namespace),
        "cupria.core.texture" => texture::export(namespace),
        "cupria.core.utils" => utils_module::export(namespace),
        "cupria.core._layout" => publish(namespace, [namespace.py().get_type::<view::Layout>().into_any()]),
        "cupria.core.utils._program_cache" => program_cache::export(namespace),
        "cupria.core.graph" => graph::export(namespace),
        "cupria.core.checkpoint" => checkpoint::export(namespace),
        "cupria.core.system" => system::export(namespace),
        "cupria.testing" => testing::export(namespace),
        "cupria.pathfinder" => pathfinder::export(namespace),
        _ if module.starts_with("cupria.bindings.") => {
            cupria::install_backend();
            hooks::install(namespace.py())?;
            cupria_py_bindings::export(module, namespace, interpreter::enter_from_driver)
        }
        _ => Err(PyImportError::new_err(format!("cupria has no native module {module:?}"))),
    }
}

/// The classes of a module that are not in its namespace, since only calls return them or others extend them.
#[pyfunction]
fn unlisted_classes<'py>(py: Python<'py>, module: &str) -> Vec<Bound<'py, PyType>> {
    match module {
        "cupria.core" => core_module::unlisted_classes(py),
        "cupria.core.graph" => graph::unlisted_classes(py),
        "cupria.core.system" => system::unlisted_classes(py),
        _ => Vec::new(),
    }
}

/// Writes out what kernels have printed, and returns whether any kernel can print.
#[pyfunction]
fn flush_printf(py: Python<'_>) -> PyResult<bool> {
    error::detached(py, cupria::flush_printf)
}

/// The classes of these `#[pyclass]` types.
macro_rules! classes {
    ($py:ident; $($class:ty),* $(,)?) => { vec![$($py.get_type::<$class>()),*] };
}
use classes;

/// Puts classes and functions in a module's namespace, as its own, and lists them in `__all__`.
fn publish<'py>(
    namespace: &Bound<'py, PyDict>,
    members: impl IntoIterator<Item = Bound<'py, PyAny>>,
) -> PyResult<()> {
    let module = namespace.as_any().get_item("__name__")?;
    let mut names = Vec::new();
    for member in members {
        let name = member.getattr("__name__")?;
        member.setattr("__module__", &module)?;
        if let Ok(class) = member.cast::<PyType>() {
            completion::support(class)?;
        }
        namespace.set_item(&name, member)?;
        names.push(name);
    }
    namespace.set_item("__all__", names)
}

/// Adds to what [`publish`] has put in a module's namespace a value that has no name of its own.
fn publish_value<'py>(
    namespace: &Bound<'py, PyDict>,
    name: &str,
    value: impl IntoPyObject<'py>,
) -> PyResult<()> {
    namespace.set_item(name, value)?;
    namespace.as_any().get_item("__all__")?.call_method1("append", (name,)).map(drop)
}

/// A value's hash, for `__hash__`.
fn hash_of(value: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

#[pymodule(gil_used = false)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(cupria_py_bindings::answer_as_cuda, module)?)?;
    module.add_function(wrap_pyfunction!(command::command, module)?)?;
    module.add_function(wrap_pyfunction!(unlisted_classes, module)?)?;
    module.add_function(wrap_pyfunction!(launch::xla_handlers, module)?)?;
    module.add_function(wrap_pyfunction!(flush_printf, module)?)?;
    module.add_function(wrap_pyfunction!(testing::is_cpu_device_active, module)?)?;
    module.add_function(wrap_pyfunction!(command::set_package_folder, module)?)?;
    module.add_class::<launch::Placeholder>()?;
    module.add_function(wrap_pyfunction!(export, module)?)
}
