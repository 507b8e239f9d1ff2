//! `jit`, and the callable kernel that it returns.

mod arrays;
mod call;
mod traced;
mod xla;

use std::path::PathBuf;
use std::sync::{Arc, Once};

use cupria::compile::{Jit, LazyKernel, OptionValue, ProgramCache};
use cupria::{CodeKind, DataType, Device};
use cupria_py_interpreter::vectorcall::CallSlot;
use pyo3::exceptions::{PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyComplex, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit, ffi, intern};

pub use self::arrays::{data_type as data_type_of, device as device_of, stream as stream_of};
pub use self::traced::is_jax_tracer;
pub use self::xla::xla_handlers;
use crate::code::ObjectCode;
use crate::error::{OrRaise, detached, expected};
use crate::interpreter::PythonOwner;
use crate::kernel::Kernel;
use crate::pickling::{Reduced, check_version, reduced};
use crate::view::Element;
use crate::{current_stream, program, program_cache};

const PICKLE_VERSION: u32 = 1;

/// A kernel or a template from `jit`, which is compiled when it is first used.
///
/// Call it with the kernel's arguments, and with `grid=` and `block=`, `elements=` or `config=`. A call also takes
/// `shmem_size=` and `stream=`. A template takes its
/// types from the arrays, and other arguments by subscript: `kernel[numpy.float16, 128]`.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct JitKernel {
    call: CallSlot<Self>,
    lazy: LazyKernel,
    cache: Option<Py<PyAny>>,
    key: PyOnceLock<Py<PyAny>>,
}

/// Source that is all on one line does not end in an extension.
fn is_path(text: &str) -> bool {
    let is_extension = |end: &str| !end.is_empty() && end.chars().all(char::is_alphanumeric);
    text.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))
        && !text.contains(['\n', '\r'])
        && !text.contains("__global__")
}

/// The file and the line of the Python code that is running. A native function has no frame of its own.
fn caller(py: Python<'_>) -> PyResult<(PathBuf, usize)> {
    // SAFETY: the thread is attached, and a frame that is running has code.
    let (code, line) = unsafe {
        let frame = ffi::PyEval_GetFrame();
        if frame.is_null() {
            return Ok(Default::default());
        }
        (Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(frame).cast()), ffi::PyFrame_GetLineNumber(frame))
    };
    Ok((code.getattr(intern!(py, "co_filename"))?.extract()?, line.unsigned_abs() as usize))
}

fn read_source(source: &Bound<'_, PyAny>) -> PyResult<Jit<'static>> {
    if let Ok(text) = source.cast::<PyString>().map(|text| text.to_cow()) {
        let text = text?;
        if !text.ends_with(char::is_alphanumeric) || !is_path(&text) {
            let (file, line) = caller(source.py())?;
            return Ok(Jit::new(text.into_owned().into(), file, Some(line)));
        }
    }
    let path: PathBuf =
        source.extract().map_err(|_| expected("source text, or the path of a file", source))?;
    Jit::file(&path).map_err(|error| match error.raw_os_error() {
        Some(number) => PyOSError::new_err((number, error.to_string(), path.into_os_string())),
        None => PyValueError::new_err(format!("{} cannot be read: {error}", path.display())),
    })
}

/// A callable kernel from CUDA C++, which is compiled at its first use on each kind of device.
///
/// `source` is text, or the path of a file. `name` is the C++ name of a kernel or a template, such as "fill" or
/// "fill<float>", which a source with only one does not need. `cache` is True for the default folder, False, or a cache.
#[crate::pyfunction]
#[pyo3(
    signature = (source, name=None, *, options=None, cache=None),
    text_signature = "(source, name=None, *, options=None, cache=True)"
)]
pub fn jit(
    source: &Bound<'_, PyAny>,
    name: Option<&str>,
    options: Option<&Bound<'_, PyAny>>,
    cache: Option<&Bound<'_, PyAny>>,
) -> PyResult<Py<JitKernel>> {
    JitKernel::of(source.py(), read_source(source)?, name, options, cache)
}

/// A template's argument as C++ spells it.
fn template_argument(argument: &Bound<'_, PyAny>) -> PyResult<String> {
    let py = argument.py();
    if let Ok(text) = argument.cast::<PyString>() {
        let text = text.to_cow()?;
        return Ok(DataType::from_name(&text)
            .and_then(|named| named.cxx_name().ok())
            .unwrap_or(&text)
            .to_owned());
    } else if let Ok(flag) = argument.cast::<PyBool>() {
        return Ok(flag.is_true().to_string());
    } else if [py.get_type::<PyInt>(), py.get_type::<PyFloat>(), py.get_type::<PyComplex>()]
        .iter()
        .any(|class| class.is(argument))
    {
        let name = argument.getattr("__name__")?;
        return Err(PyTypeError::new_err(format!(
            "Python's {name} has another size than C++'s; give a dtype such as numpy.{name}64, or C++ text in quotes"
        )));
    } else if !argument.is_instance_of::<PyType>() && argument.hasattr(intern!(py, "__index__"))? {
        return Ok(crate::argument::read::<i128>("a template's argument", argument)?.to_string());
    }
    let data_type =
        (!argument.is_none()).then(|| Element::of_any_library(argument).ok()?.data_type).flatten();
    let data_type = data_type.ok_or_else(|| {
        expected("C++ text, a dtype of numbers or an integer as a template's argument", argument)
    })?;
    data_type.cxx_name().map(str::to_owned).or_raise()
}

fn option_object<'py>(py: Python<'py>, value: &OptionValue) -> PyResult<Bound<'py, PyAny>> {
    let each = |values: &[OptionValue]| {
        values.iter().map(|value| option_object(py, value)).collect::<PyResult<Vec<_>>>()
    };
    match value {
        OptionValue::Bool(on) => on.into_bound_py_any(py),
        OptionValue::Integer(number) => number.into_bound_py_any(py),
        OptionValue::Text(text) | OptionValue::Verbatim(text) => text.into_bound_py_any(py),
        OptionValue::Path(path) => path.into_bound_py_any(py),
        OptionValue::List(values) => PyList::new(py, each(values)?).map(Bound::into_any),
        OptionValue::Tuple(values) => PyTuple::new(py, each(values)?).map(Bound::into_any),
        _ => Err(PyTypeError::new_err("the kernel has an option that cannot be pickled")),
    }
}

impl JitKernel {
    fn new(py: Python<'_>, lazy: LazyKernel, cache: Option<Py<PyAny>>) -> PyResult<Py<Self>> {
        let call = CallSlot::new::<call::Launch>();
        let kernel = Bound::new(py, Self { call, lazy, cache, key: PyOnceLock::new() })?;
        static ROUTED: Once = Once::new();
        // SAFETY: the slot is a field of the kernel, and no kernel leaves this function before this has run.
        ROUTED.call_once(|| unsafe { kernel.get().call.route_calls(&kernel) });
        Ok(kernel.unbind())
    }

    fn of(
        py: Python<'_>,
        mut jit: Jit<'_>,
        name: Option<&str>,
        options: Option<&Bound<'_, PyAny>>,
        cache: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Py<Self>> {
        if let Some(options) = options {
            jit = jit.options(program::convert_options(options)?);
        }
        let (jit, cache) = match cache.map(|cache| (cache, cache.cast::<PyBool>().map(|flag| flag.is_true())))
        {
            None | Some((_, Ok(true))) => (jit, None),
            Some((_, Ok(false))) => (jit.without_cache(), None),
            Some((cache, Err(_))) => {
                program_cache::with_cache(cache, CodeKind::Cubin, |_| Ok(()))?;
                (
                    jit.apart(cache.as_ptr().addr(), Arc::new(PythonOwner::new(cache))),
                    Some(cache.clone().unbind()),
                )
            }
        };
        Self::new(py, detached(py, || jit.lazy(name))?, cache)
    }

    /// Runs `compile` without the GIL, with the cache that the kernel was given.
    fn compiling<T: Send>(
        &self,
        py: Python<'_>,
        compile: impl FnOnce(Option<&dyn ProgramCache>) -> cupria::Result<T> + Send,
    ) -> PyResult<T> {
        match &self.cache {
            Some(cache) => {
                program_cache::with_cache(cache.bind(py), CodeKind::Cubin, |cache| compile(Some(cache)))
            }
            None => detached(py, || compile(None)),
        }
    }

    fn compile(
        &self,
        py: Python<'_>,
        device: Device,
        types: &[Option<DataType>],
    ) -> PyResult<&cupria::compile::JitKernel> {
        self.compiling(py, |cache| self.lazy.compile(device, |position| *types.get(position)?, cache))
    }

    fn current_device(py: Python<'_>) -> PyResult<Device> {
        match current_stream::innermost(py) {
            Some(_) => current_stream::on(py, None)?.device().or_raise(),
            None => detached(py, Device::current_or_first),
        }
    }
}

#[crate::pymethods]
impl JitKernel {
    /// Enqueues the kernel, after checking the arguments against its signature.
    #[pyo3(signature = (*kernel_args, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        kernel_args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let keywords = keywords.map_or(std::ptr::null_mut(), Bound::as_ptr);
        // SAFETY: the objects are alive, and the result is a new reference.
        unsafe {
            Bound::from_owned_ptr_or_err(
                this.py(),
                ffi::PyVectorcall_Call(this.as_ptr(), kernel_args.as_ptr(), keywords),
            )
        }
    }

    /// The template with these as its next arguments: C++ text, dtypes of any library, or integers.
    fn __getitem__(&self, arguments: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        let all =
            arguments.cast::<PyTuple>().map_or(std::slice::from_ref(arguments), |tuple| tuple.as_slice());
        let lazy = self.lazy.with_arguments(all.iter().map(template_argument).collect::<PyResult<Vec<_>>>()?);
        Self::new(arguments.py(), lazy, self.cache.as_ref().map(|cache| cache.clone_ref(arguments.py())))
    }

    /// Python would otherwise iterate by subscripts, without end.
    #[classattr]
    const __iter__: Option<bool> = None;

    /// The kernel for the current device, for `launch` and for its attributes. Asking for it compiles it.
    #[getter]
    fn kernel(&self, py: Python<'_>) -> PyResult<Kernel> {
        Ok(Kernel(self.compile(py, Self::current_device(py)?, &[])?.kernel().clone()))
    }

    /// The compiled source for the current device, with its variables and any other kernels. Asking for it compiles it.
    #[getter]
    fn object_code<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let device = Self::current_device(py)?;
        ObjectCode::wrap(py, self.compiling(py, |cache| self.lazy.code(device, cache))?)
    }

    /// The PTX for the current device, or None for machine code that came with none. Asking for it compiles it.
    #[getter]
    fn ptx(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.compile(py, Self::current_device(py)?, &[])?.ptx().or_raise()
    }

    /// What names the kernel in PyTorch's graphs. A compiled function reads it at each call.
    #[getter]
    fn _key<'a>(this: &'a Bound<'_, Self>) -> PyResult<&'a Py<PyAny>> {
        let py = this.py();
        cupria_py_interpreter::cell::cached(py, &this.get().key, || {
            py.import("cupria._pytorch.keys")?.call_method1("key_of", (this,)).map(Bound::unbind)
        })
    }

    /// Has PyTorch's compiler trace `function` for a special method.
    #[staticmethod]
    fn _trace_as(name: &str, function: &Bound<'_, PyAny>) -> PyResult<()> {
        Self::shadow_method(name, function)
    }

    /// Checks a call with placeholders, and returns whether the kernel may write to each. A call that `is_recorded` in a
    /// graph must do nothing else.
    fn _writes(
        &self,
        device: Option<usize>,
        arguments: &Bound<'_, PyTuple>,
        is_recorded: bool,
        block: &Bound<'_, PyAny>,
        shmem_size: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<bool>> {
        let block = call::dimensions("block", block, 1)?;
        let shared_memory = call::shared_memory(shmem_size)?;
        let py = arguments.py();
        let device = device
            .map_or_else(|| Self::current_device(py), |ordinal| detached(py, || Device::new(ordinal)))?;
        self.rehearse(device, arguments, |kernel, _| {
            detached(py, || kernel.kernel().check_block(device, block, shared_memory))?;
            if is_recorded && let Some(effect) = detached(py, || self.lazy.hidden_effect(kernel))? {
                return Err(PyTypeError::new_err(format!(
                    "kernel {} uses {effect}, which PyTorch cannot see, so it could drop or reorder the kernel; pass \
                     state in tensors, declare a table __constant__, or call the kernel outside the graph",
                    kernel.kernel()
                )));
            }
            Ok((0..arguments.len())
                .map(|position| kernel.kernel().may_write(position) != Some(false))
                .collect())
        })
    }

    /// Checks a call with placeholders, and returns the number by which XLA's handler finds it.
    #[pyo3(signature = (arguments, *, grid=None, block=None, elements=None, shmem_size=None, config=None))]
    fn _plan_for_xla<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        grid: Option<&Bound<'py, PyAny>>,
        block: Option<&Bound<'py, PyAny>>,
        elements: Option<&Bound<'py, PyAny>>,
        shmem_size: Option<&Bound<'py, PyAny>>,
        config: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<u64> {
        let shape = call::read_shape([grid, block, elements, shmem_size, config])?;
        let device = Self::current_device(arguments.py())?;
        self.rehearse(device, arguments, |kernel, packer| {
            let config = shape.config(kernel);
            detached(arguments.py(), || {
                kernel.kernel().check_block(device, config.block, config.shared_memory)
            })?;
            xla::Plan::new(kernel, config, arguments, packer).map(|plan| plan.register(&self.lazy))
        })
    }

    /// The C++ names of the source's templates.
    fn _templates_in_source(&self) -> Vec<&str> {
        Vec::from_iter(self.lazy.templates_in_source())
    }

    /// It has a line for each instantiation that has been compiled, and compiles nothing.
    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let line = |(ordinal, kernel): (_, &cupria::compile::JitKernel)| {
            Some(format!("\n  {}", kernel.summary(Device::new(ordinal).ok()?).ok()?))
        };
        detached(py, || {
            Ok(format!(
                "<JitKernel {}>{}",
                self.lazy,
                String::from_iter(self.lazy.instances().filter_map(line))
            ))
        })
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.lazy == other.lazy
    }

    fn __hash__(&self) -> u64 {
        crate::hash_of(&self.lazy)
    }

    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }

    /// The pickle holds the source's text, and no headers. A cache that was given is replaced by the default one.
    fn __reduce__<'py>(&self, py: Python<'py>) -> Reduced<'py> {
        let (file, line) = self.lazy.place();
        let (name, arguments) = self.lazy.name();
        let options = PyDict::new(py);
        for (option, value) in self.lazy.options().entries() {
            options.set_item(option, option_object(py, &value)?)?;
        }
        let text = PyBytes::new(py, self.lazy.text());
        let state =
            (PICKLE_VERSION, text, file.as_os_str(), line, name, arguments, options, self.lazy.uses_disk());
        reduced(py.get_type::<Self>(), state)
    }

    #[classmethod]
    #[pyo3(signature = (version, *state))]
    fn _unpickle(class: &Bound<'_, PyType>, version: u32, state: &Bound<'_, PyTuple>) -> PyResult<Py<Self>> {
        check_version("JitKernel", version, PICKLE_VERSION)?;
        type State<'py> = (
            Vec<u8>,
            PathBuf,
            Option<usize>,
            Option<String>,
            Vec<String>,
            Bound<'py, PyAny>,
            Bound<'py, PyAny>,
        );
        let (text, file, line, name, arguments, options, uses_disk): State<'_> = state.extract()?;
        let options = options.is_truthy()?.then_some(&options);
        let kernel =
            Self::of(class.py(), Jit::new(text, file, line), name.as_deref(), options, Some(&uses_disk))?;
        Self::new(class.py(), kernel.get().lazy.with_arguments(arguments), None)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.cache)
    }
}
