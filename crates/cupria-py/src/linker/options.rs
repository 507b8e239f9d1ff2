//! `LinkerOptions`: its fields, and their conversion to the crate's options.

use cupria::compile::{LinkerBackend, LinkerOptions};
use pyo3::exceptions::{PyDeprecationWarning, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyType};

use crate::error::detached;
use crate::options::{Field, Initial, Options, OptionsClass, add_method};
use crate::program::options::optional;
use crate::program::values::{BOOL, INT, STR, STRS, set_option};

pub static LINKER_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "LinkerOptions",
    "How a Linker links. A field left at None keeps the linker's default.\n\n\
     With no `arch`, the target is the current device's architecture, or else device 0's.",
    FIELDS,
)
.post_init(warn_of_numba_debug)
.extend(add_methods);

const FIELDS: &[Field] = &[
    Field::new("name", STR, Initial::Str(LinkerOptions::DEFAULT_NAME)),
    optional("arch", STR),
    optional("max_register_count", INT),
    optional("time", BOOL),
    optional("verbose", BOOL),
    optional("link_time_optimization", BOOL),
    optional("ptx", BOOL),
    optional("optimization_level", INT),
    optional("debug", BOOL),
    optional("lineinfo", BOOL),
    optional("ftz", BOOL),
    optional("prec_div", BOOL),
    optional("prec_sqrt", BOOL),
    optional("fma", BOOL),
    optional("kernels_used", STRS),
    optional("variables_used", STRS),
    optional("optimize_unused_variables", BOOL),
    optional("ptxas_options", STRS),
    optional("split_compile", INT),
    optional("split_compile_extended", INT),
    optional("no_cache", BOOL),
    optional(NUMBA_DEBUG, BOOL),
    optional("incremental", BOOL),
];

/// The field that only Python has, since no linker takes it.
const NUMBA_DEBUG: &str = "numba_debug";

fn warn_of_numba_debug(options: &Options<'_>) -> PyResult<()> {
    let value = options.get(NUMBA_DEBUG)?;
    if value.is_none() {
        return Ok(());
    }
    let message =
        c"numba_debug is not supported by any linking backend, and is ignored; set it in ProgramOptions";
    PyErr::warn(value.py(), &value.py().get_type::<PyDeprecationWarning>(), message, 1)
}

fn add_methods(type_object: &Bound<'_, PyType>) -> PyResult<()> {
    add_method(type_object, wrap_pyfunction!(as_bytes, type_object.py())?)
}

/// The flags that these options give nvJitLink.
#[crate::pyfunction]
#[pyo3(signature = (this, /, backend = "nvjitlink"), text_signature = "(self, backend='nvjitlink')")]
fn as_bytes<'py>(this: &Bound<'py, PyAny>, backend: &str) -> PyResult<Bound<'py, PyList>> {
    if !backend.eq_ignore_ascii_case("nvjitlink") {
        return Err(PyValueError::new_err(format!(
            "as_bytes() only supports 'nvjitlink' backend, not '{backend}'"
        )));
    }
    let py = this.py();
    let options = convert(this)?;
    if detached(py, LinkerBackend::current)? != LinkerBackend::NvJitLink {
        return Err(PyRuntimeError::new_err(
            "nvJitLink backend is not available: the driver's linker is in use",
        ));
    }
    let flags = detached(py, || options.nvjitlink_flags())?;
    PyList::new(py, flags.iter().map(|flag| PyBytes::new(py, flag.as_bytes())))
}

/// Takes a `LinkerOptions`, or a dict of its fields.
pub fn convert(object: &Bound<'_, PyAny>) -> PyResult<LinkerOptions> {
    let given = LINKER_OPTIONS.coerce(object)?;
    let mut options = LinkerOptions::new();
    for (index, field) in FIELDS.iter().enumerate() {
        if field.name() != NUMBA_DEBUG {
            set_option(field, &given.get(index)?, |name, value| options.set(name, value))?;
        }
    }
    Ok(options)
}
