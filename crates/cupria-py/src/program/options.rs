//! `ProgramOptions`: its fields, and their conversion to the crate's options.

use cupria::compile::ProgramOptions;
use cupria_py_interpreter::cell::cached;
use cupria_py_interpreter::vectorcall::{Call, Entry, set_constructor};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyList, PyString, PyTuple, PyType};

use super::values::{BOOL, INT, INTS, MACROS, PATH, PATHS, SOURCES, STR, STRS, set_option};
use crate::error::detached;
use crate::options::{Field, Initial, Options, OptionsClass, add_method};

pub static PROGRAM_OPTIONS: OptionsClass = OptionsClass::new(
    "cupria.core",
    "ProgramOptions",
    "How to compile a Program. A field left at None keeps the compiler's default.\n\n\
     With no `arch`, the target is the current device's architecture, or else device 0's.",
    FIELDS,
)
.post_init(check_extra_sources)
.extend(add_methods);

pub const fn optional(name: &'static str, annotation: &'static str) -> Field {
    Field::new(name, annotation, Initial::None)
}

const EXTRA_SOURCES: Field = optional("extra_sources", SOURCES);

const FIELDS: &[Field] = &[
    Field::new("name", PATH, Initial::Str(ProgramOptions::DEFAULT_NAME)).or_else(default_name),
    optional("arch", STR).or_else(default_arch),
    optional("relocatable_device_code", BOOL),
    optional("extensible_whole_program", BOOL),
    optional("debug", BOOL),
    optional("lineinfo", BOOL),
    optional("device_code_optimize", BOOL),
    optional("ptxas_options", STRS),
    optional("max_register_count", INT),
    optional("ftz", BOOL),
    optional("prec_sqrt", BOOL),
    optional("prec_div", BOOL),
    optional("fma", BOOL),
    optional("use_fast_math", BOOL),
    optional("extra_device_vectorization", BOOL),
    optional("link_time_optimization", BOOL),
    optional("gen_opt_lto", BOOL),
    optional("define_macro", MACROS),
    optional("undefine_macro", STRS),
    optional("include_path", PATHS),
    optional("use_bundled_headers", BOOL),
    optional("pre_include", PATHS),
    optional("no_source_include", BOOL),
    optional("std", STR),
    optional("builtin_move_forward", BOOL),
    optional("builtin_initializer_list", BOOL),
    optional("disable_warnings", BOOL),
    optional("restrict", BOOL),
    optional("device_as_default_execution_space", BOOL),
    optional("device_int128", BOOL),
    optional("optimization_info", STR),
    optional("no_display_error_number", BOOL),
    optional("diag_error", INTS),
    optional("diag_suppress", INTS),
    optional("diag_warn", INTS),
    optional("brief_diagnostics", BOOL),
    optional("time", PATH),
    optional("split_compile", INT),
    optional("fdevice_syntax_only", BOOL),
    optional("minimal", BOOL),
    optional("no_cache", BOOL),
    optional("fdevice_time_trace", PATH),
    optional("device_float128", BOOL),
    optional("frandom_seed", STR),
    optional("ofast_compile", STR),
    optional("pch", BOOL),
    optional("create_pch", PATH),
    optional("use_pch", PATH),
    optional("pch_dir", PATH),
    optional("pch_verbose", BOOL),
    optional("pch_messages", BOOL),
    optional("instantiate_templates_in_pch", BOOL),
    EXTRA_SOURCES,
    optional("use_libdevice", BOOL),
    optional("numba_debug", BOOL),
];

fn default_name(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    Ok(PyString::new(py, ProgramOptions::DEFAULT_NAME).into_any())
}

/// With no device this stays `None`, so that the options can be shown; compiling reports the cause.
fn default_arch(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    Ok(py.detach(|| ProgramOptions::default_arch().ok()).into_pyobject(py)?)
}

/// The one field that cuda-python checks when the options are made.
fn check_extra_sources(options: &Options<'_>) -> PyResult<()> {
    set_option(&EXTRA_SOURCES, &options.get(EXTRA_SOURCES.name())?, |name, value| {
        ProgramOptions::new().set(name, value)
    })
}

/// A dataclass's `__init__` sets 55 fields one by one, which is slower than upstream's. This copies their defaults.
struct Construct;

impl Entry for Construct {
    type This = PyType;

    fn call<'py>(class: &Bound<'py, PyType>, call: Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        static DEFAULTS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let py = call.py;
        let by_init = |arguments: Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>| {
            class.get_type().call_method("__call__", arguments, keywords)
        };
        let defaults = cached(py, &DEFAULTS, || {
            Ok(by_init(PyTuple::new(py, [class])?, None)?.getattr("__dict__")?.extract()?)
        })?;
        let fields = defaults.bind(py).copy()?;
        call.keywords().try_for_each(|(name, value)| fields.set_item(name, value))?;
        if !call.positional.is_empty() || fields.len() > defaults.bind(py).len() {
            let arguments = [&[class.clone().into_any()], call.positional].concat();
            return by_init(PyTuple::new(py, arguments)?, Some(&call.keywords().into_py_dict(py)?));
        }
        let options = class.call_method1(intern!(py, "__new__"), (class,))?;
        options.setattr(intern!(py, "__dict__"), fields)?;
        options.call_method0(intern!(py, "__post_init__"))?;
        Ok(options)
    }
}

fn add_methods(type_object: &Bound<'_, PyType>) -> PyResult<()> {
    set_constructor::<Construct>(type_object);
    add_method(type_object, wrap_pyfunction!(as_bytes, type_object.py())?)?;
    add_method(type_object, wrap_pyfunction!(__repr__, type_object.py())?)
}

/// The flags that these options give the compiler `backend`. NVVM's depend on `target_type`.
#[crate::pyfunction]
#[pyo3(signature = (this, /, backend, target_type = None), text_signature = "(self, backend, target_type=None)")]
fn as_bytes<'py>(
    this: &Bound<'py, PyAny>,
    backend: &Bound<'py, PyAny>,
    target_type: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyList>> {
    let py = this.py();
    let options = convert(this)?;
    let flags = match super::lower_case(backend)?.as_str() {
        "nvrtc" => detached(py, || options.nvrtc_flags(None)),
        "nvvm" => {
            let target = target_type.map(super::target).transpose()?;
            detached(py, || options.nvvm_flags(target))
        }
        _ => Err(PyValueError::new_err(format!("Unknown backend '{backend}': use 'nvrtc' or 'nvvm'"))),
    }?;
    PyList::new(py, flags.iter().map(|flag| PyBytes::new(py, flag.as_bytes())))
}

#[crate::pyfunction]
#[pyo3(text_signature = "(self, /)")]
fn __repr__(this: &Bound<'_, PyAny>) -> PyResult<String> {
    let name = this.getattr("name")?.repr()?;
    let arch = this.getattr("arch")?.repr()?;
    Ok(format!("ProgramOptions(name={name}, arch={arch})"))
}

/// Takes a `ProgramOptions`, or a dict of its fields.
pub fn convert(object: &Bound<'_, PyAny>) -> PyResult<ProgramOptions> {
    convert_fields(&PROGRAM_OPTIONS.coerce(object)?, true)
}

/// Leaves out macros that are wrong: cuda-python reports those at the compile, which converts again.
pub fn convert_for_new_program(given: &Options<'_>) -> PyResult<ProgramOptions> {
    convert_fields(given, false)
}

fn convert_fields(given: &Options<'_>, checks_macros: bool) -> PyResult<ProgramOptions> {
    let mut options = ProgramOptions::new();
    for (index, field) in FIELDS.iter().enumerate() {
        let outcome = set_option(field, &given.get(index)?, |name, value| options.set(name, value));
        let is_put_off = |error: &PyErr| {
            !checks_macros
                && field.annotation() == MACROS
                && error.is_instance_of::<PyRuntimeError>(given.py())
        };
        outcome.or_else(|error| if is_put_off(&error) { Ok(()) } else { Err(error) })?;
    }
    Ok(options)
}
