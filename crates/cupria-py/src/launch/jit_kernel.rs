//! `jit`, and the callable kernel that it returns.

use std::path::PathBuf;

use cupria::CodeKind;
use cupria::compile::Jit;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString, PyTuple};

use super::{LaunchConfig, launch_on};
use crate::code::ObjectCode;
use crate::error::{OrRaise, detached, expected};
use crate::foreign::CurrentStream;
use crate::foreign::classes::{self, Shortcut};
use crate::kernel::Kernel;
use crate::view::StridedMemoryView;
use crate::{program, program_cache, stream};

/// A kernel from `jit`. Call it with the kernel's arguments and `elements=`, or else `config=`.
#[pyclass(frozen, weakref, module = "cupria.core")]
pub struct JitKernel {
    compiled: cupria::compile::JitKernel,
    /// All of the compiled source, with its variables and any other kernels.
    #[pyo3(get)]
    object_code: Py<PyAny>,
}

/// Source that is all on one line does not end in an extension.
fn is_path(text: &str) -> bool {
    let is_extension = |end: &str| !end.is_empty() && end.chars().all(char::is_alphanumeric);
    !text.contains(['\n', '\r'])
        && !text.contains("__global__")
        && text.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))
}

fn read_source(source: &Bound<'_, PyAny>) -> PyResult<Jit<'static>> {
    let py = source.py();
    if let Ok(text) = source.cast::<PyString>().map(|text| text.to_cow()) {
        let text = text?;
        if !is_path(&text) {
            // A native function has no frame, so the innermost is its caller's.
            let caller = py.import("sys")?.call_method0("_getframe")?;
            let file: PathBuf = caller.getattr("f_code")?.getattr("co_filename")?.extract()?;
            return Ok(Jit::source_in(&text, &file, caller.getattr("f_lineno")?.extract()?));
        }
    }
    let path: PathBuf =
        source.extract().map_err(|_| expected("source text, or the path of a file", source))?;
    Jit::file(&path).map_err(|error| match error.raw_os_error() {
        Some(number) => {
            pyo3::exceptions::PyOSError::new_err((number, error.kind().to_string(), path.into_os_string()))
        }
        None => PyValueError::new_err(format!("{} cannot be read: {error}", path.display())),
    })
}

/// Compiles CUDA C++ for the current device, and returns a callable kernel.
///
/// `source` is text, or the path of a file. `name` is the kernel's C++ name, such as "fill<float>", which a
/// source with one kernel does not need. `cache` is True for the default folder, False, or a cache.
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
) -> PyResult<JitKernel> {
    let py = source.py();
    let jit =
        read_source(source)?.options(options.map(program::convert_options).transpose()?.unwrap_or_default());
    let compiled = match cache.map(|cache| (cache, cache.cast::<PyBool>().map(|flag| flag.is_true()))) {
        None | Some((_, Ok(true))) => detached(py, || jit.kernel(name)),
        Some((_, Ok(false))) => detached(py, || jit.without_cache().kernel(name)),
        Some((cache, Err(_))) => {
            program_cache::with_cache(cache, CodeKind::Cubin, |cache| jit.cache(cache).kernel(name))
        }
    }?;
    Ok(JitKernel { object_code: ObjectCode::wrap(py, compiled.code().clone())?.unbind(), compiled })
}

/// The current stream of the first array whose library has one.
fn stream_of_arrays(arguments: &[Bound<'_, PyAny>]) -> PyResult<cupria::Stream> {
    for argument in arguments {
        let producer = match classes::shortcut(argument) {
            Some(Shortcut::Library(library)) => {
                // SAFETY: the library is that of the argument's class.
                match unsafe { library.read(argument, &mut CurrentStream::default()) } {
                    Ok(Some(array)) => array.producer,
                    // The launch says what is wrong with it, or is ordered with its stream in any case.
                    _ => return Ok(cupria::Stream::default_stream().clone()),
                }
            }
            Some(Shortcut::View) => {
                argument.cast::<StridedMemoryView>()?.get().library_stream(argument.py())?
            }
            _ => None,
        };
        if let Some((stream, device)) =
            producer.and_then(|producer| Some((producer.stream(), producer.device()?)))
        {
            // SAFETY: a library keeps its current stream alive.
            let stream = unsafe { cupria::Stream::from_raw(stream, None) };
            return if stream.is_default() {
                cupria::Device::new(device).and_then(|device| stream.bind_to(device))
            } else {
                Ok(stream)
            }
            .or_raise();
        }
    }
    Err(PyTypeError::new_err("stream= is needed, since no argument is a PyTorch or CuPy array on a device"))
}

#[crate::pymethods]
impl JitKernel {
    #[pyo3(signature = (*kernel_args, elements=None, config=None, stream=None))]
    fn __call__(
        &self,
        kernel_args: &Bound<'_, PyTuple>,
        elements: Option<i128>,
        config: Option<&Bound<'_, LaunchConfig>>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (py, arguments) = (kernel_args.py(), kernel_args.as_slice());
        let config = match (elements, config) {
            (Some(count), None) => {
                let refuse = |_| PyValueError::new_err(format!("elements must be a count, got {count}"));
                self.compiled.config(count.try_into().map_err(refuse)?)
            }
            (None, Some(config)) => config.get().read(py),
            _ => return Err(PyTypeError::new_err("give either elements= or config=")),
        };
        let stream = match stream {
            Some(stream) => stream::accept(stream)?,
            None => stream::Accepted::Foreign(stream_of_arrays(arguments)?),
        };
        launch_on(py, &stream, &config, self.compiled.kernel(), arguments)
    }

    /// The kernel itself, for `launch` and for its attributes.
    #[getter]
    fn kernel(&self) -> Kernel {
        Kernel(self.compiled.kernel().clone())
    }

    fn __repr__(&self) -> String {
        format!("<JitKernel {}>", self.compiled.kernel())
    }
}
